"""Runs in the interpreter that has onnxruntime, which has no build for Python 3.15. See `peer_process`."""

from time import perf_counter

import numpy as np


def run_session(model: bytes, inputs: dict[str, np.ndarray]) -> tuple[list[np.ndarray], float]:
    """Return the outputs, and the seconds that scoring took."""
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    start = perf_counter()
    return session.run(None, inputs), perf_counter() - start
