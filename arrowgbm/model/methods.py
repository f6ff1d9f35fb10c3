"""The methods that `Model` and every estimator share."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
lazy import polars as pl

from arrowgbm.explain.methods import ExplainMixin
from arrowgbm.export.feature_table import create_feature_table
from arrowgbm.export.methods import ExportMixin
from arrowgbm.export.node_table import create_node_table
from arrowgbm.prediction.expressions import create_expression
from arrowgbm.prediction.intervals import add_bound_columns
from arrowgbm.prediction.predictor import Predictor
from arrowgbm.prediction.transform import transform_batches, transform_table
from arrowgbm.runtime.fork import check_polars_usable
from arrowgbm.serialization import container
from arrowgbm.tables.labeled_table import attach_labels
from arrowgbm.tables.offsets import select_offset


class ModelMixin(ExplainMixin, ExportMixin):
    """The scoring methods take any supported table as `X`, and share these arguments:

    - `offset`: added to the raw scores. An array with a row for each of X's, the name(s) of X's column(s), a
      scalar or a Polars expression. The default is the offset or exposure column that `fit` was given.
    - `exposure`: the offset `log(exposure)`, in any of the same forms.
    - `n_rounds`: use only this many boosting rounds, from the first.
    - `categorical_feature_values`: the labels of a numeric X's categories, if training had them.
    - `n_jobs`: the number of threads; None means every core, or an estimator's own `n_jobs`. The results do
      not depend on it.
    """

    def predict(
        self,
        X: Any,
        *,
        offset: Any = None,
        exposure: Any = None,
        n_rounds: int | None = None,
        categorical_feature_values: Any = None,
        n_jobs: int | None = None,
    ) -> np.ndarray:
        """Return each row's most probable class, or else its prediction: n values, or n x K for K outputs."""
        X = attach_labels(X, categorical_feature_values)
        return self._compute_output("prediction", X, select_offset(offset, exposure), n_rounds, n_jobs)

    def predict_raw(
        self,
        X: Any,
        *,
        offset: Any = None,
        exposure: Any = None,
        n_rounds: int | None = None,
        categorical_feature_values: Any = None,
        n_jobs: int | None = None,
    ) -> np.ndarray:
        """Return the scores before the link, such as log-odds: n values, or n x K for K outputs."""
        X = attach_labels(X, categorical_feature_values)
        return self._compute_output("raw", X, select_offset(offset, exposure), n_rounds, n_jobs)

    def predict_leaves(
        self, X: Any, *, categorical_feature_values: Any = None, n_jobs: int | None = None
    ) -> np.ndarray:
        """Return n x n_trees int32 indices: the `node`, in `nodes()`, of each row's leaf in each tree."""
        X = attach_labels(X, categorical_feature_values)
        return self._explainer.find_leaves(X, self._get_n_jobs(n_jobs))

    def predict_row(
        self,
        record: Any,
        output: str = "prediction",
        *,
        offset: Any = None,
        exposure: Any = None,
        categorical_feature_values: Any = None,
    ) -> Any:
        """Return one record's `output` (see `expr`) as a Python value, or as a list if it has several.

        `record` maps column names to values, or lists the values in the order of training.
        """
        predictor, record = self._predictor, attach_labels(record, categorical_feature_values)
        selected = predictor.outputs[output]
        scores = predictor.score_record(record, selected.output_type, select_offset(offset, exposure))
        return selected.to_numpy(scores).tolist()[0]

    def transform(
        self,
        X: Any,
        *,
        coverage: float | None = None,
        offset: Any = None,
        exposure: Any = None,
        categorical_feature_values: Any = None,
        prefix: str = "",
        n_jobs: int | None = None,
    ) -> Any:
        """Return the same kind of table, with `prediction` and each class's `probability_<class>` added.

        Several outputs give one `prediction_<name>` each. `prefix` is prepended to each new column's name.
        With `coverage`, `prediction_lower` and `prediction_upper` hold the bounds of `predict_interval`.
        A LazyFrame stays lazy, and any other stream gives a RecordBatchReader.
        """
        X, offset = attach_labels(X, categorical_feature_values), select_offset(offset, exposure)
        return transform_table(self._add_bounds(coverage), X, offset, prefix, self._get_n_jobs(n_jobs))

    def transform_batches(
        self,
        batches: Any,
        *,
        coverage: float | None = None,
        offset: Any = None,
        exposure: Any = None,
        prefix: str = "",
        n_jobs: int | None = None,
    ) -> pa.RecordBatchReader:
        """Apply `transform` to each batch of a stream or an iterable, as the result is read."""
        offset = select_offset(offset, exposure)
        return transform_batches(
            self._add_bounds(coverage), batches, offset, prefix, self._get_n_jobs(n_jobs)
        )

    def expr(
        self,
        output: str = "prediction",
        *,
        offset: Any = None,
        exposure: Any = None,
        columns: Sequence[str] | None = None,
        n_jobs: int | None = None,
    ) -> pl.Expr:
        """Return a Polars expression for "prediction", "raw", "probability", or a column of `transform`.

        A model trained on unnamed columns reads `columns`, in order, or else all of the frame's.
        """
        offset = select_offset(offset, exposure)
        return create_expression(self._predictor, output, offset, columns, self._get_n_jobs(n_jobs))

    def check(
        self, X: Any, *, categorical_feature_values: Any = None, n_jobs: int | None = None
    ) -> pl.DataFrame:
        """Compare X with the training data, and return a row for each input column.

        The statistics are `null_fraction`, `unseen_fraction`, `out_of_range_fraction` and `psi`, followed by
        their training values. `problem` has the error that scoring would raise for an absent or retyped
        column. X may be a stream of any length.
        """
        X = attach_labels(X, categorical_feature_values)
        return self._predictor.monitor.check_table(X, self._get_n_jobs(n_jobs))

    def features(self) -> pl.DataFrame:
        """Return a row for each feature that the trees use, with its `kind` and its source `columns`."""
        check_polars_usable("features()")
        return pl.DataFrame(create_feature_table(self._predictor.ensemble))

    def nodes(self, *, max_categories: int = 256) -> pl.DataFrame:
        """Return the trees as a table with a row for each node.

        A split on encoded categories lists those that go left, unless there are over `max_categories`.
        """
        check_polars_usable("nodes()")
        return pl.DataFrame(create_node_table(self._predictor.ensemble, max_categories))

    def to_bytes(self) -> bytes:
        """Return the contents of the model file. Equal models give equal bytes."""
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its parameters to one Arrow IPC file, atomically."""
        container.write_file(path, self.to_bytes())

    def _add_bounds(self, coverage: float | None) -> Predictor:
        return self._predictor if coverage is None else add_bound_columns(self._predictor, coverage)

    def _compute_output(
        self, name: str, X: Any, offset: Any, n_rounds: int | None, n_jobs: int | None
    ) -> np.ndarray:
        predictor = self._predictor if n_rounds is None else self._predictor.truncate_rounds(n_rounds)
        output = predictor.outputs[name]
        return output.to_numpy(predictor.score_table(X, output.output_type, offset, self._get_n_jobs(n_jobs)))


class ProbabilityMixin(ModelMixin):
    """Apart from ModelMixin, because scikit-learn treats an estimator with this method as a classifier."""

    def predict_proba(
        self,
        X: Any,
        *,
        offset: Any = None,
        exposure: Any = None,
        n_rounds: int | None = None,
        categorical_feature_values: Any = None,
        n_jobs: int | None = None,
    ) -> np.ndarray:
        """Return a column of probabilities for each class, in the order of the classes."""
        X = attach_labels(X, categorical_feature_values)
        return self._compute_output("probability", X, select_offset(offset, exposure), n_rounds, n_jobs)
