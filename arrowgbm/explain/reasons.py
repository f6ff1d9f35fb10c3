"""Reason codes: the inputs with the largest SHAP values in each row, with the values that the row holds."""

from typing import Any, Literal

import numpy as np
import pyarrow as pa
lazy import polars as pl

from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.explain.inputs import InputTable, format_series
from arrowgbm.params.declaration import integer, one_of

type Direction = Literal["both", "positive", "negative"]
_MAGNITUDES = {"both": np.abs, "positive": np.positive, "negative": np.negative}


class ReasonCodes:
    """Collects the reasons of one table's rows, chunk by chunk. A classifier explains its predicted class."""

    def __init__(
        self, ensemble: Ensemble, expected_value: np.ndarray, top_k: int, direction: Direction
    ) -> None:
        integer(1).check("top_k", top_k)
        one_of(*_MAGNITUDES).check("direction", direction)
        self._ensemble, self._expected_value, self._direction = ensemble, expected_value, direction
        self._top_k = min(int(top_k), len(ensemble.schema.names))
        self._selects_class = ensemble.output.classes is not None and ensemble.n_outputs > 1
        self._chunks = [self._select_reasons(np.empty((0, len(ensemble.schema.names), ensemble.n_outputs)))]

    def add_chunk(self, values: np.ndarray) -> None:
        self._chunks.append(self._select_reasons(values))

    def create_columns(self, table: InputTable) -> list[tuple[str, Any]]:
        """Return `reason_i`, `value_i` and `shap_i` for each rank. They are null where no reason is left."""
        classes, inputs, values = map(np.concatenate, zip(*self._chunks, strict=True))
        ensemble, columns, suffixes = self._ensemble, [], [""]
        if self._selects_class:
            columns.append(("class", pa.array(ensemble.output_labels).take(classes)))
        elif ensemble.n_outputs > 1:
            suffixes = [f":{label}" for label in ensemble.output_labels]
        names, texts = pa.array(ensemble.schema.names, pa.large_string()), _gather_texts(table, inputs)
        for output, suffix in enumerate(suffixes):
            for rank in range(self._top_k):
                is_null = inputs[:, rank, output] < 0
                reasons = names.take(pa.array(inputs[:, rank, output], mask=is_null))
                columns += [
                    (f"reason_{rank + 1}{suffix}", reasons),
                    (f"value_{rank + 1}{suffix}", texts[rank * len(suffixes) + output]),
                    (f"shap_{rank + 1}{suffix}", pa.array(values[:, rank, output], mask=is_null)),
                ]
        return columns

    def _select_reasons(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's top output, and its (top_k, n_outputs) inputs, or -1, and their values."""
        classes = (self._expected_value + values.sum(axis=1)).argmax(axis=1)
        if self._selects_class:
            values = np.take_along_axis(values, classes[:, None, None], axis=2)
        magnitudes = _MAGNITUDES[self._direction](values)
        inputs = np.argsort(-magnitudes, axis=1, kind="stable")[:, : self._top_k]
        is_reason = np.take_along_axis(magnitudes, inputs, axis=1) > 0
        return classes, np.where(is_reason, inputs, -1), np.take_along_axis(values, inputs, axis=1)


def _gather_texts(table: InputTable, inputs: np.ndarray) -> list[pa.Array]:
    """Return the text of each row's selected inputs, by rank and output. Each input is converted once."""
    flat, width = inputs.ravel(), inputs.shape[1] * inputs.shape[2]
    order = np.argsort(flat, kind="stable")
    selected, starts = np.unique(flat[order], return_index=True)
    parts = [
        format_series(table.get_series(index).gather(cells // width))
        if index >= 0
        else _create_nulls(len(cells))
        for index, cells in zip(selected.tolist(), np.split(order, starts)[1:], strict=True)
    ]
    texts, positions = pl.concat([_create_nulls(0), *parts]), np.argsort(order)
    return [texts.gather(positions[column::width]).to_arrow() for column in range(width)]


def _create_nulls(length: int) -> pl.Series:
    return pl.repeat(None, length, dtype=pl.String, eager=True)
