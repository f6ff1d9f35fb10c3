"""Cross-validated loss of objectives and modes on real tables, beside the peers or beside a plain fit.

python -m asv_bench.modes DATA_DIRECTORY --studies plain peers ranking regularisers neutralization
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.model_selection import GroupKFold, KFold

import arrowgbm as ag
from asv_bench.benchmarks.cases import COMMON_SETTINGS
from asv_bench.benchmarks.libraries import LIBRARIES, Settings
from asv_bench.benchmarks.tables import Data, read_task
from asv_bench.losses import compute_test_loss

NUMERIC_TABLES = ["protein_casp", "mammography", "higgs_small", "sylva", "spambase", "letter"]
MIXED_TABLES = ["california_housing", "diamonds", "bikeshare", "aus_injury_claims", "adult"]
MATCHING_MODES = [
    ("fremtpl2_freq", {"objective": "poisson"}),
    ("aus_injury_claims", {"objective": "gamma"}),
    ("aus_injury_claims", {"objective": "tweedie"}),
    *(("aus_injury_claims", {"objective": "quantile", "quantile_alpha": alpha}) for alpha in (0.1, 0.5, 0.9)),
    ("california_housing", {"objective": "absolute_error"}),
    ("california_housing", {"boosting_mode": "goss"}),
    ("california_housing", {"boosting_mode": "dart"}),
    ("california_housing", {"boosting_mode": "dart", "learning_rate": 0.6}),
    ("california_housing", {"leaf_model": "linear"}),
    ("california_housing", {"leaf_model": "linear", "min_data_in_leaf": 20}),
]
REGULARIZERS = {
    "DRO 0.05": {"leaf_solver": "dro"},
    "DRO 0.5": {"leaf_solver": "dro", "dro_radius": 0.5},
    "DRO 1.5": {"leaf_solver": "dro", "dro_radius": 1.5},
    "Morph": {"training_mode": "morph"},
    "Morph, no blend": {"training_mode": "morph", "info_score_weight": 0},
}
NEUTRALIZATIONS = [
    {"neutralization": "none"},
    {"neutralization": "pre_target"},
    {"neutralization": "per_round_gradient"},
    *({"neutralization": "split_penalty", "factor_penalty": penalty} for penalty in (1, 10, 100)),
]


@dataclass(frozen=True)
class CrossValidator:
    data_directory: Path
    n_folds: int
    n_threads: int

    def read_table(self, name: str) -> Data:
        task, frame = (
            read_task(self.data_directory, name),
            pl.read_parquet(self.data_directory / f"{name}.parquet"),
        )
        y = frame["target"].rank("dense") - 1 if task in ("binary", "multiclass") else frame["target"]
        return Data(
            task=task,
            X=frame.drop("target", "query", "exposure", strict=False),
            y=y.to_numpy().astype(np.float64),
            group=frame["query"].to_numpy() if "query" in frame else None,
            offset=frame["exposure"].log().to_numpy() if "exposure" in frame else None,
        )

    def iterate_folds(self, name: str, seed: int = 0) -> Iterator[tuple[Data, Data]]:
        data = self.read_table(name)
        splitter = (KFold if data.group is None else GroupKFold)(
            self.n_folds, shuffle=True, random_state=seed
        )
        for train, test in splitter.split(data.y, groups=data.group):
            yield take_rows(data, train), take_rows(data, test)

    def compute_mean_loss(self, name: str, library_name: str, settings: Settings, seed: int = 0) -> float:
        library, losses = LIBRARIES[library_name](self.n_threads), []
        for train, test in self.iterate_folds(name, seed):
            library.fit(train, COMMON_SETTINGS | settings)
            losses.append(compute_test_loss(test, library.predict_dataset(test), settings))
        return float(np.mean(losses))


def take_rows(data: Data, rows: np.ndarray) -> Data:
    columns = {name: getattr(data, name) for name in ("X", "y", "group", "offset")}
    return replace(data, **{name: values[rows] for name, values in columns.items() if values is not None})


def run_plain_study(validator: CrossValidator) -> Iterator[list[Any]]:
    yield ["Table", "arrowgbm", "LightGBM", "XGBoost", "Over the better"]
    for name in NUMERIC_TABLES:
        arrowgbm_loss, *peer_losses = (
            validator.compute_mean_loss(name, library, {}) for library in ("arrowgbm", "lightgbm", "xgboost")
        )
        yield [name, arrowgbm_loss, *peer_losses, f"{arrowgbm_loss / min(peer_losses):.3f}"]


def run_peers_study(validator: CrossValidator) -> Iterator[list[Any]]:
    yield ["Table", "Setting", "arrowgbm", "LightGBM", "Ratio"]
    for name, settings in MATCHING_MODES:
        arrowgbm_loss, lightgbm_loss = (
            validator.compute_mean_loss(name, library, settings) for library in ("arrowgbm", "lightgbm")
        )
        yield [
            name,
            " ".join(map(str, settings.values())),
            arrowgbm_loss,
            lightgbm_loss,
            f"{arrowgbm_loss / lightgbm_loss:.3f}",
        ]


def run_ranking_study(validator: CrossValidator) -> Iterator[list[Any]]:
    """Average over three fold seeds, because the table has few queries."""
    yield ["Library", "NDCG@10"]
    for library in "arrowgbm", "lightgbm", "xgboost":
        losses = [
            validator.compute_mean_loss("lightgbm_rank", library, {"min_child_hessian": 1e-3}, seed)
            for seed in range(3)
        ]
        yield [library, f"{1 - np.mean(losses):.4f}"]


def run_regularizers_study(validator: CrossValidator) -> Iterator[list[Any]]:
    """Yield each regularizer's loss relative to a plain fit: at the best round, and (at round 300)."""

    def compute_losses(name: str, settings: Settings) -> np.ndarray:
        fold_losses = []
        for train, test in validator.iterate_folds(name):
            estimator_class = ag.GBMRegressor if train.task == "regression" else ag.GBMClassifier
            model = estimator_class(
                training_policy="manual",
                n_jobs=validator.n_threads,
                **COMMON_SETTINGS | {"n_estimators": 300} | settings,
            )
            (curve,) = (
                model.fit(train.X, train.y, eval_set=(test.X, test.y)).evals_result_["validation"].values()
            )
            fold_losses.append([min(curve), curve[-1]])
        return np.mean(fold_losses, axis=0)

    def format_cells(ratios: np.ndarray) -> list[str]:
        return [f"{best:.3f} ({last:.3f})" for best, last in ratios]

    yield ["Table", *REGULARIZERS]
    ratios = []
    for name in [*MIXED_TABLES, *NUMERIC_TABLES[:-1]]:
        ratios.append(
            np.array([compute_losses(name, settings) for settings in REGULARIZERS.values()])
            / compute_losses(name, {})
        )
        yield [name, *format_cells(ratios[-1])]
    yield ["Geometric mean", *format_cells(np.exp(np.log(ratios).mean(axis=0)))]


