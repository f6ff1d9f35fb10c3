import multiprocessing
import os

import polars as pl
import pytest

import arrowgbm as ag


@pytest.mark.filterwarnings("ignore:.*fork")
def test_lazy_frame_raises_in_a_forked_child():
    query = pl.LazyFrame({"x": [0, 1] * 20, "y": [0, 1] * 20})
    estimator = ag.GBMRegressor(training_policy="manual", n_estimators=1, n_jobs=1).fit(query, "y")

    def check_errors():
        for call in (
            lambda: estimator.predict(query),
            lambda: estimator.fit(query, "y"),
            lambda: estimator.score(query, "y"),
        ):
            with pytest.raises(RuntimeError, match="fork"):
                call()
        os._exit(0)

    child = multiprocessing.get_context("fork").Process(target=check_errors, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
