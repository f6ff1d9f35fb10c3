"""A model in training: its trees so far, and their scores on each dataset."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from arrowgbm._kernels.runtime.counter_rng import derive_seed
from arrowgbm.boosting.dart import Dropout
from arrowgbm.boosting.learning_rate import compute_learning_rate
from arrowgbm.boosting.matrices import PreparedMatrices, prepare_matrices
from arrowgbm.boosting.metric_tracker import DatasetState, EvalsLog, MetricTracker
from arrowgbm.boosting.metrics import create_metrics
from arrowgbm.boosting.newton import NewtonUpdater
from arrowgbm.boosting.round_batches import RoundBatcher
from arrowgbm.boosting.task import TrainingTask
from arrowgbm.boosting.updater import TrainingState
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.output_spec import OutputSpec
from arrowgbm.ensemble.tree_arrays import counts_to_offsets
from arrowgbm.params.groups import Params
from arrowgbm.tree.assembly import from_tree_arrays, to_tree_arrays
from arrowgbm.tree.tree import ScoreUpdater, Tree


class BaseBooster:
    """The fit in progress, which callbacks receive as `model`. They may set `learning_rate`.

    `best_iteration` and `best_score` refer to the last metric on the last evaluation set, if there is one.
    """

    datasets: list[DatasetState]  # the training set, then the evaluation sets

    def __init__(self, task: TrainingTask, params: Params) -> None:
        self.task, self.params = task, params
        self.learning_rate = params.learning_rate
        self.rounds: list[list[Tree]] = []
        self.rounds_completed = task.previous.n_rounds if task.previous else 0
        self.planned_rounds = self.rounds_completed + params.n_estimators
        self.diagnostics: list[dict[str, Any]] = []
        self.stop_reason = "completed"
        self.objective = task.create_objective(task.data, task.thread_pool)
        metrics = create_metrics(task.eval_metric, self.objective)
        self.metric_tracker = MetricTracker(task.evals, metrics, params.min_validation_improvement)
        self._best_round_weights: list[tuple[Tree, float]] = []  # DART rescales earlier rounds

    @property
    def evals_log(self) -> EvalsLog:
        return self.metric_tracker.evals_log

    @property
    def best_iteration(self) -> int | None:
        return self.metric_tracker.best_iteration

    @property
    def best_score(self) -> float | None:
        return self.metric_tracker.best_score

    def step(self) -> None:
        """Fit one round, and record its metrics."""
        training_metric = self.fit_round()
        self.metric_tracker.record_round(self.rounds_completed, self.datasets, training_metric)
        self.rounds_completed += 1
        self._save_weights_if_best()

    def fit_round(self) -> float:
        """Append to `rounds` and `diagnostics`, update the scores, and return the training metric."""
        raise NotImplementedError

    def fit_rounds(self, count: int) -> None:
        """Fit `count` rounds without recording metrics. Prefer this to a loop: it holds the GIL less."""
        for _ in range(count):
            self.task.context.check_interrupted()
            self.fit_round()

    def build_ensemble(self, training: dict[str, Any], output_names: Sequence[str] | None) -> Ensemble:
        """Return the rounds so far as an Ensemble with the metadata `training`."""
        raise NotImplementedError

    def restore_best_round(self) -> None:
        """Revert the trees and the training scores to the best round. `step` must not follow."""
        for tree, weight in self._best_round_weights:
            tree.weight = weight
        if self.best_iteration is not None:
            self.truncate(self.best_iteration + 1)

    def truncate(self, n_rounds: int) -> None:
        """Keep the first `n_rounds` rounds, and update the training scores."""
        raise NotImplementedError

    def _save_weights_if_best(self) -> None:
        if self.params.boosting_mode == "dart" and self.best_iteration == len(self.rounds) - 1:
            self._best_round_weights = [(tree, tree.weight) for trees in self.rounds for tree in trees]


class Booster(BaseBooster):
    """One sequence of trees, each fitted to the gradients that the earlier ones leave.

    Pass `matrices` to reuse the result of `prepare_matrices` instead of encoding the datasets again.
    """

    def __init__(self, task: TrainingTask, params: Params, matrices: PreparedMatrices | None = None) -> None:
        super().__init__(task, params)
        objective = self.objective
        self.base_score = base_score = task.compute_base_score(objective)
        if matrices is None:
            matrices = prepare_matrices(task, params, partial(objective.compute_encoding_targets, base_score))
        elif not matrices.is_compatible(task, params):
            raise ValueError("matrices was prepared for other datasets or other encoding parameters")
        self.matrices, encoded = matrices, matrices.encoded
        objectives = [objective, *task.create_eval_objectives()]
        self.datasets = [
            DatasetState(loss, ScoreUpdater(matrix, task.thread_pool), loss.broadcast_scores(base_score))
            for loss, matrix in zip(objectives, [encoded.train, *encoded.evals], strict=True)
        ]
        if task.previous:
            self.rounds = self._replay_ensemble(task.previous)
        n_rows, has_hessians = task.data.n_rows, not objective.has_constant_hessian
        self._training = TrainingState(
            objective=objective,
            encoded=encoded,
            score_updater=self.datasets[0].score_updater,
            scores=self.datasets[0].scores,
            gradients=np.empty((objective.n_outputs, n_rows), np.float32),
            hessians=np.empty((objective.n_hessians, n_rows), np.float32) if has_hessians else None,
            params=params,
            planned_rounds=self.planned_rounds,
            context=task.context,
        )
        self.updater = task.create_updater(self._training)
        self._update_gradients()
        self._batcher = None
        if isinstance(self.updater, NewtonUpdater) and self.updater.has_plain_rounds:
            self._batcher = RoundBatcher(self.updater, self.datasets)
        if self.rounds and task.evals:
            results = self.metric_tracker.compute_metrics(self.datasets[-1])
            self.metric_tracker.update_best(len(self.rounds) - 1, results[-1])
            self._save_weights_if_best()

    def fit_rounds(self, count: int) -> None:
        if not self._batcher:
            super().fit_rounds(count)
            return
        for n_remaining in range(count, 0, -self._batcher.max_rounds):
            self.task.context.check_interrupted()
            self._fit_batch(self._batcher, min(n_remaining, self._batcher.max_rounds))

    def fit_round(self) -> float:
        if self._batcher:
            return self._fit_batch(self._batcher, 1)
        round_index = len(self.rounds)
        dropout = Dropout(self.rounds, self.params) if self.params.boosting_mode == "dart" else None
        if dropout and dropout.trees:
            for dataset in self.datasets:
                dropout.subtract_trees(dataset.score_updater, dataset.scores)
            self._update_gradients()
        rate = self._compute_rate(round_index)
        trees, diagnostics = self.updater.fit_round(round_index, rate, dropout.new_weight if dropout else 1.0)
        for dataset in self.datasets[1:]:
            dataset.add_trees(trees)
        if dropout:
            dropout.restore_trees()
        self.rounds.append(trees)
        self.diagnostics.append(diagnostics)
        return self._update_gradients()

    def truncate(self, n_rounds: int) -> None:
        training, removed = self.datasets[0], self.rounds[n_rounds:]
        del self.rounds[n_rounds:]
        if self.params.boosting_mode == "dart":  # the weights of the remaining trees have changed too
            training.scores[:] = self.objective.broadcast_scores(self.base_score)
            training.add_trees([*trees for trees in self.rounds])
        else:
            training.add_trees([*trees for trees in removed], -1)

    def build_ensemble(self, training: dict[str, Any], output_names: Sequence[str] | None) -> Ensemble:
        data, encoded = self.task.data, self.matrices.encoded
        trees, means = [*round_trees for round_trees in self.rounds], None
        if encoded.train.values is not None and any(tree.linear for tree in trees):
            means = np.array([_compute_finite_mean(column, data.weight) for column in encoded.train.values])
        output = OutputSpec(
            link=self.objective.link,
            classes=data.metadata.classes,
            names=None if output_names is None else tuple(output_names),
            quantiles=tuple(self.objective.quantiles or ()) or None,
            needs_offset=data.offset is not None,
        )
        return Ensemble(
            schema=data.metadata.schema,
            features=encoded.features,
            trees=to_tree_arrays(trees, encoded.features, means),
            round_offsets=counts_to_offsets([*map(len, self.rounds)]),
            base_score=self.base_score,
            output=output,
            training=training,
        )

    def _fit_batch(self, batcher: RoundBatcher, count: int) -> float:
        round_indices = range(len(self.rounds), len(self.rounds) + count)
        results, training_metric = batcher.fit_rounds(
            round_indices, [*map(self._compute_rate, round_indices)]
        )
        for trees, diagnostics in results:
            self.rounds.append(trees)
            self.diagnostics.append(diagnostics)
        return training_metric

    def _compute_rate(self, round_index: int) -> float:
        return compute_learning_rate(self.learning_rate, self.params, round_index, self.planned_rounds)

    def _replay_ensemble(self, previous: Ensemble) -> list[list[Tree]]:
        """Add the trees of `previous` to every dataset's scores, and return them by round."""
        encoded = self.matrices.encoded
        arrays = previous.trees.renumber_features(encoded.previous_indices, len(encoded.features))
        trees = from_tree_arrays(arrays, encoded.features)
        for dataset in self.datasets:
            dataset.add_trees(trees)
        return [trees[start:stop] for start, stop in pairwise(previous.round_offsets)]

    def _update_gradients(self) -> float:
        """Compute the next round's derivatives, and return the training metric from the same pass."""
        training, seed = self._training, derive_seed(self.params.seed, "objective", len(self.rounds))
        return self.objective.compute_metric_and_gradients(
            training.scores, training.gradients, training.hessians, seed
        )


def _compute_finite_mean(values: np.ndarray | None, weight: np.ndarray | None) -> float:
    if values is None or not (is_finite := np.isfinite(values)).any():
        return 0.0
    return float(np.average(values[is_finite], weights=None if weight is None else weight[is_finite]))
