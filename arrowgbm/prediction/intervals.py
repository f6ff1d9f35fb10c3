"""Prediction intervals: split-conformal ones, or the quantiles of a predicted distribution."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from arrowgbm._kernels.prediction.predictor import OutputType
from arrowgbm._kernels.runtime.elementwise import compute_log
from arrowgbm.ensemble.calibration import CalibrationStrata
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.links import get_elementwise_links
from arrowgbm.ensemble.output_spec import OutputSpec
from arrowgbm.params.declaration import OPEN_FRACTION
from arrowgbm.prediction.fingerprint import has_training_rows
from arrowgbm.prediction.outputs import Output
from arrowgbm.prediction.predictor import Predictor
from arrowgbm.tables.argument_cursor import ArgumentCursor

ROWS_PER_KNOT, MAX_KNOTS = 100, 20
ROWS_PER_STRATUM, MAX_STRATA = 500, 10
MIN_RELATIVE_SCALE = 1e-6
LINK_RANGES = {"log": (0, np.inf), "softplus": (0, np.inf), "sigmoid": (0, 1)}


class _Band(NamedTuple):
    """The range of each row's predictions, and the unit in which a target's distance from it is measured."""

    lower: np.ndarray
    upper: np.ndarray
    unit: np.ndarray | float = 1.0

    @property
    def center(self) -> np.ndarray:
        return (self.lower + self.upper) / 2


def calibrate_ensemble(predictor: Predictor, X: Any, y: Any, offset: Any, n_jobs: int | None) -> Ensemble:
    """Return the ensemble with the conformity scores of held-out rows."""
    ensemble, output = predictor.ensemble, predictor.ensemble.output
    if output.is_survival:
        raise ValueError("a survival model cannot be calibrated, because its times may be censored")
    is_single_target = ensemble.n_outputs == 1 or output.link == "sorted" or output.distribution
    if output.classes is not None or not is_single_target:
        raise ValueError("intervals need a regression model with one output, or with several quantiles")
    targets, offsets = ArgumentCursor(y, "y", 1), predictor.open_offsets(offset)
    tables = predictor.scan_table(X, offsets, targets)
    batches = [
        (linked, targets.read_next(table, len(linked))[:, 0])
        for table, linked in predictor.score_stream(tables, OutputType.LINKED, offsets, n_jobs)
    ]
    targets.validate_exhausted()
    if not any(len(linked) for linked, _ in batches):
        raise ValueError("X has no rows to calibrate on")
    linked, target = map(np.concatenate, zip(*batches, strict=True))
    if ensemble.target_fingerprint and has_training_rows(ensemble.target_fingerprint, target):
        raise ValueError(
            "X and y hold training rows, whose errors are smaller than those of new rows; "
            "calibrate on held-out rows"
        )
    if _is_lognormal(output):
        if target[row := int(np.argmax(target <= 0))] <= 0:
            raise ValueError(f"objective='lognormal' needs a positive y, but row {row} is {target[row]:g}")
        target = compute_log(target)
    band = _compute_band(output, linked)
    scores, center = np.maximum(band.lower - target, target - band.upper) / band.unit, band.center
    knots, scales = _fit_scales(center, scores)
    scores /= _interpolate_scales(center, knots, scales)
    edges, order = _find_edges(center, ROWS_PER_STRATUM, MAX_STRATA), np.argsort(scores, kind="stable")
    strata = np.searchsorted(edges, center[order]).astype(np.uint8)
    return replace(
        ensemble,
        calibration=scores[order],
        calibration_strata=CalibrationStrata(knots, scales, edges, strata),
    )


def predict_intervals(
    predictor: Predictor, X: Any, coverage: float, offset: Any, n_jobs: int | None
) -> np.ndarray:
    _validate_coverage(predictor, coverage)
    linked = predictor.score_table(X, OutputType.LINKED, offset, n_jobs)
    return _compute_bounds(predictor.ensemble, linked, coverage)


def add_bound_columns(predictor: Predictor, coverage: float) -> Predictor:
    """Return a predictor whose `transform` also adds the interval's bounds."""
    _validate_coverage(predictor, coverage)

    def compute_bounds(linked: np.ndarray) -> np.ndarray:
        return _compute_bounds(predictor.ensemble, linked, coverage)

    bounds = {
        name: Output(OutputType.LINKED, side, function=compute_bounds)
        for side, name in enumerate(["prediction_lower", "prediction_upper"])
    }
    return predictor.replace_columns(predictor.outputs.columns | bounds)


