"""The invariants that are checked before a model is saved, and before a kernel reads a loaded one."""

from collections.abc import Sequence

import numpy as np

from arrowgbm._kernels.traversal.preorder import compute_right_children
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.tree_arrays import LinearTerms, TreeArrays
from arrowgbm.features.feature import Feature, is_categorical, is_sorted
from arrowgbm.runtime.validation import require
from arrowgbm.tables.schema import MAX_OUTPUTS

MAX_NODES = 2**31 - 1
MAX_DEPTH = 10_000


def validate_ensemble(ensemble: Ensemble) -> None:
    n_outputs, calibration, rounds = ensemble.n_outputs, ensemble.calibration, ensemble.round_offsets
    require(1 <= n_outputs <= MAX_OUTPUTS, f"a model has 1 to {MAX_OUTPUTS:,} outputs, not {n_outputs:,}")
    require(np.isfinite(ensemble.base_score).all(), "a base score is not finite")
    ensemble.output.validate(n_outputs)
    require(
        calibration is None or (calibration.ndim == 1 and len(calibration) and is_sorted(calibration)),
        "its calibration is not sorted",
    )
    if ensemble.calibration_strata:
        ensemble.calibration_strata.validate(calibration)
    if ensemble.target_fingerprint:
        ensemble.target_fingerprint.validate()
    for index, feature in enumerate(ensemble.features):
        try:
            feature.validate(ensemble.schema)
        except ValueError as error:
            raise ValueError(f"features[{index}] is invalid: {error}") from None
    _validate_trees(ensemble.trees, len(ensemble.features), n_outputs)
    covers_trees = len(rounds) and rounds[0] == 0 and rounds[-1] == ensemble.trees.n_trees
    require(covers_trees and is_sorted(rounds), "round_offsets does not partition the trees")
    _validate_category_sets(ensemble)
    if ensemble.profile:
        ensemble.profile.validate(ensemble.schema)
    if ensemble.trees.linear:
        _validate_linear_terms(ensemble.trees.linear, ensemble.features)


def _is_in_range(indices: np.ndarray, start: int, stop: int) -> bool:
    return len(indices) == 0 or (start <= indices.min() and indices.max() < stop)


def _validate_trees(trees: TreeArrays, n_features: int, n_outputs: int) -> None:
    require(len(trees.feature) <= MAX_NODES, f"a model has at most {MAX_NODES:,} nodes")
    require(_is_in_range(trees.feature, -1, n_features), f"a split's feature is not in [0, {n_features})")
    right = compute_right_children(trees.feature, trees.tree_offsets, MAX_DEPTH)
    require(np.array_equal(right, trees.right), "its nodes are not in preorder")
    is_output = _is_in_range(trees.tree_output, 0, n_outputs - trees.leaf_width + 1)
    require(is_output, f"a tree's outputs are not in [0, {n_outputs})")
    require(np.isfinite(trees.tree_weight).all(), "a tree's weight is not finite")
    require(np.isfinite(trees.value).all(), "a leaf's value is not finite")
    require(not np.isnan(trees.threshold).any(), "a threshold is NaN")
    require((np.isfinite(trees.cover) & (trees.cover >= 0)).all(), "a cover is negative or not finite")


def _validate_category_sets(ensemble: Ensemble) -> None:
    trees, codes = ensemble.trees, ensemble.trees.category_codes
    if len(codes) == 0:
        return
    node = np.repeat(np.arange(len(trees.feature)), np.diff(trees.category_offsets))
    transforms = (feature.transform for feature in ensemble.features)
    counts = [
        ensemble.schema.count_categories(item.source) if item.is_categorical else 0 for item in transforms
    ]
    limits = np.array([*counts, 0])[trees.feature[node]]
    require(((codes >= 0) & (codes < limits)).all(), "a split names a category that does not exist")
    require(((codes[:-1] < codes[1:]) | (node[:-1] != node[1:])).all(), "a split's categories do not ascend")


def _validate_linear_terms(linear: LinearTerms, features: Sequence[Feature]) -> None:
    require(
        _is_in_range(linear.feature, 0, len(features)), f"a term's feature is not in [0, {len(features)})"
    )
    require(not is_categorical(linear.feature, features).any(), "a linear term is on a category")
    is_joint = np.array([len(feature.transform.sources) > 1 for feature in features], bool)
    require(not is_joint[linear.feature].any(), "a linear term is on a feature of several inputs")
    require(np.isfinite(linear.centre).all() and np.isfinite(linear.slope).all(), "a term is not finite")
