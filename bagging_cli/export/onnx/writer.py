"""Translate each node of a graph to ONNX operators."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial, reduce
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from bagging_cli.arrays import FloatArray
from bagging_cli.dataset.columns.encoder import Column
from bagging_cli.export import graph
from bagging_cli.export.limits import validate_size, validate_term_count
from bagging_cli.export.onnx.ordering import build_rank_patterns
from bagging_cli.export.onnx.trees import MISSING_CODE, UNSEEN_CODE, partition_trees
from bagging_cli.version import __version__

ML_DOMAIN = "ai.onnx.ml"
# The earliest versions that have TreeEnsemble and the string operators.
IR_VERSION, OPSET_VERSIONS = 10, frozendict({"": 21, ML_DOMAIN: 5})
MAX_TERM_COUNT = 50_000_000  # A split takes about 35 bytes, and a protobuf message at most 2 GiB.
ML_OPERATORS = ("LabelEncoder", "TreeEnsemble")
UFUNC_OPERATORS: Mapping[np.ufunc, str] = frozendict(
    {
        np.add: "Add",
        np.subtract: "Sub",
        np.multiply: "Mul",
        np.divide: "Div",
        np.minimum: "Min",
        np.maximum: "Max",
        np.absolute: "Abs",
        np.floor: "Floor",
        np.sqrt: "Sqrt",
        np.exp: "Exp",
        np.isnan: "IsNaN",
        np.equal: "Equal",
        np.less: "Less",
        np.less_equal: "LessOrEqual",
        np.greater: "Greater",
        np.greater_equal: "GreaterOrEqual",
    }
)


def serialize_onnx(
    model_graph: graph.Graph, output_names: Sequence[str], metadata: dict[str, str]
) -> bytes:
    """Return `model_graph` as an ONNX file, whose outputs have `output_names`."""
    nodes = model_graph.list_nodes()
    validate_term_count("ONNX", nodes, MAX_TERM_COUNT)
    model = helper.make_model(
        helper.make_graph([], "bagging", [], []),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(*opset) for opset in OPSET_VERSIONS.items()],
        producer_name="bagging",
        producer_version=__version__,
    )
    helper.set_model_props(model, metadata)
    writer = _GraphWriter(model.graph, model_graph.inputs)
    for node in nodes:
        writer.add_node(node)
    writer.add_outputs(model_graph, output_names)
    byte_count = sum(part.ByteSize() for part in (*model.graph.node, *model.graph.initializer))
    validate_size("ONNX", "bytes", byte_count, onnx.checker.MAXIMUM_PROTOBUF)
    return model.SerializeToString()


class _GraphWriter:
    """Appends operators to `proto`. A text tensor has shape (row_count,), unlike a numeric one."""

    def __init__(self, proto: onnx.GraphProto, inputs: Sequence[Column]) -> None:
        self._proto, self._tensor_names = proto, dict[graph.Node, str]()
        for column in inputs:
            element_type = TensorProto.STRING if column.levels else TensorProto.DOUBLE
            proto.input.append(helper.make_tensor_value_info(column.name, element_type, ["rows"]))
        input_names = {column.name for column in inputs}
        self._free_names = (name for i in count() if (name := f"t{i}") not in input_names)
        self._get_tree_inputs = cache(self._append_integer_codes)

    def add_node(self, node: graph.Node) -> None:
        operand_names = [self._tensor_names[operand] for operand in node.operands]
        self._tensor_names[node] = self._translate_node(node, *operand_names)

    def add_outputs(self, model_graph: graph.Graph, output_names: Sequence[str]) -> None:
        prediction = self._flatten_column(self._tensor_names[model_graph.prediction])
        if model_graph.probabilities is None:
            self._add_output(output_names[0], prediction, TensorProto.DOUBLE)
            return
        labels, probabilities = model_graph.labels, self._tensor_names[model_graph.probabilities]
        prediction = self._gather_rows(self._add_constant(labels, object), prediction)
        self._add_output(output_names[0], prediction, TensorProto.STRING)
        self._add_output(output_names[1], probabilities, TensorProto.DOUBLE, len(labels))

    def _translate_node(self, node: graph.Node, *operands: str) -> str:
        """Append the operators of `node`, and return the name of its tensor."""
        match node.operation:
            case np.ufunc() as ufunc:
                return self._apply_operator(UFUNC_OPERATORS[ufunc], node.operands)
            case graph.Input(column) if column.levels:
                return self._trim_text(column.name)
            case graph.Input(column):
                return self._make_column(column.name)
            case graph.Constant(values):
                return self._add_constant(values)
            case graph.Where():
                return self._add_operator("Where", *operands)
            case graph.Sum():
                return self._add_terms(operands)
            case graph.Stack():
                return self._add_operator("Concat", *operands, axis=1)
            case graph.Select(column_indices):
                indices = self._add_constant(column_indices, np.int64)
                return self._add_operator("Gather", *operands, indices, axis=1)
            case graph.Take(table):
                return self._gather_rows(self._add_constant(table), self._flatten_column(*operands))
            case graph.MatMul(weights):
                return self._add_operator("MatMul", *operands, self._add_constant(weights))
            case graph.SumTrees() as operation:
                inputs = self._get_tree_inputs(operands[0])
                return self._add_terms(
                    self._add_operator("TreeEnsemble", inputs, **attributes)
                    for attributes in partition_trees(operation, node.operands[0].width, node.width)
                )
            case graph.Lowercase():
                return self._convert_to_lowercase(operands[0])
            case graph.MapText(mapping, default):
                return self._make_column(self._map_text(operands[0], mapping, default))
            case graph.RankText(keys):
                return self._make_column(self._rank_text(operands[0], keys))
            case graph.ParseDecimal(pattern=pattern):
                text = self._select_matches(operands[0], pattern, operands[0], "NaN", object)
                return self._make_column(self._add_operator("Cast", text, to=TensorProto.DOUBLE))

    def _apply_operator(self, operator: str, operands: Sequence[graph.Node]) -> str:
        """Append an elementwise `operator`.

        ONNX Runtime deletes an operation whose constant is 0 or 1 in single precision, unless the
        constant adds an axis.
        """
        names = [self._tensor_names[operand] for operand in operands]
        for i, operand in enumerate(operands):
            match operand.operation:
                case graph.Constant(values) if _is_rounded_to_identity(values):
                    names[i] = self._add_constant([[values]])
                    result = self._add_operator(operator, *names)
                    return self._add_operator("Squeeze", result, self._add_constant([0], np.int64))
        return self._add_operator(operator, *names)

    def _append_integer_codes(self, values: str) -> str:
        """Return `values`, followed by the copy that `partition_trees` describes."""
        is_integer = self._add_operator("Equal", self._add_operator("Floor", values), values)
        codes = self._add_operator("Where", is_integer, values, self._add_constant(UNSEEN_CODE))
        is_missing = self._add_operator("IsNaN", values)
        codes = self._add_operator("Where", is_missing, self._add_constant(MISSING_CODE), codes)
        return self._add_operator("Concat", values, codes, axis=1)

    def _convert_to_lowercase(self, text: str) -> str:
        """StringNormalizer rejects an empty batch, and many systems lack its default locale."""
        text = self._add_operator("Concat", text, self._add_constant([""], object), axis=0)
        text = self._add_operator("StringNormalizer", text, case_change_action="LOWER", locale="C")
        bounds = (self._add_constant([index], np.int64) for index in (0, -1))
        return self._add_operator("Slice", text, *bounds)

    def _trim_text(self, text: str) -> str:
        """Split `text` at no space, which trims it. A batch of blanks yields no column at all."""
        parts, part_counts = next(self._free_names), next(self._free_names)
        split = helper.make_node("StringSplit", [text], [parts, part_counts], maxsplit=0)
        self._proto.node.append(split)
        parts = self._add_operator("Concat", parts, self._make_column(text), axis=1)
        first_part = self._add_operator("Gather", parts, self._add_constant(0, np.int64), axis=1)
        is_blank = self._add_operator("Equal", part_counts, self._add_constant(0, np.int64))
        return self._add_operator("Where", is_blank, self._add_constant("", object), first_part)

    def _map_text(self, text: str, mapping: Mapping[str, float], default: float) -> str:
        indices = self._add_operator(
            "LabelEncoder",
            text,
            keys_strings=list(mapping),
            values_int64s=list(range(len(mapping))),
            default_int64=len(mapping),
        )
        return self._add_operator(
            "Gather", self._add_constant([*mapping.values(), default]), indices
        )

    def _rank_text(self, text: str, keys: Sequence[str]) -> str:
        return self._add_terms(
            self._select_matches(text, pattern, self._add_constant(weight), 0)
            for pattern, weight in build_rank_patterns(keys)
        )

    def _add_terms(self, terms: Iterable[str]) -> str:
        return reduce(partial(self._add_operator, "Add"), terms)

    def _select_matches(
        self, text: str, pattern: str, match_value: str, default: ArrayLike, dtype: type = float
    ) -> str:
        is_match = self._add_operator("RegexFullMatch", text, pattern=pattern)
        return self._add_operator(
            "Where", is_match, match_value, self._add_constant(default, dtype)
        )

    def _gather_rows(self, table: str, indices: str) -> str:
        indices = self._add_operator("Cast", indices, to=TensorProto.INT64)
        return self._add_operator("Gather", table, indices)

    def _make_column(self, vector: str) -> str:
        return self._add_operator("Unsqueeze", vector, self._add_constant([1], np.int64))

    def _flatten_column(self, column: str) -> str:
        return self._add_operator("Squeeze", column, self._add_constant([1], np.int64))

    def _add_operator(self, operator: str, *operands: str, **attributes: Any) -> str:
        name, domain = next(self._free_names), ML_DOMAIN if operator in ML_OPERATORS else ""
        node = helper.make_node(operator, operands, [name], domain=domain, **attributes)
        self._proto.node.append(node)
        return name

    def _add_constant(self, values: ArrayLike, dtype: type = float) -> str:
        name = next(self._free_names)
        self._proto.initializer.append(numpy_helper.from_array(np.array(values, dtype), name))
        return name

    def _add_output(self, name: str, tensor: str, element_type: int, *widths: int) -> None:
        self._proto.node.append(helper.make_node("Identity", [tensor], [name]))
        value_info = helper.make_tensor_value_info(name, element_type, ["rows", *widths])
        self._proto.output.append(value_info)


def _is_rounded_to_identity(values: FloatArray) -> bool:
    """Return whether `values` is one number that differs from 0 or 1 only in double precision."""
    value = values[0]
    return len(values) == 1 and 0 < abs(value) < 2 and value != 1 and np.float32(value) in (0, 1)