def _validate_coverage(predictor: Predictor, coverage: float) -> None:
    """Raise before any row is read if the model has no interval for `coverage`."""
    OPEN_FRACTION.check("coverage", coverage)
    _compute_bounds(predictor.ensemble, predictor.create_empty_scores(OutputType.LINKED), coverage)


def _compute_bounds(ensemble: Ensemble, linked: np.ndarray, coverage: float) -> np.ndarray:
    """Return the (n_rows, 2) interval for the linked scores `linked`."""
    output, scores, strata = ensemble.output, ensemble.calibration, ensemble.calibration_strata
    if scores is None:
        if output.distribution is None:
            raise ValueError("the model is not calibrated: calibrate it on held-out rows first")
        return np.column_stack(output.distribution.freeze(linked).interval(coverage))
    if (margin := _find_quantile(scores, coverage)) is None:
        required = math.ceil(round(coverage / (1 - coverage), 6))
        raise ValueError(
            f"coverage {coverage} needs {required:,} calibration rows, but there were {len(scores):,}"
        )
    band = _compute_band(output, linked)
    center, widths = band.center, margin * band.unit
    if strata is not None:  # a file of format version 1 has one margin for all rows
        quantiles = [
            _find_quantile(scores[strata.strata == k], coverage) for k in range(len(strata.edges) + 1)
        ]
        # If a stratum is too small for `coverage`, all are pooled.
        margins = np.array([margin] * len(quantiles) if None in quantiles else quantiles)
        scales = _interpolate_scales(center, strata.knots, strata.scales)
        widths = margins[np.searchsorted(strata.edges, center)] * scales * band.unit
    # A negative margin narrows quantiles that were too wide, but the bounds must not cross.
    bounds = np.column_stack(
        [np.minimum(band.lower - widths, center), np.maximum(band.upper + widths, center)]
    )
    if _is_lognormal(output):
        return np.exp(bounds)
    link = get_elementwise_links(output.link, 1)[0]
    return bounds.clip(*LINK_RANGES[link]) if link in LINK_RANGES else bounds


def _is_lognormal(output: OutputSpec) -> bool:
    return output.distribution is not None and output.distribution.family == "lognormal"


def _compute_band(output: OutputSpec, linked: np.ndarray) -> _Band:
    if linked.ndim == 1:
        return _Band(linked, linked)
    if output.distribution is None:
        return _Band(linked.min(1), linked.max(1))
    location, dispersion = linked.T
    if output.distribution.family == "negative_binomial":
        return _Band(location, location, np.sqrt(location * (1 + dispersion * location)))
    return _Band(location, location, dispersion)


def _find_quantile(sorted_scores: np.ndarray, coverage: float) -> float | None:
    """Return the conformal quantile, or None if there are too few scores."""
    rank = max(math.ceil(round((len(sorted_scores) + 1) * coverage, 9)), 1)
    return sorted_scores[rank - 1] if rank <= len(sorted_scores) else None


def _find_edges(center: np.ndarray, rows_per_bin: int, max_bins: int) -> np.ndarray:
    """Return the inclusive upper edges of bins with about equal counts, each at least half `rows_per_bin`."""
    ordered, n_bins = np.sort(center), min(len(center) // rows_per_bin, max_bins)
    edges, start = [], 0
    for index in range(1, n_bins):
        end = int(np.searchsorted(ordered, edge := ordered[index * len(center) // n_bins - 1], "right"))
        if min(end - start, len(center) - end) >= rows_per_bin // 2:
            edges.append(edge)
            start = end
    return np.array(edges, np.float64)


def _fit_scales(center: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each bin's mean prediction and mean absolute score."""
    bins = np.searchsorted(_find_edges(center, ROWS_PER_KNOT, MAX_KNOTS), center)
    knots, scales = (np.bincount(bins, values) / np.bincount(bins) for values in (center, np.abs(scores)))
    knots, first_indices = np.unique(knots, return_index=True)
    return knots, np.maximum(scales[first_indices], MIN_RELATIVE_SCALE * scales.max() or 1.0)


def _interpolate_scales(center: np.ndarray, knots: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Interpolate linearly. Beyond the outer knots, continue the overall trend where it rises."""
    result = np.interp(center, knots, scales)
    if len(knots) > 1:
        slope = (scales[-1] - scales[0]) / (knots[-1] - knots[0])
        result += np.maximum(slope * (center - center.clip(knots[0], knots[-1])), 0)
    return result
