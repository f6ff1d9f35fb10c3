"""Write each model file that does not exist yet, with its scores. Never replace a stored model.

A name ends in its format version, except for version 1.
"""

from pathlib import Path

import lightgbm
import numpy as np
import polars as pl

import arrowgbm as ag
from arrowgbm.serialization.model_file import LATEST_VERSION

STORED_DIRECTORY = Path(__file__).parent
N_ROWS = 400
SMALL_TREE_PARAMS = {"max_depth": 3, "learning_rate": 0.5, "continuous_binning_max_bins": 16}
MANUAL_PARAMS = SMALL_TREE_PARAMS | {"n_estimators": 3, "training_policy": "manual", "max_cat_threshold": 8}


def saturation(theta, x):
    return theta[0] * x / (theta[1] + x)


def generate_data(rng):
    """Return a frame with every column type, and a target that depends on every column."""
    x, shop, day, grade = (
        rng.normal(size=N_ROWS),
        rng.integers(30, size=N_ROWS),
        rng.integers(9, size=N_ROWS),
        np.arange(N_ROWS) % 3,
    )
    colour, vector = rng.choice(["red", "vért", "", None], N_ROWS), rng.normal(size=(N_ROWS, 2))
    frame = pl.DataFrame(
        {
            "x, km": np.where(rng.random(N_ROWS) < 0.1, np.nan, x),
            "colour": colour.tolist(),
            "shop": [f"s{number}" for number in shop],
            "day": np.datetime64("2024-01-01") + day.astype("m8[D]"),
            "tag": [b"\xff" * number for number in grade],
            "vector": vector,
        }
    )
    return frame, x + 2 * (colour == "red") + shop % 3 + 2 * (day > 4) + 2 * (grade == 1) + vector[:, 1]


def add_raw_columns(frame):
    """Append the columns that need parsing or tokenizing, and a second date."""
    number, index = pl.col("vector").arr.get(1), pl.int_range(pl.len())
    return frame.with_columns(
        price=pl.format("${}", (number * 100 + 500).round(2)),
        code=(number * 3 + 20).cast(pl.Int64).cast(pl.String),
        opened=(pl.col("day") - pl.duration(days=index % 30)).dt.strftime("%d/%m/%Y"),
        note=pl.format("Shop {} sells {}", "shop", pl.col("colour").fill_null("nothing at all")),
    )


