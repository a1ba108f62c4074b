"""Describe the columns that an exported model reads and writes."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from bagging_cli.dataset.columns.date import DateColumn
from bagging_cli.dataset.columns.date_format import TIME_PARTS
from bagging_cli.dataset.columns.encoder import Column
from bagging_cli.dataset.columns.number import NumberColumn
from bagging_cli.dataset.schema import Schema, Target
from bagging_cli.errors import format_list, quote_text
from bagging_cli.export.sql.dialect import Dialect
from bagging_cli.io.header import deduplicate_names

type ExportFormat = Literal["onnx", "sql"]


class ExportedColumn(NamedTuple):
    """An input or output of an exported model. `values` has its unit, levels or time zone."""

    role: Literal["input", "output"]
    name: str
    type: str
    values: str


def list_columns(schema: Schema, dialect: Dialect | None) -> list[ExportedColumn]:
    """Return the inputs in training order, and then the outputs. `dialect` is None for ONNX."""
    export_format: ExportFormat = "sql" if dialect else "onnx"
    inputs = [
        ExportedColumn("input", column.name, *_describe_input(column, export_format))
        for column in schema.columns
        if column.is_input
    ]
    outputs = _describe_outputs(schema.target, export_format)
    names, training_names = [name for name, _, _ in outputs], [x.name for x in schema.columns]
    if dialect:  # a query copies every column of its table, which can include the target
        names = dialect.name_outputs(names, [*training_names, schema.target.name])
    else:
        names = deduplicate_names(names, training_names)
    pairs = zip(names, outputs, strict=True)
    return inputs + [ExportedColumn("output", name, *output[1:]) for name, output in pairs]


def _describe_input(column: Column, export_format: ExportFormat) -> tuple[str, str]:
    match column:
        case NumberColumn():
            return "double", _describe_unit(column)
        case DateColumn(parts=parts) if tuple(parts) == TIME_PARTS:
            onnx_type, sql_type = "seconds since midnight", "time"
        case DateColumn(utc_offset=int()):
            onnx_type, sql_type = "seconds since 1970-01-01", "timestamptz"
        case DateColumn():
            onnx_type, sql_type = "seconds since 1970-01-01", "timestamp"
        case _:
            return "string", _format_levels(column.levels)
    zone = "in UTC" if isinstance(column.utc_offset, int) else "in local time"
    return ("double", f"{onnx_type}, {zone}") if export_format == "onnx" else (sql_type, zone)


def _describe_outputs(target: Target, export_format: ExportFormat) -> list[tuple[str, str, str]]:
    if not target.is_classification:
        return [("prediction", "double", _describe_unit(target))]
    prediction = "prediction", "string", _format_levels(target.classes)
    if export_format == "onnx":
        return [prediction, ("probabilities", "double", "a column for each class, in that order")]
    return [prediction, *((f"proba_{label}", "double", "") for label in target.classes)]


def _describe_unit(column: NumberColumn | Target) -> str:
    if column.scale == "percent":
        return "in percent: 45 for 45%"
    return f"in {column.unit_name}" if column.unit_name else ""


def _format_levels(levels: Sequence[str]) -> str:
    return format_list(map(quote_text, levels), 3)
