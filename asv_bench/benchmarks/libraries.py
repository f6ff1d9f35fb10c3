"""Adapters that give each library one interface. Settings use arrowgbm's names; peers translate them.

The constructor imports the library, so that no timing includes an import. `fit` and `predict` start from the
user's data, so every conversion that a peer needs is timed.
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import numpy as np
import polars as pl
import polars.selectors as cs
import pyarrow.parquet as pq
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

from .tables import Data, UnavailableError

Settings = dict[str, Any]
FACTOR_COUNT = 5
DEFAULT_ROUNDS = 100  # of the peers' scikit-learn estimators


class Library:
    """An adapter, which holds the most recently fitted model."""

    package: ClassVar[str]
    extra_modules: ClassVar[tuple[str, ...]] = ()  # imported in addition to `package`
    cold_start_code: ClassVar[str] = ""  # a program that loads the model at `path` and scores `row`
    model: Any

    def __init__(self, n_threads: int) -> None:
        self.module, self.n_threads = import_module(self.package), n_threads

    def fit(self, data: Data, settings: Settings, evaluation: Data | None = None) -> None:
        raise UnavailableError("fitting")

    def predict(self, X: Any) -> np.ndarray:
        """Return predictions; class probabilities for a classifier."""
        raise UnavailableError("scoring")

    def predict_counts(self, X: Any, offset: np.ndarray) -> np.ndarray:
        raise UnavailableError("offsets")

    def predict_dataset(self, data: Data) -> np.ndarray:
        return self.predict(data.X) if data.offset is None else self.predict_counts(data.X, data.offset)

    def create_row_scorer(self, row: np.ndarray) -> Callable[[], Any]:
        return partial(self.predict, row[None])

    def explain(self, X: np.ndarray, interactions: bool) -> Any:
        raise UnavailableError("SHAP")

    def save(self, path: Path) -> None:
        self.model.save_model(str(path))


class Arrowgbm(Library):
    package = "arrowgbm"
    cold_start_code = "import arrowgbm; arrowgbm.load(path).predict(row)"
    ESTIMATORS = {"binary": "GBMClassifier", "multiclass": "GBMClassifier", "ranking": "GBMRanker"}

    def __init__(self, n_threads: int) -> None:
        super().__init__(n_threads)
        self.module.GBMRegressor  # noqa: B018 (the estimators are imported on first use)

    def fit(self, data: Data, settings: Settings, evaluation: Data | None = None) -> None:
        X, y, arguments = data.X, data.y, {}
        if isinstance(X, Path):
            X, y = pl.scan_parquet(X), "y"
        if data.group is not None:
            arguments["group"] = data.group
        if data.offset is not None:
            arguments["offset"] = data.offset
        if evaluation:
            arguments["eval_set"] = (evaluation.X, evaluation.y)
        if "neutralization" in settings:
            arguments["factor_exposures"] = X[:, :FACTOR_COUNT]
        estimator = getattr(self.module, self.ESTIMATORS.get(data.task, "GBMRegressor"))
        policy = {"training_policy": "manual"} if settings else {}
        self.model = estimator(**settings, **policy, n_jobs=self.n_threads, verbose=False)
        self.model = self.model.fit(X, y, **arguments).model_

    def predict(self, X: Any) -> np.ndarray:
        predict = self.model.predict if self.model.classes is None else self.model.predict_proba
        return predict(X, n_jobs=self.n_threads)

    def predict_counts(self, X: Any, offset: np.ndarray) -> np.ndarray:
        return self.model.predict(X, offset=offset, n_jobs=self.n_threads)

    def create_row_scorer(self, row: np.ndarray) -> Callable[[], Any]:
        return partial(self.model.predict, row[None])

    def explain(self, X: np.ndarray, interactions: bool) -> Any:
        explain = self.model.shap_interaction_values if interactions else self.model.shap_values
        return explain(X, n_jobs=self.n_threads)

    def save(self, path: Path) -> None:
        self.model.save(path)


class Peer(Library):
    # arrowgbm's name -> the peer's name, None if not needed, or a mapping from values to the peer's settings.
    SETTINGS: ClassVar[dict[str, Any]]
    TASKS: ClassVar[dict[str, Settings]]
    reads_frames = False
    categories_by_column: dict[str, pl.Enum] = {}

    def translate_settings(self, data: Data, settings: Settings) -> Settings:
        task = data.task if data.task in ("binary", "multiclass", "ranking") else "regression"
        try:
            translated = dict(self.TASKS[task])
            for name, value in settings.items():
                if isinstance(peer_setting := self.SETTINGS[name], dict):
                    translated |= peer_setting[value]
                elif peer_setting:
                    translated[peer_setting] = value
        except KeyError as error:
            raise UnavailableError(str(error)) from error
        return translated

    def prepare_training_input(self, X: Any) -> tuple[Any, list[int]]:
        """Return `X` in the peer's fastest input format, and the indices of its categorical columns."""
        if isinstance(X, Path):
            raise UnavailableError("streaming")
        if not isinstance(X, pl.DataFrame):
            return X, []
        self.categories_by_column = {
            c.name: pl.Enum(c.drop_nulls().unique().sort()) for c in X.select(cs.string())
        }
        if self.reads_frames and all(dtype.is_float() for dtype in X.dtypes):
            return X, []
        return self.convert_features(X), [X.get_column_index(name) for name in self.categories_by_column]

    def convert_features(self, X: Any) -> np.ndarray:
        if not isinstance(X, pl.DataFrame):
            return X
        X = X.cast(self.categories_by_column, strict=False) if self.categories_by_column else X
        return X.select(pl.all().to_physical().cast(pl.Float32)).to_numpy(order="c")


