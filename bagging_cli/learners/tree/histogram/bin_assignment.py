"""The kernel of binning.py: divide each sorted list of a batch into bins of similar sizes."""

import cython
from cython import address, bint, cast, double, pointer, size_t, uchar
from cython.cimports.bagging_cli.learners.tree.structs import MIXED_BIN, ColumnHeader, Entry
from cython.cimports.libc.stdint import int32_t, uint32_t, uint64_t
from cython.cimports.libc.string import memset


def assign_bins(
    values: cython.const[double][:, ::1],
    headers: cython.const[ColumnHeader][::1],
    entries: cython.const[Entry][::1],
    index_bits: uint32_t,
    bins: uchar[:, ::1],
    example_rows: int32_t[:, ::1],
    bin_counts: uint32_t[::1],
) -> None:
    """Write the bin index of each row of each column to `bins`, and the column's bin count.

    The first bin contains the missing values, and the last bin contains the implicit rows.
    `example_rows` has shape (column_count, max_bin_count). It receives the index of a row in each
    bin, or MIXED_BIN if the bin contains several distinct values.
    """
    row_count: size_t = bins.shape[1]
    index_mask: uint32_t = (cast(uint64_t, 1) << index_bits) - 1
    max_value_bins: size_t = example_rows.shape[1] - 2
    bin_ends = cython.declare(uint32_t[256])
    with cython.nogil:
        for j in range(headers.shape[0]):
            header: ColumnHeader = headers[j]
            column_entries, column_bins = address(entries[header.offset]), address(bins[j, 0])
            examples = address(example_rows[j, 0])
            last_bin = divide_list(
                header, column_entries, index_mask, max_value_bins, bin_ends, examples
            )
            memset(column_bins, last_bin, row_count)
            start: size_t = 0
            for bin_index in range(last_bin):
                for i in range(start, bin_ends[bin_index]):
                    column_bins[column_entries[i] & index_mask] = bin_index
                start = bin_ends[bin_index]
            for i in range(0 if header.level_count else row_count):
                if values[header.vector_index, i] == header.implicit_value:
                    examples[last_bin] = i
                    break
            bin_counts[j] = last_bin + 1


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def divide_list(
    header: ColumnHeader,
    entries: pointer[cython.const[Entry]],
    index_mask: uint32_t,
    max_value_bins: size_t,
    bin_ends: pointer[uint32_t],
    example_rows: pointer[int32_t],
) -> size_t:
    """Write the end and the example row of each bin of `entries`, and return the bin count.

    A run of equal values is never divided. If there are more than `max_value_bins` runs, a bin
    starts at each run that contains one of that many quantiles. A run with several has its own bin.
    """
    start = bin_ends[0] = header.missing_count
    example_rows[0] = entries[0] & index_mask if header.missing_count else 0
    value_length: uint64_t = header.length - start
    bin_count: size_t = 1
    quantile_index: uint64_t = 0
    quantile_count: size_t = 0
    while start < header.length:
        end: uint32_t = start + 1
        while end < header.length and entries[end] ^ entries[start] <= index_mask:
            end += 1
        follows_frequent_value: bint = quantile_count > 1
        quantile_count = 0
        while quantile_index * value_length < (end - header.missing_count) * max_value_bins:
            quantile_index += 1
            quantile_count += 1
        if quantile_count or follows_frequent_value or header.value_count <= max_value_bins:
            example_rows[bin_count] = entries[start] & index_mask
            bin_count += 1
        else:
            example_rows[bin_count - 1] = MIXED_BIN
        start = bin_ends[bin_count - 1] = end
    return bin_count
