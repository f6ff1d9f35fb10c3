"""Monotone and interaction constraints and feature weights, mapped from inputs to features."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from arrowgbm.dataset.encoding import EncodedData
from arrowgbm.params.by_feature import expand_per_feature
from arrowgbm.params.groups import Params
from arrowgbm.tables.schema import Schema


@dataclass(frozen=True)
class Constraints:
    """A feature of several inputs has their lowest weight, and the interaction groups that they share."""

    weights: np.ndarray  # 0 excludes a feature
    directions: np.ndarray  # int8
    groups: np.ndarray  # uint64, (n_features, n_words): bitsets of interaction groups

    @classmethod
    def from_params(cls, params: Params, encoded: EncodedData, schema: Schema) -> Self:
        source_lists = [feature.transform.sources for feature in encoded.features]
        sources = np.array([*inputs for inputs in source_lists])
        starts = np.cumsum([0, *map(len, source_lists[:-1])])
        directions = expand_per_feature("monotone_constraints", params.monotone_constraints, 0, schema)
        weights = expand_per_feature("feature_weights", params.feature_weights, 1, schema)
        groups = np.bitwise_and.reduceat(_compute_group_bitsets(params, schema)[sources], starts)
        is_allowed = encoded.is_splittable & (groups.any(axis=1) | (groups.size == 0))
        factors = np.where(encoded.is_noise, params.categorical_noise_factor, 1.0)
        return cls(
            weights=np.where(is_allowed, np.minimum.reduceat(weights[sources], starts) * factors, 0.0),
            directions=directions[sources[starts]].astype(np.int8),
            groups=groups,
        )


def _compute_group_bitsets(params: Params, schema: Schema) -> np.ndarray:
    groups = [] if params.interaction_constraints is None else list(params.interaction_constraints)
    is_member = np.zeros((len(schema.names), -(-len(groups) // 64) * 64), bool)
    for index, keys in enumerate(groups):
        for key in keys:
            is_member[schema.find_inputs(key, "interaction_constraints"), index] = True
    is_member[~is_member.any(axis=1)] = True
    return np.packbits(is_member, axis=1).view(np.uint64)
