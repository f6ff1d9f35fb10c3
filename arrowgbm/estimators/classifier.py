"""Gradient boosting for classification."""

from dataclasses import replace
from typing import Any

import numpy as np

from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.estimators.gbm import GBM
from arrowgbm.estimators.probabilities import ProbabilisticClassifier
from arrowgbm.objectives.base import Objective
from arrowgbm.objectives.classification import LogLoss
from arrowgbm.params.declaration import (
    NON_NEGATIVE,
    NONE,
    dict_of,
    document_parameters,
    one_of,
    param_group,
    parameter,
    to_json,
)


@document_parameters
@param_group
class GBMClassifier(ProbabilisticClassifier, GBM):
    """Gradient-boosted trees that minimize the log loss, for class labels of any discrete type."""

    _target_type = "classes"

    class_weight: Any = parameter(
        None,
        one_of("balanced") | dict_of(NON_NEGATIVE) | NONE,
        'Multiplies the training rows\' weights by class. "balanced" gives every class the same total.',
    )

    def _create_objective(self, data: Dataset, thread_pool: ThreadPool) -> Objective:
        return LogLoss(data, thread_pool)

    def _apply_class_weights(self, data: Dataset) -> Dataset:
        if self.class_weight is None:
            return data
        assert data.metadata.classes is not None
        labels = to_json(data.metadata.classes.tolist())  # the form of a loaded estimator's class_weight keys
        weight = np.ones(data.n_rows) if data.weight is None else data.weight
        if self.class_weight == "balanced":
            class_totals = data.communicator.allreduce_reproducible_sum(weight, data.target, len(labels))
            class_weights = class_totals.sum() / (len(labels) * np.where(class_totals > 0, class_totals, 1))
        else:
            # As in scikit-learn, extra keys are allowed if every class has one: a fold may lack a class.
            weight_by_label = {to_json(label): value for label, value in self.class_weight.items()}
            unknown_labels = sorted(weight_by_label.keys() - set(labels), key=str)
            if unknown_labels and any(label not in weight_by_label for label in labels):
                raise ValueError(f"class_weight has {unknown_labels}, but the classes are {labels}")
            class_weights = np.array([weight_by_label.get(label, 1.0) for label in labels], np.float64)
        if not class_weights.any():
            raise ValueError("class_weight is zero for every class")
        data = replace(data, weight=weight * class_weights[data.target])
        return data if class_weights.all() else data.take(class_weights[data.target] > 0)
