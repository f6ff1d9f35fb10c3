import numpy as np

class SplitParams:
    def __init__(
        self,
        feature_weights: np.ndarray,
        directions: np.ndarray,
        categorical: np.ndarray,
        *,
        l1: float = 0,
        l2: float = 0,
        min_hessian: float = 0,
        min_rows: float = 1,
        min_gain: float = 0,
        dro_radius: float = 0,
        factor_penalty: float = 0,
        random_thresholds: bool = False,
    ) -> None: ...
    def set_min_hessian(self, min_hessian: float) -> None: ...
    def set_min_gain(self, min_gain: float) -> None: ...
    def set_morph(
        self, blend: float, damping: float, mean: np.ndarray, deviation: np.ndarray, balance: bool
    ) -> None: ...