def generate_panel(seed: int, factor_returns: np.ndarray, n_rows: int = 20_000) -> tuple[np.ndarray, ...]:
    """Return features correlated with three factors, the factors, and mostly factor-driven returns."""
    rng = np.random.default_rng(seed)
    factors, idiosyncratic = rng.normal(size=(n_rows, 3)), rng.normal(size=(n_rows, 10))
    X = np.column_stack([factors + 0.5 * idiosyncratic[:, :3], idiosyncratic[:, 3:]])
    alpha_signal = (
        np.sin(idiosyncratic[:, 3]) + idiosyncratic[:, 4] * idiosyncratic[:, 5] / 2 + idiosyncratic[:, 0] / 2
    )
    return X, factors, factors @ factor_returns + 0.5 * alpha_signal + rng.normal(size=n_rows)


def run_neutralization_study(validator: CrossValidator) -> Iterator[list[Any]]:
    """Use a generated panel, because no real table has factors."""
    yield ["Neutralization", "Largest exposure", "IC: same", "IC: none", "IC: reversed", "IC, hedged"]
    returns = np.array([0.6, -0.4, 0.3])
    X, factors, y = generate_panel(0, returns)
    futures = [generate_panel(1, returns * sign) for sign in (1, 0, -1)]
    for settings in NEUTRALIZATIONS:
        model = ag.GBMRegressor(
            training_policy="manual", n_jobs=validator.n_threads, **COMMON_SETTINGS | settings
        )
        model.fit(X, y, factor_exposures=None if settings["neutralization"] == "none" else factors)
        predicted = model.predict(futures[0][0])
        exposure = max(
            abs(ag.evaluation.pearson_correlation(factor, predicted)) for factor in futures[0][1].T
        )
        values = [
            exposure,
            *(ag.evaluation.rank_ic(future_returns, predicted) for *_, future_returns in futures),
        ]
        _, future_factors, future_returns = futures[1]
        hedged = predicted - future_factors @ np.linalg.lstsq(future_factors, predicted)[0]
        values.append(ag.evaluation.rank_ic(future_returns, hedged))
        yield [" ".join(map(str, settings.values())), *(f"{value:.3f}" for value in values)]


STUDIES = {
    "plain": run_plain_study,
    "peers": run_peers_study,
    "ranking": run_ranking_study,
    "regularisers": run_regularizers_study,
    "neutralization": run_neutralization_study,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="directory with index.json and one Parquet file per table")
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--folds", type=int, default=4)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    for study in args.studies:
        for index, row in enumerate(STUDIES[study](CrossValidator(args.data, args.folds, args.threads))):
            formatted = (f"{cell:.5g}" if isinstance(cell, float) else cell for cell in row)
            print(
                "|",
                " | ".join(formatted),
                "|" if index else "|\n|---" + "|--:" * (len(row) - 1) + "|",
                flush=True,
            )
        print()


if __name__ == "__main__":
    main()
