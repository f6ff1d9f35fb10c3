"""Scores are independent of matrix layout and float width, although float32 input is binned as float32."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from arrowgbm import Model
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.tree_arrays import TreeArrays
from arrowgbm.features.feature import Feature
from arrowgbm.features.numeric import NumericTransform
from arrowgbm.tables.schema import Schema

EDGE_COUNTS = [1, 2, 15, 16, 31, 32, 63, 64, 127, 128, 255, 256, 511, 512, 3, 3, 3, 3, 3]
LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "every other row": lambda X: np.repeat(X, 2, axis=0)[::2],
    "every other column": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "backwards": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "columns of a matrix": lambda X: dict(zip(Schema.from_numeric_names(X.shape[1]).names, X.T, strict=True)),
}


def create_stump_model(edges):
    """Return a model that counts, per column, the edges below the value. NaN counts even-indexed edges."""
    feature = np.repeat(np.arange(len(edges)), [*map(len, edges)])
    n_trees, leaves = len(feature), np.zeros((len(feature), 2), int)
    forest = TreeArrays(
        tree_offsets=3 * np.arange(n_trees + 1),
        tree_output=feature,
        tree_weight=np.ones(n_trees),
        feature=np.c_[feature, leaves - 1].ravel(),
        right=np.tile([2, 0, 0], n_trees),
        threshold=np.c_[np.concatenate(edges), leaves].ravel(),
        missing_left=np.c_[
            np.concatenate([np.arange(len(column_edges)) % 2 for column_edges in edges]), leaves
        ].ravel()
        > 0,
        category_offsets=np.zeros(3 * n_trees + 1, int),
        category_codes=np.zeros(0, int),
        value=np.tile([0.0, 0, 1], n_trees)[:, None],
        cover=np.ones(3 * n_trees),
        gain=np.zeros(3 * n_trees),
    )
    features = [Feature(NumericTransform(index)) for index in range(len(edges))]
    return Model(
        Ensemble(
            Schema.from_numeric_names(len(edges)),
            features,
            forest,
            np.arange(forest.n_trees + 1),
            np.zeros(len(edges)),
        )
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("at_edges", [False, True])
def test_threshold_comparison_is_exact_for_any_layout_and_dtype(layout, dtype, at_edges):
    rng = np.random.default_rng(0)
    edges = [np.sort(rng.normal(size=count)) for count in EDGE_COUNTS]
    edges[8] = edges[8].astype(np.float32).astype(float)
    edges[-3:] = np.array([[-1e300, 0, 1e300], [-np.inf, 1, np.inf], [-1e-60, 1e-42, 1]])
    X = rng.normal(size=(1152, len(edges))).astype(dtype)
    if at_edges:
        with np.errstate(over="ignore"):
            X = np.column_stack([rng.choice(column_edges, len(X)) for column_edges in edges]).astype(dtype)
            X = np.nextafter(X, X * rng.choice([0.5, 1, 2], X.shape).astype(dtype))
        X[-4:] = [[np.inf], [-np.inf], [0], [-0.0]]
    X[rng.random(X.shape) < 0.01] = np.nan
    counts = [
        np.searchsorted(column_edges, column.astype(float))
        for column_edges, column in zip(edges, X.T, strict=True)
    ]
    expected = np.where(np.isnan(X), (np.array(EDGE_COUNTS) + 1) // 2, np.column_stack(counts))
    model = create_stump_model(edges)
    for n_rows in 1, 127, 128, 143, 512, 1152:
        assert_array_equal(model.predict(LAYOUTS[layout](X[-n_rows:]), n_jobs=1), expected[-n_rows:])
