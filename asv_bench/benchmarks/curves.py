"""The sales curve, and FormulaBoost's time and peak memory on it."""

from dataclasses import dataclass

import numpy as np

import arrowgbm as ag

from .end_to_end import SCALE

N_ROUNDS, LEARNING_RATE = 300, 0.1


def compute_sales(theta: tuple[np.ndarray, ...], x: np.ndarray) -> np.ndarray:
    a, b = theta
    return a * x ** (1 / (1 + np.exp(-b * x)))


@dataclass(frozen=True)
class Sample:
    Z: np.ndarray
    x: np.ndarray
    y: np.ndarray
    noiseless: np.ndarray
    b: np.ndarray


def generate_sample(rng: np.random.Generator, rows: int, low: float, high: float) -> Sample:
    Z, x, noise = rng.random((rows, 6)), rng.uniform(low, high, rows), rng.standard_normal(rows)
    a = np.exp(0.5 + Z[:, 0] - 0.8 * Z[:, 1] + 0.5 * np.sin(2 * np.pi * Z[:, 2]))
    b = 0.5 + 2 * Z[:, 3] + Z[:, 0] * Z[:, 4]
    noiseless = compute_sales((a, b), x)
    return Sample(Z, x, noiseless + 0.05 * noiseless.std() * noise, noiseless, b)


def generate_samples(rows: int) -> tuple[Sample, Sample, Sample]:
    """Return the training, test and extrapolation samples. The last has `x` above the training range."""
    rng = np.random.default_rng(42)
    return (
        generate_sample(rng, rows, 0.25, 2.5),
        generate_sample(rng, 20_000, 0.25, 2.5),
        generate_sample(rng, 20_000, 3, 5),
    )


def fit_sales(
    train: Sample, precond: str = "full", depth: int = 4, rounds: int = N_ROUNDS
) -> ag.FormulaBoost:
    settings = {
        "n_trees": rounds,
        "max_depth": depth,
        "learning_rate": LEARNING_RATE,
        "n_jobs": 2,
        "verbose": False,
    }
    model = ag.FormulaBoost(compute_sales, 2, ("log", "identity"), ("a", "b"), precond, **settings)
    return model.fit(train.Z, train.y, train.x)


class FormulaFit:
    params, param_names = [[2000, 200_000], ["full", "diag"]], ["rows", "precond"]
    rounds, number, repeat, warmup_time = 1, 1, (1, 5, 5.0), 0

    def setup(self, rows: int, precond: str) -> None:
        self.train = generate_samples(max(int(rows * SCALE), 2000))[0]

    def time_fit(self, rows: int, precond: str) -> None:
        fit_sales(self.train, precond, rounds=100)

    def peakmem_fit(self, rows: int, precond: str) -> None:
        fit_sales(self.train, precond, rounds=100)


class FormulaScore:
    rounds = 1

    def setup(self) -> None:
        train, self.test, _ = generate_samples(5000)
        self.model = fit_sales(train)

    def time_predict(self) -> None:
        self.model.predict(self.test.Z, self.test.x)
