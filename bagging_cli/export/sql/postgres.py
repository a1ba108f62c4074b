"""The SQL of PostgreSQL."""

from collections.abc import Iterable, Sequence

from bagging_cli.export.sql.dialect import ROW_ALIAS, SOURCE_ALIAS, Dialect, Stage, format_select
from bagging_cli.export.sql.expression import Sql, compose_sql

# Above an estimated cost, PostgreSQL compiles all expressions with LLVM, which takes far longer
# than the query. Each LIMIT that the planner cannot evaluate divides that estimate by 10.
UNKNOWN_LIMIT, UNKNOWN_LIMIT_COUNT = "LIMIT (SELECT NULL::bigint)", 10
MAX_NAME_BYTES = 63  # PostgreSQL truncates a longer identifier.
MAX_STEM_BYTES = MAX_NAME_BYTES - len("_1000")


class PostgresDialect(Dialect):
    """Writes the stages as lateral joins, since the planner copies a subquery at each level."""

    engine_name, max_term_count, max_column_count = "PostgreSQL", 1_000_000, 1664

    def name_outputs(self, names: Sequence[str], reserved_names: Iterable[str]) -> list[str]:
        short_names = [
            name if name == self.fold_name(name) else _truncate_name(name, MAX_STEM_BYTES)
            for name in names
        ]
        return super().name_outputs(short_names, reserved_names)

    def fold_name(self, name: str) -> str:
        return _truncate_name(name, MAX_NAME_BYTES)

    def format_string(self, text: str) -> str:
        literal = super().format_string(text)  # The E form ignores standard_conforming_strings.
        return "E" + literal.replace("\\", r"\\") if "\\" in text else literal

    def read_text(self, column: str) -> str:
        return f'trim(concat({column})) COLLATE "C"'  # `concat` converts a boolean to t or f.

    def take_element(self, values: Sequence[float], index: Sql) -> Sql:
        array = f"'{{{','.join(map(repr, values))}}}'::float8[]"
        return compose_sql(t"({array})[CAST({index} AS integer) + 1]")

    def format_reference(self, stage_name: str, column_name: str) -> str:
        return f"{stage_name}.{column_name}"

    def format_query(
        self, table: str, stages: Sequence[Stage], outputs: Sequence[str], select_list: str
    ) -> str:
        (source_name, _, inputs), *later_stages = stages
        source = format_select(f"{SOURCE_ALIAS} AS {ROW_ALIAS}", *inputs)
        source = f"({source}\nFROM {table} AS {SOURCE_ALIAS}) AS {source_name}"
        for _ in range(UNKNOWN_LIMIT_COUNT):
            source = f"(SELECT * FROM {source}\n{UNKNOWN_LIMIT}) AS {source_name}"
        # OFFSET prevents the planner from substituting each column's expression for its every use.
        joins = "".join(
            f"\nCROSS JOIN LATERAL ({format_select(*definitions)}\nOFFSET 0) AS {name}"
            for name, _, definitions in later_stages
        )
        return f"SELECT ({ROW_ALIAS}).*, {select_list}\nFROM {source}{joins}"


def _truncate_name(name: str, byte_count: int) -> str:
    return name.encode()[:byte_count].decode(errors="ignore")
