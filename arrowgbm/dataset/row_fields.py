"""Converts the per-row arguments, once they are read, to the fields of a `Dataset`."""

import math
from typing import Any

import numpy as np

from arrowgbm.dataset.classes import encode_classes
from arrowgbm.dataset.source import TrainingSource
from arrowgbm.runtime.communicator import Communicator
from arrowgbm.runtime.memory import check_memory_limit
from arrowgbm.tables.row_arguments import ARGUMENT_SPECS
from arrowgbm.tables.schema import MAX_OUTPUTS, Schema
from arrowgbm.tables.text_times import convert_text_times


def create_row_fields(
    source: TrainingSource, schema: Schema, known_classes: np.ndarray | None, communicator: Communicator
) -> tuple[dict[str, Any], np.ndarray | None]:
    """Return the fields by name, and the classes."""
    n_rows, first_row, numeric = source.n_input_rows, source.first_input_row, source.numeric_arguments
    values = {name: argument.finalize(n_rows, first_row) for name, argument in numeric.items()}
    if (weight := values.get("sample_weight")) is not None:
        numeric["sample_weight"].validate_rows(weight < 0, first_row, "not be negative", weight)
    selection = classes = None
    if source.total_rows < source.total_input_rows:
        selection = np.flatnonzero(values["sample_weight"])
        values = {name: array[selection] for name, array in values.items()}
    if (exposures := values.get("factor_exposures")) is not None and exposures.ndim == 1:
        values["factor_exposures"] = exposures[:, None]
    for name, argument in source.categorical_arguments.items():
        codes, labels = argument.finalize(n_rows, first_row, selection, communicator)
        values[name] = codes
        if name == "y":
            codes, classes = encode_classes(argument, codes, labels, known_classes, source.is_eval_set)
            values[name] = codes.astype(np.uint8) if len(classes) < 256 else codes
        elif ARGUMENT_SPECS[name].kind == "temporal":
            if labels.dtype.kind not in "biuf":
                formats = (item.text_format for item in schema.columns if item.name in argument.column_names)
                labels = convert_text_times(labels, next(formats, None), argument.argument_name)
            values[name] = labels[codes]
    if not source.is_eval_set:
        _check_output_count(values["y"], classes)
    fields: dict[str, Any] = {ARGUMENT_SPECS[name].dataset_field: array for name, array in values.items()}
    if selection is not None:
        fields["input_rows"] = first_row + selection
    if "y" in numeric and numeric["y"].value_names:
        fields["target_names"] = numeric["y"].value_names
    return fields, classes


def _check_output_count(target: np.ndarray, classes: np.ndarray | None) -> None:
    """Each output has a float64 score, a gradient and a hessian for every row."""
    count, unit = (math.prod(target.shape[1:]), "columns") if classes is None else (len(classes), "classes")
    if count > MAX_OUTPUTS:
        raise ValueError(f"y has {count:,} {unit}, but the limit is {MAX_OUTPUTS:,}")
    if count > 2:
        description = f"the scores and gradients of {len(target):,} rows for y's {count:,} {unit}"
        check_memory_limit(description, 16 * len(target) * count, 0, f"Use fewer rows or {unit}.")
