"""Predicted and observed survival curves, by quantile group of the predicted risk."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from arrowgbm.estimators.scoring import collect_stream, read_row_argument
from arrowgbm.params.declaration import integer
from arrowgbm.plot.style import NEUTRAL_COLOR, ensure_axes
from arrowgbm.prediction.survival_curves import (
    estimate_kaplan_meier,
    read_survival_data,
    read_times,
    split_structured_target,
)

GRID_SIZE = 200


def survival_curves(
    model: Any,
    X: Any,
    time: Any = None,
    *,
    event: Any = None,
    times: Any = None,
    n_groups: int = 4,
    offset: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the mean survival curve of each quantile group of risk, or of each of at most `n_groups` rows.

    With `time` and `event`, which may name columns, each group's Kaplan-Meier estimate is drawn too.
    """
    integer(1).check("n_groups", n_groups)
    X = collect_stream(X, time=time, event=event, offset=offset)
    baseline_times = model._get_survival_distribution("survival_curves").times
    order = np.argsort(model.predict_risk(X, offset=offset), kind="stable")
    if (n_rows := len(order)) == 0:
        raise ValueError("X has no rows")
    if time is not None:
        time, event, weight = _read_outcomes(X, time, event, n_rows)
    if times is None:
        known_times = baseline_times if time is None else time
        end = 2 * np.median(model.predict(X, offset=offset)) if known_times is None else known_times.max()
        times = np.linspace(0, end, GRID_SIZE)
    times = np.sort(read_times(times))
    survival = model.predict_survival(X, times, offset=offset)

    ax = ensure_axes(ax, 4.5)
    for index, rows in enumerate(np.array_split(order, min(n_groups, n_rows))):
        label = f"row {rows[0]}" if n_rows <= n_groups else f"risk group {index + 1}"
        [line] = ax.plot(times, survival[rows].mean(axis=0), label=label)
        if time is not None:
            knots, observed = estimate_kaplan_meier(time[rows], event[rows], weight[rows])
            ax.step(np.append(0, knots), observed, where="post", color=line.get_color(), linestyle=":")
    if time is not None:
        ax.plot([], color=NEUTRAL_COLOR, linestyle=":", label="Kaplan-Meier")
    ax.set(xlabel="time", ylabel="survival probability", ylim=(0, 1.02))
    ax.legend(frameon=False)
    return ax


def _read_outcomes(X: Any, time: Any, event: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    time, event = split_structured_target(time, event)
    time, event = read_row_argument(X, "y", time, n_rows), read_row_argument(X, "event", event, n_rows)
    return read_survival_data(time, event, None)
