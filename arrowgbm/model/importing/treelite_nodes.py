"""Conversion of treelite's trees to TreeArrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from arrowgbm.ensemble.tree_arrays import TreeArrays, counts_to_offsets
from arrowgbm.model.importing.source import SourceModel, create_import_error

LEAF, NUMERICAL, CATEGORICAL = 0, 1, 2  # treelite's node types


class TreeliteNodes:
    """The nodes of all trees, concatenated in treelite's order."""

    def __init__(self, source: SourceModel) -> None:
        self.source = source
        self._trees = [source.trees.get_tree_accessor(tree) for tree in range(source.trees.num_tree)]
        if not self._trees:
            raise create_import_error(source.library, "it has no trees")
        self._node_counts = np.array([tree.get_field("num_nodes")[0] for tree in self._trees], np.int64)
        self._roots = np.cumsum(self._node_counts) - self._node_counts
        self.node_type, self.feature = self.get_node_field("node_type"), self.get_node_field("split_index")
        self.missing_left = self.get_node_field("default_left").astype(bool)
        self.list_goes_right = self.get_node_field("category_list_right_child").astype(bool)
        self.category_lists: dict[int, np.ndarray] = {}
        for tree, root in zip(self._trees, self._roots, strict=True):
            codes = tree.get_field("category_list").astype(np.int64)
            begin, end = tree.get_field("category_list_begin"), tree.get_field("category_list_end")
            for node in np.flatnonzero(tree.get_field("node_type") == CATEGORICAL):
                self.category_lists[root + node] = codes[begin[node] : end[node]]
        for split, codes in self.category_lists.items():
            if (null_code := source.null_codes.get(self.feature[split])) is not None:
                self.missing_left[split] = (null_code in codes) != self.list_goes_right[split]

    def get_header_field(self, name: str) -> Any:
        return self.source.trees.get_header_accessor().get_field(name)

    def get_node_field(self, name: str) -> np.ndarray:
        """Return the field `name` of all nodes, with zeros for the trees that lack it."""
        arrays = [tree.get_field(name) for tree in self._trees]
        pairs = zip(arrays, self._node_counts, strict=True)
        return np.concatenate([array if len(array) else np.zeros(size, array.dtype) for array, size in pairs])

    def to_tree_arrays(self, code_maps: Mapping[int, Mapping[int, int]], scale: float) -> TreeArrays:
        """Build the TreeArrays. `code_maps` maps each categorical column's source codes to arrowgbm's."""
        left_codes, is_swapped = self._map_category_lists(code_maps)
        left, right = self._get_children(is_swapped)
        order, preorder_index, tree_offsets = self._compute_preorder(left, right)
        is_split, is_numerical = self.node_type[order] != LEAF, self.node_type[order] == NUMERICAL
        left_code_lists = [left_codes.get(node, ()) for node in order.tolist()]
        roots = np.repeat(tree_offsets[:-1], np.diff(tree_offsets))
        thresholds = self.source.convert_thresholds(self.get_node_field("threshold")[order])
        hessian_sums = self.get_node_field("sum_hess")
        covers = hessian_sums if hessian_sums.any() else self.get_node_field("data_count")
        tree_output = self.get_header_field("target_id").clip(0) + self.get_header_field("class_id").clip(0)
        tree_weight = np.full(len(tree_output), scale) * self.source.tree_weights
        if self.get_header_field("average_tree_output")[0]:
            tree_weight /= np.bincount(tree_output)[tree_output]
        return TreeArrays(
            tree_offsets=tree_offsets,
            tree_output=tree_output,
            tree_weight=tree_weight,
            feature=np.where(is_split, self.feature[order], -1),
            right=np.where(is_split, preorder_index[right[order]] - roots, 0),
            threshold=np.where(is_numerical, thresholds, 0.0),
            missing_left=(self.missing_left ^ is_swapped)[order] & is_split,
            category_offsets=counts_to_offsets([*map(len, left_code_lists)]),
            category_codes=np.array([*codes for codes in left_code_lists]),
            value=np.where(is_split[:, None], 0.0, self._get_leaf_values()[order]),
            cover=covers[order],
            gain=np.where(is_split, self.get_node_field("gain")[order], 0),
        )

    def _map_category_lists(
        self, code_maps: Mapping[int, Mapping[int, int]]
    ) -> tuple[dict[int, list[int]], np.ndarray]:
        """Return each categorical split's non-empty list of left codes, and whether to swap its children."""
        left_codes, is_swapped = {}, np.zeros(len(self.node_type), bool)
        for node, codes in self.category_lists.items():
            code_map = code_maps[self.feature[node]]
            mapped_codes = [code_map[code] for code in codes.tolist() if code in code_map]
            left_codes[node] = sorted(mapped_codes or code_map.values())
            is_swapped[node] = self.list_goes_right[node] ^ (not mapped_codes)
        return left_codes, is_swapped

    def _get_children(self, is_swapped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        children = [self.get_node_field("cleft"), self.get_node_field("cright")]
        children = np.where(self.node_type != LEAF, children, 0)
        if ((children < 0) | (children >= self._node_counts.repeat(self._node_counts))).any():
            raise self._create_malformed_error("a child index is out of range")
        left, right = np.where(is_swapped, children[::-1], children) + self._roots.repeat(self._node_counts)
        return left, right

    def _create_malformed_error(self, reason: str) -> ValueError:
        return create_import_error(self.source.library, f"its trees are malformed: {reason}")

    def _compute_preorder(
        self, left: np.ndarray, right: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the reachable nodes in preorder, each node's preorder index, and the tree offsets."""
        splits_by_depth, nodes, n_unvisited = [], self._roots, len(self.node_type)
        while len(nodes):
            n_unvisited -= len(nodes)
            if n_unvisited < 0:
                raise self._create_malformed_error("they contain a cycle")
            splits_by_depth.append(nodes[self.node_type[nodes] != LEAF])
            nodes = np.concatenate([left[splits_by_depth[-1]], right[splits_by_depth[-1]]])
        size = np.ones(len(self.node_type), np.int64)
        for splits in reversed(splits_by_depth):
            size[splits] += size[left[splits]] + size[right[splits]]
        tree_offsets = counts_to_offsets(size[self._roots])
        preorder_index = np.full(len(self.node_type), -1)
        preorder_index[self._roots] = tree_offsets[:-1]
        for splits in splits_by_depth:
            preorder_index[left[splits]] = preorder_index[splits] + 1
            preorder_index[right[splits]] = preorder_index[splits] + 1 + size[left[splits]]
        order = np.argsort(preorder_index)[np.count_nonzero(preorder_index < 0) :]
        if len(order) != tree_offsets[-1]:
            raise self._create_malformed_error("a node has several parents")
        return order, preorder_index, tree_offsets

    def _get_leaf_values(self) -> np.ndarray:
        width = self.get_header_field("leaf_vector_shape").prod()
        if width == 1:
            return self.get_node_field("leaf_value").astype(np.float64)[:, None]
        value = np.zeros((len(self.node_type), width))
        for tree, root in zip(self._trees, self._roots, strict=True):
            begin = tree.get_field("leaf_vector_begin").astype(np.int64)
            leaves = np.flatnonzero(tree.get_field("leaf_vector_end") > begin)
            value[root + leaves] = tree.get_field("leaf_vector")[begin[leaves, None] + np.arange(width)]
        return value
