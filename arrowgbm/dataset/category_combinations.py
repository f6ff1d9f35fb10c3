"""Tests categorical inputs for effects on the target: alone, in pairs and in triples."""

import math
from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np

from arrowgbm._kernels.columnar.category_table import TABLE_OFFSET
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.dataset.row_groups import MIN_Z_SCORE, RowGroups, TargetSample
from arrowgbm.features.encoded import pack_keys

MAX_CANDIDATES = 16  # inputs; the number of pairs is quadratic in it
MAX_EXTENDED_PAIRS = 10  # the triples that are evaluated contain one of the strongest pairs
MIN_COMBINATIONS = 64  # trees separate fewer without an encoding
MAX_TRIPLE_CATEGORIES = (1 << 21) - TABLE_OFFSET  # what a key holds for each input
MIN_REFINEMENT = 1.02  # a combination needs this many times the distinct values of each of its subsets
BACKFITTING_PASSES = 3  # remove the main effects from the residuals

type Inputs = tuple[int, ...]


class _Interaction(NamedTuple):
    inputs: Inputs
    covariance: float
    is_significant: bool
    singletons_differ: bool


def select_combinations(
    train: Dataset,
    codes: Mapping[int, np.ndarray],
    targets: Iterable[np.ndarray],
    max_pairs: int,
    max_triples: int,
    seed: int,
) -> list[tuple[Inputs, bool]]:
    """Return sets of the inputs in `codes`, each with whether its combinations of one row are informative."""
    ranker = _InteractionRanker(TargetSample(train, targets, seed), codes)
    pairs, triples = ranker.rank_interactions(combinations(ranker.candidates, 2)), []
    if max_triples:
        sizes = {source: train.metadata.schema.count_categories(source) for source in ranker.candidates}
        extensions = {
            tuple(sorted((*pair.inputs, source)))
            for pair in pairs[:MAX_EXTENDED_PAIRS]
            for source in sizes.keys() - pair.inputs
        }
        triples = ranker.rank_interactions(
            inputs
            for inputs in sorted(extensions)
            if all(sizes[source] <= MAX_TRIPLE_CATEGORIES for source in inputs)
        )
    # Once the table has interactions, many that are too weak to be significant alone still add up.
    if not any(item.is_significant for item in pairs + triples):
        return []
    is_complete = ranker.n_rows == train.total_rows  # a sample has other singletons
    selected = sorted(pairs[:max_pairs] + triples[:max_triples])
    return [(item.inputs, item.singletons_differ and is_complete) for item in selected if item.covariance > 0]


def find_noise_inputs(
    train: Dataset, sources: Iterable[int], targets: Iterable[np.ndarray], seed: int
) -> set[int]:
    """Return the categorical inputs among `sources` that have no significant main effect on `targets`."""
    sample = TargetSample(train, targets, seed)
    statistics = {
        source: sample.group_rows(train.codes[source]).compute_covariance(sample.residuals)
        for source in sorted(sources)
    }
    return {source for source, (covariance, error) in statistics.items() if covariance <= MIN_Z_SCORE * error}


class _InteractionRanker:
    """Removes the strongest inputs' main effects from the targets, and tests what remains."""

    def __init__(self, sample: TargetSample, codes: Mapping[int, np.ndarray]) -> None:
        self._groups = groups = {source: sample.group_rows(codes[source]) for source in sorted(codes)}
        self._targets = self._residuals = targets = sample.residuals
        self._weights, self.n_rows = sample.weights, len(sample.weights)
        by_strength = sorted(groups, key=lambda source: -groups[source].compute_covariance(targets)[0])
        self.candidates = sorted(by_strength[:MAX_CANDIDATES])
        self._leverages = {source: groups[source].compute_leverage() for source in self.candidates}
        for source in self.candidates * BACKFITTING_PASSES:
            self._residuals = groups[source].subtract_effects(self._residuals)
        self._distinct_counts: dict[Inputs, int] = {(source,): groups[source].count for source in groups}

    def rank_interactions(self, input_sets: Iterable[Inputs]) -> list[_Interaction]:
        """Return the eligible sets, by descending covariance of the residuals within a combination."""
        interactions = []
        for inputs in input_sets:
            if math.prod(self._groups[source].count for source in inputs) < MIN_COMBINATIONS:
                continue
            joint = RowGroups(pack_keys([self._groups[source].index for source in inputs]), self._weights)
            self._distinct_counts[inputs] = joint.count
            subsets = combinations(inputs, len(inputs) - 1)
            if joint.count < MIN_REFINEMENT * max(self._distinct_counts.get(subset, 0) for subset in subsets):
                continue
            leverage = sum(self._leverages[source] for source in inputs)
            covariance, standard_error = joint.compute_covariance(self._residuals, leverage)
            is_significant = covariance > MIN_Z_SCORE * standard_error
            interactions.append(
                _Interaction(inputs, covariance, is_significant, joint.compare_singletons(self._targets))
            )
        return sorted(interactions, key=lambda item: -item.covariance)
