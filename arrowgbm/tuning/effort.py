"""How much the search and the final fit may spend, by `training_policy` and by the shape of the data."""

import math
from dataclasses import dataclass, replace

import numpy as np

from arrowgbm.dataset.dataset import Dataset
from arrowgbm.objectives.base import Objective
from arrowgbm.params.declaration import is_auto
from arrowgbm.params.groups import Params
from arrowgbm.tuning.candidates import select_multi_strategy

MIN_ROWS_FOR_FULL_SEARCH, MAX_OUTPUTS_FOR_FULL_SEARCH = 300, 8
# A round may have this many trees before the budget shrinks. The count grows as sqrt(rows / REFERENCE_ROWS).
FULL_BUDGET_TREES, REFERENCE_ROWS = 12, 3_000
OUTPUTS_PER_SHARED_TREE = 6  # a shared tree with this many outputs is budgeted as one tree
MIN_FRACTION_FOR_BLEND, MIN_SEARCH_ROUNDS = 0.5, 30
MAX_SINGLE_MEMBER_BUDGET = 1_600  # where rounds are too slow for a blend
MIN_WIDE_SPARSE_FEATURES, MAX_SPARSE_DENSITY = 1_000, 0.1
WIDE_SPARSE_TREES = 160  # a tree on such input is budgeted as this many
MAX_WIDE_SPARSE_FRACTION = 0.2  # of the full budget, however many rows there are


@dataclass(frozen=True, kw_only=True)
class Effort:
    trees: tuple[str, ...]  # keys of TREE_SETTINGS
    features: tuple[str, ...] = ()  # keys of SearchSpace.list_feature_settings
    n_combined_trees: int = 0  # the best kinds of tree that are tried with the features that helped most
    max_combined_features: int = 2
    max_members: int = 1
    n_splits: int | None = None  # None lets the row count decide
    search_rate: float = 0.2
    max_search_rounds: int = 300  # at depth 6
    min_rate: float = 0.025
    budget: float  # for the final fit, in rounds of depth 6


# The slowest candidates come first, which balances the threads.
_TREES = ("deep exact", "deep random", "random", "exact", "shallow random", "shallow exact")
_CATEGORY_FEATURES = ("category combinations", "native categories")
_FEATURES = ("oblique", "arithmetic", "decorrelated", "integer codes", *_CATEGORY_FEATURES)
EFFORTS = {
    "fast": Effort(trees=("deep random", "random", "exact"), features=_CATEGORY_FEATURES, budget=800),
    "auto": Effort(
        trees=_TREES, features=_FEATURES, n_combined_trees=2, max_members=4, min_rate=0.02, budget=2_400
    ),
    "best": Effort(
        trees=("very deep random", *_TREES),
        features=("more oblique", "more arithmetic", *_FEATURES),
        n_combined_trees=5,
        max_combined_features=4,
        max_members=8,
        n_splits=3,
        search_rate=0.1,
        max_search_rounds=800,
        min_rate=0.01,
        budget=16_000,
    ),
}


def select_effort(params: Params, objective: Objective, has_callbacks: bool) -> Effort:
    effort, data = EFFORTS[params.training_policy], objective.data
    if data.total_rows < MIN_ROWS_FOR_FULL_SEARCH:  # too few rows to tell many candidates apart
        effort = replace(effort, trees=("random", "exact", "shallow exact"), features=(), n_splits=None)
    elif effort.n_splits and data.total_rows < 3 * REFERENCE_ROWS:
        effort = replace(effort, n_splits=5)
    if params.training_policy != "best":
        effort = _limit_effort(effort, params, objective)
    # These count or control the rounds of one sequence of trees.
    is_sequential = has_callbacks or params.early_stopping_rounds or params.boosting_mode == "dart"
    return replace(effort, max_members=1) if is_sequential or not is_auto(params.n_estimators) else effort


def _limit_effort(effort: Effort, params: Params, objective: Objective) -> Effort:
    """Reduce the effort where a round is slow for the amount of data: many outputs, or wide sparse input."""
    data, n_outputs = objective.data, objective.n_outputs
    n_trees = n_outputs
    if select_multi_strategy(params, objective) == "multi_output_tree":
        n_trees = math.ceil(n_outputs / OUTPUTS_PER_SHARED_TREE)
    if is_wide_sparse := _is_wide_sparse(data):
        n_trees = max(n_trees, WIDE_SPARSE_TREES)
    fraction = min(FULL_BUDGET_TREES * math.sqrt(max(data.total_rows / REFERENCE_ROWS, 1)) / n_trees, 1)
    if is_wide_sparse:
        fraction = min(fraction, MAX_WIDE_SPARSE_FRACTION)
    if n_outputs > MAX_OUTPUTS_FOR_FULL_SEARCH:
        effort = replace(effort, trees=EFFORTS["fast"].trees, features=EFFORTS["fast"].features)
    if n_outputs > 1:
        effort = replace(effort, n_combined_trees=0)
    budget_fraction = min(fraction, n_outputs**-0.25)
    if fraction < MIN_FRACTION_FOR_BLEND:
        return Effort(
            trees=("light random",) if is_wide_sparse and fraction < 0.15 else ("exact", "light random"),
            n_splits=1,
            search_rate=0.4,
            max_search_rounds=max(round(2 * fraction * effort.max_search_rounds), MIN_SEARCH_ROUNDS),
            budget=min(effort.budget, MAX_SINGLE_MEMBER_BUDGET) * budget_fraction,
        )
    return replace(effort, budget=effort.budget * budget_fraction)


def _is_wide_sparse(data: Dataset) -> bool:
    """Return whether many inputs are mostly zero, as in TF-IDF, whether or not they are stored sparsely."""
    if len(data.metadata.schema.names) < MIN_WIDE_SPARSE_FEATURES:
        return False
    nonzero_counts = [
        np.count_nonzero(data.bins[feature] != np.searchsorted(feature.edges, 0) + 1)
        for feature in data.metadata.features
        if feature.edges is not None
    ]
    densities = data.communicator.allreduce_sum(np.array(nonzero_counts, np.int64)) / data.total_rows
    n_sparse = len(data.metadata.sparse_features) + np.count_nonzero(densities <= MAX_SPARSE_DENSITY)
    return bool(n_sparse >= MIN_WIDE_SPARSE_FEATURES)
