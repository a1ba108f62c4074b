"""The base classes for raw columns, inferred column types, features and encoders."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from itertools import chain
from typing import Annotated, Any, Literal, NamedTuple, cast

import numpy as np

from bagging_cli.arrays import BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.columns.cells import ParsedCells, TextCells
from bagging_cli.dataset.columns.number_format import parse_numbers
from bagging_cli.dataset.columns.percents import Scale
from bagging_cli.errors import format_count, report_anomaly
from bagging_cli.io.table import Origin
from bagging_cli.options import ReadOptions
from bagging_cli.records import Key, TaggedUnion

ColumnType = Literal["number", "category", "date", "text", "ignored"]
type FeatureRole = Literal[
    "numeric", "categorical", "date_part", "word_count", "word_bits", "checksum"
]

# A heuristic: a number or date column has a smaller fraction of unparsed cells than this.
MAX_UNPARSED_FRACTION = 0.1


class IgnoreReason(StrEnum):
    """The reason for ignoring a column. The values are serialized in bundles."""

    REQUESTED = "as asked"
    EMPTY = "empty"
    ID = "an id"
    MIXED_UNITS = "numbers with a unit"
    UNINFORMATIVE_TEXT = "text that does not help"


@dataclass(frozen=True)
class Column(TaggedUnion):
    """The type and encoding of a column, inferred from training data. Each type is a subclass."""

    record_keys = (
        "name type missing reason spelling unit levels parts unit_name extremes first_year zone "
        "orders_unseen words other_units"
    ).split()

    name: Annotated[str, Key("name")]
    type: Annotated[ColumnType, Key("type")] = field(init=False)  # a constant of each subclass
    missing_count: Annotated[int, Key("missing")] = 0
    reason: Annotated[str, Key("reason")] = ""  # explains a type that users might not expect

    levels = cast(Sequence[str], ())  # a field of `CategoryColumn`, and empty for other types
    is_input = True

    def is_valid(self) -> bool:
        """Return whether the field values, as loaded from a bundle, are valid for encoding."""
        return True


@dataclass(frozen=True)
class IgnoredColumn(Column):
    """A column of the training table that yields no feature."""

    type = "ignored"
    is_input = False


class FeatureSpec(NamedTuple):
    """The description of one row of the (feature_count, row_count) feature matrix."""

    column: Column
    role: FeatureRole
    level_count: int = 0  # 0 unless the feature is categorical


class NumberSummary(NamedTuple):
    """The count of NaNs in a numeric column, and the range and the scale of its finite values."""

    missing_count: int
    minimum: float
    maximum: float
    scale: Scale


@dataclass
class RawColumn:
    """The cells of a column before encoding, stored as text or as parsed floats."""

    name: str
    cells: TextCells | FloatArray
    origin: Origin
    options: ReadOptions
    expected_unit: str | None = None
    timestamp_cache: dict[tuple[str, ...], ParsedCells] = field(default_factory=dict)  # by parts
    number_summary: NumberSummary | None = None  # of float `cells`, if it was computed in a block

    @property
    def is_text(self) -> bool:
        return isinstance(self.cells, TextCells)

    @property
    def text(self) -> TextCells:
        assert isinstance(self.cells, TextCells)
        return self.cells

    @cached_property
    def numbers(self) -> ParsedCells:
        """The text parsed as numbers, under both decimal separators."""
        return parse_numbers(self.text, self.options.na, self.expected_unit)

    @property
    def missing_mask(self) -> BoolArray:
        """The mask of the rows with a missing value, of shape (row_count,)."""
        if isinstance(self.cells, np.ndarray):
            return np.isnan(self.cells)
        return self.numbers.is_missing[self.cells.codes]

    def take_numbers(self, row_indices: IndexArray | slice) -> FloatArray | None:
        """Return the numbers at `row_indices`, or None if the column is not numeric."""
        if isinstance(self.cells, np.ndarray):
            return self.cells[row_indices]
        if self.numbers.unparsed_fraction >= MAX_UNPARSED_FRACTION:
            return None
        cell_format = self.numbers.resolve_format() or "."
        return self.numbers.values[cell_format][self.cells.codes[row_indices]]

    def take(self, row_mask: BoolArray, origin: Origin) -> RawColumn:
        """Return the rows selected by `row_mask`, reusing their parsed numbers.

        `origin` specifies the source locations of the selected rows.
        """
        if not self.is_text:
            return replace(self, cells=self.cells[row_mask], origin=origin, number_summary=None)
        parsed_cells = self.numbers[row_mask]
        subset_column = RawColumn(self.name, parsed_cells.text, origin, self.options)
        subset_column.numbers = parsed_cells
        return subset_column

    def locate_cell(self, value_mask: BoolArray) -> str:
        """Format the location and text of the first cell whose value is in `value_mask`."""
        return self.origin.describe_cell(self.name, *self.text.find_first_cell(value_mask))

    def report_unparsed_cells(self, cells: ParsedCells, expected_type: str) -> None:
        """Log a warning if any of `cells` cannot be parsed as `expected_type`.

        Raise BaggingError instead if the `strict` option is set.
        """
        if cells.is_unparsed.any():
            count_text = format_count(self.text.count_rows(cells.is_unparsed), "such cell")
            error_text = f"{self.locate_cell(cells.is_unparsed)}, which is not {expected_type}"
            report_anomaly(f"{error_text}: {count_text} taken as missing.", self.options.strict)


@dataclass(frozen=True)
class FileHints:
    """The file-level context for inferring the type of one column."""

    delimiter: str
    decimal_separator: str | None  # None unless the file's cells determine it
    can_be_id: bool = False
    has_id_name: bool = False


class Encoding(NamedTuple):
    """The result of `Encoder.encode_column`."""

    values: FloatArray  # (row_count,)
    unknown_mask: BoolArray | None = None  # by distinct value: an unseen level or unparsed text
    missing_count: int | None = None  # None if it is the count of NaNs less the unknown cells
    extra_features: Iterable[Any] = ()  # features that cannot be derived from `values`


class Encoder[C: Column](ABC):
    """Converts the raw cells of one column to features."""

    def __init__(self, column: C, options: ReadOptions) -> None:
        self.column, self.options = column, options

    @classmethod
    @abstractmethod
    def infer_column(cls, raw_column: RawColumn, hints: FileHints) -> Column | None:
        """Infer a `Column` from training cells, or return None to defer to the next encoder."""

    @staticmethod
    @abstractmethod
    def get_feature_specs(column: C) -> list[FeatureSpec]:
        """Return a `FeatureSpec` per feature of `column`, in the order of `extract_features`."""

    @abstractmethod
    def encode_column(self, raw_column: RawColumn) -> Encoding:
        """Convert the cells of `raw_column` to floats."""

    def extract_features(self, encoding: Encoding) -> Iterable[FloatArray]:
        """Return one array of shape (row_count,) for each `FeatureSpec` of the column."""
        return chain([encoding.values], encoding.extra_features)

    def is_missing(self, values: FloatArray) -> BoolArray:
        """Return the mask of the missing cells, given the `values` of the first feature."""
        return np.isnan(values)

    def resolve_format(self, head_cells: Any, origin: Origin) -> None:  # noqa: B027
        """Infer the column's format in a new file from the Arrow array `head_cells`."""

    def to_raw_column(self, cells: Any, origin: Origin) -> RawColumn:
        """Wrap the Arrow array `cells` as the input of `encode_column`."""
        return RawColumn(self.column.name, TextCells.from_strings(cells), origin, self.options)
