"""Default fits on text, beside skrub's TableVectorizer with LightGBM, and CatBoost's text_features.

python -m asv_bench.text DATA_DIRECTORY --peer-python PYTHON
"""

import argparse
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from asv_bench.benchmarks.tables import UnavailableError, read_task
from asv_bench.peer_process import add_peer_python_option, call_with_modules

TABLES = ["app_reviews", "wine_prices", "videogame_sales", "employee_salaries", "open_payments"]
MODULES = {"arrowgbm": ["arrowgbm"], "skrub": ["skrub", "lightgbm"], "catboost": ["catboost"]}
MAX_PLAIN_CATEGORIES = 40  # TableVectorizer's default; CatBoost reads a column with more values as text


def create_model(
    library: str, features: pl.DataFrame, is_classification: bool, threads: int
) -> tuple[Any, Any]:
    """Return an estimator with default parameters, and `features` in the format that it accepts."""
    module, task = import_module(library), "Classifier" if is_classification else "Regressor"
    if library == "arrowgbm":
        return getattr(module, f"GBM{task}")(n_jobs=threads, verbose=False), features
    if library == "skrub":
        booster = getattr(import_module("lightgbm"), f"LGBM{task}")(n_jobs=threads, verbose=-1)
        to_array = FunctionTransformer(np.asarray)  # LightGBM rejects some characters in names
        return make_pipeline(module.TableVectorizer(), to_array, booster), features.to_pandas()
    strings = features.select(cs.string()).columns
    texts = [name for name in strings if features[name].n_unique() > MAX_PLAIN_CATEGORIES]
    model = getattr(module, f"CatBoost{task}")(
        cat_features=[name for name in strings if name not in texts],
        text_features=texts,
        thread_count=threads,
        verbose=False,
        allow_writing_files=False,
    )
    return model, features.with_columns(cs.string().fill_null("")).to_pandas()


def measure_library(
    data_directory: Path, table: str, library: str, threads: int
) -> tuple[float, float, float]:
    """Return the test loss, and the seconds to fit three quarters of the rows and to score the rest."""
    frame = pl.read_parquet(data_directory / f"{table}.parquet")
    frame = frame[np.random.default_rng(0).permutation(frame.height)]
    is_classification = read_task(data_directory, table) in ("binary", "multiclass")
    y, n_train = frame["target"].to_numpy(), frame.height * 3 // 4
    if is_classification:
        y = np.unique(y, return_inverse=True)[1]
    model, X = create_model(library, frame.drop("target"), is_classification, threads)
    start = time.perf_counter()
    model.fit(X[:n_train], y[:n_train])
    fit_end = time.perf_counter()
    predictions = (model.predict_proba if is_classification else model.predict)(X[n_train:])
    score_seconds = time.perf_counter() - fit_end
    loss = (log_loss if is_classification else root_mean_squared_error)(y[n_train:], predictions)
    return loss, fit_end - start, score_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="directory with index.json and one Parquet file per table")
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--libraries", nargs="+", choices=MODULES, default=list(MODULES))
    parser.add_argument("--threads", type=int, default=2)
    add_peer_python_option(parser)
    args = parser.parse_args()
    print("| Table | Library | Log loss or RMSE | Fit, s | Score, ms |\n|---|---|--:|--:|--:|")
    for table in args.tables:
        for library in args.libraries:
            arguments = args.data.resolve(), table, library, args.threads
            try:
                loss, fit_seconds, score_seconds = call_with_modules(
                    MODULES[library], args.peer_python, "asv_bench.text:measure_library", *arguments
                )
            except UnavailableError as error:
                print(f"| {table} | {library} | skipped: {error} | | |")
                continue
            times = f"{fit_seconds:.2f} | {1000 * score_seconds:.1f}"
            print(f"| {table} | {library} | {loss:.5g} | {times} |", flush=True)


if __name__ == "__main__":
    main()
