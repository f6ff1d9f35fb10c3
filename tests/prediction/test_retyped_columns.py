"""Scoring a table whose types, spelling or coverage differ from training's."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import arrowgbm as ag

pytestmark = pytest.mark.filterwarnings("error")


def fit_model(values, dtype=None):
    """Return a model that predicts a different number for each of `values`."""
    x = pl.Series("x", values * 50, dtype)
    estimator = ag.GBMRegressor(training_policy="manual", n_estimators=3, n_jobs=1)
    return ag.load(
        estimator.fit(x.to_frame(), np.resize(np.arange(len(values)) ** 2 + 0.5, len(x))).artifact_bytes
    )


def predict_values(model, values):
    return model.predict(pl.DataFrame({"x": values})).tolist()


DATES = np.array(["2024-01-02", "2024-03-15", "2025-01-01"], "M8[D]").tolist()


@pytest.mark.parametrize(
    ("typed", "text"),
    [
        ([1.5, -2.0, 1200.25], ["1.5", " -2", "$1,200.25"]),
        ([1.5, 2.0, None], ["1,5", "2", "N/A"]),
        ([1081, 567], ["1,081", "567"]),
        ([True, False], ["True", "false"]),
        (DATES, ["02/01/2024", "15/03/2024", "01/01/2025"]),
    ],
)
def test_typed_column_is_scored_as_text(typed, text):
    model = fit_model(typed)
    assert predict_values(model, text) == predict_values(model, typed)


def test_integer_categories_are_scored_as_text_exactly():
    values = [2**60, 2**60 + 1, 7]
    estimator = ag.GBMRegressor(training_policy="manual", n_estimators=3, column_types={"x": "category"})
    model = estimator.fit({"x": values * 9}, [1, 2, 4] * 9).model_
    assert predict_values(model, [*map(str, values), "NA"]) == predict_values(model, [*values, None])


@pytest.mark.parametrize(
    ("text", "typed"),
    [
        (["007", "12", "1.50", "4+"], [7, 12, 1.5]),
        (["TRUE", "FALSE"], [True, False]),
        ([str(2**60), str(2**60 + 1)], [2**60, 2**60 + 1]),
        ([*map(str, DATES)], DATES),
    ],
)
def test_text_categories_are_scored_when_typed(text, typed):
    model = fit_model(text)
    expected = predict_values(model, text[: len(typed)])
    assert pl.Series(expected).is_unique().all()
    assert model.predict({"x": typed}).tolist() == expected
    assert model.predict_row({"x": typed[1]}) == expected[1]


@pytest.mark.parametrize(
    ("trained", "scored", "message"),
    [
        ([1.0, 2.0], ["1", "two"], "'two' is not one of those"),
        ([1.0, 2.0], ["1,234"], "'1,234' is ambiguous"),
        ([1.0, 2.0], ["12%"], "'12%' is ambiguous"),
        (DATES, ["01/02/2024"], "'01/02/2024' is ambiguous"),
        (["1", "01", "2"], [1], "1 could be '01' or '1'"),
        (["a", "b", "1"], [1], "holds numbers, but held text"),
    ],
)
def test_lossy_conversion_is_rejected(trained, scored, message):
    with pytest.raises(TypeError, match=f"column 'x'.*{message}"):
        predict_values(fit_model(trained), scored)


def test_unseen_category_matches_after_trimming_and_case_folding():
    known = ["Århus", "Gießen", "Σοφός", "a long name with several words"]
    model = fit_model([*known, "ab", "AB"])
    variants = [" åRHUS\u00a0", "GIESSEN", "ΣΟΦΌΣ", "A LONG NAME WITH SEVERAL WORDS\t"]
    assert predict_values(model, variants) == predict_values(model, known)
    assert model.predict_row({"x": variants[0]}) == model.predict_row({"x": known[0]})
    unseen = predict_values(model, ["other"])
    assert predict_values(model, ["Ab", "År hus", "x" * 1000]) == unseen * 3
    older_model = ag.Model(replace(model.ensemble, schema=replace(model.schema, folds_case=False)))
    assert predict_values(older_model, variants) == unseen * 4


@pytest.mark.parametrize(("known", "unknown"), [(["a", "b"], "c"), (["a", "b"], None), ([1.0, 2.0], None)])
def test_mostly_unknown_batch_warns_once(known, unknown):
    model = fit_model(known)
    with pytest.warns(UserWarning, match="most values of 'x'") as caught:
        predict_values(model, known * 20 + [unknown] * 60)
    assert len(caught) == 1
    predict_values(model, known * 30 + [unknown] * 40)
    predict_values(model, known + [unknown] * 20)


@pytest.mark.parametrize("known", [[*map(str, range(20))], [*map(str, range(20)), "N/A", "V57"]])
def test_null_markers_in_integer_text_warn(known):
    table = pl.DataFrame({"x": known * 30, "y": [*range(len(known))] * 30})
    model = ag.GBMRegressor(n_estimators=10, n_jobs=1).fit(table, "y")
    with pytest.warns(UserWarning, match="most values of 'x'"):
        predict_values(model, known + ["N/A"] * 100)
    predict_values(model, known + ["21"] * 100)
    predict_values(model, known + known[-1:] * 100)


def test_nulls_are_silent_if_training_had_them_or_the_column_is_unimportant():
    predict_values(fit_model([1.0, 2.0, None]), [1.0] + [None] * 200)
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"x": rng.normal(size=500), "weak": rng.normal(size=500)})
    model = ag.GBMRegressor(training_policy="manual", n_estimators=50).fit(
        table, table["x"] + table["weak"] / 30
    )
    assert model.feature_importances_[1] > 0
    model.predict(table.with_columns(weak=pl.lit(None, pl.Float64)))
