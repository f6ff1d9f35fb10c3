"""Which rows belong together. Cross-fitting folds and validation splits both keep a cluster whole.

The clusters are the `group` argument or else the first that the data has of: the values of an entity column,
near-duplicates, and exact duplicates. Detection does not depend on the seed, the threads or the workers.
"""

from dataclasses import replace

import numpy as np

from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.dataset import Dataset, RowClusters
from arrowgbm.dataset.duplicates import find_duplicates
from arrowgbm.dataset.entities import MIN_ENTITIES, find_entity_column
from arrowgbm.dataset.near_duplicates import find_near_duplicates
from arrowgbm.dataset.row_profile import RowProfile
from arrowgbm.runtime.progress import warn_user


def attach_clusters(data: Dataset, thread_pool: ThreadPool | None = None) -> Dataset:
    """Return `data` with its `clusters` detected. Every worker must call it."""
    if data.clusters:
        return data
    clusters = None
    if data.group is None:
        profile = RowProfile(data, thread_pool)
        if data.total_rows >= 2 * MIN_ENTITIES:
            clusters = find_entity_column(profile) or find_near_duplicates(profile)
        clusters = clusters or find_duplicates(profile)
    return replace(data, clusters=clusters or RowClusters())


def get_cluster_ids(data: Dataset) -> np.ndarray | None:
    """Return the groups or else the attached clusters, or None if the rows are independent."""
    assert data.clusters
    return data.clusters.ids if data.group is None else data.group


def count_ids(data: Dataset, ids: np.ndarray) -> int:
    """Return one more than the largest of all workers' `ids`."""
    return max(data.communicator.allgather(int(ids.max(initial=-1)))) + 1


def warn_about_entities(data: Dataset) -> None:
    """Suggest `group` if the attached clusters are repeated entities."""
    if not data.clusters or not data.clusters.is_entity:
        return
    if (source := data.clusters.entity_input) is None:
        warn_user(
            "X has many sets of rows that share most columns and the target, like snapshots of one customer. "
            "Validation keeps the sets that it detected together. Pass their identifier as group= instead."
        )
    else:
        name = data.metadata.schema.names[source]
        warn_user(
            f"column {name!r} identifies repeated entities whose rows have similar targets, so the model is "
            f"trained for both known and new ones. If it will score only new ones, pass group={name!r}."
        )
