"""Fits the features of text inputs. A training row's score comes from a model of the other folds."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from arrowgbm._kernels.binning.batch_binning import read_numbers
from arrowgbm._kernels.runtime.counter_rng import derive_seed, generate_uniform
from arrowgbm._kernels.runtime.parallel_map import parallel_map
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm._kernels.text.sparse_ridge import LANE_COUNT
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.dataset.fitted_features import FeatureColumns, bin_feature_values
from arrowgbm.dataset.folds import FOLD_COUNT, assign_cross_fitting_folds
from arrowgbm.dataset.token_regression import TokenDesign, Vocabulary, select_vocabulary
from arrowgbm.features.feature import Feature, FeatureSlots
from arrowgbm.features.text import TextLengthTransform, TextScoreTransform, TokenWeights

MAX_REGRESSION_ROWS = 1 << 20  # the regression of a larger table uses a sample
MAX_TOKENS, MAX_WEIGHTS = 1 << 18, 1 << 22  # per input; they bound the size of the model
MIN_Z_SCORE = 2.0  # of the correlation between out-of-fold scores and the target; a weaker score is dropped
CLIPPED_TARGETS = 2  # at each end, so that an outlier does not decide the weights of common tokens
_FULL_LANE = FOLD_COUNT  # lane f < FOLD_COUNT is the model that scores fold f; this one uses all rows
_TASK_ROWS = 1024


class _FittedScore(NamedTuple):
    transform: TextScoreTransform
    target_index: int
    values: np.ndarray  # out-of-fold, for this worker's training rows


def fit_text_features(
    datasets: Sequence[Dataset],
    get_targets: Callable[[], Iterable[np.ndarray]],
    is_time_aware: bool,
    seed: int,
    thread_pool: ThreadPool,
) -> tuple[list[FeatureColumns], dict[Feature, int]]:
    """Return each text input's lengths and scores and, with several inputs, their joint scores.

    Also return the index of each score's target. The training set is the first of `datasets`.
    Every worker must call it.
    """
    train, *evals = datasets
    if not train.texts.codes:
        return [], {}
    sample = _gather_sample(train, get_targets(), is_time_aware, seed)
    scores = train.texts.cache.get_or_compute(
        sample.compute_digest(), partial(_fit_scores, train, sample, thread_pool)
    )
    transforms = tuple(score.transform for score in scores)
    eval_scores = [
        data.texts.cache.get_or_compute(transforms, partial(_compute_scores, data, transforms, thread_pool))
        for data in evals
    ]
    columns = [
        bin_feature_values(score.transform, [score.values.astype(np.float64), *others], train, seed)
        for score, *others in zip(scores, *eval_scores, strict=True)
    ]
    target_indices = {
        column.feature: score.target_index for column, score in zip(columns, scores, strict=True)
    }
    for source in train.texts.codes:
        for unit in ("characters", "words"):
            length = TextLengthTransform(source, unit)
            values = [data.texts.get_lengths(length) for data in datasets]
            columns.append(bin_feature_values(length, values, train, seed))
    return columns, target_indices


@dataclass(frozen=True)
class _RegressionSample:
    """The rows that the regressions are fitted to. Every worker holds all of them, and solves alike."""

    codes: dict[int, np.ndarray]
    targets: list[np.ndarray]  # standardized
    weights: np.ndarray  # with mean 1
    folds: np.ndarray
    local_folds: np.ndarray  # of all of this worker's training rows
    lane_mask: np.ndarray  # (FOLD_COUNT, LANE_COUNT): whether a fold's rows train a lane

    def compute_digest(self) -> bytes:
        digest = hashlib.sha1(usedforsecurity=False)
        for array in (*self.targets, self.weights, self.folds, self.lane_mask):
            digest.update(array.data)
        return digest.digest()

    def sum_by_lane(self, design: TokenDesign, values: np.ndarray) -> np.ndarray:
        """Return the sums of `values` by design row, over the rows that train each lane."""
        cells = design.design_rows * FOLD_COUNT + self.folds
        by_fold = np.bincount(cells, values, design.n_rows * FOLD_COUNT).reshape(-1, FOLD_COUNT)
        sums = np.zeros((design.n_rows, LANE_COUNT), np.float32)
        for fold_sums, mask in zip(by_fold.astype(np.float32).T, self.lane_mask, strict=True):
            sums += fold_sums[:, None] * mask
        return sums


def _gather_sample(
    train: Dataset, targets: Iterable[np.ndarray], is_time_aware: bool, seed: int
) -> _RegressionSample:
    rows: slice | np.ndarray = slice(None)
    if train.total_rows > MAX_REGRESSION_ROWS:
        draws = generate_uniform(derive_seed(seed, "text rows"), train.first_row, train.n_rows)
        rows = np.flatnonzero(draws < MAX_REGRESSION_ROWS / train.total_rows)

    def gather(values: np.ndarray) -> np.ndarray:
        return np.concatenate(train.communicator.allgather(values[rows]))

    lanes, fold_indices = np.arange(LANE_COUNT), np.arange(FOLD_COUNT)[:, None]
    if is_time_aware and train.time is not None:
        times = np.sort(gather(train.time))
        boundaries = times[np.arange(1, FOLD_COUNT) * len(times) // FOLD_COUNT]
        folds, lane_mask = np.searchsorted(boundaries, train.time).astype(np.uint8), fold_indices < lanes
    else:
        folds, lane_mask = assign_cross_fitting_folds(train, seed), fold_indices != lanes
    weights = gather(np.ones(train.n_rows) if train.weight is None else train.weight).astype(np.float64)
    weights /= weights.mean()
    return _RegressionSample(
        codes={source: gather(codes) for source, codes in train.texts.codes.items()},
        targets=[_standardize_target(gather(target).astype(np.float64), weights) for target in targets],
        weights=weights,
        folds=gather(folds),
        local_folds=folds,
        lane_mask=lane_mask & (lanes <= _FULL_LANE),
    )


def _standardize_target(target: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """All folds share one mean, because the mean of the other folds is anticorrelated with a fold's own."""
    rank = min(CLIPPED_TARGETS, len(target) // 50)
    target = target.clip(*np.partition(target, [rank, -1 - rank])[[rank, -1 - rank]])
    if (spread := np.ptp(target)) == 0:
        return np.zeros(len(target), np.float32)
    return ((target - np.mean(target * weights)) / spread).astype(np.float32)


def _fit_scores(train: Dataset, sample: _RegressionSample, thread_pool: ThreadPool) -> list[_FittedScore]:
    max_size, sources = min(MAX_TOKENS, MAX_WEIGHTS // len(sample.targets)), list(sample.codes)

    def select_input_vocabulary(index: int) -> Vocabulary:
        tokens = train.texts.corpora[sources[index]].get_tokens()
        return select_vocabulary(tokens, sample.codes[sources[index]], max_size)

    selected = parallel_map(thread_pool, select_input_vocabulary, len(sources), 500.0 * len(sample.folds))
    scores, informative = [], {}
    for source, vocabulary in zip(sources, selected, strict=True):
        if len(vocabulary.indices) and (
            fitted := _fit_model(train, sample, {source: vocabulary}, thread_pool)
        ):
            scores += fitted
            informative[source] = vocabulary
    return scores + (_fit_model(train, sample, informative, thread_pool) if len(informative) > 1 else [])


def _fit_model(
    train: Dataset, sample: _RegressionSample, vocabularies: dict[int, Vocabulary], thread_pool: ThreadPool
) -> list[_FittedScore]:
    """Return a score of the inputs in `vocabularies` for each target that they predict."""

    def create_design(codes: dict[int, np.ndarray]) -> TokenDesign:
        return TokenDesign([*vocabularies.values()], [codes[source] for source in vocabularies], thread_pool)

    design = create_design(sample.codes)
    is_local = train.communicator.size == 1 and len(sample.folds) == train.n_rows
    local_design = design if is_local else create_design(train.texts.codes)
    row_weights = sample.sum_by_lane(design, sample.weights)
    token_weights, values = [], {}
    for target_index, target in enumerate(sample.targets):
        weights = design.fit_weights(row_weights, sample.sum_by_lane(design, sample.weights * target))
        scores = design.multiply(weights)[design.design_rows, sample.folds]
        if _is_informative(scores, target, sample.weights):
            if not is_local:
                scores = local_design.multiply(weights)[local_design.design_rows, sample.local_folds]
            values[target_index] = np.where(local_design.is_null, np.nan, scores)
            token_weights.append([part[:, _FULL_LANE].copy() for part in design.fold_ngram_weights(weights)])
    if not values:
        return []
    parts = []
    for (source, vocabulary), *outputs in zip(vocabularies.items(), *token_weights, strict=True):
        hashes = vocabulary.tokens.hashes[vocabulary.indices]
        order = hashes.argsort()
        parts.append(TokenWeights(source, hashes[order], np.column_stack(outputs)[order]))
    return [
        _FittedScore(TextScoreTransform(parts[0].source, tuple(parts), output), target_index, column)
        for output, (target_index, column) in enumerate(values.items())
    ]


def _is_informative(scores: np.ndarray, target: np.ndarray, weights: np.ndarray) -> bool:
    products = weights * target * (scores - np.mean(weights * scores))
    return bool(products.sum() > MIN_Z_SCORE * np.sqrt(np.square(products).sum()))


def _compute_scores(
    data: Dataset, transforms: Sequence[TextScoreTransform], thread_pool: ThreadPool
) -> np.ndarray:
    """Return the values that prediction computes, of shape (n_transforms, n_rows)."""
    n_inputs = len(data.metadata.schema.kinds)
    slots, values = FeatureSlots(transforms, n_inputs), np.empty((len(transforms), data.n_rows))
    batch = slots.bind(data.texts.create_batch(n_inputs))
    tasks = np.split(np.arange(data.n_rows), range(_TASK_ROWS, data.n_rows, _TASK_ROWS))
    parallel_map(
        thread_pool,
        lambda task: read_numbers(batch.take(tasks[task]), slots.indices, values, task * _TASK_ROWS),
        len(tasks),
        200.0 * values.size,
    )
    return values
