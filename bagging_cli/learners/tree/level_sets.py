"""Find the best partition of a category's levels into two sets.

The caller first loads the node into `workspace.criterion` and its levels into `workspace.sets`.

For squared error and for two classes, the best partition is a cut in the order of the level means:

    level   c    a    d  |  b    e
    mean   -3   -2   -1  |  4    5

With more than two classes, no single order is guaranteed to contain the best partition, so one
order per frequent class is evaluated. `Level.target_sum` is then the sum of the squared class
weights for `can_sets_improve`, and the weight of one class while its order is evaluated.
"""

import cython
from cython import address, bint, cast, declare, double, pointer, void
from cython.cimports.bagging_cli.learners.tree.sorting import sort_items
from cython.cimports.bagging_cli.learners.tree.structs import (
    GiniSums,
    Level,
    SortItem,
    Workspace,
    compute_gini_gain,
    has_gini_gain,
    init_gini_sums,
    move_row_left,
)
from cython.cimports.libc.stdint import int64_t, uint32_t

# By chance, each level explains the impurity per row. The duplicate rows of a bag double that.
CHANCE_GAIN_FACTOR = declare(double, 2)
MAX_CLASS_ORDERS = declare(uint32_t, 4)  # a heuristic: bounds the sorts of one search
GAIN_MARGIN = declare(double, 1 + 1e-12)  # a set must improve the gain by more than rounding


def compute_set_penalty(workspace, level_count, node_weight):
    """Return the expected gain of a level set split if the target is independent of the levels.

    The penalty corrects for overfitting, which increases with `level_count`.
    """
    draw_count: double = node_weight / workspace.limits.draw_weight
    return CHANCE_GAIN_FACTOR * (level_count - 2) * workspace.criterion.impurity / draw_count


def can_sets_improve(workspace, weight):
    """Return whether the penalized upper bound on the gain exceeds `criterion.best_gain`.

    The upper bound is the gain of a multiway split with one child per level.
    """
    criterion, level_count = address(workspace.criterion), workspace.sets.level_count
    purity: double = 0
    for i in range(level_count):
        level = workspace.sets.levels + i
        target_sum: double = level.target_sum
        square_sum = target_sum if criterion.class_count else target_sum * target_sum
        purity += square_sum / level.weight
    max_gain = purity - (weight - criterion.impurity) if criterion.class_count else purity / weight
    penalty = compute_set_penalty(workspace, level_count, weight)
    return level_count > 2 and max_gain - penalty > criterion.best_gain


def find_best_set(workspace):
    """Return the size of the best level set, which is a prefix of `sets.best_order`.

    Return 0 if no level set exceeds `criterion.best_gain`.
    """
    node_totals = declare(Level)
    node_totals.weight = node_totals.row_count = 0
    for i in range(workspace.sets.level_count):
        node_totals.weight += workspace.sets.levels[i].weight
        node_totals.row_count += workspace.sets.levels[i].row_count
    if not workspace.criterion.class_count:
        return scan_levels(workspace, node_totals)
    set_size: uint32_t = 0
    class_id: int64_t = -1
    for _ in range(min(workspace.criterion.class_count, MAX_CLASS_ORDERS)):
        class_id = find_next_class(workspace, class_id)
        load_class_weights(workspace, class_id)
        set_size = scan_levels(workspace, node_totals) or set_size
    return set_size


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def find_next_class(workspace: pointer[Workspace], previous_id: int64_t) -> int64_t:
    """Return the id of the class that follows `previous_id` in order of decreasing weight.

    If `previous_id` is -1, return the id of the class with the highest weight.
    """
    class_totals = workspace.criterion.class_totals
    next_id: int64_t = -1
    i: int64_t
    for i in range(workspace.criterion.class_count):
        is_later: bint = (
            previous_id < 0
            or class_totals[i] < class_totals[previous_id]
            or (class_totals[i] == class_totals[previous_id] and i > previous_id)
        )
        if is_later and (next_id < 0 or class_totals[i] > class_totals[next_id]):
            next_id = i
    return next_id


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def load_class_weights(workspace: pointer[Workspace], class_id: int64_t) -> void:
    """Set the `target_sum` of each level to its weight in the class `class_id`."""
    for i in range(workspace.sets.level_count):
        level = address(workspace.sets.levels[i])
        class_weight: int64_t = 0
        for j in range(level.class_count):
            summand = level.class_weights[j]
            class_weight += cast(uint32_t, summand) * (summand >> 32 == class_id)
        level.target_sum = class_weight


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def scan_levels(workspace: pointer[Workspace], totals: Level) -> uint32_t:
    """Sort the levels by mean target, and return the size of the prefix with the highest gain.

    Return 0 if no prefix exceeds `criterion.best_gain`. Otherwise, store the level order in
    `sets.best_order`.
    """
    criterion, levels = address(workspace.criterion), workspace.sets.levels
    level_count, items = workspace.sets.level_count, workspace.sort_buffer
    i: uint32_t
    for i in range(level_count):
        items[i] = SortItem(cast(double, levels[i].target_sum) / levels[i].weight, i)
    sorted_items = sort_items(items, level_count, items + level_count)
    # A smaller set would isolate a rare level, whose rows other columns could explain.
    min_rows: uint32_t = max(workspace.limits.min_leaf_rows, min(10, totals.row_count // 20))
    penalty = compute_set_penalty(workspace, level_count, totals.weight)
    gini_sums: GiniSums = init_gini_sums(criterion, totals.weight)
    target_sum: double = 0
    weight: double = 0
    row_count: uint32_t = 0
    set_size: uint32_t = 0
    for i in range(level_count - 1):
        level = address(levels[sorted_items[i].index])
        target_sum, weight = target_sum + level.target_sum, weight + level.weight
        row_count += level.row_count
        for j in range(level.class_count if criterion.class_count else 0):
            move_row_left(address(gini_sums), level.class_weights[j])
        min_gain, weight_product = criterion.best_gain + penalty, weight * (totals.weight - weight)
        if not min_rows <= row_count <= totals.row_count - min_rows:
            continue
        if criterion.class_count and has_gini_gain(address(gini_sums), min_gain):
            set_size = i + 1
            criterion.best_gain = compute_gini_gain(address(gini_sums), GAIN_MARGIN) - penalty
        elif not criterion.class_count and target_sum * target_sum > min_gain * weight_product:
            set_size = i + 1
            criterion.best_gain = target_sum * target_sum / weight_product * GAIN_MARGIN - penalty
    for i in range(level_count if set_size else 0):
        workspace.sets.best_order[i] = sorted_items[i].index
    return set_size
