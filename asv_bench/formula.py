"""Prints the sales-curve table: FormulaBoost beside XGBoost, plain boosting and one global fit.

python -m asv_bench.formula
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import xgboost
from scipy.optimize import least_squares

import arrowgbm as ag
from arrowgbm.evaluation import rmse
from asv_bench.benchmarks.curves import (
    LEARNING_RATE,
    N_ROUNDS,
    Sample,
    compute_sales,
    fit_sales,
    generate_samples,
)

# Returns a sample's predictions, and the per-row b if the method estimates it.
Predictor = Callable[[Sample], tuple[np.ndarray, np.ndarray | None]]


def fit_formula_boost(train: Sample, precond: str, depth: int) -> Predictor:
    model = fit_sales(train, precond, depth)
    return lambda sample: (model.predict(sample.Z, sample.x), model.predict_params(sample.Z)["b"])


def fit_constant_params(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the least-squares (log a, b)."""
    return least_squares(lambda raw: compute_sales((np.exp(raw[0]), raw[1]), x) - y, [0.0, 1.0]).x


def fit_global_params(train: Sample) -> Predictor:
    log_a, b = fit_constant_params(train.x, train.y)
    return lambda sample: (compute_sales((np.exp(log_a), b), sample.x), None)


def fit_plain_boosting(train: Sample) -> Predictor:
    model = ag.GBMRegressor(
        training_policy="manual", n_estimators=N_ROUNDS, learning_rate=LEARNING_RATE, n_jobs=2, verbose=False
    )
    model.fit(np.column_stack([train.Z, train.x]), train.y)
    return lambda sample: (model.predict(np.column_stack([sample.Z, sample.x])), None)


def fit_xgboost_diagonal(train: Sample, strategy: str) -> Predictor:
    """Use XGBoost's fastest setup: analytic float32 derivatives, initialized from 2,000 rows."""
    initial_params = fit_constant_params(train.x[:2000], train.y[:2000]).astype(np.float32)
    x, y = train.x.astype(np.float32), train.y.astype(np.float32)
    log_x = np.log(x)

    def compute_gradients(raw: np.ndarray, _: xgboost.DMatrix) -> tuple[np.ndarray, np.ndarray]:
        power = 1 / (1 + np.exp(-(raw[:, 1] + initial_params[1]) * x))
        fitted = np.exp(raw[:, 0] + initial_params[0] + power * log_x)
        residuals, slope = fitted - y, fitted * log_x * x * power * (1 - power)
        return np.column_stack([fitted * residuals, slope * residuals]), np.column_stack(
            [fitted**2, slope**2]
        )

    settings = {
        "max_depth": 4,
        "eta": LEARNING_RATE,
        "lambda": y.var(),
        "multi_strategy": strategy,
        "nthread": 2,
    }
    settings |= {"num_target": 2, "base_score": 0.0, "disable_default_eval_metric": True}
    booster = xgboost.train(
        settings, xgboost.QuantileDMatrix(train.Z, nthread=2), N_ROUNDS, obj=compute_gradients
    )

    def predict(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        log_a, b = (booster.inplace_predict(sample.Z, predict_type="margin") + initial_params).T
        return compute_sales((np.exp(log_a), b), sample.x), b

    return predict


METHODS: dict[str, Callable[[Sample], Predictor]] = {
    "FormulaBoost, depth 4": partial(fit_formula_boost, precond="full", depth=4),
    "FormulaBoost, depth 3": partial(fit_formula_boost, precond="full", depth=3),
    'FormulaBoost, depth 4, "diag"': partial(fit_formula_boost, precond="diag", depth=4),
    "XGBoost, diagonal objective, depth 4, two trees a round": partial(
        fit_xgboost_diagonal, strategy="one_output_per_tree"
    ),
    "XGBoost, diagonal objective, depth 4, one tree a round": partial(
        fit_xgboost_diagonal, strategy="multi_output_tree"
    ),
    "GBMRegressor on (Z, x), depth 6": fit_plain_boosting,
    "One global (a, b)": fit_global_params,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=200_000, help="training rows")
    train, test, extrapolation = generate_samples(parser.parse_args().rows)
    print("| Method | Test RMSE | Extrapolation RMSE | corr b | Fit, s |\n|---|--:|--:|--:|--:|")
    for name, method in METHODS.items():
        start_time = time.perf_counter()
        fitted = method(train)
        seconds = time.perf_counter() - start_time
        predicted, b = fitted(test)
        errors = (
            f"{rmse(test.y, predicted):.3f} | {rmse(extrapolation.noiseless, fitted(extrapolation)[0]):.3f}"
        )
        correlation = "" if b is None else f"{np.corrcoef(b, test.b)[0, 1]:.3f}"
        print(f"| {name} | {errors} | {correlation} | {seconds:.2f} |", flush=True)
    print(f"| The true curve | {rmse(test.y, test.noiseless):.3f} | 0 | 1 | |")


if __name__ == "__main__":
    main()
