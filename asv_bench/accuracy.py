"""Test loss and fit time with no parameters set, beside other libraries' defaults.

python -m asv_bench.accuracy DATA_DIRECTORY --libraries arrowgbm catboost --results accuracy.jsonl
"""

import argparse
import json
import pickle
import time
import timeit
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs
from sklearn.metrics import log_loss, root_mean_squared_error

from asv_bench.benchmarks.tables import UnavailableError, read_task
from asv_bench.peer_process import add_peer_python_option, call_with_modules

# The default policy was chosen on these tables.
TUNING_TABLES = [
    *["abalone", "adult", "amazon_access", "aus_injury_claims", "bikeshare", "california_housing"],
    *["credit_default", "diamonds", "flights_late", "german_credit", "house_prices", "jm1", "magic"],
    *["mammography", "pol", "protein_casp", "rain_australia", "satimage", "spambase", "sylva"],
    "wine_quality",
]
# Every third table in alphabetical order, fixed before the policy was designed. Never tune on these.
HELD_OUT_TABLES = [
    *["airfoil", "bank_marketing", "covertype_small", "elevators", "higgs_small", "letter", "phoneme"],
    *["qsar_biodeg", "sick", "theorem_proving"],
]
MAX_ROWS = 60_000
LIBRARIES = ["arrowgbm", "catboost", "lightgbm", "xgboost", "arrowgbm:fast", "arrowgbm:best"]
MEASURES = ["loss", "seconds", "scoring_seconds", "model_bytes"]


def create_default_model(library: str, features: pl.DataFrame, is_classification: bool) -> tuple[Any, Any]:
    """Return an estimator with default parameters, and `features` in the format that it accepts."""
    library, _, policy = library.partition(":")
    module = import_module(library)
    if library == "arrowgbm":
        estimator_class = module.GBMClassifier if is_classification else module.GBMRegressor
        return estimator_class(training_policy=policy or "auto", verbose=False), features
    string_columns = features.select(cs.string()).columns
    features = features.with_columns((cs.temporal() | cs.boolean()).to_physical().cast(pl.Float64))
    if library == "catboost":
        estimator_class = module.CatBoostClassifier if is_classification else module.CatBoostRegressor
        model = estimator_class(cat_features=string_columns, verbose=False, allow_writing_files=False)
        return model, features.with_columns(cs.string().fill_null("(null)")).to_pandas()
    frame = features.to_pandas().astype(dict.fromkeys(string_columns, "category"))
    frame.columns = [f"f{i}" for i in range(features.width)]  # both reject some characters in names
    if library == "lightgbm":
        return (module.LGBMClassifier if is_classification else module.LGBMRegressor)(verbose=-1), frame
    return (module.XGBClassifier if is_classification else module.XGBRegressor)(
        enable_categorical=True
    ), frame


def measure_default_fit(data_directory: Path, table: str, split: int, library: str) -> dict[str, Any]:
    frame = pl.read_parquet(data_directory / f"{table}.parquet")
    frame = frame[np.random.default_rng(split).permutation(frame.height)[:MAX_ROWS]]
    is_classification = read_task(data_directory, table) in ("binary", "multiclass")
    y = frame["target"].to_numpy()
    if is_classification:
        y = np.unique(y, return_inverse=True)[1]
    model, X = create_default_model(library, frame.drop("target"), is_classification)
    n_train = frame.height * 3 // 4
    start = time.perf_counter()
    model.fit(X[:n_train], y[:n_train])
    seconds = time.perf_counter() - start
    predict, X_test = model.predict_proba if is_classification else model.predict, X[n_train:]
    predictions = predict(X_test)
    if is_classification:
        loss = log_loss(y[n_train:], predictions, labels=model.classes_)
    else:
        loss = root_mean_squared_error(y[n_train:], predictions)
    scoring_seconds = min(timeit.repeat(lambda: predict(X_test), number=1, repeat=3))
    model_bytes = len(model.artifact_bytes if hasattr(model, "artifact_bytes") else pickle.dumps(model))
    measures = zip(MEASURES, (loss, seconds, scoring_seconds, model_bytes), strict=True)
    return {"library": library, "table": table, "split": split, **dict(measures)}


