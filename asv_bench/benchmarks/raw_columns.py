"""Format detection, parsing and calendar features, on one thread."""

import numpy as np
import polars as pl

import arrowgbm as ag

N_ROWS = 200_000
FORMS = {
    "timestamp": pl.col("time"),
    "zoned_timestamp": pl.col("time").dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Oslo"),
    "iso_text": pl.col("time").dt.strftime("%Y-%m-%d %H:%M:%S"),
    "day_first_text": pl.col("time").dt.strftime("%d/%m/%Y %H:%M"),
    "currency_text": pl.format("${}", pl.col("amount")),
    "integer_text": pl.col("amount").cast(pl.Int64).cast(pl.String),
    "category": pl.format("shop-{}", pl.col("amount").cast(pl.Int64) % 30),
}


class RawColumns:
    params, param_names = [[*FORMS], [False, True]], ["form", "derive_features"]

    def setup(self, form: str, derive_features: bool) -> None:
        rng = np.random.default_rng(0)
        seconds, amount = rng.integers(16 * 10**8, 17 * 10**8, N_ROWS), rng.lognormal(7, 1, N_ROWS).round(2)
        self.X = pl.DataFrame({"time": (1000 * seconds).astype("M8[ms]"), "amount": amount}).select(
            FORMS[form]
        )
        self.y, self.record = np.log(amount) + seconds % 86_400 / 1e4, self.X.row(0, named=True)
        self.estimator = ag.GBMRegressor(training_policy="manual", derive_features=derive_features, n_jobs=1)
        self.estimator.fit(self.X, self.y)

    def time_fit(self, form: str, derive_features: bool) -> None:
        self.estimator.fit(self.X, self.y)

    def time_predict(self, form: str, derive_features: bool) -> None:
        self.estimator.predict(self.X)

    def time_predict_row(self, form: str, derive_features: bool) -> None:
        self.estimator.predict_row(self.record)
