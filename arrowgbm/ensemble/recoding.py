"""Renumbers an ensemble's category codes for another set of categories, without changing any score."""

from dataclasses import replace
from typing import Any

import numpy as np

from arrowgbm._kernels.columnar.category_table import UNSEEN_CODE
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.tree_arrays import TreeArrays, counts_to_offsets
from arrowgbm.features.feature import Feature
from arrowgbm.features.transform import CodeMap
from arrowgbm.tables.categories import find_categories
from arrowgbm.tables.schema import Schema


def recode_ensemble(ensemble: Ensemble, schema: Schema) -> Ensemble:
    """`schema` has every category that a feature distinguishes. Added categories score as unseen."""
    code_maps = {}
    for source in {*item.transform.sources for item in ensemble.features if item.transform.reads_codes}:
        old, new = ensemble.schema.categories[source], schema.categories[source]
        if old is not None and new is not None and not old.equals(new):
            new_codes, old_codes = find_categories(old, new), np.full(len(new), UNSEEN_CODE)
            old_codes[new_codes[new_codes >= 0]] = np.flatnonzero(new_codes >= 0)
            code_maps[source] = CodeMap(old_codes, new_codes)
    trees, features = ensemble.trees, list(ensemble.features)
    shared: dict[Any, Any] = {}
    for index, feature in enumerate(features):
        transform = feature.transform
        if not transform.reads_codes or code_maps.keys().isdisjoint(transform.sources):
            continue
        if transform.is_categorical:
            trees = _recode_category_sets(trees, index, code_maps[transform.source])
            features[index] = Feature(transform, n_bins=schema.count_categories(transform.source) + 1)
        else:
            features[index] = replace(feature, transform=transform.recode(code_maps, shared))
    return replace(ensemble, schema=schema, features=tuple(features), trees=trees)


def _recode_category_sets(trees: TreeArrays, feature_index: int, code_map: CodeMap) -> TreeArrays:
    nodes = np.repeat(np.arange(len(trees.feature)), np.diff(trees.category_offsets))
    codes, is_recoded = trees.category_codes.copy(), trees.feature[nodes] == feature_index
    codes[is_recoded] = code_map.new_codes[codes[is_recoded]]
    added_codes = np.flatnonzero(code_map.old_codes < 0)
    left_nodes = np.flatnonzero((trees.feature == feature_index) & trees.missing_left)
    nodes = np.concatenate([nodes, left_nodes.repeat(len(added_codes))])
    codes = np.concatenate([codes, np.tile(added_codes, len(left_nodes))])
    offsets = counts_to_offsets(np.bincount(nodes, minlength=len(trees.feature)))
    return replace(trees, category_offsets=offsets, category_codes=codes[np.lexsort((codes, nodes))])
