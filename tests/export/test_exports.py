"""Exports give the scores of `transform`, or are refused by name."""

import datetime as dt
from dataclasses import replace
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pytest
import sqlglot

import arrowgbm as ag
from arrowgbm._kernels.columnar.category_table import TABLE_OFFSET
from arrowgbm.features.arithmetic import LinearCombinationTransform, ProductTransform
from arrowgbm.features.encoded import CategoryCombination, EncodedTransform, pack_keys
from arrowgbm.features.encoded_integer import EncodedIntegerTransform
from arrowgbm.features.feature import Feature
from arrowgbm.features.numeric import NumericTransform
from arrowgbm.features.numeric_text import NumericTextTransform
from arrowgbm.features.temporal import CALENDAR_FIELDS, CalendarTransform, DateDifferenceTransform
from arrowgbm.tables.time_zones import load_time_zone
from asv_bench import engines

FEW_TREES = {
    "training_policy": "manual",
    "n_estimators": 4,
    "max_depth": 4,
    "learning_rate": 0.5,
    "n_jobs": 1,
}
ODD_TEXTS = [
    "it's",
    '"; DROP TABLE t; --',
    "é",
    "è",
    "",
    "back\\slash\\",
    "%s {} $1 ?",
    "a\nb",
    "NULL",
    "цена",
]
NUMBER, FEW, MANY = "d, km [x]", 'o\'clock "é"; --', "v0"
N_ROWS = 300


