"""Compiles an ensemble's trees to split on bins of their own thresholds, which the predictor kernel runs."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from arrowgbm._kernels.binning.binned_matrix import NODE_DTYPE
from arrowgbm._kernels.columnar.category_table import TABLE_OFFSET
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.links import Link, get_elementwise_links
from arrowgbm.ensemble.tree_arrays import TreeArrays
from arrowgbm.features.encoded import CategoryCombination, EncodedTransform
from arrowgbm.features.feature import MAX_EDGES, FeatureSlots
from arrowgbm.features.transform import FeatureTransform
from arrowgbm.runtime.validation import require

# A categorical column's bins: missing, the categories that no split names, then one per named category.
_FIRST_NAMED_BIN = 2
MAX_NAMED_CATEGORIES = 65_535 - _FIRST_NAMED_BIN
MAX_SET_BYTES = 1 << 28
_EDGES_PER_COLUMN = MAX_EDGES - 1  # so that the bin count fits in 16 bits


@dataclass(frozen=True)
class CompiledColumn:
    """Maps batch slot `source` to bins: by `edges` for numbers, by `bin_of_code` for codes. 0 is missing."""

    source: int
    n_bins: int
    edges: np.ndarray | None = None
    bin_of_code: np.ndarray | None = None  # uint16, indexed by code + TABLE_OFFSET
    is_ordered: bool = True
    combination: CategoryCombination | None = None  # its codes replace those of the source


@dataclass(frozen=True)
class CompiledTerms:
    """Linear terms by leaf. `regressor` indexes `slots`."""

    slots: np.ndarray
    offsets: np.ndarray
    regressor: np.ndarray
    centre: np.ndarray
    slope: np.ndarray


@dataclass(frozen=True)
class CompiledEnsemble:
    slots: FeatureSlots
    columns: list[CompiledColumn]
    nodes: np.ndarray  # NODE_DTYPE, on `columns`; `category_set` is a byte offset into `sets`
    sets: np.ndarray
    tree_offsets: np.ndarray
    tree_output: np.ndarray
    tree_weight: np.ndarray
    cover: np.ndarray
    leaf_values: np.ndarray  # multiplied by the tree's weight, unless there are linear terms
    terms: CompiledTerms | None
    base_score: np.ndarray
    output_links: list[str]
    link: Link
    ascending: np.ndarray  # the outputs in the order in which the "sorted" link makes them increase


def compile_ensemble(ensemble: Ensemble) -> CompiledEnsemble:
    trees, output = ensemble.trees, ensemble.output
    splits_by_feature = dict(_group_splits(ensemble))
    transforms = [feature.transform for feature in ensemble.features]
    regressors = np.unique(trees.linear.feature).tolist() if trees.linear else []
    numeric = [index for index in splits_by_feature if not _is_binned_by_code(transforms[index])]
    read_as_numbers = list(dict.fromkeys(numeric + regressors))
    slots = FeatureSlots((transforms[index] for index in read_as_numbers), len(ensemble.schema.kinds))
    slot_by_feature = dict(zip(read_as_numbers, slots.indices.tolist(), strict=True))

    nodes = np.zeros(len(trees.feature), NODE_DTYPE)
    nodes["feature"] = nodes["category_set"] = -1
    nodes["right"], nodes["missing_left"] = trees.right, trees.missing_left
    columns: list[CompiledColumn] = []
    sets = bytearray()
    for index, splits in splits_by_feature.items():
        transform = transforms[index]
        if transform.is_categorical:
            n_categories = ensemble.schema.count_categories(transform.source)
            column, bitsets = _compile_category_sets(
                trees, splits, transform.source, n_categories, MAX_SET_BYTES - len(sets)
            )
            nodes["feature"][splits] = len(columns)
            nodes["category_set"][splits] = len(sets) + bitsets.shape[1] * np.arange(len(splits))
            sets += bitsets.tobytes()
            columns.append(column)
            continue
        # A feature with more thresholds than a column has bins occupies several columns.
        thresholds, ranks = np.unique(trees.threshold[splits], return_inverse=True)
        nodes["feature"][splits] = len(columns) + ranks // _EDGES_PER_COLUMN
        nodes["bin_threshold"][splits] = 1 + ranks % _EDGES_PER_COLUMN
        for start in range(0, len(thresholds), _EDGES_PER_COLUMN):
            edges = thresholds[start : start + _EDGES_PER_COLUMN]
            if isinstance(transform, EncodedTransform):
                columns.append(_compile_encoding(transform, edges))
            else:
                columns.append(CompiledColumn(slot_by_feature[index], len(edges) + 2, edges))

    leaves = np.flatnonzero(trees.feature < 0)
    leaf_values, terms = trees.value.take(leaves, axis=0), None
    if trees.linear and regressors:
        terms = CompiledTerms(
            slots=np.array([slot_by_feature[index] for index in regressors], np.intp),
            offsets=np.append(trees.linear.offsets[leaves], trees.linear.offsets[-1]),
            regressor=np.searchsorted(regressors, trees.linear.feature).astype(np.int32),
            centre=trees.linear.centre,
            slope=trees.linear.slope,
        )
    else:
        leaf_values *= np.repeat(trees.tree_weight, (np.diff(trees.tree_offsets) + 1) // 2)[:, None]
    return CompiledEnsemble(
        slots=slots,
        columns=columns,
        nodes=nodes,
        sets=np.frombuffer(sets, np.uint8),
        tree_offsets=trees.tree_offsets,
        tree_output=trees.tree_output,
        tree_weight=trees.tree_weight,
        cover=trees.cover,
        leaf_values=leaf_values,
        terms=terms,
        base_score=ensemble.base_score,
        output_links=list(get_elementwise_links(output.link, ensemble.n_outputs)),
        link=output.link,
        ascending=np.argsort(output.quantiles or range(ensemble.n_outputs)).astype(np.int32),
    )


def _is_binned_by_code(transform: FeatureTransform) -> bool:
    """A table lookup composes with binning, so the kernel maps codes directly to bins."""
    return transform.is_categorical or isinstance(transform, EncodedTransform)


def _group_splits(ensemble: Ensemble) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each feature that is split on, ordered by source, with the indices of its nodes."""
    features, node_features = ensemble.features, ensemble.trees.feature
    splits = np.flatnonzero(node_features >= 0)
    # NumPy uses radix sort for narrow integers.
    split_features = node_features[splits].astype(np.min_scalar_type(len(features)))
    splits = splits[np.argsort(split_features, kind="stable")]
    counts = np.bincount(split_features)
    ends = np.cumsum(counts)
    for index in sorted(np.flatnonzero(counts).tolist(), key=lambda index: features[index].transform.source):
        yield index, splits[ends[index] - counts[index] : ends[index]]


