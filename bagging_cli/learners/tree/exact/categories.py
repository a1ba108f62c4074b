"""Load a category's levels from a node's sorted list, and search for the best level set."""

import cython
from cython import address, bint, cast, pointer, size_t, sizeof, void
from cython.cimports.bagging_cli.learners.tree.level_sets import (
    can_sets_improve,
    compute_set_penalty,
    find_best_set,
)
from cython.cimports.bagging_cli.learners.tree.structs import (
    PREFETCH_DISTANCE,
    Entry,
    ListSplit,
    Node,
    Span,
    Workspace,
    is_distinct,
    prefetch_span,
)
from cython.cimports.libc.stdint import int64_t, uint32_t, uint64_t
from cython.cimports.libc.string import memcpy, memset


def search_categories(workspace, node, span_count, best_split):
    """Replace `best_split` if a level set in the first `span_count` spans has a higher gain."""
    spans = workspace.sets.spans
    category_count: size_t = 0
    for j in range(span_count):
        spans[category_count] = node.spans + j
        category_count += workspace.table.category_mask[node.spans[j].column_index]
    for i in range(category_count):
        if i + PREFETCH_DISTANCE < category_count:
            prefetch_span(spans[i + PREFETCH_DISTANCE])
        search_sets(workspace, node, spans[i], best_split)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def search_sets(
    workspace: pointer[Workspace],
    node: pointer[Node],
    span: pointer[Span],
    best_split: pointer[ListSplit],
) -> void:
    """Replace `best_split` if a level set of the column of `span` has a higher gain."""
    level_count = count_tag_changes(workspace, span) + 1
    penalty = compute_set_penalty(workspace, level_count, node.weight)
    if workspace.criterion.max_gain - penalty <= workspace.criterion.best_gain:
        return
    if level_count <= 2 and not workspace.table.has_tag_collisions:
        return
    load_levels(workspace, node, span, False)
    if has_merged_levels(workspace, node, span):
        load_levels(workspace, node, span, True)
    if not can_sets_improve(workspace, node.weight):
        return
    if workspace.criterion.class_count:
        list_class_weights(workspace, span)
    set_size = find_best_set(workspace)
    if set_size:
        selected_count = reorder_entries(workspace, span, set_size)
        best_split[0] = ListSplit(span, workspace.sets.ordered_entries, selected_count)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def count_tag_changes(workspace: pointer[Workspace], span: pointer[Span]) -> int64_t:
    """Return the number of adjacent entry pairs in `span` whose tags differ.

    The result equals the level count minus 1, unless adjacent levels have colliding tags.
    """
    entries, tag_mask = span.entries, workspace.table.tag_mask
    change_count: uint32_t = 0
    i: size_t
    for i in range(1, span.length):
        change_count += (entries[i - 1] ^ entries[i]) & tag_mask != 0
    return change_count


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def load_levels(
    workspace: pointer[Workspace], node: pointer[Node], span: pointer[Span], reads_values: bint
) -> void:
    """Fill `sets.levels` from the runs of equal tags in `span`, or of equal values.

    Runs in small nodes are short, so no branch depends on where they end. Instead, each entry
    overwrites its level with the cumulative sums, whose differences are taken afterwards.

    For classes, `class_sums` holds each class's weight in the current level plus `start_weight`,
    the weight of all earlier levels. A lower value is from an earlier level, and stands for 0.
    """
    criterion, entries = address(workspace.criterion), span.entries
    summands, class_sums = criterion.summands, criterion.class_sums
    index_mask, tag_mask = workspace.table.index_mask, workspace.table.tag_mask
    weight_bits, has_classes = criterion.weight_bits, criterion.class_count
    weight_mask: int64_t = (cast(int64_t, 1) << weight_bits) - 1
    if has_classes:
        memset(class_sums, 0, criterion.class_count * sizeof(int64_t))
    level, previous_entry = workspace.sets.levels, entries[0]
    total: int64_t = 0  # of the residuals, or of the squared class weights of each level
    weight: int64_t = 0
    start_weight: int64_t = 0
    i: size_t
    for i in range(span.length):
        entry = entries[i]
        is_first: uint64_t = (entry ^ previous_entry) & tag_mask != 0
        if reads_values:
            is_first = is_distinct(workspace, node, span.column_index, previous_entry, entry)
        summand, previous_entry = summands[entry & index_mask], entry
        if has_classes:
            row_weight: int64_t = cast(uint32_t, summand)
            start_weight = max(start_weight, cast(int64_t, weight & -is_first))
            class_sum = max(class_sums[summand >> 32], start_weight)
            class_sums[summand >> 32] = class_sum + row_weight
            total += row_weight * (2 * (class_sum - start_weight) + row_weight)
            weight += row_weight
        else:
            total += summand >> weight_bits
            weight += summand & weight_mask
        level += is_first
        level.target_sum, level.weight, level.row_count = total, weight, i + 1

    workspace.sets.level_count = level - workspace.sets.levels + 1
    while level > workspace.sets.levels:
        previous_level = level - 1
        level.offset = previous_level.row_count
        level.row_count -= previous_level.row_count
        level.weight -= previous_level.weight
        level.target_sum -= previous_level.target_sum
        level = previous_level
    level.offset = 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def has_merged_levels(
    workspace: pointer[Workspace], node: pointer[Node], span: pointer[Span]
) -> bint:
    """Return whether one of `sets.levels` has several values, because their tags collide."""
    for i in range(workspace.sets.level_count if workspace.table.has_tag_collisions else 0):
        level = workspace.sets.levels + i
        first_entry = span.entries[level.offset]
        last_entry = span.entries[level.offset + level.row_count - 1]
        if level.row_count > 1 and is_distinct(
            workspace, node, span.column_index, first_entry, last_entry
        ):
            return True
    return False


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def list_class_weights(workspace: pointer[Workspace], span: pointer[Span]) -> void:
    """Compute the per-class weights of each level in `span`.

    Only nonzero weights are stored, so `sets.class_weights` requires at most one element per row.
    """
    class_sums, class_weights = workspace.criterion.class_sums, workspace.sets.class_weights
    index_mask = workspace.table.index_mask
    memset(class_sums, 0, workspace.criterion.class_count * sizeof(int64_t))
    for level_index in range(workspace.sets.level_count):
        level = address(workspace.sets.levels[level_index])
        class_count: size_t = 0
        for i in range(level.offset, level.offset + level.row_count):
            summand = workspace.criterion.summands[span.entries[i] & index_mask]
            class_weights[class_count] = summand >> 32
            class_count += class_sums[summand >> 32] == 0
            class_sums[summand >> 32] += cast(uint32_t, summand)
        level.class_weights, level.class_count = class_weights, class_count
        for j in range(class_count):
            class_weight = class_sums[class_weights[j]]
            class_sums[class_weights[j]] = 0
            class_weights[j] = class_weights[j] << 32 | class_weight
        class_weights += class_count


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def reorder_entries(
    workspace: pointer[Workspace], span: pointer[Span], set_size: uint32_t
) -> uint32_t:
    """Copy the entries of `span` to `sets.ordered_entries`, in the order of `sets.best_order`.

    Return the total row count of the first `set_size` levels.
    """
    cursor = workspace.sets.ordered_entries
    selected_count: uint32_t = 0
    for i in range(workspace.sets.level_count):
        level = address(workspace.sets.levels[workspace.sets.best_order[i]])
        memcpy(cursor, span.entries + level.offset, level.row_count * sizeof(Entry))
        cursor += level.row_count
        selected_count += level.row_count if i < set_size else 0
    return selected_count
