"""Parse the text of a statistic with `ast` against a whitelist. The text is never evaluated."""

import ast
import re
import warnings
from keyword import iskeyword

from bagging_cli.errors import OptionValueError, quote_text
from bagging_cli.io.header import Header
from bagging_cli.options.references import STRING_LITERAL
from bagging_cli.statistics.aggregates import AGGREGATES
from bagging_cli.statistics.expressions import (
    OPERATIONS,
    AggregateCall,
    ColumnMatch,
    ColumnNumbers,
    Node,
    Operation,
    TextMatch,
    find_column_indices,
    is_condition,
    iter_nodes,
)

NAME_PATTERN = re.compile(r"\s*(\w+)\s*=(?!=)(.*)", re.DOTALL)
COUNT_ALL_PATTERN = r"(?i:\bcount)\(\s*\*\s*\)"
OPERATOR_WORDS = ("and", "or", "not", "in")
MAX_DEPTH = 100  # keeps the recursion over a tree within Python's limit
MAX_NODE_COUNT = 10_000  # `in` and chained comparisons copy an operand, at each level of nesting
SYNTAX_REQUIREMENT = (
    "an expression such as 'sum(a) / sum(b)' or 'mean(a == 1)', made of columns, numbers, "
    "+ - * / **, comparisons, and, or, not and in"
)


def split_name(text: str) -> tuple[str, str]:
    """Split NAME=EXPRESSION. An expression without a name is its own name."""
    match = NAME_PATTERN.fullmatch(text)
    return (match[1], match[2].strip()) if match else (text.strip(), text.strip())


def parse_expression(text: str, header: Header) -> Node:
    """Return the tree of `text`. Raise BaggingError if it is invalid or names an absent column."""
    return _Parser(text, header).parse_statistic()


