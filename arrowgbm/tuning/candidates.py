"""The search space: kinds of tree, and kinds of additional feature."""

from typing import Any

from arrowgbm.boosting.task import TrainingTask
from arrowgbm.objectives.base import Objective
from arrowgbm.params.declaration import is_auto
from arrowgbm.params.groups import Params
from arrowgbm.tuning.regularization import compute_l2_unit

type Settings = dict[str, Any]

INITIAL_NATIVE_CATEGORIES, MAX_NATIVE_CATEGORIES = 8, 64
# If each class has its own indicator feature or category, one multi-output tree separates only a few classes.
MAX_MULTI_OUTPUT_CLASSES = 32
MAX_OUTPUTS_FOR_COMBINATIONS = 8  # each combination of categories adds a feature for each output
N_OBLIQUE_FEATURES, N_ARITHMETIC_COLUMNS, MAX_COMBINED_COLUMNS = 32, 6, 32
N_DECORRELATED_COLUMNS, N_ENCODED_INTEGERS = 16, 16
# In a balanced design, an interaction without main effects gives every split a gain of 0 on all rows.
MAX_ROW_SUBSAMPLE = 0.9
# The best of many random thresholds overfits almost like an exact one. Sampling costs time per column.
SAMPLED_COLUMN_COUNTS, WIDE_COLUMN_SUBSAMPLE = range(32, 1_000), 0.5
MIN_DEEP_DEPTH = 8
DEEP_MIN_DATA_IN_LEAF = 5  # in a smaller leaf, one or two outliers can be the median


def _tree(depth: int, *, random: bool, l2: float, smoothing: float = 0, **settings: Any) -> Settings:
    settings |= {"max_depth": depth, "random_thresholds": random}
    return settings | {"lambda_l2": l2, "path_smoothing": float(smoothing)}


_SAMPLED = {"row_subsample": 0.8, "col_subsample_per_node": 0.3}
# `lambda_l2` is in the unit of `compute_l2_unit`.
TREE_SETTINGS = {
    "very deep random": _tree(11, random=True, l2=1, smoothing=3, col_subsample_per_node=0.6),
    "deep exact": _tree(10, random=False, l2=5, smoothing=20, **_SAMPLED),
    "deep random": _tree(8, random=True, l2=1, smoothing=3),
    "random": _tree(6, random=True, l2=5, smoothing=20),
    "exact": _tree(6, random=False, l2=1),
    "shallow random": _tree(4, random=True, l2=5, smoothing=20),
    "light random": _tree(4, random=True, l2=1, smoothing=3),
    "shallow exact": _tree(3, random=False, l2=5, smoothing=20, row_subsample=0.8),
}


