"""Describes the outputs of `transform` as expressions over the raw columns."""

from dataclasses import dataclass
from itertools import accumulate
from numbers import Real
from typing import Any

import numpy as np

from arrowgbm.ensemble.distribution import FAMILY_LAYOUTS, Distribution
from arrowgbm.ensemble.links import allows_shared_offset, get_elementwise_links
from arrowgbm.export.inputs import Input, InputBuilder
from arrowgbm.export.scalar_trees import TreeSummation
from arrowgbm.features.expression import ExportError, Expression, ExpressionBuilder
from arrowgbm.prediction.outputs import Output
from arrowgbm.prediction.predictor import Predictor
from arrowgbm.tables.offsets import get_plain_columns


@dataclass(frozen=True)
class ModelGraph:
    inputs: list[Input]  # the columns that scoring requires, whether or not an expression reads them
    outputs: dict[str, Expression]
    expressions: list[Expression]  # each after its operands


def create_graph(
    predictor: Predictor, builder: InputBuilder, offset: Any, prefix: str, tree_group_size: int | None = None
) -> ModelGraph:
    ensemble = predictor.ensemble
    trees, schema = ensemble.trees, ensemble.schema
    used = np.union1d(trees.feature[trees.feature >= 0], trees.linear.feature if trees.linear else [])
    features = {
        index: ensemble.features[index].transform.create_expression(builder) for index in map(int, used)
    }
    summation = TreeSummation(builder, ensemble, features, tree_group_size)
    scores = [summation.sum_output(index) + base for index, base in enumerate(ensemble.base_score)]
    offset_inputs, offsets = _read_offsets(builder, predictor, offset)
    scores[: len(offsets)] = [score + offset for score, offset in zip(scores, offsets, strict=False)]

    columns = _select_columns(builder, predictor, _apply_inverse_link(builder, predictor, scores))
    inputs = [*map(builder.describe_input, schema.used_columns or schema.columns[:1]), *offset_inputs]
    outputs = {prefix + name: column for name, column in columns.items()}
    return ModelGraph([*dict.fromkeys(inputs)], outputs, builder.list_dependencies([*outputs.values()]))


def _read_offsets(
    builder: InputBuilder, predictor: Predictor, offset: Any
) -> tuple[list[Input], list[Expression]]:
    """Return the offset's columns, and the offsets of the first outputs."""
    if (resolved := predictor.resolve_offset(offset)) is None:
        return [], []
    inputs, ensemble = [*map(Input, get_plain_columns(resolved.value))], predictor.ensemble
    if inputs:
        offsets = [*map(builder.read_input, inputs)]
        if resolved.is_exposure:
            offsets = [builder.apply("log", offset) for offset in offsets]
    elif isinstance(resolved.value, Real):
        offsets = [builder.convert_operand(resolved.create_argument().read_batch(None, 0, 1).item())]
    else:
        raise TypeError(f"in an export, {resolved.argument_name} must be a number or the name(s) of columns")
    width = 1 if ensemble.output.has_dispersion else ensemble.n_outputs
    if len(offsets) == 1 and allows_shared_offset(ensemble.output.link):
        offsets *= width
    if len(offsets) != width:
        raise ValueError(f"{resolved.argument_name} has {len(offsets)} value(s) per row, but needs {width}")
    return inputs, offsets


def _apply_inverse_link(
    builder: ExpressionBuilder, predictor: Predictor, scores: list[Expression]
) -> list[Expression]:
    output = predictor.ensemble.output
    if output.link == "softmax":
        maximum = builder.apply("maximum", *scores)
        powers = [builder.apply("exp", score - maximum) for score in scores]
        return [power / builder.add_all(powers) for power in powers]
    if output.link == "sorted":
        ranks = np.argsort(np.argsort(output.quantiles or range(len(scores))))
        return [*map(_sort_values(builder, scores).__getitem__, ranks)]
    links = get_elementwise_links(output.link, len(scores))
    return [_apply_elementwise(builder, link, raw) for link, raw in zip(links, scores, strict=True)]


