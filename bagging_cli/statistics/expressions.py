"""The tree of a statistic, and its evaluation on arrays. NaN stands for a missing value."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np


class ColumnNumbers(NamedTuple):
    """The cells of a column, as numbers."""

    column_index: int


class TextMatch(NamedTuple):
    """Whether the cells of a column equal `text`. An empty `text` matches the missing cells."""

    column_index: int
    text: str


class ColumnMatch(NamedTuple):
    """Whether the cells of two columns are equal, as numbers or else as text."""

    column_index: int
    other_index: int


class Operation(NamedTuple):
    """An elementwise operation. `name` is a key of OPERATIONS."""

    name: str
    operands: tuple[Node, ...]


class AggregateCall(NamedTuple):
    """A call of the aggregate function `name` on row expressions, followed by `constants`."""

    name: str
    operands: tuple[Node, ...]
    constants: tuple[float, ...] = ()


type CellNode = ColumnNumbers | TextMatch | ColumnMatch
type Node = float | CellNode | Operation | AggregateCall
type Operations = frozendict[str, Callable[..., Any]]


def _propagate_missing(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda x, y: np.where(np.isnan(x) | np.isnan(y), np.nan, function(x, y))


def _combine_conditions(*operands: Any, dominant_value: bool) -> Any:
    """Return the three-valued `or` if `dominant_value` is True, and the `and` otherwise."""

    def combine_pair(x: Any, y: Any) -> Any:
        is_decided = (np.abs(np.sign(x)) == dominant_value) | (np.abs(np.sign(y)) == dominant_value)
        other_values = np.where(np.isnan(x) | np.isnan(y), np.nan, not dominant_value)
        return np.where(is_decided, dominant_value, other_values)

    return reduce(combine_pair, operands)


# The keys of operators are the names of their classes in `ast`.
CONDITIONS: Operations = frozendict(
    Eq=_propagate_missing(np.equal),
    NotEq=_propagate_missing(np.not_equal),
    Lt=_propagate_missing(np.less),
    LtE=_propagate_missing(np.less_equal),
    Gt=_propagate_missing(np.greater),
    GtE=_propagate_missing(np.greater_equal),
    Not=lambda x: 1 - np.abs(np.sign(x)),
    And=lambda *operands: _combine_conditions(*operands, dominant_value=False),
    Or=lambda *operands: _combine_conditions(*operands, dominant_value=True),
)
OPERATIONS: Operations = CONDITIONS | frozendict(
    Add=np.add,
    Sub=np.subtract,
    Mult=np.multiply,
    Div=np.divide,
    Pow=_propagate_missing(np.power),
    UAdd=np.positive,
    USub=np.negative,
    abs=np.abs,
    is_present=lambda x: np.isfinite(x) * 1.0,
    is_true=lambda x: np.equal(x, 1) * 1.0,
)


def evaluate_node(
    node: Node, evaluate_leaf: Callable[[Any], Any], operations: Operations = OPERATIONS
) -> Any:
    """Evaluate the operations of `node`, and call `evaluate_leaf` for its cells or aggregates."""
    if not isinstance(node, Operation):
        return node if isinstance(node, float) else evaluate_leaf(node)
    operands = [evaluate_node(operand, evaluate_leaf, operations) for operand in node.operands]
    with np.errstate(all="ignore"):
        return operations[node.name](*operands)


def iter_nodes(node: Node) -> Iterator[Node]:
    """Yield `node` and all of its descendants."""
    yield node
    for operand in getattr(node, "operands", ()):
        yield from iter_nodes(operand)


def find_column_indices(root: Node) -> set[int]:
    """Return the indices of the columns that `root` reads."""
    matches = (node for node in iter_nodes(root) if isinstance(node, TextMatch))
    return find_measured_indices(root) | {node.column_index for node in matches}


def find_measured_indices(root: Node) -> set[int]:
    """Return the indices of the columns that `root` does not merely test for missing cells."""
    nodes = (node for node in iter_nodes(root) if isinstance(node, ColumnNumbers | ColumnMatch))
    return find_text_indices(root).union(*nodes)


def find_text_indices(root: Node) -> set[int]:
    """Return the indices of the columns that `root` compares with a text."""
    return {n.column_index for n in iter_nodes(root) if isinstance(n, TextMatch) and n.text}


def is_condition(node: Node) -> bool:
    """Return whether the values of `node` are truth values."""
    is_comparison = isinstance(node, Operation) and node.name in CONDITIONS
    return is_comparison or isinstance(node, TextMatch | ColumnMatch)
