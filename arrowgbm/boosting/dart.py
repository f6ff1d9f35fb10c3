"""DART: each round fits the residuals of the ensemble with a random subset of earlier rounds dropped."""

from collections.abc import Sequence

import numpy as np

from arrowgbm._kernels.runtime.counter_rng import derive_seed, generate_uniform
from arrowgbm.params.groups import Params
from arrowgbm.tree.tree import ScoreUpdater, Tree


class Dropout:
    """The rounds dropped for one new round, and their contribution to each dataset's scores."""

    def __init__(self, rounds: Sequence[list[Tree]], params: Params) -> None:
        weights = np.array([trees[0].weight for trees in rounds])
        draws = generate_uniform(derive_seed(params.seed, "dart", len(rounds)), 0, len(rounds))
        if params.dart_sample_type == "weighted" and len(rounds):
            draws *= weights.mean() / weights.clip(1e-300)
        drop_count = min((draws < params.dart_drop_rate).sum(), params.dart_max_drop)
        dropped = np.sort(np.argsort(draws)[:drop_count])
        self.trees = [*rounds[index] for index in dropped]
        self.new_weight = 1 / (len(dropped) + 1)
        self._rescale_factor = self.new_weight * (len(dropped) if params.dart_normalize_type == "tree" else 1)
        self._contributions: list[tuple[np.ndarray, np.ndarray]] = []

    def subtract_trees(self, score_updater: ScoreUpdater, scores: np.ndarray) -> None:
        contribution = np.zeros_like(scores)
        for tree in self.trees:
            score_updater.add(tree, tree.weight, contribution)
        scores -= contribution
        self._contributions.append((scores, contribution))

    def restore_trees(self) -> None:
        """Add the dropped rounds back to the scores, rescaled according to `dart_normalize_type`."""
        for tree in self.trees:
            tree.weight *= self._rescale_factor
        for scores, contribution in self._contributions:
            contribution *= self._rescale_factor
            scores += contribution
