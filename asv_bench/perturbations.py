"""Seeded changes to a real table that imitate real faults."""

from collections.abc import Callable

import numpy as np
import polars as pl
import polars.selectors as cs

type Split = tuple[pl.DataFrame, pl.DataFrame]
type Perturbation = Callable[[pl.DataFrame, pl.DataFrame, np.random.Generator], Split]

NUMERIC_FEATURES = cs.numeric() - cs.by_name("target")


def keep_unchanged(train: pl.DataFrame, test: pl.DataFrame, rng: np.random.Generator) -> Split:
    return train, test


def add_duplicates(train: pl.DataFrame, test: pl.DataFrame, rng: np.random.Generator) -> Split:
    return train[np.arange(len(train) // 2).repeat(rng.integers(1, 4, len(train) // 2))], test


def add_identifier(train: pl.DataFrame, test: pl.DataFrame, rng: np.random.Generator) -> Split:
    return _add_ids(train, "A", rng), _add_ids(test, "B", rng)


def repeat_entities(train: pl.DataFrame, test: pl.DataFrame, rng: np.random.Generator) -> Split:
    """Five snapshots of each entity, in which a third of the numeric columns vary. Test entities are new."""
    entities, names = (
        _add_ids(train[: len(train) // 5], "A", rng),
        train.select(NUMERIC_FEATURES).columns[::3],
    )
    snapshots = (
        entities.with_columns(
            pl.col(name) * pl.Series(rng.lognormal(0, 0.1, len(entities))) for name in names
        )
        for _ in range(5)
    )
    return pl.concat(snapshots), _add_ids(test, "B", rng)


def repeat_anonymous_entities(train: pl.DataFrame, test: pl.DataFrame, rng: np.random.Generator) -> Split:
    train, test = repeat_entities(train, test, rng)
    return train.drop("entity_id"), test.drop("entity_id")


def corrupt_targets(train: pl.DataFrame, test: pl.DataFrame, rng: np.random.Generator) -> Split:
    """Two numeric targets are 1,000 times the maximum, or 5% of the labels are replaced at random."""
    target = train["target"].to_numpy().copy()
    if target.dtype.kind == "f":
        target[rng.choice(len(target), 2)] = 1000 * target.max()
    else:
        target = np.where(rng.random(len(target)) < 0.05, rng.permutation(target), target)
    return train.with_columns(target=target), test


def corrupt_features(train: pl.DataFrame, test: pl.DataFrame, rng: np.random.Generator) -> Split:
    """One cell in 500 holds a sentinel value."""
    train, test = (
        frame.with_columns(
            pl.when(pl.Series(rng.random(len(frame)) < 0.002)).then(9.99e8).otherwise(name).alias(name)
            for name in frame.select(NUMERIC_FEATURES).columns
        )
        for frame in (train, test)
    )
    return train, test


def thin_upper_targets(train: pl.DataFrame, test: pl.DataFrame, rng: np.random.Generator) -> Split:
    """Keep one in 20 of the rows whose target is above the median, which makes those classes rare."""
    threshold = np.quantile(train["target"], 0.5, method="lower")
    threshold = min(threshold, train["target"].unique().sort()[-2])
    train, test = (
        frame.filter((frame["target"].to_numpy() <= threshold) | (rng.random(len(frame)) < 0.05))
        for frame in (train, test)
    )
    return train, test


def add_covariate_drift(train: pl.DataFrame, test: pl.DataFrame, rng: np.random.Generator) -> Split:
    """The test rows tend to have the larger values of one column, and all have later row numbers."""
    frame = pl.concat([train, test])
    ranks = frame.select(NUMERIC_FEATURES).to_series().rank().fill_null(0).to_numpy() / len(frame)
    frame = frame[np.argsort(ranks + rng.normal(0, 0.3, len(frame)))].with_row_index("row_number")
    return frame[: len(train)], frame[len(train) :]


def change_scale(train: pl.DataFrame, test: pl.DataFrame, rng: np.random.Generator) -> Split:
    scaled = [pl.col(name) * 10.0 ** rng.integers(-9, 10) for name in train.select(NUMERIC_FEATURES).columns]
    if train["target"].dtype.is_float():
        scaled.append(pl.col("target") * 1e6)
    return train.with_columns(scaled), test.with_columns(scaled)


def add_noise_columns(train: pl.DataFrame, test: pl.DataFrame, rng: np.random.Generator) -> Split:
    train, test = (
        frame.with_columns(
            **{f"noise_{index}": rng.normal(size=len(frame)) for index in range(20)},
            **{f"code_{size}": rng.integers(size, size=len(frame)).astype(str) for size in (5, 50, 500)},
        )
        for frame in (train, test)
    )
    return train, test


def keep_60_rows(train: pl.DataFrame, test: pl.DataFrame, rng: np.random.Generator) -> Split:
    return train[:60], test


def _add_ids(frame: pl.DataFrame, prefix: str, rng: np.random.Generator) -> pl.DataFrame:
    return frame.with_columns(entity_id=np.char.add(prefix, rng.permutation(len(frame)).astype(str)))


PERTURBATIONS: dict[str, Perturbation] = {
    "clean": keep_unchanged,
    "duplicates": add_duplicates,
    "identifier": add_identifier,
    "entities": repeat_entities,
    "anonymous_entities": repeat_anonymous_entities,
    "target_outliers": corrupt_targets,
    "feature_outliers": corrupt_features,
    "rare_classes": thin_upper_targets,
    "drift": add_covariate_drift,
    "scale": change_scale,
    "noise_columns": add_noise_columns,
    "tiny": keep_60_rows,
}
