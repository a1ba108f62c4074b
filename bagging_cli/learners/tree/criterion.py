"""Compute the statistics, the leaf value and the packed row summands of a tree node."""

import cython
from cython import address, bint, cast, declare, double, pointer, size_t, void
from cython.cimports.bagging_cli.learners.tree.structs import (
    LONG_BLOCK_BITS,
    Node,
    Workspace,
    compute_entropy_term,
)
from cython.cimports.libc.stdint import int64_t, uint32_t

# All splits of a node of this many rows are enumerated. There are at most 15.
MAX_ENUMERATED_ROWS = declare(uint32_t, 5)
# A node with a smaller target range is a leaf, because its fixed-point scale would overflow.
MIN_TARGET_RANGE = declare(double, 1e-280)


def summarize_node(workspace, node):
    """Compute the weight and target statistics of `node`, and set `node.is_leaf`."""
    rows = node.rows
    # Offsets from one row keep the mean precise when targets are large and close together.
    base_target = min_target = max_target = rows[0].target
    offset_sum: double = 0
    weight: int64_t = 0
    max_row_weight: uint32_t = 0
    for i in range(node.row_count):
        row = rows[i]
        offset_sum += row.weight * (row.target - base_target)
        weight += row.weight
        max_row_weight = max(max_row_weight, row.weight)
        min_target = min(min_target, row.target)
        max_target = max(max_target, row.target)
    node.weight, node.max_row_weight = weight, max_row_weight
    node.min_target, node.max_target, node.mean_offset = min_target, max_target, offset_sum / weight
    node.is_leaf = (
        max_target - min_target < MIN_TARGET_RANGE
        or node.row_count < workspace.limits.min_split_rows
        or node.depth >= workspace.limits.max_depth
    )


