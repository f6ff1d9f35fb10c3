"""Cluster detection, category combinations, and encodings of many classes, on one thread."""

import numpy as np
import polars as pl

import arrowgbm as ag
from arrowgbm.dataset.clusters import attach_clusters
from arrowgbm.dataset.reading import BinningConfig, read_dataset
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.tables.row_arguments import RowArguments

MANUAL = {"training_policy": "manual", "n_estimators": 20, "n_jobs": 1}


class Clusters:
    params, param_names = [[1, 5], [0.0, 0.02]], ["rows_per_entity", "jitter"]

    def setup(self, rows_per_entity: int, jitter: float) -> None:
        rng = np.random.default_rng(0)
        values = np.tile(rng.normal(size=(500_000 // rows_per_entity, 21)), (rows_per_entity, 1))
        X, y = values[:, 1:] + jitter * rng.normal(size=(500_000, 20)), values[:, 0] > values[:, 1]
        self.data = read_dataset(
            X, RowArguments(y), BinningConfig("classes"), ExecutionContext.from_n_jobs(1)
        )

    def time_detect(self, rows_per_entity: int, jitter: float) -> None:
        attach_clusters(self.data)


class Combinations:
    params, param_names = [[0, 16], [0, 16]], ["pairs", "triples"]

    def setup(self, pairs: int, triples: int) -> None:
        rng = np.random.default_rng(0)
        codes = rng.integers(30, size=(8, 100_000))
        self.X = pl.DataFrame({f"c{index}": column.astype(str) for index, column in enumerate(codes)})
        self.y = rng.normal(size=(30, 30, 30))[*codes[:3]] + rng.normal(size=(30, 30))[*codes[3:5]]
        self.model = ag.GBMRegressor(categorical_pairs=pairs, categorical_triples=triples, **MANUAL)
        self.model.fit(self.X, self.y)

    def time_fit(self, pairs: int, triples: int) -> None:
        self.model.fit(self.X, self.y)

    def time_predict(self, pairs: int, triples: int) -> None:
        self.model.predict(self.X)


class ManyClasses:
    params, param_names = [[30, 100, 300]], ["classes"]

    def setup(self, classes: int) -> None:
        rng = np.random.default_rng(0)
        self.y = np.arange(3000) % classes
        self.X = pl.DataFrame(rng.normal(size=(3000, 5)) + 2 * rng.normal(size=(classes, 5))[self.y])
        self.X = self.X.with_columns(category=rng.integers(1500, size=3000).astype(str))

    def time_fit(self, classes: int) -> None:
        ag.GBMClassifier(**MANUAL).fit(self.X, self.y)
