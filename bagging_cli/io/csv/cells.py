"""Split tokenized CSV records into cells, and extract the cells as text or as numbers.

A cell lies between two boundaries. The boundaries of a record are the offsets of the line break
before it, of its delimiters, and of its end.

    text          ⏎ 1 2 , " a , b " , ⏎
    boundaries    0     3           9 10
"""

import cython
import numpy as np
from cython import address, bint, cast, declare, double, pointer, size_t, uchar, void
from cython.cimports.libc.math import NAN
from cython.cimports.libc.stdint import int32_t, int64_t
from cython.cimports.libc.string import memchr, memcpy

QUOTE = declare(uchar, ord('"'))
MINUS = declare(uchar, ord("-"))
ZERO = declare(uchar, ord("0"))
# An integer of this many digits and a power of ten up to this exponent are exact in float64, so
# their quotient is correctly rounded (Clinger's fast path).
MAX_DIGITS = declare(cython.int, 15)
POWERS_OF_TEN = declare(double[16], [10.0**exponent for exponent in range(16)])


def find_boundaries(
    block: cython.const[uchar][::1],
    starts: cython.const[int32_t][::1],
    ends: cython.const[int32_t][::1],
    delimiter: uchar,
    width: size_t,
) -> object:
    """Return the cell boundaries of the records in `block`.

    The result has shape (row_count, width + 1).
    """
    boundary_array = np.empty((starts.shape[0], width + 1), np.int32)
    boundaries: int32_t[:, ::1] = boundary_array
    text = address(block[0])
    with cython.nogil:
        for i in range(starts.shape[0]):
            start, end, row_boundaries = starts[i], ends[i], address(boundaries[i, 0])
            if memchr(text + start, QUOTE, end - start):
                find_quoted_boundaries(text, start, end, delimiter, row_boundaries, width)
            else:
                cell_index: size_t = 1
                for offset in range(start, end):
                    row_boundaries[cell_index] = offset
                    cell_index += text[offset] == delimiter
            row_boundaries[0], row_boundaries[width] = start - 1, end
    return boundary_array


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def find_quoted_boundaries(
    text: cython.p_const_uchar,
    offset: int32_t,
    end_offset: int32_t,
    delimiter: uchar,
    boundaries: pointer[int32_t],
    column_count: size_t,
) -> void:
    """Store the offsets of the unquoted delimiters in `text[offset:end_offset]` in `boundaries`."""
    for cell_index in range(1, column_count):
        # A doubled quote closes one quoted span and opens the next.
        while offset < end_offset and text[offset] == QUOTE:
            offset += 1
            while offset < end_offset and text[offset] != QUOTE:
                offset += 1
            offset += 1
        while offset < end_offset and text[offset] != delimiter:
            offset += 1
        boundaries[cell_index] = min(offset, end_offset)
        offset += 1


def copy_text(
    block: cython.const[uchar][::1],
    left_offsets: cython.const[int32_t][:],
    right_offsets: cython.const[int32_t][:],
) -> tuple:
    """Copy the unquoted cells between `left_offsets` and `right_offsets` to Arrow string buffers.

    Return the offset buffer, with shape (cell_count + 1,), and the data buffer.
    """
    capacity: size_t = 1
    for i in range(left_offsets.shape[0]):
        capacity += right_offsets[i] - left_offsets[i]
    offset_array = np.empty(left_offsets.shape[0] + 1, np.int32)
    text_array = np.empty(capacity, np.uint8)
    offsets: int32_t[::1] = offset_array
    output: uchar[::1] = text_array
    output_size: int32_t = 0
    with cython.nogil:
        for i in range(left_offsets.shape[0]):
            offsets[i] = output_size
            offset, end_offset = left_offsets[i] + 1, right_offsets[i]
            while offset < end_offset and block[offset] == QUOTE:
                offset += 1
                while offset < end_offset and block[offset] != QUOTE:
                    output[output_size] = block[offset]
                    output_size, offset = output_size + 1, offset + 1
                offset += 1
                output[output_size] = QUOTE
                output_size += offset < end_offset and block[offset] == QUOTE
            if offset < end_offset:
                memcpy(address(output[output_size]), address(block[offset]), end_offset - offset)
                output_size += end_offset - offset
    offsets[left_offsets.shape[0]] = output_size
    return offset_array, text_array[:output_size]


def parse_short_decimals(
    block: cython.const[uchar][::1],
    boundaries: cython.const[int32_t][:, ::1],
    field_indices: cython.const[int64_t][::1],
    decimal_separator: uchar,
) -> tuple:
    """Parse the cells of the columns at `field_indices` that are blank or short decimal numbers.

    Return the numbers, with shape (len(field_indices), row_count), and three arrays that describe
    the unparsed cells: flat indices into the numbers, left boundaries and right boundaries.
    """
    row_count: size_t = boundaries.shape[0]
    value_array = np.empty((field_indices.shape[0], row_count))
    unparsed_array = np.empty((3, value_array.size), np.int32)
    number_matrix: double[:, ::1] = value_array
    unparsed_cells: int32_t[:, ::1] = unparsed_array
    unparsed_count: size_t = 0
    with cython.nogil:
        for row_index in range(row_count):
            for i in range(field_indices.shape[0]):
                left_offset = boundaries[row_index, field_indices[i]]
                right_offset = boundaries[row_index, field_indices[i] + 1]
                cell, length = address(block[left_offset + 1]), right_offset - left_offset - 1
                number = address(number_matrix[i, row_index])
                if not parse_decimal(cell, length, decimal_separator, number):
                    unparsed_cells[0, unparsed_count] = i * row_count + row_index
                    unparsed_cells[1, unparsed_count] = left_offset
                    unparsed_cells[2, unparsed_count] = right_offset
                    unparsed_count += 1
    return value_array, *unparsed_array[:, :unparsed_count]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def parse_decimal(
    cell: cython.p_const_uchar, length: int32_t, decimal_separator: uchar, number: cython.p_double
) -> bint:
    """Parse a decimal `cell`, such as 12 or -0.345, and store the value in `number`.

    Return whether parsing succeeded. An empty cell is parsed successfully as NaN.
    """
    number[0] = NAN
    if not 0 < length <= MAX_DIGITS:
        return length <= 0
    is_negative: int32_t = cell[0] == MINUS
    mantissa: int64_t = 0
    decimal_count: int32_t = 0
    for offset in range(is_negative, length):
        digit = cast(uchar, cell[offset] - ZERO)
        if digit < 10:
            mantissa = 10 * mantissa + digit
        elif cell[offset] == decimal_separator and not decimal_count and offset + 1 < length:
            decimal_count = length - 1 - offset
        else:
            return False
    number[0] = mantissa / POWERS_OF_TEN[decimal_count] * (1 - 2 * is_negative)
    return length > is_negative
