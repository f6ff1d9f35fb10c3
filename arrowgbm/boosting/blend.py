"""Trains several Boosters concurrently, as one model whose raw score is a weighted mean of theirs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from arrowgbm._kernels.runtime.elementwise import compute_log
from arrowgbm.boosting.booster import BaseBooster, Booster
from arrowgbm.boosting.matrices import MatrixCache
from arrowgbm.boosting.task import TrainingTask
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.merging import merge_ensembles
from arrowgbm.objectives.base import Objective
from arrowgbm.params.declaration import to_python_scalar
from arrowgbm.params.groups import Params
from arrowgbm.runtime.context import ExecutionContext

# From this size, each tree uses all threads efficiently, so members take turns.
MIN_ROWS_FOR_SERIAL_MEMBERS = 250_000
TREE_OVERHEAD_NODES = 100  # the passes over the rows cost about as much as this many nodes
MAX_GAIN = np.finfo(np.float32).max


def create_booster(task: TrainingTask, params: Params) -> BaseBooster:
    """Return the booster for `params`, which has no "auto" values."""
    if params.target_bounds is not None:
        task = replace(task, data=clip_target(task.data, params.target_bounds))
    is_plain = params.blend_members is None and params.score_shift is None
    return Booster(task, params) if is_plain else Blend(task, params)


def clip_target(data: Dataset, bounds: Any) -> Dataset:
    n_columns = 0 if data.metadata.classes is not None else np.prod(data.target.shape[1:], dtype=int)
    if len(bounds) != n_columns:
        raise ValueError(
            f"target_bounds has {len(bounds)} interval(s), but y has {n_columns} numeric column(s)"
        )
    return replace(data, target=data.target.clip(*np.array([*map(list, bounds)], float).T))


def blend_scores(scores: Sequence[np.ndarray], weights: Sequence[float]) -> np.ndarray:
    total = scores[0] * weights[0]
    for member_scores, weight in zip(scores[1:], weights[1:], strict=True):
        total += member_scores * weight
    return total


@dataclass(frozen=True)
class _Member:
    booster: Booster
    weight: float
    steps: int  # the booster's rounds per round of the blend

    def estimate_round_cost(self) -> int:
        """Return a relative cost that is equal on all workers, from the latest trees and the features."""
        trees = self.booster.rounds[-1] if self.booster.rounds else []
        size = sum(len(tree.nodes) + TREE_OVERHEAD_NODES for tree in trees)
        return self.steps * size * len(self.booster.matrices.encoded.features)


class Blend(BaseBooster):
    """Each round advances every member, so metrics, callbacks and early stopping see the whole blend."""

    def __init__(self, task: TrainingTask, params: Params) -> None:
        super().__init__(task, params)
        specs = [{}] if params.blend_members is None else list(params.blend_members)
        weights = np.array([spec.get("weight", 1) for spec in specs], float)
        self._weights = (weights / weights.sum()).tolist()
        param_sets = [_create_member_params(params, spec) for spec in specs]
        is_concurrent = task.data.total_rows < MIN_ROWS_FOR_SERIAL_MEMBERS
        contexts = task.context.allocate(len(specs)) if is_concurrent else [task.context] * len(specs)
        matrices = MatrixCache([task], task.context).prepare(param_sets)

        def create_member(index: int, context: ExecutionContext) -> _Member:
            booster = Booster(replace(task, context=context), param_sets[index], *matrices[index])
            return _Member(booster, self._weights[index], int(specs[index].get("steps", 1)))

        self._members = task.context.map_allocated(create_member, range(len(specs)), contexts)
        self.datasets = [
            replace(dataset, objective=objective, scores=np.empty_like(dataset.scores))
            for dataset, objective in zip(
                self._members[0].booster.datasets,
                [self.objective, *task.create_eval_objectives()],
                strict=True,
            )
        ]
        _validate_score_shift(params.score_shift, self.objective)
        self._shift = np.zeros(self.objective.n_outputs)
        self._update_scores()

    def fit_round(self) -> float:
        def advance_member(member: _Member, _: ExecutionContext) -> None:
            booster = member.booster
            booster.learning_rate = self.learning_rate * (
                booster.params.learning_rate / self.params.learning_rate
            )
            booster.fit_rounds(member.steps)

        slowest_first = sorted(self._members, key=_Member.estimate_round_cost, reverse=True)
        self._map_members(advance_member, slowest_first)
        member_rounds = [*member.booster.rounds[-member.steps :] for member in self._members]
        self.rounds.append([*trees for trees in member_rounds])
        self.diagnostics.append(self._members[0].booster.diagnostics[-1])
        self._update_scores()
        return self.objective.compute_metric_and_gradients(self.datasets[0].scores)

    def truncate(self, n_rounds: int) -> None:
        del self.rounds[n_rounds:]
        for member in self._members:
            member.booster.truncate(n_rounds * member.steps)
        self._update_scores()

    def _update_scores(self) -> None:
        for index, dataset in enumerate(self.datasets):
            scores = [member.booster.datasets[index].scores for member in self._members]
            dataset.scores[:] = blend_scores(scores, self._weights)
        if self.params.score_shift is not None:
            self._shift = self._compute_shift()
            for dataset in self.datasets:
                dataset.scores[:] += self._shift[:, None]

    def build_ensemble(self, training: dict[str, Any], output_names: Sequence[str] | None) -> Ensemble:
        def build_member(member: _Member, _: ExecutionContext) -> Ensemble:
            ensemble = member.booster.build_ensemble(training, output_names)
            # Gains precede shrinkage, so a member of many small steps would dominate the importances.
            factor = member.weight * member.booster.params.learning_rate / self.params.learning_rate
            trees = replace(
                ensemble.trees, gain=(ensemble.trees.gain * np.float64(factor)).clip(max=MAX_GAIN)
            )
            return replace(ensemble, trees=trees, round_offsets=ensemble.round_offsets[:: member.steps])

        members = self._map_members(build_member, self._members)
        ensemble = merge_ensembles(members, self._weights)
        return replace(ensemble, base_score=ensemble.base_score + self._shift)

    def _map_members[Result](
        self, function: Callable[[_Member, ExecutionContext], Result], members: Sequence[_Member]
    ) -> list[Result]:
        contexts = [member.booster.task.context for member in members]
        return self.task.context.map_allocated(function, members, contexts)

    def _compute_shift(self) -> np.ndarray:
        if not isinstance(self.params.score_shift, str):
            return np.array(list(self.params.score_shift), float)
        objective = self.objective
        predictions = objective.compute_predictions(self.datasets[0].scores)
        ratios = [
            objective.compute_mean(target) / objective.compute_mean(prediction)
            for target, prediction in zip(objective.targets, np.atleast_2d(predictions.T), strict=True)
        ]
        return compute_log(ratios)


def _create_member_params(params: Params, spec: Mapping[str, Any]) -> Params:
    overrides = {name: to_python_scalar(spec[name]) for name in spec.keys() - {"weight", "steps"}}
    return params.replace(**overrides, n_estimators=params.n_estimators * int(spec.get("steps", 1)))


def _validate_score_shift(shift: Any, objective: Objective) -> None:
    if isinstance(shift, str):
        if not objective.estimates_mean:
            raise ValueError("score_shift='balance' needs objective='poisson', 'gamma' or 'tweedie'")
    elif shift is not None and len(shift) != objective.n_outputs:
        raise ValueError(
            f"score_shift has {len(shift)} value(s), but the model has {objective.n_outputs} output(s)"
        )
