"""What an ensemble's raw scores mean."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from arrowgbm.ensemble.distribution import Distribution
from arrowgbm.ensemble.links import Link, is_valid_link
from arrowgbm.runtime.validation import require


@dataclass(frozen=True, eq=False)
class OutputSpec:
    link: Link = "identity"
    classes: np.ndarray | None = None
    names: tuple[str, ...] | None = None
    quantiles: tuple[float, ...] | None = None  # the level of each output, if there are several
    needs_offset: bool = False
    offset_columns: tuple[str, ...] = ()  # the columns that scoring reads when it is given no offset
    offset_is_exposure: bool = False  # the offset is the logarithm of those columns
    # Of imported models: a prediction is the positive class, or 1, if its linked score exceeds the threshold.
    threshold: float | None = None
    is_cumulative: bool = False  # a prediction is the sum of the linked scores up to its own
    distribution: Distribution | None = None  # of the target, if the outputs are its parameters

    @property
    def has_dispersion(self) -> bool:
        return self.distribution is not None and self.distribution.has_dispersion

    @property
    def is_survival(self) -> bool:
        return self.distribution is not None and not self.distribution.has_dispersion

    @property
    def has_probabilities(self) -> bool:
        return self.link in ("logit", "softmax") or (
            (self.classes is not None or self.threshold is not None) and set(self.link) == {"sigmoid"}
        )

    def get_labels(self, n_outputs: int) -> list[Any]:
        """Return the user-facing label of each raw score: its class, name, quantile or index."""
        if self.classes is not None:
            return self.classes[-n_outputs:].tolist()
        return list(self.names or self.quantiles or range(n_outputs))

    def validate(self, n_outputs: int) -> None:
        require(
            is_valid_link(self.link, n_outputs), f"its link is unknown or invalid for {n_outputs} outputs"
        )
        if self.threshold is not None or self.is_cumulative:
            is_valid = self.classes is None or (self.link == "identity" and n_outputs == 1)
            require(is_valid and self.distribution is None, "its threshold or sum does not match its outputs")
            require(not self.is_cumulative or n_outputs > 1, "it has a cumulative sum of one output")
        if self.distribution is not None:
            self.distribution.validate(self.link, self.names, n_outputs)
            require(self.classes is None, "it has both classes and a distribution")
        if self.classes is not None:
            require(self.classes.shape == (max(n_outputs, 2),), "its classes do not match its outputs")
        for values, item_type, name in (
            (self.names, str, "output names"),
            (self.quantiles, float, "quantiles"),
        ):
            if values is not None:
                is_valid = len(values) == n_outputs and all(isinstance(item, item_type) for item in values)
                require(is_valid, f"its {name} do not match its outputs")
