"""Renders an expression graph as an ONNX model. Every tensor has the shape [n, 1], or is a scalar."""

from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from arrowgbm.export.graph import ModelGraph
from arrowgbm.export.inputs import Input
from arrowgbm.export.scalar_trees import ScalarTrees
from arrowgbm.features.expression import ExportError, Expression

NULL_INTEGER = np.iinfo(np.int64).min  # NumPy's NaT
_OPSETS = {"": 21, "ai.onnx.ml": 5}
_IR_VERSION = 10
_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "ieee_multiply": "Mul",
    "ieee_divide": "Div",
    "floor": "Floor",
    "abs": "Abs",
    "exp": "Exp",
    "log": "Log",
    "maximum": "Max",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "equal": "Equal",
    "where": "Where",
    "nan_to_missing": "Identity",
}
_INPUT_TYPES = {
    "number": (TensorProto.DOUBLE, "A number. NaN is missing."),
    "integer": (TensorProto.INT64, "An integer. The lowest int64 is null."),
    "text": (TensorProto.STRING, "Text. {null_string!r} is null."),
    "microseconds": (TensorProto.INT64, "Microseconds. The lowest int64 is null."),
    "days": (TensorProto.INT64, "Days since 1970. The lowest int64 is null."),
}
_BRANCH_LEQ, _BRANCH_MEMBER = 0, 6


def render_model(model_graph: ModelGraph, null_string: str) -> onnx.ModelProto:
    graph = _GraphRenderer(model_graph, null_string).create_graph()
    opsets = [helper.make_opsetid(*item) for item in _OPSETS.items()]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="arrowgbm")
    helper.set_model_props(model, {"null_string": null_string})
    return model


