"""The prediction methods that the classifiers share."""

from typing import Any

import numpy as np
from scipy.special import log_expit, log_softmax

from arrowgbm.estimators.base import ModelEstimator
from arrowgbm.estimators.scoring import ClassifierScoreMixin
from arrowgbm.model.methods import ProbabilityMixin


class ProbabilisticClassifier(ClassifierScoreMixin, ModelEstimator, ProbabilityMixin):
    def decision_function(
        self, X: Any, *, offset: Any = None, categorical_feature_values: Any = None
    ) -> np.ndarray:
        """Return the second class's log-odds or, with more classes, a raw score for each."""
        return self.predict_raw(X, offset=offset, categorical_feature_values=categorical_feature_values)

    def predict_log_proba(
        self, X: Any, *, offset: Any = None, categorical_feature_values: Any = None
    ) -> np.ndarray:
        """Return the logarithm of `predict_proba`, finite even where a probability underflows to 0."""
        scores = self.predict_raw(X, offset=offset, categorical_feature_values=categorical_feature_values)
        if scores.ndim == 1:
            return log_expit(np.column_stack([-scores, scores]))
        return log_softmax(scores, axis=1)
