import numpy as np

from arrowgbm._kernels.gradients.gradient_quantizer import GradientQuantizer
from arrowgbm._kernels.growth.tree_grower import TreeGrower
from arrowgbm._kernels.traversal.leaf_assignment import LeafAssigner

type TreeArrayTuple = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]

class TreeFitter:
    def __init__(
        self,
        grower: TreeGrower,
        assigner: LeafAssigner,
        active: np.ndarray,
        never_missing: np.ndarray,
        smoothing: float,
    ) -> None: ...
    def fit(self, quantizer: GradientQuantizer, seed: int, max_step: float) -> TreeArrayTuple: ...
    def get_node_sums(self, quantizer: GradientQuantizer) -> np.ndarray: ...
