"""Which categories are encoded. One that has a single row is not, since its mean is that row's label."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from arrowgbm._kernels.columnar.category_table import NULL_CODE, TABLE_OFFSET
from arrowgbm._kernels.columnar.code_aggregation import count_by_code, gather_by_code
from arrowgbm.dataset.category_combinations import select_combinations
from arrowgbm.dataset.clusters import get_cluster_ids
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.features.encoded import CategoryCombination, EncodedTransform, pack_keys, unpack_keys

MIN_CATEGORY_ROWS = 2
MAX_UNIQUE_FRACTION = 0.75  # an input with more rows in categories of their own is an identifier
MAX_KEYS = 1 << 17  # the most frequent are kept, which bounds the model's size
_NULL_INDEX = NULL_CODE + TABLE_OFFSET


@dataclass(frozen=True)
class EncoderInput:
    """A categorical input, or its combination with others."""

    source: int
    combination: CategoryCombination | None
    codes: list[np.ndarray]  # in each dataset, as in `Dataset.codes`
    n_codes: int  # including the unseen and null codes
    has_entity: bool  # it is, or includes, `RowClusters.entity_input`

    def create_transform(self, table: np.ndarray) -> EncodedTransform:
        return EncodedTransform(self.source, table, self.combination)


def build_encoder_inputs(
    datasets: Sequence[Dataset],
    sources: Collection[int],
    get_targets: Callable[[], Iterable[np.ndarray]],
    max_pairs: int,
    max_triples: int,
    seed: int,
) -> list[EncoderInput]:
    """Return the inputs `sources`, then combinations of any. The training set needs its clusters attached."""
    train, schema = datasets[0], datasets[0].metadata.schema
    assert train.clusters
    entity_input, inputs, codes = train.clusters.entity_input, [], {}
    for source in list_unordered_inputs(train) if max_pairs or max_triples else sorted(sources):
        n_codes = schema.count_categories(source) + TABLE_OFFSET
        counts, is_shared = _count_categories(train, train.codes[source], n_codes)
        if (
            counts[TABLE_OFFSET:] @ ~is_shared[TABLE_OFFSET:]
            > MAX_UNIQUE_FRACTION * counts[TABLE_OFFSET:].sum()
        ):
            is_shared[TABLE_OFFSET:] = False
            if not is_shared[_NULL_INDEX]:
                continue
        codes[source] = train.codes[source]
        if counts[~is_shared].any():
            codes[source] = gather_by_code(
                (np.arange(n_codes) * is_shared).astype(codes[source].dtype), codes[source]
            )
        if source in sources:
            all_codes = [codes[source], *(data.codes[source] for data in datasets[1:])]
            inputs.append(EncoderInput(source, None, all_codes, n_codes, source == entity_input))
    if len(codes) < 2 or not (max_pairs or max_triples):
        return inputs
    for selected, keep_singletons in select_combinations(
        train, codes, get_targets(), max_pairs, max_triples, seed
    ):
        row_keys = pack_keys([codes[source] for source in selected])
        keys = select_keys(train, row_keys, partial(_has_known_parts, len(selected)), keep_singletons)
        combination = CategoryCombination(selected[1:], keys)
        all_codes = [read_codes(data, selected[0], combination) for data in datasets]
        inputs.append(
            EncoderInput(
                selected[0], combination, all_codes, len(keys) + TABLE_OFFSET, entity_input in selected
            )
        )
    return inputs


def list_unordered_inputs(data: Dataset) -> list[int]:
    """Return the categorical inputs, except those under a monotone constraint."""
    return sorted(
        data.codes.keys() - {feature.transform.source for feature in data.metadata.ordinal_features}
    )


def read_codes(data: Dataset, source: int, combination: CategoryCombination | None) -> np.ndarray:
    """Return the codes of an input or of a combination, in the form of `Dataset.codes`."""
    if not combination:
        return data.codes[source]
    keys = pack_keys([data.codes[index] for index in (source, *combination.other_inputs)])
    return combination.hash_table.find_codes(keys).astype(
        np.min_scalar_type(len(combination.keys) + TABLE_OFFSET)
    )


def _has_known_parts(n_inputs: int, keys: np.ndarray) -> np.ndarray:
    return np.all(unpack_keys(keys, n_inputs), axis=0)


def _get_unit_ids(train: Dataset) -> np.ndarray | None:
    """Return the clusters that count as one row. An entity's rows do not, since they are its history."""
    return None if train.clusters and train.clusters.entity_input is not None else get_cluster_ids(train)


def _count_categories(train: Dataset, codes: np.ndarray, n_codes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each code's row count, and whether it occurs in more than one row and cluster."""
    counts = train.communicator.allreduce_sum(count_by_code(codes, n_codes))
    if (ids := _get_unit_ids(train)) is None:
        return counts, counts >= MIN_CATEGORY_ROWS
    bounds = np.full((2, n_codes), np.iinfo(ids.dtype).min, ids.dtype)
    np.maximum.at(bounds[0], codes, ids)
    np.maximum.at(bounds[1], codes, -ids)
    max_ids, negated_min_ids = np.max(train.communicator.allgather(bounds), axis=0)
    return counts, (counts > 0) & (max_ids > -negated_min_ids)


def select_keys(
    train: Dataset, row_keys: np.ndarray, is_known: Callable[[np.ndarray], np.ndarray], keep_singletons: bool
) -> np.ndarray:
    """Return the most frequent `row_keys` that pass `is_known`. Singletons have a count but no mean."""
    keys, counts = train.communicator.allgather_value_counts(row_keys)
    is_kept = is_known(keys)
    if _get_unit_ids(train) is not None:
        is_kept &= _count_categories(train, np.searchsorted(keys, row_keys).astype(np.uint32), len(keys))[1]
    elif not keep_singletons:
        is_kept &= counts >= MIN_CATEGORY_ROWS
    keys, counts = keys[is_kept], counts[is_kept]
    return keys if len(keys) <= MAX_KEYS else keys[counts > np.sort(counts)[-MAX_KEYS - 1]]
