"""Finds integer inputs whose values have effects of their own, as store numbers and price points do.

Their encodings are deviations from a coarse trend, which trees learn from the number itself. An unseen value,
such as next week's number, then has the encoding 0 and follows the trend.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from arrowgbm._kernels.columnar.category_combination_table import CategoryCombinationTable
from arrowgbm._kernels.columnar.category_table import NULL_CODE, TABLE_OFFSET
from arrowgbm.dataset.arithmetic_features import ArithmeticConfig, find_numeric_features
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.dataset.encoder_inputs import EncoderInput, select_keys
from arrowgbm.dataset.row_groups import MIN_Z_SCORE, RowGroups, TargetSample
from arrowgbm.tables.containers import MAX_EXACT_INTEGER

MIN_VALUES = 20  # trees separate fewer without an encoding
NEIGHBORING_VALUES = 3  # a smooth effect is about constant over this many
MAX_TREND_STEPS, MIN_VALUES_PER_STEP = 16, 8
_NOT_A_KEY = np.iinfo(np.int64).min


@dataclass(frozen=True)
class IntegerInput:
    encoder_input: EncoderInput
    keys: np.ndarray  # int64, ascending: the values that have a code
    steps: np.ndarray  # by training row: the index of a range of values, within which the trend is constant

    def subtract_trend(self, train: Dataset, target: np.ndarray) -> np.ndarray:
        """Return `target` minus its mean in each row's step. Every worker must call it."""
        weights = np.ones(train.n_rows) if train.weight is None else train.weight
        sums, totals = (
            train.communicator.allreduce_reproducible_sum(values, self.steps, MAX_TREND_STEPS + 1)
            for values in (target * weights, weights)
        )
        return target - (sums / np.where(totals > 0, totals, 1))[self.steps]


def select_integer_inputs(
    datasets: Sequence[Dataset], targets: Iterable[np.ndarray], config: ArithmeticConfig
) -> list[IntegerInput]:
    """Return the inputs that differ most between neighboring values. `datasets[0]` needs its clusters."""
    train, sample = datasets[0], TargetSample(datasets[0], targets, config.seed)
    candidates = []
    for source, feature in find_numeric_features(train, config.inputs).items():
        values = [data.values[feature] for data in datasets if data.values is not None]
        sampled = sample.gather_values(values[0])
        if feature.n_bins <= MIN_VALUES or not (np.isnan(sampled) | _is_integer(sampled)).all():
            continue
        by_value = RowGroups(sampled, sample.weights)
        neighbors = RowGroups(by_value.index // NEIGHBORING_VALUES, sample.weights)
        covariance, standard_error = by_value.compute_covariance(
            neighbors.subtract_effects(sample.residuals), neighbors.compute_leverage()
        )
        if covariance > MIN_Z_SCORE * standard_error:
            candidates.append((covariance, source, values, _compute_step_edges(sampled)))
    candidates.sort(key=lambda candidate: -candidate[0])
    return [_create_input(train, *candidate[1:]) for candidate in candidates[: config.n_encoded_integers]]


def _create_input(train: Dataset, source: int, values: list[np.ndarray], edges: np.ndarray) -> IntegerInput:
    """`values` has an array for the training set, then for each evaluation set."""
    row_keys = [np.where(_is_integer(column), column, _NOT_A_KEY).astype(np.int64) for column in values]
    keys = select_keys(train, row_keys[0], lambda keys: keys != _NOT_A_KEY, keep_singletons=False)
    hash_table = CategoryCombinationTable((), keys)
    codes = [*map(hash_table.find_codes, row_keys)]
    for column_codes, column in zip(codes, values, strict=True):
        column_codes[np.isnan(column)] = NULL_CODE + TABLE_OFFSET
    encoder_input = EncoderInput(source, None, codes, len(keys) + TABLE_OFFSET, has_entity=False)
    return IntegerInput(encoder_input, keys, _find_steps(values[0], edges))


def _is_integer(values: np.ndarray) -> np.ndarray:
    return (np.abs(values) <= MAX_EXACT_INTEGER) & (values == np.floor(values))


def _compute_step_edges(values: np.ndarray) -> np.ndarray:
    """Return the edges of ranges with equal numbers of distinct values."""
    distinct = np.unique(values[~np.isnan(values)])
    n_steps = min(len(distinct) // MIN_VALUES_PER_STEP, MAX_TREND_STEPS)
    return distinct[np.arange(1, n_steps) * len(distinct) // max(n_steps, 1)]


def _find_steps(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), MAX_TREND_STEPS, np.searchsorted(edges, values, "right"))
