"""The engines that run exports. PostgreSQL and onnxruntime are tested if their variables are set."""

import os
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
lazy import psycopg

from asv_bench import engines


def require_variable(name):
    return os.environ.get(name) or pytest.skip(f"{name} is not set")


def select_engine(name):
    match name:
        case "postgres":
            return partial(
                engines.run_postgres, connection_string=require_variable(engines.POSTGRES_VARIABLE)
            )
        case "onnxruntime":
            return partial(engines.run_onnx, python=require_variable(engines.ONNXRUNTIME_VARIABLE))
    return engines.run_duckdb if name == "duckdb" else engines.run_onnx


@pytest.fixture
def postgres_connection():
    connection_string = require_variable(engines.POSTGRES_VARIABLE)
    with psycopg.connect(connection_string) as connection:
        yield connection


@pytest.fixture(params=["duckdb", "postgres", "onnx", "onnxruntime"])
def assert_export_matches(request):
    run = select_engine(request.param)

    def assert_matches(model, frame, typed_columns=False, **options):
        expected = model.transform(frame, **options)[:, frame.width :]
        columns = run(model, frame, typed_columns=typed_columns, **options).columns
        assert [*columns] == expected.columns
        for name, values in columns.items():
            if expected[name].dtype.is_float():
                assert values.dtype == float
                assert_allclose(values, expected[name], rtol=1e-9, atol=1e-12, err_msg=name)
            else:
                is_ticks = expected[name].dtype.is_temporal() and values.dtype == np.int64
                assert_array_equal(
                    values, (expected[name].to_physical() if is_ticks else expected[name]).to_numpy()
                )

    return assert_matches