def _compile_encoding(transform: EncodedTransform, edges: np.ndarray) -> CompiledColumn:
    bins = np.where(np.isnan(transform.table), 0, np.searchsorted(edges, transform.table) + 1)
    return CompiledColumn(
        transform.source,
        len(edges) + 2,
        bin_of_code=bins.astype(np.uint16),
        combination=transform.combination,
    )


def _compile_category_sets(
    trees: TreeArrays, splits: np.ndarray, source: int, n_categories: int, max_bytes: int
) -> tuple[CompiledColumn, np.ndarray]:
    """Return a categorical feature's column and, for each of its splits, the bitset of bins that go left."""
    starts = trees.category_offsets[splits]
    counts = trees.category_offsets[splits + 1] - starts
    split = np.repeat(np.arange(len(splits)), counts)
    codes = trees.category_codes[np.arange(len(split)) + (starts + counts - np.cumsum(counts))[split]]
    named = np.flatnonzero(np.bincount(codes))
    n_bins = len(named) + _FIRST_NAMED_BIN
    set_bytes = n_bins // 8 + 1
    require(
        len(named) <= MAX_NAMED_CATEGORIES,
        f"splits name at most {MAX_NAMED_CATEGORIES:,} categories of a column",
    )
    require(len(splits) * set_bytes <= max_bytes, f"category splits take at most {MAX_SET_BYTES:,} bytes")

    bin_of_code = np.ones(n_categories + TABLE_OFFSET, np.uint16)
    bin_of_code[:TABLE_OFFSET] = 0
    bin_of_code[named + TABLE_OFFSET] = np.arange(_FIRST_NAMED_BIN, n_bins)
    bins = bin_of_code[codes + TABLE_OFFSET]
    bitsets = np.zeros((len(splits), set_bytes), np.uint8)
    bitsets[:, 0] = trees.missing_left[splits]
    np.add.at(bitsets.ravel(), split * set_bytes + bins // 8, (1 << bins % 8).astype(np.uint8))
    return CompiledColumn(source, n_bins, bin_of_code=bin_of_code, is_ordered=False), bitsets
