"""Write a model as an ONNX file or a SQL query."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec

from bagging_cli.bundle.model import Model
from bagging_cli.errors import BaggingError, OptionError, OptionValueError
from bagging_cli.export.contract import ExportedColumn, ExportFormat, list_columns
from bagging_cli.export.decision import build_graph
from bagging_cli.export.limits import SizeError, validate_manifest
from bagging_cli.export.sql.dialect import Dialect
from bagging_cli.export.sql.query import DIALECTS, format_query, split_table_name
from bagging_cli.io.atomic import is_stream, open_output
from bagging_cli.io.formats import split_suffixes
from bagging_cli.records import to_builtins
lazy from bagging_cli.export.onnx.writer import serialize_onnx

DEFAULT_DIALECT, DEFAULT_TABLE = "duckdb", "data"


@dataclass(frozen=True)
class ExportRequest:
    """The `output` path, whose suffix selects the format, and the options of a SQL query."""

    output: str
    dialect: str | None = None
    table: str | None = None

    def __post_init__(self) -> None:
        if self.dialect not in (None, *DIALECTS):
            raise OptionValueError("dialect", self.dialect, f"one of {', '.join(DIALECTS)}")
        if self.table is not None and not _is_table_name(self.table):
            raise OptionValueError("table", self.table, "a name such as orders or sales.orders")
        if self.format == "sql":
            return
        if (self.dialect, self.table) != (None, None):
            raise OptionError("`dialect` and `table` require a .sql output, got an .onnx output.")
        if not find_spec("onnx"):
            raise BaggingError("an .onnx output needs the onnx extra: pip install onnx")

    @property
    def format(self) -> ExportFormat:
        """The format that the suffix of `output` names. A stream without that suffix gets SQL."""
        suffix = split_suffixes(self.output)[0]
        if suffix not in (".onnx", ".sql") and not is_stream(self.output):
            raise OptionValueError("output", self.output, "a path that ends in .onnx or .sql")
        return "onnx" if suffix == ".onnx" else "sql"

    @property
    def sql_dialect(self) -> Dialect | None:
        return DIALECTS[self.dialect or DEFAULT_DIALECT] if self.format == "sql" else None


def _is_table_name(table: object) -> bool:
    return isinstance(table, str) and table.isprintable() and all(split_table_name(table))


def export_model(
    model: Model, request: ExportRequest, input_paths: Iterable[str] = ()
) -> list[ExportedColumn]:
    """Write `model` atomically, and return its inputs and outputs.

    Raise BaggingError if the output is one of `input_paths`, or if `model` cannot be exported.
    """
    validate_manifest(model.manifest)
    columns = list_columns(model.schema, request.sql_dialect)
    with open_output(request.output, input_paths) as file:
        try:
            file.write(_serialize_model(model, request, columns))
        except SizeError as error:
            remedy = error.suggest_options(len(model.ensemble.members))
            alternative = " An .onnx output can be far larger." if request.format == "sql" else ""
            raise BaggingError(f"{error} {remedy}{alternative}") from None
    return columns


def _serialize_model(model: Model, request: ExportRequest, columns: list[ExportedColumn]) -> bytes:
    graph = build_graph(model)
    output_names = [column.name for column in columns if column.role == "output"]
    if dialect := request.sql_dialect:
        table = request.table or DEFAULT_TABLE
        return f"{format_query(graph, dialect, table, output_names)}\n".encode()
    metadata = {
        "columns": json.dumps([column._asdict() for column in columns]),
        "labels": json.dumps(graph.labels),
        "schema": json.dumps(to_builtins(model.schema)),
    }
    return serialize_onnx(graph, output_names, metadata)
