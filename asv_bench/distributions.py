"""Prints fit times and test scores of the distribution and survival objectives, beside the peers'.

python -m asv_bench.distributions [--rows 1000000] [--threads N] [--cpu-time] [--objectives ...]
"""

import argparse
import os
import time
from functools import partial
from typing import Any

import hessboost
import numpy as np
import xgboost

from arrowgbm.evaluation import concordance
from asv_bench.benchmarks.distributions import OBJECTIVES, SETTINGS, Sample, fit_estimator, generate_sample

N_TEST_ROWS = 100_000
PEER_PARAMS = {
    "normal": {"objective": "dist:normal"},
    "lognormal": {"objective": "dist:lognormal"},
    "student_t": {"objective": "dist:student_t"},
    "negative_binomial": {"objective": "dist:negbinomial"},
    "cox": {"objective": "survival:cox"},
    "weibull_aft": {"objective": "survival:aft", "aft_loss_distribution": "extreme"},
    "lognormal_aft": {"objective": "survival:aft", "aft_loss_distribution": "normal"},
}


def fit_peer(library: Any, objective: str, sample: Sample, n_threads: int) -> Any:
    labels = {"label": sample.y}
    if objective == "cox":
        labels = {"label": np.where(sample.event, sample.y, -sample.y)}
    elif sample.event is not None:
        labels = {
            "label_lower_bound": sample.y,
            "label_upper_bound": np.where(sample.event, sample.y, np.inf),
        }
    params = {"max_depth": SETTINGS["max_depth"], "eta": 0.1, "tree_method": "hist", "nthread": n_threads}
    matrix = library.DMatrix(sample.X, **labels)
    return library.train(params | PEER_PARAMS[objective], matrix, SETTINGS["n_estimators"])


def score_model(library_name: str, model: Any, objective: str, test: Sample) -> float:
    """Return the concordance of a survival model, or else the mean negative log-likelihood."""
    if library_name == "arrowgbm" and test.event is not None:
        return model.score(test.X, test.y, event=test.event)
    if test.event is not None:
        predictions = model.predict(xgboost.DMatrix(test.X) if library_name == "xgboost" else test.X)
        return concordance(test.y, predictions if objective == "cox" else -predictions, event=test.event)
    method = "logpmf" if objective == "negative_binomial" else "logpdf"
    distribution = model.predict_distribution(test.X)
    return -getattr(distribution, method if library_name == "arrowgbm" else "log_prob")(test.y).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int, default=os.process_cpu_count())
    parser.add_argument("--cpu-time", action="store_true", help="measure CPU time instead of wall time")
    parser.add_argument("--objectives", nargs="+", choices=OBJECTIVES, default=OBJECTIVES)
    arguments = parser.parse_args()
    get_time = time.process_time if arguments.cpu_time else time.perf_counter
    print("| Objective | Library | Seconds | Over arrowgbm | NLL or concordance |\n|---|---|--:|--:|--:|")
    for objective in arguments.objectives:
        train, test = generate_sample(objective, arguments.rows), generate_sample(objective, N_TEST_ROWS, 1)
        fits = {"arrowgbm": fit_estimator, "hessboost": partial(fit_peer, hessboost)}
        if train.event is not None:
            fits["xgboost"] = partial(fit_peer, xgboost)
        seconds = {}
        for name, fit in fits.items():
            start = get_time()
            model = fit(objective, train, arguments.threads)
            seconds[name] = get_time() - start
            ratio, score = seconds[name] / seconds["arrowgbm"], score_model(name, model, objective, test)
            print(f"| {objective} | {name} | {seconds[name]:.2f} | {ratio:.1f} | {score:.4f} |", flush=True)


if __name__ == "__main__":
    main()
