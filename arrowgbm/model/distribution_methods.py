"""The methods of models that predict an interval, a distribution or a survival curve."""

from typing import Any

import numpy as np

from arrowgbm._kernels.prediction.predictor import OutputType
from arrowgbm.ensemble.distribution import Distribution
from arrowgbm.model.methods import ModelMixin
from arrowgbm.prediction.intervals import predict_intervals
from arrowgbm.prediction.survival_curves import read_times
from arrowgbm.tables.labeled_table import attach_labels
from arrowgbm.tables.offsets import select_offset


class DistributionMixin(ModelMixin):
    def predict_interval(
        self,
        X: Any,
        coverage: float = 0.9,
        *,
        offset: Any = None,
        exposure: Any = None,
        categorical_feature_values: Any = None,
        n_jobs: int | None = None,
    ) -> np.ndarray:
        """Return n x 2 bounds that contain the target with probability `coverage`.

        They are conformal for a calibrated model, and otherwise the quantiles of the predicted distribution.
        """
        X, offset = attach_labels(X, categorical_feature_values), select_offset(offset, exposure)
        return predict_intervals(self._predictor, X, coverage, offset, self._get_n_jobs(n_jobs))

    def predict_distribution(
        self,
        X: Any,
        *,
        offset: Any = None,
        exposure: Any = None,
        categorical_feature_values: Any = None,
        n_jobs: int | None = None,
    ) -> Any:
        """Return a frozen `scipy.stats` distribution whose parameters have one value per row."""
        if (distribution := self._predictor.ensemble.output.distribution) is None:
            raise ValueError(
                "predict_distribution needs objective='normal', 'lognormal', 'student_t', "
                "'negative_binomial' or 'aft'"
            )
        X, offset = attach_labels(X, categorical_feature_values), select_offset(offset, exposure)
        linked = self._predictor.score_table(X, OutputType.LINKED, offset, self._get_n_jobs(n_jobs))
        return distribution.freeze(linked)


class SurvivalMixin(DistributionMixin):
    def predict_risk(
        self, X: Any, *, offset: Any = None, categorical_feature_values: Any = None, n_jobs: int | None = None
    ) -> np.ndarray:
        """Return a score that is higher for earlier events: the log hazard ratio, or -log(median time)."""
        is_cox = self._get_survival_distribution("predict_risk").family == "cox"
        raw = self._compute_output("raw", attach_labels(X, categorical_feature_values), offset, None, n_jobs)
        return raw if is_cox else -raw

    def predict_survival(
        self,
        X: Any,
        times: Any,
        *,
        offset: Any = None,
        categorical_feature_values: Any = None,
        n_jobs: int | None = None,
    ) -> np.ndarray:
        """Return n x len(times) probabilities that the event comes later than each of `times`."""
        distribution, times = self._get_survival_distribution("predict_survival"), read_times(times)
        X = attach_labels(X, categorical_feature_values)
        linked = self._predictor.score_table(X, OutputType.LINKED, offset, self._get_n_jobs(n_jobs))
        return distribution.compute_survival(linked, times)

    def _get_survival_distribution(self, method_name: str) -> Distribution:
        output = self._predictor.ensemble.output
        if output.distribution is None or not output.is_survival:
            raise ValueError(f"{method_name} needs a model from GBMSurvival")
        return output.distribution
