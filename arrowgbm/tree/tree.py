"""The training-time representation of a tree, and its application to scores."""

from dataclasses import dataclass

import numpy as np

from arrowgbm._kernels.growth.leaf_values import add_leaf_values, shrink_leaf_values
from arrowgbm._kernels.growth.linear_leaves import LinearLeafSolver
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm._kernels.traversal.leaf_assignment import LeafAssigner
from arrowgbm.dataset.encoding import FeatureMatrix


@dataclass(slots=True)
class LinearLeafModel:
    features: np.ndarray  # (n_leaves, n_terms), padded with -1
    centers: np.ndarray  # (n_leaves, n_terms)
    slopes: np.ndarray  # (n_leaves, n_terms, n_tree_outputs)


@dataclass(slots=True)
class Tree:
    """A tree whose thresholds are bin indices. `gain`, `cover` and `stats` have one row per node."""

    nodes: np.ndarray
    category_bitsets: np.ndarray
    gain: np.ndarray
    cover: np.ndarray
    values: np.ndarray  # (n_leaves, n_tree_outputs)
    output: int = 0  # index of the first output that the tree contributes to
    weight: float = 1.0
    linear: LinearLeafModel | None = None
    stats: np.ndarray | None = None  # gradient sums, hessian sums and row count

    def shrink(self, learning_rate: float) -> None:
        """Scale the tree by `learning_rate` and, if that is below 1, round its leaf values to float32."""
        shrink_leaf_values(self.values, learning_rate)
        if self.linear:
            self.linear.slopes *= learning_rate

    def scale(self, factor: float | np.ndarray) -> None:
        """Multiply the leaf values in place by a scalar, or by an array of shape (n_leaves, 1)."""
        self.values *= factor
        if self.linear:
            self.linear.slopes *= np.expand_dims(factor, -1)


class ScoreUpdater:
    """Assigns the binned rows of one dataset to leaves, and adds leaf values to their scores."""

    def __init__(self, matrix: FeatureMatrix, thread_pool: ThreadPool) -> None:
        self.linear_solver = LinearLeafSolver(matrix.values or (), matrix.columns.n_rows)
        # `leaves` aliases the grower's workspace: leaves are assigned only after the tree is grown.
        self.workspace = np.empty(8 * matrix.columns.n_rows + 128, np.uint8)
        self.leaves = self.workspace.view(np.uint32)[: matrix.columns.n_rows]
        self.assigner = LeafAssigner(matrix.columns, self.leaves, thread_pool)
        self._thread_pool = thread_pool

    def add(self, tree: Tree, weight: float, scores: np.ndarray) -> None:
        """Add `weight` times the tree's predictions to `scores`, of shape (n_outputs, n_rows)."""
        self.assigner.assign(tree.nodes, tree.category_bitsets)
        self.add_assigned_tree(tree, weight, scores, tree.output)

    def add_assigned_tree(self, tree: Tree, weight: float, scores: np.ndarray, output: int) -> None:
        """Add the tree's predictions from index `output` on, reusing the last assignment of `leaves`."""
        if linear := tree.linear:
            terms = linear.features, linear.centers, linear.slopes
            self.linear_solver.add_predictions(
                scores, output, self.leaves, tree.values, *terms, weight, self._thread_pool
            )
        else:
            add_leaf_values(scores, output, self.leaves, tree.values, weight, self._thread_pool)
