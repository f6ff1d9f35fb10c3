"""One round of gradient boosting: project, sample, grow, set leaves, update scores."""

import math
from functools import partial
from typing import Any

import numpy as np

from arrowgbm._kernels.gradients.gradient_quantizer import GradientQuantizer
from arrowgbm._kernels.growth.leaf_values import group_rows_by_leaf
from arrowgbm._kernels.growth.linear_leaves import collect_path_features
from arrowgbm._kernels.runtime.counter_rng import derive_seed
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.boosting.morph import Morph
from arrowgbm.boosting.neutralization import FactorProjector
from arrowgbm.boosting.sampling import RowSampler, sample_features
from arrowgbm.boosting.updater import RoundResult, TrainingState
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.tree.learner import TrainingMatrix, TreeLearner
from arrowgbm.tree.tree import LinearLeafModel, ScoreUpdater, Tree

MAX_CONCURRENT_ROWS_PER_THREAD = 1 << 14  # with more rows, one tree keeps the threads busy
VALUES_PER_THREAD = 1 << 11  # in the matrix; the threads of smaller trees would only wait for the GIL

type _Moments = list[float]  # sum(g), sum(g**2) and sum(h**2) of one output


class NewtonUpdater:
    """Grows one tree per output in each round, or one multi-output tree."""

    def __init__(self, training: TrainingState) -> None:
        self.training = training
        params, objective = training.params, training.objective
        data, thread_pool = objective.data, objective.thread_pool
        self._outputs_per_tree = objective.n_outputs if params.multi_strategy == "multi_output_tree" else 1
        self.first_outputs = range(0, objective.n_outputs, self._outputs_per_tree)  # of a round's trees
        self._selector = training.encoded.output_selector
        samples_features = params.col_subsample < 1 or self._selector is not None
        matrix = TrainingMatrix(
            data, training.encoded, params, thread_pool, self._outputs_per_tree, samples_features
        )
        self.learner = TreeLearner(matrix, training.score_updater, data, params, thread_pool)
        self.sampler = RowSampler(data, params, thread_pool)
        self._weights = None if data.weight is None else data.weight.astype(np.float32)
        self._morph = Morph(params, training.planned_rounds) if params.training_mode == "morph" else None
        self._projector = factors = None
        if params.neutralization in ("per_round_gradient", "split_penalty"):
            self._projector = FactorProjector(data, params.factor_neutralization_lambda, thread_pool)
            if params.neutralization == "split_penalty" and params.factor_penalty:
                factors = self._projector.factors.astype(np.float32)
        is_robust = params.leaf_solver == "dro" and params.dro_radius > 0
        self._create_quantizer = partial(
            GradientQuantizer,
            communicator=data.communicator,
            weights=self._weights,
            factors=factors,
            squares=is_robust,
            count_rows=params.min_data_in_leaf > 1 or is_robust or factors is not None or bool(self._morph),
            assume_no_outliers=objective.has_bounded_gradients and data.weight is None,
        )
        self._refits_leaves = objective.renews_leaf_values or params.leaf_model == "linear"
        self.concurrent_learners = self._create_concurrent_learners()
        # Whether a round consists of only the steps that round_loop.pyx runs.
        self.has_plain_rounds = (
            objective.has_loss_kernels
            and params.boosting_mode not in ("dart", "goss")
            and data.communicator.size == 1
            and not (samples_features or self._projector or self._morph or self._refits_leaves)
            and not (self.learner.is_monotone or params.store_node_stats)
        )

    def _create_concurrent_learners(self) -> dict[ExecutionContext, TreeLearner]:
        """Return a learner per subcontext, or none if a round's trees are better grown in turn."""
        training, matrix, data = self.training, self.learner.matrix, self.training.objective.data
        if (
            self._refits_leaves
            or self._morph
            or self._selector  # it repacks the matrix for each tree
            or data.n_rows > MAX_CONCURRENT_ROWS_PER_THREAD * training.context.thread_pool.thread_limit
        ):
            return {}
        n_trees = training.objective.n_outputs // self._outputs_per_tree
        contexts = training.context.split(min(n_trees, data.n_rows * matrix.n_active // VALUES_PER_THREAD))
        return {
            context: TreeLearner(
                matrix,
                ScoreUpdater(training.encoded.train, context.thread_pool),
                data,
                training.params,
                context.thread_pool,
            )
            for context in (contexts if len(contexts) > 1 else ())
        }

    def fit_round(self, round_index: int, learning_rate: float, tree_weight: float) -> RoundResult:
        training, matrix = self.training, self.learner.matrix
        objective, params = training.objective, training.params
        norms = self._projector.project_gradients(training.gradients) if self._projector else None
        multiplier = self.sampler.sample_rows(training.gradients, round_index)
        features = matrix.usable_features
        if params.col_subsample < 1:
            matrix.set_active_features(features := sample_features(features, params, round_index))

        def fit_tree(output: int, context: ExecutionContext) -> tuple[Tree, list[_Moments], int]:
            learner = self.concurrent_learners.get(context, self.learner)
            if self._selector:
                matrix.set_active_features(
                    self._selector.select_features(features, output, self._outputs_per_tree, round_index)
                )
            quantizer = self.create_quantizer(output, multiplier, context.thread_pool)
            if self._morph:
                self._morph.configure_split_gain(learner.split_params, quantizer, output, round_index)
            tree = learner.fit(quantizer, self.derive_tree_seed(round_index, output), objective.max_step)
            tree.output, tree.weight = output, tree_weight
            if self._refits_leaves:
                self._refit_leaves(tree, multiplier)
            if self._morph:
                self._morph.shrink_leaves(tree, round_index)
            learner.enforce_monotone_constraints(tree)
            self.apply_tree(tree, learning_rate, learner.score_updater)
            return tree, quantizer.get_gradient_moments().tolist(), quantizer.n_active

        contexts = list(self.concurrent_learners) or [training.context]
        trees, moments, row_counts = zip(
            *training.context.map_tasks(fit_tree, self.first_outputs, contexts), strict=True
        )
        all_moments = [*tree_moments for tree_moments in moments]
        return list(trees), compute_diagnostics(all_moments, row_counts[0], matrix.n_active, norms)

    def derive_tree_seed(self, round_index: int, output: int) -> int:
        training = self.training
        return derive_seed(training.params.seed, "tree", round_index * len(training.scores) + output)

    def create_quantizer(
        self, output: int, multiplier: np.ndarray | None, thread_pool: ThreadPool
    ) -> GradientQuantizer:
        return self._create_quantizer(*self._get_derivatives(output), thread_pool, multiplier=multiplier)

    def apply_tree(self, tree: Tree, learning_rate: float, rows: ScoreUpdater) -> None:
        """Shrink the leaves by `learning_rate`, and add the tree to the scores of its assigned `rows`."""
        tree.shrink(learning_rate)
        rows.add_assigned_tree(tree, tree.weight, self.training.scores, tree.output)

    def _get_derivatives(self, output: int) -> tuple[np.ndarray, np.ndarray | None]:
        gradients = self.training.gradients[output : output + self._outputs_per_tree]
        hessians = self.training.hessians
        if hessians is None:
            return gradients, None if self._weights is None else self._weights[None]
        return gradients, hessians[output : output + 1] if self._outputs_per_tree == 1 else hessians

    def _refit_leaves(self, tree: Tree, multiplier: np.ndarray | None) -> None:
        """Fit the leaf parameters that need per-row data: linear slopes and renewed leaf values."""
        training, objective = self.training, self.training.objective
        leaf_rows = group_rows_by_leaf(training.score_updater.leaves, len(tree.values))
        scores = training.scores[tree.output : tree.output + self._outputs_per_tree]
        if training.params.leaf_model == "linear":
            features = collect_path_features(tree.nodes, self.learner.matrix.is_numeric)
            centers, slopes = training.score_updater.linear_solver.fit(
                features,
                *leaf_rows,
                *self._get_derivatives(tree.output),
                multiplier,
                training.params.lambda_l2,
                objective.max_step,
                objective.thread_pool,
            )
            slopes *= [
                objective.compute_step_scale(output_scores, tree.output + k)
                for k, output_scores in enumerate(scores)
            ]
            tree.linear = LinearLeafModel(features, centers, slopes)
        if objective.renews_leaf_values:
            if tree.linear:
                scores, tree.values[:] = scores.copy(), 0
                training.score_updater.add_assigned_tree(tree, 1.0, scores, 0)
            for k, output_scores in enumerate(scores):
                tree.values[:, k] = objective.renew_leaf_values(output_scores, tree.output + k, *leaf_rows)


def compute_diagnostics(
    moments: list[_Moments], n_rows: int, n_features: int, norms: tuple[float, float] | None = None
) -> dict[str, Any]:
    gradient_sum, gradient_squares, hessian_squares = map(sum, zip(*moments, strict=True))
    count = max(n_rows * len(moments), 1)
    original, projected = norms or (None, None)
    return {
        "gradient_l2_norm": math.sqrt(gradient_squares),
        "gradient_variance": max(gradient_squares / count - (gradient_sum / count) ** 2, 0.0),
        "hessian_l2_norm": math.sqrt(hessian_squares),
        "n_active_rows": n_rows,
        "n_active_features": n_features,
        "original_gradient_l2_norm": original,
        "projected_gradient_l2_norm": projected,
        "neutralization_effectiveness": norms and (max(1 - norms[1] / norms[0], 0.0) if norms[0] else 0.0),
    }
