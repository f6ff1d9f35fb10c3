"""The boosting loop that all estimators share."""

from collections.abc import Sequence
from typing import Any

from arrowgbm.boosting.booster import BaseBooster
from arrowgbm.boosting.callbacks import EarlyStopping, ProgressBar

HOOKS = ("before_training", "before_iteration", "after_iteration", "after_training")


def validate_callbacks(callbacks: Any) -> None:
    if not isinstance(callbacks, Sequence | None):
        raise ValueError(f"callbacks must be a list, not {callbacks!r}")
    for callback in callbacks or ():
        if isinstance(callback, type) or not any(hasattr(callback, hook) for hook in HOOKS):
            raise ValueError(
                f"callbacks must be objects with at least one of the methods {HOOKS}, not {callback!r}"
            )


def train_booster(booster: BaseBooster, callbacks: Sequence[Any] = ()) -> None:
    """Fit rounds until `booster.planned_rounds` is reached or a callback stops training."""
    params, callbacks = booster.params, list(callbacks)
    if params.early_stopping_rounds is not None:
        callbacks.insert(0, EarlyStopping(params.early_stopping_rounds, params.min_validation_improvement))
    if params.verbose:
        callbacks.append(ProgressBar(params.verbose))
    methods = {
        hook: [getattr(callback, hook) for callback in callbacks if hasattr(callback, hook)] for hook in HOOKS
    }

    def run_callbacks(hook: str, *arguments: Any) -> bool:
        # No short-circuiting: every callback runs, even after one has requested a stop.
        return sum(bool(method(booster, *arguments)) for method in methods[hook]) > 0

    stopped = run_callbacks("before_training")
    while not stopped and (epoch := booster.rounds_completed) < booster.planned_rounds:
        if not (stopped := run_callbacks("before_iteration", epoch, booster.evals_log)):
            booster.step()
            stopped = run_callbacks("after_iteration", epoch, booster.evals_log)
    if stopped and booster.stop_reason == "completed":
        booster.stop_reason = "callback"
    run_callbacks("after_training")
