"""Read a worksheet as CSV text, so that titles, totals and footers follow the same rules."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from itertools import chain
from typing import Any

from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from bagging_cli.errors import (
    BaggingError,
    format_list,
    get_first_line,
    quote_text,
    translate_errors,
)
from bagging_cli.io.csv.dialect import SAMPLE_SIZE
from bagging_cli.io.csv.file import CsvFile
from bagging_cli.io.csv.table import CsvTable
from bagging_cli.io.header import fold_name
from bagging_cli.io.streams import Block, BlockReader, InputStream

# A number such as 1.234, whose point could be a thousands separator in a CSV file.
AMBIGUOUS_NUMBER_PATTERN = re.compile(r"(?<![\d.])[1-9]\d{0,2}\.\d{3}(?![\d.])")
# Excel shows this many digits, so that 0.1 + 0.2 is 0.3.
SIGNIFICANT_DIGIT_COUNT = 15


class ExcelTable(CsvTable):
    """The concatenation of one worksheet of each workbook."""

    def _open_file(self, stream: InputStream, names: Sequence[str], is_verbose: bool) -> CsvFile:
        rows = _read_sheet(stream, self.options.sheet, names)
        separator = self.options.decimal or "."
        buffer = io.StringIO()
        cell_rows = ([_format_cell(cell, separator) for cell in row] for row in rows)
        csv.writer(buffer, lineterminator="\n").writerows(cell_rows)
        text = buffer.getvalue()
        is_first_file = stream.name == self.file_names[0]
        if is_first_file and AMBIGUOUS_NUMBER_PATTERN.search(text) and not _has_text_numbers(rows):
            self.options = replace(self.options, decimal=separator)
        options = replace(self.options, delimiter=",", quoting="standard", encoding="utf-8")
        return CsvFile(_TextReader(text), stream.name, options, names, is_verbose)


class _TextReader(BlockReader):
    def __init__(self, text: str) -> None:
        self._file = io.BytesIO(text.encode(errors="replace"))

    def read_block(self, prefix: bytes, size: int) -> Block:
        chunk = self._file.read(size)
        return Block(bytearray(prefix + chunk), is_last=len(chunk) < size)

    def get_progress(self) -> None:
        return None


def _read_sheet(stream: InputStream, sheet_option: str | None, names: Sequence[str]) -> list[Any]:
    """Return the rows of the selected sheet from row 1, without the leading empty columns."""

    def format_message(error: Exception) -> str:
        cause = "is a ZIP archive or an Office file, but cannot be read as an Excel workbook"
        return f"{stream.name} {cause}: {get_first_line(error)}."

    with translate_errors(format_message), _convert_panics():
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(stream.read_all()))
        sheet = _select_sheet(workbook, stream.name, sheet_option, names)
        first_row_index, _ = sheet.start or (0, 0)
        return [[]] * first_row_index + sheet.to_python(preserve_errors=True)


@contextmanager
def _convert_panics() -> Iterator[None]:
    """Convert a panic of calamine to ValueError. Its class is no `Exception`, and is private."""
    try:
        yield
    except BaseException as error:
        if type(error).__name__ != "PanicException":
            raise
        raise ValueError(error) from None


def _select_sheet(
    workbook: Any, file_name: str, sheet_option: str | None, names: Sequence[str]
) -> Any:
    """Return the sheet `sheet_option`, or else the only visible one with cells or with `names`."""
    sheet_names = workbook.sheet_names
    choices = format_list(map(quote_text, sheet_names), 10)
    if sheet_option is not None:
        aliases = {str(number): name for number, name in enumerate(sheet_names, 1)}
        aliases |= {fold_name(name): name for name in sheet_names}
        if (name := aliases.get(fold_name(sheet_option))) is None:
            raise BaggingError(
                f"{file_name} has no sheet {quote_text(sheet_option)}. It has {choices}."
            )
        return workbook.get_sheet_by_name(name, load_merged_cells=False)
    visible_sheets = [
        workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
        for sheet in workbook.sheets_metadata
        if (sheet.typ, sheet.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    ]
    if not (sheets := [sheet for sheet in visible_sheets if sheet.start]):
        raise BaggingError(f"{file_name} is empty.")
    if len(sheets) > 1:
        sheets = [sheet for sheet in sheets if _has_names(sheet, names)]
    if len(sheets) != 1:
        raise BaggingError(f"{file_name} has the sheets {choices}. Choose one with `sheet`.")
    return sheets[0]


def _has_names(sheet: Any, names: Sequence[str]) -> bool:
    """Return whether one of the first rows of `sheet` contains all `names`."""
    rows = sheet.to_python(nrows=SAMPLE_SIZE)
    keys = set(map(fold_name, names))
    return any(keys <= {fold_name(_format_cell(cell, ".")) for cell in row} for row in rows)


def _has_text_numbers(rows: list[Any]) -> bool:
    """Return whether a text cell has digits around a separator, whose meaning is thus unknown."""
    texts = (cell for cell in chain.from_iterable(rows) if isinstance(cell, str))
    return any(map(re.compile(r"\W*\d+(,\d+|\.\d{3})\W*").fullmatch, texts))


def _format_cell(cell: Any, decimal_separator: str) -> str:
    match cell:
        case float() if cell.is_integer() and abs(cell) < 2**53:
            return str(int(cell))
        case float():
            return f"{cell:.{SIGNIFICANT_DIGIT_COUNT}g}".replace(".", decimal_separator)
        case bool():
            return "TRUE" if cell else "FALSE"
        case timedelta():
            return f"{cell.days} days {cell - timedelta(cell.days)}"
        case CellError():
            return cell.value
    return str(cell)