class XGBoost(Peer):
    package = "xgboost"
    cold_start_code = "import xgboost; xgboost.Booster(model_file=path).inplace_predict(row)"
    reads_frames = True
    TASKS = {
        "binary": {"objective": "binary:logistic"},
        "multiclass": {"objective": "multi:softprob"},
        "regression": {"objective": "reg:squarederror"},
        "ranking": {"objective": "rank:ndcg", "lambdarank_num_pair_per_sample": 32},
    }
    SETTINGS = {
        "n_estimators": None,
        "learning_rate": "eta",
        "max_depth": "max_depth",
        "max_leaves": "max_leaves",
        "lambda_l2": "lambda",
        "min_child_hessian": "min_child_weight",
        "tree_growth": {"leaf": {"grow_policy": "lossguide"}},
        "row_subsample": "subsample",
        "col_subsample": "colsample_bytree",
        "quantile_alpha": "quantile_alpha",
        "monotone_constraints": "monotone_constraints",
        "interaction_constraints": "interaction_constraints",
        "boosting_mode": {"dart": {"booster": "dart", "rate_drop": 0.1}},
        "objective": {
            "poisson": {"objective": "count:poisson"},
            "gamma": {"objective": "reg:gamma"},
            "tweedie": {"objective": "reg:tweedie"},
            "quantile": {"objective": "reg:quantileerror"},
            "absolute_error": {"objective": "reg:absoluteerror"},
            "huber": {"objective": "reg:pseudohubererror"},
        },
    }

    def build_parameters(self, data: Data, settings: Settings) -> Settings:
        parameters = self.translate_settings(data, settings) | {"nthread": self.n_threads}
        parameters["max_depth"] = parameters.get("max_depth", 6) or 0
        for name, convert in ("monotone_constraints", tuple), ("interaction_constraints", str):
            if name in parameters:
                parameters[name] = convert(parameters[name])
        return parameters | ({"num_class": int(data.y.max()) + 1} if data.task == "multiclass" else {})

    def fit(self, data: Data, settings: Settings, evaluation: Data | None = None) -> None:
        parameters = self.build_parameters(data, settings) | {"tree_method": "hist", "max_bin": 256}
        train = self.create_matrix(data)
        evals = [(self.module.DMatrix(evaluation.X, evaluation.y), "test")] if evaluation else []
        rounds = settings.get("n_estimators", DEFAULT_ROUNDS)
        self.model = self.module.train(parameters, train, rounds, evals=evals, verbose_eval=False)

    def create_matrix(self, data: Data) -> Any:
        if isinstance(data.X, Path):
            self.categories_by_column = {}
            return self.module.QuantileDMatrix(self.create_batch_iterator(data.X), nthread=self.n_threads)
        X, options = self.get_matrix_arguments(data)
        return self.module.QuantileDMatrix(X, data.y, nthread=self.n_threads, **options)

    def get_matrix_arguments(self, data: Data) -> tuple[Any, Settings]:
        X, categories = self.prepare_training_input(data.X)
        types = ["c" if column in categories else "q" for column in range(X.shape[1])] if categories else None
        return X, {"feature_types": types, "enable_categorical": True, "qid": data.group}

    def create_batch_iterator(self, path: Path) -> Any:
        convert_features = self.convert_features

        class RowGroupIterator(self.module.DataIter):
            def reset(self) -> None:
                file = pq.ParquetFile(path)
                self.row_groups: Iterator[Any] = map(file.read_row_group, range(file.num_row_groups))

            def next(self, input_data: Callable[..., None]) -> bool:
                if (row_group := next(self.row_groups, None)) is not None:
                    input_data(
                        data=convert_features(pl.from_arrow(row_group).drop("y")),
                        label=row_group["y"].to_numpy(),
                    )
                return row_group is not None

        iterator = RowGroupIterator()
        iterator.reset()
        return iterator

    def predict(self, X: Any) -> np.ndarray:
        return self.model.inplace_predict(self.convert_features(X), validate_features=False)

    def explain(self, X: np.ndarray, interactions: bool) -> Any:
        kind = "pred_interactions" if interactions else "pred_contribs"
        return self.model.predict(self.module.DMatrix(X), **{kind: True})


