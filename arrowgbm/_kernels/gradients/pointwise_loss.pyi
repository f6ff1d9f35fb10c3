from enum import IntEnum

import numpy as np

from arrowgbm._kernels.runtime.thread_pool import ThreadPool

class Loss(IntEnum):
    SQUARED = 0
    PINBALL = 1
    HUBER = 2
    POISSON = 3
    GAMMA = 4
    TWEEDIE = 5
    LOGISTIC = 6
    SOFTMAX = 7
    CROSS_ENTROPY = 8

class LossKernel:
    def __init__(
        self,
        loss: Loss,
        parameter: float,
        scores: np.ndarray,
        target: np.ndarray,
        weights: np.ndarray | None,
        gradients: np.ndarray | None,
        hessians: np.ndarray | None,
        thread_pool: ThreadPool,
    ) -> None: ...
    def evaluate(self) -> float: ...
