"""Trees grown on a full hessian matrix, compared with NumPy's solver at every candidate split."""

import numpy as np
import pytest

from arrowgbm._kernels.gradients.gradient_quantizer import GradientQuantizer
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.boosting.booster import Booster
from arrowgbm.boosting.task import TrainingTask
from arrowgbm.estimators.reading import read_tables
from arrowgbm.objectives.regression import SquaredError
from arrowgbm.params.groups import Params
from arrowgbm.runtime.communicator import LOCAL_COMMUNICATOR
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.tables.row_arguments import RowArguments


def grow_tree(X, jacobian, residuals, **settings):
    """Return each row's leaf values, the split gains in preorder, and whether histogram bins were wide."""
    params, thread_pool = Params(min_data_in_leaf=20, **settings).to_manual(), ThreadPool(2)
    data, _ = read_tables(X, RowArguments(residuals), {}, "numbers", params, ExecutionContext(thread_pool))
    learner = Booster(
        TrainingTask(data, {}, SquaredError, ExecutionContext(thread_pool)), params
    ).updater.learner
    row, column = np.tril_indices(jacobian.shape[1])
    derivatives = jacobian * residuals[:, None], jacobian[:, row] * jacobian[:, column]
    arrays = [np.ascontiguousarray(values.T, np.float32) for values in derivatives]
    quantizer = GradientQuantizer(*arrays, thread_pool, LOCAL_COMMUNICATOR, count_rows=True)
    tree = learner.fit(quantizer, 0)
    return tree.values[learner.score_updater.leaves], tree.gain[tree.nodes["feature"] >= 0], quantizer.wide


def grow_reference_tree(X, jacobian, residuals, max_depth, lambda_l2):
    values, gains = np.empty_like(jacobian), []

    def solve_leaf(rows):
        gradient, hessian = jacobian[rows].T @ residuals[rows], jacobian[rows].T @ jacobian[rows]
        step = -np.linalg.solve(hessian + lambda_l2 * np.eye(len(hessian)), gradient)
        return step, -step @ gradient

    def grow_node(rows, depth):
        values[rows], score = solve_leaf(rows)
        masks = [
            mask
            for x in X[rows].T
            for threshold in np.unique(x)
            for mask in (x <= threshold, ~(x > threshold))
        ]
        masks = [mask for mask in masks if 20 <= mask.sum() <= len(rows) - 20 and depth < max_depth]
        split_gains = [solve_leaf(rows[mask])[1] + solve_leaf(rows[~mask])[1] - score for mask in masks]
        if split_gains and max(split_gains) > 0:
            gains.append(max(split_gains))
            grow_node(rows[masks[np.argmax(split_gains)]], depth + 1)
            grow_node(rows[~masks[np.argmax(split_gains)]], depth + 1)

    grow_node(np.arange(len(X)), 0)
    return values, gains


def make_problem(n_outputs, n_rows=700):
    """Return X, a Jacobian and residuals. Correlated Jacobian columns make a diagonal solve inaccurate."""
    rng = np.random.default_rng(n_outputs)
    X = rng.integers(0, [150, 12, 3, 2], (n_rows, 4)).astype(float)
    signs = (-1) ** np.arange(n_outputs)
    jacobian = rng.normal(size=(n_rows, n_outputs)) + rng.normal(size=(n_rows, 1)) * signs
    true_params = np.sin(X / X.max(axis=0) @ rng.normal(size=(4, n_outputs)) * 3)
    X[rng.random(n_rows) < 0.1, 1] = np.nan
    return X, jacobian, (jacobian * true_params).sum(axis=1) + 0.1 * rng.normal(size=n_rows)


@pytest.mark.parametrize("n_outputs", [1, 2, 3, 4, 5, 8])
@pytest.mark.parametrize(("lambda_l2", "wide"), [(0.0, False), (7.0, False), (7.0, True)])
def test_gains_and_leaf_values_match_full_newton_solve(n_outputs, lambda_l2, wide):
    X, jacobian, residuals = make_problem(n_outputs)
    if wide:
        jacobian[:450] *= 1e-6
    values, gains, was_wide = grow_tree(X, jacobian, residuals, max_depth=2, lambda_l2=lambda_l2)
    expected_values, expected_gains = grow_reference_tree(X, jacobian, residuals, 2, lambda_l2)
    assert was_wide == wide
    np.testing.assert_allclose(gains, expected_gains, rtol=1e-3)
    np.testing.assert_allclose(values, expected_values, atol=1e-4)


@pytest.mark.parametrize("factor", [0.0, 1.0, -0.37, 123.4])
@pytest.mark.parametrize("index", [0, 1, 2])
def test_collinear_parameter_does_not_change_fit(factor, index):
    X, jacobian, residuals = make_problem(2)
    repeated = np.insert(jacobian, index, factor * jacobian[:, 0], axis=1)
    values, gains, _ = grow_tree(X, repeated, residuals, max_depth=3, lambda_l2=0.0)
    expected_values, expected_gains = grow_reference_tree(X, jacobian, residuals, 3, 0.0)
    np.testing.assert_allclose(gains, expected_gains, rtol=1e-3)
    np.testing.assert_allclose((values * repeated).sum(1), (expected_values * jacobian).sum(1), atol=1e-3)
    assert np.abs(values).max() < 10 * np.abs(expected_values).max()
