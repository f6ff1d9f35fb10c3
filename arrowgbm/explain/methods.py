"""The explanation methods of `Model` and of every estimator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy import polars as pl

from arrowgbm._kernels.prediction.predictor import OutputType
from arrowgbm.ensemble.split_importances import compute_split_importances
from arrowgbm.explain.explainer import Explainer
from arrowgbm.explain.explanation import create_explanation
from arrowgbm.explain.importances import compute_shap_importances
from arrowgbm.explain.partial_dependence import compute_partial_dependence
from arrowgbm.explain.reasons import Direction
from arrowgbm.explain.runner import AttributionRunner
from arrowgbm.explain.tables import create_shap_table
from arrowgbm.prediction.predictor import Predictor
from arrowgbm.tables.labeled_table import attach_labels
from arrowgbm.tables.offsets import select_offset


class ExplainMixin:
    """Exact SHAP values of the raw score, without any offset.

    They are path-dependent, unless a `background` table is given: then they are interventional against it.
    Attributions refer to the input columns, whichever features are derived from them.
    """

    _predictor: Predictor
    _explainer: Explainer

    def _get_n_jobs(self, n_jobs: int | None) -> int | None:
        """Return `n_jobs`, or else the object's default for it."""
        return n_jobs

    def _get_explainer(self, n_jobs: int | None) -> tuple[Explainer, int | None]:
        return self._explainer, self._get_n_jobs(n_jobs)

    def shap_values(
        self,
        X: Any,
        *,
        background: Any = None,
        include_expected_value: bool = False,
        categorical_feature_values: Any = None,
        n_jobs: int | None = None,
    ) -> Any:
        """Return each feature's contribution to each row's raw score: n x p, or n x p x K for K outputs.

        With `include_expected_value`, returns `(expected, values)`. The expected value (a float, or one
        per output) plus a row's values is the row's raw score.
        """
        explainer, n_jobs = self._get_explainer(n_jobs)
        attribution = explainer.select_shap_attribution(background, n_jobs)
        runner = AttributionRunner(explainer, attribution, n_jobs)
        values = runner.explain_table(attach_labels(X, categorical_feature_values))
        return _format_result(attribution.expected_value, values, include_expected_value)

    def shap_interaction_values(
        self,
        X: Any,
        *,
        include_expected_value: bool = False,
        categorical_feature_values: Any = None,
        n_jobs: int | None = None,
    ) -> Any:
        """Return SHAP values split by pair of features: n x p x p, or n x p x p x K for K outputs.

        Each row's matrix is symmetric, has the main effects on its diagonal, and sums along either axis
        to the row's `shap_values`. Raises MemoryError at once if the result cannot fit in memory.
        """
        explainer, n_jobs = self._get_explainer(n_jobs)
        runner = AttributionRunner(explainer, explainer.shap_interactions, n_jobs)
        values = runner.explain_table(attach_labels(X, categorical_feature_values))
        return _format_result(explainer.expected_value, values, include_expected_value)

    def feature_importances(
        self,
        X: Any = None,
        *,
        method: str = "shap",
        categorical_feature_values: Any = None,
        n_jobs: int | None = None,
    ) -> list[tuple[str, float]]:
        """Return (name, importance) for every feature, in descending order.

        "shap" is the mean absolute SHAP value over X, summed over outputs. "gain" is the total gain of the
        feature's splits and "split" is their number; these two do not use X.
        """
        explainer, n_jobs = self._get_explainer(n_jobs)
        if method in ("gain", "split"):
            values = compute_split_importances(explainer.ensemble, by_gain=method == "gain")
        elif method != "shap":
            raise ValueError(f"method must be 'shap', 'gain' or 'split', not {method!r}")
        elif X is None:
            raise ValueError("method='shap' needs rows to explain: pass X, or use method='gain' or 'split'")
        else:
            values = compute_shap_importances(explainer, attach_labels(X, categorical_feature_values), n_jobs)
        return sorted(
            zip(explainer.ensemble.schema.names, values.tolist(), strict=True), key=lambda pair: -pair[1]
        )

    def explain(
        self,
        X: Any,
        *,
        top_k: int | None = None,
        direction: Direction = "both",
        keep: str | Sequence[str] = (),
        background: Any = None,
        categorical_feature_values: Any = None,
        n_jobs: int | None = None,
    ) -> Any:
        """Return a table of X's kind: its `keep` columns, a SHAP value per feature, and `expected_value`.

        With several outputs each of these becomes one column per output, named `<feature>:<output>`. With
        `top_k`, returns reason codes instead: `reason_i`, `value_i` and `shap_i` for the largest values of
        the sign `direction`. A LazyFrame gives a LazyFrame, and any other stream a RecordBatchReader.
        """
        X = attach_labels(X, categorical_feature_values)
        return create_shap_table(*self._get_explainer(n_jobs), X, background, keep, top_k, direction)

    def shap_explanation(
        self,
        X: Any,
        *,
        background: Any = None,
        categorical_feature_values: Any = None,
        n_jobs: int | None = None,
    ) -> Any:
        """Return SHAP values as a `shap.Explanation`, for the plots of the shap package."""
        X = attach_labels(X, categorical_feature_values)
        return create_explanation(*self._get_explainer(n_jobs), X, background).to_shap()

    def partial_dependence(
        self,
        X: Any,
        column: str | int,
        *,
        values: Sequence[Any] | None = None,
        n_points: int = 20,
        raw: bool = False,
        sample_weight: Any = None,
        offset: Any = None,
        exposure: Any = None,
        n_jobs: int | None = None,
    ) -> pl.DataFrame:
        """Return the mean prediction over X when `column` is set to each of `values` in turn.

        The default values are up to `n_points` quantiles or most frequent categories, and null if X has one.
        The frame has `column`, then the numeric columns of `transform` or, with `raw`, the raw scores.
        """
        offset, n_jobs = select_offset(offset, exposure), self._get_n_jobs(n_jobs)
        return compute_partial_dependence(
            self._predictor, X, column, values, n_points, raw, sample_weight, offset, n_jobs
        )

    def __call__(self, X: Any) -> np.ndarray:
        """Return the scores that SHAP values add up to. This is the function that `shap.Explainer` calls."""
        predictor = self._predictor
        output_type = OutputType.LINKED if predictor.ensemble.output.link == "sorted" else OutputType.RAW
        batches, n_jobs = predictor.reader.read_batches(X), self._get_n_jobs(None)
        scores = [predictor.score_batch(batch, None, output_type, n_jobs, warns=False) for batch in batches]
        return np.concatenate(scores)


def _format_result(expected_value: np.ndarray, values: np.ndarray, include_expected_value: bool) -> Any:
    expected: Any = expected_value.copy()
    if len(expected) == 1:
        expected, values = float(expected[0]), values[..., 0]
    return (expected, values) if include_expected_value else values
