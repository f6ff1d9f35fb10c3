"""Merges ensembles into one whose raw score is a weighted sum of theirs."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.tree_arrays import (
    NODE_FIELDS,
    STATS_FIELDS,
    TERM_FIELDS,
    LinearTerms,
    NodeStats,
    TreeArrays,
    counts_to_offsets,
)
from arrowgbm.features.feature import Feature


def merge_ensembles(members: Sequence[Ensemble], weights: Sequence[float]) -> Ensemble:
    """The members share a schema, outputs and leaf width. The first supplies the metadata.

    Round r of the result holds round r of every member, so a prefix of the rounds is a blend too.
    """
    if len(members) == 1 and weights[0] == 1:
        return members[0]
    features, feature_maps = _merge_features(members)
    forests = [
        replace(
            member.trees, feature=mapping[member.trees.feature], tree_weight=weight * member.trees.tree_weight
        )
        for member, mapping, weight in zip(members, feature_maps, weights, strict=True)
    ]
    stats = [forest.stats for forest in forests]
    trees = TreeArrays(
        tree_offsets=_concatenate_offsets([forest.tree_offsets for forest in forests]),
        category_offsets=_concatenate_offsets([forest.category_offsets for forest in forests]),
        linear=_merge_linear_terms(forests, feature_maps, len(features)),
        stats=NodeStats(**_concatenate_fields(stats, *STATS_FIELDS)) if all(stats) else None,
        **_concatenate_fields(forests, "tree_output", "tree_weight", "category_codes", *NODE_FIELDS),
    )
    tree_rounds = np.concatenate(
        [np.repeat(np.arange(member.n_rounds), np.diff(member.round_offsets)) for member in members]
    )
    return replace(
        members[0],
        features=features,
        trees=_reorder_trees(trees, np.argsort(tree_rounds, kind="stable")),
        round_offsets=counts_to_offsets(np.bincount(tree_rounds)),
        base_score=np.sum(
            [weight * member.base_score for member, weight in zip(members, weights, strict=True)], axis=0
        ),
    )


def _merge_features(members: Sequence[Ensemble]) -> tuple[tuple[Feature, ...], list[np.ndarray]]:
    """Return the distinct features, and each member's indices into them, followed by the -1 of leaves.

    Members that were encoded separately have equal tables, which should be stored and looked up once.
    """
    features, feature_maps = list[Feature](), []
    earlier = defaultdict[Hashable, list[int]](list)
    for member in members:
        n_earlier, indices = len(features), []
        for feature in member.features:
            similar = earlier[feature.transform.kind, feature.transform.sources]
            candidates = similar[: bisect_left(similar, n_earlier)]
            index = next(
                (i for i in candidates if features[i].transform.is_equivalent(feature.transform)), None
            )
            if index is None:
                similar.append(index := len(features))
                features.append(feature)
            indices.append(index)
        feature_maps.append(np.array([*indices, -1]))
    return tuple(features), feature_maps


def _merge_linear_terms(
    forests: list[TreeArrays], feature_maps: list[np.ndarray], n_features: int
) -> LinearTerms | None:
    feature_means, parts, offsets = np.zeros(n_features), [], []
    for forest, mapping in zip(forests, feature_maps, strict=True):
        offsets.append(
            forest.linear.offsets if forest.linear else np.zeros(len(forest.feature) + 1, np.int64)
        )
        if forest.linear:
            feature_means[mapping[:-1]] = forest.linear.feature_means
            parts.append(replace(forest.linear, feature=mapping[forest.linear.feature]))
    if not parts:
        return None
    terms = _concatenate_fields(parts, *TERM_FIELDS)
    return LinearTerms(offsets=_concatenate_offsets(offsets), feature_means=feature_means, **terms)


def _reorder_trees(trees: TreeArrays, order: np.ndarray) -> TreeArrays:
    tree_offsets, nodes = _take_ranges(trees.tree_offsets, order)
    category_offsets, codes = _take_ranges(trees.category_offsets, nodes)
    linear, stats = trees.linear, trees.stats
    if linear:
        offsets, terms = _take_ranges(linear.offsets, nodes)
        linear = replace(linear, offsets=offsets, **_take_fields(linear, terms, *TERM_FIELDS))
    return TreeArrays(
        tree_offsets=tree_offsets,
        category_offsets=category_offsets,
        category_codes=trees.category_codes[codes],
        linear=linear,
        stats=stats and NodeStats(**_take_fields(stats, nodes, *STATS_FIELDS)),
        **_take_fields(trees, order, "tree_output", "tree_weight"),
        **_take_fields(trees, nodes, *NODE_FIELDS),
    )


def _take_ranges(offsets: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets of the ranges in `order`, and the original indices of their elements."""
    counts = np.diff(offsets)[order]
    new_offsets = counts_to_offsets(counts)
    return new_offsets, np.repeat(offsets[order] - new_offsets[:-1], counts) + np.arange(new_offsets[-1])


def _take_fields(arrays: object, indices: np.ndarray, *names: str) -> dict[str, np.ndarray]:
    return {name: getattr(arrays, name).take(indices, axis=0) for name in names}


def _concatenate_fields(parts: Sequence[object], *names: str) -> dict[str, np.ndarray]:
    return {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}


def _concatenate_offsets(parts: list[np.ndarray]) -> np.ndarray:
    return counts_to_offsets(np.concatenate([*map(np.diff, parts)]))
