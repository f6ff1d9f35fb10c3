"""The distribution of a model's inputs in training, which `check` compares new rows with."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from arrowgbm.ensemble.tree_arrays import counts_to_offsets
from arrowgbm.features.transform import validate_array
from arrowgbm.runtime.validation import require
from arrowgbm.tables.parsing import parse_strings
from arrowgbm.tables.schema import Column, Schema

MAX_PROFILE_EDGES = 20


@dataclass(frozen=True, eq=False)
class TrainingProfile:
    """A histogram of each input of the columns that the model uses.

    An input with k edges has k + 1 bins; bin b holds edges[b - 1] < x <= edges[b]. For a categorical input,
    x is the index in its `categories` and the edges are 0 to k - 1, so its k most frequent categories have a
    bin each. Its last bin has all other categories that the profile or the schema lists.
    """

    n_rows: int
    inputs: np.ndarray  # int32 (n_inputs,): ascending indices into the schema's inputs
    null_counts: np.ndarray  # int64 (n_inputs,). Rows that are neither null nor in a bin count as unseen
    ranges: np.ndarray  # float64 (n_inputs, 2): minimum and maximum, rounded outward; NaN for categories
    n_edges: np.ndarray  # int64 (n_inputs,)
    edges: np.ndarray  # float64 (sum of n_edges,)
    bin_counts: np.ndarray  # int64 (sum of n_edges + n_inputs,)
    categories: tuple[pa.Array, ...] = ()  # by categorical input: values, so that recoding cannot affect them

    @cached_property
    def edge_offsets(self) -> np.ndarray:
        return counts_to_offsets(self.n_edges)

    def validate(self, schema: Schema) -> None:
        validate_array(self.inputs, "profile.inputs", np.int32)
        validate_array(self.ranges, "profile.ranges", np.float64, 2)
        validate_array(self.edges, "profile.edges", np.float64)
        for name in ("null_counts", "n_edges", "bin_counts"):
            validate_array(counts := getattr(self, name), f"profile.{name}", np.int64)
            require((counts >= 0).all(), f"profile.{name} has a negative count")
        inputs = self.inputs.tolist()
        require(
            0 < self.n_rows < 2**63
            and self.ranges.shape == (len(inputs), 2)
            and len(self.null_counts) == len(self.n_edges) == len(inputs)
            and (self.n_edges <= MAX_PROFILE_EDGES).all()
            and len(self.edges) == self.n_edges.sum() == len(self.bin_counts) - len(inputs),
            "the profile's arrays differ in length",
        )
        is_valid = inputs == sorted({*inputs}) and all(0 <= index < len(schema.kinds) for index in inputs)
        require(is_valid, "profile.inputs are not ascending inputs of the schema")
        types = [values.type for index in inputs if (values := schema.categories[index]) is not None]
        require([values.type for values in self.categories] == types, "profile.categories has other types")


def find_null_markers(column: Column) -> np.ndarray:
    """Return the codes of the categories that count as null: those such as "N/A", in a column of numbers."""
    if column.text_format is None:
        return np.empty(0, np.intp)
    values, is_invalid = parse_strings(column.categories, column.text_format)
    return np.flatnonzero(np.isnan(values) & ~is_invalid)