class Hessboost(XGBoost):
    package = "hessboost"
    cold_start_code = "import hessboost; hessboost.Booster(path).predict(row)"
    SETTINGS = XGBoost.SETTINGS | {"leaf_model": {"linear": {"linear_tree": True}}}

    def create_matrix(self, data: Data) -> Any:
        X, options = self.get_matrix_arguments(data)
        if isinstance(X, np.ndarray) and X.base is None:
            X.setflags(write=False)  # required for copy=False
            options["copy"] = False
        return self.module.DMatrix(X, data.y, **options)

    def predict(self, X: Any) -> np.ndarray:
        return self.model.predict(self.convert_features(X), validate_features=False)

    def create_row_scorer(self, row: np.ndarray) -> Callable[[], Any]:
        return partial(self.model.predict_row, row)


class QuantizedHessboost(Hessboost):
    def build_parameters(self, data: Data, settings: Settings) -> Settings:
        return super().build_parameters(data, settings) | {"use_quantized_grad": True}


class Ferrisboost(XGBoost):
    package, cold_start_code = "ferrisboost", ""
    TASKS = {task: XGBoost.TASKS[task] for task in ("binary", "regression")}
    SETTINGS = {
        name: value
        for name, value in XGBoost.SETTINGS.items()
        if name not in ("objective", "boosting_mode", "monotone_constraints", "interaction_constraints")
    }
    explain = Library.explain

    def fit(self, data: Data, settings: Settings, evaluation: Data | None = None) -> None:
        if isinstance(data.X, Path):
            X, y, categories, self.categories_by_column = str(data.X), "y", [], {}
        else:
            (X, categories), y = self.prepare_training_input(data.X), data.y
        if categories or sp.issparse(X) or evaluation or "max_leaves" in settings:
            raise UnavailableError("categories, sparse input, leaf-wise growth or an evaluation set")
        X = X.to_arrow() if isinstance(X, pl.DataFrame) else X
        parameters = self.build_parameters(data, settings)
        self.model = self.module.train(
            parameters, X, y, settings.get("n_estimators", DEFAULT_ROUNDS), quiet=True
        )

    def predict(self, X: Any) -> np.ndarray:
        return self.model.predict(self.convert_features(X), predict_threads=self.n_threads)


