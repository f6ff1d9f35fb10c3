"""A binned training or evaluation table with its per-row arguments."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from arrowgbm.dataset.sparse_bins import SparseBins
from arrowgbm.dataset.text_columns import TextColumns
from arrowgbm.features.feature import Feature
from arrowgbm.runtime.communicator import LOCAL_COMMUNICATOR, Communicator
from arrowgbm.tables.arguments import remove_unused_codes
from arrowgbm.tables.row_arguments import ARGUMENT_SPECS
from arrowgbm.tables.schema import Schema


@dataclass(frozen=True)
class DatasetMetadata:
    """What fixes the meaning of bins and codes."""

    schema: Schema
    features: tuple[Feature, ...]  # those that do not depend on the target, ordered by source
    classes: np.ndarray | None = None
    previous_features: tuple[Feature, ...] = ()  # those of a continued model that do not read codes
    sparse_features: tuple[Feature, ...] = ()  # mostly-zero inputs of a SciPy matrix; not in `features`
    ordinal_features: tuple[Feature, ...] = ()  # the ranks of ordered categories under a monotone constraint
    min_data_in_leaf: int = 1  # inputs with fewer non-zero values may have no feature; see rare_inputs.py


@dataclass(frozen=True)
class RowClusters:
    """The rows that are not independent of each other. See dataset/clusters.py."""

    ids: np.ndarray | None = None  # int32 per row, equal within a cluster; None if all rows are independent
    entity_input: int | None = None  # the categorical input whose values are the clusters
    is_entity: bool = False  # a cluster is one entity's distinct rows, not a `group` or copies of one row
    known_fraction: float = 0.0  # of the clusters, which validation splits by row, as entities seen before


@dataclass(frozen=True)
class Dataset:
    """This worker's rows of positive weight."""

    metadata: DatasetMetadata
    n_rows: int
    first_row: int
    total_rows: int  # over all workers
    bins: dict[Feature, np.ndarray]  # all uint8 or all uint16
    codes: dict[int, np.ndarray]  # by categorical input: code + TABLE_OFFSET, in the narrowest unsigned type
    values: dict[Feature, np.ndarray] | None  # unbinned, for linear leaves
    target: np.ndarray  # float64, (n,) or (n, K) with K > 1; or uint8 or int32 indices into the classes
    weight: np.ndarray | None = None
    offset: np.ndarray | None = None  # float64, (n,) or (n, K)
    group: np.ndarray | None = None  # int32, dense, in the order of the ids' values
    time: np.ndarray | None = None  # float64 (seconds, for temporal types), or strings
    exposures: np.ndarray | None = None  # float64, (n, k)
    model_input: np.ndarray | None = None  # float64, (n,) or (n, k)
    event: np.ndarray | None = None  # float64: 1 if `target` is an event time, 0 if it is a censoring time
    input_rows: np.ndarray | None = None  # each row's index in X, if rows of zero weight were dropped
    target_names: tuple[str, ...] | None = None
    clusters: RowClusters | None = None  # None until they are detected
    input_ranges: np.ndarray | None = None  # (n_inputs, 2): minimum and maximum of the rows that were read
    sparse_bins: SparseBins | None = None  # of `metadata.sparse_features`
    texts: TextColumns = field(default_factory=TextColumns)
    max_bins: int = 256
    communicator: Communicator = LOCAL_COMMUNICATOR

    def count_groups(self) -> int:
        """Return the number of groups over all workers. Every worker must call it."""
        assert self.group is not None
        return max(self.communicator.allgather(int(self.group.max(initial=-1)))) + 1

    def take(self, indices: np.ndarray) -> Self:
        """Return the rows selected by indices or a mask. Every worker must call it."""
        indices = np.flatnonzero(indices) if indices.dtype == bool else indices
        changes: dict[str, Any] = {"texts": self.texts.take(indices)}
        for name in ("bins", "codes", "values"):
            if (arrays := getattr(self, name)) is not None:
                changes[name] = {key: array.take(indices) for key, array in arrays.items()}
        for name in (*(spec.dataset_field for spec in ARGUMENT_SPECS.values()), "input_rows"):
            if (array := getattr(self, name)) is not None:
                changes[name] = array.take(indices, axis=0)
        if self.sparse_bins:
            changes["sparse_bins"] = self.sparse_bins.take(indices)
        if self.group is not None:
            changes["group"], _ = remove_unused_codes(
                changes["group"], self.count_groups(), self.communicator
            )
        if self.clusters and self.clusters.ids is not None:
            changes["clusters"] = replace(self.clusters, ids=self.clusters.ids.take(indices))
        counts = self.communicator.allgather(len(indices))
        first_row = sum(counts[: self.communicator.rank])
        return replace(self, n_rows=len(indices), first_row=first_row, total_rows=sum(counts), **changes)
