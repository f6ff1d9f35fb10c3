"""Trains candidate parameters on the validation splits, concurrently and with early stopping."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from arrowgbm.boosting.booster import Booster
from arrowgbm.boosting.matrices import MatrixCache, PreparedMatrices
from arrowgbm.boosting.task import TrainingTask
from arrowgbm.params.groups import Params
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.tuning.validation_loss import ValidationLoss

EARLY_STOPPING_ROUNDS, NOISY_EARLY_STOPPING_ROUNDS, EARLY_STOPPING_FRACTION = 8, 50, 0.25
CHECKPOINT_GROWTH = 1.12  # the ratio of consecutive round counts at which the loss is evaluated
# Per round, an improvement must exceed the sum of these fractions of the current and the initial loss.
CURRENT_LOSS_TOLERANCE, INITIAL_LOSS_TOLERANCE = 1e-5, 1e-5


@dataclass(frozen=True, eq=False)
class Trial:
    name: str
    params: Params
    loss: float  # the ValidationLoss at `best_round`
    best_round: int  # 0 if no round improved on the base score
    scores: list[np.ndarray]  # each holdout's raw scores at `best_round`
    leaves_per_round: float
    trees_per_round: int
    ranked_inputs: list[int]  # those that the first fold's trees use, by descending gain


class TrialRunner:
    """Runs trials on `tasks`, the validation splits. `report_rounds` receives counts of completed rounds."""

    def __init__(
        self, tasks: Sequence[TrainingTask], report_rounds: Callable[[int], None] | None = None
    ) -> None:
        self.tasks, self._report_rounds, self._context = tasks, report_rounds, tasks[0].context
        self._matrices = MatrixCache(tasks, self._context)

    def count_features(self, param_sets: Sequence[Params]) -> list[int]:
        """Return each parameter set's number of features, summed over the splits."""
        return [
            sum(len(item.encoded.features) for item in matrices)
            for matrices in self._matrices.prepare(param_sets)
        ]

    def run(self, candidates: Mapping[str, Params], pruning_loss: float = math.inf) -> list[Trial]:
        """Return a trial per candidate. One that is unlikely to reach `pruning_loss` ends early."""
        matrices = dict(zip(candidates, self._matrices.prepare([*candidates.values()]), strict=True))
        return self._context.map_tasks(
            lambda name, context: self._run_trial(
                name, candidates[name], matrices[name], pruning_loss, context
            ),
            candidates,
        )

    def _run_trial(
        self,
        name: str,
        params: Params,
        matrices: list[PreparedMatrices],
        pruning_loss: float,
        context: ExecutionContext,
    ) -> Trial:
        """Train all folds in lockstep, so that they share one best round."""
        contexts = context.allocate(len(self.tasks))
        tasks = [replace(task, context=item) for task, item in zip(self.tasks, contexts, strict=True)]
        boosters = [Booster(task, params, item) for task, item in zip(tasks, matrices, strict=True)]
        compute_loss, scores = ValidationLoss(tasks), [booster.datasets[-1].scores for booster in boosters]
        # NDCG is discontinuous, and DART's loss rises after rounds that drop many trees.
        is_noisy = boosters[0].objective.higher_is_better or params.boosting_mode == "dart"
        early_stopping_rounds = NOISY_EARLY_STOPPING_ROUNDS if is_noisy else EARLY_STOPPING_ROUNDS
        best_loss, best_round, best_scores, n_rounds = 1.0, 0, compute_loss.base_scores, 0
        best_losses = {0: best_loss}

        def advance_fold(booster: Booster, _: ExecutionContext) -> None:
            booster.fit_rounds(n_rounds - len(booster.rounds))

        while n_rounds < min(
            early_stopping_rounds + best_round * (1 + EARLY_STOPPING_FRACTION), params.n_estimators
        ):
            n_rounds = min(math.ceil(n_rounds * CHECKPOINT_GROWTH) or 1, params.n_estimators)
            context.map_allocated(advance_fold, boosters, contexts)
            if self._report_rounds:
                self._report_rounds(n_rounds - max(best_losses))
            tolerance = (CURRENT_LOSS_TOLERANCE * abs(best_loss) + INITIAL_LOSS_TOLERANCE) * (
                n_rounds - best_round
            )
            if (loss := compute_loss(scores)) < best_loss - tolerance:
                best_loss, best_round, best_scores = loss, n_rounds, [*map(np.copy, scores)]
            best_losses[n_rounds] = best_loss
            if (
                n_rounds >= 2 * early_stopping_rounds
                and _extrapolate_loss(best_losses, params) > pruning_loss
            ):
                break
        rounds = boosters[0].rounds
        leaves_per_round = sum(len(tree.values) for trees in rounds for tree in trees) / len(rounds)
        return Trial(
            name,
            params,
            best_loss,
            best_round,
            best_scores,
            leaves_per_round,
            len(rounds[0]),
            _rank_inputs(boosters[0], best_round),
        )


def _rank_inputs(booster: Booster, n_rounds: int) -> list[int]:
    trees = [*trees for trees in booster.rounds[: max(n_rounds, 1)]]
    sources = np.array([*(feature.transform.source for feature in booster.matrices.encoded.features), 0])
    node_sources = sources[np.concatenate([tree.nodes["feature"] for tree in trees])]
    gains = np.bincount(node_sources, np.concatenate([tree.gain for tree in trees]))
    return np.argsort(-gains, kind="stable")[: np.count_nonzero(gains)].tolist()


def _extrapolate_loss(losses: dict[int, float], params: Params) -> float:
    """Assume that each further doubling of the rounds gains as much as the last one."""
    n_rounds = max(losses)
    last_gain = losses[max(count for count in losses if count <= n_rounds // 2)] - losses[n_rounds]
    return losses[n_rounds] - math.log2(params.n_estimators / n_rounds) * last_gain
