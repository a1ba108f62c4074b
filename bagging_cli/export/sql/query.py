"""Arrange the expressions of a graph in a sequence of subqueries, the stages, of one SELECT.

An expression with several uses becomes a column of a stage, and any other one is inlined.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bagging_cli.export.graph import Graph, list_dependencies
from bagging_cli.export.limits import validate_size, validate_term_count
from bagging_cli.export.sql.dialect import Dialect, Stage, quote_identifier
from bagging_cli.export.sql.duckdb import DuckDbDialect
from bagging_cli.export.sql.expression import Expression
from bagging_cli.export.sql.postgres import PostgresDialect
from bagging_cli.export.sql.sqlite import SqliteDialect
from bagging_cli.export.sql.translation import Translator

DIALECTS: Mapping[str, Dialect] = frozendict(
    duckdb=DuckDbDialect(), postgres=PostgresDialect(), sqlite=SqliteDialect()
)
MAX_INLINE_DEPTH = 6  # Before version 3.46, the parser of SQLite has a stack of 100 symbols.
MAX_STAGE_COUNT = 400  # DuckDB limits the depth of a query to 1,000, to which a stage adds 2.
# After this many columns, the next one starts a new stage. That bounds the width of the stages.
BATCH_COLUMN_COUNT = 800


@dataclass
class StageColumn:
    """A column that stage `first_index` computes, and that is read after stage `last_index`."""

    name: str
    first_index: int
    last_index: int


def split_table_name(table: str) -> list[str]:
    """Return the parts of a qualified name. A path, which DuckDB reads as a table, is one part."""
    return [table] if "/" in table else table.split(".")


def format_query(graph: Graph, dialect: Dialect, table: str, output_names: Sequence[str]) -> str:
    """Return a SELECT of the columns of `table` and of the outputs of `graph`."""
    dialect.validate_names([column.name for column in graph.inputs])
    nodes, translator = graph.list_nodes(), Translator(dialect)
    validate_term_count(dialect.engine_name, nodes, dialect.max_term_count)
    for node in nodes:
        translator.add_node(node)
    outputs = [Expression([x]) for node in graph.outputs for x in translator.columns[node]]
    stages, references = _build_stages(_schedule_columns(outputs), dialect)

    output_references = [references[output] for output in outputs]
    values = [dialect.format_output(output_references, i) for i in range(len(outputs))]
    if graph.labels:
        labels = enumerate(map(dialect.format_string, graph.labels))
        values[0] = f"CASE {values[0]} {' '.join(f'WHEN {i} THEN {x}' for i, x in labels)} END"
    select_list = ", ".join(map("{} AS {}".format, values, map(quote_identifier, output_names)))
    quoted_table = ".".join(map(quote_identifier, split_table_name(table)))
    return dialect.format_query(quoted_table, stages, output_references, select_list)


def _schedule_columns(outputs: list[Expression]) -> dict[Expression, StageColumn]:
    """Select the expressions that become columns, and assign each to its earliest stage."""
    expressions = list_dependencies(outputs)
    use_counts = Counter(*expression.operands for expression in expressions)
    columns: dict[Expression, StageColumn] = {}
    inlined: dict[Expression, tuple[int, set[Expression]]] = {}  # the depth, and the columns read
    min_index = stage_count = 1
    for expression in expressions:
        depth, dependencies = 1, set[Expression]()
        for operand in set(expression.operands):
            operand_depth, operand_dependencies = inlined.pop(operand, (0, {operand}))
            depth = max(depth, operand_depth + 1)
            dependencies |= operand_dependencies
        if use_counts[expression] == 1 and depth < MAX_INLINE_DEPTH and not expression.is_input:
            inlined[expression] = depth, dependencies
            continue
        read_columns = [columns[dependency] for dependency in dependencies]
        index = max([min_index, *(column.first_index + 1 for column in read_columns)])
        index = 0 if expression.is_input else index
        for column in read_columns:
            column.last_index = max(column.last_index, index - 1)
        columns[expression] = StageColumn(f"c{len(columns)}", index, index)
        stage_count = max(stage_count, index + 1)
        if len(columns) % BATCH_COLUMN_COUNT == 0:
            min_index = stage_count
    for output in outputs:
        columns[output].last_index = stage_count - 1
    return columns


def _build_stages(
    columns: dict[Expression, StageColumn], dialect: Dialect
) -> tuple[list[Stage], dict[Expression, str]]:
    """Return the stages of `columns`, and the text by which later stages refer to each column."""
    stage_count = max(column.last_index for column in columns.values()) + 1
    validate_size(dialect.engine_name, "subqueries", stage_count, MAX_STAGE_COUNT)
    stages = [Stage(f"bagging_{i}", [], []) for i in range(stage_count)]
    references: dict[Expression, str] = {}
    for expression, column in columns.items():
        first_stage, *later_stages = stages[column.first_index : column.last_index + 1]
        first_stage.definitions.append(f"{expression.format_text(references)} AS {column.name}")
        references[expression] = dialect.format_reference(first_stage.name, column.name)
        for stage in later_stages:
            stage.copied_names.append(column.name)
    width = 1 + max(len(stage.copied_names) + len(stage.definitions) for stage in stages)
    validate_size(dialect.engine_name, "columns in a subquery", width, dialect.max_column_count)
    return stages, references
