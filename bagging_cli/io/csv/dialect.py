"""Detect the delimiter and the header of a CSV file from up to SAMPLE_SIZE records."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from bagging_cli.errors import BaggingError, quote_text
from bagging_cli.io.csv.header_footer import count_header_rows
from bagging_cli.io.header import MAX_COLUMN_COUNT, Header, fold_name, validate_column_count
from bagging_cli.literals import build_magnitude_pattern, is_placeholder
from bagging_cli.options import ReadOptions

# The first wins a tie. The comma is last, because it is the most likely to occur inside a cell.
DELIMITERS = ";\t|,"
# A heuristic: the number of records from which the dialect is detected.
SAMPLE_SIZE = 100
# Once the sample exceeds SAMPLE_BYTES, as for a very wide table, fewer records are sufficient.
MIN_SAMPLE_SIZE, SAMPLE_BYTES = 10, 1 << 20

# Excel's declaration of the delimiter on the first line, such as "sep=;".
SEP_LINE_PATTERN = re.compile(rb'"?sep=([ -~\t])"?[,;\t ]*[\r\n]', re.IGNORECASE)
YEAR_PATTERN = re.compile(r"(1[89]|20)\d\d")
NUMBER_PATTERN = re.compile(rf"\s*[-+]?{build_magnitude_pattern('.,')}\s*")


@dataclass(frozen=True)
class Dialect:
    """The header and delimiter of a CSV file, and the byte offsets of its header and its data."""

    header: Header
    delimiter: str
    header_bytes: bytes  # detects a repeated header; empty if a data row could equal the header
    header_offset: int
    data_offset: int
    data_line_number: int
    skipped_line_count: int
    is_title_inferred: bool  # no column name or option confirms that the skipped lines are a title
    extra_header_count: int  # header rows below the row of column names
    min_width: int  # the cell count of a row that omits its trailing blank cells
    header_like_line_numbers: list[int]  # of data rows that may be extra header rows


@dataclass(frozen=True)
class Record:
    """One non-blank record of the sample, which spans the byte offsets `start` to `end`."""

    cells: list[str]
    start: int
    end: int
    line_number: int
    next_line_number: int
    nonblank_count: int
    trimmed_width: int  # the cell count without trailing blank cells

    def can_be_title(self, column_count: int) -> bool:
        """Return whether this record can be a title line above a table of `column_count` columns.

        A title line has `trimmed_width < column_count` or `nonblank_count < column_count / 2`.
        """
        return self.trimmed_width < column_count or 2 * self.nonblank_count < column_count

    def can_be_header(self, width: int) -> bool:
        """Return whether this record can be the header of a table of `width` columns.

        The record must have at least `width` cells. In addition, `nonblank_count` must exceed
        `width / 2`, or `can_be_title` must return False.
        """
        is_mostly_nonblank = 2 * self.nonblank_count > width
        return len(self.cells) >= width and (is_mostly_nonblank or not self.can_be_title(width))


@dataclass(frozen=True)
class Candidate:
    """The sample of records as parsed with one `delimiter`."""

    delimiter: str
    records: list[Record]
    header_index: int  # in `records`; that of the first data row if there is no header
    width: int
    match_count: int  # the number of expected names in the header

    @property
    def score(self) -> tuple[int, bool, int, bool]:
        """The sort key of this candidate. The candidate with the greatest key is selected."""
        header_width = len(self.records[self.header_index].cells)
        consistent_row_count = sum(len(record.cells) == header_width for record in self.records)
        is_default_delimiter = self.width == 1 and self.delimiter == ","
        return self.match_count, self.width > 1, consistent_row_count, is_default_delimiter


def detect_dialect(
    head: bytes, name: str, options: ReadOptions, expected_names: set[str]
) -> Dialect:
    """Detect the dialect of the file `name` from its initial bytes, `head`.

    `expected_names` contains the case-folded column names that the caller requires.
    """
    start_offset = 3 if head.startswith(b"\xef\xbb\xbf") else 0
    sep_match = SEP_LINE_PATTERN.match(head, start_offset)
    delimiters = options.delimiter or (sep_match[1].decode() if sep_match else DELIMITERS)
    delimiters = "\t" if delimiters == "whitespace" else delimiters  # see `rewriting`
    skip_count = max(options.skip_rows or 0, bool(sep_match))
    lines = head[start_offset:].splitlines(keepends=True)
    start_offset += sum(map(len, lines[:skip_count]))

    csv.field_size_limit(max(csv.field_size_limit(), len(head)))
    candidates = []
    for delimiter in delimiters:
        if records := list(_sample_records(lines, start_offset, skip_count, delimiter)):
            if options.delimiter == "whitespace" and options.header:
                records = _add_row_name_header(records)
            candidates.append(_locate_header(delimiter, records, options, expected_names))
    if not candidates:
        raise BaggingError(f"{name} is empty{' past `skip_rows`' if options.skip_rows else ''}.")
    candidate = max(candidates, key=lambda candidate: candidate.score)
    delimiter, width, match_count = candidate.delimiter, candidate.width, candidate.match_count
    validate_column_count(width, name)

    first_record, *body = candidate.records[candidate.header_index :]
    header_like_records: list[Record] = []
    if options.header:
        header = Header(name, first_record.cells[:width], _build_hint(candidate, expected_names))
        is_header = options.skip_rows is not None or options.header_rows or match_count > 1
        is_header = is_header or _has_year_names(first_record, match_count)
        if not is_header and _is_data_row(first_record, body):
            raise _make_no_header_error(name, candidate)
        extra_count = (options.header_rows or 1) - 1
        if options.header_rows is None:
            extra_count = count_header_rows([record.cells[:width] for record in body], options.na)
            if options.keeps_all_rows:  # only a record that cannot be a row is skipped
                header_like_records = body[:extra_count]
                while extra_count and len(body[extra_count - 1].cells) >= width:
                    extra_count -= 1
        extra_records = body[:extra_count]
        last_record = extra_records[-1] if extra_records else first_record
        data_offset, data_line_number = last_record.end, last_record.next_line_number
    else:
        hint = " Under `header=False`, keep the training file's columns, even if some are blank."
        names = [str(index + 1) for index in range(width)]
        header, extra_records = Header(name, names, hint if len(expected_names) > 1 else ""), []
        data_offset, data_line_number = first_record.start, first_record.line_number
    # Generated names are all numbers, so they are never used to detect a repeated header.
    is_header_distinctive = width > 1 and not all(map(NUMBER_PATTERN.fullmatch, header.cells))
    header_bytes = head[first_record.start : first_record.end].rstrip(b"\r\n" + delimiter.encode())
    return Dialect(
        header,
        delimiter,
        header_bytes if is_header_distinctive else b"",
        first_record.start,
        data_offset,
        data_line_number,
        skipped_line_count=first_record.line_number - 1 if candidate.header_index else skip_count,
        is_title_inferred=candidate.header_index > 0 and not match_count,
        extra_header_count=len(extra_records),
        min_width=_find_min_width(body[len(extra_records) :], width),
        header_like_line_numbers=[
            row.line_number for row in header_like_records[len(extra_records) :]
        ],
    )


def _add_row_name_header(records: list[Record]) -> list[Record]:
    """Return `records` with an empty first name if the rows start with a name, as R writes them."""
    header, *rows = records
    row_names = {row.cells[0] for row in rows if len(row.cells) == len(header.cells) + 1}
    if not rows or len(row_names) < len(rows):
        return records
    header = replace(header, cells=["", *header.cells], trimmed_width=header.trimmed_width + 1)
    return [header, *rows]


def _find_min_width(rows: list[Record], width: int) -> int:
    """Return the fewest cells that a row of a table of `width` columns can have.

    Rows can omit the last columns only if several of `rows` do, and if the complete ones prove that
    these columns are blank. Otherwise the cell that a short row lacks could be any of them.
    """
    complete_widths = [row.trimmed_width for row in rows if len(row.cells) >= width]
    used_width = max(complete_widths, default=width)
    short_widths = [len(row.cells) for row in rows if used_width <= len(row.cells) < width]
    return min(short_widths) if len(short_widths) > 1 else width


def _make_no_header_error(name: str, candidate: Candidate) -> BaggingError:
    """Return the error for the file `name` when the header of `candidate` is classified as data."""
    line_number = candidate.records[candidate.header_index].line_number
    message = (
        f"{name} seems to have no header: line {line_number} contains numbers like the lines below "
        f"it. Try `header=False`, which names the columns 1 to {candidate.width}; or, if that line "
        f"is the header, `skip_rows={line_number - 1}`."
    )
    if candidate.header_index:
        line_number = candidate.records[candidate.header_index - 1].line_number
        message += f" If line {line_number} is the header, it lacks a name, or set `delimiter`."
    return BaggingError(message)


def _sample_records(
    lines: list[bytes], start: int, skip_count: int, delimiter: str
) -> Iterator[Record]:
    """Yield up to SAMPLE_SIZE non-blank records of `lines`, after the first `skip_count` lines.

    `start` is the file offset of the first line that is not skipped.
    """
    end = start
    padded_quote_pattern = re.compile(f'({re.escape(delimiter)})( +)"(?!")')

    def iter_lines() -> Iterator[str]:
        nonlocal end
        for line in lines[skip_count:]:
            end += len(line)
            line_text = line.decode(errors="replace")  # `CsvFile` reports invalid UTF-8
            yield padded_quote_pattern.sub(r'\1"\2', line_text) if ' "' in line_text else line_text

    reader = csv.reader(iter_lines(), delimiter=delimiter)
    offset, line_number, record_count = start, skip_count + 1, 0
    for cells in reader:
        next_line = skip_count + reader.line_num + 1
        is_filled = bytes(map(bool, map(str.strip, cells)))
        if width := is_filled.rfind(True) + 1:
            yield Record(cells, offset, end, line_number, next_line, is_filled.count(True), width)
            record_count += 1
            max_record_count = MIN_SAMPLE_SIZE if end - start > SAMPLE_BYTES else SAMPLE_SIZE
            if record_count >= max_record_count or len(cells) > MAX_COLUMN_COUNT + 1:
                return
        offset, line_number = end, next_line


def _locate_header(
    delimiter: str, records: list[Record], options: ReadOptions, expected_names: set[str]
) -> Candidate:
    """Locate the header among `records`, or the first data row if `options.header` is false.

    Among the records preceded only by title lines, select the record that matches the most
    `expected_names`. If no record matches, select the first record that satisfies `can_be_header`.
    """
    width_counts = Counter(len(record.cells) for record in records)
    modal_width = max(width_counts, key=lambda width: (width_counts[width], width))
    width = max(record.trimmed_width for record in records if len(record.cells) == modal_width)
    can_skip = options.skip_rows is None
    if not options.header:
        index = next(i for i, row in enumerate(records) if len(row.cells) >= width or not can_skip)
        return Candidate(delimiter, records, index, width, 0)

    match_counts = {
        index: len(expected_names.intersection(map(fold_name, record.cells)))
        for index, record in enumerate(records if can_skip else records[:1])
        if all(
            title.can_be_title(record.trimmed_width)
            or title.trimmed_width > len(record.cells) == modal_width
            for title in records[:index]
        )
    }
    index = max(match_counts, key=lambda i: (match_counts[i], records[i].nonblank_count))
    if not match_counts[index] and can_skip:
        index = next((i for i, record in enumerate(records) if record.can_be_header(width)), 0)
    width = max(records[index].trimmed_width, min(width, len(records[index].cells)))
    return Candidate(delimiter, records, index, width, match_counts.get(index, 0))


def _has_year_names(record: Record, match_count: int) -> bool:
    """Return whether the numeric cells of `record` are a strictly monotonic sequence of years.

    At least four years are required if `match_count` is 0, and at least two otherwise.
    """
    numbers = [cell.strip() for cell in record.cells if NUMBER_PATTERN.fullmatch(cell)]
    if len(numbers) < (2 if match_count else 4) or not all(map(YEAR_PATTERN.fullmatch, numbers)):
        return False
    return numbers in (sorted(set(numbers)), sorted(set(numbers), reverse=True))


def _is_data_row(record: Record, data_records: list[Record]) -> bool:
    """Return whether `record` has a number in every numeric column of `data_records`.

    An arithmetic sequence in `record` is interpreted as column names, unless the next row is also
    an arithmetic sequence and the first value in `record` is outside the year range 1900 to 2100.
    """
    rows = [row.cells for row in data_records[:20] if len(row.cells) == len(record.cells)]
    numeric_indices = []
    for index, cell in enumerate(record.cells):
        number_matches = (NUMBER_PATTERN.fullmatch(row[index]) for row in rows)
        if not is_placeholder(cell) and 2 * sum(map(bool, number_matches)) > len(rows):
            if not NUMBER_PATTERN.fullmatch(cell):
                return False
            numeric_indices.append(index)
    if not (numeric_indices and _is_arithmetic_sequence(record.cells, numeric_indices)):
        return bool(numeric_indices)
    is_year = 1900 <= float(record.cells[numeric_indices[0]]) <= 2100
    return _is_arithmetic_sequence(rows[0], numeric_indices) and not is_year


def _is_arithmetic_sequence(cells: list[str], indices: list[int]) -> bool:
    """Return whether the `cells` at `indices` are integers with a constant, nonzero difference.

    A difference other than 1 requires at least four cells.
    """
    if not all(cells[index].strip().isdecimal() for index in indices):
        return False
    deltas = {y - x for x, y in pairwise(float(cells[index]) for index in indices)}
    return deltas == {1} or (len(deltas) == 1 and len(indices) > 3 and 0 not in deltas)


def _build_hint(candidate: Candidate, expected_names: set[str]) -> str:
    """Return the remedy to append to the error if one of `expected_names` is not in the header."""
    if candidate.match_count:
        return ""
    header_text = candidate.delimiter.join(candidate.records[candidate.header_index].cells)
    words = [fold_name(word.strip('"')) for word in header_text.split()]
    if len(words) > candidate.width and expected_names.intersection(words):
        return " If spaces separate its columns, try `delimiter='whitespace'`."
    for record in candidate.records[candidate.header_index + 1 :]:
        if matching_cells := [cell for cell in record.cells if fold_name(cell) in expected_names]:
            remedy = f"if that is the header, try `skip_rows={record.line_number - 1}`"
            return f" Line {record.line_number} holds {quote_text(matching_cells[0])}: {remedy}."
    has_numeric_name = any(name.isdecimal() for name in expected_names)
    return " If the file has no header, try `header=False`." if has_numeric_name else ""
