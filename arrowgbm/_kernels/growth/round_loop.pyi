from collections.abc import Sequence

import numpy as np

from arrowgbm._kernels.gradients.gradient_quantizer import GradientQuantizer
from arrowgbm._kernels.gradients.pointwise_loss import LossKernel
from arrowgbm._kernels.gradients.row_sampling import BernoulliSampler
from arrowgbm._kernels.growth.tree_fitter import TreeArrayTuple, TreeFitter
from arrowgbm._kernels.traversal.leaf_assignment import LeafAssigner

class RoundLoop:
    def __init__(
        self,
        fitter: TreeFitter,
        quantizer: GradientQuantizer,
        sampler: BernoulliSampler | None,
        datasets: Sequence[tuple[LeafAssigner, np.ndarray]],
        losses: Sequence[LossKernel],
        gradients: np.ndarray,
        hessians: np.ndarray | None,
        max_step: float,
    ) -> None: ...
    def run(
        self, learning_rates: np.ndarray, row_seeds: np.ndarray, tree_seeds: np.ndarray, first_tree: int = 0
    ) -> tuple[list[TreeArrayTuple], np.ndarray, np.ndarray, float]: ...
