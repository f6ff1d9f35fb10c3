"""The data that conformal intervals need, besides the conformity scores."""

from dataclasses import dataclass

import numpy as np

from arrowgbm.features.transform import validate_array
from arrowgbm.runtime.validation import require


@dataclass(frozen=True, eq=False)
class CalibrationStrata:
    """Makes an interval's margin depend on the row's prediction.

    Conformity scores are in units of a piecewise-linear scale, and each stratum has its own quantiles.
    """

    knots: np.ndarray  # ascending predictions
    scales: np.ndarray  # the mean absolute score at each knot
    edges: np.ndarray  # the ascending predictions that separate the strata
    strata: np.ndarray  # uint8: the stratum of each of `Ensemble.calibration`

    def validate(self, calibration: np.ndarray | None) -> None:
        for name in ("knots", "scales", "edges"):
            validate_array(values := getattr(self, name), name, np.float64)
            require(np.isfinite(values).all(), f"its calibration's {name} are not finite")
        validate_array(self.strata, "strata", np.uint8)
        is_valid = (
            calibration is not None
            and len(self.strata) == len(calibration)
            and len(self.knots) == len(self.scales) > 0
            and len(self.edges) < 256
            and (self.scales > 0).all()
            and (np.diff(self.knots) > 0).all()
            and (np.diff(self.edges) > 0).all()
        )
        require(is_valid, "its calibration strata are malformed")


@dataclass(frozen=True, eq=False)
class TargetFingerprint:
    """The lowest hashes of runs of consecutive training targets, which identifies the training rows."""

    window: int  # the targets per run: enough that new rows do not repeat a run by chance
    hashes: np.ndarray  # int64, ascending

    def validate(self) -> None:
        validate_array(self.hashes, "hashes", np.int64)
        require(0 < self.window < 2**31 and len(self.hashes), "its target fingerprint is malformed")