class _Parser:
    def __init__(self, text: str, header: Header) -> None:
        self._text, self._header = text, header
        self._column_names: dict[str, str] = {}  # by placeholder
        self._is_in_aggregate, self._depth, self._node_count = False, 0, 0

    def parse_statistic(self) -> Node:
        try:
            with warnings.catch_warnings(action="ignore"):  # such as for an invalid escape
                tree = ast.parse(self._substitute_columns().strip(), mode="eval")
        except SyntaxError, ValueError, RecursionError, MemoryError:
            raise self._make_error(SYNTAX_REQUIREMENT) from None
        node = self._convert_node(tree.body)
        if not any(isinstance(child, AggregateCall) for child in iter_nodes(node)):
            raise self._make_error("an expression with an aggregate, such as 'mean(price)'")
        return node

    def _make_error(self, requirement: str) -> OptionValueError:
        return OptionValueError("stat", self._text, requirement)

    def _substitute_columns(self) -> str:
        """Replace the column names that are not Python identifiers with placeholders.

        Such a name is in backticks, or is bare and has a letter. The longest bare name matches.
        """
        text = self._text
        bare_names = [name for name in self._header.names if _needs_placeholder(name, text)]
        alternatives = "|".join(map(re.escape, sorted(bare_names, key=len, reverse=True)))
        bare_pattern = rf"(?<!\w)((?i:{alternatives or '(?!)'}))(?!\w|\s*\()"

        def substitute_match(match: re.Match[str]) -> str:
            if not (name := match[1] or match[2]):
                return "count()" if match[3] else match[0]
            placeholder = f"__column_{len(self._column_names)}__"
            self._column_names[placeholder] = name
            return f" {placeholder} "

        pattern = f"`([^`]+)`|{bare_pattern}|({COUNT_ALL_PATTERN})|{STRING_LITERAL}"
        return re.sub(pattern, substitute_match, text)

    def _convert_node(self, node: ast.expr) -> Node:
        self._depth, self._node_count = self._depth + 1, self._node_count + 1
        if self._node_count > MAX_NODE_COUNT:
            raise self._make_error(f"an expression of at most {MAX_NODE_COUNT:,} terms")
        if self._depth > MAX_DEPTH:
            raise self._make_error(f"an expression that is nested at most {MAX_DEPTH} levels deep")
        result = self._convert_by_type(node)
        self._depth -= 1
        return result

    def _convert_by_type(self, node: ast.expr) -> Node:
        match node:
            case ast.Constant(int() | float() as number) if abs(number) < 2**1023:
                return float(number)
            case ast.Name(name) | ast.Constant(str() as name):
                return ColumnNumbers(self._find_column(name))
            case ast.UnaryOp(operator, operand):
                return self._convert_operation(type(operator).__name__, operand)
            case ast.BinOp(left, operator, right):
                return self._convert_operation(type(operator).__name__, left, right)
            case ast.BoolOp(operator, operands):
                return self._convert_operation(type(operator).__name__, *operands)
            case ast.Compare(left, operators, operands):
                tests = tuple(map(self._convert_comparison, [left, *operands], operators, operands))
                return tests[0] if len(tests) == 1 else Operation("And", tests)
            case ast.Call(ast.Name("abs"), [operand], []):
                return self._convert_operation("abs", operand)
            case ast.Call(ast.Name(name), arguments, []):
                return self._convert_aggregate(name.lower(), arguments)
        raise self._make_error(SYNTAX_REQUIREMENT)

    def _convert_operation(self, name: str, *operands: ast.expr) -> Operation:
        if name not in OPERATIONS:
            raise self._make_error(SYNTAX_REQUIREMENT)
        return Operation(name, tuple(map(self._convert_node, operands)))

    def _find_column(self, name: str) -> int:
        name = self._column_names.get(name, name)
        if not self._is_in_aggregate:
            raise self._make_error(f"an expression with {quote_text(name)} inside an aggregate")
        return self._header.require_column(name, "`stat`")

    def _convert_comparison(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Node:
        """Convert one comparison. A string is text if it is tested for equality with a column."""
        match left, operator, right:
            case _, ast.NotEq() | ast.NotIn(), _:
                opposite = ast.Eq() if isinstance(operator, ast.NotEq) else ast.In()
                return Operation("Not", (self._convert_comparison(left, opposite, right),))
            case _, ast.In(), ast.Tuple(items) | ast.List(items) | ast.Set(items) if items:
                tests = (self._convert_comparison(left, ast.Eq(), item) for item in items)
                return Operation("Or", tuple(tests))
            case ast.Name(name) | ast.Constant(str() as name), ast.Eq(), ast.Constant(
                str() as text
            ):
                return TextMatch(self._find_column(name), text.strip())
            case ast.Constant(str() as text), ast.Eq(), ast.Name(name):
                return TextMatch(self._find_column(name), text.strip())
            case ast.Name(name), ast.Eq(), ast.Name(other_name):
                return ColumnMatch(self._find_column(name), self._find_column(other_name))
        return self._convert_operation(type(operator).__name__, left, right)

    def _convert_aggregate(self, name: str, arguments: list[ast.expr]) -> AggregateCall:
        if name not in AGGREGATES:
            raise self._make_error(
                f"an expression of the functions {', '.join(AGGREGATES)} and abs"
            )
        if self._is_in_aggregate:
            raise self._make_error("an expression without an aggregate inside another")
        self._is_in_aggregate = True
        nodes = tuple(map(self._convert_node, arguments))
        self._is_in_aggregate = False
        match name, nodes:
            case "count", ():
                return AggregateCall(name, (1.0,))
            case "count", (ColumnNumbers(column_index),):  # the cells need not be numbers
                return AggregateCall(name, (Operation("Not", (TextMatch(column_index, ""),)),))
            case "count", (node,) if find_column_indices(node):
                indicator_name = "is_true" if is_condition(node) else "is_present"
                return AggregateCall(name, (Operation(indicator_name, (node,)),))
        return self._build_call(name, nodes)

    def _build_call(self, name: str, nodes: tuple[Node, ...]) -> AggregateCall:
        """Match the argument `nodes` with the signature of the aggregate function `name`."""
        signature = AGGREGATES[name].signature
        parameters = signature.split(", ")
        if len(nodes) != len(parameters):
            raise self._make_error(f"a call of the form {name}({signature})")
        for parameter, node in zip(parameters, nodes, strict=True):
            is_valid, requirement = _validate_argument(parameter, node)
            if not is_valid:
                raise self._make_error(f"{name}({signature}), where {parameter} is {requirement}")
        operands = tuple(node for node in nodes if not isinstance(node, float))
        return AggregateCall(name, operands, tuple(n for n in nodes if isinstance(n, float)))


def _validate_argument(parameter: str, node: Node) -> tuple[bool, str]:
    """Return whether `node` is valid for `parameter`, and a description of the valid arguments."""
    match parameter:
        case "probability":
            return isinstance(node, float) and node <= 1, "a number in [0, 1]"
        case "fraction":
            return isinstance(node, float) and node < 0.5, "a number in [0, 0.5)"
    return bool(find_column_indices(node)), "made of columns (put a numeric name in backticks)"


def _needs_placeholder(column_name: str, text: str) -> bool:
    """Return whether `column_name` may be bare in `text`, but would not parse as an identifier."""
    if column_name.lower() not in text.lower() or column_name.lower() in OPERATOR_WORDS:
        return False
    is_identifier = column_name.isidentifier() and not iskeyword(column_name)
    return not is_identifier and any(map(str.isalpha, column_name))
