"""A boosted forest's trees as separate models, and their path contributions."""

from dataclasses import replace
from typing import Any

import numpy as np

from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.explain.runner import AttributionRunner
from arrowgbm.model.model import Model

type Graph = list[list[list[ForestTree]]]  # by layer, output and tree


class ForestTree(Model):
    """One tree of a boosted forest, before its mixing weight."""

    def feature_contributions(self, X: Any) -> tuple[float, np.ndarray]:
        """Return the root's mean and n x p path contributions, which add up to `predict`."""
        bias, contributions = compute_path_contributions(self, X, None)
        return float(bias[0]), contributions[:, :, 0]


def compute_path_contributions(model: Model, X: Any, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
    explainer = model._explainer
    runner = AttributionRunner(explainer, explainer.path_contributions, n_jobs)
    return explainer.expected_value.copy(), runner.explain_table(X)


def build_graph(model: Model, n_layers: int) -> Graph:
    def extract_tree(index: int) -> ForestTree:
        tree = model.forest.slice_trees(index, index + 1)
        tree = replace(tree, tree_output=np.zeros(1), tree_weight=np.ones(1))
        return ForestTree(Ensemble(model.schema, model.ensemble.features, tree, np.arange(2), np.zeros(1)))

    trees = np.array([*map(extract_tree, range(model.forest.n_trees))])
    return reshape_by_layer(trees, model, n_layers).tolist()


def reshape_by_layer(per_tree: np.ndarray, model: Model, n_layers: int) -> np.ndarray:
    return per_tree.reshape(n_layers, len(model.base_score), -1 if n_layers else 0)
