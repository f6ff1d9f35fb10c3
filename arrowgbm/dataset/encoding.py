"""Builds the matrices that trees split on: numeric features, native categories and encoded categories."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import numpy as np

from arrowgbm._kernels.binning.bin_edges import compute_edges_from_counts
from arrowgbm._kernels.binning.bin_mapper import BinMapper
from arrowgbm._kernels.binning.binned_matrix import BinnedMatrix
from arrowgbm._kernels.columnar.category_table import TABLE_OFFSET
from arrowgbm._kernels.columnar.code_aggregation import gather_by_code
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.arithmetic_features import ArithmeticConfig, fit_arithmetic_features
from arrowgbm.dataset.builder import get_bin_dtype
from arrowgbm.dataset.category_combinations import find_noise_inputs
from arrowgbm.dataset.clusters import attach_clusters
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.dataset.encoder_inputs import (
    EncoderInput,
    build_encoder_inputs,
    list_unordered_inputs,
    read_codes,
)
from arrowgbm.dataset.fitted_features import FeatureColumns, gather_sample
from arrowgbm.dataset.integer_codes import select_integer_inputs
from arrowgbm.dataset.previous_features import match_features
from arrowgbm.dataset.sparse_bins import create_binned_matrix
from arrowgbm.dataset.target_encoder import EncodedValues, TargetEncoder
from arrowgbm.dataset.text_encoder import fit_text_features
from arrowgbm.features.categorical import CategoricalTransform
from arrowgbm.features.encoded import EncodedTransform
from arrowgbm.features.encoded_integer import EncodedIntegerTransform
from arrowgbm.features.feature import Feature
from arrowgbm.features.transform import FeatureTransform
from arrowgbm.runtime.once_cache import OnceCache

MAX_NATIVE_CATEGORIES = 65_534
MAX_VISIBLE_OUTPUTS = 32  # the number of outputs whose encodings one tree can split on


@dataclass(frozen=True)
class EncodingConfig:
    max_cat_threshold: int = 32
    smoothing: float | None = None  # None estimates it
    min_samples_leaf: int = 1
    time_aware: bool = False
    encode_all: bool = False  # also encode the inputs that are split natively
    counts: bool = False  # add the frequency of each encoded category
    pairs: int = 0  # the maximum number of category pairs to encode and count
    triples: int = 0
    finds_noise: bool = False  # fill `EncodedData.is_noise`
    seed: int = 0
    arithmetic: ArithmeticConfig = ArithmeticConfig()


@dataclass(frozen=True)
class FeatureMatrix:
    columns: BinnedMatrix
    values: list[np.ndarray | None] | None  # unbinned, for linear leaves; None for categorical features


@dataclass(frozen=True)
class OutputSelector:
    """Limits the encodings that a tree reads. With all of them, time would be quadratic in the outputs."""

    outputs: np.ndarray  # by feature: the output whose target it encodes, or -1

    def select_features(
        self, features: np.ndarray, first_output: int, n_tree_outputs: int, round_index: int
    ) -> np.ndarray:
        """Keep a tree's own output's encodings or, for a multi-output tree, a rotating range of outputs'."""
        outputs = self.outputs[features]
        if n_tree_outputs == 1:
            return features[(outputs < 0) | (outputs == first_output)]
        is_visible = (outputs - round_index * MAX_VISIBLE_OUTPUTS) % n_tree_outputs < MAX_VISIBLE_OUTPUTS
        return features[(outputs < 0) | is_visible]


@dataclass(frozen=True)
class EncodedData:
    features: tuple[Feature, ...]
    train: FeatureMatrix
    evals: list[FeatureMatrix]
    is_splittable: np.ndarray
    previous_indices: np.ndarray  # the index in `features` of each feature of a continued model
    is_noise: np.ndarray  # by feature: a native category without a significant main effect
    output_selector: OutputSelector | None  # None if every tree may read every feature
    cache: OnceCache = field(default_factory=OnceCache, init=False)  # layouts that concurrent fits share


