"""Binary and multiclass log loss."""

from collections.abc import Iterator

import numpy as np

from arrowgbm._kernels.gradients.pointwise_loss import Loss
from arrowgbm._kernels.runtime.elementwise import compute_log
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.objectives.base import MAX_LOG_STEP, to_output_major
from arrowgbm.objectives.pointwise import PointwiseObjective

ABSENT_CLASS_PRIOR = 1e-9  # prior of a class whose total weight is zero


class LogLoss(PointwiseObjective):
    max_step = MAX_LOG_STEP
    has_bounded_gradients = True

    def __init__(self, data: Dataset, thread_pool: ThreadPool) -> None:
        super().__init__(data, thread_pool)
        assert data.metadata.classes is not None
        self.n_classes = len(data.metadata.classes)
        if self.n_classes == 2:
            self.loss, self.link, self.metric = Loss.LOGISTIC, "logit", "log_loss"
        else:
            self.loss, self.link, self.metric = Loss.SOFTMAX, "softmax", "multiclass_log_loss"

    @property
    def n_outputs(self) -> int:
        return 1 if self.link == "logit" else self.n_classes

    def compute_base_score(self) -> np.ndarray:
        data = self.data
        if data.weight is None:
            class_weights = data.communicator.allreduce_sum(
                np.bincount(data.target, minlength=self.n_classes)
            )
        else:
            class_weights = data.communicator.allreduce_reproducible_sum(
                data.weight, data.target, self.n_classes
            )
        priors = np.where(class_weights > 0, class_weights / class_weights.sum(), ABSENT_CLASS_PRIOR)
        log_priors = compute_log(priors)
        base_score = log_priors[1:] - log_priors[0] if self.link == "logit" else log_priors
        return self.adjust_for_offsets(base_score)

    def compute_encoding_targets(self, base_score: np.ndarray) -> Iterator[np.ndarray]:
        probabilities = np.zeros(self.n_outputs)
        if self.offsets is not None:
            probabilities = to_output_major(self.compute_predictions(self.broadcast_scores(base_score)))
        for output, class_code in enumerate(range(self.n_classes - self.n_outputs, self.n_classes)):
            yield (self.data.target == class_code) - probabilities[output]
