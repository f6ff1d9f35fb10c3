"""One layer of a boosted forest: for each output, bagged trees and their mixing weights."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any

import numpy as np

from arrowgbm._kernels.gradients.gradient_quantizer import GradientQuantizer
from arrowgbm._kernels.runtime.counter_rng import derive_seed, generate_uniform
from arrowgbm.boosting.mixing import compute_condition_number, compute_nnls_weights
from arrowgbm.boosting.updater import RoundResult, TrainingState
from arrowgbm.objectives.base import MAX_LOG_STEP
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.runtime.memory import check_memory_limit
from arrowgbm.tree.learner import TrainingMatrix, TreeLearner
from arrowgbm.tree.tree import ScoreUpdater, Tree

MIN_HESSIAN = 1e-7
PEAK_BYTES_PER_NODE = 130  # while the trees are converted to a Model and compiled

type _FittedTree = tuple[Tree, np.ndarray]  # a tree, and its unscaled step for each training row


@dataclass(frozen=True)
class BaggingConfig:
    n_trees: int
    max_features: int | float | str | None
    min_weight_fraction_leaf: float
    subsample_min_frac: float
    weight_solver: str
    hessian_reg: float
    split_tolerance: float

    def compute_feature_count(self, n_features: int) -> int:
        """Return `max_features` as a count in `[1, n_features]`."""
        count: Any = n_features if self.max_features is None else self.max_features
        if isinstance(count, str):
            count = {"sqrt": math.sqrt, "log2": math.log2}[count](n_features)
        elif not isinstance(count, int | np.integer):
            count = round(count * n_features, 9)
        return min(max(int(count), 1), n_features)

    def compute_sample_size(self, n_rows: int, layer_index: int, n_layers: int) -> int:
        progress = layer_index / (n_layers - 1) if n_layers > 1 else 1
        return max(round(n_rows * (self.subsample_min_frac + (1 - self.subsample_min_frac) * progress)), 1)


@dataclass(frozen=True)
class _RegressionTarget:
    """The target of one output's trees: -gradients / hessians, with the hessians as weights."""

    gradients: np.ndarray
    hessians: np.ndarray
    min_gain: float
    max_step: float


