"""Default fits: each policy, the gain from a second thread, many outputs, and the added features."""

import numpy as np

import arrowgbm as ag


def create_table(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 12))
    return X, 2 * X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 3] + rng.normal(size=n_rows)


class DefaultFit:
    params, param_names = [["fast", "auto"], [1_000, 5_000, 50_000], [1, 2]], ["policy", "n_rows", "n_jobs"]
    timeout = 300

    def setup(self, policy: str, n_rows: int, n_jobs: int) -> None:
        self.X, self.y = create_table(n_rows)

    def time_fit(self, policy: str, n_rows: int, n_jobs: int) -> None:
        ag.GBMRegressor(training_policy=policy, n_jobs=n_jobs).fit(self.X, self.y)


class ManyOutputs:
    params, param_names = ["300 classes", "100 outputs", "90 quantiles"], ["task"]
    timeout = 300

    def setup(self, task: str) -> None:
        rng, (self.X, self.y) = np.random.default_rng(1), create_table(3_000)
        self.estimator = ag.GBMRegressor()
        if task == "300 classes":
            self.estimator, self.y = ag.GBMClassifier(), np.arange(3_000) % 300
            self.X += 2 * rng.normal(size=(300, 12))[self.y]
        elif task == "100 outputs":
            self.y = np.sin(self.X) @ rng.normal(size=(12, 100)) + rng.normal(size=(3_000, 100))
        else:
            self.estimator.set_params(objective="quantile", quantile_alpha=np.linspace(0.05, 0.95, 90))

    def time_fit(self, task: str) -> None:
        self.estimator.fit(self.X, self.y)

    def peakmem_fit(self, task: str) -> None:
        self.estimator.fit(self.X, self.y)


class NumericFeatures:
    params = ["arithmetic_features", "oblique_features", "decorrelated_features", "integer_encodings"]
    param_names = ["parameter"]

    def setup(self, parameter: str) -> None:
        self.X, self.y = create_table(100_000)
        self.X[:, 1:6] += self.X[:, :1]
        self.X[:, 6] = np.arange(len(self.y)) % 1_000
        self.y += self.X[:, 6] % 3
        self.estimator = ag.GBMRegressor(training_policy="manual", **{parameter: 6}).fit(self.X, self.y)

    def time_fit(self, parameter: str) -> None:
        self.estimator.fit(self.X, self.y)

    def time_predict(self, parameter: str) -> None:
        self.estimator.predict(self.X)
