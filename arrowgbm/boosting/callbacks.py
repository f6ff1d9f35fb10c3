"""Training callbacks. Any object with at least one of `Callback`'s methods is accepted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from arrowgbm.boosting.booster import BaseBooster
from arrowgbm.boosting.metric_tracker import EvalsLog
from arrowgbm.params.declaration import BOOLEAN, NON_NEGATIVE, integer, is_auto, number
from arrowgbm.runtime.progress import PROGRESS_DELAY_SECONDS, DelayedProgressBar


class Callback:
    """`model` is the fit in progress, `epoch` the zero-based round index. Returning true stops training."""

    def before_training(self, model: BaseBooster) -> bool | None:
        return None

    def before_iteration(self, model: BaseBooster, epoch: int, evals_log: EvalsLog) -> bool | None:
        return None

    def after_iteration(self, model: BaseBooster, epoch: int, evals_log: EvalsLog) -> bool | None:
        return None

    def after_training(self, model: BaseBooster) -> bool | None:
        return None


@dataclass
class EarlyStopping(Callback):
    """Stops once `patience` rounds have not improved the last evaluation set by more than `min_delta`."""

    patience: int = 10
    min_delta: float = 0.0
    restore_best: bool = True

    def before_training(self, model: BaseBooster) -> None:
        integer(1).check("patience", self.patience)
        NON_NEGATIVE.check("min_delta", self.min_delta)
        BOOLEAN.check("restore_best", self.restore_best)
        if not model.task.evals:
            raise ValueError("EarlyStopping in callbacks needs eval_set")
        model.metric_tracker.min_improvement = self.min_delta

    def after_iteration(self, model: BaseBooster, epoch: int, evals_log: EvalsLog) -> bool:
        if epoch - (model.best_iteration or 0) < self.patience:
            return False
        model.stop_reason = "early_stopping"
        return True

    def after_training(self, model: BaseBooster) -> None:
        if self.restore_best:
            model.restore_best_round()


@dataclass
class LearningRateScheduler(Callback):
    """Sets each round's learning rate, from a function of the round index or from a list."""

    schedule: Callable[[int], float] | Sequence[float]

    def before_iteration(self, model: BaseBooster, epoch: int, evals_log: EvalsLog) -> None:
        if not callable(self.schedule) and epoch >= len(self.schedule):
            raise ValueError(f"the schedule lists {len(self.schedule)} rates, but training has more rounds")
        model.learning_rate = self.schedule(epoch) if callable(self.schedule) else self.schedule[epoch]
        number(0).check("a scheduled learning rate", model.learning_rate)


@dataclass
class EvaluationLogger(Callback):
    """Writes the metrics every `period` rounds."""

    period: int = 1
    write: Callable[[str], Any] = print

    def before_training(self, model: BaseBooster) -> None:
        integer(1).check("period", self.period)

    def after_iteration(self, model: BaseBooster, epoch: int, evals_log: EvalsLog) -> None:
        if (epoch + 1) % self.period == 0:
            self.write(f"[{epoch}] {_format_latest_metrics(evals_log)}")


class ProgressBar(Callback):
    """Displays the round count and the latest metrics. `verbose` is True or "auto"."""

    def __init__(self, verbose: Any) -> None:
        self._bar = DelayedProgressBar(
            "fitting", unit="rounds", delay=PROGRESS_DELAY_SECONDS, forced=not is_auto(verbose)
        )

    def after_iteration(self, model: BaseBooster, epoch: int, evals_log: EvalsLog) -> None:
        self._bar.completed, self._bar.total = epoch, model.planned_rounds
        self._bar.advance(1, lambda: _format_latest_metrics(evals_log))

    def after_training(self, model: BaseBooster) -> None:
        self._bar.close()


def _format_latest_metrics(evals_log: EvalsLog) -> str:
    return "  ".join(
        f"{name} {metric} {values[-1]:.6g}"
        for name, log in evals_log.items()
        for metric, values in log.items()
    )
