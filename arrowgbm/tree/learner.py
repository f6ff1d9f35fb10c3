"""Fits one tree to gradients: grows its splits, then computes the Newton step of each leaf."""

from functools import partial

import numpy as np

from arrowgbm._kernels.binning.sparse_binned_matrix import SparseBinnedMatrix
from arrowgbm._kernels.gradients.gradient_quantizer import GradientQuantizer
from arrowgbm._kernels.growth.leaf_values import enforce_monotonicity
from arrowgbm._kernels.growth.tree_fitter import TreeFitter
from arrowgbm._kernels.growth.tree_grower import TreeGrower
from arrowgbm._kernels.histogram.feature_blocks import RowMajorBinMatrix
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm._kernels.split.split_params import SplitParams
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.dataset.encoding import EncodedData
from arrowgbm.features.numeric import NumericTransform
from arrowgbm.params.groups import Params
from arrowgbm.runtime.communicator import Communicator
from arrowgbm.tree.constraints import Constraints
from arrowgbm.tree.layout import build_bin_matrix, compute_max_bundle_bins
from arrowgbm.tree.tree import ScoreUpdater, Tree


class TrainingMatrix:
    """The binned features in the layout for histogram construction. A fit's learners share one.

    What grows with the rows is immutable and cached in `encoded`, so concurrent fits share it too. With
    `samples_features`, the dense blocks are this fit's own, and `set_active_features` must fill them.
    """

    def __init__(
        self,
        data: Dataset,
        encoded: EncodedData,
        params: Params,
        thread_pool: ThreadPool,
        n_tree_outputs: int = 1,
        samples_features: bool = False,
    ) -> None:
        self._thread_pool, get_shared = thread_pool, encoded.cache.get_or_compute
        create_constraints = partial(Constraints.from_params, params, encoded, data.metadata.schema)
        settings = params.monotone_constraints, params.feature_weights, params.interaction_constraints
        is_constrained = any(setting is not None for setting in settings)
        self.constraints = (
            create_constraints() if is_constrained else get_shared("constraints", create_constraints)
        )
        self.is_categorical, self.is_numeric, self.n_bins, self.min_bins = get_shared(
            "features", lambda: _describe_features(encoded, data.communicator)
        )
        columns, weights = encoded.train.columns, self.constraints.weights
        self.usable_features = usable = np.flatnonzero((self.n_bins - self.min_bins > 1) & (weights > 0))
        self.max_leaves = params.max_leaves or (31 if params.tree_growth == "leaf" else None)
        max_bundle_bins = compute_max_bundle_bins(
            data.total_rows, params.max_depth, self.max_leaves, n_tree_outputs
        )
        laid_out = usable
        if isinstance(columns, SparseBinnedMatrix):
            has_few_rows = columns.is_sparse & (np.diff(columns.offsets) < params.min_data_in_leaf)
            laid_out = usable[~has_few_rows[usable]]  # the others have no valid split
            max_bundle_bins = 1  # bundles save little here, and would prevent sharing the layout
        is_screenable = ~self.is_categorical & (self.min_bins == 1) & (self.constraints.directions == 0)
        is_screenable &= weights == weights.max()
        n_threads = thread_pool.thread_limit
        key = laid_out.astype(np.int32).tobytes(), is_screenable.tobytes(), max_bundle_bins, n_threads

        def build_layout() -> RowMajorBinMatrix:
            properties = self.min_bins, self.n_bins - self.min_bins, is_screenable
            table = np.column_stack([laid_out, *(values[laid_out] for values in properties)])
            return build_bin_matrix(
                columns, table, max_bundle_bins, n_threads, thread_pool, data.communicator
            )

        layout = get_shared(("layout", key), build_layout)
        self.feature_mask = np.empty(len(self.n_bins), np.uint8)
        self._set_feature_mask(usable)
        self.bin_matrix = layout.copy_layout() if samples_features else layout
        if not samples_features:
            get_shared(("packed", key), lambda: layout.pack(self.feature_mask, thread_pool))

    def set_active_features(self, features: np.ndarray) -> None:
        """Restrict subsequent trees to `features`, a subset of `usable_features`."""
        self._set_feature_mask(features)
        self.bin_matrix.pack(self.feature_mask, self._thread_pool)

    def _set_feature_mask(self, features: np.ndarray) -> None:
        self.n_active = len(features)
        self.feature_mask[:] = 0  # in place: the learners hold it
        self.feature_mask[features] = 1


