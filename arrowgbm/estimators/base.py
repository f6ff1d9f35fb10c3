"""The base class of all estimators: the `fit` template, fitted attributes and persistence."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
lazy import polars as pl

from arrowgbm.boosting.blend import create_booster
from arrowgbm.boosting.booster import BaseBooster
from arrowgbm.boosting.loop import train_booster, validate_callbacks
from arrowgbm.boosting.task import TrainingTask
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.pruning import prune_ensemble
from arrowgbm.ensemble.split_importances import compute_gain_fractions
from arrowgbm.estimators.methods import EstimatorMixin
from arrowgbm.estimators.reading import read_tables
from arrowgbm.estimators.request import FitRequest
from arrowgbm.estimators.training_data import record_training_data
from arrowgbm.model.model import Model, load
from arrowgbm.objectives.base import Objective
from arrowgbm.params.conflicts import validate_param_combinations
from arrowgbm.params.declaration import from_json, to_json
from arrowgbm.params.groups import Params
from arrowgbm.runtime.communicator import LOCAL_COMMUNICATOR, Communicator
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.tuning.cross_fitting import compute_out_of_fold_scores
from arrowgbm.tuning.search import tune_params

UNRECORDED_PARAMS = ("n_jobs", "verbose")


class ModelEstimator(EstimatorMixin, BaseEstimator):
    """Trains a Model, stores it as `model_`, and saves and loads it.

    A subclass's `fit` wraps its arguments in a FitRequest and calls `_fit`. The subclass implements
    `_create_params` and `_create_task`, and may override the other hooks that `_fit` calls.
    """

    _target_type: ClassVar[Literal["numbers", "classes"]] = "numbers"
    _communicator: ClassVar[Communicator] = LOCAL_COMMUNICATOR

    def _fit(self, request: FitRequest) -> Self:
        """Validate, read, tune, train and store. A fit that fails leaves the fitted attributes unchanged."""
        start_time = time.perf_counter()
        params = self._create_fit_params(request).resolve_derive_features()
        validate_param_combinations(params, request.get_argument_names())
        validate_callbacks(request.callbacks)

        context = ExecutionContext.from_n_jobs(params.n_jobs, self._communicator)
        data, eval_datasets = read_tables(
            request.X,
            request.row_arguments,
            request.eval_sets,
            self._target_type,
            params,
            context,
            request.previous,
            request.exclude,
        )
        task = self._create_task(request, params, data, eval_datasets, context)

        tuning = tune_params(task, params, has_callbacks=bool(request.callbacks))
        resolved_params = self._get_resolved_params(request, tuning.params)

        boosting_start_time = time.perf_counter()
        booster = create_booster(task, tuning.params)
        train_booster(booster, request.callbacks or ())

        self._store_results(booster, self._build_model(request, booster, resolved_params))
        self.resolved_params_ = resolved_params
        self.validation_score_, self._search_trials_ = tuning.validation_score, tuning.trials
        end_time = time.perf_counter()
        self.fit_timing_ = {
            "preparation_seconds": boosting_start_time - start_time,
            "boosting_seconds": end_time - boosting_start_time,
            "total_fit_seconds": end_time - start_time,
        }
        return self

    def _create_params(self) -> Params:
        """Validate the constructor's parameters, and convert them to those of the boosting loop."""
        raise NotImplementedError

    def _create_fit_params(self, request: FitRequest) -> Params:
        """Return the loop's parameters for `request`. Tuning resolves those that are still "auto"."""
        return self._create_params().replace(**request.param_overrides)

    def _create_task(
        self,
        request: FitRequest,
        params: Params,
        data: Dataset,
        eval_datasets: dict[str, Dataset],
        context: ExecutionContext,
    ) -> TrainingTask:
        """Validate and transform the datasets, and select the objective and the tree updater."""
        raise NotImplementedError

    def _get_resolved_params(self, request: FitRequest, params: Params) -> dict[str, Any]:
        """Return the constructor arguments that reproduce a fit with the tuned `params`."""
        return self.get_params(deep=False)

    def _get_training_metadata(self, request: FitRequest, objective: Objective) -> dict[str, Any]:
        """Return the estimator's additional entries of `Model.training`."""
        return {}

    def _get_output_names(self, objective: Objective) -> Sequence[str] | None:
        names = objective.data.target_names
        return names if names is not None and len(names) > 1 else None

    def _build_model(
        self, request: FitRequest, booster: BaseBooster, resolved_params: dict[str, Any]
    ) -> Model:
        params = {
            name: to_json(value) for name, value in resolved_params.items() if name not in UNRECORDED_PARAMS
        }
        training = {"estimator": self._get_estimator_name(), "params": params, "rounds": len(booster.rounds)}
        training |= self._get_training_metadata(request, booster.objective)
        ensemble = self._build_ensemble(booster, training)
        return Model(record_training_data(prune_ensemble(ensemble), booster.task, request.row_arguments))

    def _build_ensemble(self, booster: BaseBooster, training: dict[str, Any]) -> Ensemble:
        objective, scores = booster.objective, booster.datasets[0].scores
        if objective.needs_out_of_fold_scores:
            scores = compute_out_of_fold_scores(booster)
        ensemble = booster.build_ensemble(training, self._get_output_names(objective))
        output = objective.fit_output_spec(ensemble.output, scores)
        return replace(ensemble, output=output)

    def _store_results(self, booster: BaseBooster, model: Model) -> None:
        """Set the fitted attributes, including the training history that a model file omits."""
        self._set_model(model)
        self.best_iteration_, self.best_score_ = booster.best_iteration, booster.best_score
        self.rounds_completed_, self.stop_reason_ = booster.rounds_completed, booster.stop_reason
        self.evals_result_, self.diagnostics_per_round_ = booster.evals_log, booster.diagnostics

    def _set_model(self, model: Model) -> None:
        self.model_ = model
        self.n_estimators_ = model.training["rounds"]
        self.feature_names_ = list(model.schema.names)
        self.n_features_in_ = len(model.schema.columns)
        self.__dict__.pop("feature_names_in_", None)
        if model.schema.named:
            self.feature_names_in_ = np.array([column.name for column in model.schema.columns], object)
        if model.classes is not None:
            self.classes_ = model.classes

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's fraction of the total gain."""
        return compute_gain_fractions(self._model.ensemble)

    @property
    def search_results_(self) -> pl.DataFrame:
        """A row per candidate of the default search, the best first. Empty if the fit did no search."""
        _ = self._model
        return pl.DataFrame(getattr(self, "_search_trials_", []), infer_schema_length=None)

    @property
    def artifact_bytes(self) -> bytes:
        """The contents of the model file."""
        return self._model.to_bytes()

    def save_model(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its parameters to one Arrow IPC file."""
        self._model.save(path)

    @classmethod
    def load_model(cls, path: str | os.PathLike[str] | bytes) -> Self:
        """Return the fitted estimator that saved a model file, without its training history."""
        return cls._from_model(load(path))

    @classmethod
    def _from_model(cls, model: Model, **extra_params: Any) -> Self:
        """Return a fitted estimator for `model`. `extra_params` are those that a file cannot store."""
        creator = model.training.get("estimator")
        if creator != cls._get_estimator_name():
            raise ValueError(
                f"the model was made by {creator or 'another library'}, not by {cls._get_estimator_name()}; "
                "arrowgbm.load opens any model"
            )
        try:
            params = {name: from_json(value) for name, value in model.training["params"].items()}
            estimator = cls(**params | extra_params)
            estimator._set_model(model)
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError("the model's training metadata is malformed") from error
        estimator.resolved_params_, estimator.validation_score_ = estimator.get_params(deep=False), None
        return estimator

    @classmethod
    def _get_estimator_name(cls) -> str:
        """Return the estimator name in model files: for a user's subclass, its arrowgbm base class's."""
        return next(base for base in cls.__mro__ if base.__module__.startswith("arrowgbm.")).__name__

    @staticmethod
    def predict_from_artifact(artifact_bytes: bytes, X: Any, **arguments: Any) -> np.ndarray:
        """Return the result of `predict` for the model file contents `artifact_bytes`."""
        return load(artifact_bytes).predict(X, **arguments)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags
