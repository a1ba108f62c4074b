"""Read one CSV file as batches of complete, well-formed records."""

import logging
import re
import sys
from collections.abc import Iterator, Sequence

import numpy as np

from bagging_cli.errors import BaggingError, format_count, quote_text
from bagging_cli.io.csv.batch import CsvBatch
from bagging_cli.io.csv.dialect import SAMPLE_SIZE, detect_dialect
from bagging_cli.io.csv.header_footer import count_footer_lines, find_last_lines
from bagging_cli.io.csv.rewriting import standardize_syntax
from bagging_cli.io.csv.stray_quotes import (
    BACKSLASH_HINT,
    reject_escaped_quotes,
    report_joined_rows,
)
from bagging_cli.io.csv.tokenizer import REPEATED_HEADER, UNCLOSED_QUOTE, Tokens
from bagging_cli.io.csv.totals import find_total_rows, has_totals
from bagging_cli.io.header import fold_name
from bagging_cli.io.streams import (
    MAX_ROW_BYTES,
    Block,
    BlockReader,
    InputStream,
    make_row_size_error,
    require_utf8,
)
from bagging_cli.io.table import TablePart
from bagging_cli.options import ReadOptions

log = logging.getLogger(__name__)

# The size of the first read. It doubles until there are enough lines to detect the dialect.
HEAD_BYTES = 1 << 16
# This much of each block is deferred to the next block, because it may be part of the footer.
TAIL_BYTES = 1 << 14
# A heuristic: the minimum block size, and the cell count that bounds the memory of a larger block.
BLOCK_BYTES, MAX_BLOCK_CELLS = 1 << 21, 1 << 22
# A heuristic: a wide table needs larger blocks to amortize its per-column calls.
BLOCK_BYTES_PER_COLUMN = 1 << 12

QUOTE_HINT = " Is a closing quote missing?"
LITERAL_QUOTE_HINT = " If quotes are ordinary characters in this file, try `quoting='none'`."
EMPTY_LINE_PATTERN = re.compile(rb"(?<=\n)(?=\r?\n)")


class CsvFile:
    """One pass over the CSV file `name`, whose text `reader` provides.

    The expected column `names` are used to identify the header row. If `is_verbose` is true,
    skipped lines and stray quotes are logged.
    """

    def __init__(
        self,
        reader: BlockReader,
        name: str,
        options: ReadOptions,
        names: Sequence[str],
        is_verbose: bool,
    ) -> None:
        self.name, self.options, self._is_verbose = name, options, is_verbose
        expected_names = set(map(fold_name, names))
        self._reader = standardize_syntax(reader, name, options, expected_names)
        self._head = self._read_head()
        self._parse_head(head := bytes(self._head.content), expected_names)
        self.header, self.delimiter = self.dialect.header, self.dialect.delimiter
        if self.dialect.skipped_line_count and is_verbose:
            count_text = format_count(self.dialect.skipped_line_count, "line")
            if self.dialect.is_title_inferred:
                header_text = _quote_line(head, self.dialect.header_offset)
                log.warning(f"Skipped {count_text} of {self.name} as a title, above {header_text}.")
            else:
                log.info(f"Skipped {count_text} above the table in {self.name}.")
        if self.dialect.extra_header_count:
            self._log_skipped_rows(format_count(self.dialect.extra_header_count, "more header row"))
        if line_numbers := self.dialect.header_like_line_numbers:
            row_count = 1 + self.dialect.extra_header_count + len(line_numbers)
            self._warn_of_kept_rows(f"line {line_numbers[0]}", "header", f"header_rows={row_count}")

    def get_progress(self) -> float | None:
        return self._reader.get_progress()

    def split(self, file_index: int, part_bytes: int) -> list[TablePart]:
        """Validate the file, and cut it between records into parts of at least `part_bytes`.

        Only a pass from the start can tell a quoted line break from the end of a record. A file is
        not cut if its text is converted, or if its rows depend on the rows before them.
        """
        parts, row_count, self._is_verbose = list[TablePart](), 0, True
        start, line_number = self.dialect.data_offset, self.dialect.data_line_number
        for batch in self.iter_batches():
            row_count += len(batch)
            end, next_line_number = self._next_record
            if end - start >= part_bytes and not (self._drops_totals or batch.blank_mask[-1]):
                span = range(start, end)
                parts.append(TablePart(file_index, row_count, span, line_number, ends_file=False))
                row_count, start, line_number = 0, end, next_line_number
        last_span = range(start, sys.maxsize) if parts else None
        return [*parts, TablePart(file_index, row_count, last_span, line_number)]

    def iter_batches(self, part: TablePart | None = None) -> Iterator[CsvBatch]:
        """Yield the data rows of the file or of its `part`, with an empty batch for each pause.

        Total rows are removed if the first batch contains any, unless `options.keeps_all_rows` is
        true.
        """
        should_check_quotes, dropped_row_count = self._is_verbose, 0
        part = part if part and part.span else None
        self._drops_totals = False if self.options.keeps_all_rows or part else None
        for batch in self._tokenize_blocks(part):
            if not len(batch):
                yield batch
                continue
            if self.options.quoting is None:
                reject_escaped_quotes(self.name, batch)
            if should_check_quotes:
                should_check_quotes = not report_joined_rows(self.name, batch, self.options.strict)
            if self._drops_totals is None:
                self._drops_totals = has_totals(batch)
            if self._drops_totals:
                dropped_row_count += len(total_indices := find_total_rows(batch))
                batch = batch.take(np.delete(np.arange(len(batch)), total_indices))
            if len(batch):
                yield batch
        if dropped_row_count:
            self._log_skipped_rows(f"{format_count(dropped_row_count, 'row')} of totals")

    def _log_skipped_rows(self, description: str) -> None:
        if self._is_verbose:
            log.info(f"Skipped {description} in {self.name}.")

    def _warn_of_kept_rows(self, location: str, role: str, option: str) -> None:
        if self._is_verbose:
            cause = f"{location} of {self.name} may be part of a {role}, but is read as data"
            log.warning(f"{cause}. To skip it, pass `{option}`.")

    def _read_head(self) -> Block:
        """Return a prefix of the file with more than SAMPLE_SIZE lines after `skip_rows`.

        Reading also stops at end of file, at a pause after the first data row, or when the prefix
        length exceeds MAX_ROW_BYTES.
        """
        options, head = self.options, Block(bytearray())
        while not head.is_last and len(head.content) <= MAX_ROW_BYTES:
            head = self._reader.read_block(bytes(head.content), max(HEAD_BYTES, len(head.content)))
            line_count = max(map(head.content.count, b"\r\n")) - (options.skip_rows or 0)
            if line_count > (
                (options.header_rows or options.header) if head.is_paused else SAMPLE_SIZE
            ):
                break
        return head

    def _parse_head(self, head: bytes, expected_names: set[str]) -> None:
        """Set `dialect` from `head`, and validate the encoding and the header's quotes."""
        lines_end = max(head.rfind(b"\n", 0, HEAD_BYTES), head.rfind(b"\r", 0, HEAD_BYTES)) + 1
        require_utf8(head[:lines_end], self.name, 1, self.options.encoding)
        if b"\0" in head[:2]:
            raise BaggingError(f"{self.name} line 1 is not UTF-8. Try `encoding='utf-16-le'`.")
        for line_number, line in enumerate(
            head.splitlines() if len(head) > MAX_ROW_BYTES else (), 1
        ):
            if len(line) > MAX_ROW_BYTES:
                raise make_row_size_error(self.name, line_number)
        dialect = detect_dialect(head, self.name, self.options, expected_names)
        require_utf8(head[: dialect.data_offset], self.name, 1, self.options.encoding)
        block = bytearray(head[dialect.header_offset : dialect.data_offset] + b"\n")
        tokens = Tokens(block, ord(dialect.delimiter), 1, len(dialect.header), b"", True, False)
        if tokens.error_code == UNCLOSED_QUOTE:
            line_number = len(head[: dialect.header_offset].splitlines()) + 1
            raise self._make_syntax_error(tokens, block, line_number)
        self.dialect = dialect

    def _tokenize_blocks(self, part: TablePart | None) -> Iterator[CsvBatch]:
        """Yield a batch for each block that has rows, and an empty one for a pause.

        `_next_record` has the file offset, or 0 if a part cannot start there, and the line number
        of the record that follows the batch.
        """
        width, min_width = len(self.header), self.dialect.min_width
        delimiter, keep_all_rows = self.delimiter, self.options.keeps_all_rows
        syntax = ord(delimiter), min_width, width, self.dialect.header_bytes
        block_size = _compute_block_size(width, cell_bytes=2)
        line_number, empty_row_count = self.dialect.data_line_number, 0
        # The leading line break makes the first record follow one, like every other record.
        block, is_eof, is_paused = self._head
        block[: self.dialect.data_offset] = b"\n"
        stream = self._reader if isinstance(self._reader, InputStream) and width > 1 else None
        if part and part.span and stream:
            stream.select_range(part.span)
            block, is_eof, line_number = bytearray(b"\n"), False, part.line_number
        if not (is_eof or is_paused):
            block, is_eof, is_paused = self._reader.read_block(bytes(block), block_size)
        while True:
            if not is_eof:
                end = self._find_tail_start(block, is_paused)
            else:
                end = len(block) if part and not part.ends_file else self._remove_footer(block)
            if width == 1 and keep_all_rows:
                end = _quote_empty_lines(block, end)
            tokens = Tokens(memoryview(block)[:end], *syntax, is_eof, keep_all_rows)
            remainder = bytes(block[tokens.consumed_bytes :])
            if not block.isascii():
                self._require_utf8(block, tokens, line_number - 1)
            if tokens.error_code:
                raise self._make_syntax_error(tokens, block, line_number - 1)
            line_numbers = tokens.line_indices + np.int64(line_number - 1)
            line_number += tokens.line_count - 1
            end_offset = stream.get_offset() if stream and not is_eof else None
            self._next_record = end_offset - len(remainder) if end_offset else 0, line_number
            empty_row_count += tokens.empty_row_count - 1
            if end - tokens.consumed_bytes > MAX_ROW_BYTES:
                raise make_row_size_error(self.name, line_number, QUOTE_HINT)
            record_fields = tokens.starts, tokens.ends, line_numbers, tokens.has_quotes
            batch = CsvBatch(
                delimiter, range(width), block, *record_fields, tokens.field_counts < 0
            )
            if len(batch):
                if (record_lengths := tokens.ends - tokens.starts).max() > MAX_ROW_BYTES:
                    raise make_row_size_error(self.name, line_numbers[record_lengths.argmax()])
                block_size = _compute_block_size(width, record_lengths.mean() / width)
                if min_width < width:
                    omitted_counts = (width - np.abs(tokens.field_counts)).tolist()
                    batch = batch.extend_records(delimiter.encode() * n for n in omitted_counts)
                yield batch
            if is_paused:
                yield batch.take(np.arange(0))
            if is_eof:
                break
            read_size = max(block_size, len(remainder))
            block, is_eof, is_paused = self._reader.read_block(b"\n" + remainder, read_size)
        if empty_row_count:
            self._log_skipped_rows(format_count(empty_row_count, "empty row"))

    def _find_tail_start(self, block: bytearray, is_paused: bool) -> int:
        """Return the start offset of the suffix of `block` that may contain the footer.

        Tokenization of that suffix is deferred to the next block. If `is_paused`, the suffix
        contains only the lines that would be skipped if the file ended here.
        """
        line_count = self.options.skip_footer
        if is_paused:
            line_count = self._count_footer_lines(block)[1] if line_count is None else line_count
            return (
                block.index(b"\n", find_last_lines(block, line_count)) + 1
                if line_count
                else len(block)
            )
        footer_start = find_last_lines(block, line_count + 1) if line_count else len(block)
        return max(min(footer_start, len(block) - TAIL_BYTES), 1)

    def _count_footer_lines(self, block: bytearray) -> tuple[int, int]:
        return count_footer_lines(block[-TAIL_BYTES:], self.delimiter, len(self.header))

    def _remove_footer(self, block: bytearray) -> int:
        """Delete the footer from `block`, terminate its last line, and return its new length."""
        if (line_count := self.options.skip_footer) is None:
            line_count, ragged_line_count = self._count_footer_lines(block)
            if self.options.keeps_all_rows and line_count > ragged_line_count:
                self._warn_of_kept_rows("the last row", "footer", f"skip_footer={line_count}")
                line_count = ragged_line_count
        if line_count:
            del block[find_last_lines(block, line_count) :]
            self._log_skipped_rows(f"{format_count(line_count, 'line')} below the table")
        if not block.endswith((b"\n", b"\r")):
            block += b"\n"
        return len(block)

    def _require_utf8(self, block: bytearray, tokens: Tokens, first_line: int) -> None:
        """Raise BaggingError if a record of `block`, which starts at `first_line`, is not UTF-8."""
        try:
            str(memoryview(block)[: tokens.consumed_bytes], "utf-8")
        except UnicodeDecodeError as error:
            row_index = np.searchsorted(tokens.starts, error.start, "right") - 1
            record = block[tokens.starts[row_index] : tokens.ends[row_index]]
            line_number = first_line + tokens.line_indices[row_index]
            require_utf8(record, self.name, line_number, self.options.encoding)

    def _make_syntax_error(self, tokens: Tokens, block: bytearray, first_line: int) -> BaggingError:
        """Return the error for `tokens.error_code`. `block` starts at line number `first_line`."""
        line_text = _quote_line(block, tokens.consumed_bytes)
        line_number = first_line + tokens.line_count
        location = f"{self.name} line {line_number}"
        if tokens.error_code == REPEATED_HEADER:
            return BaggingError(f"{location} repeats the header. Remove that line.")
        line = block[tokens.consumed_bytes :].splitlines()[0]
        quoting_hint = BACKSLASH_HINT if b'\\"' in line else LITERAL_QUOTE_HINT * (b'"' in line)
        quoting_hint = "" if self.options.quoting in ("none", "backslash") else quoting_hint
        if tokens.error_code == UNCLOSED_QUOTE:
            cause = f"{location} opens a quote that is never closed: {line_text}"
            remedy = 'Close it, and write a quote inside a cell as ""'
            return BaggingError(f"{cause}. {remedy}.{quoting_hint}")
        width = len(self.dialect.header)
        hint = "Complete or remove the line; if it is the last, the file may be truncated"
        hint += ". For notes below the table, see `skip_footer`"
        if tokens.field_count > width:
            hint = f"Put quotes around cells that contain {quote_text(self.dialect.delimiter)}"
        if tokens.field_count == width + 1 and line_number == self.dialect.data_line_number:
            hint += "; or, if each row starts with its name, name that column in the header"
        if self.delimiter == " ":
            hint = "If runs of spaces separate the columns, try `delimiter='whitespace'`"
        cause = f"has {format_count(tokens.field_count, 'cell')} where the table has {width:,}"
        return BaggingError(f"{location} {cause}: {line_text}. {hint}.{quoting_hint}")


