"""Global importances: one number per input."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from arrowgbm._kernels.columnar.batch import Batch
from arrowgbm.explain.explainer import Explainer
from arrowgbm.explain.runner import AttributionRunner
from arrowgbm.tables.streams import is_stream


def compute_shap_importances(explainer: Explainer, X: Any, n_jobs: int | None) -> np.ndarray:
    """Return each input's mean absolute SHAP value, summed over outputs, in constant memory."""
    batches: Iterable[Batch] = explainer.reader.read_batches(X)
    total_rows = None
    if not is_stream(X):
        batches = list(batches)
        total_rows = batches[0].n_rows
    runner = AttributionRunner(explainer, explainer.shap_values, n_jobs)
    totals, n_rows = np.zeros(len(explainer.ensemble.schema.names)), 0
    for values in runner.iterate_chunks(batches, total_rows):
        magnitudes = np.abs(values).sum(axis=2)
        magnitudes[0] += totals
        totals = np.cumsum(magnitudes, axis=0)[-1]  # sequential, so the sum is independent of the chunking
        n_rows += len(values)
    if n_rows == 0:
        raise ValueError("importances by method='shap' need at least one row in X")
    return totals / n_rows
