"""Boosted forests (DGBF): each boosting step is a small bagged forest with learned mixing weights."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, fields
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np
from sklearn import config_context
from sklearn.utils import Tags, check_random_state

from arrowgbm.boosting.bagging import BaggingConfig, BaggingUpdater
from arrowgbm.boosting.booster import BaseBooster
from arrowgbm.boosting.loop import validate_callbacks
from arrowgbm.boosting.task import TrainingTask
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.estimators.base import ModelEstimator
from arrowgbm.estimators.deepgboost_callbacks import DeepGBoostAdapter, is_deepgboost_callback
from arrowgbm.estimators.eval_sets import parse_eval_sets
from arrowgbm.estimators.forest_graph import Graph, build_graph, compute_path_contributions, reshape_by_layer
from arrowgbm.estimators.probabilities import ProbabilisticClassifier
from arrowgbm.estimators.reading import normalize_weights, validate_magnitudes
from arrowgbm.estimators.request import FitRequest
from arrowgbm.estimators.scoring import RegressorScoreMixin
from arrowgbm.model.methods import ProbabilityMixin
from arrowgbm.model.model import Model
from arrowgbm.objectives.base import Objective
from arrowgbm.objectives.classification import LogLoss
from arrowgbm.objectives.one_hot import OneHotLogLoss, decode_one_hot_target
from arrowgbm.objectives.regression import SquaredError
from arrowgbm.params.declaration import (
    FRACTION,
    NON_NEGATIVE,
    NONE,
    Validator,
    document_parameters,
    inherit_parameter,
    integer,
    number,
    one_of,
    parameter,
    positional_param_group,
    validate_params,
)
from arrowgbm.params.groups import SEED, Params, RoundParams, TableParams
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.tables.row_arguments import RowArguments

_RANDOM_STATE = Validator("a RandomState", lambda x: isinstance(x, np.random.RandomState))
# Not an estimator attribute, because pickles would then contain every tree twice.
_graph_cache: WeakKeyDictionary[Model, Graph] = WeakKeyDictionary()


@positional_param_group
class BoostedForest(ModelEstimator, TableParams):
    _objective_class: ClassVar[type[Objective]]

    n_trees: int = parameter(10, integer(1), "Bagged trees in a layer, for each output.")
    n_layers: int = parameter(10, integer(1), "Boosting steps.")
    max_depth: int | None = parameter(None, integer(1) | NONE, "The maximum tree depth; None for no limit.")
    max_features: Any = parameter(
        None,
        integer(1) | FRACTION | one_of("sqrt", "log2", None),
        "The features sampled for each split: a count, a fraction or a function of the feature count.",
    )
    min_weight_fraction_leaf: float = parameter(
        0.0, number(0, 0.5, "[]"), "The minimum fraction of a tree's total hessian in a leaf."
    )
    learning_rate: float = parameter(0.1, FRACTION, "The shrinkage factor of each layer's step.")
    subsample_min_frac: float = parameter(
        0.3,
        FRACTION,
        "The first layer's bootstrap size, as a fraction of the rows. It rises to 1 in the last layer.",
    )
    weight_solver: str = parameter(
        "nnls", one_of("nnls", "uniform"), "Mixes a layer's trees by non-negative least squares, or equally."
    )
    hessian_reg: float = parameter(0.0, NON_NEGATIVE, "Added to each row's hessian in its Newton step.")
    random_state: Any = parameter(
        None,
        SEED | _RANDOM_STATE | NONE,
        "Seeds all random sampling. None takes a seed from NumPy's global state.",
    )
    _: KW_ONLY
    split_tolerance: float = parameter(
        0.01,
        NON_NEGATIVE,
        "The minimum split gain, as a fraction of the median row's squared error. 0 grows full trees.",
    )
    max_cat_threshold: int = inherit_parameter(TableParams, "max_cat_threshold", 64)

    def _adapt_callbacks(self, callbacks: Any, metric_name: str, set_names: dict[str, str]) -> Any:
        validate_callbacks(callbacks)
        return callbacks and [
            DeepGBoostAdapter(callback, metric_name, set_names)
            if is_deepgboost_callback(callback)
            else callback
            for callback in callbacks
        ]

    def _create_params(self) -> Params:
        validate_params(self)
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        return Params.from_estimator(self, n_estimators=self.n_layers, seed=int(seed)).to_manual()

    def _create_task(
        self,
        request: FitRequest,
        params: Params,
        data: Dataset,
        eval_datasets: dict[str, Dataset],
        context: ExecutionContext,
    ) -> TrainingTask:
        data, eval_datasets = self._transform_targets(data, eval_datasets)
        data = normalize_weights(data)
        validate_magnitudes(data)
        config = BaggingConfig(**{field.name: getattr(self, field.name) for field in fields(BaggingConfig)})
        create_updater = partial(BaggingUpdater, config=config)
        return TrainingTask(
            data, eval_datasets, self._objective_class, context, create_updater=create_updater
        )

    def _transform_targets(
        self, data: Dataset, eval_datasets: dict[str, Dataset]
    ) -> tuple[Dataset, dict[str, Dataset]]:
        return data, eval_datasets

    def _get_resolved_params(self, request: FitRequest, params: Params) -> dict[str, Any]:
        return self.get_params(deep=False) | {"random_state": params.seed}

    def _store_results(self, booster: BaseBooster, model: Model) -> None:
        _ = model._predictor  # compile now: a million nodes would dominate the first prediction's latency
        super()._store_results(booster, model)
        layers = booster.diagnostics[: self.n_estimators_]
        self.layer_condition_numbers_ = [layer["condition_number"] for layer in layers]

    @property
    def prior_(self) -> np.ndarray:
        """Each output's score before the first layer."""
        return self._model.base_score

    @property
    def weights_(self) -> list[np.ndarray]:
        """Each layer's mixing weights, outputs x trees."""
        model = self._model
        return list(reshape_by_layer(model.forest.tree_weight, model, model.training["rounds"]))

    @property
    def graph_(self) -> Graph:
        """By layer, output and tree: a Model of that tree alone, before its mixing weight."""
        model = self._model
        if model not in _graph_cache:
            _graph_cache[model] = build_graph(model, model.training["rounds"])
        return _graph_cache[model]

    def feature_contributions(self, X: Any, per_class: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Attribute each change of node mean along a row's path to the feature of that split.

        Returns `prior_` and n x p contributions, summed over the outputs. With `per_class`, returns a bias
        and n x p x K contributions, which add up to `predict_raw`.
        """
        bias, contributions = compute_path_contributions(self._model, X, self.n_jobs)
        return (bias, contributions) if per_class else (self.prior_, contributions.sum(axis=2))


@document_parameters
@positional_param_group
class DGBFMultiOutputModel(BoostedForest, ProbabilityMixin):
    """A boosted forest for one-hot targets, with a softmax output for each column."""

    _objective_class = OneHotLogLoss

    def fit(self, X: Any, y: Any, callbacks: Sequence[Any] | None = None, evals: Any = None) -> Self:
        """Train on a one-hot n x K `y`, or on K named columns of X. `evals` lists `(X, y, name)` triples."""
        evals = [] if evals is None else evals
        if not isinstance(evals, list | tuple) or not all(
            isinstance(entry, list | tuple) and len(entry) == 3 and isinstance(entry[2], str)
            for entry in evals
        ):
            raise ValueError("evals must be a list of (X, y, name) triples")
        # The Booster logs the training set under "train".
        log_names = {name: "evals train" if name == "train" else name for _, _, name in evals}
        if len(set(log_names.values())) < len(evals):
            raise ValueError("the names in evals must differ")
        named_sets = {log_names[name]: (table, RowArguments(target)) for table, target, name in evals}
        callbacks = self._adapt_callbacks(callbacks, "logloss", {"evals train": "train"})
        self._fit(FitRequest(X, RowArguments(y), eval_sets=named_sets, callbacks=callbacks))
        self.evals_result_ = {name: self.evals_result_[key] for name, key in log_names.items()}
        return self

    def _transform_targets(
        self, data: Dataset, eval_datasets: dict[str, Dataset]
    ) -> tuple[Dataset, dict[str, Dataset]]:
        return decode_one_hot_target(data, "y"), {
            name: decode_one_hot_target(dataset, "y in evals") for name, dataset in eval_datasets.items()
        }

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        with config_context(print_changed_only=False):
            return super().__repr__(N_CHAR_MAX)


@positional_param_group
class _ForestEstimator(BoostedForest):
    _: KW_ONLY
    early_stopping_rounds: int | None = inherit_parameter(RoundParams, "early_stopping_rounds", None)

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        exclude: Any = None,
        eval_set: Any = None,
        eval_sample_weight: Any = None,
        callbacks: Sequence[Any] | None = None,
    ) -> Self:
        """Train on any table. `y` and the weights may name columns of X, which are then not features.

        `eval_set` is an `(X, y)` pair or a list of them; the last drives early stopping. `exclude` names
        further columns that are not features.
        """
        arguments = RowArguments(y, sample_weight)
        eval_arguments = RowArguments(None, eval_sample_weight).to_dict()
        evals = parse_eval_sets(eval_set, arguments, **eval_arguments)
        set_names = {name: f"eval_{index}" for index, name in enumerate(evals)}
        callbacks = self._adapt_callbacks(callbacks, "train_loss", set_names)
        return self._fit(FitRequest(X, arguments, evals, callbacks, eval_arguments, exclude=exclude))


@document_parameters
@positional_param_group
class DGBFRegressor(RegressorScoreMixin, _ForestEstimator):
    """A boosted forest that predicts one number per row, or several, by squared error."""

    _objective_class = SquaredError

    n_trees: int = inherit_parameter(BoostedForest, "n_trees", 20)
    n_layers: int = inherit_parameter(BoostedForest, "n_layers", 5)
    learning_rate: float = inherit_parameter(BoostedForest, "learning_rate", 0.8)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@document_parameters
@positional_param_group
class DGBFClassifier(ProbabilisticClassifier, _ForestEstimator):
    """A boosted forest that minimizes the log loss, for class labels of any discrete type."""

    _target_type = "classes"
    _objective_class = LogLoss

    n_trees: int = inherit_parameter(BoostedForest, "n_trees", 5)
    n_layers: int = inherit_parameter(BoostedForest, "n_layers", 20)
