"""The boosted forests' time and peak memory."""

import arrowgbm as ag

from .end_to_end import SCALE
from .tables import Table, load_train_test

FORESTS = {"regression": ag.DGBFRegressor, "binary": ag.DGBFClassifier, "multiclass": ag.DGBFClassifier}


class _Forest:
    params, param_names = [list(FORESTS), [2000, 20_000]], ["task", "rows"]
    rounds = 1

    def setup(self, task: str, rows: int) -> None:
        table = Table(max(int(rows * SCALE), 500), 12, task, classes=4 if task == "multiclass" else 2)
        self.train, self.test = load_train_test(table)
        self.forest = FORESTS[task](random_state=0, n_jobs=2, verbose=False)


class ForestFit(_Forest):
    number, repeat, warmup_time = 1, (1, 5, 5.0), 0

    def time_fit(self, task: str, rows: int) -> None:
        self.forest.fit(self.train.X, self.train.y)

    def peakmem_fit(self, task: str, rows: int) -> None:
        self.forest.fit(self.train.X, self.train.y)


class ForestScore(_Forest):
    def setup(self, task: str, rows: int) -> None:
        super().setup(task, rows)
        self.forest.fit(self.train.X, self.train.y).predict(self.test.X)

    def time_predict(self, task: str, rows: int) -> None:
        self.forest.predict(self.test.X)

    def time_contributions(self, task: str, rows: int) -> None:
        self.forest.feature_contributions(self.test.X[:2000])
