"""Builds a Model from another library's model."""

import os
import re
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from json import JSONDecodeError
from pathlib import Path
from typing import Any

import numpy as np
lazy import treelite

from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.output_spec import OutputSpec
from arrowgbm.ensemble.validation import validate_ensemble
from arrowgbm.model.importing.inputs import build_input, list_code_columns, resolve_categories, resolve_names
from arrowgbm.model.importing.source import SourceModel, create_import_error
from arrowgbm.model.importing.treelite_nodes import TreeliteNodes
from arrowgbm.model.importing.verification import verify_predictions
from arrowgbm.model.model import Model
from arrowgbm.tables.schema import Schema

LIBRARIES = ("xgboost", "lightgbm", "sklearn")
# Treelite postprocessor -> link.
LINKS = {
    "identity": "identity",
    "identity_multiclass": "identity",
    "exponential": "log",
    "sigmoid": "sigmoid",
    "multiclass_ova": "sigmoid",
    "logarithm_one_plus_exp": "softplus",
    "softmax": "softmax",
}


def import_model(
    model: Any,
    *,
    feature_names: Sequence[str] | None = None,
    categories: Mapping[str | int, Sequence[Any]] | None = None,
) -> Model:
    """Convert a fitted XGBoost, LightGBM or scikit-learn booster to a Model with the same predictions.

    Parameters
    ----------
    model
        A booster or estimator, or the path or bytes of an XGBoost or LightGBM model file.
    feature_names
        Replaces the model's column names, in order.
    categories
        By column name or index, a categorical column's values in the order of the codes used in
        training. Needed only where the model does not record them.

    Raises ValueError, with the reason, for a model whose predictions cannot be reproduced. A booster or
    estimator is also compared with the result on probe rows, and any difference raises ValueError.
    """
    if find_spec("treelite") is None:
        raise ImportError("import_model needs treelite: pip install 'arrowgbm[import]'")
    try:
        source = _read_source(model)
    except (treelite.TreeliteError, JSONDecodeError, UnicodeError, LookupError) as error:
        raise ValueError(
            f"cannot import this model, which is corrupt or of an unknown type: {error}"
        ) from error
    nodes = TreeliteNodes(source)
    given_names = source.names if feature_names is None else feature_names
    names = resolve_names(given_names, int(nodes.get_header_field("num_feature")[0]))
    category_maps = resolve_categories(nodes, names, categories or {})
    inputs = [build_input(nodes, index, name, category_maps.get(index)) for index, name in enumerate(names)]
    columns, features, code_maps = zip(*inputs, strict=True)
    # LightGBM's `sigmoid` parameter, or 2 for scikit-learn's exponential loss.
    scale = float(nodes.get_header_field("sigmoid_alpha")[0])
    base_score = scale * nodes.get_header_field("base_scores").astype(np.float64)
    base_score = base_score if source.base_scores is None else source.base_scores
    trees = nodes.to_tree_arrays(dict(enumerate(code_maps)), scale)
    trees_per_round = max(len(base_score) // trees.leaf_width, 1)
    postprocessor = nodes.get_header_field("postprocessor")
    ensemble = Ensemble(
        schema=Schema(
            columns,
            named=given_names is not None,
            sparse_is_missing=source.sparse_is_missing,
            truncated_inputs=list_code_columns(source, category_maps),
        ),
        features=features,
        trees=trees,
        round_offsets=source.round_offsets or range(0, trees.n_trees + 1, trees_per_round),
        base_score=base_score,
        output=source.output or _resolve_outputs(source, postprocessor, len(base_score)),
        training={"imported_from": source.library},
    )
    try:
        validate_ensemble(ensemble)
    except ValueError as error:
        raise create_import_error(source.library, str(error)) from None
    imported = Model(ensemble)
    verify_predictions(imported, nodes, names, category_maps)
    return imported


def _read_source(model: Any) -> SourceModel:
    def import_reader(library: str) -> Any:
        return import_module(f"{__package__}.from_{library}")

    if isinstance(model, str | os.PathLike):
        model = Path(model).read_bytes()
    if isinstance(model, bytes | bytearray):
        if re.match(rb"tree\r?\n", model):
            return import_reader("lightgbm").read_text(model.decode())
        if re.match(rb'\s*\{\s*"', model):
            return import_reader("xgboost").read_json(model)
        if model.startswith(b"{L"):
            return import_reader("xgboost").read_binary(model)
        raise ValueError("this is neither an XGBoost model (JSON or UBJSON) nor a LightGBM one (text)")
    packages = {base.__module__.partition(".")[0] for base in type(model).__mro__}
    for library in LIBRARIES:
        if library in packages:
            return import_reader(library).read_object(model)
    raise TypeError(
        f"import_model takes an XGBoost, LightGBM or scikit-learn booster, not {type(model).__name__}"
    )


def _resolve_outputs(source: SourceModel, postprocessor: str, n_outputs: int) -> OutputSpec:
    if postprocessor not in LINKS:
        raise create_import_error(
            source.library, f"its objective's output transform, {postprocessor!r}, is not supported"
        )
    link, classes = LINKS[postprocessor], source.classes
    if len(source.quantiles) > 1:
        return OutputSpec("sorted", names=tuple(map(str, source.quantiles)))
    if source.threshold is not None:
        if n_outputs == 1:
            return OutputSpec(link, classes, threshold=source.threshold)
        return OutputSpec(link if link == "identity" else (link,) * n_outputs, threshold=source.threshold)
    if link == "softmax":
        return OutputSpec(link, np.arange(n_outputs) if classes is None else classes)
    if link == "sigmoid" and n_outputs == 1 and classes is not None:
        return OutputSpec("logit", classes)
    if postprocessor == "multiclass_ova":
        return OutputSpec((link,) * n_outputs, classes)
    return OutputSpec(link if link in ("identity", "log") else (link,) * n_outputs)
