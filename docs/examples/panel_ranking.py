"""Rank a synthetic asset panel by date in walk-forward splits, with and without factor neutralization."""

from datetime import date, timedelta

import numpy as np
import polars as pl

import arrowgbm as ag
from arrowgbm.evaluation import icir, rank_ic
from arrowgbm.validation import walk_forward_splits

N_DAYS, N_ASSETS = 150, 80
FEATURES, FACTORS = ["momentum", "quality", "turnover", "sector"], ["beta", "size"]

# Each return is a factor component plus an asset-specific component. Turnover is a noisy proxy for beta.
rng = np.random.default_rng(0)
momentum, quality, beta, size, noise, shock = rng.normal(size=(6, N_DAYS * N_ASSETS))
specific_return = 0.3 * np.tanh(momentum) + 0.3 * (quality > 0.5) + shock
panel = pl.DataFrame(
    {
        "date": [date(2024, 1, 1) + timedelta(day) for day in range(N_DAYS) for _ in range(N_ASSETS)],
        "sector": np.tile(rng.choice(["energy", "finance", "health", "technology"], N_ASSETS), N_DAYS),
        "momentum": momentum,
        "quality": quality,
        "turnover": beta + 0.3 * noise,
        "beta": beta,
        "size": size,
        "specific_return": specific_return,
        "next_return": specific_return + 0.4 * beta - 0.1 * size,
    }
).with_columns(relevance=(pl.col("next_return").rank().over("date") - 1) * 5 // N_ASSETS)  # quintiles, 0 to 4


def evaluate_walk_forward(neutralization: str) -> pl.DataFrame:
    """Return each date's rank correlations, from a model trained only on earlier dates."""
    factors = [] if neutralization == "none" else FACTORS
    ranker = ag.GBMRanker(
        ranking_objective="queryrmse", neutralization=neutralization, n_estimators=60, max_depth=3
    )
    test_predictions = []
    # A label looks one day ahead, so purge the day before each test block.
    for train, test in walk_forward_splits(panel["date"], n_splits=3, purge_gap=1):
        train_rows = panel[train].select(*FEATURES, *factors, "date", "relevance")
        ranker.fit(train_rows, "relevance", group="date", time_index="date", factor_exposures=factors or None)
        test_predictions.append(ranker.model_.transform(panel[test]))
    return pl.DataFrame(
        {name: rank_ic(day[name], day["prediction"]) for name in ("next_return", "specific_return", "beta")}
        for day in pl.concat(test_predictions).partition_by("date")
    )


results = {
    neutralization: evaluate_walk_forward(neutralization) for neutralization in ("none", "per_round_gradient")
}
print(f"{'neutralization':20}{'rank IC':>9}{'ICIR':>7}{'specific IC':>18}{'exposure to beta':>18}")
for neutralization, daily in results.items():
    ic, specific_ic, exposure = daily.mean().row(0)
    print(f"{neutralization:20}{ic:9.3f}{icir(daily['next_return']):7.2f}{specific_ic:18.3f}{exposure:18.3f}")
