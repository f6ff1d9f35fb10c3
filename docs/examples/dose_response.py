"""Fit per-patient dose-response curves, then extrapolate to doses above the training range."""

import numpy as np
import polars as pl

import arrowgbm as ag
from arrowgbm.evaluation import rmse

rng = np.random.default_rng(0)


def hill(theta: tuple[np.ndarray, ...], dose: np.ndarray) -> np.ndarray:
    baseline, plateau, midpoint, steepness = theta
    return baseline + (plateau - baseline) / (1 + (midpoint / dose) ** steepness)


def simulate_trial(n_patients: int, min_dose: float, max_dose: float) -> pl.DataFrame:
    age, weight = rng.uniform(20, 80, n_patients), rng.uniform(50, 110, n_patients)
    metabolism = rng.choice(["slow", "normal", "fast"], n_patients)
    midpoint = weight / 4 * np.select([metabolism == "slow", metabolism == "fast"], [0.5, 2], 1)
    dose = np.exp(rng.uniform(np.log(min_dose), np.log(max_dose), n_patients))
    response = hill((age / 8, 120 - age / 2, midpoint, 1.5), dose) + rng.normal(0, 2, n_patients)
    patients = {"age": age, "weight": weight, "metabolism": metabolism}
    return pl.DataFrame(patients | {"dose": dose, "response": response, "true_midpoint": midpoint})


train, validation = (simulate_trial(n_patients, 1, 60).drop("true_midpoint") for n_patients in (10_000, 2000))
higher_doses = simulate_trial(2000, 100, 300)

formula_model = ag.FormulaBoost(
    hill,
    n_params=4,
    links=("identity", "log", "log", "log"),
    param_names=("baseline", "plateau", "midpoint", "steepness"),
    n_trees=300,
)
formula_model.fit(
    train, "response", model_input="dose", eval_set=(validation, "response", "dose"), early_stopping_rounds=20
)
baseline_model = ag.GBMRegressor(training_policy="manual").fit(train, "response")

predictions = higher_doses.with_columns(**formula_model.predict_params(higher_doses))
errors = {
    type(model).__name__: rmse(predictions["response"], model.predict(predictions))
    for model in (formula_model, baseline_model)
}
print(
    predictions.group_by("metabolism").agg(pl.mean("true_midpoint", "midpoint", "steepness")).sort("midpoint")
)
for name, error in errors.items():
    print(f"{name}: RMSE {error:.1f} at higher doses, where the noise is 2.0")
