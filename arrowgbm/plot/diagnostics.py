"""How well a model fits: learning curves and calibration."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from arrowgbm.estimators.scoring import (
    collect_stream,
    read_class_labels,
    read_row_argument,
    read_sample_weight,
)
from arrowgbm.evaluation import calibration_table
from arrowgbm.model.methods import ModelMixin
from arrowgbm.plot.style import (
    NEGATIVE_COLOR,
    NEUTRAL_COLOR,
    TOP_LEGEND,
    ensure_axes,
    find_label,
    format_label,
)
from arrowgbm.tables.offsets import select_offset


def learning_curves(estimator: Any, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot `metric` by round for each dataset in an estimator's `evals_result_`, or in such a mapping."""
    results = estimator if isinstance(estimator, Mapping) else getattr(estimator, "evals_result_", {})
    metrics = list(dict.fromkeys(name for scores in reversed(list(results.values())) for name in scores))
    if not metrics:
        raise ValueError("there are no curves to draw: pass a fitted estimator that has evals_result_")
    if metric is not None and metric not in metrics:
        raise ValueError(f"metric {metric!r} was not recorded; these were: {', '.join(metrics)}")
    metric = metric or metrics[0]
    ax = ensure_axes(ax, 4)
    curves = {name: scores[metric] for name, scores in results.items() if metric in scores}
    lines = [ax.plot(curve, marker="o" if len(curve) == 1 else None)[0] for curve in curves.values()]
    labels = [format_label(name) for name in curves]
    if (best_iteration := getattr(estimator, "best_iteration_", None)) is not None:
        lines.append(ax.axvline(best_iteration, color=NEUTRAL_COLOR, linestyle=":"))
        labels.append(f"best round ({best_iteration})")
    ax.legend(lines, labels, frameon=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.set(xlabel="round", ylabel=format_label(metric))
    return ax


def calibration(
    model: ModelMixin,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    exposure: Any = None,
    output: Any = None,
    n_bins: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Plot the observed mean of y, with two standard errors, against the mean prediction of each decile.

    The per-row arguments may name columns. Under the log link, a model with an offset or exposure is shown
    as rates, weighted by exposure. `output` selects a class or a target, for a model with several.
    """
    predictor, spec = model._predictor, model._predictor.ensemble.output
    if spec.link == "sorted" or spec.is_survival or (spec.classes is not None and not spec.has_probabilities):
        raise ValueError("a calibration plot needs a model that predicts means or class probabilities")
    X = collect_stream(X, y=y, sample_weight=sample_weight, offset=offset, exposure=exposure)
    batch, offsets = predictor.reader.read_batch(X), predictor.open_offsets(select_offset(offset, exposure))
    row_offsets, n_rows = offsets.read_next(X, batch.n_rows) if offsets else None, batch.n_rows
    if offsets:
        offsets.validate_exhausted()
    scores = predictor.score_batch(batch, row_offsets, predictor.outputs.output_type, model._get_n_jobs(None))
    weight, quantity = read_sample_weight(X, sample_weight, n_rows), "mean"
    if spec.classes is not None:
        labels = spec.classes.tolist()
        index = 1 if output is None and len(labels) == 2 else find_label(labels, output)
        observed = read_class_labels(X, y, n_rows, spec.classes) == spec.classes[index]
        predicted, quantity = scores[:, index], f"fraction of {format_label(labels[index])}"
    else:
        observed = read_row_argument(X, "y", y, n_rows, spec.names)
        if (predicted := predictor.outputs["prediction"].to_numpy(scores)).ndim > 1:
            index = find_label(predictor.ensemble.output_labels, output)
            observed, predicted = observed.reshape(n_rows, -1)[:, index], predicted[:, index]
    if row_offsets is not None and spec.link == "log":
        units, quantity = np.exp(row_offsets[:, 0 if scores.ndim == 1 else index]), "rate"
        observed, predicted = observed / units, predicted / units
        weight = units if weight is None else units * weight
    table = calibration_table(observed, predicted, sample_weight=weight, n_bins=n_bins)
    ax = ensure_axes(ax, 5)
    errors = 2 * table["standard_error"].to_numpy()
    label = "observed, with 2 standard errors"
    ax.errorbar(table["predicted"], table["observed"], errors, fmt="o-", color=NEGATIVE_COLOR, label=label)
    center = table["predicted"][0]
    ax.axline((center, center), slope=1, color=NEUTRAL_COLOR, linestyle=":", label="perfect calibration")
    ax.set(xlabel=f"predicted {quantity}", ylabel=f"observed {quantity}")
    ax.legend(**TOP_LEGEND)
    return ax
