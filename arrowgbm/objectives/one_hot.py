"""Log loss for one-hot targets."""

from dataclasses import replace

import numpy as np

from arrowgbm._kernels.gradients.pointwise_loss import Loss
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.objectives.classification import LogLoss


class OneHotLogLoss(LogLoss):
    """Softmax log loss with one output per class, also for two classes."""

    def __init__(self, data: Dataset, thread_pool: ThreadPool) -> None:
        super().__init__(data, thread_pool)
        self.loss, self.link, self.metric = Loss.SOFTMAX, "softmax", "logloss"


def decode_one_hot_target(data: Dataset, argument_name: str) -> Dataset:
    """Return `data` with its one-hot target replaced by class codes."""
    target = data.target
    if target.ndim != 2:
        raise ValueError(
            f"{argument_name} must be one-hot, n x K with K >= 2; DGBFClassifier takes plain labels"
        )
    codes = target.argmax(axis=1).astype(np.int32)
    classes = np.arange(target.shape[1])
    if (is_invalid := (target != (codes[:, None] == classes)).any(axis=1)).any():
        row = is_invalid.argmax()
        raise ValueError(f"{argument_name} must be one-hot, but row {row} is {target[row]}")
    return replace(data, target=codes, metadata=replace(data.metadata, classes=classes))
