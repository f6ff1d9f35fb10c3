"""A column's effect against its value: each row's SHAP value, or the partial dependence."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter, DateFormatter

from arrowgbm.explain.explanation import MISSING_LABEL, create_explanation
from arrowgbm.explain.inputs import format_series, read_numbers
from arrowgbm.explain.methods import ExplainMixin
from arrowgbm.plot.style import (
    MAX_LABEL_LENGTH,
    NEGATIVE_COLOR,
    NEUTRAL_COLOR,
    POSITIVE_COLOR,
    TOP_LEGEND,
    ensure_axes,
    find_label,
    format_axis_title,
    format_label,
    format_value,
)
from arrowgbm.tables.schema import Schema

MAX_CATEGORIES = 20
MAX_CURVES = 10


def dependence(
    model: ExplainMixin,
    X: Any,
    feature: str | int,
    *,
    color: str | int | None = None,
    output: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each row's SHAP value for `feature` against its value, coloured by the numeric column `color`.

    `output` selects a class or a named output, for a model with several.
    """
    schema = model._predictor.ensemble.schema
    index = schema.find_input(feature, "feature")
    color_index = None if color is None else schema.find_input(color, "color")
    if color_index is not None and schema.kinds[color_index] != "number":
        raise ValueError(f"color must be a column of numbers, and {schema.names[color_index]!r} is not")
    explanation = create_explanation(*model._get_explainer(None), X)
    output_index = find_label(explanation.ensemble.output_labels, output)
    shap_values = explanation.values[:, index, output_index]
    style: dict[str, Any] = {"s": 10, "linewidths": 0, "alpha": 0.7, "rasterized": len(shap_values) > 5000}
    ax = ensure_axes(ax, 4.5)
    ax.axhline(0, color=NEUTRAL_COLOR, linewidth=0.6, zorder=0)
    if schema.kinds[index] == "category":
        x = _layout_category_axis(ax, explanation.get_labels(index), shap_values)
    else:
        x = _layout_numeric_axis(ax, schema.kinds[index], explanation.get_numbers(index), shap_values)
    if color_index is None:
        ax.scatter(x, shap_values, color=NEGATIVE_COLOR, **style)
    else:
        color_values = explanation.get_numbers(color_index)
        finite_values = color_values[np.isfinite(color_values)]
        low, high = np.percentile(finite_values, [2, 98]) if len(finite_values) else (0, 1)
        colormap = plt.get_cmap("viridis").with_extremes(bad=NEUTRAL_COLOR)
        points = ax.scatter(
            x, shap_values, c=color_values, cmap=colormap, vmin=low, vmax=high, plotnonfinite=True, **style
        )
        ax.figure.colorbar(points, ax=ax, label=format_label(schema.names[color_index]))
    ax.set_xlabel(_format_input_title(schema, index))
    ax.set_ylabel(format_axis_title("SHAP value", explanation.ensemble, output_index))
    return ax


