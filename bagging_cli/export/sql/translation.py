"""Translate each node of a graph to one scalar SQL expression for each of its columns."""

from collections.abc import Callable, Mapping
from functools import cache
from itertools import chain

import numpy as np

from bagging_cli.arrays import FloatArray
from bagging_cli.dataset.columns.encoder import Column
from bagging_cli.export import graph
from bagging_cli.export.sql.dialect import SOURCE_ALIAS, Dialect, quote_identifier
from bagging_cli.export.sql.expression import Expression, Sql, compose_sql, sum_in_order
from bagging_cli.export.sql.text import translate_lookup
from bagging_cli.export.sql.trees import TreeTranslator, build_level_word

INFIX_OPERATORS: Mapping[np.ufunc, str] = frozendict(
    {
        np.add: "+",
        np.subtract: "-",
        np.multiply: "*",
        np.divide: "/",
        np.equal: "=",
        np.less: "<",
        np.less_equal: "<=",
        np.greater: ">",
        np.greater_equal: ">=",
    }
)
FUNCTION_NAMES: Mapping[np.ufunc, str] = frozendict(
    {np.absolute: "abs", np.floor: "floor", np.sqrt: "sqrt", np.exp: "exp"}
)


class Translator:
    """Holds the `columns` of each translated node."""

    def __init__(self, dialect: Dialect) -> None:
        self.columns, self._dialect = dict[graph.Node, list[Sql]](), dialect
        self._get_word = cache(build_level_word)

    def add_node(self, node: graph.Node) -> None:
        operands = [self.columns[operand] for operand in node.operands]
        self.columns[node] = self._translate_node(node, operands)

    def _translate_node(self, node: graph.Node, operands: list[list[Sql]]) -> list[Sql]:
        dialect, values = self._dialect, operands[0] if operands else []

        def map_columns(function: Callable[..., Sql]) -> list[Sql]:
            return list(map(function, *(x * (node.width // len(x)) for x in operands)))

        match node.operation:
            case np.ufunc() as ufunc:
                return map_columns(lambda *arguments: self._apply_ufunc(ufunc, *arguments))
            case graph.Input(column):
                return [Expression([self._read_column(column)], is_input=True)]
            case graph.Constant(constants):
                return list(map(dialect.format_number, constants.tolist()))
            case graph.Where():
                return map_columns(_select_value)
            case graph.Sum():
                return map_columns(sum_in_order)
            case graph.Stack():
                return list(chain.from_iterable(operands))
            case graph.Select(column_indices):
                return [values[i] for i in column_indices]
            case graph.Take(table):
                return [self._take_element(column, values[0]) for column in table.T]
            case graph.MatMul(weights):
                return dialect.multiply_matrix(values, weights)
            case graph.SumTrees() as trees:
                return TreeTranslator(trees, values, dialect, self._get_word).sum_trees(node.width)
            case graph.Lowercase():
                return [compose_sql(t"lower({values[0]})")]
            case graph.MapText() | graph.RankText() as lookup:
                return [translate_lookup(lookup, values[0], dialect)]
            case graph.ParseDecimal():
                number = compose_sql(t"CAST({values[0]} AS float8)")
                return [_select_value(dialect.match_decimal(values[0]), number, "NULL")]

    def _read_column(self, column: Column) -> str:
        # Unqualified, SQLite would read the name of an absent column as a string.
        reference, dialect = f"{SOURCE_ALIAS}.{quote_identifier(column.name)}", self._dialect
        readers = {"number": dialect.read_number, "date": dialect.read_seconds}
        return readers.get(column.type, dialect.read_text)(reference)

    def _apply_ufunc(self, ufunc: np.ufunc, left: Sql, right: Sql = "") -> Sql:
        if ufunc is np.isnan:
            return compose_sql(t"({left} IS NULL)")
        if ufunc in FUNCTION_NAMES:
            return compose_sql(t"{FUNCTION_NAMES[ufunc]}({left})")
        if ufunc in INFIX_OPERATORS:
            return compose_sql(t"({left} {INFIX_OPERATORS[ufunc]} {right})")
        dialect = self._dialect
        name = dialect.minimum_function if ufunc is np.minimum else dialect.maximum_function
        return compose_sql(t"{name}({left}, {right})")

    def _take_element(self, values: FloatArray, index: Sql) -> Sql:
        """Return `values[index]`. Most tables of class probabilities have one nonzero element."""
        format_number = self._dialect.format_number
        if np.count_nonzero(values) > 1:
            return self._dialect.take_element(values.tolist(), index)
        nonzero_index = np.abs(values).argmax()
        is_nonzero = compose_sql(t"{index} = {format_number(float(nonzero_index))}")
        return _select_value(is_nonzero, *map(format_number, [float(values[nonzero_index]), 0.0]))


def _select_value(condition: Sql, true_value: Sql, false_value: Sql) -> Sql:
    return compose_sql(t"CASE WHEN {condition} THEN {true_value} ELSE {false_value} END")
