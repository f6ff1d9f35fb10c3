"""Runs an estimator's `fit` on all workers concurrently, each on its range of the frame's partitions."""

import copy
import math
import os
import time
import uuid
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import dask.dataframe as dd
from dask.typing import Key
from distributed import Client, Future, Worker, get_client, get_worker, secede, wait

from arrowgbm.dask.communicator import DaskCommunicator
from arrowgbm.dask.connections import (
    WORKER_LOST_MESSAGE,
    close_connections,
    get_connections,
    open_connections,
)
from arrowgbm.dask.partitions import PartitionStream, assign_partitions
from arrowgbm.dask.validation import list_eval_pairs, validate_fit_arguments
from arrowgbm.estimators.gbm import GBM
from arrowgbm.model.model import load
from arrowgbm.runtime.threads import get_thread_count

PAUSE_TIMEOUT_SECONDS = 30.0
_POLL_INTERVAL_SECONDS = 0.5


def fit[Estimator: GBM](
    estimator: Estimator, frame: dd.DataFrame, y: str | list[str], *, eval_set: Any = None, **arguments: Any
) -> Estimator:
    """Fit `estimator` on the current client's workers and return it. The model equals a local fit's.

    `y` and the other per-row `arguments` of the estimator's `fit` name columns. `eval_set` is a pair of a
    Dask frame and its y, or a list of such pairs.
    """
    frames, targets = zip((frame, y), *list_eval_pairs(eval_set), strict=True)
    validate_fit_arguments(estimator, frames, targets, arguments)
    if isinstance(arguments.get("init_model"), str | os.PathLike):
        arguments["init_model"] = load(arguments["init_model"])  # the workers may not see the client's files
    client = get_client()
    addresses = _list_running_workers(client)[: frame.npartitions]

    fit_id, futures, tables = uuid.uuid4().hex, [], []
    job = _FitJob(fit_id=fit_id, estimator=estimator, targets=targets, arguments=arguments)
    try:
        ids = client.run(_get_worker_id, workers=addresses)
        client.run(open_connections, fit_id, addresses, [*map(ids.get, addresses)], workers=addresses)
        # The jobs start before the partitions load, because an adaptive cluster retires idle workers.
        for rank, address in enumerate(addresses):
            key = f"arrowgbm-fit-{fit_id}-{rank}"
            futures.append(client.submit(job.fit_on_worker, key=key, workers=[address], priority=1))
        assignments = [assign_partitions(client, dask_frame, addresses) for dask_frame in frames]
        tables = [*worker_tables for assignment in assignments for worker_tables in assignment]
        _wait_for_futures(client, tables, addresses, PAUSE_TIMEOUT_SECONDS)
        keys = [[[table.key for table in parts] for parts in assignment] for assignment in assignments]
        client.run(_start_job, fit_id, keys, workers=addresses)
        _wait_for_futures(client, futures, addresses, math.inf)  # a pause does not stop a running task
        attributes = futures[0].result()
    finally:
        client.run(close_connections, fit_id, on_error="ignore")
        client.cancel([*futures, *tables])
    for name in [name for name in vars(estimator) if _is_fitted_attribute(name)]:
        delattr(estimator, name)
    estimator.__dict__.update(attributes)
    return estimator


def _list_running_workers(client: Client) -> list[str]:
    statuses = _get_worker_statuses(client)
    if addresses := sorted(address for address, status in statuses.items() if status == "running"):
        return addresses
    advice = "all are paused or closing" if statuses else "call client.wait_for_workers first"
    raise RuntimeError(f"the Dask cluster has no workers that are running; {advice}")


def _get_worker_statuses(client: Client) -> dict[str, str]:
    workers = client.sync(client.scheduler.identity, n_workers=-1)["workers"]
    return {address: worker["status"] for address, worker in workers.items()}


def _get_worker_id(dask_worker: Worker) -> str:
    return dask_worker.id


def _start_job(fit_id: str, keys: list[list[list[Key]]], dask_worker: Worker) -> None:
    """Send the job its partitions, from `keys[frame][rank]`. As dependencies, all would be loaded at once."""
    connections = get_connections(fit_id, dask_worker)
    connections.start_queue.put([frame_keys[connections.rank] for frame_keys in keys])


def _wait_for_futures(
    client: Client, futures: list[Future], addresses: Sequence[str], pause_timeout: float
) -> None:
    """Wait for `futures`. Raise if one fails, or a worker in `addresses` disconnects or stays paused."""
    pending, last_running = futures, dict.fromkeys(addresses, time.monotonic())
    while pending:
        with suppress(TimeoutError):
            wait(pending[-1], _POLL_INTERVAL_SECONDS)
        if not (pending := [future for future in pending if future.status != "finished"]):
            return
        statuses = _get_worker_statuses(client)
        for address in addresses:
            if address not in statuses:
                raise RuntimeError(WORKER_LOST_MESSAGE)
            if statuses[address] == "running":
                last_running[address] = time.monotonic()
            elif time.monotonic() - last_running[address] > pause_timeout:
                raise RuntimeError(
                    f"the Dask worker {address} has been {statuses[address]} for {pause_timeout:g} seconds, "
                    "so its partitions cannot load. Raise its memory_limit, or add workers"
                )
        for future in pending:
            if future.status in ("error", "cancelled"):
                future.result()


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_")


@dataclass(frozen=True)
class _StopCheck:
    """A callback that raises on every worker if another callback has stopped only some of them."""

    communicator: DaskCommunicator

    def after_training(self, model: Any) -> None:
        self.communicator.allgather(None, "stop")


@dataclass(frozen=True)
class _FitJob:
    fit_id: str
    estimator: GBM
    targets: tuple[Any, ...]
    arguments: dict[str, Any]

    def fit_on_worker(self) -> dict[str, Any]:
        """Wait for this worker's partitions of each frame, and fit. Rank 0 returns the fitted attributes."""
        secede()  # otherwise two concurrent fits could deadlock, each holding one worker's only thread
        connections = get_connections(self.fit_id, get_worker())
        if (keys := connections.start_queue.get()) is None:
            return {}
        communicator = DaskCommunicator(connections)
        tables = [PartitionStream(frame_keys, communicator) for frame_keys in keys]
        (X, y), *eval_sets = zip(tables, self.targets, strict=True)
        estimator = copy.copy(self.estimator)
        n_jobs = get_thread_count(estimator.n_jobs, get_worker().state.nthreads)
        worker_params = {"n_jobs": n_jobs, "verbose": False}
        estimator.__dict__.update(worker_params, _communicator=communicator)
        arguments = dict(self.arguments)
        if (callbacks := arguments.get("callbacks")) and isinstance(callbacks, Sequence):
            arguments["callbacks"] = [_StopCheck(communicator), *callbacks]
        estimator.fit(X, y, eval_set=eval_sets or None, **arguments)

        communicator.verify_checksum(zlib.crc32(estimator.artifact_bytes))
        estimator.resolved_params_ |= {name: getattr(self.estimator, name) for name in worker_params}
        estimator.fit_timing_.update(round_trips=communicator.round_trips, bytes_sent=communicator.bytes_sent)
        fitted = {name: value for name, value in vars(estimator).items() if _is_fitted_attribute(name)}
        return fitted if communicator.rank == 0 else {}
