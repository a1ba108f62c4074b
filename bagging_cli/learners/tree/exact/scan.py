# distutils: extra_compile_args = -fno-tree-vectorize
"""Find the best cut of one sorted list, with one scan for each criterion.

A cut separates the entries before it from all other rows of the node, including implicit rows.
"""

import cython
from cython import address, bint, cast, declare, double, pointer, size_t
from cython.cimports.bagging_cli.learners.tree.structs import (
    BLOCK_SIZE,
    LONG_BLOCK_BITS,
    GiniSums,
    Node,
    Span,
    Workspace,
    compute_entropy_term,
    compute_gini_gain,
    has_gini_gain,
    init_gini_sums,
    is_distinct,
    move_row_left,
)
from cython.cimports.libc.stdint import int64_t, uint32_t

LONG_LIST_LENGTH = declare(uint32_t, 4096)  # a heuristic: longer lists are scanned in long blocks
# A cut must improve the gain by more than rounding error, so that a tie goes to the column that
# comes first in the seeded order.
GAIN_MARGIN = declare(double, 1 + 1e-12)


def find_best_cut(workspace, node, span):
    """Return the index of the best cut in `span`, and update `criterion.best_gain`.

    Return 0 if no cut exceeds `criterion.best_gain`.
    """
    if workspace.limits.uses_entropy:
        return scan_entropy(workspace, node, span)
    if workspace.criterion.class_count:
        return scan_classes(workspace, node, span)
    last_cut: uint32_t = min(span.length, node.row_count - workspace.limits.min_leaf_rows)
    if last_cut < 3 * BLOCK_SIZE:
        return scan_residuals(workspace, node, span, 0, last_cut, 0, 0)
    return scan_blocks(workspace, node, span, last_cut)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def is_valid_cut(
    workspace: pointer[Workspace], node: pointer[Node], span: Span, cut: uint32_t
) -> bint:
    """Return whether `cut` separates distinct values and is at least `min_leaf_rows`."""
    return cut >= workspace.limits.min_leaf_rows and (
        cut == span.length
        or is_distinct(workspace, node, span.column_index, span.entries[cut - 1], span.entries[cut])
    )


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def scan_residuals(
    workspace: pointer[Workspace],
    node: pointer[Node],
    span: Span,
    start: size_t,
    end: size_t,
    residual_sum: int64_t,
    left_weight: int64_t,
) -> uint32_t:
    """Return the best squared-error cut in (`start`, `end`], or 0 if none improves the gain.

    `residual_sum` and `left_weight` are the sums of the entries before `start`. If the residuals
    before a cut sum to S, its gain is S² / (left weight * right weight).
    """
    summands, index_mask = workspace.criterion.summands, workspace.table.index_mask
    weight_bits, best_gain = workspace.criterion.weight_bits, workspace.criterion.best_gain
    weight_mask: int64_t = (cast(int64_t, 1) << weight_bits) - 1
    node_weight = node.weight
    best_cut: uint32_t = 0
    for i in range(start, end):
        summand = summands[span.entries[i] & index_mask]
        residual_sum += summand >> weight_bits
        left_weight += summand & weight_mask
        weight_product: double = left_weight * (node_weight - left_weight)
        squared_sum: double = residual_sum
        squared_sum *= squared_sum
        if squared_sum > best_gain * weight_product and is_valid_cut(workspace, node, span, i + 1):
            best_cut, best_gain = i + 1, squared_sum / weight_product * GAIN_MARGIN
    workspace.criterion.best_gain = best_gain
    return best_cut


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def scan_blocks(
    workspace: pointer[Workspace], node: pointer[Node], span: Span, last_cut: uint32_t
) -> uint32_t:
    """Return the best squared-error cut in `span`, using about one addition per row.

    The first pass sums blocks of rows and evaluates the cuts at block boundaries. The second pass
    scans only the blocks whose upper bound exceeds the best gain. Return 0 if no cut improves the
    gain.
    """
    criterion, index_mask = address(workspace.criterion), workspace.table.index_mask
    summands, block_sums = criterion.summands, criterion.block_sums
    weight_bits, node_weight = criterion.weight_bits, node.weight
    weight_mask: int64_t = (cast(int64_t, 1) << weight_bits) - 1
    block_size: size_t = BLOCK_SIZE if last_cut < LONG_LIST_LENGTH else 1 << LONG_BLOCK_BITS
    block_count: size_t = last_cut // block_size
    best_cut: uint32_t = 0
    residual_sum: int64_t = 0
    weight: int64_t = 0
    for block_index in range(block_count):
        summand: int64_t = 0
        for j in range(block_size // BLOCK_SIZE):
            entries = span.entries + block_index * block_size + j * BLOCK_SIZE
            for i in range(BLOCK_SIZE):
                summand += summands[entries[i] & index_mask]
        block_sums[block_index] = summand
        residual_sum += summand >> weight_bits
        weight += summand & weight_mask
        divisor: double = weight * (node_weight - weight)
        squared_sum: double = residual_sum
        squared_sum *= squared_sum
        cut: uint32_t = (block_index + 1) * block_size
        if squared_sum > criterion.best_gain * divisor and is_valid_cut(workspace, node, span, cut):
            best_cut, criterion.best_gain = cut, squared_sum / divisor * GAIN_MARGIN

    residual_sum = weight = 0
    slope = criterion.max_residual / (criterion.max_residual - criterion.min_residual)
    for block_index in range(block_count + 1):
        start = block_index * block_size
        end = min(start + block_size, last_cut)
        block_sum = block_sums[block_index] >> weight_bits
        block_weight = block_sums[block_index] & weight_mask
        if block_index == block_count or (
            can_improve(
                workspace, node_weight, slope, residual_sum, weight, block_sum, block_weight
            )
            and is_distinct(
                workspace, node, span.column_index, span.entries[start], span.entries[end - 1]
            )
        ):
            cut = scan_residuals(workspace, node, span, start, end, residual_sum, weight)
            best_cut = cut or best_cut
        residual_sum += block_sum
        weight += block_weight
    return best_cut


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def can_improve(
    workspace: pointer[Workspace],
    node_weight: double,
    slope: double,
    residual_sum: double,
    weight: double,
    block_sum: double,
    block_weight: double,
) -> bint:
    """Return whether the upper bound on the gain within a block exceeds `criterion.best_gain`."""
    max_increase = (block_sum - workspace.criterion.min_residual * block_weight) * slope
    max_sum = max(residual_sum + max_increase, max_increase - residual_sum - block_sum)
    end_weight = weight + block_weight
    weight_product = min(weight * (node_weight - weight), end_weight * (node_weight - end_weight))
    return max_sum * max_sum > workspace.criterion.best_gain * weight_product


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def scan_classes(workspace: pointer[Workspace], node: pointer[Node], span: Span) -> uint32_t:
    """Return the cut in `span` with the highest Gini gain, or 0 if none improves the gain.

    The gain is tested before `is_valid_cut` to reduce branch mispredictions.
    """
    summands, index_mask = workspace.criterion.summands, workspace.table.index_mask
    sums: GiniSums = init_gini_sums(address(workspace.criterion), node.weight)
    best_gain = workspace.criterion.best_gain
    best_cut: uint32_t = 0
    i: size_t
    for i in range(min(span.length, node.row_count - workspace.limits.min_leaf_rows)):
        move_row_left(address(sums), summands[span.entries[i] & index_mask])
        if has_gini_gain(address(sums), best_gain) and is_valid_cut(workspace, node, span, i + 1):
            best_cut, best_gain = i + 1, compute_gini_gain(address(sums), GAIN_MARGIN)
    workspace.criterion.best_gain = best_gain
    return best_cut


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def scan_entropy(workspace: pointer[Workspace], node: pointer[Node], span: Span) -> uint32_t:
    """Return the cut in `span` with the highest information gain, or 0 if none improves it."""
    criterion, index_mask = address(workspace.criterion), workspace.table.index_mask
    sums: GiniSums = init_gini_sums(criterion, node.weight)
    best_cut: uint32_t = 0
    i: size_t
    for i in range(min(span.length, node.row_count - workspace.limits.min_leaf_rows)):
        move_row_left(address(sums), criterion.summands[span.entries[i] & index_mask])
        if is_valid_cut(workspace, node, span, i + 1):
            gain: double = criterion.impurity
            for j in range(criterion.class_count):
                left_weight = sums.classes[j].left_weight
                right_weight = criterion.class_totals[j] - left_weight
                gain -= compute_entropy_term(left_weight, sums.left_weight)
                gain -= compute_entropy_term(right_weight, node.weight - sums.left_weight)
            if gain > criterion.best_gain:
                best_cut, criterion.best_gain = i + 1, gain * GAIN_MARGIN
    return best_cut
