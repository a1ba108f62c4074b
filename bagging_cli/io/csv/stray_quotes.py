"""Detect quotes that parse without an error, but not as the writer of the file meant them."""

import re

import numpy as np

from bagging_cli.errors import BaggingError, report_anomaly
from bagging_cli.io.csv.batch import CsvBatch
from bagging_cli.literals import build_magnitude_pattern

MAGNITUDE_PATTERN = build_magnitude_pattern(".,", r"\d[\d.,]*+")
NUMBER_PATTERN = re.compile(f'[ "]*[-+]?{MAGNITUDE_PATTERN}[ "]*'.encode())
BACKSLASH_HINT = " If a backslash escapes the quotes in this file, try `quoting='backslash'`."


def reject_escaped_quotes(file_name: str, batch: CsvBatch) -> None:
    """Raise BaggingError if text follows a closing quote that is preceded by a backslash."""
    if not (batch.has_quotes and b"\\" in batch.block):
        return
    delimiter = re.escape(batch.delimiter.encode())
    if not re.search(rb'\\"(?!") *+[^%b\r\n]' % delimiter, batch.block):
        return
    # Each quoted cell is matched, so that a search never starts inside one.
    pattern = re.compile(
        rb'(?<=[%b\r\n])"(?:[^"]++|"")*+((?<=\\)" *+[^%b\r\n])?"?' % (delimiter, delimiter)
    )
    for match in pattern.finditer(batch.block, 0, batch.ends[-1]):
        if match[1]:
            line_number = batch.lines[np.searchsorted(batch.ends, match.start())]
            cause = f"{file_name} line {line_number} has a backslash before a closing quote"
            raise BaggingError(f"{cause}, and more text after it.{BACKSLASH_HINT}")


def report_joined_rows(file_name: str, batch: CsvBatch, is_strict: bool) -> bool:
    """Report the first multi-line record of `batch` whose lines have the table's column count.

    Raise BaggingError if those lines contain a numeric column or if `is_strict` is true, and log a
    warning otherwise. Return whether a warning was logged. The message includes `file_name`.
    """
    delimiter, width = batch.delimiter.encode(), len(batch.column_order)
    for i in np.flatnonzero(np.diff(batch.lines, append=0) != 1) if batch.has_quotes else ():
        lines = filter(None, batch.block[batch.starts[i] : batch.ends[i]].splitlines())
        rows = [line.split(delimiter) for line in lines]
        full_rows = [cells for cells in rows if len(cells) == width]
        has_short_end_row = min(len(rows[0]), len(rows[-1])) < width
        if has_short_end_row or min(len(full_rows), width) < 2 or 2 * len(full_rows) < len(rows):
            continue
        message = (
            f"{file_name} line {batch.lines[i]} has a quoted cell over {len(rows):,} lines, which "
            "look like rows. If they are, a stray quote has joined them: remove it, or double it "
            "and quote its cell, or try `quoting='none'`."
        )
        columns = zip(*full_rows, strict=True)
        if any(all(map(NUMBER_PATTERN.fullmatch, column)) for column in columns):
            raise BaggingError(message)
        report_anomaly(message, is_strict)
        return True
    return False
