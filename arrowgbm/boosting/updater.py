"""The interface between the Booster and the algorithms that fit one round."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from arrowgbm.dataset.encoding import EncodedData
from arrowgbm.objectives.base import Objective
from arrowgbm.params.groups import Params
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.tree.tree import ScoreUpdater, Tree

type RoundResult = tuple[list[Tree], dict[str, Any]]  # the trees and the diagnostics


@dataclass(frozen=True, kw_only=True)
class TrainingState:
    """The training set's buffers, each outputs x rows. Derivatives are current when a round starts."""

    objective: Objective
    encoded: EncodedData
    score_updater: ScoreUpdater
    scores: np.ndarray
    gradients: np.ndarray
    hessians: np.ndarray | None  # None if they equal the sample weights
    params: Params
    planned_rounds: int
    context: ExecutionContext


class TreeUpdater(Protocol):
    def fit_round(self, round_index: int, learning_rate: float, tree_weight: float) -> RoundResult:
        """Fit one round's trees and add them, times `tree_weight`, to the training scores."""


type UpdaterFactory = Callable[[TrainingState], TreeUpdater]
