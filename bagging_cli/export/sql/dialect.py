"""The interface to the syntax and the limits of a SQL engine."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple

from bagging_cli.arrays import FloatArray
from bagging_cli.errors import BaggingError, quote_text
from bagging_cli.export.graph import ParseDecimal
from bagging_cli.export.sql.expression import Expression, Sql, compose_sql, join_terms
from bagging_cli.io.header import deduplicate_names
from bagging_cli.literals import MISSING_TOKENS

SOURCE_ALIAS, ROW_ALIAS = "bagging_source", "bagging_row"
# An imported CSV file can leave these in a column of numbers.
MISSING_TEXT_LIST = ", ".join(f"'{token}'" for token in ("", *MISSING_TOKENS))


class Stage(NamedTuple):
    """A subquery. The first one reads the table, and each other one reads earlier stages."""

    name: str
    copied_names: list[str]  # the columns of earlier stages that are read after this one
    definitions: list[str]  # the select list items of its own columns


def quote_identifier(name: str) -> str:
    return _enclose_text(name, '"')


def _enclose_text(text: str, quote: str) -> str:
    if "\0" in text:
        raise BaggingError(f"SQL cannot contain the NUL character of {quote_text(text)}. Use ONNX.")
    return quote + text.replace(quote, 2 * quote) + quote


def add_exponent(digits: str) -> str:
    """Return `digits` with an exponent, without which a literal is an integer or a decimal."""
    return digits if "e" in digits else f"{digits}e0"


def format_select(*items: str) -> str:
    return "SELECT " + ",\n  ".join(items)


def format_with_clause(stages: Sequence[Stage], row: str, source: str, suffix: str = "") -> str:
    """Return a WITH clause of `stages`, each of which reads the previous one and ends in `suffix`.

    The first stage has the FROM clause `source`. All stages copy its value `row` as ROW_ALIAS.
    """
    subqueries, row_item = [], f"{row} AS {ROW_ALIAS}"
    for name, copied_names, definitions in stages:
        select = format_select(", ".join([row_item, *copied_names]), *definitions)
        subqueries.append(f"{name} AS ({select}\n{source}{suffix})")
        row_item, source = ROW_ALIAS, f"FROM {name}"
    return "WITH " + ",\n".join(subqueries)


class Dialect(ABC):
    """The SQL of one engine. The defaults are those that two of the engines share."""

    engine_name: ClassVar[str]
    max_term_count: ClassVar[int]  # docs/export.md has the memory that a query of this size needs
    max_column_count: ClassVar[int]  # of a stage
    minimum_function, maximum_function = "least", "greatest"

    def validate_names(self, column_names: Sequence[str]) -> None:
        """Raise BaggingError if the engine would read one column for two of `column_names`."""
        name_by_key: dict[str, str] = {}
        for name in column_names:
            if (other_name := name_by_key.setdefault(self.fold_name(name), name)) != name:
                names = f"the columns {quote_text(other_name)} and {quote_text(name)}"
                remedy = "Rename one and train again, or use an .onnx output."
                raise BaggingError(f"{self.engine_name} does not distinguish {names}. {remedy}")

    def name_outputs(self, names: Sequence[str], reserved_names: Iterable[str]) -> list[str]:
        """Return `names`, with a suffix on each that the engine would confuse with another."""
        keys = deduplicate_names([*map(self.fold_name, names)], map(self.fold_name, reserved_names))
        return [name + key[len(name) :] for name, key in zip(names, keys, strict=True)]

    def fold_name(self, name: str) -> str:
        """Return the key by which the engine compares the quoted identifier `name`."""
        return name.encode().lower().decode()

    def format_number(self, value: float) -> str:
        """Return a literal of exactly `value` with the type double, or NULL for NaN."""
        return "NULL::float8" if math.isnan(value) else f"'{value!r}'::float8"

    def format_string(self, text: str) -> str:
        return _enclose_text(text, "'")

    def wrap_literal(self, literal: str, operand: Sql) -> Sequence[Sql]:
        """Return the parts of `literal`, for use in a binary operation with `operand`."""
        return [literal]

    def read_number(self, column: str) -> str:
        return f"CAST({column} AS float8)"

    def read_seconds(self, column: str) -> str:
        return f"CAST(extract(epoch FROM {column}) AS float8)"

    @abstractmethod
    def read_text(self, column: str) -> str:
        """Return the trimmed text of `column` with binary collation, and '' for NULL."""

    def match_decimal(self, text: Sql) -> Sql:
        """Return the condition that `text` matches `ParseDecimal.pattern`."""
        return compose_sql(t"{text} ~ '^{ParseDecimal.pattern}$'")

    @abstractmethod
    def take_element(self, values: Sequence[float], index: Sql) -> Sql:
        """Return the element of the finite `values` at `index`, which starts at 0."""

    def multiply_matrix(self, values: Sequence[Sql], weights: FloatArray) -> list[Sql]:
        """Return the inner product of `values` and each column of `weights`."""
        return [self._sum_products(values, column) for column in weights.T.tolist()]

    def _sum_products(self, values: Sequence[Sql], weights: Sequence[float]) -> Sql:
        terms = [
            [value, " * ", *self.wrap_literal(self.format_number(weight), value)]
            for value, weight in zip(values, weights, strict=True)
            if weight
        ]
        return Expression(join_terms(" + ", terms)) if terms else self.format_number(0.0)

    def format_reference(self, stage_name: str, column_name: str) -> str:
        """Return the text by which a later stage reads a column of the stage `stage_name`."""
        return column_name

    def format_output(self, outputs: Sequence[str], index: int) -> str:
        """Return the text by which the outermost SELECT reads the reference `outputs[index]`."""
        return outputs[index]

    @abstractmethod
    def format_query(
        self, table: str, stages: Sequence[Stage], outputs: Sequence[str], select_list: str
    ) -> str:
        """Return the statement that selects the columns of `table`, and then `select_list`."""
