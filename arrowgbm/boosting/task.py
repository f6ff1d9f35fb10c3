"""The inputs of a fit that do not depend on its parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.boosting.newton import NewtonUpdater
from arrowgbm.boosting.updater import UpdaterFactory
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.objectives.base import Objective
from arrowgbm.runtime.context import ExecutionContext


@dataclass(frozen=True)
class TrainingTask:
    """The datasets, objective and execution context of a fit. `previous` is a model to continue."""

    data: Dataset
    evals: dict[str, Dataset]
    create_objective: Callable[[Dataset, ThreadPool], Objective]
    context: ExecutionContext
    eval_metric: Any = None
    previous: Ensemble | None = None
    create_updater: UpdaterFactory = NewtonUpdater

    @property
    def thread_pool(self) -> ThreadPool:
        return self.context.thread_pool

    def create_eval_objectives(self) -> list[Objective]:
        try:
            return [self.create_objective(data, self.thread_pool) for data in self.evals.values()]
        except ValueError as error:
            raise ValueError(f"in eval_set, {error}") from error

    def compute_base_score(self, objective: Objective) -> np.ndarray:
        """Return the previous model's base score or, without one, the objective's optimal constant."""
        return objective.compute_base_score() if self.previous is None else self.previous.base_score
