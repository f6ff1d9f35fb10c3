import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import arrowgbm as ag
from arrowgbm.ensemble.pruning import prune_ensemble

MANUAL = {"training_policy": "manual", "n_estimators": 30}


def create_frame(seed, first_shop=0, low=0.0, n_rows=3000):
    rng = np.random.default_rng(seed)
    shop, region = (
        first_shop + rng.integers(60, size=n_rows),
        first_shop // 20 + rng.integers(12, size=n_rows),
    )
    x = low + rng.random(n_rows)
    y = np.sin(6 * x) + shop % 3 + region % 2 + (shop % 2 == region % 2)
    return pl.DataFrame({"x": x, "shop": shop.astype(str), "region": region.astype(str), "y": y})


@pytest.mark.parametrize("linear", [False, True])
def test_pruning_preserves_scores(factory, linear):
    model, frame = factory.create_model(sizes=(2, 1), linear=linear), factory.create_frame(500)
    pruned = ag.load(ag.Model(prune_ensemble(model.ensemble)).to_bytes())
    assert len(pruned.ensemble.features) < len(model.ensemble.features)
    assert_array_equal(pruned.predict(frame), model.predict(frame))


def test_unused_columns_leave_no_values_and_are_not_required():
    frame = create_frame(0).with_columns(
        email=pl.format("user{}@example.com", pl.int_range(pl.len())),
        salary=pl.col("x") + 1234.5,
        branch=pl.lit("secret"),
    )
    estimator = ag.GBMRegressor(feature_weights={"salary": 0}, **MANUAL).fit(frame, "y")
    stored = pl.read_ipc(estimator.artifact_bytes).row(0, named=True)
    assert b"example.com" not in estimator.artifact_bytes
    assert b"secret" not in estimator.artifact_bytes
    assert max(stored["split_threshold"] + stored["float64_values"]) < 1000
    assert_array_equal(estimator.predict(frame.drop("email", "salary", "branch")), estimator.predict(frame))


@pytest.mark.parametrize("options", [{}, {"categorical_pairs": 1}, {"leaf_model": "linear"}])
def test_continued_fit_learns_new_ranges_and_categories(options):
    old, new = create_frame(0), create_frame(1, first_shop=140, low=1.0)
    first = ag.GBMRegressor(**MANUAL, **options).fit(old, "y")
    second = ag.GBMRegressor(**MANUAL | {"n_estimators": 150}, **options).fit(
        new, "y", init_model=first.artifact_bytes
    )
    assert first.score(new, "y") < 0.3
    assert second.score(new, "y") > 0.75
    model, both = ag.load(second.artifact_bytes), pl.concat([old, new])
    earlier_trees = model.replace(forest=model.forest.slice_trees(0, 30), round_offsets=np.arange(31))
    assert_array_equal(earlier_trees.predict(both), first.predict(both))
