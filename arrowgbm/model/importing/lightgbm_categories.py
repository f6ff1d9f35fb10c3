"""Finds the columns that a LightGBM model's `pandas_categorical` lists belong to.

The model records each pandas category column's categories, in column order, but not the column's index. Such
a column need not be a categorical feature: an ordered or undeclared one is a numeric feature of its codes.
Nor need a categorical feature have a list: it may have held plain integers.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np


def assign_categories(
    feature_infos: Sequence[str], declared: Sequence[int], category_lists: list[list[Any]]
) -> tuple[dict[int, Any], int]:
    """Return the categories by column index, None if unknown, and the number of lists left unassigned."""
    categorical = sorted(
        {*declared, *(index for index, info in enumerate(feature_infos) if info[0] not in "[n")}
    )
    columns = _find_columns(category_lists, np.array([*map(_count_codes, feature_infos)]), categorical)
    if columns is None:
        return dict.fromkeys(categorical), len(category_lists)
    return dict.fromkeys(categorical) | dict(zip(columns, category_lists, strict=True)), 0


def _count_codes(feature_info: str) -> float:
    """Return a feature's largest training value + 1: 0 if it is unused, infinity if it cannot be codes."""
    if feature_info == "none":
        return 0
    values = [float(value) for value in feature_info.strip("[]").split(":")]
    is_codes = feature_info[0] != "[" or all(value >= 0 and value.is_integer() for value in values)
    return max(values) + 1 if is_codes else np.inf


def _find_columns(
    category_lists: list[list[Any]], code_counts: np.ndarray, categorical: list[int]
) -> list[int] | None:
    """Return each list's column, or None if the model does not determine them."""
    if not category_lists:
        return []
    # The fraction of a list that a column's codes span, or -inf if they exceed it.
    sizes = np.array([[len(values)] for values in category_lists])
    coverage = np.where(code_counts <= sizes, code_counts / sizes.clip(1), -np.inf)
    # The highest total coverage of any assignment that gives list i to column j.
    totals = coverage + _sum_best_prefixes(coverage) + _sum_best_prefixes(coverage[::-1, ::-1])[::-1, ::-1]
    if (np.isfinite(totals).sum(axis=1) == 1).all():
        return totals.argmax(axis=1).tolist()
    if len(category_lists) != len(categorical):
        return None
    default_cells = np.arange(len(categorical)), categorical
    default_total = coverage[default_cells].sum()
    totals[default_cells] = -np.inf
    for values, alternative_total in zip(category_lists, totals.max(axis=1), strict=True):
        # A tie is ambiguous only for numbers: text on the wrong column fails to score, with a type error.
        is_text = any(isinstance(value, str) for value in values)
        is_contested = alternative_total > default_total + (1e-9 if is_text else -1e-9)
        if is_contested and values != [*range(len(values))]:
            return None
    return categorical if np.isfinite(default_total) else None


def _sum_best_prefixes(coverage: np.ndarray) -> np.ndarray:
    """Return at [i, j] the highest total coverage of the lists before i, in order, on columns before j."""
    totals = np.zeros_like(coverage)
    for index in range(1, len(coverage)):
        totals[index] = np.append(
            -np.inf, np.maximum.accumulate(totals[index - 1] + coverage[index - 1])[:-1]
        )
    return totals
