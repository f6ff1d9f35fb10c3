"""Link functions, which map predictions to raw scores, and their inverses."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import special

from arrowgbm._kernels.runtime.elementwise import compute_exp

type Link = str | tuple[str, ...]  # a name, or an elementwise link for each output


class LinkFunction(NamedTuple):
    link: Callable[[Any], Any]
    inverse: Callable[[Any], Any]


ELEMENTWISE_LINKS = {
    "identity": LinkFunction(np.asarray, np.asarray),
    "log": LinkFunction(np.log, compute_exp),
    "softplus": LinkFunction(
        lambda value: value + np.log(-np.expm1(-value)),
        lambda raw: np.maximum(raw, 0) + np.log1p(np.exp(-np.abs(raw))),
    ),
    "sigmoid": LinkFunction(lambda value: special.logit(value), lambda raw: 1 / (1 + compute_exp(-raw))),
}
ROW_LINKS = ("softmax", "sorted")


def get_elementwise_links(link: Link, n_outputs: int) -> Sequence[str]:
    """Return the link of each output, which applies before any link over the whole row."""
    if isinstance(link, tuple):
        return link
    return [{"logit": "sigmoid", "log": "log"}.get(link, "identity")] * n_outputs


def apply_inverse_link(link: Link, scores: np.ndarray) -> np.ndarray:
    """Return the predictions for (n_outputs, n_rows) raw scores. Quantiles are left unsorted."""
    if link == "softmax":
        powers = compute_exp(scores - scores.max(axis=0))
        return powers / powers.sum(axis=0)
    names = get_elementwise_links(link, len(scores))
    return np.array([ELEMENTWISE_LINKS[name].inverse(raw) for name, raw in zip(names, scores, strict=True)])


def is_valid_link(link: object, n_outputs: int) -> bool:
    if isinstance(link, tuple):
        return len(link) == n_outputs and all(name in tuple(ELEMENTWISE_LINKS) for name in link)
    return link in ("identity", "log", *ROW_LINKS) or (link == "logit" and n_outputs == 1)


def allows_shared_offset(link: Link) -> bool:
    """Return whether one offset may apply to all outputs. The softmax would cancel it."""
    return link != "softmax"
