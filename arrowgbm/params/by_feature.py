"""Parameters that refer to input features by index or by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from arrowgbm.tables.schema import Schema


def expand_per_feature(param_name: str, param_value: Any, default: float, schema: Schema) -> np.ndarray:
    """Expand a list, a dict or None to an array with one value per input feature."""
    values = np.full(len(schema.names), default, np.float64)
    if isinstance(param_value, Mapping):
        for key, value in param_value.items():
            values[schema.find_inputs(key, param_name)] = value
    elif param_value is not None:
        if len(param_value) != len(values):
            raise ValueError(
                f"{param_name} has {len(param_value)} entries, but there are {len(values)} features"
            )
        values[:] = list(param_value)
    return values
