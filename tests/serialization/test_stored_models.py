"""Stored format 1 files and 0.1.0 pickles must load and give the same scores in every later release."""

import hashlib
import json
import pickle
import re
from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose

import arrowgbm as ag

STORED_DIRECTORY = Path(__file__).with_name("stored")
ROWS = pl.read_parquet(STORED_DIRECTORY / "rows.parquet")
MODEL_NAMES = sorted(path.stem for path in STORED_DIRECTORY.glob("*.json"))
PICKLE_DIRECTORY = STORED_DIRECTORY / "pickles"
PICKLE_NAMES = sorted(path.stem for path in PICKLE_DIRECTORY.glob("*.pickle"))


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_stored_model_reproduces_its_recorded_scores(name):
    model = ag.load(STORED_DIRECTORY / f"{name}.arrow")
    expected = pl.DataFrame(json.loads((STORED_DIRECTORY / f"{name}.json").read_text("utf-8")))
    offset = "offset" if model.needs_offset else None
    assert model.predict_raw(ROWS, offset=offset).tolist() == expected["raw"].to_list()
    outputs = model.transform(ROWS, offset=offset).drop(ROWS.columns)
    assert outputs.columns == expected.columns[:-1]
    for column in outputs:
        if column.dtype.is_float():  # inverse links depend on the platform's libm
            assert_allclose(column, expected[column.name], rtol=1e-14)
        else:
            assert column.to_list() == expected[column.name].to_list()


@pytest.mark.parametrize("name", PICKLE_NAMES)
def test_stored_pickle_reproduces_its_recorded_scores(name, monkeypatch):
    monkeypatch.syspath_prepend(PICKLE_DIRECTORY)  # the FormulaBoost pickle imports pickled_formula
    estimator = pickle.loads((PICKLE_DIRECTORY / f"{name}.pickle").read_bytes())
    expected = json.loads((PICKLE_DIRECTORY / f"{name}.json").read_text("utf-8"))
    assert type(estimator) is getattr(ag, name)
    assert estimator.model_.predict_raw(ROWS).tolist() == expected["raw"]
    predictions = estimator.predict(ROWS, **expected["predict_arguments"])
    if predictions.dtype.kind == "f":
        assert_allclose(predictions, expected["prediction"], rtol=1e-14)
    else:
        assert predictions.tolist() == expected["prediction"]


def test_every_estimator_has_a_stored_pickle():
    assert {name for name in ag.__all__ if hasattr(getattr(ag, name), "fit")} == set(PICKLE_NAMES)


def test_every_estimator_has_a_stored_model():
    stored = {ag.load(STORED_DIRECTORY / f"{name}.arrow").training.get("estimator") for name in MODEL_NAMES}
    assert {name for name in ag.__all__ if hasattr(getattr(ag, name), "fit")} <= stored


def test_every_kind_of_feature_has_a_stored_model():
    models = [ag.load(STORED_DIRECTORY / f"{name}.arrow") for name in MODEL_NAMES if name.endswith("_v2")]
    stored = {kind for model in models for kind in model.features()["kind"]}
    source = "".join(path.read_text() for path in (Path(ag.__file__).parent / "features").glob("*.py"))
    assert stored == set(re.findall(r'^    kind = "(\w+)"', source, re.MULTILINE))


def test_file_format_docs_match_the_saved_layout():
    page = (Path(__file__).parents[2] / "docs/file-format.md").read_text("utf-8")
    data = ag.load(STORED_DIRECTORY / "regression.arrow").to_bytes()
    row = pl.read_ipc(data).row(0, named=True)
    first_cells = re.findall(r"^\| (`.*?) \|", page, re.MULTILINE)
    documented, keys = re.findall(r"`(\w+)`", " ".join(first_cells)), json.loads(row["header"][0])
    assert documented[: len(row) - 1] == list(row)[1:]
    assert set(documented[len(row) - 1 :]) == set(keys)
    digest = re.search(r"sha256 (\w+)", row["signature"])[1]
    assert hashlib.sha256(data.replace(digest.encode(), b"")).hexdigest() == digest