class Daal4py(XGBoost):
    """Scores XGBoost's model."""

    extra_modules, cold_start_code = ("daal4py",), ""

    def fit(self, data: Data, settings: Settings, evaluation: Data | None = None) -> None:
        super().fit(data, settings)
        if self.categories_by_column:
            raise UnavailableError("categories")
        daal4py = import_module("daal4py")
        daal4py.daalinit(self.n_threads)
        self.model = daal4py.mb.convert_model(self.model)
        self.score = self.model.predict if data.task == "regression" else self.model.predict_proba

    def predict(self, X: Any) -> np.ndarray:
        return self.score(self.convert_features(X))

    def explain(self, X: np.ndarray, interactions: bool) -> Any:
        return self.model.predict(X, **{"pred_interactions" if interactions else "pred_contribs": True})


class Woodelf(XGBoost):
    """Explains XGBoost's model."""

    extra_modules = ("woodelf",)

    def fit(self, data: Data, settings: Settings, evaluation: Data | None = None) -> None:
        super().fit(data, settings)
        self.explainer = import_module("woodelf.explainer").WoodelfExplainer(self.model)

    def explain(self, X: np.ndarray, interactions: bool) -> Any:
        method = self.explainer.shap_interaction_values if interactions else self.explainer.shap_values
        return method(pl.DataFrame(X, [f"f{i}" for i in range(X.shape[1])]).to_pandas(), verbose=False)


class LightGBM(Peer):
    package = "lightgbm"
    cold_start_code = "import lightgbm; lightgbm.Booster(model_file=path).predict(row)"
    reads_frames = True
    FIXED_PARAMETERS: ClassVar[Settings] = {"verbose": -1, "max_bin": 255}
    TASKS = {task: {"objective": task} for task in ("binary", "multiclass", "regression")} | {
        "ranking": {"objective": "lambdarank", "lambdarank_truncation_level": 32}
    }
    SETTINGS = {
        **{name: name for name in ("learning_rate", "max_depth", "lambda_l2", "tweedie_variance_power")},
        **{name: name for name in ("min_data_in_leaf", "monotone_constraints", "interaction_constraints")},
        "n_estimators": None,
        "max_leaves": "num_leaves",
        "min_child_hessian": "min_sum_hessian_in_leaf",
        "tree_growth": None,
        "row_subsample": "bagging_fraction",
        "col_subsample": "feature_fraction",
        "feature_weights": "feature_contri",
        "quantile_alpha": "alpha",
        "objective": {
            name: {"objective": name} for name in ("poisson", "gamma", "tweedie", "quantile", "huber")
        }
        | {"absolute_error": {"objective": "l1"}},
        "boosting_mode": {
            "goss": {"data_sample_strategy": "goss"},
            "dart": {"boosting": "dart", "skip_drop": 0},
        },
        "leaf_model": {"linear": {"linear_tree": True, "linear_lambda": 1.0}},
    }

    def fit(self, data: Data, settings: Settings, evaluation: Data | None = None) -> None:
        parameters = self.FIXED_PARAMETERS | {"num_threads": self.n_threads}
        if settings:  # replace the default limits, which the other libraries do not have
            parameters |= {"min_data_in_leaf": 1, "num_leaves": 2 ** (settings["max_depth"] or 0)}
        parameters |= self.translate_settings(data, settings) | {
            "max_depth": settings.get("max_depth") or -1,
            "bagging_freq": int("row_subsample" in settings),
        }
        if data.task == "multiclass":
            parameters["num_class"] = int(data.y.max()) + 1
        X, categories = self.prepare_training_input(data.X)
        sizes = None if data.group is None else np.unique(data.group, return_counts=True)[1]
        train = self.module.Dataset(X, data.y, group=sizes, categorical_feature=categories)
        if data.offset is not None:  # init_score disables LightGBM's boost_from_average
            self.log_rate = np.log(data.y.sum() / np.exp(data.offset).sum())
            train.set_init_score(data.offset + self.log_rate)
        evals = [train.create_valid(evaluation.X, evaluation.y)] if evaluation else []
        self.model = self.module.train(
            parameters, train, settings.get("n_estimators", DEFAULT_ROUNDS), valid_sets=evals
        )

    def predict(self, X: Any) -> np.ndarray:
        return self.model.predict(self.convert_features(X), num_threads=self.n_threads)

    def predict_counts(self, X: Any, offset: np.ndarray) -> np.ndarray:
        return self.predict(X) * np.exp(offset + self.log_rate)

    def explain(self, X: np.ndarray, interactions: bool) -> Any:
        if interactions:
            raise UnavailableError("interactions")
        return self.model.predict(X, pred_contrib=True, num_threads=self.n_threads)


