"""The time to export a model, and the size of the result."""

import numpy as np
import polars as pl

import arrowgbm as ag

N_ROWS = 20_000


class Export:
    params, param_names = ["duckdb", "postgres", "onnx"], ["target"]

    def setup(self, target: str) -> None:
        rng = np.random.default_rng(0)
        frame = pl.DataFrame(rng.normal(size=(N_ROWS, 10))).with_columns(
            store=pl.Series(rng.integers(2000, size=N_ROWS)).cast(pl.String)
        )
        estimator = ag.GBMRegressor(training_policy="manual", n_estimators=1000, max_depth=6)
        self.model = estimator.fit(frame, rng.normal(size=N_ROWS)).model_

    def export_bytes(self, target: str) -> bytes:
        if target == "onnx":
            return self.model.to_onnx().SerializeToString()
        return self.model.to_sql("rows", target).encode()

    def time_export(self, target: str) -> None:
        self.export_bytes(target)

    def track_size_bytes(self, target: str) -> int:
        return len(self.export_bytes(target))
