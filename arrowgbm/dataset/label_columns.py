"""Finds the columns of X that hold the target."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arrowgbm._kernels.binning.batch_binning import read_numbers
from arrowgbm._kernels.columnar.category_table import TABLE_OFFSET
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.dataset.source import TrainingSource
from arrowgbm.features.numeric import NumericTransform
from arrowgbm.runtime.progress import warn_user
from arrowgbm.tables.categories import categories_to_numpy
from arrowgbm.tables.reader import TableReader, format_names, list_column_names
from arrowgbm.tables.streams import SpooledStream, get_empty_table

_MIN_ROWS = 16  # in fewer rows, a binary feature may equal the target by chance
_SCREENED_ROWS = 16


def find_named_label_columns(stream: Any, label_names: Sequence[str]) -> list[str]:
    """Return those of y's column names that `stream` has too."""
    names = [name for name in label_names if name in list_column_names(get_empty_table(stream))]
    # Any other stream was compared with y before it was read, so these columns are known to differ from y.
    if names and not isinstance(stream, SpooledStream):
        warn_user(f"the column(s) {format_names(names)} of X have the name of y, so they are not features")
    return names


def find_label_inputs(data: Dataset, source: TrainingSource, reader: TableReader) -> list[int]:
    """Return the inputs that equal y, or a column of y, in every row, unless there is no other input."""
    schema, classes = data.metadata.schema, data.metadata.classes
    if data.total_rows < _MIN_ROWS:
        return []
    matches: set[tuple[int, int]] = set()  # (input, column of y)
    targets = np.atleast_2d(data.target.T)
    if classes is not None:
        matches = {(index, 0) for index in data.codes if _equals_classes(data, index, classes)}
        targets = classes.astype(float)[targets] if classes.dtype.kind in "biuf" else targets[:0]
    matches |= {
        (index, column)
        for column, y in enumerate(targets)
        for index in _screen_numbers(data, source, reader, y)
    }
    matches = set.intersection(*data.communicator.allgather(matches))
    if numeric := {match for match in matches if match[0] not in data.codes}:
        for start, batch in source.scan_batches(reader, {index for index, _ in numeric}):
            y = targets[:, start : start + batch.n_rows]
            matches -= {
                (index, column) for index, column in numeric if (batch.get_numbers(index) != y[column]).any()
            }
        matches = set.intersection(*data.communicator.allgather(matches))
    inputs = sorted({index for index, _ in matches if not schema.get_column(index).width})
    return inputs if len(inputs) < len(schema.names) else []


def _equals_classes(data: Dataset, index: int, classes: np.ndarray) -> bool:
    categories = data.metadata.schema.categories[index]
    return (
        categories is not None
        and len(categories) == len(classes)
        and categories_to_numpy(categories).tolist() == classes.tolist()
        and np.array_equal(data.codes[index], data.target.astype(np.int32) + TABLE_OFFSET)
    )


def _screen_numbers(data: Dataset, source: TrainingSource, reader: TableReader, y: np.ndarray) -> list[int]:
    """Return the inputs that agree with `y` in some rows, including those of its rare extremes."""
    extremes = (y.min(initial=np.inf), y.max(initial=-np.inf))
    rows = np.concatenate(
        [
            np.arange(0, len(y), len(y) // _SCREENED_ROWS + 1),
            *(np.flatnonzero(y == value)[:_SCREENED_ROWS] for value in extremes),
        ]
    )
    rows = np.unique(rows)
    values = y[rows]
    features = [
        feature
        for feature in (*data.metadata.features, *data.metadata.sparse_features)
        if isinstance(feature.transform, NumericTransform) and feature.n_bins > 2
    ]
    if source.is_stream:  # its bins stand in for its values, which would cost a scan
        return [
            feature.transform.source
            for feature in features
            if (data.bins[feature][rows] == np.asarray(feature.edges).searchsorted(values) + 1).all()
        ]
    [(_, batch)] = source.scan_batches(reader, ())
    inputs = np.array([feature.transform.source for feature in features], np.intp)
    sample = np.empty((len(inputs), len(rows)))
    read_numbers(batch.take(rows), inputs, sample, 0)
    return inputs[(sample == values).all(axis=1)].tolist()