def _apply_elementwise(builder: ExpressionBuilder, link: str, raw: Expression) -> Expression:
    match link:
        case "identity":
            return raw
        case "log":
            return builder.apply("exp", raw)
        case "sigmoid":
            return 1 / (builder.apply("exp", 0 - raw) + 1)
        case "softplus":
            power = builder.apply("exp", 0 - abs(raw))
            log1p = builder.where(power < 1e-6, power * (1 - power / 2), builder.apply("log", power + 1))
            return builder.where(raw < 0, 0, raw) + log1p
    raise ExportError(f"the link {link!r} cannot be exported")


def _sort_values(builder: ExpressionBuilder, values: list[Expression]) -> list[Expression]:
    """Sort by counting smaller values, which takes two SQL stages where a sorting network takes many."""
    ranks = [
        builder.add_all(
            [builder.where(other <= value, 1, 0) for other in values[:index]]
            + [builder.where(other < value, 1, 0) for other in values[index + 1 :]]
        )
        for index, value in enumerate(values)
    ]
    pairs = [*zip(ranks, values, strict=True)]
    return [
        builder.add_all([builder.where(rank.equals(index), value, 0) for rank, value in pairs])
        for index in range(len(values))
    ]


def _select_columns(
    builder: ExpressionBuilder, predictor: Predictor, values: list[Expression]
) -> dict[str, Expression]:
    """Return the columns of `Outputs`, given the linked scores."""
    output = predictor.ensemble.output
    if output.distribution is not None:
        columns = _create_distribution_columns(builder, output.distribution, values)
        return {name: columns[name] for name in predictor.outputs.columns}
    if (threshold := output.threshold) is not None:
        values = [builder.where(value <= threshold, 0.0, 1.0) for value in values]
    elif output.is_cumulative:
        values = [*accumulate(values)]
    if output.classes is not None and len(values) == 1:
        values = [1 - values[0] if output.has_probabilities else builder.convert_operand(0), values[0]]

    def select_column(column: Output) -> Expression:
        if column.classes is not None:
            return _select_class(builder, column.classes, values)
        return values[column.column or 0]

    return {name: select_column(column) for name, column in predictor.outputs.columns.items()}


def _create_distribution_columns(
    builder: ExpressionBuilder, distribution: Distribution, values: list[Expression]
) -> dict[str, Expression]:
    prediction = values[0]
    if distribution.family == "cox":
        prediction = builder.evaluate_steps(prediction, *distribution.median_steps)
    elif distribution.family == "lognormal":
        prediction = builder.apply("exp", prediction + values[1] * values[1] / 2)
    parameters = dict(zip(FAMILY_LAYOUTS[distribution.family].names or (), values, strict=False))
    return {"prediction": prediction, "df": builder.convert_operand(distribution.shape or 0), **parameters}


def _select_class(builder: ExpressionBuilder, classes: np.ndarray, scores: list[Expression]) -> Expression:
    """Return the first class with the highest score."""
    maximum = builder.apply("maximum", *scores)
    marks = [builder.where(score.equals(maximum), index, 0) for index, score in enumerate(scores[::-1])]
    return builder.take(_convert_classes(classes)[::-1], builder.apply("maximum", *marks))


def _convert_classes(classes: np.ndarray) -> np.ndarray:
    """Return the classes as numbers, booleans, str objects, days or microseconds."""
    if classes.dtype.kind in "biuf" or classes.dtype == "M8[D]":
        return classes
    if (
        classes.dtype.kind in "Mm"
        and ((converted := classes.astype(f"{classes.dtype.kind}8[us]")) == classes).all()
    ):
        return converted
    labels = classes.tolist()
    if all(isinstance(label, str) for label in labels):
        return np.array(labels, object)
    if classes.dtype == object and (numbers := np.array(labels)).dtype.kind in "biuf":
        return numbers
    raise ExportError(f"classes such as {classes[0]!r} cannot be exported; cast y to String before fitting")