def fit_models(X, y, rng):
    def create_regressor(**parameters):
        return ag.GBMRegressor(**MANUAL_PARAMS | parameters)

    classes, relevance = np.array(["a", "b", "ç"])[np.digitize(y, [2, 4])], np.digitize(y, [2, 4])
    groups, dose, positive = np.arange(N_ROWS) // 20, rng.uniform(1, 9, N_ROWS), np.exp(y / 4)
    forest_params = {
        "n_trees": 2,
        "n_layers": 2,
        "max_depth": 3,
        "continuous_binning_max_bins": 16,
        "random_state": 0,
    }
    quantiles = create_regressor(objective="quantile", quantile_alpha=[0.9, 0.1])
    formula = ag.FormulaBoost(
        saturation, n_params=2, links=("log", "softplus"), n_trees=3, **SMALL_TREE_PARAMS
    )
    vector_leaves = ag.GBMClassifier(**MANUAL_PARAMS, multi_strategy="multi_output_tree")
    numbers = X.select("x, km").to_numpy()
    has_equal_parity = (X["shop"].rank("dense") % 2 == X["tag"].bin.size() % 2).to_numpy()
    raw = add_raw_columns(X).drop("vector", "shop", "colour")
    age = (raw["day"] - raw["opened"].str.to_date("%d/%m/%Y")).dt.total_days().to_numpy()
    raw_target = y + age / 5 + raw["note"].str.contains("nothing").to_numpy()
    members = [{"weight": 2, "arithmetic_features": 3}, {"steps": 2, "oblique_features": 4}]
    codes = pl.DataFrame({"code": np.arange(N_ROWS) % 40})
    fitted = {
        "raw_columns": create_regressor(n_estimators=30, derive_features=True).fit(raw, raw_target),
        "blend": create_regressor(blend_members=members).fit(X, X["vector"].to_numpy().prod(axis=1) + y / 3),
        "integer_codes": create_regressor(integer_encodings=1, continuous_binning_max_bins=64).fit(
            codes, codes["code"].to_numpy() ** 2 % 7 + y / 9
        ),
        "regression": create_regressor().fit(X, y),
        "dart": create_regressor(boosting_mode="dart", dart_drop_rate=0.9).fit(X, y),
        "linear": create_regressor(leaf_model="linear", min_data_in_leaf=30).fit(X, y),
        "node_stats": create_regressor(store_node_stats=True).fit(X, y),
        "poisson_offset": create_regressor(objective="poisson").fit(X, positive.round(), offset=np.log(dose)),
        "calibrated_quantiles": quantiles.fit(X, y).calibrate(X[:50], y[:50] + 0.1),
        "student_t": create_regressor(objective="student_t").fit(X, y),
        "cox": ag.GBMSurvival(**MANUAL_PARAMS).fit(X, positive, event=dose > 2),
        "two_targets": create_regressor().fit(X, pl.DataFrame({"y": y, "positive": positive})),
        "binary": ag.GBMClassifier(**MANUAL_PARAMS).fit(X, y > 3),
        "multiclass": ag.GBMClassifier(**MANUAL_PARAMS).fit(X, classes),
        "vector_leaves": vector_leaves.fit(X, 5 * relevance),
        "ranker": ag.GBMRanker(**MANUAL_PARAMS).fit(X, relevance, group=groups),
        "multi_label_ranker": ag.MultiLabelGBMRanker(**MANUAL_PARAMS).fit(
            X, np.c_[relevance, y > 3], group=groups
        ),
        "formula": formula.fit(X, saturation((positive, 3), dose), model_input=dose),
        "forest_regressor": ag.DGBFRegressor(**forest_params).fit(X, y),
        "forest_classifier": ag.DGBFClassifier(**forest_params).fit(X, classes),
        "forest_multi_output": ag.DGBFMultiOutputModel(**forest_params).fit(X, np.eye(3)[relevance]),
        "paired": create_regressor(categorical_pairs=1).fit(X, y + 9 * has_equal_parity),
    }
    booster = lightgbm.train(
        {"num_leaves": 5, "verbose": -1}, lightgbm.Dataset(numbers, y, feature_name=["z"]), 3
    )
    return {name: estimator.model_ for name, estimator in fitted.items()} | {
        "imported": ag.import_model(booster)
    }


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    X, y = generate_data(rng)
    if not (STORED_DIRECTORY / "rows.parquet").exists():
        edge_cases = X[:3].with_columns(
            pl.lit(np.inf).alias("x, km"), colour=pl.lit("new"), shop=pl.lit("new")
        )
        rows = add_raw_columns(pl.concat([generate_data(rng)[0][:20], edge_cases, X.clear(1)]))
        rows.with_columns(z="x, km", offset=pl.lit(0.5)).write_parquet(STORED_DIRECTORY / "rows.parquet")
    rows = pl.read_parquet(STORED_DIRECTORY / "rows.parquet")
    for kind, model in fit_models(X, y, rng).items():
        name = f"{kind}_v{LATEST_VERSION}"
        if not (STORED_DIRECTORY / f"{name}.arrow").exists():
            model.save(STORED_DIRECTORY / f"{name}.arrow")
            offset = "offset" if model.needs_offset else None
            scores = model.transform(rows, offset=offset).drop(rows.columns)
            scores.with_columns(raw=model.predict_raw(rows, offset=offset)).write_json(
                STORED_DIRECTORY / f"{name}.json"
            )
