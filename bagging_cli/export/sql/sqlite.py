"""The SQL of SQLite."""

import math
from collections.abc import Sequence

from bagging_cli.export.sql import dialect
from bagging_cli.export.sql.dialect import ROW_ALIAS, SOURCE_ALIAS, Dialect, Stage
from bagging_cli.export.sql.expression import Sql, compose_sql, join_terms

DIGITS_FORMAT = ".17g"  # Older versions parse the shortest digits of some doubles incorrectly.
EPOCH_JULIAN_DAY = 2440587.5


class SqliteDialect(Dialect):
    """Writes the stages as a correlated subquery, since SQLite cannot store a row in a column."""

    engine_name, max_term_count, max_column_count = "SQLite", 1_000_000, 2000
    minimum_function, maximum_function = "min", "max"

    def format_number(self, value: float) -> str:
        if math.isfinite(value):
            return dialect.add_exponent(format(value, DIGITS_FORMAT))
        return "NULL" if math.isnan(value) else "9e999" if value > 0 else "-9e999"

    def wrap_literal(self, literal: str, operand: Sql) -> Sequence[Sql]:
        # SQLite compares each constant operand with all earlier ones, which takes quadratic time.
        return [f"ifnull({literal}, ", operand, ")"]

    def read_number(self, column: str) -> str:
        number = f"CASE WHEN CAST({column} AS numeric) = {column} THEN CAST({column} AS real) END"
        return _require_value(number, column, "a number")

    def read_seconds(self, column: str) -> str:
        seconds = f"round((julianday({column}, 'auto') - {EPOCH_JULIAN_DAY}) * 86400000) / 1000"
        return _require_value(seconds, column, "an ISO 8601 date or time")

    def read_text(self, column: str) -> str:
        return f"coalesce(trim({column}), '')"

    def match_decimal(self, text: Sql) -> Sql:
        return compose_sql(
            t"ltrim({text}, '+-') GLOB '[0-9]*' AND {text} GLOB '*[0-9]' "
            t"AND {text} NOT GLOB '?*[^0-9.]*' AND {text} NOT GLOB '*.*.*'"
        )

    def take_element(self, values: Sequence[float], index: Sql) -> Sql:
        literals = [format(value, DIGITS_FORMAT) for value in values]
        width = str(max(map(len, literals)))
        table = f"CAST('{''.join(literal.ljust(int(width)) for literal in literals)}' AS blob)"
        return compose_sql(t"CAST(substr({table}, {index} * {width} + 1, {width}) AS real)")

    def format_output(self, outputs: Sequence[str], index: int) -> str:
        return f"CAST({ROW_ALIAS}.value ->> {index} AS real)"

    def format_query(
        self, table: str, stages: Sequence[Stage], outputs: Sequence[str], select_list: str
    ) -> str:
        # OFFSET prevents the planner from substituting each column's expression for its every use.
        with_clause = dialect.format_with_clause(stages, "NULL", "", " LIMIT -1 OFFSET 0")
        # `json_each` is the lateral join. `quote` keeps all digits, which `json_array` may not.
        items = join_terms(" || ',' || ", [[f"json_quote(quote({name}))"] for name in outputs])
        array = f"'[[' || {''.join(map(str, items))} || ']]'"
        return (
            f"SELECT {SOURCE_ALIAS}.*, {select_list}\nFROM {table} AS {SOURCE_ALIAS} CROSS JOIN "
            f"json_each((\n{with_clause}\nSELECT {array} FROM {stages[-1].name}\n)) AS {ROW_ALIAS}"
        )


def _require_value(value: str, column: str, expected_type: str) -> str:
    """Return `value`, which fails if it is NULL although `column` is not missing.

    SQLite converts any text without an error. An invalid JSON path is an error that shows the path.
    """
    error = f"json_extract('0', 'expected {expected_type}, got ' || {column})"
    is_present = f"trim({column}) NOT IN ({dialect.MISSING_TEXT_LIST})"
    return f"coalesce({value}, CASE WHEN {is_present} THEN {error} END)"
