"""An ensemble's trees, prepared for each kind of attribution."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from arrowgbm._kernels.columnar.batch import Batch
from arrowgbm._kernels.explain.feature_values import read_feature_values
from arrowgbm._kernels.explain.interventional_shap import BLOCK_ROWS
from arrowgbm._kernels.explain.path_attribution import PathAttributionKernel, compute_node_means
from arrowgbm._kernels.explain.tree_shap import TreeShapKernel
from arrowgbm._kernels.prediction.predictor import OutputType
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.ensemble.tree_arrays import TreeArrays
from arrowgbm.explain.feature_groups import MAX_BUFFER_VALUES, Accumulator, FeatureGroups
from arrowgbm.explain.interventional import InterventionalShap
from arrowgbm.explain.quantiles import attribute_sorting
from arrowgbm.features.feature import FeatureSlots, is_categorical
from arrowgbm.prediction.predictor import Predictor
from arrowgbm.runtime.memory import check_memory_limit
from arrowgbm.runtime.threads import get_thread_count
from arrowgbm.tables.reader import TableReader

# A unit of cost is about 0.5 ns per row. A stage's splits stay in cache while all row blocks pass through
# them, and its tasks are short enough for Ctrl-C.
MIN_STAGE_COST, MAX_STAGE_COST = 1 << 19, 1 << 25
COST_PER_RESULT_VALUE = 16  # each stage ends by adding to the whole result, so wide results need long stages
TRAVERSAL_COST_NS = 100


@dataclass(frozen=True)
class Attribution:
    """`accumulate` adds to an array of shape (n_rows, *row_shape)."""

    description: str
    expected_value: np.ndarray  # (n_outputs,): what a row's contributions are added to
    row_shape: tuple[int, ...]
    accumulate: Accumulator
    row_cost_ns: float
    working_bytes: int = 0
    min_thread_rows: int = 0  # for a kernel whose cost per row falls with the number of rows
    read_values: Callable[[Batch, int, int], np.ndarray] | None = None  # replaces `read_features`


class Explainer:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self.reader = predictor, predictor.reader
        self.ensemble = ensemble = predictor.ensemble
        self._n_inputs, trees = len(ensemble.schema.names), ensemble.trees
        self._slots = FeatureSlots((feature.transform for feature in ensemble.features), self._n_inputs)
        self._groups = FeatureGroups(ensemble.features, self._n_inputs)
        threshold = np.where(is_categorical(trees.feature, ensemble.features), -1.0, trees.threshold)
        self._trees = replace(trees, threshold=threshold, value=_evaluate_leaves_at_means(trees))
        root_means = compute_node_means(self._trees)[trees.tree_offsets[:-1]] * trees.tree_weight[:, None]
        self.expected_value = np.array(ensemble.base_score)
        np.add.at(self.expected_value, trees.tree_output[:, None] + np.arange(trees.leaf_width), root_means)

    def __reduce__(self) -> tuple[Any, ...]:
        return Explainer, (self.predictor,)

    @cached_property
    def shap_values(self) -> Attribution:
        shape = (self._n_inputs, self.ensemble.n_outputs)
        return self._create_shap_attribution("SHAP values", shape, self._shap_kernel.value_costs)

    @cached_property
    def shap_interactions(self) -> Attribution:
        shape = (self._n_inputs, self._n_inputs, self.ensemble.n_outputs)
        attribution = self._create_shap_attribution(
            "SHAP interaction values", shape, self._shap_kernel.interaction_costs
        )
        return replace(attribution, working_bytes=self._shap_kernel.interaction_scratch_bytes)

    @cached_property
    def path_contributions(self) -> Attribution:
        """Each split credits its feature with the change in node mean along the row's path."""
        trees, groups, means = self._trees, self._groups.indices, compute_node_means(self._trees)
        return Attribution(
            description="path contributions",
            expected_value=self.expected_value,
            row_shape=(self._n_inputs, self.ensemble.n_outputs),
            accumulate=self._groups.map_to_inputs(
                lambda *args: PathAttributionKernel(trees, groups, means).add_contributions(*args)
            ),
            row_cost_ns=TRAVERSAL_COST_NS * trees.n_trees,
        )

    def select_shap_attribution(self, background: Any, n_jobs: int | None) -> Attribution:
        """Return path-dependent SHAP values or, given a `background` table, interventional ones."""
        if background is None:
            return self.shap_values
        batches = list(TableReader(self.ensemble.schema, "background").read_batches(background))
        if not any(batch.n_rows for batch in batches):
            raise ValueError("background has no rows, and needs at least one")
        scores = np.concatenate(
            [self.predictor.score_batch(item, None, OutputType.RAW, n_jobs) for item in batches]
        )
        expected_value = scores.reshape(len(scores), -1).mean(axis=0)
        method = InterventionalShap(
            self.ensemble, replace(self._trees, value=self.ensemble.trees.value), batches
        )
        return Attribution(
            description="interventional SHAP values",
            expected_value=expected_value,
            row_shape=(self._n_inputs, self.ensemble.n_outputs),
            accumulate=self._add_sorting(method.groups.map_to_inputs(method.accumulate), expected_value),
            row_cost_ns=method.row_cost_ns,
            min_thread_rows=BLOCK_ROWS,
            read_values=method.read_values,
        )

    def read_features(self, batch: Batch, start: int, stop: int) -> np.ndarray:
        """Return the (n_features, n_rows) values of rows [start, stop)."""
        return read_feature_values(self._slots.bind(batch), self._slots.indices, start, stop)

    def find_leaves(self, X: Any, n_jobs: int | None) -> np.ndarray:
        """Return the (n_rows, n_trees) index of each row's leaf among the nodes of each tree."""
        batches, n_trees = list(self.reader.read_batches(X)), self._trees.n_trees
        n_rows = sum(batch.n_rows for batch in batches)
        description = f"the leaves of {n_rows:,} rows in {n_trees:,} trees"
        check_memory_limit(description, 4 * n_rows * n_trees, 0, "Pass fewer rows at a time.")
        leaves = remaining = np.empty((n_rows, n_trees), np.int32)
        kernel = PathAttributionKernel(self._trees, self._groups.indices, None)
        thread_pool = ThreadPool(get_thread_count(n_jobs))
        step = MAX_BUFFER_VALUES // (self._n_inputs + 1) + 1
        for batch in batches:
            for start in range(0, batch.n_rows, step):
                values = self.read_features(batch, start, min(start + step, batch.n_rows))
                chunk, remaining = np.split(remaining, [values.shape[1]])
                kernel.find_leaves(values, chunk, thread_pool)
        return leaves

    @cached_property
    def _shap_kernel(self) -> TreeShapKernel:
        return TreeShapKernel(self._trees, self._groups.indices, self._groups.n_groups)

    def _create_shap_attribution(
        self, description: str, row_shape: tuple[int, ...], tree_costs: np.ndarray
    ) -> Attribution:
        trees, groups, kernel = self._trees, self._groups.indices, self._shap_kernel
        budget = min(max(MIN_STAGE_COST, COST_PER_RESULT_VALUE * math.prod(row_shape[:-1])), MAX_STAGE_COST)
        stages = _plan_stages(trees, tree_costs, budget, self.ensemble.n_outputs)

        def accumulate(values: np.ndarray, out: np.ndarray, thread_pool: ThreadPool) -> None:
            for output, tree_indices, cost in stages:
                kernel.add_contributions(values, tree_indices, output, out, cost, thread_pool)
            if trees.linear is not None:
                main_effects = out if out.ndim == 3 else np.einsum("riik->rik", out)
                PathAttributionKernel(trees, groups, None).add_contributions(
                    values, main_effects, thread_pool
                )

        row_cost_ns = tree_costs.sum() * trees.leaf_width / 2
        by_input = self._add_sorting(self._groups.map_to_inputs(accumulate), self.expected_value)
        return Attribution(description, self.expected_value, row_shape, by_input, row_cost_ns)

    def _add_sorting(self, accumulate: Accumulator, expected_value: np.ndarray) -> Accumulator:
        """Make the contributions to several quantiles add up to the sorted predictions."""
        output = self.ensemble.output
        if output.link != "sorted":
            return accumulate
        ascending = np.argsort(output.quantiles or range(self.ensemble.n_outputs))

        def accumulate_sorted(values: np.ndarray, out: np.ndarray, thread_pool: ThreadPool) -> None:
            accumulate(values, out, thread_pool)
            attribute_sorting(out, expected_value, ascending)

        return accumulate_sorted


def _plan_stages(
    trees: TreeArrays, costs: np.ndarray, budget: int, n_outputs: int
) -> list[tuple[int, np.ndarray, float]]:
    """Return (output, tree indices, cost) per stage. The model alone fixes them, and so the sums."""
    first_output, stages = trees.tree_output, []
    for output in range(n_outputs):
        indices = np.flatnonzero(
            (first_output <= output) & (output < first_output + trees.leaf_width) & (costs > 0)
        )
        boundaries = np.flatnonzero(np.diff(np.cumsum(costs[indices]) // budget)) + 1
        stages += [
            (output, stage, costs[stage].sum()) for stage in np.split(indices, boundaries) if len(stage)
        ]
    return stages


def _evaluate_leaves_at_means(trees: TreeArrays) -> np.ndarray:
    terms = trees.linear
    if terms is None:
        return trees.value
    value = trees.value.copy()
    leaf = np.repeat(np.arange(len(value)), np.diff(terms.offsets))
    np.add.at(value, leaf, terms.slope * (terms.feature_means[terms.feature] - terms.centre)[:, None])
    return value
