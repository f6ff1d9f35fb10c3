import threading

import numpy as np
import pytest

from arrowgbm.runtime.communicator import Communicator


class ThreadCommunicator(Communicator):
    def __init__(self, rank, slots, barrier):
        self.rank, self.size, self._slots, self._barrier = rank, len(slots), slots, barrier

    def allgather(self, value):
        self._slots[self.rank] = value.copy() if isinstance(value, np.ndarray) else value
        self._barrier.wait(60)
        values = list(self._slots)
        self._barrier.wait(60)
        return values

    def allreduce_sum(self, values):
        return np.sum(self.allgather(np.asarray(values)), axis=0)


@pytest.fixture
def communicators():
    """Three connected workers, each to be run on its own thread."""
    slots, barrier = [None] * 3, threading.Barrier(3)
    return [ThreadCommunicator(rank, slots, barrier) for rank in range(3)]
