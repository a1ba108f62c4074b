"""Scalar SQL expressions, which refer to their operands so that a shared one is computed once."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import batched, count
from string.templatelib import Template

MAX_CHAIN_LENGTH = 64  # Engines limit the depth of an expression, to which each operator adds 1.

type Sql = Expression | str  # A string is SQL text that refers to no column.


class Expression:
    """The concatenation of `parts`. An input refers to the source table, and to no operand."""

    _indices = count()

    def __init__(self, parts: Iterable[Sql], is_input: bool = False) -> None:
        self.parts, self.is_input = list(parts), is_input
        self.operands = [part for part in self.parts if isinstance(part, Expression)]
        self.index = next(self._indices)

    def format_text(self, column_names: Mapping[Expression, str]) -> str:
        """Return the SQL text, in which each operand is inlined unless it is in `column_names`."""
        return "".join(
            part
            if isinstance(part, str)
            else column_names.get(part) or part.format_text(column_names)
            for part in self.parts
        )


def compose_sql(template: Template) -> Expression:
    """Return the expression of `template`, whose interpolated values are `Sql`."""
    return Expression(item if isinstance(item, str) else item.value for item in template)


def join_terms(operator: str, terms: Sequence[Sequence[Sql]]) -> list[Sql]:
    """Return the parts of `terms`, joined by the associative `operator`, in nested parentheses."""
    if len(terms) > MAX_CHAIN_LENGTH:
        batches = batched(terms, MAX_CHAIN_LENGTH, strict=False)
        return join_terms(operator, [join_terms(operator, batch) for batch in batches])
    separated_parts = [*(operator, *term) for term in terms]
    return ["(", *separated_parts[1:], ")"]


def sum_in_order(total: Sql, *terms: Sql) -> Sql:
    """Return the sum of `total` and `terms`, added from left to right."""
    for batch in batched(terms, MAX_CHAIN_LENGTH - 1, strict=False):
        total = Expression(join_terms(" + ", [[term] for term in (total, *batch)]))
    return total
