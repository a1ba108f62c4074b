"""The kernels of quantiles and trimmed means, which find a rank without a pass over the rows.

Rows are sorted by value and divided into chunks. A table has the cumulative sum of each bucket at
each chunk boundary, so its product with a resample's draw counts is that resample's cumulative sum.
"""

import cython
from cython import Py_ssize_t, double
from cython.cimports.libc.stdint import int32_t


def sum_chunks(
    terms: cython.const[double][::1] | None,
    unit_ids: cython.const[int32_t][::1],
    bucket_ids: cython.const[int32_t][::1],
    chunk_size: Py_ssize_t,
    chunk_sums: double[:, ::1],
) -> None:
    """Add each row's term, or 1 if `terms` is None, to `chunk_sums[chunk, bucket]`."""
    has_terms: cython.bint = terms is not None
    with cython.nogil:
        for chunk in range(chunk_sums.shape[0]):
            for i in range(chunk * chunk_size, min((chunk + 1) * chunk_size, unit_ids.shape[0])):
                chunk_sums[chunk, bucket_ids[unit_ids[i]]] += terms[i] if has_terms else 1


def average_ranks(
    values: cython.const[double][::1],
    weights: cython.const[double][::1] | None,
    unit_ids: cython.const[int32_t][::1],
    bucket_ids: cython.const[int32_t][::1],
    draw_counts: cython.const[double][:, ::1],
    chunk_size: Py_ssize_t,
    weight_table: cython.const[double][:, ::1],
    value_table: cython.const[double][:, ::1] | None,
    rank_starts: cython.const[double][::1],
    rank_ends: cython.const[double][::1],
    means: double[::1],
) -> None:
    """Set `means` to each resample's mean value from its rank in `rank_starts` to `rank_ends`.

    A row occupies as many ranks as its draw count times its weight, which is 1 if `weights` is
    None. The tables have shape (chunk_count + 1, bucket_count), and accumulate the weights and the
    weighted values. Without `value_table`, every row between the two ranks is visited.
    """
    has_weights: cython.bint = weights is not None
    has_value_table: cython.bint = value_table is not None
    size, chunk_count = draw_counts.shape[1], weight_table.shape[0] - 1
    with cython.nogil:
        for resample in range(draw_counts.shape[0]):
            counts = cython.address(draw_counts[resample, 0])
            start, end = rank_starts[resample], rank_ends[resample]
            table = cython.address(weight_table[0, 0])
            chunk = _find_chunk(counts, table, size, chunk_count, start)
            last_chunk = (
                _find_chunk(counts, table, size, chunk_count, end) if has_value_table else 0
            )
            rank = _dot(counts, table + chunk * size, size)
            i: Py_ssize_t = chunk * chunk_size
            # Values are summed relative to the first, so that the mean of equal values is exact.
            first_value: double = 0
            excess: double = 0
            while i < values.shape[0] and rank < end:
                if rank <= start:
                    first_value = values[i]
                elif i < last_chunk * chunk_size and i % chunk_size == 0:
                    last_rank = _dot(counts, table + last_chunk * size, size)
                    excess += _dot(counts, cython.address(value_table[last_chunk, 0]), size)
                    excess -= _dot(counts, cython.address(value_table[i // chunk_size, 0]), size)
                    excess -= first_value * (last_rank - rank)
                    i, rank = last_chunk * chunk_size, last_rank
                weight: double = counts[bucket_ids[unit_ids[i]]] * (
                    weights[i] if has_weights else 1
                )
                excess += min(weight, end - rank) * (values[i] - first_value)
                i, rank = i + 1, rank + weight
            means[resample] = first_value + excess / (end - start)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _find_chunk(
    counts: cython.p_const_double,
    table: cython.p_const_double,
    size: Py_ssize_t,
    chunk_count: Py_ssize_t,
    rank: double,
) -> Py_ssize_t:
    """Return the last chunk that starts at or before `rank`, by bisection."""
    low: Py_ssize_t = 0
    high = chunk_count
    while high - low > 1:
        middle = (low + high) // 2
        if _dot(counts, table + middle * size, size) <= rank:
            low = middle
        else:
            high = middle
    return low


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _dot(left: cython.p_const_double, right: cython.p_const_double, size: Py_ssize_t) -> double:
    """Return an inner product. Four partial sums let the additions overlap."""
    sums = cython.declare(double[4], [0, 0, 0, 0])
    for block in range(size // 4):
        for lane in range(4):
            sums[lane] += left[4 * block + lane] * right[4 * block + lane]
    for i in range(size - size % 4, size):
        sums[0] += left[i] * right[i]
    return (sums[0] + sums[1]) + (sums[2] + sums[3])
