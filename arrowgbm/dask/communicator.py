"""Collective operations among the Dask workers of one fit."""

import pickle
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from arrowgbm.dask.connections import Payload, PeerConnections
from arrowgbm.runtime.communicator import Communicator

_OUT_OF_SYNC_MESSAGE = (
    "the Dask workers are out of sync; callbacks must return the same value on every worker"
)
_MIN_REDUCE_SCATTER_BYTES = 1 << 16


class DaskCommunicator(Communicator):
    def __init__(self, connections: PeerConnections) -> None:
        self._connections = connections
        self.size, self.rank = connections.size, connections.rank
        self.round_trips = 0
        self.bytes_sent = 0

    def allgather[T](self, value: T, tag: str = "gather") -> list[T]:
        """Return every worker's `value` in rank order. Raise RuntimeError if their `tag`s differ."""
        received = self._exchange_payloads([pickle.dumps((tag, value), pickle.HIGHEST_PROTOCOL)] * self.size)
        messages = [
            (tag, value) if rank == self.rank else pickle.loads(payload)
            for rank, payload in enumerate(received)
        ]
        if any(peer_tag != tag for peer_tag, _ in messages):
            raise RuntimeError(_OUT_OF_SYNC_MESSAGE)
        return [value for _, value in messages]

    def allreduce_sum(self, values: np.ndarray) -> np.ndarray:
        if values.nbytes < _MIN_REDUCE_SCATTER_BYTES or self.size == 1:
            return reduce(np.add, self.allgather(values, "sum"))
        local = values.flatten()
        if self.size == 2:
            return np.add(*self._exchange_payloads([local, local])).reshape(values.shape)
        # Reduce-scatter, then allgather: the bytes sent per worker do not grow with the worker count.
        slice_sum = reduce(np.add, self._exchange_payloads(np.array_split(local, self.size)))
        return np.concatenate(self._exchange_payloads([slice_sum] * self.size)).reshape(values.shape)

    def verify_checksum(self, checksum: int) -> None:
        """Raise RuntimeError on every worker unless all have finished with the same model `checksum`."""
        self.allgather(None, f"finish {checksum}")

    def _exchange_payloads(self, payloads: Sequence[Payload]) -> list[Any]:
        """Send `payloads[rank]` to each peer, and return the payloads received, in rank order."""
        self.round_trips += 1
        for rank, payload in enumerate(payloads):
            if rank != self.rank:
                self.bytes_sent += len(payload) if isinstance(payload, bytes) else payload.nbytes
                self._connections.send(rank, payload)
        local = payloads[self.rank]
        received = [
            local if rank == self.rank else self._connections.receive(rank) for rank in range(self.size)
        ]
        if any(isinstance(payload, bytes) != isinstance(local, bytes) for payload in received):
            raise RuntimeError(_OUT_OF_SYNC_MESSAGE)
        return received
