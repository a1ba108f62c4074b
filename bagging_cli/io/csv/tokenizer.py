"""Find the start offset, end offset and line index of each record in a block of CSV bytes.

These values allow parallel parsing of blocks, physical line numbers in error messages, and copying
of records without parsing.
"""

import cython
import numpy as np
from cython import Py_ssize_t, address, bint, cast, declare, p_const_uchar, pointer, uchar
from cython.cimports.libc.stdint import int32_t
from cython.cimports.libc.string import memchr

QUOTE = declare(uchar, ord('"'))
SPACE = declare(uchar, ord(" "))
TAB = declare(uchar, ord("\t"))
LF = declare(uchar, ord("\n"))
CR = declare(uchar, ord("\r"))
END_OF_FILE = declare(uchar, 0x1A)  # the end-of-file marker of DOS programs

# The values of `Tokens.error_code`, which is 0 if tokenizing reached the end of the block.
RAGGED_ROW, UNCLOSED_QUOTE, REPEATED_HEADER = range(1, 4)

# `break_count` counts the line breaks inside quoted fields.
Record = cython.struct(
    end=Py_ssize_t, field_count=cython.int, break_count=cython.int, has_stray_quote=bint
)


@cython.final
@cython.cclass
class Tokens:
    """The complete records of `block`, which must end with a line break if `is_last` is true.

    `starts`, `ends`, `line_indices` and `field_counts` have shape (row_count,). A record has from
    `min_width` to `width` fields. Excess trailing delimiters and empty rows are omitted. If
    `keep_blank_rows` is true, empty rows with enough fields are retained. The field count of a row
    of blank cells is negated. Tokenization stops at a record that is malformed or that equals a
    non-empty `header`.
    """

    starts = declare(object, visibility="readonly")
    ends = declare(object, visibility="readonly")
    line_indices = declare(object, visibility="readonly")
    field_counts = declare(object, visibility="readonly")
    consumed_bytes = declare(Py_ssize_t, visibility="readonly")
    line_count = declare(cython.int, visibility="readonly")
    empty_row_count = declare(cython.int, visibility="readonly")
    has_quotes = declare(bint, visibility="readonly")
    error_code = declare(cython.int, visibility="readonly")
    field_count = declare(cython.int, visibility="readonly")  # of the ragged record
    text: cython.p_uchar
    size: Py_ssize_t
    delimiter: uchar

    def __init__(
        self,
        block: uchar[::1],
        delimiter: uchar,
        min_width: cython.int,
        width: cython.int,
        header: bytes,
        is_last: bint,
        keep_blank_rows: bint,
    ) -> None:
        self.text, self.size, self.delimiter = address(block[0]), block.shape[0], delimiter
        if not is_last and self.text[self.size - 1] == CR:
            self.size -= 1  # its line feed may be in the next block
        span_array = np.empty((self.size // min_width + 1, 4), np.int32)
        record_spans: int32_t[:, ::1] = span_array
        header_text: p_const_uchar = header
        header_size: Py_ssize_t = len(header)
        error_codes: cython.int[3] = [RAGGED_ROW, UNCLOSED_QUOTE, REPEATED_HEADER]
        row_count: Py_ssize_t = 0
        start: Py_ssize_t = 0
        next_lf = next_cr = next_quote = start - 1

        with cython.nogil:
            while start < self.size:
                next_lf = self.find_byte(start, LF, next_lf)
                next_cr = self.find_byte(start, CR, next_cr)
                next_quote = self.find_byte(start, QUOTE, next_quote)
                if next_quote < min(next_lf, next_cr):
                    self.has_quotes = True
                    record = self.scan_quoted_record(start)
                else:
                    record = self.scan_unquoted_record(start, min(next_lf, next_cr))
                if record.has_stray_quote or record.end == self.size:
                    self.error_code = error_codes[1] if record.has_stray_quote or is_last else 0
                    break
                next_start = record.end + self.get_break_length(record.end)
                end, trimmed_end = record.end, self.trim_record(start, record.end, width)
                can_be_blank: bint = (
                    keep_blank_rows and width > 1 and record.field_count >= min_width
                )
                if trimmed_end == start and not can_be_blank:
                    self.empty_row_count += 1
                else:
                    while record.field_count > width and end > trimmed_end:
                        end -= 1
                        record.field_count -= self.text[end] == delimiter
                    if not min_width <= record.field_count <= width:
                        self.error_code, self.field_count = error_codes[0], record.field_count
                        break
                    if header_size and is_header_line(
                        self.text + start, trimmed_end - start, header_text, header_size
                    ):
                        self.error_code = error_codes[2]
                        break
                    record_spans[row_count, 0], record_spans[row_count, 1] = start, end
                    record_spans[row_count, 2] = self.line_count
                    is_quoted_blank: bint = trimmed_end == start + 2 and self.text[start] == QUOTE
                    sign: cython.int = -1 if trimmed_end == start or is_quoted_blank else 1
                    record_spans[row_count, 3] = sign * record.field_count
                    row_count += 1
                self.line_count += 1 + record.break_count
                start = next_start
        self.consumed_bytes = start
        self.starts, self.ends, self.line_indices, self.field_counts = span_array[
            :row_count
        ].T.copy()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def find_byte(self, start: Py_ssize_t, byte: uchar, cached_offset: Py_ssize_t) -> Py_ssize_t:
        """Return the offset of the first `byte` at or after `start`, or `size` if not found.

        `cached_offset` is the result of the previous search for `byte`.
        """
        if cached_offset >= start:
            return cached_offset
        match_pointer = cast(cython.p_uchar, memchr(self.text + start, byte, self.size - start))
        return match_pointer - self.text if match_pointer else self.size

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def get_break_length(self, offset: Py_ssize_t) -> cython.int:
        """Return the length of the line break at `offset`: 2 for CRLF, and otherwise 1."""
        block = self.text
        return 1 + (block[offset] == CR and offset + 1 < self.size and block[offset + 1] == LF)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def scan_unquoted_record(self, start: Py_ssize_t, end: Py_ssize_t) -> Record:
        """Count the fields of the record from `start` to `end`, which contains no quote."""
        text, delimiter = self.text, self.delimiter
        field_count: cython.int = 1
        while start < end:
            # An 8-bit counter lets the compiler vectorize the loop over 16 bytes at a time.
            delimiter_count: uchar = 0
            for i in range(start, min(start + 240, end)):
                delimiter_count += text[i] == delimiter
            field_count += delimiter_count
            start += 240
        return Record(end, field_count, 0, False)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def scan_quoted_record(self, offset: Py_ssize_t) -> Record:
        """Scan the record at `offset`, moving each opening quote before any leading spaces.

        A quote character opens a quoted field only at the start of a field.
        """
        text, size, delimiter = self.text, self.size, self.delimiter
        record = Record(size, 1, 0, False)
        while True:
            field_start = offset
            while offset < size and text[offset] == SPACE and delimiter != SPACE:
                offset += 1
            if offset < size and text[offset] == QUOTE:
                text[offset] = SPACE
                text[field_start] = QUOTE  # so that a quoted cell always starts with its quote
                old_break_count = record.break_count
                offset = self.find_closing_quote(offset + 1, address(record)) + 1
                while offset < size and text[offset] == SPACE and delimiter != SPACE:
                    offset += 1
                # Text after a multi-line quoted span indicates a stray quote that has joined rows.
                is_multiline: bint = record.break_count > old_break_count
                if is_multiline and offset < size and not self.is_field_end(offset):
                    record.has_stray_quote = True
            while offset < size and not self.is_field_end(offset):
                offset += 1
            if offset >= size or text[offset] != delimiter:
                record.end = min(offset, size)
                return record
            record.field_count += 1
            offset += 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def find_closing_quote(self, offset: Py_ssize_t, record: pointer[Record]) -> Py_ssize_t:
        """Return the offset of the first closing quote at or after `offset`.

        Increment `record.break_count` for each line break before the closing quote.
        """
        block = self.text
        while offset < self.size:
            if block[offset] == QUOTE:
                if offset + 1 == self.size or block[offset + 1] != QUOTE:
                    break
                offset += 1
            elif block[offset] == LF or block[offset] == CR:
                record.break_count += self.get_break_length(offset) == 1
            offset += 1
        return offset

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def is_field_end(self, offset: Py_ssize_t) -> bint:
        return self.text[offset] in (self.delimiter, LF, CR)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def trim_record(self, start: Py_ssize_t, end: Py_ssize_t, width: cython.int) -> Py_ssize_t:
        """Return the end offset of the record from `start` to `end`, less trailing blank fields.

        If `width` is 1, the field "" is retained, because CSV writers use it to distinguish a blank
        cell from an empty line.
        """
        block = self.text
        while end > start:
            last_byte = block[end - 1]
            if last_byte in (self.delimiter, SPACE, TAB, END_OF_FILE):
                end -= 1
            elif (
                last_byte == QUOTE
                and width > 1
                and end - 2 >= start
                and block[end - 2] == QUOTE
                and (end - 2 == start or block[end - 3] == self.delimiter)
            ):
                end -= 2
            else:
                break
        return end


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def is_header_line(
    line: p_const_uchar, line_size: Py_ssize_t, header: p_const_uchar, header_size: Py_ssize_t
) -> bint:
    """Return whether `line` equals `header`, ignoring spaces, quotes, ASCII case and a BOM."""
    has_bom: bint = line_size > 3 and line[0] == 0xEF and line[1] == 0xBB and line[2] == 0xBF
    i: Py_ssize_t = 3 if has_bom else 0
    j: Py_ssize_t = 0
    while True:
        while i < line_size and (line[i] == SPACE or line[i] == QUOTE):
            i += 1
        while j < header_size and (header[j] == SPACE or header[j] == QUOTE):
            j += 1
        if i == line_size or j == header_size:
            return i == line_size and j == header_size
        x, y = line[i], header[j]
        if x != y and not (x ^ y == 32 and ord("a") <= x | 32 <= ord("z")):
            return False
        i += 1
        j += 1
