"""Monitoring beside scoring, interventional SHAP beside shap's TreeExplainer, and other inspection."""

from importlib import import_module

import numpy as np
import polars as pl

import arrowgbm as ag

SETTINGS = {"training_policy": "manual", "n_estimators": 100, "min_data_in_leaf": 20, "n_jobs": 1}
BACKGROUND_ROWS = 100


def create_table(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 20))
    return X, np.sin(X[:, :8]).sum(axis=1) + X[:, 0] * X[:, 1] + rng.normal(size=n_rows)


class Inspection:
    def setup(self) -> None:
        X, y = create_table(200_000)
        self.frame = pl.DataFrame(X).with_columns(
            shop=(pl.col("column_2") * 50).cast(int).cast(str), years=pl.col("column_3").exp()
        )
        estimator = ag.GBMRegressor(objective="poisson", **SETTINGS)
        self.model = estimator.fit(self.frame[:20_000], np.abs(y[:20_000]), exposure="years")

    def time_predict(self) -> None:
        self.model.predict(self.frame)

    def time_check(self) -> None:
        self.model.check(self.frame)

    def time_predict_leaves(self) -> None:
        self.model.predict_leaves(self.frame[:20_000])

    def time_reason_codes(self) -> None:
        self.model.explain(self.frame[:20_000], top_k=4)

    def time_partial_dependence(self) -> None:
        self.model.partial_dependence(self.frame[:20_000], "shop")

    def time_nodes(self) -> None:
        self.model.nodes()


class InterventionalShap:
    """The first two explain the same LightGBM model. The third has features of two columns."""

    params, param_names = ["shap", "arrowgbm", "arrowgbm with arithmetic features"], ["library"]

    def setup(self, library: str) -> None:
        X, y = create_table(20_000)
        self.rows, background = X[-1000:], X[:BACKGROUND_ROWS]
        if library.endswith("features"):
            model = ag.GBMRegressor(arithmetic_features=5, **SETTINGS).fit(X, y).model_
        else:
            source = import_module("lightgbm").LGBMRegressor(max_depth=6, num_leaves=64, verbose=-1).fit(X, y)
            model = ag.import_model(source)
        if library == "shap":
            self.explain = import_module("shap").TreeExplainer(source, background).shap_values
        else:
            self.explain = lambda rows: model.shap_values(rows, background=background, n_jobs=1)

    def time_shap_values(self, library: str) -> None:
        self.explain(self.rows)
