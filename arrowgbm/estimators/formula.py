"""Boosting of a known curve's parameters."""

import inspect
import os
import sys
from collections.abc import Sequence
from dataclasses import KW_ONLY, MISSING
from functools import partial
from typing import Any, Self

import numpy as np

from arrowgbm.boosting.backtracking import BacktrackingUpdater
from arrowgbm.boosting.booster import BaseBooster
from arrowgbm.boosting.task import TrainingTask
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.ensemble.links import ELEMENTWISE_LINKS
from arrowgbm.estimators.base import ModelEstimator
from arrowgbm.estimators.eval_sets import parse_eval_triples
from arrowgbm.estimators.reading import normalize_weights
from arrowgbm.estimators.request import FitRequest
from arrowgbm.estimators.scoring import RegressorScoreMixin
from arrowgbm.model.model import Model, load
from arrowgbm.objectives.base import Objective
from arrowgbm.objectives.curve import Curve, Formula, validate_finite_predictions
from arrowgbm.objectives.formula import FormulaLoss
from arrowgbm.params.declaration import (
    CALLABLE,
    NON_NEGATIVE,
    NONE,
    STRING,
    document_parameters,
    inherit_parameter,
    integer,
    list_of,
    number,
    one_of,
    parameter,
    positional_param_group,
    validate_params,
)
from arrowgbm.params.groups import Params, RoundParams, SeedParams, TableParams, TreeParams
from arrowgbm.prediction.outputs import Output
from arrowgbm.prediction.predictor import Predictor
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.tables.argument_cursor import ArgumentCursor
from arrowgbm.tables.row_arguments import RowArguments, get_column_names
from arrowgbm.tables.streams import iterate_batches


