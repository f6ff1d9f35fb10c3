"""Removes from an ensemble all that no score depends on, so that its file reveals as little as possible."""

from dataclasses import replace

import numpy as np

from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.recoding import recode_ensemble
from arrowgbm.features.feature import Feature
from arrowgbm.features.transform import FeatureTransform
from arrowgbm.tables.categories import take_categories
from arrowgbm.tables.schema import Schema


def prune_ensemble(ensemble: Ensemble) -> Ensemble:
    """Drop bin edges, unused features, and the categories that every feature treats as unseen."""
    ensemble = prune_features(ensemble)
    return recode_ensemble(
        ensemble, _prune_schema(ensemble.schema, [item.transform for item in ensemble.features])
    )


def prune_features(ensemble: Ensemble) -> Ensemble:
    """Keep one feature, without bins, for each distinct transform that a split or a linear term uses."""
    trees, n_features = ensemble.trees, len(ensemble.features)
    is_used = np.zeros(n_features + 1, bool)  # the last entry is for the index -1 of leaves
    is_used[trees.feature] = True
    if trees.linear:
        is_used[trees.linear.feature] = True
    new_indices = np.full(n_features, -1)
    indices: dict[FeatureTransform, int] = {}
    for index in np.flatnonzero(is_used[:-1]).tolist():
        new_indices[index] = indices.setdefault(ensemble.features[index].transform, len(indices))
    features = tuple(map(Feature, indices))
    return replace(ensemble, features=features, trees=trees.renumber_features(new_indices, len(features)))


def _prune_schema(schema: Schema, transforms: list[FeatureTransform]) -> Schema:
    used_columns = {schema.column_indices[source] for transform in transforms for source in transform.sources}
    is_used_code = {
        source: np.zeros(len(categories), bool)
        for source, categories in enumerate(schema.categories)
        if categories is not None
    }
    for transform in transforms:
        transform.mark_used_codes(is_used_code)
    columns = [
        column if index in used_columns else column.copy(is_used=False)
        for index, column in enumerate(schema.columns)
    ]
    for source, is_used in is_used_code.items():
        index = schema.column_indices[source]
        columns[index] = replace(
            columns[index], categories=take_categories(schema.categories[source], np.flatnonzero(is_used))
        )
    return replace(schema, columns=tuple(columns))
