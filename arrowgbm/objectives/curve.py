"""A user's formula, with the links that map raw scores to its parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from arrowgbm.ensemble.links import ELEMENTWISE_LINKS
from arrowgbm.ensemble.tree_arrays import as_read_only

Formula = Callable[[tuple[np.ndarray, ...], np.ndarray], Any]


@dataclass(frozen=True)
class Curve:
    formula: Formula
    links: tuple[str, ...]

    def __call__(self, theta: Sequence[np.ndarray], x: np.ndarray) -> np.ndarray:
        """Evaluate the formula at the parameters `theta`. The result may contain non-finite values."""
        try:
            with np.errstate(all="ignore"):
                result = self.formula(tuple(map(as_read_only, theta)), as_read_only(x))
            values = np.asarray(result)
        except Exception as error:
            raise ValueError(
                f"formula(theta, x) raised {type(error).__name__}: {error} (theta is a tuple of "
                f"{len(theta)} read-only arrays, each as long as x, and any subset of rows may be passed)"
            ) from error
        if values.shape != x.shape or values.dtype.kind not in "biuf":
            raise ValueError(
                f"formula must return one real number per row, shape {x.shape}, but returned "
                f"{type(result).__name__} of shape {values.shape} and type {values.dtype}"
            )
        return values.astype(np.float64, copy=False)

    def apply_link(self, index: int, raw: Any) -> np.ndarray:
        with np.errstate(over="ignore"):
            return ELEMENTWISE_LINKS[self.links[index]].inverse(raw)

    def to_parameters(self, raw: np.ndarray) -> list[np.ndarray]:
        return [self.apply_link(index, scores) for index, scores in enumerate(raw)]

    def to_raw_scores(self, theta: Sequence[float] | np.ndarray) -> np.ndarray:
        """Return the raw scores for `theta`: non-finite where a value is outside its link's range."""
        with np.errstate(all="ignore"):
            return np.array(
                [ELEMENTWISE_LINKS[link].link(value) for link, value in zip(self.links, theta, strict=True)],
                float,
            )

    def predict_constant(self, raw: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Evaluate the formula with the same raw scores for every row."""
        return self([np.full(len(x), value) for value in self.to_parameters(raw)], x)


def validate_finite_predictions(values: np.ndarray, theta: Any, x: np.ndarray, stage: str) -> None:
    """Raise ValueError if a value is not finite. Each item of `theta` is a scalar or a per-row array."""
    if not (is_finite := np.isfinite(values)).all():
        row = is_finite.argmin()
        formatted = ", ".join(f"{np.broadcast_to(parameter, x.shape)[row]:.6g}" for parameter in theta)
        raise ValueError(
            f"formula returned a non-finite value {stage}: {values[row]} for theta = ({formatted}) and "
            f"x = {x[row]:.6g}. Check model_input, and choose links that keep theta in the formula's domain"
        )
