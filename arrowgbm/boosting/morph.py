"""Morph training: gains blended with an information score, and leaves shrunk by depth and round."""

import math

import numpy as np

from arrowgbm._kernels.gradients.gradient_quantizer import GradientQuantizer
from arrowgbm._kernels.growth.leaf_values import compute_leaf_depths
from arrowgbm._kernels.split.split_params import SplitParams
from arrowgbm.params.groups import Params
from arrowgbm.tree.tree import Tree

MOVING_AVERAGE_DECAY = 0.95


class Morph:
    def __init__(self, params: Params, planned_rounds: int) -> None:
        self._params, self._planned_rounds = params, planned_rounds
        self._moving_averages: dict[int, np.ndarray] = {}

    def configure_split_gain(
        self, split_params: SplitParams, quantizer: GradientQuantizer, output: int, round_index: int
    ) -> None:
        """Update the gradients' moving mean and standard deviation, and set the next tree's morph terms."""
        params, progress = self._params, round_index / self._planned_rounds
        mean, mean_square, _ = quantizer.get_gradient_moments().T / max(quantizer.n_active, 1)
        moments = np.array([mean, np.sqrt(np.maximum(mean_square - mean**2, 0))])
        average = self._moving_averages[output] = (
            MOVING_AVERAGE_DECAY * self._moving_averages.get(output, moments)
            + (1 - MOVING_AVERAGE_DECAY) * moments
        )
        if round_index >= params.morph_warmup_iters:
            blend = params.info_score_weight * math.tanh(3 * progress)
            damping = 1 + params.evolution_pressure * progress
            split_params.set_morph(blend, damping, average[0], average[1], params.balance_penalty)

    def shrink_leaves(self, tree: Tree, round_index: int) -> None:
        round_factor = 1 - self._params.morph_rate * round_index / self._planned_rounds
        leaf_depths = compute_leaf_depths(tree.nodes)[:, None]
        tree.scale(round_factor * self._params.depth_penalty_base ** (leaf_depths / 3))
