from enum import IntEnum

import numpy as np

from arrowgbm._kernels.runtime.thread_pool import ThreadPool

class Family(IntEnum):
    NORMAL = 0
    STUDENT_T = 1
    NEGATIVE_BINOMIAL = 2
    CENSORED_NORMAL = 3
    CENSORED_GUMBEL = 4

def compute_likelihood(
    family: Family,
    target: np.ndarray,
    location: np.ndarray,
    log_dispersion: np.ndarray | None,
    shift: float,
    thread_pool: ThreadPool,
    *,
    weights: np.ndarray | None = None,
    event: np.ndarray | None = None,
    df: float = 0,
    gradients: np.ndarray | None = None,
    hessians: np.ndarray | None = None,
    differentiate_dispersion: bool = False,
    multiplier: float = 1,
) -> tuple[float, float, float, float, float]: ...
