"""Selection of `n_estimators` and `learning_rate`.

A trial estimates the best product of rounds and learning rate at a high rate. The final fit uses a lower
rate and more rounds, as far as its budget allows.
"""

import math
from collections.abc import Sequence
from typing import Any

from arrowgbm.boosting.task import TrainingTask
from arrowgbm.params.declaration import is_auto
from arrowgbm.params.groups import Params
from arrowgbm.tuning.blending import Weights
from arrowgbm.tuning.candidates import Settings
from arrowgbm.tuning.effort import Effort
from arrowgbm.tuning.trials import Trial

MAX_RATE, MAX_ROUNDS = 0.5, 20_000
FULL_BUDGET_ROWS, MIN_BUDGET_FRACTION = 1_200, 0.2
# The best rounds * rate is proportional to n_rows**ROW_COUNT_EXPONENT / rate**RATE_EXPONENT.
ROW_COUNT_EXPONENT, RATE_EXPONENT = 0.4, 0.15
# Selection alone lowers the relative loss by about CHANCE_GAIN_ROWS / validation rows. A trial of smaller
# gain has its length shrunk, so a model without evidence stays near the base score.
CHANCE_GAIN_ROWS = 4
# A round's time and size, in leaves: its own, plus this many per level. Depth 6 typically costs UNIT_COST.
LEAVES_PER_LEVEL, UNIT_COST = 8, 95
# Above LARGE_DATA_ROWS, a low learning rate gains less accuracy and costs more time.
LARGE_DATA_ROWS, LARGE_DATA_EXPONENT = 50_000, 0.2


def compute_search_schedule(params: Params, effort: Effort, n_rows: int, depth: int | None) -> Settings:
    """Return the trials' rate and rounds. Their product is at most what the final fit can reach."""
    if is_auto(params.learning_rate):
        rate, max_fit_rate = effort.search_rate, MAX_RATE
    else:
        rate, max_fit_rate = max(params.learning_rate, effort.search_rate), params.learning_rate
    if params.boosting_mode == "dart":
        rate = max_fit_rate
    depth_factor = min(max(6 / (depth or 6), 0.6), 4 / 3)
    rounds = math.ceil(effort.max_search_rounds * depth_factor * _compute_small_data_factor(n_rows))
    if not is_auto(params.n_estimators):
        rounds = min(rounds, math.ceil(params.n_estimators * max_fit_rate / rate))
    return {"learning_rate": rate, "n_estimators": rounds, "lr_schedule": "constant"}


def compute_short_fit_rate(n_estimators: int) -> float:
    """Return the learning rate at which `n_estimators` rounds fit 90% of the residual."""
    return round(1 - 0.1 ** (1 / n_estimators), 2)


