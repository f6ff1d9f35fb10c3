"""Fits and scores the boosted forests beside DeepGBoost's, each with its defaults, which are the same.

python -m asv_bench.forest TABLES
"""

import argparse
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs
from scipy.special import softmax
from sklearn.metrics import r2_score
lazy import deepgboost

import arrowgbm as ag
from arrowgbm.evaluation import log_loss, rmse
from asv_bench.benchmarks.tables import Data, Table, load_train_test
from asv_bench.measurement import measure_min_seconds

PEER_CLASSES = {
    "DGBFRegressor": "DeepGBoostRegressor",
    "DGBFClassifier": "DeepGBoostClassifier",
    "DGBFMultiOutputModel": "DGBFMultiOutputModel",
}
# (table name, maximum row count, estimator class name)
CASES = {
    "covertype": ("covertype_small", 10**6, "DGBFMultiOutputModel"),
    "california": ("california_housing", 10**6, "DGBFRegressor"),
    "covertype-4k": ("covertype_small", 4000, "DGBFMultiOutputModel"),
    "california-4k": ("california_housing", 4000, "DGBFRegressor"),
    "spambase": ("spambase", 10**6, "DGBFClassifier"),
}


@dataclass(frozen=True)
class ForestResult:
    fit_seconds: float
    score_seconds: float
    accuracy: float  # R squared, for regression
    loss: float


def measure_forest(forest: Any, X: Any, X_test: Any, train: Data, test: Data) -> ForestResult:
    one_hot = type(forest).__name__ == "DGBFMultiOutputModel"
    y = np.eye(int(train.y.max()) + 1)[train.y.astype(int)] if one_hot else train.y
    fit_seconds = measure_min_seconds(partial(forest.fit, X, y), 1)
    method = "predict_raw" if one_hot else "predict" if test.task == "regression" else "predict_proba"
    predicted = (score := partial(getattr(forest, method), X_test))()
    if test.task == "regression":
        accuracy, loss = r2_score(test.y, predicted), rmse(test.y, predicted)
    else:
        probabilities = softmax(predicted, axis=1) if one_hot else predicted
        accuracy, loss = np.mean(probabilities.argmax(axis=1) == test.y), log_loss(test.y, probabilities)
    return ForestResult(
        fit_seconds, score_seconds=measure_min_seconds(score, 1), accuracy=accuracy, loss=loss
    )


def convert_to_numpy(train: pl.DataFrame, test: pl.DataFrame) -> list[np.ndarray]:
    """One-hot encode strings and impute nulls with means, for DeepGBoost. This is not timed."""
    combined = pl.concat([train, test]).to_dummies(cs.string()).cast(pl.Float32).fill_null(strategy="mean")
    return np.split(combined.to_numpy(order="c"), [train.height])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", type=Path, help="directory of real tables")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--threads", type=int, default=2, help="for arrowgbm; DeepGBoost uses one")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--skip-peer", action="store_true", help="skip DeepGBoost, which takes minutes")
    args = parser.parse_args()
    os.environ["ARROWGBM_BENCH_DATA"] = str(args.tables.resolve())
    print("| Case | Library | Accuracy or R² | Log loss or RMSE | Fit, s | Score, ms |")
    print("|---|---|--:|--:|--:|--:|")
    for case in args.cases:
        table, rows, name = CASES[case]
        train, test = load_train_test(Table(rows, real=table))
        forest = getattr(ag, name)(random_state=args.seed, n_jobs=args.threads, verbose=False)
        runs = {"arrowgbm": measure_forest(forest, train.X, test.X, train, test)}
        if not args.skip_peer:
            peer_forest = getattr(deepgboost, PEER_CLASSES[name])(random_state=args.seed)
            runs["DeepGBoost"] = measure_forest(peer_forest, *convert_to_numpy(train.X, test.X), train, test)
        for library, run in runs.items():
            times = f"{run.fit_seconds:.3f} | {1000 * run.score_seconds:.2f}"
            print(f"| {case} | {library} | {run.accuracy:.4f} | {run.loss:.4f} | {times} |")
        if not args.skip_peer:
            arrowgbm_run, peer_run = runs.values()
            fit_ratio = peer_run.fit_seconds / arrowgbm_run.fit_seconds
            score_ratio = peer_run.score_seconds / arrowgbm_run.score_seconds
            print(f"| {case} | times as fast | | | {fit_ratio:.1f}x | {score_ratio:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