class BaggingUpdater:
    """Grows a layer's trees concurrently, because the small nodes of a deep tree parallelize poorly."""

    def __init__(self, training: TrainingState, config: BaggingConfig) -> None:
        self._training, self._config = training, config
        objective, params, data = training.objective, training.params, training.objective.data
        matrix = TrainingMatrix(data, training.encoded, params, objective.thread_pool)
        n_features = max(len(matrix.usable_features), 1)
        params = params.replace(col_subsample_per_node=config.compute_feature_count(n_features) / n_features)
        self._weights = np.ones(data.n_rows, np.float32) if data.weight is None else data.weight.astype("f4")
        self._node_counts: list[int] = []
        self._learners: dict[ExecutionContext, TreeLearner] = {}
        for context in training.context.split(objective.n_outputs * config.n_trees):
            score_updater = ScoreUpdater(training.encoded.train, context.thread_pool)
            self._learners[context] = TreeLearner(
                matrix, score_updater, data, params, context.thread_pool, skip_constant_features=True
            )

    def fit_round(self, round_index: int, learning_rate: float, tree_weight: float) -> RoundResult:
        training, bag_size = self._training, self._config.n_trees
        targets = [self._create_target(k, learning_rate) for k in range(training.objective.n_outputs)]
        layer_size, lock = len(targets) * bag_size, Lock()
        bags: dict[int, dict[int, _FittedTree]] = defaultdict(dict)  # by output and tree index
        condition_numbers = np.empty(len(targets))

        def fit_tree(tree_index: int, context: ExecutionContext) -> Tree:
            output = tree_index // bag_size
            seed = derive_seed(training.params.seed, "tree", round_index * layer_size + tree_index)
            tree, step = self._grow_tree(
                targets[output], self._draw_bootstrap_counts(round_index, seed), seed, context
            )
            with lock:
                bags[output][tree_index] = tree, step
                bag = bags.pop(output) if len(bags[output]) == bag_size else None
            # The task that completes a bag mixes it, so the per-row steps of only a few bags are in memory.
            if bag:
                condition_numbers[output] = self._mix_bag(
                    [bag[index] for index in sorted(bag)], output, targets[output], learning_rate, tree_weight
                )
            return tree

        trees = training.context.map_tasks(fit_tree, range(layer_size), list(self._learners))
        return trees, {"condition_number": float(condition_numbers.mean())}

    def _mix_bag(
        self,
        bag: Sequence[_FittedTree],
        output: int,
        target: _RegressionTarget,
        learning_rate: float,
        tree_weight: float,
    ) -> float:
        """Weight the trees, add them to the scores of `output`, and return the steps' condition number."""
        steps = np.stack([step for _, step in bag])
        mixing_weights = np.full(len(bag), 1 / len(bag))
        if self._config.weight_solver == "nnls":
            mixing_weights = compute_nnls_weights(steps, target.gradients, target.hessians)
        for (tree, step), mixing_weight in zip(bag, mixing_weights, strict=True):
            tree.output, tree.weight = output, tree_weight * mixing_weight
            tree.scale(learning_rate)
            self._training.scores[output] += tree.weight * (step * learning_rate)
        self._check_projected_memory([len(tree.nodes) for tree, _ in bag])
        return compute_condition_number(steps)

    def _check_projected_memory(self, node_counts: list[int]) -> None:
        """Extrapolate the forest's size from the trees so far, since unlimited depth grows with the data."""
        self._node_counts.extend(node_counts)
        planned_trees = self._training.planned_rounds * self._training.objective.n_outputs * len(node_counts)
        check_memory_limit(
            f"the forest's {planned_trees:,} trees will, at this size,",
            sum(self._node_counts) * planned_trees // len(self._node_counts) * PEAK_BYTES_PER_NODE,
            0,
            "Set max_depth or min_weight_fraction_leaf, or use fewer layers or trees.",
        )

    def _create_target(self, output: int, learning_rate: float) -> _RegressionTarget:
        training, weights = self._training, self._weights
        gradients, hessians, max_step = training.gradients[output], weights, math.inf
        if training.hessians is not None:
            hessians = np.maximum(training.hessians[output], MIN_HESSIAN * weights)
            max_step = MAX_LOG_STEP / learning_rate if learning_rate else 0  # limits the step after shrinkage
        if damping := self._config.hessian_reg:
            gradients = gradients * (hessians / (hessians + np.float32(damping) * weights))
        # The median is robust: outliers do not raise the minimum gain.
        median_error = np.median(np.square(gradients, dtype=np.float64) / hessians)
        min_gain = self._config.split_tolerance * median_error
        return _RegressionTarget(gradients, hessians, min_gain=min_gain, max_step=max_step)

    def _draw_bootstrap_counts(self, layer_index: int, seed: int) -> np.ndarray:
        """Return each row's count in a sample drawn with replacement."""
        n_rows = len(self._weights)
        size = self._config.compute_sample_size(n_rows, layer_index, self._training.planned_rounds)
        row_indices = (generate_uniform(derive_seed(seed, "rows"), 0, size) * n_rows).astype(np.intp)
        return np.bincount(row_indices, minlength=n_rows).astype(np.float32)

    def _grow_tree(
        self, target: _RegressionTarget, counts: np.ndarray, seed: int, context: ExecutionContext
    ) -> _FittedTree:
        objective, learner = self._training.objective, self._learners[context]
        quantizer = GradientQuantizer(
            target.gradients[None],
            target.hessians[None],
            context.thread_pool,
            context.communicator,
            counts,
            self._weights,
            assume_no_outliers=objective.has_bounded_gradients and objective.data.weight is None,
        )
        learner.split_params.set_min_gain(target.min_gain)
        if fraction := self._config.min_weight_fraction_leaf:
            learner.split_params.set_min_hessian(fraction * (counts * target.hessians).sum(dtype=np.float64))
        tree = learner.fit(quantizer, seed, target.max_step)
        return tree, tree.values[:, 0].take(learner.score_updater.leaves)
