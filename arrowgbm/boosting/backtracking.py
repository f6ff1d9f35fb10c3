"""Backtracking line search for formulas, whose Newton steps can overshoot or leave the domain."""

from itertools import count

import numpy as np

from arrowgbm.boosting.newton import NewtonUpdater
from arrowgbm.boosting.updater import TrainingState
from arrowgbm.objectives.formula import FormulaLoss
from arrowgbm.tree.tree import ScoreUpdater, Tree

MAX_STEP = 5.0  # in the objective's units, before the learning rate
MAX_HALVINGS = 10


class BacktrackingUpdater(NewtonUpdater):
    """While a step increases the total loss, halves only the leaves whose own loss increases."""

    def __init__(self, training: TrainingState) -> None:
        super().__init__(training)
        assert isinstance(training.objective, FormulaLoss)
        self._objective = training.objective
        self._saved_scores = np.empty_like(training.scores)
        self._row_losses = np.empty((2, training.objective.data.n_rows))  # before and after a step
        self._loss = self._objective.evaluate_candidate_scores(training.scores, self._row_losses[0])

    def apply_tree(self, tree: Tree, learning_rate: float, rows: ScoreUpdater) -> None:
        scores, values = self.training.scores, tree.values
        # Scaling a leaf's vector keeps it a descent direction; elementwise clipping would not.
        tree.scale(learning_rate / np.maximum(np.abs(values).max(axis=1, keepdims=True) / MAX_STEP, 1))
        values *= self._objective.score_scales
        np.copyto(self._saved_scores, scores)
        old_losses, new_losses = self._row_losses
        for halving_count in count():
            rows.add_assigned_tree(tree, tree.weight, scores, 0)
            loss = self._objective.evaluate_candidate_scores(scores, new_losses)
            if loss <= self._loss or not values.any():
                break
            np.copyto(scores, self._saved_scores)
            has_higher_loss = ~(np.bincount(rows.leaves, new_losses - old_losses, len(values)) <= 0)
            if halving_count < MAX_HALVINGS:
                values[has_higher_loss] /= 2
            else:  # zero those leaves; if rounding error still increases the loss, zero all leaves
                values[has_higher_loss | (halving_count > MAX_HALVINGS)] = 0
        self._loss, self._row_losses = loss, self._row_losses[::-1]
