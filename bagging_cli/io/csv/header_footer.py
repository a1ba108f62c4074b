"""Detect additional header rows and footer lines in a CSV file.

Only unambiguous cases are detected. Other cases require the options `header_rows` and
`skip_footer`.
"""

import csv
import re
from collections.abc import Collection, Sequence

from bagging_cli.io.header import fold_name
from bagging_cli.literals import is_placeholder

# A heuristic: the most header rows that are detected below the row of column names.
MAX_EXTRA_HEADER_ROWS = 3
# A heuristic: the fewest data rows with which a possible header row is compared.
MIN_BODY_ROWS = 3
# A heuristic: the fewest columns in which a header row must differ from the data.
MIN_CONTRASTING_COLUMNS = 2
# A heuristic: the number of lines at the end of a file that are searched for a footer.
MAX_FOOTER_LINES = 100

NUMBER_OR_DATE_PATTERN = re.compile(r"[^\w\s]{0,2}\s?\d[\d\s.,:/T+eEZ-]*.{0,3}", re.DOTALL)
SEPARATOR_PATTERN = re.compile(r"[-=_]{3,}[-=_+ ]*|[-=_]{1,2}")
FOOTNOTE_PATTERN = re.compile(
    r"(foot)?notes?\b.*:|notes?$|(data )?(sources?|quelle|fuente)\s*:|legend\b|copyright|©"
    r"|\*+ ?\w|\(?\d+ rows?\b|[-=_]{5,}$|(资料|数据)?来源|注[:\uff1a]|出典",
    re.IGNORECASE,
)

type Row = Sequence[str]


def count_header_rows(rows: Sequence[Row], na_values: Collection[str]) -> int:
    """Count the leading `rows` that are additional header rows.

    Examples are survey questions, measurement units and separator lines.
    """
    rows = [[cell.strip() for cell in row] for row in rows[:30]]
    for index, row in enumerate(rows[:MAX_EXTRA_HEADER_ROWS]):
        body = rows[MAX_EXTRA_HEADER_ROWS if len(rows) > 2 * MAX_EXTRA_HEADER_ROWS else index + 1 :]
        is_separator = all(map(SEPARATOR_PATTERN.fullmatch, row)) and max(map(len, row)) > 2
        if not (is_separator or (len(body) >= MIN_BODY_ROWS and _is_header(row, body, na_values))):
            return index
    return min(len(rows), MAX_EXTRA_HEADER_ROWS)


def _is_header(row: Row, data_rows: Sequence[Row], na_values: Collection[str]) -> bool:
    """Return whether `row` is an extra header row, by comparison with the data rows.

    No cell may match the values or the numeric type of its column, and at least
    MIN_CONTRASTING_COLUMNS cells must differ in type or frequency from their columns.
    """
    label_count = blank_count = 0
    for index, cell in enumerate(row):
        column = [data_row[index] for data_row in data_rows if index < len(data_row)]
        present_cells = [value for value in column if not _is_missing(value, na_values)]
        is_numeric = 10 * _count_numbers(present_cells) > 9 * len(present_cells) > 0
        is_categorical = 3 * len(set(present_cells)) <= len(present_cells) > 0
        if _is_missing(cell, na_values):
            blank_count += not cell and len(present_cells) == len(column)
        elif set(present_cells) == {cell}:  # a checkbox column, whose only value is its own label
            continue
        elif fold_name(cell) in map(fold_name, column) or (is_numeric and _count_numbers([cell])):
            return False
        elif len(present_cells) >= MIN_BODY_ROWS and (
            is_numeric or (is_categorical and row.count(cell) > 1)
        ):
            label_count += 1
    return label_count > 0 and label_count + min(blank_count, 1) >= MIN_CONTRASTING_COLUMNS


def _is_missing(cell: str, na_values: Collection[str]) -> bool:
    return is_placeholder(cell) or cell in na_values


def _count_numbers(cells: Row) -> int:
    """Count the `cells` that match NUMBER_OR_DATE_PATTERN."""
    return sum(map(bool, map(NUMBER_OR_DATE_PATTERN.fullmatch, cells)))


def find_last_lines(block: bytes | bytearray, line_count: int) -> int:
    """Return the offset of the line break before the last `line_count` lines of `block`.

    Trailing empty lines are not counted.
    """
    offset = len(block)
    while offset and block[offset - 1] in b"\r\n":
        offset -= 1
    for _ in range(line_count):
        lf_offset = max(block.rfind(b"\n", 0, offset), 0)
        offset = max(lf_offset, block.rfind(b"\r", lf_offset, offset))
        if block[offset : offset + 1] == b"\n" and block[offset - 1 : offset] == b"\r":
            offset -= 1
    return offset if line_count else len(block)


def count_footer_lines(
    tail_bytes: bytes | bytearray, delimiter: str, width: int
) -> tuple[int, int]:
    """Count the footer lines in `tail_bytes`, the last bytes of a table of `width` columns.

    A footer starts with an unambiguous footnote, and each footer line contains either mostly blank
    cells or natural-language text. The second result counts only from the first footer line that
    cannot be a row, because it does not have `width` cells.
    """
    lines = bytes(tail_bytes).rstrip(b"\r\n").splitlines()[1:][::-1]  # the first may be incomplete
    line_counts, ragged_line_count, padding = (0, 0), 0, b'" \t' + delimiter.encode()
    for index, line in enumerate(lines[:MAX_FOOTER_LINES] if width > 1 else ()):
        cells = next(csv.reader([line.decode(errors="replace")], delimiter=delimiter), [])
        tokens, is_ragged = [cell.strip() for cell in cells if cell.strip()], len(cells) != width
        if not tokens:
            continue
        # A truncated data row, unlike prose, starts with a number or has several.
        is_prose = not _count_numbers(tokens[:1]) and _count_numbers(tokens) <= 1
        is_sparse = is_prose if is_ragged else len(tokens) <= max(1, width // 3)
        if line.count(b'"') % 2 or not is_sparse:
            break
        ragged_line_count = index + 1 if is_ragged else ragged_line_count
        follows_blank_line = index + 1 < len(lines) and not lines[index + 1].strip(padding)
        is_sentence = len(tokens[0].split()) > 2 or ":" in tokens[0] or "=" in tokens[0]
        is_separate_text = follows_blank_line and (is_ragged or is_sentence)
        if cells[0].strip() and (FOOTNOTE_PATTERN.match(tokens[0]) or is_separate_text):
            line_counts = index + 1, ragged_line_count
    return line_counts
