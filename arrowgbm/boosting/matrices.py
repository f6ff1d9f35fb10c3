"""The encoded training and evaluation matrices of a task, which several Boosters can share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from arrowgbm.boosting.task import TrainingTask
from arrowgbm.dataset.arithmetic_features import create_arithmetic_config
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.dataset.encoding import EncodedData, EncodingConfig, encode_datasets
from arrowgbm.params.groups import Params
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.tables.schema import Schema


@dataclass(frozen=True, eq=False)
class PreparedMatrices:
    """The result of encoding `datasets` with `config`. Training only reads it."""

    datasets: tuple[Dataset, ...]  # the training set, then the evaluation sets
    config: EncodingConfig
    encoded: EncodedData

    def is_compatible(self, task: TrainingTask, params: Params) -> bool:
        """Return whether `task` has the same datasets and `params` the same categorical encoding."""
        same_datasets = [*map(id, self.datasets)] == [*map(id, (task.data, *task.evals.values()))]
        return same_datasets and self.config == create_encoding_config(params, task.data.metadata.schema)


def create_encoding_config(params: Params, schema: Schema) -> EncodingConfig:
    """Return the parameters that determine the matrices. The result is hashable, for use as a cache key."""
    return EncodingConfig(
        max_cat_threshold=params.max_cat_threshold,
        smoothing=None if isinstance(params.categorical_smoothing, str) else params.categorical_smoothing,
        min_samples_leaf=params.categorical_min_samples_leaf,
        time_aware=params.categorical_time_aware,
        encode_all=params.categorical_extras,
        counts=params.categorical_extras,
        pairs=params.categorical_pairs,
        triples=params.categorical_triples,
        finds_noise=params.categorical_noise_factor < 1,
        seed=params.seed,
        arithmetic=create_arithmetic_config(params, schema),
    )


def prepare_matrices(
    task: TrainingTask, params: Params, compute_targets: Callable[[], Iterable[np.ndarray]] | None = None
) -> PreparedMatrices:
    """Encode the task's datasets. `compute_targets` defaults to the encoding targets of a new objective."""
    if compute_targets is None:
        objective = task.create_objective(task.data, task.thread_pool)
        compute_targets = partial(objective.compute_encoding_targets, task.compute_base_score(objective))
    data, evals = task.data, list(task.evals.values())
    config = create_encoding_config(params, data.metadata.schema)
    previous_features = task.previous.features if task.previous else ()
    encoded = encode_datasets(data, evals, compute_targets, config, task.thread_pool, previous_features)
    return PreparedMatrices((data, *evals), config, encoded)


class MatrixCache:
    """The matrices of `tasks`, prepared once for each distinct encoding."""

    def __init__(self, tasks: Sequence[TrainingTask], context: ExecutionContext) -> None:
        self._tasks, self._context = tasks, context
        self._matrices: dict[tuple[int, EncodingConfig], PreparedMatrices] = {}

    def prepare(self, param_sets: Sequence[Params]) -> list[list[PreparedMatrices]]:
        """Return the matrices by parameter set and task. Those not yet cached are prepared concurrently."""
        schema, task_indices = self._tasks[0].data.metadata.schema, range(len(self._tasks))
        configs = [create_encoding_config(params, schema) for params in param_sets]
        params_by_config = dict(zip(configs, param_sets, strict=True))
        keys = [(index, config) for config in params_by_config for index in task_indices]
        missing = [key for key in keys if key not in self._matrices]

        def prepare_key(key: tuple[int, EncodingConfig], context: ExecutionContext) -> PreparedMatrices:
            return prepare_matrices(replace(self._tasks[key[0]], context=context), params_by_config[key[1]])

        self._matrices.update(zip(missing, self._context.map_tasks(prepare_key, missing), strict=True))
        return [[self._matrices[index, config] for index in task_indices] for config in configs]
