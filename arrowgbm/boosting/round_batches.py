"""Fits several rounds or trees per kernel call, where no step of a round needs Python."""

from collections.abc import Sequence

import numpy as np

from arrowgbm._kernels.growth.round_loop import RoundLoop
from arrowgbm.boosting.metric_tracker import DatasetState
from arrowgbm.boosting.newton import NewtonUpdater, compute_diagnostics
from arrowgbm.boosting.updater import RoundResult
from arrowgbm.objectives.pointwise import sum_kernel_losses
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.tree.learner import TreeLearner
from arrowgbm.tree.tree import ScoreUpdater, Tree

# Ctrl-C is checked between batches, so one takes about 50 ms. A round's cost is in histogram updates.
MAX_BATCH_COST, FIXED_COST_ROWS = 1 << 24, 10_000
TREE_RANGES_PER_CONTEXT = 2

type _TreeArrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
type LoopResult = tuple[list[_TreeArrays], np.ndarray, np.ndarray, float]


class RoundBatcher:
    """Requires `updater.has_plain_rounds` and current derivatives. The first dataset is the training set.

    If the updater grows a round's trees concurrently, each kernel call fits a range of one round's trees.
    """

    def __init__(self, updater: NewtonUpdater, datasets: Sequence[DatasetState]) -> None:
        self._updater, training = updater, updater.training
        objective, derivatives = training.objective, (training.gradients, training.hessians)
        multiplier = updater.sampler.sample_rows(training.gradients, 0)
        self._losses = objective.bind_loss_kernels(training.scores, *derivatives)
        is_concurrent = bool(updater.concurrent_learners)

        def create_loop(context: ExecutionContext, learner: TreeLearner) -> RoundLoop:
            rows = [dataset.score_updater for dataset in datasets]
            if is_concurrent:
                evals = (ScoreUpdater(matrix, context.thread_pool) for matrix in training.encoded.evals)
                rows = [learner.score_updater, *evals]
            return RoundLoop(
                learner.fitter,
                updater.create_quantizer(0, multiplier, context.thread_pool),
                None if is_concurrent else updater.sampler.bernoulli,
                [(item.assigner, dataset.scores) for item, dataset in zip(rows, datasets, strict=True)],
                [] if is_concurrent else self._losses,
                *derivatives,
                objective.max_step,
            )

        learners = updater.concurrent_learners or {training.context: updater.learner}
        self._loops = {context: create_loop(context, learner) for context, learner in learners.items()}
        n_values = (objective.data.n_rows + FIXED_COST_ROWS) * max(updater.learner.matrix.n_active, 1)
        self.max_rounds = 1 if is_concurrent else max(MAX_BATCH_COST // (n_values * objective.n_outputs), 1)

    def fit_rounds(
        self, round_indices: range, learning_rates: list[float]
    ) -> tuple[list[RoundResult], float]:
        """Update all scores and the derivatives. Return the rounds and the final training metric."""
        updater, outputs, training = self._updater, self._updater.first_outputs, self._updater.training
        rates = np.array(learning_rates, np.float64)
        row_seeds = np.array([*map(updater.sampler.derive_round_seed, round_indices)], np.uint64)
        tree_seeds = np.array(
            [[updater.derive_tree_seed(index, output) for output in outputs] for index in round_indices],
            np.uint64,
        )
        run = self._run_tree_ranges if updater.concurrent_learners else self._loops[training.context].run
        tree_arrays, moments, row_counts, total_loss = run(rates, row_seeds, tree_seeds)
        remaining, n_features = iter(tree_arrays), updater.learner.matrix.n_active
        results = [
            (
                [Tree(*next(remaining), output=output) for output in outputs],
                compute_diagnostics(round_moments, n_rows, n_features),
            )
            for round_moments, n_rows in zip(moments.tolist(), row_counts.tolist(), strict=True)
        ]
        return results, training.objective.reduce_loss(total_loss)

    def _run_tree_ranges(
        self, rates: np.ndarray, row_seeds: np.ndarray, tree_seeds: np.ndarray
    ) -> LoopResult:
        """Do the work of `RoundLoop.run` for one round, with concurrent calls for ranges of its trees."""
        n_trees, sampler = tree_seeds.shape[1], self._updater.sampler.bernoulli
        n_ranges = min(TREE_RANGES_PER_CONTEXT * len(self._loops), n_trees)

        def run_range(index: int, context: ExecutionContext) -> LoopResult:
            start, stop = index * n_trees // n_ranges, (index + 1) * n_trees // n_ranges
            return self._loops[context].run(rates, row_seeds, tree_seeds[:, start:stop], start)

        if sampler:
            sampler.fill_mask(row_seeds[0])
        parts = self._updater.training.context.map_tasks(run_range, range(n_ranges), list(self._loops))
        tree_arrays, moments, row_counts, _ = zip(*parts, strict=True)
        total_loss = sum_kernel_losses(self._losses)
        return [*arrays for arrays in tree_arrays], np.concatenate(moments, axis=1), row_counts[0], total_loss
