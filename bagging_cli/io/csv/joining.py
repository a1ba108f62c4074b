"""Join cells into CSV lines with minimal quoting, which the pyarrow writer does not support."""

import cython
import numpy as np
from cython import Py_ssize_t, address, bint, cast, declare, pointer, sizeof, uchar
from cython.cimports.libc.stdint import int32_t
from cython.cimports.libc.string import memcpy

QUOTE = declare(uchar, ord('"'))
LF = declare(uchar, ord("\n"))
CR = declare(uchar, ord("\r"))

# The buffers of one segment as C pointers, for use without the GIL.
View = cython.struct(
    text=cython.p_const_uchar,
    starts=pointer[cython.const[int32_t]],
    ends=pointer[cython.const[int32_t]],
    is_csv=bint,
)


def join_lines(segments: list, delimiter: uchar) -> tuple:
    """Build one CSV line per row by joining the corresponding `segments` with `delimiter`.

    Return the output bytes and the end offset of each line, including its line break. The offsets
    have shape (row_count,).
    """
    segment_count: Py_ssize_t = len(segments)
    row_count: Py_ssize_t = len(segments[0].starts)
    view_buffer: uchar[::1] = np.empty(segment_count * sizeof(View), np.uint8)
    views = cast(pointer[View], address(view_buffer[0]))
    capacity = 0
    for index, segment in enumerate(segments):
        text: cython.const[uchar][::1] = segment.text
        starts: cython.const[int32_t][::1] = segment.starts
        ends: cython.const[int32_t][::1] = segment.ends
        views[index] = View(address(text[0]), address(starts[0]), address(ends[0]), segment.is_csv)
        byte_count = (segment.ends - segment.starts).sum(dtype=np.int64)
        capacity = capacity + byte_count * (1 if segment.is_csv else 2) + 3 * row_count

    output_array, end_array = np.empty(capacity, np.uint8), np.empty(row_count, np.int64)
    output: uchar[::1] = output_array
    line_ends: cython.longlong[::1] = end_array
    output_start = cursor = address(output[0])
    with cython.nogil:
        for j in range(row_count):
            line_start = cursor
            for i in range(segment_count):
                cell = views[i].text + views[i].starts[j]
                length: Py_ssize_t = views[i].ends[j] - views[i].starts[j]
                if not views[i].is_csv and has_special_byte(cell, length, delimiter):
                    cursor = write_quoted_cell(cursor, cell, length)
                else:
                    memcpy(cursor, cell, length)
                    cursor += length
                if segment_count == 1 and cursor == line_start:  # readers skip an empty line
                    cursor = write_quoted_cell(cursor, cell, 0)
                cursor[0] = LF if i == segment_count - 1 else delimiter
                cursor += 1
            line_ends[j] = cursor - output_start
    return output_array[: cursor - output_start], end_array


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def has_special_byte(cell: cython.p_const_uchar, length: Py_ssize_t, delimiter: uchar) -> bint:
    """Return whether `cell` contains `delimiter`, a quote or a line break."""
    is_special: uchar = 0
    for i in range(length):
        byte = cell[i]
        is_special |= (byte == delimiter) | (byte == QUOTE) | (byte == LF) | (byte == CR)
    return is_special


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def write_quoted_cell(
    cursor: cython.p_uchar, cell: cython.p_const_uchar, length: Py_ssize_t
) -> cython.p_uchar:
    """Write `cell` at `cursor` as a quoted CSV field, and return a pointer to the next byte.

    Each quote character in `cell` is escaped by doubling.
    """
    cursor[0] = QUOTE
    cursor += 1
    for i in range(length):
        cursor[0] = cursor[1] = cell[i]
        cursor += 1 + (cell[i] == QUOTE)
    cursor[0] = QUOTE
    return cursor + 1
