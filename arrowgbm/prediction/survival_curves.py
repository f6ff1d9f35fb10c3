"""Survival data and the Kaplan-Meier estimator, for the estimator, the metrics and the plot."""

from typing import Any

import numpy as np


def split_structured_target(time: Any, event: Any, event_name: str = "event") -> tuple[Any, Any]:
    """Return `time` and `event`, from scikit-survival's structured array if `time` is one."""
    if names := isinstance(time, np.ndarray) and time.dtype.names:
        flag_names = [name for name in names if time.dtype[name].kind == "b"]
        if len(names) != 2 or len(flag_names) != 1:
            raise ValueError(f"a structured time must have a boolean and a numeric field, not {time.dtype}")
        if event is not None:
            raise ValueError(
                f"{event_name} must be None if time is a structured array, which holds the events"
            )
        [flag_name], [time_name] = flag_names, set(names) - set(flag_names)
        return np.ascontiguousarray(time[time_name]), np.ascontiguousarray(time[flag_name])
    if event is None:
        raise ValueError(f"{event_name} is required: true where the event was observed, false if censored")
    return time, event


def read_times(times: Any) -> np.ndarray:
    """Return the times at which to evaluate a curve, as a float64 vector."""
    values = np.atleast_1d(times)
    if values.ndim != 1 or values.dtype.kind not in "iuf":
        raise ValueError(f"times must be a list of numbers, not {values.dtype} of shape {values.shape}")
    if (is_invalid := ~(values >= 0)).any():
        index = is_invalid.argmax()
        raise ValueError(f"times must not be negative or NaN, but item {index} is {values[index]}")
    return values.astype(np.float64)


def estimate_kaplan_meier(
    time: np.ndarray, event: np.ndarray, weight: np.ndarray, *, of_censoring: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct times, and the survival before the first and after each.

    With `of_censoring`, estimate the probability of remaining uncensored. Events precede tied censorings.
    """
    times, groups = np.unique(time, return_inverse=True)
    events, censorings = np.bincount(groups, weight * event), np.bincount(groups, weight * (1 - event))
    later = np.append(np.cumsum((events + censorings)[:0:-1])[::-1], 0)
    remaining, leaving = (later, censorings) if of_censoring else (later + censorings, events)
    factors = np.divide(remaining, remaining + leaving, out=np.ones(len(times)), where=leaving > 0)
    return times, np.append(1, np.cumprod(factors))


def read_survival_data(
    time: Any, event: Any, sample_weight: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the times, events and weights as validated float64 vectors."""
    time, event = (np.asarray(values, np.float64) for values in split_structured_target(time, event))
    weight = np.ones(time.shape) if sample_weight is None else np.asarray(sample_weight, np.float64)
    for name, values, requirement, is_valid in (
        ("time", time, "finite and non-negative", np.isfinite(time) & (time >= 0)),
        ("event", event, "boolean, or 0 or 1", (event == 0) | (event == 1)),
        ("sample_weight", weight, "finite and non-negative", np.isfinite(weight) & (weight >= 0)),
    ):
        if values.shape != (time.size,) or time.size == 0:
            raise ValueError(
                f"{name} must have one value for each of at least one row, not shape {values.shape}"
            )
        if not is_valid[row := is_valid.argmin()]:
            raise ValueError(f"{name} must be {requirement}, but row {row} is {values[row]:g}")
    if not weight.any():
        raise ValueError("sample_weight is zero in every row")
    return time, event, weight
