"""The column types, each defined by a `Column` subclass and an `Encoder` subclass."""

from typing import Any

from bagging_cli.dataset.columns import encoder as base
from bagging_cli.dataset.columns.category import CategoryEncoder, infer_category
from bagging_cli.dataset.columns.date import DateEncoder
from bagging_cli.dataset.columns.encoder import Column, ColumnType, FileHints, RawColumn
from bagging_cli.dataset.columns.identifiers import PANDAS_INDEX_PATTERN
from bagging_cli.dataset.columns.number import NumberEncoder
from bagging_cli.dataset.columns.text import TextEncoder, infer_text

# By type tag, in the order that inference tries them. `CategoryEncoder` accepts every column.
ENCODERS: frozendict[str, type[base.Encoder[Any]]] = frozendict(
    date=DateEncoder, number=NumberEncoder, text=TextEncoder, category=CategoryEncoder
)


def infer_column(column: RawColumn, hints: FileHints, forced_type: ColumnType | None) -> Column:
    """Infer the type and encoding of a training column, unless `forced_type` sets the type."""
    if column.is_text and forced_type:
        forced_column = infer_text(column) if forced_type == "text" else infer_category(column)
        if forced_column.levels or forced_column.missing_count < len(column.text):
            return forced_column
        return base.IgnoredColumn(column.name, len(column.text), base.IgnoreReason.EMPTY)
    if hints.can_be_id and PANDAS_INDEX_PATTERN.fullmatch(column.name):  # even with duplicates
        return base.IgnoredColumn(column.name, 0, base.IgnoreReason.ID)
    is_all_missing = column.is_text and column.numbers.is_missing.all()
    if is_all_missing and len(set(column.text.values.to_pylist()) - {""}) <= 1:
        return base.IgnoredColumn(column.name, len(column.text), base.IgnoreReason.EMPTY)
    inferred_columns = (encoder.infer_column(column, hints) for encoder in ENCODERS.values())
    return next(filter(None, inferred_columns))
