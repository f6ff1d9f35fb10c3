"""Warns when a batch has mostly null or unseen values in an input that the model relies on."""

import numpy as np

from arrowgbm._kernels.binning.batch_binning import read_numbers
from arrowgbm._kernels.columnar.batch import Batch
from arrowgbm._kernels.columnar.category_table import NULL_CODE, TABLE_OFFSET, UNSEEN_CODE
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.profile import find_null_markers
from arrowgbm.ensemble.split_importances import compute_split_importances
from arrowgbm.ensemble.tree_arrays import counts_to_offsets
from arrowgbm.features.encoded import EncodedTransform
from arrowgbm.features.feature import FeatureSlots
from arrowgbm.features.numeric import NumericTransform
from arrowgbm.features.numeric_text import NumericTextTransform
from arrowgbm.features.transform import FeatureTransform
from arrowgbm.runtime.progress import warn_user
from arrowgbm.tables.categories import find_categories
from arrowgbm.tables.parsing import parse_strings
from arrowgbm.tables.reader import format_names

MIN_CHECKED_ROWS = 100
_SAMPLE_ROWS = 32
_MAX_INPUTS = 16
_MIN_GAIN_FRACTION = 0.01
_MAX_TRAINING_FRACTION = 0.1


class UnknownValueCheck:
    """Reads a few rows of a few inputs, and all rows only of an input whose sample is suspicious."""

    def __init__(self, ensemble: Ensemble) -> None:
        transforms = _create_transforms(ensemble)
        self._names = [ensemble.schema.get_column(transform.source).name for transform in transforms]
        self._slots = FeatureSlots(transforms, len(ensemble.schema.kinds))

    def check_batch(self, batch: Batch) -> None:
        if not self._names:
            return
        batch, slots = self._slots.bind(batch), self._slots.indices
        sample = np.empty((len(slots), _SAMPLE_ROWS))
        read_numbers(batch.take(np.arange(_SAMPLE_ROWS) * batch.n_rows // _SAMPLE_ROWS), slots, sample, 0)
        suspicious = np.flatnonzero(np.isnan(sample).sum(axis=1) >= _SAMPLE_ROWS // 4)
        names = [
            self._names[index]
            for index in suspicious
            if np.isnan(batch.get_numbers(int(slots[index]))).mean() > 0.5
        ]
        if names:
            warn_user(
                f"most values of {format_names([*dict.fromkeys(names)])} are null or were not seen in "
                "training, so the predictions may be poor. The model's `check` method gives the details."
            )


def _create_transforms(ensemble: Ensemble) -> list[FeatureTransform]:
    """Return a transform that is NaN for unknown values, for each input that had few of them."""
    profile, schema = ensemble.profile, ensemble.schema
    if profile is None:
        return []
    relied_inputs, inputs = _find_relied_inputs(ensemble), profile.inputs.tolist()
    known_counts = np.add.reduceat(profile.bin_counts, counts_to_offsets(profile.n_edges + 1)[:-1])
    categorical = [index for index in inputs if schema.kinds[index] == "category"]
    listed_categories = dict(zip(categorical, profile.categories, strict=True))
    transforms: list[FeatureTransform] = []
    for index, null_count, known_count in zip(inputs, profile.null_counts, known_counts, strict=True):
        if index not in relied_inputs or null_count > _MAX_TRAINING_FRACTION * profile.n_rows:
            continue
        if (categories := (column := schema.get_column(index)).categories) is None:
            transforms.append(NumericTransform(index))
            continue
        # In a column of integer text, any other text is unknown, unless training had such categories.
        if column.text_format and not any(
            parse_strings(values, column.text_format)[1].any()
            for values in (categories, listed_categories[index])
        ):
            transforms.append(NumericTextTransform(index))
            continue
        table = np.zeros(len(categories) + TABLE_OFFSET)
        table[np.append(NULL_CODE, find_null_markers(column)) + TABLE_OFFSET] = np.nan
        # New text is no loss if features read the text itself. Pruning makes known categories look new.
        if (
            not (column.is_text or column.text_format)
            and known_count >= (1 - _MAX_TRAINING_FRACTION) * profile.n_rows
            and (find_categories(listed_categories[index], categories) >= 0).all()
        ):
            table[UNSEEN_CODE + TABLE_OFFSET] = np.nan
        transforms.append(EncodedTransform(index, table))
    return transforms


def _find_relied_inputs(ensemble: Ensemble) -> set[int]:
    gains = compute_split_importances(ensemble, by_gain=True)
    inputs = np.argsort(-gains, kind="stable")[:_MAX_INPUTS]
    return set(inputs[gains[inputs] > _MIN_GAIN_FRACTION * gains.sum()].tolist())
