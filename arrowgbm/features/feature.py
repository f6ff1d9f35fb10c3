"""What trees split on: a transform, and the bins of its values."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from arrowgbm._kernels.binning.bin_mapper import MAX_EDGES
from arrowgbm._kernels.columnar.batch import Batch
from arrowgbm.features.transform import FeatureTransform, validate_array
from arrowgbm.runtime.validation import require
from arrowgbm.tables.schema import Schema


@dataclass(frozen=True, eq=False)
class Feature:
    """Bin 0 holds missing values. Bin b >= 1 holds edges[b - 2] < x <= edges[b - 1], or the code b - 1."""

    transform: FeatureTransform
    edges: np.ndarray | None = None  # float64, ascending; None for categorical and for imported features
    n_bins: int = 0  # including bin 0; 0 for imported features

    @classmethod
    def from_edges(cls, transform: FeatureTransform, edges: np.ndarray) -> Self:
        return cls(transform, edges, len(edges) + 2)

    def validate(self, schema: Schema) -> None:
        self.transform.validate(schema)
        if self.transform.is_categorical:
            require(self.edges is None, "a categorical feature has bin edges")
            expected = schema.count_categories(self.transform.source) + 1 if self.n_bins else 0
        elif self.edges is None:
            expected = 0
        else:
            validate_array(self.edges, "edges", np.float64)
            require(len(self.edges) <= MAX_EDGES and is_sorted(self.edges), "the bin edges do not ascend")
            expected = len(self.edges) + 2
        require(self.n_bins == expected, f"n_bins={self.n_bins}; expected n_bins={expected}")


class FeatureSlots:
    """Assigns each transform a slot of a `Batch`, through which every kernel reads its values.

    Slots below `n_inputs` are the inputs, read in place. Each further slot is computed on demand.
    """

    def __init__(self, transforms: Iterable[FeatureTransform], n_inputs: int) -> None:
        slots, readers = [], []
        for transform in transforms:
            if reader := transform.create_reader():
                readers.append(reader)
            slots.append(n_inputs + len(readers) - 1 if reader else transform.source)
        self.indices = np.array(slots, np.intp)
        self.n_slots = n_inputs + len(readers)
        self._readers = tuple(readers)

    def bind(self, batch: Batch) -> Batch:
        return batch.with_readers(self._readers) if self._readers else batch


def is_categorical(feature_indices: np.ndarray, features: Sequence[Feature]) -> np.ndarray:
    """Return whether each index refers to a categorical feature. -1, the index at a leaf, gives False."""
    return np.array([*(feature.transform.is_categorical for feature in features), False])[feature_indices]


def is_sorted(values: np.ndarray) -> bool:
    return bool((values[:-1] <= values[1:]).all() and not np.isnan(values[:1]).any())
