"""Reduces trees with vector or linear leaves to sums of trees with one constant per leaf."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np

from arrowgbm._kernels.columnar.category_table import TABLE_OFFSET
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.tree_arrays import TreeArrays
from arrowgbm.features.expression import Expression, ExpressionBuilder
from arrowgbm.features.feature import is_categorical


@dataclass(frozen=True, eq=False)
class ScalarTrees:
    """The trees at `roots`. The other fields are indexed by the nodes of `arrays`, which are in preorder."""

    arrays: TreeArrays
    roots: np.ndarray
    is_split: np.ndarray  # False in subtrees whose leaves are all 0
    split_counts: np.ndarray  # the cumulative sum of `is_split`
    is_categorical: np.ndarray
    right: np.ndarray
    operand: np.ndarray  # the index of a split's feature among the operands of "sum_trees"
    value: np.ndarray

    def get_left_codes(self, node: int) -> list[int]:
        """Return the codes plus TABLE_OFFSET that go left. It is never empty: 1 matches no row."""
        start, end = self.arrays.category_offsets[node : node + 2]
        return (self.arrays.category_codes[start:end] + TABLE_OFFSET).tolist() or [1]


class TreeSummation:
    """Creates the expression of each output's sum of trees, given that of each used feature.

    Each "sum_trees" has at most `group_size` trees, or all of them if it is None.
    """

    def __init__(
        self,
        builder: ExpressionBuilder,
        ensemble: Ensemble,
        features: Mapping[int, Expression],
        group_size: int | None,
    ) -> None:
        self._builder, self._features, self._group_size = builder, features, group_size
        self._trees = trees = ensemble.trees
        self._tree = np.repeat(np.arange(trees.n_trees), np.diff(trees.tree_offsets))
        self._right = trees.tree_offsets[self._tree] + trees.right
        self._is_categorical = is_categorical(trees.feature, ensemble.features)
        self._last_descendant = np.where(trees.feature < 0, np.arange(len(trees.feature)), self._right)
        while (trees.feature[self._last_descendant] >= 0).any():
            self._last_descendant = self._last_descendant[self._last_descendant]

    def sum_output(self, output: int) -> Expression:
        trees = self._trees
        element = output - trees.tree_output[self._tree]
        weight = np.where((element >= 0) & (element < trees.leaf_width), trees.tree_weight[self._tree], 0)
        element = element.clip(0, trees.leaf_width - 1)
        constants = self._sum_leaves(weight * trees.value[np.arange(len(weight)), element])
        return self._builder.add_all([constants, *self._create_linear_terms(weight, element)])

    def _create_linear_terms(self, weight: np.ndarray, element: np.ndarray) -> Iterator[Expression]:
        """Yield, per regressor x, (the sum of its slopes) * x + (the sum of its intercepts)."""
        if not (linear := self._trees.linear):
            return
        node = np.repeat(np.arange(len(weight)), np.diff(linear.offsets))
        slope = weight[node] * linear.slope[np.arange(len(node)), element[node]]
        for feature in np.unique(linear.feature[slope != 0]).tolist():
            terms = linear.feature == feature
            origin = np.median(linear.centre[terms])  # avoids cancellation for large values such as dates
            slopes, intercepts = (
                self._sum_leaves(np.bincount(node[terms], values, len(weight)))
                for values in (slope[terms], slope[terms] * (origin - linear.centre[terms]))
            )
            x = self._features[feature]
            yield self._builder.where(abs(x) < np.inf, slopes * (x - origin) + intercepts, 0)

    def _sum_leaves(self, value: np.ndarray) -> Expression:
        trees, roots = self._trees, self._trees.tree_offsets[:-1]
        nonzero_counts = np.cumsum(value != 0)
        is_split = nonzero_counts[self._last_descendant] > nonzero_counts
        constant = float(value[roots].sum())  # of the trees that are one leaf
        if not is_split.any():
            return self._builder.convert_operand(constant)
        used = np.unique(trees.feature[is_split])
        scalar_trees = ScalarTrees(
            arrays=trees,
            roots=roots[is_split[roots]],
            is_split=is_split,
            split_counts=np.cumsum(is_split),
            is_categorical=self._is_categorical,
            right=self._right,
            operand=np.searchsorted(used, trees.feature),
            value=value,
        )
        operands = [self._features[index] for index in used.tolist()]
        groups = batched(scalar_trees.roots, self._group_size or len(roots), strict=False)
        parts = (replace(scalar_trees, roots=np.array(group)) for group in groups)
        sums = [self._builder.apply("sum_trees", *operands, attribute=part) for part in parts]
        total = self._builder.add_all(sums)
        return total + constant if constant else total
