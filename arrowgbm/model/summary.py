"""A model's description, as text and as HTML."""

from html import escape

import numpy as np

from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.split_importances import compute_gain_fractions

_MAX_COLUMNS, _MAX_LABELS, _MAX_LENGTH = 10, 5, 60
_CELL = '<td style="text-align:left">{}</td>'
_BAR = '<span style="display:inline-block;width:{:.0f}px;height:0.7em;background:#30638e"></span> {:.1%}'


def format_repr(ensemble: Ensemble) -> str:
    return f"<arrowgbm.Model: {'; '.join(_describe_model(ensemble).values())}>"


def format_html(ensemble: Ensemble) -> str:
    schema, gains = ensemble.schema, compute_gain_fractions(ensemble)
    facts = [(name, escape(text)) for name, text in _describe_model(ensemble).items()]
    columns = [("<b>column</b>", "<b>kind</b>", "<b>fraction of gain</b>")]
    for index in np.argsort(-gains, kind="stable")[:_MAX_COLUMNS]:
        column, gain = schema.columns[index], gains[index]
        bar = _BAR.format(120 * gain, gain) if column.is_used else "unused"
        columns.append((escape(_shorten(column.name)), column.kind, bar))
    if len(gains) > _MAX_COLUMNS:
        columns.append((f"{len(gains) - _MAX_COLUMNS:,} more", "", ""))
    tables = (
        "".join(f"<tr>{''.join(map(_CELL.format, row))}</tr>" for row in rows) for rows in (facts, columns)
    )
    return f"<div><b>arrowgbm.Model</b>{''.join(f'<table>{table}</table>' for table in tables)}</div>"


def _describe_model(ensemble: Ensemble) -> dict[str, str]:
    schema, output, training = ensemble.schema, ensemble.output, ensemble.training
    params = training.get("params")
    objective = params.get("objective", params.get("ranking_objective")) if isinstance(params, dict) else None
    facts = {
        "origin": ", ".join(_shorten(str(item)) for item in (training.get("estimator"), objective) if item)
    }
    facts["trees"] = f"{_count(ensemble.trees.n_trees, 'tree')} in {_count(ensemble.n_rounds, 'round')}"
    facts["inputs"] = f"{len(schema.used_columns):,} of {_count(len(schema.columns), 'column')} used"
    if ensemble.profile:
        facts["training"] = f"trained on {_count(ensemble.profile.n_rows, 'row')}"
    if output.classes is not None or ensemble.n_outputs > 1:
        labels = ensemble.output_labels if output.classes is None else output.classes.tolist()
        shown = [_shorten(repr(label)) for label in labels[:_MAX_LABELS]]
        if len(labels) > _MAX_LABELS:
            shown.append("...")
        noun = "outputs" if output.classes is None else "classes"
        facts["outputs"] = f"{len(labels):,} {noun} [{', '.join(shown)}]"
    facts["link"] = f"link {_shorten(repr(output.link))}"
    if output.needs_offset:
        source = ", ".join(map(repr, output.offset_columns)) or "required"
        facts["offset"] = f"{'exposure' if output.offset_is_exposure else 'offset'} {_shorten(source)}"
    return {name: text for name, text in facts.items() if text}


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _shorten(text: str) -> str:
    return text if len(text) <= _MAX_LENGTH else f"{text[: _MAX_LENGTH - 3]}..."
