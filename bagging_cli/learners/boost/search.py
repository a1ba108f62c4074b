"""A binary search for many values at once, without branches."""

import cython
import numpy as np
from cython import address, double
from cython.cimports.libc.stdint import uint32_t
from cython.cimports.libc.string import memset


def count_lower_keys(keys: cython.const[double][::1], values: cython.const[double][::1]) -> object:
    """Return how many of the ascending `keys` are less than each of `values`: none for NaN."""
    count_array = np.empty(values.shape[0], np.uint32)
    counts: uint32_t[::1] = count_array
    with cython.nogil:
        write_lower_counts(
            address(keys[0]), keys.shape[0], address(values[0]), values.shape[0], address(counts[0])
        )
    return count_array


def write_lower_counts(keys, key_count, values, count, output):
    """Write the result of `count_lower_keys` for `count` values to `output`."""
    memset(output, 0, count * cython.sizeof(uint32_t))
    candidate_count: uint32_t = key_count + 1
    while candidate_count > 1:
        step: uint32_t = candidate_count // 2
        pivots = keys + (step - 1)
        for i in range(count):  # With the values in the inner loop, their loads overlap.
            output[i] += step & -(values[i] > pivots[output[i]])
        candidate_count -= step
