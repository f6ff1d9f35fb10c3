"""Interventional SHAP values of the input columns, against a background table."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from arrowgbm._kernels.columnar.batch import Batch, ColumnMapping
from arrowgbm._kernels.columnar.category_table import NULL_CODE, TABLE_OFFSET, CategoryTable
from arrowgbm._kernels.columnar.column_view import view_numpy_array
from arrowgbm._kernels.explain.coalition_shap import BACKGROUND_ROWS, MAX_FEATURE_PLAYERS, CoalitionShapKernel
from arrowgbm._kernels.explain.feature_values import read_feature_values
from arrowgbm._kernels.explain.interventional_shap import InterventionalShapKernel
from arrowgbm._kernels.runtime.parallel_map import parallel_map
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.tree_arrays import TreeArrays, counts_to_offsets
from arrowgbm.explain.feature_groups import MAX_BUFFER_VALUES, FeatureGroups
from arrowgbm.features.encoded import EncodedTransform
from arrowgbm.features.feature import Feature, FeatureSlots
from arrowgbm.features.numeric import NumericTransform
from arrowgbm.features.transform import FeatureTransform
from arrowgbm.tables.categories import build_category_table
from arrowgbm.tables.schema import Schema

# Cost per node: of a row in the pattern kernel, and of a row and a background mask in the coalition kernel.
PATTERN_COST_NS, COALITION_COST_NS = 3, 100
STAGE_COST_NS = 1e8  # Ctrl-C is handled between stages


class InterventionalShap:
    """A tree with a feature of several inputs needs that feature's value for each mixture of two rows.

    `read_values` therefore returns the features, followed by the inputs from which those are recomputed.
    """

    def __init__(self, ensemble: Ensemble, trees: TreeArrays, background: Sequence[Batch]) -> None:
        schema, transforms = ensemble.schema, [feature.transform for feature in ensemble.features]
        is_mixed = np.array([*(_is_recomputable(item, schema) for item in transforms), False])
        mixed = [transforms[index] for index in np.flatnonzero(is_mixed)]
        self._mixer = _FeatureMixer(mixed, schema, len(transforms))
        self._slots = FeatureSlots([*transforms, *self._mixer.input_transforms], len(schema.kinds))
        self._background = np.hstack([self.read_values(batch, 0, batch.n_rows) for batch in background])
        grouped_transforms = [
            NumericTransform(item.source) if is_mixed[index] else item
            for index, item in enumerate(transforms)
        ]
        self.groups = FeatureGroups([*map(Feature, grouped_transforms)], len(schema.kinds))

        self._pattern_kernel = InterventionalShapKernel(trees, self.groups.indices, self._background)
        has_mixed = np.diff(counts_to_offsets(is_mixed[trees.feature])[trees.tree_offsets]) > 0
        uses_patterns = self._pattern_kernel.is_supported & ~has_mixed
        sizes = np.diff(trees.tree_offsets) * trees.leaf_width
        self._pattern_trees, self._pattern_sizes = np.flatnonzero(uses_patterns), sizes[uses_patterns]
        self._coalition_size = int(sizes[~uses_patterns].sum())
        players = np.full((len(transforms), MAX_FEATURE_PLAYERS), -1, np.int32)
        players[:, 0] = self.groups.indices
        offsets = np.zeros(len(transforms), np.int64)
        offsets[is_mixed[:-1]] = self._mixer.offsets[:-1]
        for index in np.flatnonzero(is_mixed):
            sources = transforms[index].sources
            players[index, : len(sources)] = sources
        self._coalition_arguments = trees, np.flatnonzero(~uses_patterns), players, offsets

    @property
    def row_cost_ns(self) -> float:
        n_masks = -(-self._background.shape[1] // BACKGROUND_ROWS)
        return (
            PATTERN_COST_NS * self._pattern_sizes.sum() + COALITION_COST_NS * self._coalition_size * n_masks
        )

    def read_values(self, batch: Batch, start: int, stop: int) -> np.ndarray:
        return read_feature_values(self._slots.bind(batch), self._slots.indices, start, stop)

    def accumulate(self, values: np.ndarray, out: np.ndarray, thread_pool: ThreadPool) -> None:
        """Add the contributions of `groups` to `out`."""
        self._accumulate_patterns(values, out, thread_pool)
        if self._coalition_size:
            self._accumulate_coalitions(values, out, thread_pool)

    def _accumulate_patterns(self, values: np.ndarray, out: np.ndarray, thread_pool: ThreadPool) -> None:
        transposed, n_background = np.zeros(out.shape[::-1]), self._background.shape[1]
        stage_size = STAGE_COST_NS / PATTERN_COST_NS / (n_background + len(out) / thread_pool.size)
        boundaries = np.flatnonzero(np.diff(self._pattern_sizes.cumsum() // stage_size)) + 1
        for stage in np.split(self._pattern_trees, boundaries):
            self._pattern_kernel.add_contributions(values, stage, transposed, thread_pool)
        out += transposed.T

    def _accumulate_coalitions(self, values: np.ndarray, out: np.ndarray, thread_pool: ThreadPool) -> None:
        kernel, n_background = CoalitionShapKernel(*self._coalition_arguments), self._background.shape[1]
        memory_bound = MAX_BUFFER_VALUES // (BACKGROUND_ROWS * (self._mixer.offsets[-1] + 1))
        time_bound = STAGE_COST_NS / (COALITION_COST_NS * self._coalition_size) * thread_pool.size
        step = max(int(min(memory_bound, time_bound)), thread_pool.size)
        for first in range(0, n_background, BACKGROUND_ROWS):
            kernel.set_background(background := self._background[:, first : first + BACKGROUND_ROWS].copy())
            for start in range(0, len(out), step):
                rows = values[:, start : start + step].copy()
                mixed = self._mixer.mix_rows(rows, background, thread_pool)
                kernel.add_contributions(
                    rows, mixed, 1 / n_background, out[start : start + step], thread_pool
                )


class _FeatureMixer:
    """Evaluates features of several inputs on rows that take some of them from each of two rows."""

    def __init__(self, transforms: list[FeatureTransform], schema: Schema, first_input_row: int) -> None:
        inputs = sorted({*transform.sources for transform in transforms})
        self.input_transforms = [_create_input_transform(schema, index) for index in inputs]
        self.offsets = counts_to_offsets([2 ** len(transform.sources) - 2 for transform in transforms])
        self._input_rows = slice(first_input_row, None)
        # A categorical input is read as its code, so these tables map each code to itself.
        tables: list[CategoryTable | None] = [None] * len(schema.kinds)
        for index in inputs:
            if schema.kinds[index] == "category":
                tables[index] = build_category_table(pa.array(np.arange(schema.count_categories(index))))
        self._mixtures: list[tuple[ColumnMapping, FeatureSlots]] = []
        for transform in transforms:
            slots = FeatureSlots([transform], len(schema.kinds))
            for assignment in range(1, 2 ** len(transform.sources) - 1):
                locations: list[tuple[int, int] | None] = [None] * len(schema.kinds)
                for bit, source in enumerate(transform.sources):
                    locations[source] = inputs.index(source) + len(inputs) * (assignment >> bit & 1), 0
                self._mixtures.append((ColumnMapping(locations, tables), slots))

    def mix_rows(self, rows: np.ndarray, background: np.ndarray, thread_pool: ThreadPool) -> np.ndarray:
        """Return the `mixed` argument of CoalitionShapKernel."""
        n_rows, n_background = rows.shape[1], background.shape[1]
        columns = (
            *np.tile(background[self._input_rows], n_rows),
            *rows[self._input_rows].repeat(n_background, axis=1),
        )
        views = [view_numpy_array(column, None) for column in columns]
        mixed = np.empty((len(self._mixtures), n_rows, n_background))

        def evaluate_mixture(index: int) -> None:
            mapping, slots = self._mixtures[index]
            batch = slots.bind(Batch(views, mapping))
            mixed[index].reshape(1, -1)[:] = read_feature_values(batch, slots.indices, 0, batch.n_rows)

        parallel_map(thread_pool, evaluate_mixture, len(mixed), 3.0 * mixed.size)
        return mixed


def _is_recomputable(transform: FeatureTransform, schema: Schema) -> bool:
    """Return whether the feature combines a few numbers or category codes, and so no text."""
    sources = transform.sources
    reads_text = not transform.reads_codes and any(schema.kinds[source] == "category" for source in sources)
    return 1 < len(sources) == len({*sources}) <= MAX_FEATURE_PLAYERS and not reads_text


def _create_input_transform(schema: Schema, index: int) -> FeatureTransform:
    if schema.kinds[index] != "category":
        return NumericTransform(index)
    codes = np.arange(-TABLE_OFFSET, schema.count_categories(index), dtype=np.float64)
    codes[NULL_CODE + TABLE_OFFSET] = np.nan
    return EncodedTransform(index, codes)