class QuantizedLightGBM(LightGBM):
    FIXED_PARAMETERS = LightGBM.FIXED_PARAMETERS | {"use_quantized_grad": True}


class Lleaves(LightGBM):
    """Compiles LightGBM's model and scores it."""

    extra_modules, cold_start_code, explain = ("lleaves",), "", Library.explain

    def fit(self, data: Data, settings: Settings, evaluation: Data | None = None) -> None:
        super().fit(data, settings)
        with TemporaryDirectory() as directory:
            self.save(path := Path(directory, "model.txt"))
            self.model = import_module("lleaves").Model(str(path))
            self.model.compile(use_fp64=False)

    def predict(self, X: Any) -> np.ndarray:
        return self.model.predict(self.convert_features(X), n_jobs=self.n_threads if len(X) > 256 else 1)


class CatBoost(Peer):
    """Its trees are symmetric, which is faster and, at equal depth, less accurate."""

    package = "catboost"
    cold_start_code = "import catboost; catboost.CatBoost().load_model(path).predict(row)"
    TASKS = {
        "binary": {"loss_function": "Logloss"},
        "multiclass": {"loss_function": "MultiClass"},
        "regression": {"loss_function": "RMSE"},
        "ranking": {"loss_function": "LambdaMart"},
    }
    SETTINGS = {
        "n_estimators": "iterations",
        "learning_rate": "learning_rate",
        "max_depth": "depth",
        "lambda_l2": "l2_leaf_reg",
        "min_child_hessian": None,
        "monotone_constraints": "monotone_constraints",
        "feature_weights": "feature_weights",
        "objective": {
            "absolute_error": {"loss_function": "MAE"},
            "huber": {"loss_function": "Huber:delta=1"},
        },
    }
    PLAIN_BOOSTING = {"bootstrap_type": "No", "random_strength": 0, "leaf_estimation_iterations": 1}

    def fit(self, data: Data, settings: Settings, evaluation: Data | None = None) -> None:
        if isinstance(data.X, Path):
            raise UnavailableError("streaming")
        parameters = self.translate_settings(data, settings) | (self.PLAIN_BOOSTING if settings else {})
        string_columns = data.X.select(cs.string()).columns if isinstance(data.X, pl.DataFrame) else []
        pool = self.module.Pool(
            self.convert_features(data.X), data.y, cat_features=string_columns or None, group_id=data.group
        )
        self.model = self.module.CatBoost(
            parameters | {"thread_count": self.n_threads, "allow_writing_files": False, "verbose": False}
        ).fit(pool, eval_set=evaluation and (evaluation.X, evaluation.y))
        self.output = "Probability" if data.task in ("binary", "multiclass") else "RawFormulaVal"

    def convert_features(self, X: Any) -> Any:
        if not isinstance(X, pl.DataFrame):
            return X
        return X.with_columns(cs.string().fill_null("(null)"), (~cs.string()).to_physical().cast(pl.Float32))

    def predict(self, X: Any) -> np.ndarray:
        return self.model.predict(
            self.convert_features(X), prediction_type=self.output, thread_count=self.n_threads
        )

    def explain(self, X: np.ndarray, interactions: bool) -> Any:
        kind = "ShapInteractionValues" if interactions else "ShapValues"
        return self.model.get_feature_importance(self.module.Pool(X), type=kind, thread_count=self.n_threads)


