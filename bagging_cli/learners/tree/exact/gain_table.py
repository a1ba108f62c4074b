"""Skip most columns of a small classification node, by tabulating the Gini gain of every cut.

The gain of a cut depends only on the weight of each class before it. A node with class totals of
20, 30 and 10 has 21 * 31 * 11 such states, which is far fewer than the cuts of 1,000 columns. A
state is indexed like an element of an array of that shape, so each row adds a constant to the
index. A list is then screened with one addition and one lookup per entry.
"""

import cython
from cython import address, cast, declare, double, pointer, size_t, void
from cython.cimports.bagging_cli.learners.tree.structs import MAX_TABLE_BITS, Workspace
from cython.cimports.libc.stdint import int64_t, uint16_t, uint32_t

IMPURITY_UNITS = declare(double, 65_000)  # the stored gain of a perfect split, which fits 16 bits
MIN_ENTRIES_PER_STATE = declare(double, 4)  # a heuristic: with fewer, the table saves no time


def load_gain_table(workspace, node, span_count):
    """Fill `workspace.gain_table` for `node`, if that pays for `span_count` of its spans.

    Return whether it was filled. The summands of `node` must be loaded.
    """
    criterion, table = address(workspace.criterion), address(workspace.gain_table)
    class_count: uint32_t = criterion.class_count or 2
    if not workspace.table.class_count or workspace.limits.uses_entropy:
        return False
    if not criterion.class_count:  # the summands hold the residuals of two classes
        criterion.class_totals[0] = 0
        for i in range(node.row_count):
            row = node.rows[i]
            criterion.class_totals[0] += row.weight * (row.target == node.min_target)
        criterion.class_totals[1] = node.weight - criterion.class_totals[0]

    strides = criterion.class_sums
    state_count: int64_t = 1
    square_sum: double = 0
    for class_id in range(class_count):
        strides[class_id] = state_count
        state_count *= criterion.class_totals[class_id] + 1
        square_sum += criterion.class_totals[class_id] * cast(
            double, criterion.class_totals[class_id]
        )
        if state_count > 1 << MAX_TABLE_BITS:
            return False
    entry_count: size_t = 0
    for i in range(span_count):
        entry_count += node.spans[i].length
    if entry_count < MIN_ENTRIES_PER_STATE * state_count:
        return False

    for i in range(node.row_count):
        row = node.rows[i]
        row_class: size_t = row.target != node.min_target
        if criterion.class_count:
            row_class = criterion.summands[i] >> 32
        table.row_strides[i] = row.weight * strides[row_class]
    table.weight, table.node_purity = node.weight, square_sum / node.weight
    fill_gains(workspace, table.gains, class_count - 1, 0, 0, 0)
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def fill_gains(
    workspace: pointer[Workspace],
    gains: pointer[uint16_t],
    class_id: uint32_t,
    left_weight: double,
    left_squares: double,
    right_squares: double,
) -> void:
    """Write an upper bound to `gains` for each state of the classes up to `class_id`.

    The last three arguments are sums over the later classes, whose weights are fixed.
    """
    table = workspace.gain_table
    total: cython.int = workspace.criterion.class_totals[class_id]
    scale = IMPURITY_UNITS / (table.weight - table.node_purity)
    i: cython.int
    for i in range(total + 1):
        weight: double = i
        left_sum = left_squares + weight * weight
        right_sum = right_squares + (total - weight) * (total - weight)
        weight += left_weight
        if class_id:
            class_gains = gains + i * workspace.criterion.class_sums[class_id]
            fill_gains(workspace, class_gains, class_id - 1, weight, left_sum, right_sum)
        else:
            product = weight * (table.weight - weight)  # only 0 if a side is empty
            purity = left_sum * (table.weight - weight) + right_sum * weight
            gain = (purity - table.node_purity * product) / (product + 1e-9)
            gains[i] = cast(cython.int, gain * scale + 1.5)


def can_span_improve(workspace, span):
    """Return whether any prefix of `span` may exceed `criterion.best_gain`."""
    gains, row_strides = workspace.gain_table.gains, workspace.gain_table.row_strides
    entries, index_mask = span.entries, workspace.table.index_mask
    best_gain = workspace.criterion.best_gain / workspace.criterion.impurity * IMPURITY_UNITS
    state: uint32_t = 0
    max_gain: uint32_t = 0
    i: size_t
    for i in range(span.length):
        state += row_strides[entries[i] & index_mask]
        max_gain = max(max_gain, gains[state])
    return max_gain > best_gain
