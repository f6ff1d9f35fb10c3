"""Bar charts of attributions: over all rows, and of one row."""

from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from arrowgbm.ensemble.links import apply_inverse_link
from arrowgbm.explain.explanation import MISSING_LABEL, Explanation, create_explanation
from arrowgbm.explain.methods import ExplainMixin
from arrowgbm.params.declaration import integer
from arrowgbm.plot.style import (
    NEGATIVE_COLOR,
    NEUTRAL_COLOR,
    POSITIVE_COLOR,
    TOP_LEGEND,
    find_label,
    format_axis_title,
    format_label,
    format_number,
    format_value,
    prepare_bar_axes,
)
from arrowgbm.prediction.predictor import Predictor
from arrowgbm.tables.offsets import select_offset
from arrowgbm.tables.reader import list_column_names
from arrowgbm.tables.streams import iterate_batches

IMPORTANCE_TITLES = {"shap": "mean |SHAP value|", "gain": "total gain", "split": "number of splits"}


def importances(
    model: ExplainMixin,
    X: Any = None,
    *,
    method: str | None = None,
    max_features: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """Plot the largest feature importances. `method` defaults to "shap" with X, and "gain" without."""
    integer(1).check("max_features", max_features)
    method = method or ("gain" if X is None else "shap")
    names, values = zip(*model.feature_importances(X, method=method)[:max_features], strict=True)
    ax = prepare_bar_axes(ax, [format_label(name) for name in names])
    bars = ax.barh(range(len(names)), values, color=NEGATIVE_COLOR)
    ax.bar_label(bars, [format_number(value) for value in values], padding=3, fontsize="small")
    ax.margins(x=0.12)
    ax.set_xlabel(IMPORTANCE_TITLES[method])
    return ax


def waterfall(
    model: ExplainMixin,
    X: Any,
    row: int = 0,
    *,
    output: Any = None,
    scale: Literal["raw", "probability", "prediction"] = "raw",
    offset: Any = None,
    exposure: Any = None,
    background: Any = None,
    max_features: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Plot the cumulative SHAP values of one row of X, from the expected value to its score.

    `output` selects a class or a named output; the default is the class with the highest score, or a
    distribution's location. An offset or exposure has the first bar. With `scale` "probability" or
    "prediction", each running total passes through the link, so a bar's length depends on those above it.
    """
    integer(1).check("max_features", max_features)
    explainer, n_jobs = model._get_explainer(None)
    ensemble, spec = explainer.ensemble, explainer.ensemble.output
    scales = ("raw", "probability" if spec.has_probabilities else "prediction")
    if scale not in (*scales, "prediction"):
        raise ValueError(f"scale must be {' or '.join(map(repr, scales))} for this model, not {scale!r}")
    table, table_row, row_offset = _find_row(explainer.predictor, X, row, select_offset(offset, exposure))
    explanation = create_explanation(explainer, n_jobs, table, background, table_row)
    values, labels, steps = explanation.values[0], [], [explanation.expected_value]
    if row_offset is not None:
        is_exposure = exposure is not None or (offset is None and spec.offset_is_exposure)
        labels.append(f"exposure = {np.exp(row_offset[0]):.5g}" if is_exposure else "offset")
        steps.append(np.pad(row_offset, (0, ensemble.n_outputs - len(row_offset))))  # 0 for a dispersion
    if output is None and spec.classes is not None:
        output_index = int((sum(steps) + values.sum(axis=0)).argmax())
    elif output is None and spec.has_dispersion:
        output_index = 0
    else:
        output_index = find_label(ensemble.output_labels, output)
    order = np.argsort(-np.abs(values[:, output_index]), kind="stable")
    top, remaining = np.split(order, [max_features if len(order) > max_features + 1 else len(order)])
    labels += [_format_input(explanation, index) for index in top]
    steps += [*values[top]]
    if len(remaining):
        labels.append(f"{len(remaining)} other features")
        steps.append(values[remaining].sum(axis=0))
    totals = np.cumsum(steps, axis=0).T
    totals = totals if scale == "raw" else apply_inverse_link(spec.link, totals)
    is_probability = scale != "raw" and spec.has_probabilities
    ax = prepare_bar_axes(ax, labels)
    _draw_steps(ax, totals[output_index], is_probability)
    if is_probability:
        ax.set_xlabel(f"probability of {format_label(ensemble.output_labels[output_index])}")
    elif scale != "raw" and spec.distribution and spec.names:  # a parameter, which `predict` need not return
        ax.set_xlabel(spec.names[output_index])
    else:
        ax.set_xlabel(format_axis_title("raw score" if scale == "raw" else scale, ensemble, output_index))
    return ax


def _draw_steps(ax: Axes, totals: np.ndarray, is_probability: bool) -> None:
    def format_total(value: float, sign: str = "") -> str:
        return f"{format_number(100 * value, sign)}%" if is_probability else format_number(value, sign)

    steps, rows = np.diff(totals), np.arange(len(totals) - 1)
    colors = np.where(steps > 0, POSITIVE_COLOR, NEGATIVE_COLOR).tolist()
    bars = ax.barh(rows, steps, left=totals[:-1], color=colors)
    label_box = {"facecolor": ax.get_facecolor(), "linewidth": 0, "pad": 1}
    ax.bar_label(
        bars, [format_total(step, "+") for step in steps], padding=3, fontsize="small", bbox=label_box
    )
    ax.vlines(totals[1:-1], rows[:-1] - 0.4, rows[1:] + 0.4, color=NEUTRAL_COLOR, linewidth=0.6)
    reference_lines = [
        ax.axvline(x, color=NEUTRAL_COLOR, linestyle=linestyle, zorder=0)
        for x, linestyle in [(totals[0], ":"), (totals[-1], "--")]
    ]
    legend = [f"expected value {format_total(totals[0])}", f"this row {format_total(totals[-1])}"]
    ax.legend(reference_lines, legend, **TOP_LEGEND)
    ax.use_sticky_edges = False
    ax.margins(x=0.2)
    ax.locator_params(axis="x", nbins=5)
    if is_probability:  # the margins may extend beyond 0 and 1
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        low, high = ax.get_xlim()
        ax.set_xticks([tick for tick in ax.get_xticks() if max(low, 0) <= round(tick, 9) <= min(high, 1)])


def _find_row(predictor: Predictor, X: Any, row: int, offset: Any) -> tuple[Any, int, np.ndarray | None]:
    """Return the in-memory table that holds `row`, its index there, and its offset if one is available."""
    start, offsets, remembered = 0, None, predictor.ensemble.output.offset_columns
    for table in iterate_batches(X):
        has_offset = offset is not None or (remembered and {*remembered} <= {*list_column_names(table)})
        if has_offset and offsets is None and (offsets := predictor.open_offsets(offset)):
            offsets.validate_row_order(X)
        n_rows = predictor.reader.read_batch(table).n_rows
        values = offsets.read_next(table, n_rows) if offsets else None
        if 0 <= row - start < n_rows:
            return table, row - start, None if values is None else values[row - start]
        start += n_rows
    raise IndexError(f"row must be at least 0 and below {start}, the number of rows in X, not {row}")


def _format_input(explanation: Explanation, index: int) -> str:
    schema, [label] = explanation.ensemble.schema, explanation.get_labels(index)
    kind, name = schema.kinds[index], format_label(schema.names[index])
    if kind not in ("number", "duration") or label in (MISSING_LABEL, "true", "false"):
        return f"{name} = {format_value(label)}"
    [number] = explanation.get_numbers(index)
    return f"{name} = {f'{number:,.10g} s' if kind == 'duration' else format_value(number)}"