class HistGradientBoosting(Peer):
    package = "sklearn.ensemble"
    TASKS = dict.fromkeys(("binary", "multiclass", "regression"), {})
    SETTINGS = {
        "n_estimators": "max_iter",
        "learning_rate": "learning_rate",
        "max_depth": "max_depth",
        "max_leaves": "max_leaf_nodes",
        "lambda_l2": "l2_regularization",
        "min_child_hessian": None,
        "tree_growth": None,
        "min_data_in_leaf": "min_samples_leaf",
        "monotone_constraints": "monotonic_cst",
        "interaction_constraints": "interaction_cst",
        "quantile_alpha": "quantile",
        "objective": {name: {"loss": name} for name in ("poisson", "gamma", "quantile", "absolute_error")},
    }

    def fit(self, data: Data, settings: Settings, evaluation: Data | None = None) -> None:
        if evaluation or sp.issparse(data.X):
            raise UnavailableError("sparse input, or an evaluation set without early stopping")
        parameters = (
            {"max_leaf_nodes": None, "min_samples_leaf": 1, "early_stopping": False} if settings else {}
        )
        parameters |= self.translate_settings(data, settings)
        X, categories = self.prepare_training_input(data.X)
        if any(len(dtype.categories) > 255 for dtype in self.categories_by_column.values()):
            raise UnavailableError("more than 255 categories")
        kind = "Classifier" if data.task in ("binary", "multiclass") else "Regressor"
        model = getattr(self.module, f"HistGradientBoosting{kind}")
        self.model = model(**parameters, categorical_features=categories or None)
        threadpool_limits(self.n_threads, "openmp")  # remains in effect for scoring
        self.model.fit(X, data.y)

    def predict(self, X: Any) -> np.ndarray:
        return getattr(self.model, "predict_proba", self.model.predict)(self.convert_features(X))


class Ydf(Peer):
    package = "ydf"
    TASKS = HistGradientBoosting.TASKS
    SETTINGS = {
        "n_estimators": "num_trees",
        "learning_rate": "shrinkage",
        "max_depth": "max_depth",
        "lambda_l2": "l2_regularization",
        "min_child_hessian": "min_sum_hessian_in_leaf",
    }

    def fit(self, data: Data, settings: Settings, evaluation: Data | None = None) -> None:
        if evaluation or not isinstance(data.X, np.ndarray):
            raise UnavailableError("frames or an evaluation set")
        is_classification = data.task in ("binary", "multiclass")
        self.model = self.module.GradientBoostedTreesLearner(
            **self.translate_settings(data, settings)
            | {"max_depth": settings.get("max_depth", 5) + 1},  # YDF counts the root
            label="y",
            task=self.module.Task.CLASSIFICATION if is_classification else self.module.Task.REGRESSION,
            discretize_numerical_columns=True,
            use_hessian_gain=True,
            validation_ratio=0.0,
            early_stopping="NONE",
            min_examples=1,
            num_threads=self.n_threads,
        ).train({"x": data.X, "y": data.y.astype(int) if is_classification else data.y}, verbose=0)

    def predict(self, X: Any) -> np.ndarray:
        return self.model.predict({"x": X}, num_threads=self.n_threads)


LIBRARIES: dict[str, type[Library]] = {
    "arrowgbm": Arrowgbm,
    "hessboost": Hessboost,
    "hessboost-quantised": QuantizedHessboost,
    "lightgbm": LightGBM,
    "lightgbm-quantised": QuantizedLightGBM,
    "xgboost": XGBoost,
    "catboost": CatBoost,
    "sklearn": HistGradientBoosting,
    "ferrisboost": Ferrisboost,
    "ydf": Ydf,
    "daal4py": Daal4py,
    "lleaves": Lleaves,
    "woodelf": Woodelf,
}
# These use another library's model, so they run only the listed workloads.
SUPPORTED_WORKLOADS = {"daal4py": ("score", "row", "shap"), "lleaves": ("score", "row"), "woodelf": ("shap",)}