def create_frame(seed, n_rows=N_ROWS, n_categories=60):
    """Return columns of every kind, with nulls."""
    rng = np.random.default_rng(seed)
    microseconds = rng.integers(-(10**15), 2 * 10**15, n_rows)
    frame = pl.DataFrame(
        {
            NUMBER: rng.normal(size=n_rows),
            "single": rng.normal(size=n_rows).astype(np.float32),
            "count": rng.integers(-2, 3, n_rows),
            "flag": rng.random(n_rows) < 0.5,
            FEW: rng.choice(ODD_TEXTS, n_rows),
            MANY: [f"{ODD_TEXTS[code % 10]}{code}" for code in rng.integers(n_categories, size=n_rows)],
            "when": pl.Series(microseconds).cast(pl.Datetime("us", "America/New_York")),
            "day": pl.Series(rng.integers(-30_000, 60_000, n_rows)).cast(pl.Date),
            "time": pl.Series(rng.integers(86_400 * 10**6, size=n_rows) * 1000).cast(pl.Time),
            "wait": pl.Series(rng.integers(-(10**7), 10**7, n_rows)).cast(pl.Duration("us")),
            "embedding": rng.normal(size=(n_rows, 2)),
        }
    )
    nullable = frame.drop("embedding")
    return frame.with_columns(series.scatter(rng.choice(n_rows, n_rows // 10), None) for series in nullable)


def create_signal(frame):
    columns = (series.arr.get(1) if series.dtype == pl.Array else series for series in frame)
    ranks = (series.rank("dense").fill_null(0).to_numpy() for series in columns)
    signal = sum(np.sin(7 * rank / rank.max()) for rank in ranks)
    return (signal - signal.mean()) / signal.std()


def add_boundary_rows(model, frame):
    """Append rows at the thresholds of NUMBER and at their neighbors, and rows with extreme values."""
    ensemble, source = model.ensemble, model.schema.names.index(NUMBER)
    features = [
        index for index, item in enumerate(ensemble.features) if item.transform == NumericTransform(source)
    ]
    thresholds = np.unique(model.forest.threshold[np.isin(model.forest.feature, features)])[:20]
    values = np.r_[thresholds, np.nextafter(thresholds, np.inf), np.nextafter(thresholds, -np.inf)]
    values = np.r_[values, np.nan, np.inf, -np.inf]
    rows = frame.sample(len(values), with_replacement=True, seed=0)
    return pl.concat([frame, rows.with_columns(pl.Series(NUMBER, values))])


FRAME, SCORED = create_frame(0), create_frame(1, 60, n_categories=80)
SIGNAL = create_signal(FRAME)
POSITIVE, CLASSES = np.exp(SIGNAL), np.digitize(SIGNAL, [-0.5, 0.5])
GROUP = {"group": np.arange(N_ROWS) // 10}
FITS = {
    "regression": (ag.GBMRegressor(**FEW_TREES), SIGNAL, {}),
    "two targets": (ag.GBMRegressor(**FEW_TREES), np.c_[SIGNAL, POSITIVE], {}),
    "tweedie": (ag.GBMRegressor(**FEW_TREES, objective="tweedie"), POSITIVE, {}),
    "quantiles": (
        ag.GBMRegressor(**FEW_TREES, objective="quantile", quantile_alpha=[0.5, 0.45, 0.55]),
        SIGNAL,
        {},
    ),
    "linear leaves": (ag.GBMRegressor(**FEW_TREES, leaf_model="linear"), SIGNAL, {}),
    "binary": (ag.GBMClassifier(**FEW_TREES), SIGNAL > 0, {}),
    "text classes": (ag.GBMClassifier(**FEW_TREES), np.array(ODD_TEXTS)[CLASSES], {}),
    "date classes": (ag.GBMClassifier(**FEW_TREES), CLASSES.astype("M8[D]"), {}),
    "ranker": (ag.GBMRanker(**FEW_TREES), CLASSES, GROUP),
    "multi-label ranker": (ag.MultiLabelGBMRanker(**FEW_TREES), np.c_[CLASSES, 2 - CLASSES], GROUP),
    "forest": (ag.DGBFRegressor(n_trees=2, n_layers=2, max_depth=3), SIGNAL, {}),
    "forest classifier": (ag.DGBFClassifier(n_trees=2, n_layers=2, max_depth=3), CLASSES, {}),
    "default": (ag.GBMRegressor(n_estimators=5, n_jobs=1), SIGNAL, {}),
}


@pytest.fixture(scope="module", params=FITS)
def estimator(request):
    estimator, y, arguments = FITS[request.param]
    estimator.set_params(column_types={MANY: "category"})  # or it could be read as free text
    return estimator.fit(FRAME, y, **arguments)


def test_fitted_estimator(estimator, assert_export_matches):
    assert_export_matches(estimator, add_boundary_rows(ag.load(estimator.to_bytes()), SCORED))


@pytest.mark.parametrize(
    "options",
    [
        {"sizes": (0,)},
        {"link": "log"},
        {"linear": True, "n_outputs": 3, "width": 2, "link": ("softplus", "sigmoid", "identity")},
        {"n_outputs": 3, "width": 3, "link": "softmax", "classes": np.array([7, -1, 3])},
        {"n_outputs": 4, "link": "sorted", "quantiles": (0.9, 0.1, 0.5, 0.2)},
        {"link": "identity", "classes": np.array(["no", "yes"])},
        {"link": "logit", "classes": np.array([0.5, 1.0]), "base_score": np.array([-900.0])},
    ],
    ids=lambda options: str(options.get("link")),
)
def test_random_model(factory, assert_export_matches, options):
    """Values and thresholds are rounded alike, so many rows lie on a threshold."""
    model = factory.create_model(**{"sizes": (0, 1, 7, 30) * 2} | options)
    frame = factory.create_frame(50)
    neighbors = frame.with_columns(pl.Series("a", np.nextafter(frame["a"].to_numpy().clip(-9, 9), np.inf)))
    assert_export_matches(model, pl.concat([frame, neighbors]))


def expose_features(model, transforms, frame):
    """Return a model with an output per transform, which differs for each value that it has in `frame`."""
    ensemble = model.ensemble
    batch = model._predictor.reader.read_batch(frame).with_readers(
        tuple(x.create_reader() for x in transforms)
    )
    stumps = []
    for index in range(len(transforms)):
        values = batch.get_numbers(len(ensemble.schema.names) + index)
        values = np.unique(values[~np.isnan(values)])
        stumps += [(index, threshold) for threshold in (*values, *np.nextafter(values, -np.inf), np.inf)]
    feature, threshold = np.array(stumps).T
    n_trees, zeros = len(stumps), np.zeros(3 * len(stumps))
    trees = replace(
        ensemble.trees,
        tree_offsets=3 * np.arange(n_trees + 1),
        tree_output=feature,
        tree_weight=np.ones(n_trees),
        feature=np.c_[feature, np.full((n_trees, 2), -1)].ravel(),
        right=np.tile([2, 0, 0], n_trees),
        threshold=np.c_[threshold, np.zeros((n_trees, 2))].ravel(),
        category_offsets=np.append(zeros, 0),
        category_codes=[],
        value=np.tile([0, 1, 0], n_trees)[:, None],
        **dict.fromkeys(["missing_left", "cover", "gain"], zeros),
    )
    changes = {"base_score": np.zeros(len(transforms)), "round_offsets": [0, n_trees]}
    return ag.Model(replace(ensemble, features=[*map(Feature, transforms)], trees=trees, **changes))


def fit_all_columns(frame):
    """Return a model whose schema requires every column of `frame`."""
    model = ag.GBMRegressor(**FEW_TREES, derive_features=True).fit(frame, np.arange(len(frame))).model_
    columns = tuple(replace(column, is_used=True) for column in model.schema.columns)
    return model.replace(schema=replace(model.schema, columns=columns))


def test_calendar_features(assert_export_matches):
    transition = dt.datetime(2024, 3, 10, 7, tzinfo=dt.UTC)
    special = {
        "when": [transition - dt.timedelta(microseconds=1), transition, transition.replace(year=1969)],
        "day": [dt.date(2000, 2, 29), dt.date(1900, 3, 1), dt.date(9999, 12, 31)],
    }
    frame = SCORED[:25].select("when", "day")
    frame = pl.concat([frame, pl.DataFrame(special, frame.schema)])
    model = fit_all_columns(frame)
    zones = [load_time_zone("America/New_York"), None]
    transforms = [
        CalendarTransform(index, field, zones[index]) for index in (0, 1) for field in CALENDAR_FIELDS
    ]
    assert_export_matches(expose_features(model, [*transforms, DateDifferenceTransform(0, 1)], frame), frame)


def test_arithmetic_features(assert_export_matches):
    values = [0.0, -0.0, 0.1, -3.0, 1e200, 5e-324, np.inf, None]
    frame = pl.DataFrame([(a, b) for a in values for b in values], ["a", "b"], orient="row")
    transforms = [
        ProductTransform(0, (1,)),
        ProductTransform(0, (1,), divides=True),
        LinearCombinationTransform(0, (1,), (0.3, -1.0)),
        EncodedIntegerTransform(0, np.array([-3, 0]), np.arange(4.0)),
        EncodedIntegerTransform(1, np.arange(-50, 50), np.arange(102.0)),
    ]
    assert_export_matches(expose_features(fit_all_columns(frame), transforms, frame), frame)


@pytest.mark.parametrize(
    ("values", "scored_dtype"),
    [
        (pl.Series([True, False]), pl.Boolean),
        (pl.Series(np.arange(-6, 6)), pl.Float64),
        (pl.Series(2**62 + np.arange(12)), pl.Int64),
        (pl.Series([2**64 - 1, 2**64 - 2, 2**60]), pl.UInt64),
        (pl.Series([Decimal(10**30 + code) for code in range(3)]), pl.Decimal(38, 0)),
        (pl.Series([0.1, 1 / 3, 2.0, 0.0]), pl.Float32),
        (pl.Series([0.1, 1 / 3, 2.0, 0.0], dtype=pl.Float32), pl.Float32),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_numeric_categories(assert_export_matches, values, scored_dtype):
    codes = np.arange(N_ROWS) % len(values)
    estimator = ag.GBMRegressor(**FEW_TREES, categorical_feature_indices=["id"])
    estimator.fit(pl.DataFrame({"id": values.gather(codes)}), codes)
    scored = pl.concat([values.cast(scored_dtype), pl.Series([7.5, None]).cast(scored_dtype)])
    assert_export_matches(estimator, scored.to_frame("id"))


def test_large_integers(assert_export_matches):
    frame = pl.DataFrame({"id": [*(1_700_000_000_000_000_000 + np.arange(99) % 9).tolist(), None]})
    estimator = ag.GBMRegressor(**FEW_TREES).fit(frame, np.arange(100) % 9)
    assert len(set(estimator.predict(frame))) > 4
    assert_export_matches(estimator, frame[-20:])


def test_categories_in_another_case(assert_export_matches):
    cities = ["New York", "LIMA", "oslo ", "Rome", "ROME"]
    estimator = ag.GBMRegressor(**FEW_TREES).fit({"city": cities * 40}, [*range(5)] * 40)
    assert_export_matches(
        estimator, pl.DataFrame({"city": [*cities, "NEW YORK", "Lima", "oslo", "rome", None]})
    )


def test_onnx_scores_a_mixed_case_form_as_unseen():
    estimator = ag.GBMRegressor(**FEW_TREES).fit({"city": ["Lima", "Oslo", "Oslo"] * 40}, [1, 0, 0] * 40)
    actual = engines.run_onnx(estimator, pl.DataFrame({"city": ["lImA", "LIMA"]})).columns["prediction"]
    assert actual == pytest.approx(estimator.predict({"city": ["Rome", "lImA"]}))
    assert actual[0] < actual[1]


def test_numeric_text(assert_export_matches):
    frame = pl.DataFrame({"code": ["007", " 12 ", "-3.", "+.5", "1e3", "1.2.3", ".", "", "inf", None] * 5})
    model = (
        ag.GBMRegressor(**FEW_TREES, column_types={"code": "category"}).fit(frame, np.arange(50) % 10).model_
    )
    assert_export_matches(expose_features(model, [NumericTextTransform(0)], frame), frame[:10])


def test_parsed_text_needs_typed_columns(assert_export_matches):
    typed = FRAME.select("day", "count").drop_nulls()
    text = typed.select(pl.col("day").dt.to_string("%d/%m/%Y"), pl.format("${}", pl.col("count").abs()))
    estimator = ag.GBMRegressor(**FEW_TREES, column_types={"day": "%d/%m/%Y", "count": "number"})
    estimator.fit(text, SIGNAL[: len(text)])
    with pytest.raises(ValueError, match="'day' held text.*typed_columns=True"):
        estimator.to_sql("t")
    assert_export_matches(estimator, typed[:30].cast({"day": pl.Datetime("us")}), typed_columns=True)


def test_category_combinations(factory, assert_export_matches):
    model, frame = factory.create_model(), factory.create_frame(60)
    batch, transforms = model._predictor.reader.read_batch(frame), []
    for sources in (4, 5), (5, 4, 5):
        keys = np.unique(pack_keys([batch.get_codes(source)[:40] + TABLE_OFFSET for source in sources]))
        table = np.random.default_rng(0).normal(size=len(keys) + TABLE_OFFSET)
        transforms.append(EncodedTransform(sources[0], table, CategoryCombination(sources[1:], keys)))
    assert_export_matches(expose_features(model, transforms, frame), frame)


@pytest.mark.parametrize("objective", ["normal", "lognormal", "student_t", "negative_binomial", "cox", "aft"])
def test_distribution(assert_export_matches, objective):
    frame = FRAME.select(NUMBER, FEW, shift=pl.Series(SIGNAL / 10))
    is_survival = objective in ("cox", "aft")
    arguments = {"event": np.arange(N_ROWS) % 4 > 0} if is_survival else {}
    estimator = (ag.GBMSurvival if is_survival else ag.GBMRegressor)(**FEW_TREES, objective=objective)
    estimator.fit(frame, np.ceil(9 * POSITIVE), offset="shift", **arguments)
    assert_export_matches(estimator, frame[:40])


def test_offsets(assert_export_matches):
    frame = FRAME.select(NUMBER, years=pl.Series(POSITIVE))
    estimator = ag.GBMRegressor(**FEW_TREES, objective="poisson").fit(frame, CLASSES, exposure="years")
    for options in {}, {"offset": "years"}, {"exposure": 2, "prefix": "é'"}:
        assert_export_matches(estimator, frame[:20], **options)


def test_deep_tree_is_within_engine_limits(factory, assert_export_matches, request):
    if request.node.callspec.id == "onnx":
        pytest.skip("the reference evaluator is recursive")
    depth, stumps = 1100, factory.create_model(sizes=(1,) * 1100).forest
    zeros = np.zeros(2 * depth + 1)
    chain = replace(
        stumps.slice_trees(0, 1),
        tree_offsets=[0, len(zeros)],
        feature=np.r_[np.zeros(depth), np.full(depth + 1, -1)],
        right=np.r_[2 * depth - np.arange(depth), np.zeros(depth + 1)],
        threshold=np.r_[np.linspace(2, -2, depth), np.zeros(depth + 1)],
        category_offsets=np.append(zeros, 0),
        value=np.r_[np.zeros(depth), np.arange(depth + 1)][:, None],
        **dict.fromkeys(["missing_left", "cover", "gain"], zeros),
    )
    for trees in chain, replace(stumps, feature=stumps.feature.clip(max=0)):
        model = factory.create_model().replace(forest=trees, round_offsets=[0, trees.n_trees])
        assert_export_matches(model, factory.create_frame(20))


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "spark", "trino", "mysql", "sqlite"])
def test_other_dialects_are_one_select(factory, dialect):
    [query] = sqlglot.parse(factory.create_model(sizes=(7, 7)).to_sql("db.t", dialect, "id"), dialect)
    assert query.named_selects == ["id", "prediction"]


def test_postgres_does_not_compile_the_trees(factory, postgres_connection):
    columns = ", ".join(f'0 AS "{name}"' for name in factory.create_frame(1).columns)
    postgres_connection.execute(
        f"CREATE TEMPORARY VIEW t AS SELECT {columns} FROM generate_series(1, 100000000)"
    )
    query = factory.create_model().to_sql("t", "postgres")
    [[plan]] = postgres_connection.execute(f"EXPLAIN (FORMAT JSON) {query}").fetchone()
    assert plan["Plan"]["Total Cost"] < 100_000  # the default jit_above_cost


def test_duckdb_query_keeps_the_row_order(factory):
    model, frame = factory.create_model(sizes=(7, 7)), factory.create_frame(5000)
    with duckdb.connect() as connection:
        connection.from_arrow(frame.to_arrow()).create("t")
        result = connection.sql(model.to_sql("main.t")).fetchnumpy()
    np.testing.assert_allclose(result["prediction"], model.predict(frame), atol=1e-12)


def test_duckdb_query_of_many_tree_groups(factory):
    model, frame = factory.create_model(sizes=(3,) * 150), factory.create_frame(50)
    assert engines.run_duckdb(model, frame).columns["prediction"] == pytest.approx(model.predict(frame), 1e-9)
    stages = sqlglot.parse_one(model.to_sql("t"), "duckdb").ctes
    assert sum("ELSE" in stage.sql() and "<=" in stage.sql() for stage in stages) >= 3


def test_exposure_as_a_numpy_scalar_or_a_column_expression(factory, assert_export_matches):
    model, frame = factory.create_model(link="log"), factory.create_frame(20).with_columns(years=2.5)
    assert_export_matches(model, frame, exposure=np.float32(2))
    assert_export_matches(model, frame, exposure=pl.col("years"))


def test_invalid_arguments_are_named(factory):
    model = factory.create_model(link="log")
    with pytest.raises(ValueError, match="exposure must be positive"):
        model.to_sql("t", exposure=0)
    with pytest.raises(TypeError, match="table must be a table's name.*DataFrame"):
        model.to_sql(FRAME)
    with pytest.raises(ValueError, match="keep must be a string or a list"):
        model.to_sql("t", keep=0)
    with pytest.raises(ValueError, match="max_categories must be"):
        model.nodes(max_categories="all")


def test_unsupported_parts_are_refused_by_name(factory):
    def fit(values):
        return ag.GBMRegressor(**FEW_TREES).fit({"code": values * 50}, [0, 1] * 50)

    with pytest.raises(ValueError, match="'code' has categories of type large_binary.*String"):
        fit([b"\xff", b"a"]).to_onnx()
    with pytest.raises(ValueError, match="null_string='<NULL>'"):
        fit(["<NULL>", "a"]).to_onnx()
    with pytest.raises(ValueError, match="NUL character"):
        fit(["a\0", "a"]).to_sql("t")
    with pytest.raises(ValueError, match="'prediction'; pass prefix="):
        fit([0, 1]).to_sql("t", keep=["prediction"])
    with pytest.raises(ValueError, match="pass offset="):
        factory.create_model(needs_offset=True).to_sql("t")
    notes = {"note": [f"{word} item {index}" for index in range(150) for word in ("good", "bad")]}
    with pytest.raises(ValueError, match="'text_.*' feature of 'note'.*derive_features=False"):
        ag.GBMRegressor(**FEW_TREES, derive_features=True).fit(notes, [0, 1] * 150).to_sql("t")
