"""Trees compared with a reference learner that evaluates every threshold of the raw values."""

import heapq
from itertools import count

import numpy as np
import polars as pl
import pytest

import arrowgbm as ag


def grow_reference_tree(
    X,
    g,
    h,
    *,
    max_depth,
    max_leaves=None,
    best_first=False,
    l1=0,
    l2=0,
    min_rows=1,
    min_hessian=0,
    min_gain=0,
):
    """Return each row's leaf value, for gradients `g` and hessians `h` of shape (n_rows, n_outputs)."""

    def soft_threshold(G):
        return np.sign(G) * np.maximum(np.abs(G) - l1, 0)

    def compute_score(G, H):
        return (soft_threshold(G) ** 2 / (H + l2)).sum(-1)

    def find_best_split(rows):
        best = (min_gain + 1e-9, None)
        G, H = g[rows].sum(0), h[rows].sum(0)
        for x in X[rows].T:
            masks = x[None, :] <= np.unique(x[~np.isnan(x)])[:, None]
            masks = np.vstack([masks, masks | np.isnan(x)])
            sizes = masks.sum(1)
            masks = masks[np.minimum(sizes, len(rows) - sizes) >= min_rows]
            left_g, left_h = masks @ g[rows], masks @ h[rows]
            gains = (
                compute_score(left_g, left_h) + compute_score(G - left_g, H - left_h) - compute_score(G, H)
            )
            gains[np.minimum(left_h.sum(1), (H - left_h).sum(1)) < min_hessian] = 0
            if len(gains) and gains.max() > best[0]:
                best = (gains.max(), masks[gains.argmax()])
        return best

    values, frontier, tie_breaker = np.zeros_like(g), [], count()

    def add_leaf(rows, depth):
        values[rows] = -soft_threshold(g[rows].sum(0)) / (h[rows].sum(0) + l2)
        gain, left = find_best_split(rows) if depth < (max_depth or 999) else (0, None)
        if left is not None:
            heapq.heappush(
                frontier, (0 if best_first else depth, -gain, next(tie_breaker), depth, rows, left)
            )

    add_leaf(np.arange(len(X)), 0)
    for _ in range((max_leaves or len(X)) - 1):
        if frontier:
            *_, depth, rows, left = heapq.heappop(frontier)
            add_leaf(rows[left], depth + 1)
            add_leaf(rows[~left], depth + 1)
    return values


def make_table(seed, n_rows, cardinalities, missing=0.0):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.integers(0, size, n_rows) for size in cardinalities]).astype(float)
    signal = np.sin(X / cardinalities * 5) @ rng.normal(size=(len(cardinalities), 3))
    X[:, ::2][rng.random(X[:, ::2].shape) < missing] = np.nan
    return X, signal + rng.normal(size=(n_rows, 3)), rng.uniform(0.2, 3, n_rows)


def create_single_tree_model(**params):
    return ag.GBMRegressor(training_policy="manual", n_estimators=1, learning_rate=1, **params)


SHAPES = {
    "narrow": (700, [200, 30, 7], 0.0),
    "missing": (700, [200, 30, 7, 2, 50], 0.2),
    "bundled": (9000, [2, 3, 2, 5, 2, 11, 4, 2, 2, 16], 0.05),
    "several blocks": (300, [150] * 37, 0.1),
    "ten bundles": (300, [100] * 10, 0.0),
}
SETTINGS = [
    ({"max_depth": 4}, {"max_depth": 4}),
    ({"max_depth": 5, "lambda_l1": 2.0, "lambda_l2": 3.0}, {"max_depth": 5, "l1": 2, "l2": 3}),
    ({"max_depth": None, "min_data_in_leaf": 25}, {"max_depth": None, "min_rows": 25}),
    ({"max_depth": 5, "min_child_hessian": 30.5}, {"max_depth": 5, "min_hessian": 30.5}),
    ({"max_depth": 7, "min_split_gain": 9.0, "lambda_l2": 1.0}, {"max_depth": 7, "min_gain": 9, "l2": 1}),
    ({"max_depth": 6, "max_leaves": 11}, {"max_depth": 6, "max_leaves": 11}),
    ({"max_depth": None, "tree_growth": "leaf"}, {"max_depth": None, "max_leaves": 31, "best_first": True}),
]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("params", "reference_params"), SETTINGS)
@pytest.mark.parametrize("variant", ["unweighted", "weighted", "vector"])
def test_tree_matches_reference(shape, params, reference_params, variant):
    X, y, weight = make_table(0, *SHAPES[shape])
    y = y if variant == "vector" else y[:, :1]
    weight = np.ones(len(X)) if variant == "unweighted" else weight
    base = np.average(y, axis=0, weights=weight)
    h = weight[:, None] * np.ones_like(y)
    if (
        variant == "vector" and "min_hessian" in reference_params
    ):  # the outputs share one hessian, which counts once
        reference_params = reference_params | {"min_hessian": 3 * reference_params["min_hessian"]}
    expected = base + grow_reference_tree(X, (base - y) * h, h, **reference_params)
    model = create_single_tree_model(multi_strategy="multi_output_tree", n_jobs=2, **params)
    model.fit(X, y, sample_weight=None if variant == "unweighted" else weight)
    np.testing.assert_allclose(model.predict(X).reshape(y.shape), expected, atol=1e-5)


