"""Columns of text that hold numbers and dates, large integers, and columns that equal y."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import arrowgbm as ag

pytestmark = pytest.mark.filterwarnings("error")
N_ROWS = 600


def create_regressor(**params):
    defaults = {"training_policy": "manual", "derive_features": True, "n_estimators": 8, "n_jobs": 1}
    return ag.GBMRegressor(**defaults | params, learning_rate=0.5)


def fit_model(table, column_types=None, **arguments):
    return ag.load(create_regressor(column_types=column_types).fit(table, "y", **arguments).artifact_bytes)


def format_column(name, template):
    return pl.col(name).map_elements(template.format, return_dtype=pl.String)


def replace_rows(table, name, rows, value):
    return table.with_columns(table[name].cast(pl.String).clone().scatter(rows, value))


@pytest.fixture(scope="module")
def sales():
    rng = np.random.default_rng(0)
    day, amount = rng.integers(19_000, 19_700, N_ROWS), rng.lognormal(7, 1, N_ROWS).round(2)
    city = rng.choice(["Oslo", "Århus", "Gießen"], N_ROWS)
    y = np.log(amount) + day / 200 + 2 * (day % 7 == 5) + 2 * (city == "Århus") - 2 * (city == "Oslo")
    return pl.DataFrame({"date": day.astype("M8[D]"), "amount": amount, "city": city, "y": y})


@pytest.fixture(scope="module")
def typed_model(sales):
    return fit_model(sales)


TEXT_FORMS = [
    pl.col("date").cast(pl.String),
    pl.col("date").dt.strftime("%m/%d/%Y"),
    pl.col("date").dt.strftime("%d/%m/%y 00:00"),
    pl.col("date").dt.strftime("%b %-d, %Y"),
    format_column("amount", " ${:,.2f}"),
    format_column("amount", "{:_.2f} €").str.replace_many([".", "_"], [",", "."]),
]


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_text_gives_the_typed_model_on_every_route(sales, typed_model, form):
    table, expected = sales.with_columns(form), typed_model.predict(sales)
    model = fit_model(table)
    for X in (table, table.lazy(), table.to_pandas(), table.to_arrow().to_reader(100), sales):
        np.testing.assert_array_equal(model.predict(X), expected)
    np.testing.assert_array_equal(table.select(model.expr()).to_series(), expected)
    np.testing.assert_array_equal(typed_model.predict(table), expected)
    np.testing.assert_array_equal(model.shap_values(table[:5]), typed_model.shap_values(sales[:5]))
    assert [model.predict_row(row) for row in table[:3].iter_rows(named=True)] == expected[:3].tolist()
    assert fit_model(table.to_arrow().to_reader(70)).to_bytes() == model.to_bytes()


def test_another_unambiguous_format_is_accepted_for_scoring(sales, typed_model):
    model = fit_model(sales.with_columns(TEXT_FORMS[0], TEXT_FORMS[4]))
    predictions = model.predict(sales.with_columns(TEXT_FORMS[1], TEXT_FORMS[5]))
    np.testing.assert_array_equal(predictions, typed_model.predict(sales))


def test_null_markers_equal_nulls(sales):
    table = replace_rows(replace_rows(sales, "amount", range(0, N_ROWS, 3), "N/A"), "date", [4, 9], "-")
    typed = table.with_columns(
        pl.col("amount").cast(float, strict=False), pl.col("date").str.to_date(strict=False)
    )
    np.testing.assert_array_equal(fit_model(table).predict(table), fit_model(typed).predict(typed))


def test_column_that_is_null_in_the_sample_is_detected(sales):
    table = sales.with_columns(pl.when(pl.row_index() == 1).then(pl.col("date").cast(pl.String)))
    assert fit_model(table).schema.kinds[0] == "instant"


def test_invalid_cells_are_reported_and_missing(sales):
    table = replace_rows(sales, "amount", [317, 500], "see note")
    with pytest.warns(
        UserWarning, match="'amount' holds numbers.*2 of its rows.*row 317: 'see note'"
    ) as caught:
        model = fit_model(table.to_arrow().to_reader(100))
    assert len(caught) == 1
    with pytest.warns(UserWarning, match="'amount'.*'see note'"):
        assert model.predict(table)[317] == model.predict_row(sales.row(317, named=True) | {"amount": None})


def test_ambiguous_dates_warn_until_declared_or_settled(sales):
    table = sales.filter(pl.col("date").dt.day() <= 12)
    text = table.with_columns(pl.col("date").dt.strftime("%d/%m/%Y"))
    with pytest.warns(UserWarning, match="'date'.*column_types"):
        fit_model(text)
    np.testing.assert_array_equal(
        fit_model(text, {"date": "%d/%m/%Y"}).predict(text), fit_model(table).predict(table)
    )
    assert fit_model(replace_rows(text, "date", 1, "13/01/2023")).schema.columns[0].text_format == "%d/%m/%Y"


@pytest.mark.parametrize(
    "values",
    [
        [f"{year}-{year + 1 - 2000:02}" for year in range(2000, 2020)],
        [f"3.{minor}.{patch}" for minor in range(1, 12) for patch in (1, 12)],
        ["18-25", "26-35", "65+", "NA"],
        ["A1", "B2", "1.5"],
    ],
)
def test_categories_that_resemble_dates_or_numbers_stay_categories(sales, values):
    table = sales.with_columns(city=np.resize(values, N_ROWS))
    column = fit_model(table).schema.columns[2]
    assert (column.kind, column.text_format) == ("category", None)


@pytest.mark.parametrize("other", [None, "V57"])
def test_integer_text_is_a_category_with_its_number(other):
    codes = np.random.default_rng(0).integers(0, 3000, N_ROWS)
    table = pl.DataFrame({"zip": [f"{code:05}" for code in codes], "y": codes / 1000})
    model = fit_model(replace_rows(table, "zip", range(50), other))
    assert model.schema.kinds == ("category",)
    assert "numeric_text" in model.features()["kind"]
    assert model.predict({"zip": ["00007", "2990"]}) == pytest.approx([0, 3], abs=0.3)
    np.testing.assert_array_equal(model.predict({"zip": codes}), model.predict(table))


def test_column_types_override_detection(sales):
    table = sales.with_columns(
        pl.col("date").dt.strftime("%Y%m%d").cast(int),
        pl.col("amount").round().cast(int).cast(pl.String),
        code=format_column("amount", "{:.1f}"),
    )
    model = fit_model(table, {"date": "%Y%m%d", 1: "number", "code": "category"})
    assert model.schema.kinds == ("instant", "number", "category", "category")
    np.testing.assert_array_equal(model.predict(table), model.predict(table.with_columns(sales["date"])))


@pytest.mark.parametrize(
    ("column_types", "message"),
    [
        ({"city": "number"}, "'city' holds numbers, but 600 of its rows do not"),
        ({"city": "date"}, "'city' holds dates"),
        ({"amount": "text"}, "'amount' the type 'text', but it holds numbers"),
        ({"town": "text"}, "'town', which is not a feature"),
        ({"city": "string"}, "column_types must be"),
    ],
)
def test_wrong_column_types_are_rejected(sales, column_types, message):
    with pytest.raises(ValueError, match=message):
        fit_model(sales, column_types)


def test_manual_policy_and_dictionaries_skip_detection(sales):
    table = sales.with_columns(pl.col("amount").cast(pl.String))
    assert create_regressor(derive_features="auto").fit(table, "y").model_.schema.kinds[1] == "category"
    assert fit_model(table.with_columns(pl.col("amount").cast(pl.Categorical))).schema.kinds[1] == "category"


def test_time_index_is_a_feature_only_if_it_holds_dates(sales):
    table = sales.with_columns(pl.col("date").dt.strftime("%m/%d/%Y"), week=pl.row_index() // 7)
    typed, text = (
        create_regressor(categorical_time_aware=True, max_cat_threshold=0).fit(
            X, "y", time_index="date", exclude="week"
        )
        for X in (table.with_columns(sales["date"]), table)
    )
    np.testing.assert_array_equal(text.predict(table), typed.predict(sales))
    assert text.feature_names_ == ["date", "amount", "city"]
    for week in (pl.col("week"), format_column("week", "W{:03}")):
        assert "week" not in fit_model(table.with_columns(week), time_index="week").schema.names
    assert "date" not in fit_model(sales, time_index="date", exclude=["date"]).schema.names


def test_exclude_rejects_an_unknown_column(sales):
    with pytest.raises(ValueError, match="exclude names 'id'"):
        fit_model(sales, exclude=["id"])


def test_features_lists_kinds_and_source_columns(typed_model):
    features = typed_model.features()
    rows = features.select("kind", "columns", "detail").rows()
    assert ("calendar", ["date"], "weekday") in rows and ("category", ["city"], None) in rows
    assert features["n_splits"].sum() == typed_model.nodes()["feature"].count()
    assert features["gain_fraction"].sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("base", "create_table"),
    [
        (2**60, lambda values: pl.DataFrame({"id": values})),
        (-(2**62), lambda values: np.array([values, values[::-1]]).T),
        (2**63 + 5, lambda values: pa.table({"id": pa.array(values, pa.uint64())})),
        (2**100, lambda values: pl.DataFrame({"id": values}, {"id": pl.Int128})),
    ],
)
def test_large_integers_stay_exact(base, create_table):
    steps = np.random.default_rng(0).integers(0, 50, 300)
    X, y = create_table([base + step for step in steps.tolist()]), (steps > 20) * 1.0
    model = ag.load(create_regressor(derive_features=False).fit(X, y).artifact_bytes)
    predictions = model.predict(X)
    np.testing.assert_allclose(predictions, y, atol=0.01)
    record = X[0] if isinstance(X, np.ndarray) else {"id": base + int(steps[0])}
    assert model.predict_row(record) == predictions[0]


@pytest.mark.parametrize("labels", [np.linspace(0, 1, 100), np.arange(100) % 3, np.resize(["a", "b"], 100)])
def test_column_equal_to_y_is_not_a_feature(labels):
    estimator_class = ag.GBMRegressor if labels.dtype == float else ag.GBMClassifier
    estimator = estimator_class(training_policy="manual", n_estimators=2, n_jobs=1)
    table = pl.DataFrame({"y": labels, "x": np.random.default_rng(0).normal(size=100)})
    for X, y in [(table, labels), (table.lazy(), labels), (table.to_arrow().to_reader(), table["y"])]:
        assert estimator.fit(X, y).feature_names_ == ["x"]
    for X, y in [(table.to_numpy(), labels), (table.with_columns(copy="y").select("copy", "x", "y"), "y")]:
        with pytest.warns(UserWarning, match="equal y"):
            assert estimator.fit(X, y).feature_importances_.tolist() == [0, 1]
    assert estimator.fit(table, np.append(labels[:-1], labels[-2])).feature_names_ == ["y", "x"]


def test_sparse_column_equal_to_y_is_not_a_feature():
    X = sparse.random_array((2000, 40), density=0.01, rng=0).tocsc()
    with pytest.warns(UserWarning, match="'f3' of X equal y"):
        assert create_regressor().fit(X, X[:, [3]].toarray().ravel()).feature_importances_[3] == 0


def test_stream_column_with_the_name_of_y_is_not_a_feature(sales):
    assert "y" not in create_regressor().fit(sales.to_arrow().to_reader(), sales["y"].log()).feature_names_
    with pytest.warns(UserWarning, match="name of y"):
        assert "y" not in create_regressor().fit(sales.lazy(), sales["y"].log()).feature_names_


def test_similar_class_labels_are_reported(sales):
    with pytest.warns(UserWarning, match="'Yes' and 'yes '"):
        ag.GBMClassifier(training_policy="manual", n_estimators=1).fit(
            sales, np.resize(["Yes", "yes ", "no"], N_ROWS)
        )
