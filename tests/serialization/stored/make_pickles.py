"""Pickle each estimator class that has no stored pickle yet, with its scores. Never replace a stored pickle.

Except for GBMSurvival, the existing pickles were written by arrowgbm 0.1.0.
"""

import json
import pickle
import sys

import numpy as np
import polars as pl
from make import MANUAL_PARAMS, N_ROWS, SMALL_TREE_PARAMS, STORED_DIRECTORY, generate_data

import arrowgbm as ag

PICKLE_DIRECTORY = STORED_DIRECTORY / "pickles"
sys.path.insert(0, str(PICKLE_DIRECTORY))
from pickled_formula import saturation  # noqa: E402


def fit_estimators(X, y, rng):
    relevance, groups, dose = np.digitize(y, [2, 4]), np.arange(N_ROWS) // 20, rng.uniform(1, 9, N_ROWS)
    classes = np.array(["a", "b", "ç"])[relevance]
    forest_params = SMALL_TREE_PARAMS | {"n_trees": 2, "n_layers": 2, "random_state": 0}
    formula = ag.FormulaBoost(
        saturation, n_params=2, links=("log", "softplus"), n_trees=3, **SMALL_TREE_PARAMS
    )
    return [
        ag.GBMRegressor(**MANUAL_PARAMS).fit(X, y),
        ag.GBMClassifier(**MANUAL_PARAMS).fit(X, classes),
        ag.GBMRanker(**MANUAL_PARAMS).fit(X, relevance, group=groups),
        ag.MultiLabelGBMRanker(**MANUAL_PARAMS).fit(X, np.c_[relevance, y > 3], group=groups),
        formula.fit(X, saturation((np.exp(y / 4), 3), dose), model_input=dose),
        ag.GBMSurvival(**MANUAL_PARAMS, objective="aft").fit(X, np.exp(y / 4), event=dose > 2),
        ag.DGBFRegressor(**forest_params).fit(X, y),
        ag.DGBFClassifier(**forest_params).fit(X, classes),
        ag.DGBFMultiOutputModel(**forest_params).fit(X, np.eye(3)[relevance]),
    ]


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    rows = pl.read_parquet(STORED_DIRECTORY / "rows.parquet")
    for estimator in fit_estimators(*generate_data(rng), rng):
        path = PICKLE_DIRECTORY / f"{type(estimator).__name__}.pickle"
        if not path.exists():
            path.write_bytes(pickle.dumps(estimator))
            arguments = {"model_input": "offset"} if isinstance(estimator, ag.FormulaBoost) else {}
            scores = {
                "predict_arguments": arguments,
                "prediction": estimator.predict(rows, **arguments).tolist(),
                "raw": estimator.model_.predict_raw(rows).tolist(),
            }
            path.with_suffix(".json").write_text(json.dumps(scores), "utf-8")