@pytest.mark.parametrize("min_rows", [1, 20])
def test_two_byte_bins(min_rows):
    X, y, weight = make_table(1, 1500, [1200] * 9 + [3], 0.1)
    base = np.average(y[:, 0], weights=weight)
    expected = grow_reference_tree(
        X, ((base - y[:, 0]) * weight)[:, None], weight[:, None], max_depth=3, min_rows=min_rows
    )
    model = create_single_tree_model(max_depth=3, min_data_in_leaf=min_rows, continuous_binning_max_bins=4000)
    model.fit(X, y[:, 0], sample_weight=weight)
    np.testing.assert_allclose(model.predict(X), base + expected[:, 0], atol=1e-5)


def test_unlimited_depth_separates_every_row():
    X, y, _ = make_table(2, 3000, [250] * 5)
    np.testing.assert_allclose(
        create_single_tree_model(max_depth=None).fit(X, y[:, 0]).predict(X), y[:, 0], atol=1e-4
    )


def test_pure_node_is_not_split():
    X, _, weight = make_table(3, 5000, [2, 200, 200])
    model = create_single_tree_model(max_depth=None).fit(X, X[:, 0] * 0.37, sample_weight=weight)
    assert len(model.model_.forest.feature) == 3


@pytest.mark.parametrize("n_categories", [5, 30, 400])
def test_native_split_finds_category_subset(n_categories):
    rng = np.random.default_rng(4)
    codes = rng.integers(-1, n_categories, 40 * n_categories)
    is_high = (rng.random(n_categories + 1) < 0.4)[codes]
    frame = pl.DataFrame({"c": [None if code < 0 else f"v{code}" for code in codes]})
    model = create_single_tree_model(max_depth=1, max_cat_threshold=1000).fit(frame, 10.0 * is_high)
    np.testing.assert_allclose(model.predict(frame), 10.0 * is_high, atol=1e-5)


@pytest.mark.parametrize("threshold", [20, 80])
def test_unseen_missing_values_follow_the_larger_child(threshold):
    X = np.arange(100.0)[:, None]
    model = create_single_tree_model(max_depth=1).fit(X, 10.0 * (X[:, 0] >= threshold))
    assert model.predict([[np.nan]]) == pytest.approx(10.0 * (threshold < 50), abs=1e-5)


def test_threshold_is_midpoint_of_node_values():
    X = np.array([[0, x] for x in range(100)] + [[1, 0]] * 50 + [[1, 99]] * 50, float)
    model = create_single_tree_model(max_depth=2).fit(
        X, np.r_[np.zeros(100), np.full(50, 100), np.full(50, 110)]
    )
    np.testing.assert_allclose(model.predict([[1, 45], [1, 55]]), [100, 110], atol=1e-4)


def test_path_smoothing_shrinks_toward_parent():
    X = np.repeat([[0, 0], [0, 1], [1, 0]], [10, 30, 60], axis=0)
    y = np.repeat([8.0, 4.0, -2.0], [10, 30, 60])
    inner = (40 * 5 + 20 * y.mean()) / 60
    expected = [(10 * 8 + 20 * inner) / 30, (30 * 4 + 20 * inner) / 50, (60 * -2 + 20 * y.mean()) / 80]
    model = create_single_tree_model(max_depth=2, path_smoothing=20).fit(X, y)
    np.testing.assert_allclose(model.predict(X[[0, 10, 40]]), expected, atol=1e-5)


@pytest.mark.parametrize(("param", "value"), [("random_thresholds", True), ("col_subsample_per_node", 0.25)])
def test_random_splits_are_uniformly_distributed(param, value):
    X = np.random.default_rng(5).integers(0, 100, (2000, 4)).astype(float)
    y = X[:, 0] + 0.1 * X[:, 1:].sum(1)
    params = {"training_policy": "manual", "n_estimators": 400, "learning_rate": 1e-9, "max_depth": 1}
    forest = ag.GBMRegressor(**params, **{param: value}).fit(X, y).model_.forest
    if param == "random_thresholds":
        counts, _ = np.histogram(forest.threshold[forest.feature == 0], 4, (0, 99))
    else:
        counts = np.bincount(forest.feature[forest.feature >= 0])
    assert len(counts) == 4 and 65 < counts.min() <= counts.max() < 135