@document_parameters
@positional_param_group
class FormulaBoost(RegressorScoreMixin, ModelEstimator, TableParams):
    """Fits y = formula(theta(Z), x), where trees on the columns Z give each row its own parameters theta.

    No tree splits on x, so the curve extrapolates beyond the training range. The outputs of `model_`, and so
    its SHAP values, are the parameters.
    """

    formula: Formula = parameter(
        MISSING,
        CALLABLE,
        "Takes a tuple of the parameters' arrays and a 1-D x, and returns as many predictions. Each may "
        "depend on its own row only: blocks of rows are passed, from several threads unless `n_jobs` is 1.",
    )
    n_params: int = parameter(MISSING, integer(1, 32), "The number of formula parameters.")
    links: Sequence[str] = parameter(
        MISSING,
        list_of(one_of(*ELEMENTWISE_LINKS)),
        "Each parameter's link, which restricts its range.",
    )
    param_names: Sequence[str] | None = parameter(
        None, list_of(STRING) | NONE, "None means theta_0, theta_1 and so on."
    )
    precond: str = parameter(
        "full",
        one_of("full", "diag", "plain"),
        "The leaf preconditioner: the full Gauss-Newton matrix, its diagonal, or none (for debugging).",
    )
    damp: float = parameter(1.0, NON_NEGATIVE, "Added to that matrix's diagonal, in variances of y.")
    n_trees: int = parameter(100, integer(1), "Boosting rounds, each of one tree for all parameters.")
    max_depth: int | None = parameter(3, integer(1) | NONE, "The maximum tree depth; None for no limit.")
    learning_rate: float = inherit_parameter(RoundParams, "learning_rate", 0.1)
    _: KW_ONLY
    initial_params: Sequence[float] | None = parameter(
        None,
        list_of(number(-np.inf, np.inf, "()")) | NONE,
        "The starting point of the search for the best constant parameters. None uses multiple starts.",
    )
    tree_growth: str = inherit_parameter(TreeParams, "tree_growth", "level")
    max_leaves: int | None = inherit_parameter(TreeParams, "max_leaves", None)
    min_data_in_leaf: int = inherit_parameter(TreeParams, "min_data_in_leaf", 20)
    row_subsample: float = inherit_parameter(TreeParams, "row_subsample", 1.0)
    col_subsample: float = inherit_parameter(TreeParams, "col_subsample", 1.0)
    col_subsample_per_node: float = inherit_parameter(TreeParams, "col_subsample_per_node", 1.0)
    feature_weights: Any = inherit_parameter(TreeParams, "feature_weights", None)
    interaction_constraints: Any = inherit_parameter(TreeParams, "interaction_constraints", None)
    seed: int = inherit_parameter(SeedParams, "seed", 0)

    def fit(
        self,
        Z: Any,
        y: Any,
        model_input: Any = None,
        sample_weight: Any = None,
        eval_set: Any = None,
        callbacks: Sequence[Any] | None = None,
        early_stopping_rounds: int | None = None,
        *,
        exclude: Any = None,
    ) -> Self:
        """Train on any table. The per-row arguments may name columns of Z, which are then not split on.

        `model_input` is the formula's x. `eval_set` is a `(Z, y, model_input)` triple or a list of them;
        the last drives early stopping. `exclude` names further columns that are not split on.
        """
        if model_input is None:
            raise ValueError("fit needs model_input, the formula's x: an array, or the name of a column")
        (integer(1) | NONE).check("early_stopping_rounds", early_stopping_rounds)
        arguments = RowArguments(y, sample_weight, model_input=model_input)
        request = FitRequest(
            Z,
            arguments,
            eval_sets=parse_eval_triples(eval_set, arguments),
            callbacks=callbacks,
            exclude=exclude,
            param_overrides={"early_stopping_rounds": early_stopping_rounds},
        )
        return self._fit(request)

    def _create_params(self) -> Params:
        self._create_curve()  # validates the parameters before any data is read
        return Params.from_estimator(
            self, n_estimators=self.n_trees, lambda_l2=self.damp, multi_strategy="multi_output_tree"
        ).to_manual()

    def _create_task(
        self,
        request: FitRequest,
        params: Params,
        data: Dataset,
        eval_datasets: dict[str, Dataset],
        context: ExecutionContext,
    ) -> TrainingTask:
        curve, initial_scores = self._create_curve()
        loss = partial(FormulaLoss, curve=curve, precond=self.precond, initial_guess=initial_scores)
        return TrainingTask(
            normalize_weights(data), eval_datasets, loss, context, create_updater=BacktrackingUpdater
        )

    def _create_curve(self) -> tuple[Curve, np.ndarray | None]:
        """Validate the parameters, and return the curve and `initial_params` as raw scores."""
        validate_params(self)
        for name in ("links", "param_names", "initial_params"):
            if (values := getattr(self, name)) is not None and len(values) != self.n_params:
                raise ValueError(f"{name} has {len(values)} entries, but n_params is {self.n_params}")
        if self.param_names is not None and len(set(self.param_names)) < self.n_params:
            raise ValueError(f"param_names must all differ, but they are {self.param_names!r}")
        curve = Curve(self.formula, tuple(map(str, self.links)))
        initial_scores = None if self.initial_params is None else curve.to_raw_scores(self.initial_params)
        if initial_scores is not None and not np.isfinite(initial_scores).all():
            raise ValueError(f"initial_params {self.initial_params!r} must be in the range of {curve.links}")
        return curve, initial_scores

    def _get_training_metadata(self, request: FitRequest, objective: Objective) -> dict[str, Any]:
        metadata = {"formula": _get_qualified_name(self.formula)}
        if names := get_column_names(request.row_arguments.model_input):
            metadata["model_input"] = names[0]
        return metadata

    def _get_output_names(self, objective: Objective) -> list[str]:
        if self.param_names is None:
            return [f"theta_{index}" for index in range(self.n_params)]
        return [*map(str, self.param_names)]

    def _store_results(self, booster: BaseBooster, model: Model) -> None:
        self._curve, _ = self._create_curve()
        super()._store_results(booster, model)

    def predict(self, Z: Any, model_input: Any = None) -> np.ndarray:  # type: ignore[override]
        """Return the formula's value for each row.

        `model_input` is an array or the name of a column, by default the column that `fit` was given.
        """
        model = self._model
        model_input = model.training.get("model_input") if model_input is None else model_input
        if model_input is None:
            raise ValueError("predict needs model_input, the formula's x: an array, or the name of a column")
        inputs, predictions = ArgumentCursor(model_input, "model_input", 1), []
        inputs.validate_row_order(Z)
        for batch in iterate_batches(Z, model.schema.get_projection(*inputs.column_names)):
            theta = self._predict_theta(batch)
            x = inputs.read_next(batch, theta.shape[1])[:, 0]
            predictions.append(self._curve(list(theta), x) if len(x) else x)
            validate_finite_predictions(predictions[-1], theta, x, "in predict")
        inputs.validate_exhausted()
        return np.concatenate(predictions)

    def score(self, X: Any, y: Any, sample_weight: Any = None, model_input: Any = None) -> float:  # type: ignore[override]
        """Return the R squared of `predict`. Metadata routing finds `model_input` in this signature."""
        return super().score(X, y, sample_weight, model_input=model_input)

    def predict_params(self, Z: Any) -> dict[str, np.ndarray]:
        """Return each parameter's value for each row, after its link."""
        return dict(zip(self._model.output_names or (), self._predict_theta(Z), strict=True))

    @property
    def _predictor(self) -> Predictor:  # type: ignore[override]
        """The model's predictor, without "prediction", which would not be the formula's value."""
        predictor, names = self._model._predictor, self._model.ensemble.output_labels
        columns = {
            f"prediction_{name}": Output(predictor.outputs.output_type, index if len(names) > 1 else None)
            for index, name in enumerate(names)
        }
        return predictor.replace_columns(columns)

    def _predict_theta(self, Z: Any) -> np.ndarray:
        return np.ascontiguousarray(np.atleast_2d(self._model.predict(Z, n_jobs=self.n_jobs).T))

    @classmethod
    def load(cls, path: str | os.PathLike[str] | bytes, formula: Formula | None = None) -> Self:
        """Load a model file. Without `formula`, look up the saved name in the already imported modules."""
        model = load(path)
        name = model.training.get("formula")
        if formula is None:
            formula = _find_imported_function(name)
        estimator = cls._from_model(model, formula=formula)
        if estimator.formula is None:
            reason = "has no name" if name is None else f"{name!r} is not among the imported functions"
            raise ValueError(f"the model's formula {reason}; call FormulaBoost.load(path, formula=f)")
        estimator._curve, _ = estimator._create_curve()
        if estimator._curve.links != model.link or len(model.output_names or ()) != estimator.n_params:
            raise ValueError("the model's training metadata is malformed")
        return estimator

    @classmethod
    def load_model(cls, path: str | os.PathLike[str] | bytes, formula: Formula | None = None) -> Self:
        """Call `load`."""
        return cls.load(path, formula)

    @staticmethod
    def predict_from_artifact(artifact_bytes: bytes, X: Any, **arguments: Any) -> np.ndarray:
        """Predict from model file contents. Accepts `model_input`, and `formula` as `load` does."""
        return FormulaBoost.load(artifact_bytes, arguments.pop("formula", None)).predict(X, **arguments)


def _get_qualified_name(function: Any) -> str | None:
    """Return `module:qualname`, or None for a stateful callable such as a bound method."""
    return f"{function.__module__}:{function.__qualname__}" if inspect.isfunction(function) else None


def _find_imported_function(name: Any) -> Formula | None:
    """Resolve `module:qualname` statically, because getattr on a lazy module would import it."""
    module, _, path = str(name).partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = inspect.getattr_static(found, part, None)
    found = found.__func__ if isinstance(found, staticmethod) else found
    return found if name is not None and _get_qualified_name(found) == name else None
