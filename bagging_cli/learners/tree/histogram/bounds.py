"""Prune the bins of a column that cannot contain a node's best cut, using only its histogram.

The gain of a cut between bins is known, and the best such gain is a lower bound. The Gini gain is a
sum of one-vs-rest terms. Within a range of bins, the term of a class is largest if all its rows
precede or follow the other rows. Ranges whose upper bound exceeds the lower bound are bisected
recursively: to single bins, or to short ranges if each bin has one value.

`base_edge` is subtracted from the weights before a cut. It is the edge after the bin of missing
values if those rows are assigned to the side after the cut, and otherwise the first edge, which is
zero.
"""

import cython
from cython import bint, declare, double, pointer
from cython.cimports.bagging_cli.learners.tree.structs import (
    MIXED_BIN,
    BinSearch,
    PackedWeight,
    get_class_weight,
    get_weight,
)
from cython.cimports.libc.stdint import int64_t, uint32_t
from cython.cimports.libc.string import memset

BOUND_FACTOR = declare(double, 1 - 1e-9)  # below 1, so that the cut that set the bound exceeds it
# A heuristic: evaluating every cut in a range of this many bins costs less than bisecting it.
MAX_SCANNED_BINS = declare(uint32_t, 40)


def mark_candidate_bins(search):
    """Set `search.candidate_mask` for the bins in which a cut may exceed `gain_bound`.

    Cuts at the edges of a bin are included, and `gain_bound` may be increased. Return whether any
    bin was marked.
    """
    memset(search.candidate_mask, 0, search.column.bin_count)
    has_candidate = mark_range(search, 0, search.column.bin_count, search.histogram)
    if search.histogram[search.channel_count]:  # repeat with the missing values after the cut
        base_edge = search.histogram + search.channel_count
        has_candidate |= mark_range(search, 1, search.column.bin_count, base_edge)
    return has_candidate


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def mark_range(
    search: pointer[BinSearch], start: uint32_t, end: uint32_t, base_edge: pointer[PackedWeight]
) -> bint:
    """Mark the candidate bins in the index range [`start`, `end`) by recursive bisection.

    Return whether the range contains a candidate bin.
    """
    start_edge = search.histogram + start * search.channel_count
    end_edge = search.histogram + end * search.channel_count
    has_candidate: bint
    if start_edge[0] == end_edge[0] or not can_improve(search, start_edge, end_edge, base_edge):
        return False
    if end - start <= (1 if search.column.has_mixed_bins else MAX_SCANNED_BINS):
        return mark_each_bin(search, start, end, base_edge)
    middle = (start + end) // 2
    middle_edge = search.histogram + middle * search.channel_count
    update_bound(search, compute_gain(search, middle_edge, base_edge))
    has_candidate = mark_range(search, start, middle, base_edge)
    return mark_range(search, middle, end, base_edge) or has_candidate


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def mark_each_bin(
    search: pointer[BinSearch], start: uint32_t, end: uint32_t, base_edge: pointer[PackedWeight]
) -> bint:
    """Mark the non-empty bins in [`start`, `end`) that are mixed or have a cut above the bound.

    If the column has mixed bins, the range must be one bin. Return whether any bin was marked.
    """
    has_candidate: bint = False
    is_mixed: bint = search.column.has_mixed_bins and search.column.example_rows[start] == MIXED_BIN
    edge = search.histogram + start * search.channel_count
    end_gain = compute_gain(search, edge, base_edge)
    for i in range(start, end):
        start_edge, edge = edge, edge + search.channel_count
        start_gain, end_gain = end_gain, compute_gain(search, edge, base_edge)
        if (is_mixed or max(start_gain, end_gain) > search.gain_bound) and start_edge[0] != edge[0]:
            search.candidate_mask[i] = has_candidate = True
            update_bound(search, end_gain)
    return has_candidate


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def can_improve(
    search: pointer[BinSearch],
    start_edge: pointer[PackedWeight],
    end_edge: pointer[PackedWeight],
    base_edge: pointer[PackedWeight],
) -> bint:
    """Return whether any cut between `start_edge` and `end_edge` could exceed `gain_bound`."""
    max_gain: double = 0
    for i in range(search.active_count):
        channel = search.active_channels[i]
        class_weight: PackedWeight = get_class_weight(end_edge[channel] - start_edge[channel])
        class_weights = class_weight << 32 | class_weight
        # The weights before the cut if the rows of this class come first, and if they come last.
        first_weights = start_edge[channel] + class_weights - base_edge[channel]
        last_weights = end_edge[channel] - class_weights - base_edge[channel]
        first_square = compute_square(search, channel, first_weights)
        last_square = compute_square(search, channel, last_weights)
        if search.active_count == 1:  # a single term needs no division
            is_first_above = is_above_bound(search, first_square, first_weights)
            return is_first_above | is_above_bound(search, last_square, last_weights)
        first_gain = first_square / max(multiply_weights(search, first_weights), 1)
        max_gain += max(first_gain, last_square / max(multiply_weights(search, last_weights), 1))
    return max_gain > search.gain_bound


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def is_above_bound(search: pointer[BinSearch], square_sum: double, weights: PackedWeight) -> bint:
    """Return whether the gain of a cut exceeds `gain_bound`. Return False if a side is empty."""
    return square_sum > search.gain_bound * multiply_weights(search, weights)


def compute_gain(search, edge, base_edge):
    """Return the gain of the cut at `edge` if it exceeds `gain_bound`, and -1 otherwise."""
    square_sum: double = 0
    for i in range(search.active_count):
        channel = search.active_channels[i]
        square_sum += compute_square(search, channel, edge[channel] - base_edge[channel])
    left_weights: PackedWeight = edge[0] - base_edge[0]
    if not is_above_bound(search, square_sum, left_weights):
        return -1
    return square_sum / multiply_weights(search, left_weights)


def compute_residual_sum(search, channel, left_weights):
    """Return the residual sum in `channel`, multiplied by the node weight to be an integer."""
    class_weight: int64_t = get_class_weight(left_weights)
    return class_weight * search.weight - get_weight(left_weights) * search.class_weights[channel]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_square(search: pointer[BinSearch], channel: uint32_t, weights: PackedWeight) -> double:
    """Return the square of `compute_residual_sum`."""
    residual_sum: double = compute_residual_sum(search, channel, weights)
    return residual_sum * residual_sum


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def multiply_weights(search: pointer[BinSearch], left_weights: PackedWeight) -> double:
    """Return the product of the total weights on the two sides of a cut."""
    total_weight: int64_t = get_weight(left_weights)
    return total_weight * (search.weight - total_weight)


def update_bound(search, gain):
    """Set `search.gain_bound` to `gain * BOUND_FACTOR` if that is positive and greater."""
    if gain > 0:
        search.gain_bound = max(search.gain_bound, gain * BOUND_FACTOR)