def partial_dependence(
    model: ExplainMixin,
    X: Any,
    column: str | int,
    *,
    output: Any = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Plot `model.partial_dependence(X, column, **options)`: a curve or, for categories, a point each.

    `output` selects a class or a named output. By default, all are drawn but a binary model's first class.
    """
    ensemble, frame = model._predictor.ensemble, model.partial_dependence(X, column, **options)
    schema, classes = ensemble.schema, ensemble.output.classes
    index = schema.find_input(column, "column")
    grid, *curves = frame.get_columns()
    labels = ensemble.output_labels if classes is None or len(classes) != len(curves) else classes.tolist()
    if ensemble.output.distribution is not None:
        labels, output = [curve.name for curve in curves], output or curves[0].name
    if output is not None or len(curves) > MAX_CURVES:
        curves = [curves[find_label(labels, output)]]
    elif classes is not None and len(classes) == 2:
        curves = curves[-1:]
    ax, is_category = ensure_axes(ax, 4.5), schema.kinds[index] == "category"
    if is_category:
        order = np.argsort(curves[0].to_numpy(), kind="stable")
        _set_category_ticks(ax, format_series(grid).fill_null(MISSING_LABEL).gather(order).to_list())
        x, is_missing = np.arange(len(grid)), np.zeros(len(grid), bool)
        ax.grid(axis="x", color="#e5e5e5")
        ax.set_xlim(-0.5, len(grid) - 0.5)
    else:
        x = _convert_to_axis(ax, schema.kinds[index], read_numbers(schema.get_column(index), grid))
        order = np.argsort(x, kind="stable")
        x, is_missing = x[order], np.isnan(x[order])
    for position, curve in enumerate(curves):
        y, color = curve.to_numpy()[order], f"C{position}" if len(curves) > 1 else NEGATIVE_COLOR
        label = format_label(curve.name.partition("_")[2], 28)
        ax.plot(x, y, "o" if is_category else ".-", color=color, label=label)
        for value in y[is_missing]:
            ax.axhline(value, color=color, linestyle=":")
    handles = [line for line in ax.lines if line.get_linestyle() != ":"] if len(curves) > 1 else []
    if is_missing.any():
        handles += ax.plot([], color=NEUTRAL_COLOR, linestyle=":", label=MISSING_LABEL)
    if handles:
        ax.legend(handles=handles, **TOP_LEGEND)
    title = format_label(curves[0].name) if len(curves) == 1 else curves[0].name.partition("_")[0]
    ax.set(xlabel=_format_input_title(schema, index), ylabel=f"mean {title}")
    return ax


def _format_input_title(schema: Schema, index: int) -> str:
    unit = " (seconds)" if schema.kinds[index] == "duration" else ""
    return format_label(schema.names[index], 2 * MAX_LABEL_LENGTH) + unit


def _layout_numeric_axis(ax: Axes, kind: str, x: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the x coordinates of a numeric feature, and draw its non-finite rows on the axes' edges."""
    for name, marker, edge_x, rows in [
        ("missing", "x", 0, np.isnan(x)),
        ("-inf", "<", 0, np.isneginf(x)),
        ("inf", ">", 1, np.isposinf(x)),
    ]:
        if rows.any():
            edge_style: dict[str, Any] = {"transform": ax.get_yaxis_transform(), "clip_on": False}
            y = values[rows]
            ax.plot(np.full(len(y), edge_x), y, marker, color=POSITIVE_COLOR, label=name, **edge_style)
            ax.legend(**TOP_LEGEND)
    return _convert_to_axis(ax, kind, x)


def _convert_to_axis(ax: Axes, kind: str, x: np.ndarray) -> np.ndarray:
    if kind not in ("instant", "time"):
        return x
    ax.xaxis_date()
    date_formatter = ConciseDateFormatter(ax.xaxis.get_major_locator())
    ax.xaxis.set_major_formatter(date_formatter if kind == "instant" else DateFormatter("%H:%M"))
    return x / 86_400


def _layout_category_axis(ax: Axes, labels: np.ndarray, shap_values: np.ndarray) -> np.ndarray:
    """Return jittered x coordinates: a tick per frequent category, by mean SHAP value, and one for others."""
    distinct, inverse, counts = np.unique(labels, return_inverse=True, return_counts=True)
    frequent = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
    frequent = frequent[np.argsort((np.bincount(inverse, shap_values) / counts)[frequent])]
    position, n_others = np.full(len(counts), len(frequent)), len(counts) - len(frequent)
    position[frequent] = range(len(frequent))
    _set_category_ticks(ax, [*distinct[frequent], *[f"{n_others} others"] * (n_others > 0)])
    return position[inverse] + np.random.default_rng(0).uniform(-0.25, 0.25, len(inverse))


def _set_category_ticks(ax: Axes, categories: list[str]) -> None:
    labels = [*map(format_value, categories)]
    is_crowded = len(labels) * max(map(len, labels), default=0) > 70
    rotation_style: dict[str, Any] = {"rotation": 40, "ha": "right"} if is_crowded else {}
    ax.set_xticks(range(len(labels)), labels, rotation_mode="anchor", **rotation_style)
