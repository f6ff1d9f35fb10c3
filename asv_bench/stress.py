"""Test loss of the default fit on perturbed tables, over the best of a manual fit, LightGBM and a constant.

python -m asv_bench.stress DATA_DIRECTORY
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import lightgbm
import numpy as np
import polars as pl
import polars.selectors as cs
from sklearn import metrics
from sklearn.dummy import DummyClassifier, DummyRegressor

import arrowgbm as ag
from asv_bench.perturbations import PERTURBATIONS

TOLERANCE = 1.05
TEST_ROWS = 3000
QUANTILE = 0.8


class Task(NamedTuple):
    table: str
    compute_loss: Callable[..., float]
    arrowgbm_options: dict[str, Any] | None = None  # None for a classifier
    lightgbm_options: dict[str, Any] = {}
    constant_quantile: float | None = None  # the best constant is this quantile, or else the mean


def create_task(
    table: str, objective: str, compute_loss: Callable[..., float], quantile: float | None = None
) -> Task:
    return Task(
        table,
        compute_loss,
        {"objective": objective},
        {"objective": "l1" if quantile else objective},
        quantile,
    )


TASKS = {
    "binary": Task("credit_default", metrics.log_loss),
    "binary_categorical": Task("adult", metrics.log_loss),
    "multiclass": Task("covertype_small", metrics.log_loss),
    "squared_error": Task("california_housing", metrics.root_mean_squared_error, {}),
    "absolute_error": create_task("diamonds", "absolute_error", metrics.mean_absolute_error, 0.5),
    "huber": create_task("abalone", "huber", metrics.mean_absolute_error, 0.5),
    "quantile": Task(
        "protein_casp",
        partial(metrics.mean_pinball_loss, alpha=QUANTILE),
        {"objective": "quantile", "quantile_alpha": QUANTILE},
        {"objective": "quantile", "alpha": QUANTILE},
        QUANTILE,
    ),
    "poisson": create_task("bikeshare", "poisson", metrics.mean_poisson_deviance),
    "gamma": create_task("aus_injury_claims", "gamma", metrics.mean_gamma_deviance),
    "tweedie": create_task("protein_casp", "tweedie", partial(metrics.mean_tweedie_deviance, power=1.5)),
}


def read_split(path: Path, task: Task, n_rows: int, seed: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    frame = pl.read_parquet(path).sample(fraction=1, shuffle=True, seed=seed)
    target = pl.col("target")
    is_classification = task.arrowgbm_options is None
    frame = frame.with_columns(target.rank("dense") - 1 if is_classification else target.cast(pl.Float64))
    n_test = min(TEST_ROWS, len(frame) // 4)
    return frame[n_test:][:n_rows], frame[:n_test]


def measure_losses(
    task: Task, train: pl.DataFrame, test: pl.DataFrame, n_jobs: int | None
) -> dict[str, float]:
    y, X = train["target"].to_numpy(), pl.concat([train, test], how="vertical_relaxed").drop("target")
    peer_frame = X.with_columns((cs.temporal() | cs.boolean()).to_physical().cast(pl.Float64)).to_pandas()
    peer_frame = peer_frame.astype(dict.fromkeys(X.select(cs.string()).columns, "category"))
    peer_frame.columns = [f"f{index}" for index in range(X.width)]
    if task.arrowgbm_options is None:
        create_ours, peer_class, constant = ag.GBMClassifier, lightgbm.LGBMClassifier, DummyClassifier()
    else:
        create_ours, peer_class = partial(ag.GBMRegressor, **task.arrowgbm_options), lightgbm.LGBMRegressor
        quantile = task.constant_quantile
        constant = DummyRegressor(strategy="quantile" if quantile else "mean", quantile=quantile)
    estimators = {
        "default": (create_ours(n_jobs=n_jobs, verbose=False), X),
        "manual": (create_ours(n_jobs=n_jobs, training_policy="manual", verbose=False), X),
        "lightgbm": (peer_class(n_jobs=n_jobs, verbose=-1, **task.lightgbm_options), peer_frame),
        "constant": (constant, peer_frame),
    }
    losses, y_test = {}, test["target"].to_numpy()
    for name, (estimator, table) in estimators.items():
        estimator.fit(table[: len(train)], y)
        if task.arrowgbm_options is None:
            is_known = np.isin(y_test, y)
            probabilities = estimator.predict_proba(table[len(train) :])[is_known]
            losses[name] = task.compute_loss(y_test[is_known], probabilities, labels=np.unique(y))
        else:
            losses[name] = task.compute_loss(y_test, estimator.predict(table[len(train) :]))
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="directory with one Parquet file per table")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--perturbations", nargs="+", choices=PERTURBATIONS, default=PERTURBATIONS)
    parser.add_argument("--rows", type=int, default=3000, help="training rows")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    print(
        "| Task | Perturbation | Default loss | Best baseline | Ratio | Warnings |\n|---|---|--:|---|--:|--:|"
    )
    ratios = []
    for task_name, perturbation in product(args.tasks, args.perturbations):
        task = TASKS[task_name]
        split = read_split(args.data / f"{task.table}.parquet", task, args.rows, args.seed)
        with warnings.catch_warnings(record=True, action="always") as caught:
            train, test = PERTURBATIONS[perturbation](*split, np.random.default_rng(args.seed))
            losses = measure_losses(task, train, test, args.threads)
        default, best = losses.pop("default"), min(losses, key=losses.__getitem__)
        ratios.append(default / losses[best])
        n_warnings = len({str(warning.message) for warning in caught if warning.category is UserWarning})
        print(
            f"| {task_name} | {perturbation} | {default:.4g} | {best} | {ratios[-1]:.3f} | {n_warnings} |",
            flush=True,
        )
    n_worse = sum(ratio > TOLERANCE for ratio in ratios)
    print(f"\nMedian ratio {np.median(ratios):.3f}, worst {max(ratios):.3f}.", end=" ")
    print(f"{n_worse} of {len(ratios)} are above {TOLERANCE}.")


if __name__ == "__main__":
    main()