def encode_datasets(
    train: Dataset,
    evals: Sequence[Dataset],
    get_targets: Callable[[], Iterable[np.ndarray]],
    config: EncodingConfig,
    thread_pool: ThreadPool,
    previous: tuple[Feature, ...] = (),
) -> EncodedData:
    """`get_targets` yields one encoding target per output.

    A previous feature that this data reproduces is reused. Any other is evaluated from its stored table,
    which the earlier trees need, but is not splittable, since that table may contain these rows' labels.
    """
    encoder = _FeatureEncoder([train, *evals], get_targets, config, thread_pool)
    columns = encoder.fit_features()
    n_fitted, previous_indices = len(columns), []
    for feature, index in zip(
        previous, match_features(previous, [item.feature for item in columns]), strict=True
    ):
        previous_indices.append(len(columns) if index is None else index)
        if index is None:
            columns.append(encoder.evaluate_feature(feature))
    features = tuple(column.feature for column in columns)
    dtype = get_bin_dtype(features)
    matrices = [
        FeatureMatrix(
            create_binned_matrix(
                [column.bins[index] for column in columns], dtype, data.n_rows, data.sparse_bins
            ),
            None if data.values is None else [column.values[index] for column in columns],
        )
        for index, data in enumerate([train, *evals])
    ]
    noise_inputs = set()
    if config.finds_noise and (
        native := [item.transform.source for item in features if item.transform.is_categorical]
    ):
        noise_inputs = find_noise_inputs(
            train, native, islice(get_targets(), MAX_VISIBLE_OUTPUTS), config.seed
        )
    outputs = np.array([encoder.outputs.get(feature, -1) for feature in features])
    return EncodedData(
        features,
        matrices[0],
        matrices[1:],
        np.arange(len(columns)) < n_fitted,
        np.array(previous_indices, np.intp),
        np.array(
            [item.transform.is_categorical and item.transform.source in noise_inputs for item in features]
        ),
        OutputSelector(outputs) if outputs.max() >= MAX_VISIBLE_OUTPUTS else None,
    )


