"""Which trials the search runs, in three concurrent stages: trees, features, and the best of both."""

import math
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from arrowgbm.params.groups import Params
from arrowgbm.tuning.candidates import TREE_SETTINGS, SearchSpace, Settings
from arrowgbm.tuning.effort import Effort
from arrowgbm.tuning.schedule import compute_search_schedule
from arrowgbm.tuning.trials import Trial, TrialRunner

PRUNING_MARGIN = 0.05  # a trial this much worse than the best can still be useful in a blend
# A relative loss reduction below IMPROVEMENT_MARGIN / sqrt(validation rows) is treated as noise.
IMPROVEMENT_MARGIN = 0.2
_TUNABLE_NAMES = [name for name in Params().get_auto_names() if name != "n_estimators"]


def run_portfolio(runner: TrialRunner, params: Params, effort: Effort) -> list[Trial]:
    """Return the trials, by ascending loss."""
    portfolio = _Portfolio(runner, params, effort)
    trees = portfolio.run_stage({name: TREE_SETTINGS[name] for name in effort.trees})
    best_tree = trees[0]
    features = portfolio.list_features(best_tree)
    variants = portfolio.run_stage(
        {f"{best_tree.name} + {name}": TREE_SETTINGS[best_tree.name] | features[name] for name in features}
    )
    n_validation_rows = sum(task.evals["holdout"].total_rows for task in runner.tasks)
    max_loss = best_tree.loss - IMPROVEMENT_MARGIN / math.sqrt(n_validation_rows) * abs(best_tree.loss)
    useful = [trial.name.removeprefix(f"{best_tree.name} + ") for trial in variants if trial.loss < max_loss]
    names, combined = _combine_features(
        {name: features[name] for name in useful}, effort.max_combined_features
    )
    portfolio.run_stage(
        {
            " + ".join([tree.name, *names]): TREE_SETTINGS[tree.name] | combined
            for tree in trees[: effort.n_combined_trees]
        }
    )
    return sorted(portfolio.trials, key=attrgetter("loss"))


def get_tunable_values(params: Params) -> dict[str, Any]:
    values = {name: getattr(params, name) for name in _TUNABLE_NAMES}
    columns = values["combined_columns"]  # any collection of indices and names
    return values | {"combined_columns": None if columns is None else [*map(str, columns)]}


def _combine_features(features: Mapping[str, Settings], max_count: int) -> tuple[list[str], Settings]:
    """Return the names and merged settings of the first `max_count` of `features` that add a parameter."""
    names, combined = list[str](), dict[str, Any]()
    for name, settings in features.items():
        if len(names) < max_count and settings.keys() - combined.keys():
            names.append(name)
            combined = settings | combined
    return names, combined


class _Portfolio:
    def __init__(self, runner: TrialRunner, params: Params, effort: Effort) -> None:
        self._runner, self._params, self._effort = runner, params, effort
        self._space = SearchSpace(runner.tasks[0], params)
        self.trials: list[Trial] = []

    def run_stage(self, settings: Mapping[str, Settings]) -> list[Trial]:
        """Return, by ascending loss, the trials of the candidates that differ from all earlier ones."""
        candidates: dict[str, Params] = {}
        for name, item in settings.items():
            candidate = self._create_candidate(item)
            earlier = [*(trial.params for trial in self.trials), *candidates.values()]
            if get_tunable_values(candidate) not in map(get_tunable_values, earlier):
                candidates[name] = candidate
        best_loss = min((trial.loss for trial in self.trials), default=math.inf)
        stage = self._runner.run(candidates, best_loss + PRUNING_MARGIN * abs(best_loss))
        self.trials += stage
        return sorted(stage, key=attrgetter("loss"))

    def list_features(self, trial: Trial) -> dict[str, Settings]:
        """Return the effort's feature settings that add a feature to `trial`, by name."""
        available = self._space.list_feature_settings(trial.ranked_inputs)
        names = [name for name in self._effort.features if name in available]
        candidates = [self._create_candidate(TREE_SETTINGS[trial.name] | available[name]) for name in names]
        base_count, *counts = self._runner.count_features([trial.params, *candidates])
        return {
            name: available[name] for name, count in zip(names, counts, strict=True) if count != base_count
        }

    def _create_candidate(self, settings: Settings) -> Params:
        candidate, n_rows = self._space.create_params(settings), self._runner.tasks[0].data.total_rows
        schedule = compute_search_schedule(self._params, self._effort, n_rows, candidate.max_depth)
        return candidate.replace(**schedule)
