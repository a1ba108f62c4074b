"""A computation graph whose nodes have shape (row_count, width), and support NumPy's ufuncs.

A node of width 1 broadcasts, and so does a constant. A missing number is NaN in ONNX and NULL in
SQL. Arithmetic propagates it, and no comparison with it is true. It must not reach `np.minimum` or
`np.maximum` unless the result is discarded, since engines disagree on that result.
"""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Protocol, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike

from bagging_cli.arrays import FloatArray
from bagging_cli.dataset.columns.encoder import Column
from bagging_cli.learners.tree.nodes import TreeView

FLOAT_MAX = sys.float_info.max
MAX_SERIES_ARGUMENT = 1e-5  # Here both formulas of `_compute_expm1` have an error of about 1e-11.


@dataclass(frozen=True)
class Input:
    """A number, the seconds of a timestamp, or a category's text without surrounding spaces."""

    column: Column


@dataclass(frozen=True)
class Constant:
    values: FloatArray  # (width,)


class Where:
    """The second operand where the first is true, and the third elsewhere."""


class Sum:
    """The sum of the operands, from left to right."""


class Stack:
    """The columns of all operands, none of which is a constant."""


@dataclass(frozen=True)
class Select:
    column_indices: list[int]


@dataclass(frozen=True)
class Take:
    """The row of `table` whose index is the operand, which must be in range."""

    table: FloatArray  # (entry_count, width), finite


@dataclass(frozen=True)
class MatMul:
    weights: FloatArray  # (operand width, width)


@dataclass(frozen=True)
class SumTrees:
    """The sums of the leaf values of `trees`. Tree i adds to column `i % width`."""

    trees: TreeView
    leaves: FloatArray


class Lowercase:
    """The operand in lowercase. An engine may convert only ASCII letters."""


@dataclass(frozen=True)
class MapText:
    """The value of the operand in `mapping`, or `default`."""

    mapping: Mapping[str, float]
    default: float


@dataclass(frozen=True)
class RankText:
    """The number of the sorted `keys` that are at most the operand, in code point order."""

    keys: list[str]


class ParseDecimal:
    """The number in the operand if it matches `pattern`, and otherwise a missing value."""

    pattern = "[-+]?[0-9]+([.][0-9]+)?"


type TextOperation = Lowercase | MapText | RankText | ParseDecimal
type Operation = (
    np.ufunc
    | Input
    | Constant
    | Where
    | Sum
    | Stack
    | Select
    | Take
    | MatMul
    | SumTrees
    | TextOperation
)


class Node(NDArrayOperatorsMixin):
    """The result of `operation` on `operands`. The default `width` is their broadcast width."""

    _indices = count()

    def __init__(self, operation: Operation, *operands: Node | ArrayLike, width: int = 0) -> None:
        self.operation = operation
        self.operands: list[Node] = list(map(_to_node, operands))
        self.width: int = width or max(operand.width for operand in self.operands)
        self.index = next(self._indices)

    def __hash__(self) -> int:
        return self.index

    def __array_ufunc__(self, ufunc: np.ufunc, _method: Any, *operands: Any, **_: Any) -> Node:
        return _compute_expm1(self) if ufunc is np.expm1 else Node(ufunc, *operands)

    def __matmul__(self, weights: FloatArray) -> Node:
        return Node(MatMul(weights), self, width=weights.shape[1])

    def clip(self, minimum: ArrayLike, maximum: ArrayLike) -> Node:
        return Node(np.minimum, Node(np.maximum, self, minimum), maximum)

    def select_columns(self, column_indices: Iterable[int]) -> Node:
        indices = list(map(int, column_indices))
        return Node(Select(indices), self, width=len(indices))

    def list_columns(self) -> list[Node]:
        return [self.select_columns([i]) for i in range(self.width)]


@dataclass(frozen=True)
class Graph:
    """The `prediction`, which is a number or an index into `labels`, and the `probabilities`."""

    inputs: list[Column]
    prediction: Node
    probabilities: Node | None
    labels: list[str]

    @property
    def outputs(self) -> list[Node]:
        return [self.prediction, self.probabilities] if self.probabilities else [self.prediction]

    def list_nodes(self) -> list[Node]:
        """Return the nodes that the outputs depend on, each after its operands."""
        return list_dependencies(self.outputs)


class Vertex(Protocol):
    """A vertex of a directed acyclic graph, whose `index` exceeds those of its `operands`."""

    index: int
    operands: list[Self]


def list_dependencies[V: Vertex](outputs: Iterable[V]) -> list[V]:
    """Return `outputs` and their transitive operands, in the order of their creation."""
    pending_vertices, vertex_by_index = list(outputs), {}
    while pending_vertices:
        if (vertex := pending_vertices.pop()).index not in vertex_by_index:
            vertex_by_index[vertex.index] = vertex
            pending_vertices += vertex.operands
    return [vertex_by_index[index] for index in sorted(vertex_by_index)]


def _to_node(value: Node | ArrayLike) -> Node:
    if isinstance(value, Node):
        return value
    values = np.array(value, float, ndmin=1)
    return Node(Constant(values), width=len(values))


def where(condition: Node, true_value: Node | ArrayLike, false_value: Node | ArrayLike) -> Node:
    return Node(Where(), condition, true_value, false_value)


def stack_columns(nodes: Sequence[Node]) -> Node:
    if len(nodes) == 1:
        return nodes[0]
    return Node(Stack(), *nodes, width=sum(node.width for node in nodes))


def take_rows(table: ArrayLike, index: Node) -> Node:
    """Return the row of `table` at `index`. A one-dimensional `table` has rows of width 1."""
    values = np.array(table, float)
    values = values.reshape(len(values), -1)
    return Node(Take(values), index, width=values.shape[1])


def sum_nodes(nodes: Iterable[Node]) -> Node:
    """Add `nodes` from left to right, which rounds like `predict` and so preserves its ties."""
    return Node(Sum(), *nodes)


def reduce_columns(ufunc: np.ufunc, node: Node) -> Node:
    """Return the minimum or maximum of each row, for a `ufunc` of `np.minimum` or `np.maximum`."""
    while node.width > 1:
        half_width = (node.width + 1) // 2
        halves = range(half_width), range(node.width - half_width, node.width)
        node = Node(ufunc, *map(node.select_columns, halves))
    return node


def rank_number(keys: ArrayLike, value: Node) -> Node:
    """Return the number of the sorted `keys` that are at most `value`, by binary search."""
    key_count = np.size(keys)
    step = 1 << max(key_count.bit_length() - 1, 0)
    padded_keys = np.append(keys, [FLOAT_MAX] * (2 * step - key_count))
    rank = where(value >= padded_keys[step - 1], 1, 0)
    while step := step // 2:
        pivot = take_rows(padded_keys[step - 1 :: 2 * step], rank)
        rank = 2 * rank + where(value >= pivot, 1, 0)
    return Node(np.minimum, rank, key_count)


def replace_infinities(value: Node, replacement: Node | float = np.nan) -> Node:
    """Return `value` where it is finite. In SQL this also converts NaN to a missing value."""
    return where(abs(value) < np.inf, value, replacement)


def _compute_expm1(x: Node) -> Node:
    return where(abs(x) < MAX_SERIES_ARGUMENT, x * (1 + x / 2), Node(np.exp, x) - 1)
