"""Runs the DeepGBoost package's own callbacks in the fit of a boosted forest."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from arrowgbm.boosting.booster import BaseBooster
from arrowgbm.boosting.callbacks import Callback
from arrowgbm.boosting.metric_tracker import EvalsLog
from arrowgbm.estimators.forest_graph import Graph, build_graph
from arrowgbm.model.model import Model


def is_deepgboost_callback(callback: Any) -> bool:
    return any(base.__module__.partition(".")[0] == "deepgboost" for base in type(callback).__mro__)


@dataclass
class DeepGBoostAdapter(Callback):
    """Passes `callback` a DeepGBoost-style model, and a log of each evaluation set's latest loss."""

    callback: Any
    metric_name: str
    set_names: dict[str, str]  # by name in the Booster's log, where the user's differs

    def before_training(self, model: BaseBooster) -> None:
        self._forest = _ForestView(model)
        self.callback.before_training(self._forest)

    def before_iteration(self, model: BaseBooster, epoch: int, evals_log: EvalsLog) -> bool:
        return self.callback.before_iteration(self._forest, epoch, {})

    def after_iteration(self, model: BaseBooster, epoch: int, evals_log: EvalsLog) -> bool:
        latest = {
            self.set_names.get(name, name): {self.metric_name: [*evals_log[name].values()][-1][-1]}
            for name in model.task.evals
        }
        return self.callback.after_iteration(self._forest, epoch, latest)

    def after_training(self, model: BaseBooster) -> None:
        self.callback.after_training(self._forest)
        if (n_layers := self._forest.n_kept_layers) is not None:
            model.truncate(n_layers)


class _ForestView:
    """The fit in progress. Assigning an earlier copy of `graph_` drops the later layers when it ends."""

    def __init__(self, booster: BaseBooster) -> None:
        self._booster = booster
        self.linear_models_: list[Any] = []
        self.n_kept_layers: int | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._booster, name)

    @property
    def learning_rate(self) -> float:
        return self._booster.learning_rate

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        self._booster.learning_rate = value

    @property
    def graph_(self) -> Sequence[list[list[Any]]]:
        return _LazyGraph(self._booster)

    @graph_.setter
    def graph_(self, layers: Sequence[Any]) -> None:
        self.n_kept_layers = len(layers)

    @property
    def weights_(self) -> list[np.ndarray]:
        shape = self._booster.objective.n_outputs, -1
        return [np.reshape([tree.weight for tree in layer], shape) for layer in self._booster.rounds]

    @weights_.setter
    def weights_(self, layers: Sequence[Any]) -> None:
        self.n_kept_layers = len(layers)


class _LazyGraph(Sequence[Any]):
    """The layers so far. Their Models are built on first use, since early stopping only copies it."""

    def __init__(self, booster: BaseBooster) -> None:
        self._booster, self._length = booster, len(booster.rounds)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        return self._layers[index]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    @cached_property
    def _layers(self) -> Graph:
        forest = Model(self._booster.build_ensemble({}, None))
        return build_graph(forest, len(self._booster.rounds))[: self._length]
