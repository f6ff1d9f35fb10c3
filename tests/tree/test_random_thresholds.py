"""Random splits that are drawn from a node's rows equal those drawn from its histogram."""

import numpy as np
import pytest

import arrowgbm as ag

N_ROWS = 6000
RNG = np.random.default_rng(0)
X = RNG.integers([255, 255, 255, 2, 3, 9, *[60] * 14], size=(N_ROWS, 20)).astype(float)
X[:, 1:9] = np.where(RNG.random((N_ROWS, 8)) < [0.3, 0.002, 0, 0.1, 0, 0.9, 0.5, 0], np.nan, X[:, 1:9])
Y = np.nan_to_num(X / np.nanmax(X, axis=0), nan=-1) @ RNG.normal(size=(20, 3))


class BinWidthCheck:
    def __init__(self, expects_wide):
        self.expects_wide = expects_wide

    def before_training(self, booster):
        assert booster.matrices.encoded.train.columns.wide == self.expects_wide


@pytest.mark.parametrize(
    ("y", "settings"),
    [
        (Y[:, 0], {}),
        (Y[:, 0], {"categorical_feature_indices": [5], "col_subsample_per_node": 0.5, "row_subsample": 0.7}),
        (Y[:, 0], {"tree_growth": "leaf", "max_leaves": 300, "min_data_in_leaf": 3}),
        (Y, {"multi_strategy": "multi_output_tree"}),
    ],
)
def test_row_scan_matches_histogram_scan(y, settings):
    def fit_predictions(n_unused_values):
        """An unused column of over 256 bins makes all bins uint16, which only histograms support."""
        table = np.column_stack([X, np.arange(N_ROWS) % n_unused_values])
        model = ag.GBMRegressor(
            training_policy="manual",
            n_estimators=4,
            max_depth=12,
            random_thresholds=True,
            continuous_binning_max_bins=1000,
            feature_weights=[1] * 20 + [0],
            **settings,
        )
        return model.fit(table, y, callbacks=[BinWidthCheck(n_unused_values > 255)]).predict(table)

    np.testing.assert_array_equal(fit_predictions(2), fit_predictions(900))