def _compute_block_size(column_count: int, cell_bytes: float) -> int:
    """Return the block size in bytes for `column_count` columns of mean cell size `cell_bytes`."""
    block_size = min(column_count * BLOCK_BYTES_PER_COLUMN, int(MAX_BLOCK_CELLS * cell_bytes))
    return min(max(block_size, BLOCK_BYTES), MAX_ROW_BYTES // 2)


def _quote_empty_lines(block: bytearray, end_offset: int) -> int:
    """Replace each empty line of `block[:end_offset]` with "", and return the updated end offset.

    In a single-column file, an empty line represents a blank cell, except at the end of the file.
    The returned offset excludes the trailing empty lines, which the next block decides.
    """
    trimmed_block = block[:end_offset].rstrip(b"\r\n")
    if b'"' in trimmed_block.replace(b'""', b""):  # an empty line could be inside a quoted cell
        return end_offset
    end_offset = block.find(b"\n", len(trimmed_block), end_offset) + 1 or end_offset
    block[: len(trimmed_block)] = quoted_block = EMPTY_LINE_PATTERN.sub(b'""', trimmed_block)
    return end_offset + len(quoted_block) - len(trimmed_block)


def _quote_line(block: bytes | bytearray, offset: int) -> str:
    """Return the line of `block` at `offset`, truncated and quoted for use in a message."""
    return quote_text(block[offset : offset + 256].splitlines()[0].decode(errors="replace"))
