"""The schedules that `lr_schedule` selects."""

import math

from arrowgbm.params.groups import Params


def compute_learning_rate(peak_rate: float, params: Params, round_index: int, planned_rounds: int) -> float:
    """Return a round's rate: constant, or a linear warmup followed by cosine decay to 1% of `peak_rate`."""
    if params.lr_schedule == "constant":
        return peak_rate
    warmup_rounds = max(1, round(params.lr_warmup_frac * planned_rounds))
    if round_index < warmup_rounds:
        return peak_rate * (round_index + 1) / warmup_rounds
    progress = (round_index - warmup_rounds) / max(planned_rounds - warmup_rounds - 1, 1)
    return peak_rate * (0.01 + 0.99 * (1 + math.cos(math.pi * progress)) / 2)
