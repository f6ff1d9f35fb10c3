"""Encodes a classifier's labels as indices into its classes."""

import numpy as np

from arrowgbm.dataset.dataset import Dataset
from arrowgbm.runtime.progress import warn_user
from arrowgbm.tables.arguments import CategoricalArgument


def encode_classes(
    y: CategoricalArgument,
    codes: np.ndarray,
    labels: np.ndarray,
    known_classes: np.ndarray | None,
    is_eval_set: bool,
) -> tuple[np.ndarray, np.ndarray]:
    if y.kind == "number" and labels.dtype.kind in "fO" and any(label != int(label) for label in labels):
        raise ValueError(
            f"Unknown label type: {y.argument_name} is continuous, but a classifier needs classes"
        )
    classes = y.restore_dtype(labels)
    if known_classes is None:
        if len(classes) < 2:
            raise ValueError(
                f"{y.argument_name} has only one class, {classes.tolist()[0]!r}, but two are needed"
            )
        _warn_about_similar_classes(classes, y.argument_name)
        return codes, classes
    return _map_to_known_classes(classes, known_classes, y.argument_name, is_eval_set)[codes], known_classes


def _warn_about_similar_classes(classes: np.ndarray, argument_name: str) -> None:
    label_by_key: dict[str, str] = {}
    for label in classes.tolist():
        if (
            isinstance(label, str)
            and (other := label_by_key.setdefault(label.strip().casefold(), label)) != label
        ):
            warn_user(
                f"{argument_name} has the labels {other!r} and {label!r}, which differ only in case or "
                "padding. They are separate classes; normalize them if they mean the same."
            )
            return


def _map_to_known_classes(
    classes: np.ndarray, known_classes: np.ndarray, argument_name: str, is_eval_set: bool
) -> np.ndarray:
    """Return the index of each class in `known_classes`. An unknown one gets `len(known_classes)`."""
    if classes.dtype.kind == known_classes.dtype.kind in "Mm":  # `tolist` depends on the unit
        dtype = np.result_type(classes, known_classes)
        classes, known_classes = classes.astype(dtype), known_classes.astype(dtype)
    code_by_label = {label: code for code, label in enumerate(known_classes.tolist())}
    if unknown := [label for label in classes.tolist() if label not in code_by_label]:
        message = f"{argument_name} has classes that the model was not trained on: {unknown[:10]}"
        if not is_eval_set or len(unknown) == len(classes):
            raise ValueError(message)
        warn_user(f"{message}. The evaluation metrics omit their rows")
    return np.array([code_by_label.get(label, len(known_classes)) for label in classes.tolist()], np.int32)


def drop_unseen_classes(data: Dataset) -> Dataset:
    """Return `data` without the rows of unknown classes, whose loss is infinite for every model."""
    if data.metadata.classes is None:
        return data
    is_known = data.target < len(data.metadata.classes)
    return data if all(data.communicator.allgather(bool(is_known.all()))) else data.take(is_known)
