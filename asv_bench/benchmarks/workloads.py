"""Builds the call that a case times. Data generation and any prerequisite fit happen beforehand."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import polars as pl

from .cases import Case
from .libraries import LIBRARIES, SUPPORTED_WORKLOADS, Arrowgbm, Library
from .tables import CACHE_DIRECTORY, UnavailableError, generate_data, load_train_test

BATCH_ROWS = 16_384
Call = Callable[[], Any]
_fitted_libraries: dict[str, Library] = {}


def prepare_workload(case: Case, library_name: str) -> tuple[Library, Call]:
    """Return the library's adapter and the call to time. After the call, the adapter holds a fitted model."""
    if case.workload not in SUPPORTED_WORKLOADS.get(library_name, WORKLOADS):
        raise UnavailableError(case.workload)
    if case.workload == "fit":
        library = LIBRARIES[library_name](case.n_threads)
    else:
        key = repr((library_name, case.table, case.settings, case.n_threads))
        if key not in _fitted_libraries:
            library = LIBRARIES[library_name](case.n_threads)
            library.fit(load_train_test(case.table)[0], case.settings)
            _fitted_libraries[key] = library
        library = _fitted_libraries[key]
    return library, WORKLOADS[case.workload](case, library)


def load_scoring_rows(case: Case, rows: int) -> Any:
    if case.table.real:
        return load_train_test(case.table)[1].X[:rows]
    return generate_data(case.table, rows, seed=2).X


def create_fit_call(case: Case, library: Library) -> Call:
    train, test = load_train_test(case.table)
    return partial(library.fit, train, case.settings, test if case.api == "eval_set" else None)


def create_score_call(case: Case, library: Library) -> Call:
    X, is_arrowgbm = load_scoring_rows(case, case.rows), isinstance(library, Arrowgbm)
    library.predict(X[:2000])  # compiles the scorer
    if case.api == "batches":
        table = X.to_arrow()
        if is_arrowgbm:
            return lambda: list(
                library.model.transform_batches(table.to_reader(BATCH_ROWS), n_jobs=case.n_threads)
            )
        return lambda: [library.predict(pl.from_arrow(batch)) for batch in table.to_reader(BATCH_ROWS)]
    if case.api == "expr":
        if is_arrowgbm:
            return lambda: X.with_columns(prediction=library.model.expr(n_jobs=case.n_threads))
        return lambda: X.with_columns(prediction=library.predict(X))
    return partial(library.predict, X)


def create_row_call(case: Case, library: Library) -> Call:
    X = load_scoring_rows(case, 1)
    if not case.api:
        return library.create_row_scorer(X[0])
    if not isinstance(library, Arrowgbm):
        raise UnavailableError(case.api)
    if case.api == "dict":
        return partial(library.model.predict_row, X.row(0, named=True))
    return partial(library.model.predict, X.to_arrow().to_batches()[0] if case.api == "batch" else X)


def create_shap_call(case: Case, library: Library) -> Call:
    return partial(library.explain, load_scoring_rows(case, case.rows), case.api == "interactions")


def create_cold_start_call(case: Case, library: Library) -> Call:
    if not library.cold_start_code:
        raise UnavailableError("loading")
    CACHE_DIRECTORY.mkdir(exist_ok=True)
    path = CACHE_DIRECTORY / f"{library.package}.{'ubj' if library.package == 'xgboost' else 'model'}"
    library.save(path)
    setup_code = f"import numpy; path = {str(path)!r}; row = numpy.ones((1, {case.table.columns}), 'float32')"
    return partial(
        subprocess.run, [sys.executable, "-c", f"{setup_code}; {library.cold_start_code}"], check=True
    )


WORKLOADS = {
    "fit": create_fit_call,
    "score": create_score_call,
    "row": create_row_call,
    "shap": create_shap_call,
    "start": create_cold_start_call,
}
