"""The kernel that computes the histograms of many columns at once. See `profiles.BinLayout`."""

import cython
import numpy as np
from cython import address, cast, double
from cython.cimports.libc.stdint import int64_t


def count_bins(
    values: cython.const[double][:, ::1],
    edges: cython.const[double][::1],
    edge_offsets: cython.const[int64_t][::1],
    bin_offsets: cython.const[int64_t][::1],
) -> object:
    """Return the concatenated histograms of `values`, which has shape (column_count, row_count).

    Both offset arrays have shape (column_count + 1,). In a column without `edges`, a value is the
    index of its bin. A value that is in no bin is not counted.
    """
    count_array = np.zeros(bin_offsets[values.shape[0]], np.int64)
    counts: int64_t[::1] = count_array
    with cython.nogil:
        for i in range(values.shape[0]):
            edge_count: int64_t = edge_offsets[i + 1] - edge_offsets[i]
            bin_count: int64_t = bin_offsets[i + 1] - bin_offsets[i]
            for row_index in range(values.shape[1]):
                value: double = values[i, row_index]
                if edge_count and value == value:
                    bin_index = find_bin(address(edges[edge_offsets[i]]), edge_count, value)
                    counts[bin_offsets[i] + bin_index] += 1
                elif 0 <= value < bin_count and value == cast(int64_t, value):
                    counts[bin_offsets[i] + cast(int64_t, value)] += 1
    return count_array


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def find_bin(edges: cython.p_const_double, edge_count: int64_t, value: double) -> int64_t:
    """Return the number of `edges` below `value` plus the number at or below it, by bisection."""
    index: int64_t = 0
    while edge_count > 1:
        step: int64_t = edge_count >> 1
        index += step * (edges[index + step] <= value)
        edge_count -= step
    return 2 * index + (edges[index] < value) + (edges[index] <= value)