def format_summary(results: pl.DataFrame) -> str:
    """Return Markdown tables of each library's latest results over CatBoost's, on common splits."""
    latest = results.unique(["library", "table", "split"], keep="last", maintain_order=True)
    is_catboost = pl.col("library") == "catboost"
    means = (
        latest.filter(~is_catboost)
        .join(latest.filter(is_catboost), on=["table", "split"], suffix="_catboost", maintain_order="left")
        .group_by("library", "table", maintain_order=True)
        .agg(cs.starts_with(*MEASURES).mean())
        .with_columns((pl.col(name) / pl.col(f"{name}_catboost")).alias(f"{name}_ratio") for name in MEASURES)
    )
    lines = []
    for (library,), rows in means.group_by("library", maintain_order=True):
        lines += [f"| Table | {library} loss | CatBoost loss | Ratio | Seconds | CatBoost seconds |"]
        lines += ["|---|--:|--:|--:|--:|--:|"]
        lines += [
            "| {table} | {loss:.5g} | {loss_catboost:.5g} | {loss_ratio:.3f} "
            "| {seconds:.1f} | {seconds_catboost:.1f} |".format(**row)
            for row in rows.iter_rows(named=True)
        ]
        lines += [
            "",
            "| Tables | Geometric mean | Median | Wins | Worst | Fit time | Scoring time | File size |",
        ]
        lines += ["|---|--:|--:|--:|---|--:|--:|--:|"]
        subsets = {"Used for tuning": TUNING_TABLES, "Held back": HELD_OUT_TABLES, "All": [*rows["table"]]}
        for title, tables in subsets.items():
            if (subset := rows.filter(pl.col("table").is_in(tables))).height:
                lines.append(format_totals(title, subset))
        lines.append("")
    return "\n".join(lines)


def format_totals(title: str, rows: pl.DataFrame) -> str:
    """Return a table row of ratios to CatBoost: of total fit time, and otherwise of geometric means."""
    means = rows.select(cs.ends_with("_ratio").log().mean().exp()).row(0, named=True)
    ratios, worst = rows["loss_ratio"], rows.sort("loss_ratio").row(-1, named=True)
    cells = [
        title,
        f"{means['loss_ratio']:.3f}",
        f"{ratios.median():.3f}",
        f"{(ratios < 1).sum()} of {len(ratios)}",
        f"{worst['loss_ratio']:.3f} ({worst['table']})",
        f"{rows['seconds'].sum() / rows['seconds_catboost'].sum():.2f}",
        f"{means['scoring_seconds_ratio']:.2f}",
        f"{means['model_bytes_ratio']:.2f}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="directory with index.json and one Parquet file per table")
    parser.add_argument("--tables", nargs="+", default=TUNING_TABLES + HELD_OUT_TABLES)
    parser.add_argument("--splits", nargs="+", type=int, default=[0, 1, 2], help="seeds of the row shuffles")
    parser.add_argument("--libraries", nargs="*", choices=LIBRARIES, default=LIBRARIES[:2])
    parser.add_argument("--results", type=Path, default=Path("accuracy.jsonl"), help="appended to")
    add_peer_python_option(parser)
    args = parser.parse_args()
    for split, table, library in product(args.splits, args.tables, args.libraries):
        arguments = args.data.resolve(), table, split, library
        try:
            result = call_with_modules(
                [library.partition(":")[0]],
                args.peer_python,
                "asv_bench.accuracy:measure_default_fit",
                *arguments,
            )
        except UnavailableError as error:
            print(f"{library} on {table}, split {split}: skipped: {error}", flush=True)
            continue
        line = json.dumps(result)
        print(line, flush=True)
        with args.results.open("a") as file:
            print(line, file=file)
    is_selected = pl.col("table").is_in(args.tables) & pl.col("split").is_in(args.splits)
    if args.results.exists():
        print(format_summary(pl.read_ndjson(args.results).filter(is_selected)))


if __name__ == "__main__":
    main()
