"""SHAP values together with the inputs that they explain, for plots."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import polars as pl
lazy import shap

from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.explain.explainer import Explainer
from arrowgbm.explain.inputs import InputTable, format_series
from arrowgbm.explain.runner import AttributionRunner
from arrowgbm.tables.streams import iterate_batches

MISSING_LABEL = "missing"
_NUMERIC_KINDS = {"number", "duration", "missing"}


@dataclass(frozen=True)
class Explanation:
    ensemble: Ensemble
    expected_value: np.ndarray  # (n_outputs,)
    values: np.ndarray  # (n_rows, n_inputs, n_outputs)
    tables: Sequence[InputTable]  # the rows; a single explained row is `row` of the only table
    row: int | None = None

    def get_numbers(self, index: int) -> np.ndarray:
        """Return a non-categorical input as numbers or seconds, with NaN for missing values."""
        return np.concatenate([table.get_numbers(index)[self._rows] for table in self.tables])

    def get_labels(self, index: int) -> np.ndarray:
        """Return an input as text, in an object array."""
        parts = [format_series(table.get_series(index)[self._rows]) for table in self.tables]
        return pl.concat(parts).fill_null(MISSING_LABEL).to_numpy()

    def to_shap(self) -> Any:
        schema, has_one_output = self.ensemble.schema, self.ensemble.n_outputs == 1
        expected = np.tile(self.expected_value, (len(self.values), 1))
        data, shown = [], []  # shap treats a column as categorical if its first value is text
        for index, kind in enumerate(schema.kinds):
            shown.append(self.get_numbers(index) if kind in _NUMERIC_KINDS else self.get_labels(index))
            if kind == "category":
                data.append(_quote_numbers(shown[-1]))
            else:
                data.append(shown[-1] if kind in _NUMERIC_KINDS else self.get_numbers(index))
        return shap.Explanation(
            self.values[..., 0] if has_one_output else self.values,
            base_values=expected[:, 0] if has_one_output else expected,
            data=np.column_stack(data),
            display_data=None if {*schema.kinds} <= _NUMERIC_KINDS else np.column_stack(shown),
            feature_names=list(schema.names),
            output_names=None if has_one_output else [*map(str, self.ensemble.output_labels)],
        )

    @property
    def _rows(self) -> slice:
        return slice(None) if self.row is None else slice(self.row, self.row + 1)


def create_explanation(
    explainer: Explainer, n_jobs: int | None, X: Any, background: Any = None, row: int | None = None
) -> Explanation:
    """Explain every row of X, or only `row` of an in-memory X."""
    schema, attribution = explainer.ensemble.schema, explainer.select_shap_attribution(background, n_jobs)
    runner = AttributionRunner(explainer, attribution, n_jobs)
    tables = list(iterate_batches(X, [column.name for column in schema.columns] if schema.named else None))
    batches = [*map(explainer.reader.read_batch, tables)]
    if row is not None:
        batches = [batches[0].take(np.array([row], np.int64))]
    runner.check_memory(sum(batch.n_rows for batch in batches))
    inputs = [InputTable(table, schema) for table in tables]
    return Explanation(
        explainer.ensemble, attribution.expected_value, runner.explain_batches(batches), inputs, row
    )


def _quote_numbers(labels: np.ndarray) -> np.ndarray:
    """shap's beeswarm colors a column from low to high if its labels convert to numbers, as postcodes do."""
    quoted = {label: repr(label) if _is_number(label) else label for label in {*labels}}
    return np.array([*map(quoted.get, labels)], object)


def _is_number(label: str) -> bool:
    try:
        float(label)
    except ValueError:
        return False
    return True
