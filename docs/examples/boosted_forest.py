"""Classify synthetic land plots with a boosted forest, and print one plot's feature contributions."""

import numpy as np
import polars as pl

import arrowgbm as ag

N_PLOTS = 4000

rng = np.random.default_rng(0)
height, rain = rng.uniform(0, 3000, N_PLOTS), rng.uniform(200, 1500, N_PLOTS)
soil = rng.choice(["clay", "loam", "sand"], N_PLOTS)
is_wet = rain + 300 * (soil == "clay") - 300 * (soil == "sand") + rng.normal(0, 80, N_PLOTS) > 800
plots = pl.DataFrame(
    {
        "height": height,
        "rain": np.where(rng.random(N_PLOTS) < 0.05, np.nan, rain),
        "soil": soil,
        "aspect": rng.uniform(0, 360, N_PLOTS),
        "cover": np.select([height + rng.normal(0, 100, N_PLOTS) > 2200, is_wet], ["rock", "wood"], "grass"),
    }
)
train, validation, test = plots[:2500], plots[2500:3250], plots[3250:]

forest = ag.DGBFClassifier(n_layers=100, learning_rate=0.3, early_stopping_rounds=3, random_state=0)
forest.fit(train, "cover", eval_set=(validation, "cover"))
accuracy = forest.score(test, "cover")
print(f"{len(forest.graph_)} layers, test accuracy {accuracy:.3f}")

highest_plot = test.top_k(1, by="height")
bias, contributions = forest.feature_contributions(highest_plot, per_class=True)
class_index = forest.predict_proba(highest_plot)[0].argmax()
contribution_by_feature = dict(zip(forest.feature_names_, contributions[0, :, class_index], strict=True))
print(f"The highest plot is {forest.classes_[class_index]}. Its raw score starts at {bias[class_index]:.2f}:")
for feature, contribution in contribution_by_feature.items():
    print(f"  {feature:8}{contribution:+.2f}")
