"""The library-independent description of a model to import."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from arrowgbm.ensemble.output_spec import OutputSpec


@dataclass(frozen=True, kw_only=True)
class SourceModel:
    library: str
    trees: Any  # treelite.Model
    names: Sequence[str] | None
    # Maps each stored threshold to the largest float64 that the library sends left.
    convert_thresholds: Callable[[np.ndarray], np.ndarray]
    # Each categorical column's categories in code order, or None if the model does not record them.
    categories: Mapping[int, Sequence[Any] | None] = field(default_factory=dict)
    null_codes: Mapping[int, int] = field(default_factory=dict)  # by column whose nulls were a category
    # The number of category lists that the model records without their column indices.
    n_unassigned_categories: int = 0
    classes: np.ndarray | None = None
    quantiles: Sequence[float] = ()  # if there are several, each row's predictions are sorted
    threshold: float | None = None  # of a classifier that compares each output with it; see OutputSpec
    # Replaces the raw base scores and the link, for an objective that treelite does not know.
    base_scores: np.ndarray | None = None
    output: OutputSpec | None = None
    tree_weights: np.ndarray | float = 1.0  # those that treelite does not apply
    round_offsets: Sequence[int] | None = None  # None if each round has one tree for each output
    sparse_is_missing: bool = False
    # The source object's own predictions or probabilities for a matrix of numbers and category codes.
    # None for a model file.
    predict: Callable[[np.ndarray], np.ndarray] | None = None
    allows_missing: bool = True  # whether `predict` accepts NaN


def create_import_error(library: str, reason: str) -> ValueError:
    return ValueError(f"cannot import this {library} model: {reason}")


def compute_float64_threshold(limit: np.ndarray) -> np.ndarray:
    """Return the largest float64 whose rounding to float32 is at most `limit`, a float32."""
    with np.errstate(over="ignore"):
        successor = np.nextafter(limit, np.float32(np.inf)).astype(np.float64)
        # Rounding treats infinity as the next power of two.
        midpoint = (limit.astype(np.float64) + np.minimum(successor, 2.0**128)) / 2
        return np.where(midpoint.astype(np.float32) <= limit, midpoint, np.nextafter(midpoint, -np.inf))
