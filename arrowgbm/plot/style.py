"""Colors, axes and labels that the plots share."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

from arrowgbm.ensemble.ensemble import Ensemble

POSITIVE_COLOR, NEGATIVE_COLOR, NEUTRAL_COLOR = "#d1495b", "#30638e", "#8a8a8a"
MAX_LABEL_LENGTH = 36
TOP_LEGEND: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 3, "frameon": False}


def ensure_axes(ax: Axes | None, height: float) -> Axes:
    if ax is None:
        ax = plt.figure(figsize=(8, height), layout="constrained").add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def prepare_bar_axes(ax: Axes | None, labels: Sequence[str]) -> Axes:
    ax = ensure_axes(ax, 1.2 + 0.32 * len(labels))
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    return ax


def find_label(labels: list[Any], output: Any) -> int:
    """Return the index of `output`, which may be None if there is no choice."""
    if output is None and len(labels) == 1:
        return 0
    if output not in labels:
        raise ValueError(f"output must be one of {labels}, not {output!r}")
    return labels.index(output)


def format_axis_title(title: str, ensemble: Ensemble, output_index: int) -> str:
    labels = ensemble.output_labels
    return title if len(labels) == 1 else f"{title} for {format_label(labels[output_index])}"


def format_number(value: float, sign: str = "") -> str:
    return f"{value:{sign},.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:{sign}.3g}"


def format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e12 else f"{value:.5g}"
    return format_label(value, 24) or '""'


def format_label(value: Any, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Return `value` as one line, truncated in the middle to `max_length`, with mathtext escaped."""
    text = "".join(character if character.isprintable() else " " for character in str(value))
    if len(text) > max_length:
        text = f"{text[: max_length // 2]}…{text[1 - max_length // 2 :]}"
    return text.replace("$", r"\$")