class SearchSpace:
    """Creates candidates for one validation split, and changes only the parameters left on "auto"."""

    def __init__(self, task: TrainingTask, params: Params) -> None:
        self._task, self._params = task, params
        objective = task.create_objective(task.data, task.thread_pool)
        self._n_outputs = objective.n_outputs
        self._l2_unit = compute_l2_unit(task, objective)
        self._common = _create_common_settings(objective, params)
        self._samples_columns = len(task.data.metadata.schema.names) in SAMPLED_COLUMN_COUNTS
        self._allows_small_leaves = objective.renews_leaf_values and params.leaf_model != "linear"

    def create_params(self, settings: Settings) -> Params:
        settings = self._common | settings
        settings["row_subsample"] = min(settings["row_subsample"], self._common["row_subsample"])
        settings["lambda_l2"] = float(f"{settings['lambda_l2'] * self._l2_unit:.3g}")
        if self._samples_columns and settings["random_thresholds"]:
            settings.setdefault("col_subsample_per_node", WIDE_COLUMN_SUBSAMPLE)
        if self._allows_small_leaves and settings["max_depth"] >= MIN_DEEP_DEPTH:
            # A sparse, steep tail of the target needs small leaves, so the deep candidates have them.
            settings["min_data_in_leaf"] = min(settings["min_data_in_leaf"], DEEP_MIN_DATA_IN_LEAF)
        min_rows = self._task.data.metadata.min_data_in_leaf
        settings["min_data_in_leaf"] = max(settings["min_data_in_leaf"], min_rows)
        if self._params.tree_growth == "leaf" or self._params.max_leaves is not None:
            settings["max_depth"] = None
        return self._params.fill_auto_values(settings).to_manual()

    def list_feature_settings(self, ranked_inputs: list[int]) -> dict[str, Settings]:
        """Return the additional features that the table allows, by name."""
        metadata, settings = self._task.data.metadata, dict[str, Settings]()
        sizes = [metadata.schema.count_categories(index) for index in self._task.data.codes]
        numbers = [index for index in ranked_inputs if metadata.schema.kinds[index] == "number"]
        columns = {"combined_columns": numbers[:MAX_COMBINED_COLUMNS]}
        can_encode = self._n_outputs <= MAX_OUTPUTS_FOR_COMBINATIONS
        if self._task.data.values is not None and numbers and can_encode:
            settings["integer codes"] = columns | {"integer_encodings": N_ENCODED_INTEGERS}
        if self._task.data.values is not None and len(numbers) > 1:
            settings["decorrelated"] = columns | {"decorrelated_features": N_DECORRELATED_COLUMNS}
            settings["oblique"] = columns | {"oblique_features": min(N_OBLIQUE_FEATURES, 6 * len(numbers))}
            settings["arithmetic"] = columns | {"arithmetic_features": N_ARITHMETIC_COLUMNS}
            if len(numbers) > 3:
                settings["more oblique"] = columns | {"oblique_features": 3 * N_OBLIQUE_FEATURES}
            if len(numbers) > N_ARITHMETIC_COLUMNS:
                settings["more arithmetic"] = columns | {"arithmetic_features": N_ARITHMETIC_COLUMNS + 3}
        if len(sizes) > 1 and can_encode:
            is_category_heavy = sorted(sizes)[-2] > MAX_NATIVE_CATEGORIES
            settings["category combinations"] = (
                {"categorical_pairs": 16, "categorical_triples": 16, "categorical_extras": True}
                if is_category_heavy
                else {"categorical_pairs": 8}
            )
        if max(sizes, default=0) > INITIAL_NATIVE_CATEGORIES:
            settings["native categories"] = {
                "max_cat_threshold": MAX_NATIVE_CATEGORIES,
                "categorical_extras": True,
            }
        return settings


def create_fallback_settings(task: TrainingTask, objective: Objective) -> Settings:
    """Return light regularization for data without a validation split: it prevents overconfidence."""
    l2 = float(f"{compute_l2_unit(task, objective):.3g}")
    return {
        "random_thresholds": True,
        "lambda_l2": l2,
        "row_subsample": MAX_ROW_SUBSAMPLE,
        "min_data_in_leaf": task.data.metadata.min_data_in_leaf,
    }


def select_multi_strategy(params: Params, objective: Objective) -> str:
    if not is_auto(params.multi_strategy):
        return params.multi_strategy
    has_few_classes = objective.link == "softmax" and objective.n_outputs <= MAX_MULTI_OUTPUT_CLASSES
    return "multi_output_tree" if has_few_classes or objective.has_coupled_outputs else "one_output_per_tree"


def _create_common_settings(objective: Objective, params: Params) -> Settings:
    # Path smoothing does not regularize renewed or linear leaves, so they need a minimum row count.
    has_unsmoothed_leaves = objective.renews_leaf_values or params.leaf_model == "linear"
    return {
        "min_data_in_leaf": min(20, objective.data.total_rows // 20 + 1) if has_unsmoothed_leaves else 1,
        # Leaves are renewed from all rows, which is less biased if half of them did not select the splits.
        "row_subsample": 0.5 if objective.renews_leaf_values else MAX_ROW_SUBSAMPLE,
        # Target encoding adds one feature per output, so it is only useful for more categories than that.
        "categorical_noise_factor": 0.5,
        "max_cat_threshold": max(INITIAL_NATIVE_CATEGORIES, objective.n_outputs),
        "multi_strategy": select_multi_strategy(params, objective),
    }