class _GraphRenderer:
    def __init__(self, graph: ModelGraph, null_string: str) -> None:
        self._outputs, self._expressions, self._null_string = graph.outputs, graph.expressions, null_string
        self._inputs = {source.name: source for source in graph.inputs}
        if "" in self._inputs:
            raise ExportError(
                "an ONNX input needs a name, but a column is named ''; rename it before fitting"
            )
        reserved = {*self._inputs, *self._outputs}
        self._names = (name for index in count() if (name := f"v{index}") not in reserved)
        self._graph = helper.make_graph(
            [], "arrowgbm", [*map(self._describe_input, self._inputs.values())], []
        )

    def create_graph(self) -> onnx.GraphProto:
        tensors: dict[Expression, str] = {}
        for item in self._expressions:
            tensors[item] = self._render(item, [tensors[operand] for operand in item.operands])
        for name, item in self._outputs.items():
            self._graph.node.append(helper.make_node("Identity", [self._expand(tensors[item])], [name]))
            dtype = _convert_values(item.attribute).dtype if item.operation == "take" else np.dtype(float)
            output_type = helper.np_dtype_to_tensor_dtype(dtype)
            self._graph.output.append(helper.make_tensor_value_info(name, output_type, ["n", 1]))
        return self._graph

    def _describe_input(self, source: Input) -> onnx.ValueInfoProto:
        element_type, description = _INPUT_TYPES[source.kind]
        description = description.format(null_string=self._null_string)
        return helper.make_tensor_value_info(source.name, element_type, ["n", source.width or 1], description)

    def _add_node(self, operator: str, *operands: str | np.ndarray | float, **attributes: Any) -> str:
        inputs = [item if isinstance(item, str) else self._add_constant(item) for item in operands]
        domain = "ai.onnx.ml" if operator in ("LabelEncoder", "TreeEnsemble") else ""
        attributes = {
            key: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for key, value in attributes.items()
        }
        name = next(self._names)
        self._graph.node.append(helper.make_node(operator, inputs, [name], domain=domain, **attributes))
        return name

    def _add_constant(self, value: np.ndarray | float) -> str:
        name = next(self._names)
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _expand(self, tensor: str) -> str:
        """Return `tensor` with the shape [n, 1]. It is a scalar if it depends on no input."""
        n_rows = self._add_node("Shape", next(iter(self._inputs)), end=1)
        return self._add_node("Expand", tensor, self._add_node("Concat", n_rows, np.array([1]), axis=0))

    def _render(self, item: Expression, operands: list[str]) -> str:
        match item.operation:
            case "input":
                return self._render_input(item.attribute)
            case "constant":
                return self._add_constant(item.attribute)
            case "round_to_float32":
                rounded = self._add_node("Cast", *operands, to=TensorProto.FLOAT)
                return self._add_node("Cast", rounded, to=TensorProto.DOUBLE)
            case "parse_number":
                is_number = self._add_node("RegexFullMatch", *operands, pattern=item.attribute)
                text = self._add_node("Where", is_number, *operands, np.array("NaN", object))
                return self._add_node("Cast", text, to=TensorProto.DOUBLE)
            case "find":
                return self._render_find(operands[0], item.attribute)
            case "take":
                index = self._add_node("Cast", *operands, to=TensorProto.INT64)
                return self._add_node("Gather", _convert_values(item.attribute), index)
            case "sum_trees":
                features = self._add_node("Concat", *map(self._expand, operands), axis=1)
                return self._add_node("TreeEnsemble", features, **_describe_trees(item.attribute))
        return self._add_node(_OPERATORS[item.operation], *operands)

    def _render_input(self, source: Input) -> str:
        if source.width is not None:
            return self._add_node("Gather", source.name, np.array([source.element]), axis=1)
        if source.kind in ("number", "text"):
            return source.name
        if abs(source.offset) >= 2**63:
            raise ExportError(f"column {source.name!r} exceeds int64; cast it to Float64 before fitting")
        ticks = self._add_node("Sub", source.name, source.offset) if source.offset else source.name
        value = self._add_node("Cast", ticks, to=TensorProto.DOUBLE)
        if source.kind == "days":
            value = self._add_node("Mul", value, 86_400e6)
        return self._add_node("Where", self._add_node("Equal", source.name, NULL_INTEGER), np.nan, value)

    def _render_find(self, key: str, keys: np.ndarray) -> str:
        table = {"values_tensor": np.arange(1.0, len(keys) + 2), "default_tensor": np.zeros(1)}
        if keys.dtype != object:
            codes = self._add_node("LabelEncoder", key, keys_tensor=np.append(np.nan, keys), **table)
            return self._add_node("Where", self._add_node("IsNaN", key), 1.0, codes)
        if self._null_string in keys.tolist():
            raise ExportError(f"null_string={self._null_string!r} is one of the categories; pass another")
        return self._add_node("LabelEncoder", key, keys_strings=[self._null_string, *keys], **table)


def _convert_values(values: np.ndarray) -> np.ndarray:
    return values.astype(np.int64) if values.dtype.kind in "Mm" else values


def _describe_trees(trees: ScalarTrees) -> dict[str, Any]:
    """Return the attributes of a TreeEnsemble node, which numbers splits and leaves separately."""
    splits = np.flatnonzero(trees.is_split)
    left, right = splits + 1, trees.right[splits]
    leaves = np.setdiff1d(np.concatenate([left, right]), splits)
    index = np.zeros(len(trees.is_split), np.int64)
    index[splits], index[leaves] = np.arange(len(splits)), np.arange(len(leaves))
    is_categorical = trees.is_categorical[splits]
    members = [*(*trees.get_left_codes(node), np.nan) for node in splits[is_categorical].tolist()]
    return {
        "n_targets": 1,
        "tree_roots": index[trees.roots].tolist(),
        "nodes_featureids": trees.operand[splits].tolist(),
        "nodes_modes": np.where(is_categorical, _BRANCH_MEMBER, _BRANCH_LEQ).astype(np.uint8),
        "nodes_splits": trees.arrays.threshold[splits],
        "nodes_missing_value_tracks_true": trees.arrays.missing_left[splits].astype(int).tolist(),
        "nodes_truenodeids": index[left].tolist(),
        "nodes_trueleafs": (1 - trees.is_split[left]).tolist(),
        "nodes_falsenodeids": index[right].tolist(),
        "nodes_falseleafs": (1 - trees.is_split[right]).tolist(),
        "membership_values": np.array(members) if members else None,
        "leaf_targetids": [0] * len(leaves),
        "leaf_weights": trees.value[leaves],
    }
