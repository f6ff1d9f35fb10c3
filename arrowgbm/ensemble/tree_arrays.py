"""Trees as flat, read-only arrays with real-valued thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np


def as_read_only(values: Any, dtype: Any = None) -> np.ndarray:
    view = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view


def counts_to_offsets(counts: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def _array(dtype: type) -> Any:
    return field(metadata={"dtype": dtype})


@dataclass(frozen=True)
class _Arrays:
    """Stores each array field as a read-only view, in the dtype that the kernels expect."""

    def __post_init__(self) -> None:
        for item in fields(self):
            if dtype := item.metadata.get("dtype"):
                vars(self)[item.name] = as_read_only(getattr(self, item.name), dtype)


@dataclass(frozen=True)
class LinearTerms(_Arrays):
    """A leaf adds slope * (x - centre) for each of its terms. A missing or infinite x adds nothing."""

    offsets: np.ndarray = _array(np.int64)  # (n_nodes + 1,): each node's range of terms
    feature: np.ndarray = _array(np.int32)  # (n_terms,)
    centre: np.ndarray = _array(np.float64)  # (n_terms,)
    slope: np.ndarray = _array(np.float64)  # (n_terms, leaf_width)
    feature_means: np.ndarray = _array(np.float64)  # (n_features,): the baseline of explanations


@dataclass(frozen=True)
class NodeStats(_Arrays):
    """Sums over the training rows of each node."""

    gradient: np.ndarray = _array(np.float64)  # (n_nodes, leaf_width)
    hessian: np.ndarray = _array(np.float64)  # (n_nodes, leaf_width)
    rows: np.ndarray = _array(np.int64)  # (n_nodes,)


@dataclass(frozen=True)
class TreeArrays(_Arrays):
    """The nodes of all trees, each tree in preorder, so that a split's left child is the next node.

    A tree adds `tree_weight * value` to `leaf_width` consecutive outputs, starting at `tree_output`.

    A number goes left if it is at most `threshold`. A categorical split sends its `category_codes` left and
    all other known codes right. Missing values and unseen categories follow `missing_left`.
    """

    tree_offsets: np.ndarray = _array(np.int64)  # (n_trees + 1,): each tree's range of nodes
    tree_output: np.ndarray = _array(np.int32)  # (n_trees,)
    tree_weight: np.ndarray = _array(np.float64)  # (n_trees,)
    feature: np.ndarray = _array(np.int32)  # (n_nodes,): -1 at leaves
    right: np.ndarray = _array(np.int32)  # (n_nodes,): the right child, relative to the root; 0 at leaves
    threshold: np.ndarray = _array(np.float64)  # (n_nodes,): 0 at leaves and categorical splits
    missing_left: np.ndarray = _array(np.bool_)  # (n_nodes,)
    category_offsets: np.ndarray = _array(np.int64)  # (n_nodes + 1,): each node's range of codes
    category_codes: np.ndarray = _array(np.int32)  # ascending within a node
    value: np.ndarray = _array(np.float64)  # (n_nodes, leaf_width): 0 at splits
    cover: np.ndarray = _array(np.float64)  # (n_nodes,): the training weight that reached the node
    gain: np.ndarray = _array(np.float32)  # (n_nodes,): 0 at leaves
    linear: LinearTerms | None = None
    stats: NodeStats | None = None

    @property
    def n_trees(self) -> int:
        return len(self.tree_output)

    @property
    def leaf_width(self) -> int:
        return self.value.shape[1]

    def renumber_features(self, new_indices: np.ndarray, n_features: int) -> Self:
        """Return the trees with feature i as feature `new_indices[i]`, which is -1 only if i is unused."""
        if linear := self.linear:
            means = np.zeros(n_features + 1)
            means[new_indices] = linear.feature_means
            linear = replace(linear, feature=new_indices[linear.feature], feature_means=means[:-1])
        return replace(self, feature=np.append(new_indices, -1).astype(np.int32)[self.feature], linear=linear)

    def slice_trees(self, start: int, stop: int) -> Self:
        """Return trees [start, stop), sharing memory with these."""
        first_node, end_node = self.tree_offsets[[start, stop]]
        nodes = slice(first_node, end_node)
        category_offsets, codes = _slice_offsets(self.category_offsets, nodes)
        linear, stats = self.linear, self.stats
        if linear:
            offsets, terms = _slice_offsets(linear.offsets, nodes)
            term_arrays = {name: getattr(linear, name)[terms] for name in TERM_FIELDS}
            linear = replace(linear, offsets=offsets, **term_arrays)
        return replace(
            self,
            tree_offsets=self.tree_offsets[start : stop + 1] - first_node,
            tree_output=self.tree_output[start:stop],
            tree_weight=self.tree_weight[start:stop],
            category_offsets=category_offsets,
            category_codes=self.category_codes[codes],
            linear=linear,
            stats=stats and NodeStats(stats.gradient[nodes], stats.hessian[nodes], stats.rows[nodes]),
            **{name: getattr(self, name)[nodes] for name in NODE_FIELDS},
        )


NODE_FIELDS = ("feature", "right", "threshold", "missing_left", "value", "cover", "gain")
STATS_FIELDS = ("gradient", "hessian", "rows")
TERM_FIELDS = ("feature", "centre", "slope")


def _slice_offsets(offsets: np.ndarray, nodes: slice) -> tuple[np.ndarray, slice]:
    selected = offsets[nodes.start : nodes.stop + 1]
    return selected - selected[0], slice(selected[0], selected[-1])