def _describe_features(encoded: EncodedData, communicator: Communicator) -> tuple[np.ndarray, ...]:
    """Return, for each feature: whether it is categorical, whether numeric, its bin count and minimum bin."""
    features, columns = encoded.features, encoded.train.columns
    # Bin 0 holds missing values, so the minimum bin is 1 for a feature without any.
    min_bins = np.array([1 if bins is None else bins.min(initial=1) for bins in columns.arrays], np.uint8)
    if isinstance(columns, SparseBinnedMatrix):
        min_bins[np.searchsorted(columns.offsets, np.flatnonzero(columns.bins == 0), "right") - 1] = 0
    return (
        np.array([feature.transform.is_categorical for feature in features]),
        np.array([isinstance(feature.transform, NumericTransform) for feature in features], np.uint8),
        np.array([max(feature.n_bins, 1) for feature in features]),
        np.min(communicator.allgather(min_bins), axis=0),
    )


class TreeLearner:
    """Grows trees one at a time. After `fit`, `score_updater.leaves` holds each training row's leaf index."""

    def __init__(
        self,
        matrix: TrainingMatrix,
        score_updater: ScoreUpdater,
        data: Dataset,
        params: Params,
        thread_pool: ThreadPool,
        skip_constant_features: bool = False,
    ) -> None:
        """With `skip_constant_features`, a node keeps sampling features until one is non-constant in it.

        That option requires all rows to be local, and ignores interaction constraints.
        """
        self.matrix, self.score_updater, self._params = matrix, score_updater, params
        constraints = matrix.constraints
        self.split_params = SplitParams(
            constraints.weights,
            constraints.directions,
            matrix.is_categorical,
            l1=params.lambda_l1,
            l2=params.lambda_l2,
            min_hessian=params.min_child_hessian,
            min_rows=params.min_data_in_leaf,
            min_gain=params.min_split_gain,
            dro_radius=params.dro_radius,
            factor_penalty=params.factor_penalty,
            random_thresholds=params.random_thresholds,
        )
        grower = TreeGrower(
            matrix.bin_matrix,
            self.split_params,
            thread_pool,
            data.communicator,
            workspace=score_updater.workspace,
            max_depth=params.max_depth,
            max_leaves=matrix.max_leaves,
            best_first=params.tree_growth == "leaf",
            node_fraction=params.col_subsample_per_node,
            samples_features=min(params.col_subsample, params.col_subsample_per_node) < 1,
            skip_constant_features=skip_constant_features,
            groups=constraints.groups,
            max_categories=int(matrix.n_bins[matrix.is_categorical].max(initial=0)),
        )
        self.fitter = TreeFitter(
            grower, score_updater.assigner, matrix.feature_mask, matrix.min_bins, params.path_smoothing
        )
        self.is_monotone = bool(constraints.directions.any())

    def fit(self, quantizer: GradientQuantizer, seed: int, max_step: float = np.inf) -> Tree:
        """Return a tree whose leaf values are full Newton steps, not yet scaled by the learning rate."""
        tree = Tree(*self.fitter.fit(quantizer, seed, max_step))
        if self._params.store_node_stats:
            tree.stats = self.fitter.get_node_sums(quantizer)[:, quantizer.statistic_indices]
        return tree

    def enforce_monotone_constraints(self, tree: Tree) -> None:
        """Adjust the leaf values in place. Afterwards, only uniform scaling preserves monotonicity."""
        if self.is_monotone:
            for values in tree.values.T:
                enforce_monotonicity(tree.nodes, values, tree.cover, self.matrix.constraints.directions)