def load_summands(workspace, node):
    """Pack the target and weight of each row of `node` into one integer summand.

    A split scan then requires one addition per row.
    """
    if workspace.limits.uses_entropy:
        load_entropy(workspace, node)
        return
    workspace.criterion.class_count = 0
    if workspace.table.class_count > 2:
        load_classes(workspace, node)
    # With two classes, Gini and squared error select the same split; the latter scans faster.
    if workspace.criterion.class_count <= 2:
        load_residuals(workspace, node)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def load_residuals(workspace: pointer[Workspace], node: pointer[Node]) -> void:
    """Store the fixed-point residuals of the rows of `node` in `criterion.summands`.

    Fixed-point sums are exact, and therefore independent of the order of tied rows.
    """
    weight_bits = count_bits(node.max_row_weight) + LONG_BLOCK_BITS
    headroom_bits = max(weight_bits + LONG_BLOCK_BITS, count_bits(node.row_count))
    int64_one: int64_t = 1
    weighted_range = (node.max_target - node.min_target) * node.max_row_weight
    scale_factor: double = (int64_one << (62 - headroom_bits)) / weighted_range
    rows, summands = node.rows, workspace.criterion.summands
    base_target, mean_offset = rows[0].target, node.mean_offset
    square_sum: double = 0
    for i in range(node.row_count):
        row = rows[i]
        residual = (row.target - base_target - mean_offset) * scale_factor
        weighted_residual = residual * row.weight
        square_sum += weighted_residual * residual
        summands[i] = cast(int64_t, weighted_residual) * (int64_one << weight_bits) + row.weight
    criterion = address(workspace.criterion)
    criterion.class_count, criterion.weight_bits = 0, weight_bits
    criterion.min_residual = (node.min_target - base_target - mean_offset) * scale_factor
    criterion.max_residual = (node.max_target - base_target - mean_offset) * scale_factor
    criterion.impurity = square_sum / node.weight
    is_enumerable: bint = node.row_count <= MAX_ENUMERATED_ROWS
    criterion.max_gain = compute_max_gain(workspace, node) if is_enumerable else criterion.impurity


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_max_gain(workspace: pointer[Workspace], node: pointer[Node]) -> double:
    """Return the maximum gain over all row subsets of `node`.

    The split search terminates early if a column attains this upper bound.
    """
    sums = declare(int64_t[16])
    sums[0] = 0
    subset_count: size_t = 1
    max_gain: double = 0
    for i in range(node.row_count - 1):
        for j in range(subset_count):
            summand = sums[subset_count + j] = sums[j] + workspace.criterion.summands[i]
            residual_sum: double = summand >> workspace.criterion.weight_bits
            weight: double = summand & ((cast(int64_t, 1) << workspace.criterion.weight_bits) - 1)
            gain = residual_sum * residual_sum / (weight * (node.weight - weight))
            max_gain = max(max_gain, gain)
        subset_count *= 2
    return max_gain


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def load_classes(workspace: pointer[Workspace], node: pointer[Node]) -> void:
    """Store the class id and weight of each row of `node` in `criterion.summands`.

    Only the classes present in `node` are assigned ids, which are consecutive from 0.
    """
    rows, class_ids = node.rows, workspace.criterion.class_ids
    class_totals, class_codes = workspace.criterion.class_totals, workspace.criterion.class_codes
    class_count: uint32_t = 0
    for i in range(node.row_count):
        class_code = cast(uint32_t, rows[i].target)
        if not class_ids[class_code]:
            class_totals[class_count], class_codes[class_count] = 0, class_code
            class_count += 1
            class_ids[class_code] = class_count
        class_id: int64_t = class_ids[class_code] - 1
        class_totals[class_id] += rows[i].weight
        workspace.criterion.summands[i] = class_id << 32 | rows[i].weight
    square_sum: double = 0
    max_weight: double = 0
    for class_id in range(class_count):
        class_ids[class_codes[class_id]] = 0
        square_sum += class_totals[class_id] * class_totals[class_id]
        workspace.criterion.gini_classes[class_id].twice_total = 2 * class_totals[class_id]
        max_weight = max(max_weight, class_totals[class_id])
    workspace.criterion.class_count, workspace.criterion.weight_bits = class_count, 32
    workspace.criterion.square_sum = square_sum
    workspace.criterion.impurity = node.weight - square_sum / node.weight
    # No split gains more than one that isolates the most frequent class (Breiman, 1996).
    minority_purity = (square_sum - max_weight * max_weight) / max(node.weight - max_weight, 1)
    workspace.criterion.max_gain = max_weight + minority_purity - square_sum / node.weight


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def load_entropy(workspace: pointer[Workspace], node: pointer[Node]) -> void:
    """Load the classes of `node`, with its weighted entropy as the impurity."""
    load_classes(workspace, node)
    entropy: double = 0
    for i in range(workspace.criterion.class_count):
        entropy += compute_entropy_term(workspace.criterion.class_totals[i], node.weight)
    workspace.criterion.impurity = workspace.criterion.max_gain = entropy


def compute_leaf_value(workspace, node):
    """Return the mean target of `node` for regression, or its majority class for classification.

    Ties between classes are resolved by `table.preference`.
    """
    rows, class_priorities = node.rows, workspace.table.preference
    if not workspace.table.class_count or node.min_target == node.max_target:
        return rows[0].target + node.mean_offset
    load_classes(workspace, node)
    best_class: uint32_t = 0
    best_score: int64_t = 0
    for i in range(workspace.criterion.class_count):
        class_code, weight = workspace.criterion.class_codes[i], workspace.criterion.class_totals[i]
        class_score = weight * workspace.table.class_count + class_priorities[class_code]
        if class_score > best_score:
            best_class, best_score = class_code, class_score
    return best_class


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def count_bits(value: uint32_t) -> uint32_t:
    """Return the bit length of `value`."""
    bit_count: uint32_t = 0
    while value:
        value >>= 1
        bit_count += 1
    return bit_count
