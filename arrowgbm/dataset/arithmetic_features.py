"""Builds arithmetic and oblique features from the unbinned values of the strongest numeric inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from arrowgbm._kernels.columnar.batch import Batch, ColumnMapping
from arrowgbm._kernels.columnar.column_view import view_numpy_array
from arrowgbm._kernels.runtime.counter_rng import derive_seed, generate_uniform
from arrowgbm._kernels.runtime.parallel_map import parallel_map
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.dataset.decorrelation import generate_residuals
from arrowgbm.dataset.fitted_features import FeatureColumns, bin_feature_values, gather_sample
from arrowgbm.features.arithmetic import LinearCombinationTransform, ProductTransform
from arrowgbm.features.feature import Feature, FeatureSlots
from arrowgbm.features.numeric import NumericTransform
from arrowgbm.features.transform import FeatureTransform
from arrowgbm.params.by_feature import expand_per_feature
from arrowgbm.params.groups import NUMERIC_FEATURE_NAMES, Params
from arrowgbm.tables.schema import Schema

MAX_OBLIQUE_TERMS = 4
MIN_BINS = 5  # splits on the input itself suffice for fewer distinct values
MIN_PARALLEL_ROWS, BINNING_COST_NS = 10_000, 50.0
CLIPPED_FRACTION = 0.005  # at each end
MAX_MAGNITUDE = 1e150  # of a value whose square can be summed


@dataclass(frozen=True)
class ArithmeticConfig:
    inputs: tuple[int, ...] = ()  # the candidates, strongest first
    n_arithmetic_inputs: int = 0
    n_oblique_features: int = 0
    n_decorrelated_inputs: int = 0
    n_encoded_integers: int = 0
    seed: int = 0


def create_arithmetic_config(params: Params, schema: Schema) -> ArithmeticConfig:
    if not any(getattr(params, name) for name in NUMERIC_FEATURE_NAMES):
        return ArithmeticConfig()
    keys = range(len(schema.names)) if params.combined_columns is None else params.combined_columns
    directions = expand_per_feature("monotone_constraints", params.monotone_constraints, 0, schema)
    weights = expand_per_feature("feature_weights", params.feature_weights, 1, schema)
    inputs = dict.fromkeys(index for key in keys for index in schema.find_inputs(key, "combined_columns"))
    return ArithmeticConfig(
        inputs=tuple(index for index in inputs if weights[index] and not directions[index]),
        n_arithmetic_inputs=params.arithmetic_features,
        n_oblique_features=params.oblique_features,
        n_decorrelated_inputs=params.decorrelated_features,
        n_encoded_integers=params.integer_encodings,
        seed=params.seed,
    )


def fit_arithmetic_features(
    datasets: Sequence[Dataset], config: ArithmeticConfig, thread_pool: ThreadPool
) -> list[FeatureColumns]:
    """The training set is the first of `datasets`, all of which have `values`."""
    if not config.inputs:
        return []
    train, schema = datasets[0], datasets[0].metadata.schema
    if len(features := find_numeric_features(train, config.inputs)) < 2:
        return []
    transforms = [*_generate_pairwise(list(features)[: config.n_arithmetic_inputs])]
    if config.n_oblique_features or config.n_decorrelated_inputs:
        assert train.values is not None
        samples = {
            index: _center_sample(gather_sample(train, train.values[feature], config.seed))
            for index, feature in features.items()
        }
        scales = {index: _estimate_scale(sample) for index, sample in samples.items()}
        transforms += dict.fromkeys(_generate_oblique(scales, config.n_oblique_features, config.seed))
        transforms += dict.fromkeys(generate_residuals(samples, scales, config.n_decorrelated_inputs))
    slots = FeatureSlots(transforms, len(schema.kinds))
    batches = [slots.bind(_view_values(data, features)) for data in datasets]

    def bin_transform(index: int) -> FeatureColumns:
        values = [batch.get_numbers(int(slots.indices[index])) for batch in batches]
        return bin_feature_values(transforms[index], values, train, config.seed)

    # Workers must call allgather in the same order, and on few rows the threads would contend for the GIL.
    is_parallel = train.communicator.size == 1 and train.n_rows >= MIN_PARALLEL_ROWS
    cost_ns = BINNING_COST_NS * train.n_rows * len(transforms) if is_parallel else 0
    return parallel_map(thread_pool, bin_transform, len(transforms), cost_ns)


def find_numeric_features(train: Dataset, inputs: Sequence[int]) -> dict[int, Feature]:
    """Return the features of those `inputs` that are numbers with enough distinct values."""
    numeric = {item.transform: item for item in train.metadata.features if item.n_bins >= MIN_BINS}
    return {
        index: numeric[NumericTransform(index)]
        for index in inputs
        if train.metadata.schema.kinds[index] == "number" and NumericTransform(index) in numeric
    }


def _generate_pairwise(inputs: list[int]) -> Iterator[FeatureTransform]:
    for first, second in combinations(sorted(inputs), 2):
        yield LinearCombinationTransform(first, (second,), (1.0, -1.0))
        yield ProductTransform(first, (second,))
        yield ProductTransform(first, (second,), divides=True)


def _generate_oblique(scales: dict[int, float], count: int, seed: int) -> Iterator[FeatureTransform]:
    """Yield signed sums of 2 to MAX_OBLIQUE_TERMS standardized inputs, drawn with weight 1 / (rank + 2)."""
    inputs = np.array(list(scales))
    for index in range(count):
        draws = generate_uniform(derive_seed(seed, "oblique", index), 0, 2 * len(inputs) + 1)
        n_terms = 2 + int(draws[-1] * (MAX_OBLIQUE_TERMS - 1))
        # Priority sampling without replacement.
        ranks = np.argsort(draws[: len(inputs)] * np.arange(2, len(inputs) + 2), kind="stable")[:n_terms]
        first, *others = sorted(inputs[ranks].tolist())
        signs = [1.0, *np.where(draws[len(inputs) :][: len(others)] < 0.5, -1.0, 1.0).tolist()]
        coefficients = (sign / scales[source] for sign, source in zip(signs, [first, *others], strict=True))
        yield LinearCombinationTransform(first, tuple(others), tuple(coefficients))


def _center_sample(sample: np.ndarray) -> np.ndarray:
    """Return `sample` with its extremes clipped and its mean subtracted. Missing values become 0."""
    is_finite = np.abs(sample) < MAX_MAGNITUDE
    if not is_finite.any():
        return np.zeros_like(sample)
    values = sample[is_finite]
    n_clipped = int(CLIPPED_FRACTION * len(values))
    low, high = np.sort(values)[[n_clipped, -1 - n_clipped]]
    values = values.clip(low, high) if low < high else values
    centered = np.zeros_like(sample)
    centered[is_finite] = values - values.mean()
    return centered


def _estimate_scale(centered: np.ndarray) -> float:
    """Return the standard deviation to 3 digits, so that it reveals no row."""
    scale = centered.std()
    return float(f"{scale:.3g}") if scale > 1 / MAX_MAGNITUDE else 1.0


def _view_values(data: Dataset, features: dict[int, Feature]) -> Batch:
    """Return a batch of these inputs, so that training uses the same kernels as scoring."""
    assert data.values is not None
    n_inputs = len(data.metadata.schema.kinds)
    locations: list[tuple[int, int] | None] = [None] * n_inputs
    for view_index, index in enumerate(features):
        locations[index] = view_index, 0
    views = [view_numpy_array(data.values[feature], None) for feature in features.values()]
    return Batch(views, ColumnMapping(locations, [None] * n_inputs))