class _FeatureEncoder:
    def __init__(
        self,
        datasets: list[Dataset],
        get_targets: Callable[[], Iterable[np.ndarray]],
        config: EncodingConfig,
        thread_pool: ThreadPool,
    ) -> None:
        self._datasets, self._train = datasets, datasets[0]
        self._get_targets, self._config, self._thread_pool = get_targets, config, thread_pool
        self.outputs: dict[Feature, int] = {}  # of the target encodings and text scores

    def fit_features(self) -> list[FeatureColumns]:
        """Return the features of the training set, ordered by source."""
        config, schema = self._config, self._train.metadata.schema
        sizes = {index: schema.count_categories(index) for index in list_unordered_inputs(self._train)}
        max_native = min(config.max_cat_threshold, MAX_NATIVE_CATEGORIES)
        features = [*self._train.metadata.features, *self._train.metadata.ordinal_features]
        for index, size in sizes.items():
            if size <= max_native:
                features.append(Feature(CategoricalTransform(index), n_bins=size + 1))
        absent = [None] * len(self._datasets)
        columns = [FeatureColumns(item, absent, absent) for item in self._train.metadata.sparse_features]
        columns += map(self.evaluate_feature, features)
        sources = {index for index, size in sizes.items() if size > max_native or config.encode_all}
        if sources or (len(sizes) > 1 and (config.pairs or config.triples)):
            columns += self._fit_encodings(sources)
        text_columns, text_outputs = fit_text_features(
            self._datasets, self._get_targets, config.time_aware, config.seed, self._thread_pool
        )
        columns += text_columns
        self.outputs |= text_outputs
        columns += fit_arithmetic_features(self._datasets, config.arithmetic, self._thread_pool)
        if config.arithmetic.n_encoded_integers:
            columns += self._fit_integer_encodings()
        if not columns:  # every input is an identifier, but training needs a feature
            source, size = next(iter(sizes.items()))
            constant = EncodedTransform(source, np.zeros(size + TABLE_OFFSET))
            columns.append(self.evaluate_feature(Feature.from_edges(constant, np.empty(0))))
        return sorted(columns, key=lambda column: column.feature.transform.source)

    def evaluate_feature(self, feature: Feature) -> FeatureColumns:
        """Return a feature's columns as prediction would compute them."""
        transform = feature.transform
        if transform.is_categorical:
            missing_code = TABLE_OFFSET - 1
            bins = [
                np.maximum(data.codes[transform.source], missing_code) - missing_code
                for data in self._datasets
            ]
            return FeatureColumns(feature, bins, [None] * len(bins))
        if isinstance(transform, EncodedTransform):
            codes = [read_codes(data, transform.source, transform.combination) for data in self._datasets]
            return self._bin_values(
                feature, EncodedValues(transform.table, [transform.table] * len(codes), codes)
            )
        values = [None if data.values is None else data.values[feature] for data in self._datasets]
        return FeatureColumns(feature, [data.bins[feature] for data in self._datasets], values)

    def _fit_encodings(self, sources: set[int]) -> Iterator[FeatureColumns]:
        """Encode the inputs `sources` and the combinations, one target at a time to limit memory."""
        config = self._config
        inputs = build_encoder_inputs(
            self._clustered_datasets, sources, self._get_targets, config.pairs, config.triples, config.seed
        )
        encoder = self._create_encoder(inputs)
        columns: list[list[FeatureColumns]] = [[] for _ in inputs]
        samples = {}
        for output, target in enumerate(self._get_targets()):
            for index, encoded in enumerate(encoder.encode_target(target)):
                if index not in samples:
                    samples[index] = self._count_sampled_indices(encoded)
                transform = inputs[index].create_transform(encoded.table)
                columns[index].append(self._create_feature(transform, encoded, *samples[index]))
                self.outputs[columns[index][-1].feature] = output
        for index, item in enumerate(inputs):
            if config.counts or item.combination:
                encoded = encoder.encode_frequency(index)
                sample = self._count_sampled_indices(encoded)
                columns[index].append(
                    self._create_feature(item.create_transform(encoded.table), encoded, *sample)
                )
        return (*input_columns for input_columns in columns)

    def _fit_integer_encodings(self) -> Iterator[FeatureColumns]:
        targets = islice(self._get_targets(), MAX_VISIBLE_OUTPUTS)
        for item in select_integer_inputs(self._clustered_datasets, targets, self._config.arithmetic):
            encoder = self._create_encoder([item.encoder_input])
            for output, target in enumerate(self._get_targets()):
                [encoded] = encoder.encode_target(item.subtract_trend(self._train, target))
                transform = EncodedIntegerTransform(item.encoder_input.source, item.keys, encoded.table)
                columns = self._create_feature(transform, encoded, *self._count_sampled_indices(encoded))
                self.outputs[columns.feature] = output
                yield columns

    @cached_property
    def _clustered_datasets(self) -> list[Dataset]:
        return [attach_clusters(self._train, self._thread_pool), *self._datasets[1:]]

    def _create_encoder(self, inputs: list[EncoderInput]) -> TargetEncoder:
        return TargetEncoder(
            self._clustered_datasets,
            inputs,
            smoothing=self._config.smoothing,
            min_rows=self._config.min_samples_leaf,
            time_aware=self._config.time_aware,
            seed=self._config.seed,
            thread_pool=self._thread_pool,
        )

    def _count_sampled_indices(self, encoded: EncodedValues) -> tuple[np.ndarray, np.ndarray]:
        sample = gather_sample(self._train, encoded.indices[0], self._config.seed)
        # NumPy sorts 32-bit integers much faster than narrower ones.
        return np.unique(sample.astype(np.uint32), return_counts=True)

    def _create_feature(
        self, transform: FeatureTransform, encoded: EncodedValues, indices: np.ndarray, counts: np.ndarray
    ) -> FeatureColumns:
        """The binning sample has `counts` rows for each of `indices` into the training values."""
        values = encoded.values[0].take(indices)
        [(edges, _)] = compute_edges_from_counts(values[None], counts[None], self._train.max_bins - 1, False)
        return self._bin_values(Feature.from_edges(transform, edges), encoded)

    def _bin_values(self, feature: Feature, encoded: EncodedValues) -> FeatureColumns:
        bin_mapper, dtype = BinMapper([feature.edges]), get_bin_dtype([feature])
        lookups = list(zip(encoded.values, encoded.indices, strict=True))
        return FeatureColumns(
            feature,
            [
                gather_by_code(bin_mapper.compute_bins(0, values).astype(dtype), indices)
                for values, indices in lookups
            ],
            [None if self._train.values is None else values.take(indices) for values, indices in lookups],
        )
