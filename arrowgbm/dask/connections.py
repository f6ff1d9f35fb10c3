"""Persistent Dask comms between the workers of one fit, so that a send needs no round trip."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import numpy as np
from distributed import Worker
from distributed.comm import Comm, connect
from distributed.core import Status
from distributed.protocol import to_serialize

WORKER_LOST_MESSAGE = "a Dask worker was lost during the fit; nothing was changed, so fit again"

# Arrays are not copied and workers may share a process, so neither sender nor receiver may modify one.
type Payload = bytes | np.ndarray


class PeerConnections:
    """Created and closed on the worker's event loop. The training thread calls `send` and `receive`."""

    def __init__(self, fit_id: str, addresses: Sequence[str], rank: int, worker: Worker) -> None:
        self.size, self.rank = len(addresses), rank
        self.start_queue: SimpleQueue[Any] = SimpleQueue()  # receives the job's input, or None on `close`
        self._loop = asyncio.get_running_loop()
        self._receive_queues: list[SimpleQueue[Payload | None]] = [SimpleQueue() for _ in addresses]
        self._send_queues: list[asyncio.Queue[Payload]] = [asyncio.Queue() for _ in addresses]
        self._writers = [
            self._loop.create_task(self._run_write_loop(fit_id, peer, address, worker))
            for peer, address in enumerate(addresses)
            if peer != rank
        ]

    def send(self, rank: int, payload: Payload) -> None:
        self._loop.call_soon_threadsafe(self._send_queues[rank].put_nowait, payload)

    def receive(self, rank: int) -> Payload:
        payload = self._receive_queues[rank].get()
        if payload is None:
            raise RuntimeError(WORKER_LOST_MESSAGE)
        return payload

    def close(self) -> None:
        """Close the connections. If this worker is still training, its next `receive` raises."""
        for writer in self._writers:
            writer.cancel()
        for queue in (self.start_queue, *self._receive_queues):
            queue.put(None)

    async def run_read_loop(self, comm: Comm, sender: int) -> None:
        try:
            while True:
                self._receive_queues[sender].put((await comm.read())["payload"])
        finally:
            self._receive_queues[sender].put(None)

    async def _run_write_loop(self, fit_id: str, rank: int, address: str, worker: Worker) -> None:
        comm = None
        try:
            # Connect on the first send: by then, every worker has registered its handler.
            payload = await self._send_queues[rank].get()
            comm = await connect(address, **worker.connection_args)
            await comm.write({"op": "arrowgbm_connect", "fit_id": fit_id, "sender": self.rank})
            while True:
                await comm.write(
                    {"payload": payload if isinstance(payload, bytes) else to_serialize(payload)}
                )
                payload = await self._send_queues[rank].get()
        except OSError:
            self._receive_queues[rank].put(None)
        finally:
            if comm:
                comm.abort()


# Keyed by (fit_id, worker ID), because workers may share a process.
_connections: dict[tuple[str, str], PeerConnections] = {}


def get_connections(fit_id: str, worker: Worker) -> PeerConnections:
    return _connections[fit_id, worker.id]


def open_connections(fit_id: str, addresses: Sequence[str], ids: Sequence[str], dask_worker: Worker) -> None:
    """A worker finds its rank by ID, because the address that the scheduler knows may not be its own."""

    async def accept_connection(comm: Comm, fit_id: str, sender: int) -> Status:
        with suppress(KeyError, OSError):  # the fit has ended
            await get_connections(fit_id, dask_worker).run_read_loop(comm, sender)
        comm.abort()
        return Status.dont_reply

    rank = ids.index(dask_worker.id)
    _connections[fit_id, dask_worker.id] = PeerConnections(fit_id, addresses, rank, dask_worker)
    dask_worker.handlers["arrowgbm_connect"] = accept_connection


def close_connections(fit_id: str, dask_worker: Worker) -> None:
    if connections := _connections.pop((fit_id, dask_worker.id), None):
        connections.close()
