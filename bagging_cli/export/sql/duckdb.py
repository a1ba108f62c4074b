"""The SQL of DuckDB."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from bagging_cli.arrays import FloatArray
from bagging_cli.export.sql import dialect
from bagging_cli.export.sql.dialect import ROW_ALIAS, SOURCE_ALIAS, Dialect, Stage
from bagging_cli.export.sql.expression import Expression, Sql, compose_sql


class DuckDbDialect(Dialect):
    engine_name, max_term_count, max_column_count = "DuckDB", 750_000, 10_000

    def format_number(self, value: float) -> str:
        if math.isfinite(value):  # A cast would double the planning time.
            return dialect.add_exponent(repr(value))
        return super().format_number(value)

    def read_number(self, column: str) -> str:
        is_missing = f"list_contains([{dialect.MISSING_TEXT_LIST}], trim(CAST({column} AS text)))"
        is_present = f"typeof({column}) <> 'VARCHAR' OR NOT {is_missing}"
        return super().read_number(f"CASE WHEN {is_present} THEN {column} END")

    def read_text(self, column: str) -> str:
        # `read_csv` infers BOOLEAN from yes/no, true/false and t/f. Only t and f match all of them.
        text = f"CAST({column} AS text)"
        text = f"CASE WHEN typeof({column}) = 'BOOLEAN' THEN {text}[1] ELSE trim({text}) END"
        return f"coalesce({text}, '') COLLATE \"C\""

    def take_element(self, values: Sequence[float], index: Sql) -> Sql:
        return compose_sql(t"{_format_list(values)}[CAST({index} AS integer) + 1]")

    def multiply_matrix(self, values: Sequence[Sql], weights: FloatArray) -> list[Sql]:
        @cache
        def build_list(*indices: int) -> Sql:
            parts = [*(", ", values[i]) for i in indices]
            return Expression(["[", *parts[1:], "]::float8[]"])

        products: list[Sql] = []
        for column in weights.T:
            indices = np.flatnonzero(column)
            lists = build_list(*indices), _format_list(column[indices].tolist())
            products.append(compose_sql(t"list_inner_product({lists[0]}, {lists[1]})"))
        return products

    def format_query(
        self, table: str, stages: Sequence[Stage], outputs: Sequence[str], select_list: str
    ) -> str:
        source = f"FROM {table} AS {SOURCE_ALIAS}"
        with_clause = dialect.format_with_clause(stages, SOURCE_ALIAS, source)
        return f"{with_clause}\nSELECT {ROW_ALIAS}.*, {select_list}\nFROM {stages[-1].name}"


def _format_list(values: Sequence[float]) -> str:
    return f"('{list(values)}'::float8[])"
