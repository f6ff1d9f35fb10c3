"""Selection of a blend's members and weights from the trials' out-of-fold scores."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from arrowgbm.boosting.blend import blend_scores
from arrowgbm.tuning.trials import Trial
from arrowgbm.tuning.validation_loss import ValidationLoss

type Weights = dict[Trial, float]

SELECTIONS_PER_MEMBER = 2
PRIOR_SELECTIONS = 3  # per member; weights that are fitted to a holdout generalize better if nearly equal


def select_members(trials: Sequence[Trial], compute_loss: ValidationLoss, max_members: int) -> Weights:
    """Return weights that sum to 1, by greedy selection with replacement (Caruana et al., 2004)."""
    best_trial = min(trials, key=lambda trial: trial.loss)
    # Equal losses mean the same model: a candidate whose extra features were not used.
    trials = [*reversed({trial.loss: trial for trial in reversed(trials) if trial.best_round}.values())]
    counts = Counter([best_trial])
    while best_trial.best_round and max_members > 1 and counts.total() < SELECTIONS_PER_MEMBER * max_members:
        options = [counts + Counter([trial]) for trial in (trials if len(counts) < max_members else counts)]
        counts = min(options, key=lambda option: compute_loss(blend_fold_scores(_normalize(option))))
    return _normalize(Counter({trial: count + PRIOR_SELECTIONS for trial, count in counts.items()}))


def blend_fold_scores(weights: Weights) -> list[np.ndarray]:
    by_fold = zip(*(trial.scores for trial in weights), strict=True)
    return [blend_scores(scores, [*weights.values()]) for scores in by_fold]


def _normalize(counts: Counter[Trial]) -> Weights:
    return {trial: count / counts.total() for trial, count in counts.most_common()}
