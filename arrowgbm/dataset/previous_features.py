"""The features of a model that a fit continues, which its trees need in order to be replayed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from arrowgbm._kernels.binning.bin_mapper import MAX_EDGES
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.pruning import prune_features
from arrowgbm.features.feature import Feature


def bin_by_thresholds(ensemble: Ensemble) -> Ensemble:
    """Return `ensemble` with each feature's bin edges at its own thresholds, and with every column in use."""
    ensemble = prune_features(ensemble)
    schema, trees, features = ensemble.schema, ensemble.trees, []
    order = np.argsort(trees.feature, kind="stable")
    starts = np.searchsorted(trees.feature[order], np.arange(len(ensemble.features)))
    for feature, thresholds in zip(
        ensemble.features, np.split(trees.threshold[order], starts)[1:], strict=True
    ):
        if (transform := feature.transform).is_categorical:
            features.append(Feature(transform, n_bins=schema.count_categories(transform.source) + 1))
        else:
            features.append(Feature.from_edges(transform, np.unique(thresholds[thresholds < np.inf])))
    columns = tuple(replace(column, is_used=True) for column in schema.columns)
    return replace(ensemble, features=tuple(features), schema=replace(schema, columns=columns))


def match_features(previous: Sequence[Feature], fitted: Sequence[Feature]) -> list[int | None]:
    """Return the index of the fitted feature that can replay each previous feature's splits, or None."""
    if not previous:
        return []
    candidates = defaultdict(list)
    for index, feature in enumerate(fitted):
        candidates[feature.transform.kind, feature.transform.sources].append(index)
    matches = []
    for feature in previous:
        if feature.n_bins > MAX_EDGES + 1:
            raise ValueError(
                f"the model to continue splits on input {feature.transform.source}, which now needs "
                f"{feature.n_bins:,} bins; the limit is {MAX_EDGES + 1:,}. Fit a new model"
            )
        indices = candidates[feature.transform.kind, feature.transform.sources]
        matches.append(next((index for index in indices if _can_replace(fitted[index], feature)), None))
    return matches


def _can_replace(fitted: Feature, previous: Feature) -> bool:
    has_edges = previous.edges is None or fitted.edges is None or np.isin(previous.edges, fitted.edges).all()
    return bool(has_edges) and fitted.transform.is_equivalent(previous.transform)