class FitScheduler:
    """Converts trials on `splits` to the settings of a fit on `n_rows` rows."""

    def __init__(self, params: Params, effort: Effort, n_rows: int, splits: Sequence[TrainingTask]) -> None:
        self._params = params
        self._row_ratio = n_rows * len(splits) / sum(split.data.total_rows for split in splits)
        self._chance_gain = CHANCE_GAIN_ROWS / sum(split.evals["holdout"].total_rows for split in splits)
        large_data_factor = max(n_rows / LARGE_DATA_ROWS, 1) ** LARGE_DATA_EXPONENT
        self._min_rate = effort.min_rate * large_data_factor**2
        fraction = math.sqrt(_compute_small_data_factor(n_rows)) / large_data_factor
        self._budget = effort.budget * UNIT_COST * fraction

    def schedule_trial(self, trial: Trial) -> Settings:
        """Return the settings of one model, given any explicit `n_estimators` or `learning_rate`."""
        params, length = self._params, self._estimate_length(trial)
        rate, max_rounds = params.learning_rate, float(MAX_ROUNDS)
        if params.boosting_mode == "dart":  # it rescales earlier rounds, so more cannot offset a lower rate
            rate = trial.params.learning_rate
        elif is_auto(rate):
            rounds = self._allocate_rounds({trial: 1.0}, {trial: length})[trial]
            rate = _compute_rate(trial, length, rounds)
            if not is_auto(params.n_estimators):
                # With early stopping, `n_estimators` is only an upper bound.
                min_rate = rate if params.early_stopping_rounds else 0
                rate = max(_compute_rate(trial, length, params.n_estimators), min_rate)
        rounds = min(_compute_rounds(trial, length, rate), max_rounds)
        if params.early_stopping_rounds and params.lr_schedule == "constant":
            rounds = 2 * rounds + params.early_stopping_rounds  # enough for early stopping to trigger
        return self._scale_settings(trial) | {"learning_rate": rate, "n_estimators": math.ceil(rounds)}

    def schedule_blend(self, weights: Weights) -> tuple[int, list[dict[str, Any]]]:
        """Return the blend's rounds, and each member's settings. The first member has one step per round."""
        lengths = {trial: self._estimate_length(trial) for trial in weights}
        rate = self._params.learning_rate
        if is_auto(rate):
            rounds = self._allocate_rounds(weights, lengths)
        else:
            rounds = {
                trial: min(_compute_rounds(trial, lengths[trial], rate), MAX_ROUNDS) for trial in weights
            }
        n_rounds, members = math.ceil(min(rounds.values())), []
        for trial, weight in weights.items():
            steps = min(max(round(rounds[trial] / n_rounds), 1), 1000)
            member_rate = _compute_rate(trial, lengths[trial], steps * n_rounds) if is_auto(rate) else rate
            members.append(
                self._scale_settings(trial) | {"learning_rate": member_rate, "weight": weight, "steps": steps}
            )
        return n_rounds, sorted(members, key=lambda member: member["steps"])

    def _estimate_length(self, trial: Trial) -> float:
        """Return the rounds that all rows need at the trial's rate. A fit has at least one small step."""
        reliability = (1 - trial.loss) / (1 - trial.loss + self._chance_gain)
        length = max(trial.best_round * reliability, 0.05) * self._row_ratio**ROW_COUNT_EXPONENT
        return length * (2 if self._params.lr_schedule == "warmup_cosine" else 1)  # its mean rate is half

    def _allocate_rounds(self, weights: Weights, lengths: dict[Trial, float]) -> dict[Trial, float]:
        """Minimize the weighted mean of the learning rates, for a total cost of the budget."""
        costs = {trial: _estimate_cost(trial) for trial in weights}
        shares = {
            trial: math.sqrt(weight * lengths[trial] / costs[trial]) for trial, weight in weights.items()
        }
        scale = self._budget / sum(shares[trial] * costs[trial] for trial in weights)
        return {
            trial: min(scale * share, _compute_rounds(trial, lengths[trial], self._min_rate))
            for trial, share in shares.items()
        }

    def _scale_settings(self, trial: Trial) -> Settings:
        """Return the trial's settings, with one more level for each factor of 4 in the row count."""
        settings = {name: getattr(trial.params, name) for name in self._params.get_auto_names()}
        if settings.get("max_depth"):
            settings["max_depth"] += int(math.log(max(self._row_ratio, 1), 4))
        return settings


def _compute_small_data_factor(n_rows: int) -> float:
    return min(max(n_rows / FULL_BUDGET_ROWS, MIN_BUDGET_FRACTION), 1)


def _estimate_cost(trial: Trial) -> float:
    depth = trial.params.max_depth or 7
    return trial.leaves_per_round / trial.trees_per_round + LEAVES_PER_LEVEL * depth


def _compute_rate(trial: Trial, length: float, rounds: float) -> float:
    rate = trial.params.learning_rate * (length / rounds) ** (1 / (1 + RATE_EXPONENT))
    return float(f"{min(rate, MAX_RATE):.2g}")


def _compute_rounds(trial: Trial, length: float, rate: float) -> float:
    return length * (trial.params.learning_rate / rate) ** (1 + RATE_EXPONENT)
