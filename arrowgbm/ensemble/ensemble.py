"""The trained model, as data only."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from arrowgbm.ensemble.calibration import CalibrationStrata, TargetFingerprint
from arrowgbm.ensemble.output_spec import OutputSpec
from arrowgbm.ensemble.profile import TrainingProfile
from arrowgbm.ensemble.tree_arrays import TreeArrays, as_read_only
from arrowgbm.features.feature import Feature
from arrowgbm.tables.schema import Schema


@dataclass(frozen=True, eq=False, repr=False)
class Ensemble:
    """A row's raw scores are `base_score`, plus its offset, plus each tree's value, summed in tree order."""

    schema: Schema
    features: tuple[Feature, ...]
    trees: TreeArrays
    round_offsets: np.ndarray  # (n_rounds + 1,): each boosting round's range of trees
    base_score: np.ndarray  # (n_outputs,)
    output: OutputSpec = OutputSpec()
    calibration: np.ndarray | None = None  # sorted conformity scores
    training: Mapping[str, Any] = field(default_factory=dict)
    profile: TrainingProfile | None = None
    calibration_strata: CalibrationStrata | None = None  # None gives every row the same margin
    target_fingerprint: TargetFingerprint | None = None

    def __post_init__(self) -> None:
        classes = self.output.classes
        vars(self).update(
            features=tuple(self.features),
            round_offsets=as_read_only(self.round_offsets, np.int64),
            base_score=as_read_only(self.base_score, np.float64),
            output=self.output if classes is None else replace(self.output, classes=as_read_only(classes)),
            calibration=None if self.calibration is None else as_read_only(self.calibration, np.float64),
            training=frozendict(self.training),
        )

    @property
    def n_outputs(self) -> int:
        return len(self.base_score)

    @property
    def n_rounds(self) -> int:
        return len(self.round_offsets) - 1

    @property
    def output_labels(self) -> list[Any]:
        return self.output.get_labels(self.n_outputs)
