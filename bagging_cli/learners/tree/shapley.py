"""Exact SHAP values of trees against background rows (interventional TreeSHAP).

A hybrid row combines column values from the explained row (a foreground column) and one background
row (a background column). It reaches a leaf if certain columns are foreground and certain others
are background. A fraction of the leaf value is added to each such foreground column and subtracted
from each such background column. The fractions depend only on the two column counts.

Each node is visited once, with a list of the explained rows whose hybrids reach it. A column must
be background if the explained row fails one of the splits on it, and foreground if the background
row does. So a record of that list is a row, its failed columns, and the mask of the background rows
that fail none of them. Loops without branches filter the list for each child.

At a split on a function of two columns, a record is divided by the origins of those columns.
"""

import cython
import numpy as np
from cython import address, bint, cast, declare, double, pointer, size_t, sizeof, uchar, void
from cython.cimports.bagging_cli.learners.intrinsics import (
    count_set_bits,
    count_trailing_zeros,
    multiversioned_void,
)
from cython.cimports.bagging_cli.learners.tree.predictor import compute_right_mask
from cython.cimports.bagging_cli.learners.tree.shap_structs import (
    MAX_PAIR_CASES,
    SLOTS_PER_PASS,
    WORD_BITS,
    Branch,
    Hybrids,
    PathColumn,
    RecordList,
    ShapWalk,
)
from cython.cimports.bagging_cli.learners.tree.structs import (
    FLAG_BITS,
    LEFT_IS_LEAF,
    RIGHT_IS_LEAF,
    Position,
    Split,
    get_child,
)
from cython.cimports.libc.stdint import int64_t, uint32_t, uint64_t
from cython.cimports.libc.stdlib import free, malloc, realloc
from cython.cimports.libc.string import memcpy, memset

from bagging_cli.errors import BaggingError

MAX_DEPTH = 2000  # bounds the stack use of `visit_node`
BYTE_BITS = declare(double[256 * 8])  # the bits of each byte, as 0.0 and 1.0
for _index in range(256 * 8):
    BYTE_BITS[_index] = _index // 8 >> _index % 8 & 1


def add_tree_shap_values(
    splits: cython.const[Split][::1],
    level_codes: cython.const[uint32_t][::1],
    leaves: cython.const[double][::1],
    tree_starts: cython.const[uint32_t][::1],
    pair_weights: cython.const[double][:, :, ::1],
    request: object,
) -> None:
    """Add the SHAP values of concatenated trees to the result array of `request`.

    `pair_weights` has shape (output_count, row_count or 1, background_row_count). Tree i belongs
    to output `i % output_count`.
    """
    if (max_depth := compute_max_depth(splits)) > MAX_DEPTH:
        raise BaggingError("a tree is too deep to explain. Train with a lower max_depth.")
    feature_values: cython.const[double][:, ::1] = request.feature_values
    background_values: cython.const[double][:, ::1] = request.background
    column_indices: cython.const[int64_t][::1] = request.column_indices
    pair_columns: cython.const[int64_t][:, ::1] = request.pairs.column_indices
    hybrid_values: cython.const[double][:, :, :, ::1] = request.pairs.hybrid_values
    shap_values: double[:, ::1] = request.shap_values
    max_slot_count = min(shap_values.shape[1], max_depth * (2 if pair_columns.shape[0] else 1))
    record_size: size_t = max(max_slot_count - 1, 0) // WORD_BITS + 1
    shapley_weights: cython.const[double][:, ::1] = request.get_shapley_weights(max_slot_count)
    nonzero_counts: int64_t[::1] = np.cumulative_sum(np.not_equal(leaves, 0), include_initial=True)
    path: uchar[::1] = np.empty(max_slot_count * sizeof(PathColumn), np.uint8)
    column_slots: size_t[::1] = np.zeros(shap_values.shape[1], np.uintp)
    failed_slots: uint64_t[::1] = np.zeros(background_values.shape[1] * record_size, np.uint64)
    row_count: size_t = feature_values.shape[1]
    walk = ShapWalk(
        splits=address(splits[0]),
        level_codes=address(level_codes[0]),
        leaves=address(leaves[0]),
        nonzero_counts=address(nonzero_counts[0]),
        feature_values=address(feature_values[0, 0]),
        row_count=row_count,
        background_values=address(background_values[0, 0]),
        background_size=background_values.shape[1],
        full_mask=~cast(uint64_t, 0) >> WORD_BITS - background_values.shape[1],
        weights=cython.NULL,
        weight_stride=pair_weights.shape[2] if pair_weights.shape[1] > 1 else 0,
        column_indices=address(column_indices[0]),
        pair_offset=column_indices.shape[0],
        pair_columns=address(pair_columns[0, 0]),
        hybrid_values=address(hybrid_values[0, 0, 0, 0]),
        factors=address(shapley_weights[0, 0]),
        factor_stride=shapley_weights.shape[1],
        shap_values=address(shap_values[0, 0]),
        column_count=shap_values.shape[1],
        path=cast(pointer[PathColumn], address(path[0])),
        slot_count=0,
        column_slots=address(column_slots[0]),
        failed_slots=address(failed_slots[0]),
        records=cast(pointer[Hybrids], malloc((row_count + 1) * record_size * sizeof(Hybrids))),
        record_size=record_size,
        capacity=(row_count + 1) * record_size,
    )
    with cython.nogil:
        for i in range(row_count * record_size if walk.records else 0):
            walk.records[i] = Hybrids(i // record_size, 0, walk.full_mask, 0, 0)
        for tree_index in range(tree_starts.shape[0] - 1):
            root = Position(tree_starts[tree_index], tree_starts[tree_index] + tree_index)
            split_count = tree_starts[tree_index + 1] - tree_starts[tree_index]
            walk.weights = address(pair_weights[tree_index % pair_weights.shape[0], 0, 0])
            if walk.records:
                visit_node(address(walk), root, split_count, RecordList(0, row_count))
    if not walk.records:
        raise MemoryError
    free(walk.records)


def compute_max_depth(splits: cython.const[Split][::1]) -> int:
    """Return the largest number of splits on a path of the concatenated trees `splits`."""
    depths: uint32_t[::1] = np.ones(splits.shape[0], np.uint32)
    for i in range(splits.shape[0]):
        if not splits[i].rule & LEFT_IS_LEAF:
            depths[i + 1] = depths[i] + 1
        if not splits[i].rule & RIGHT_IS_LEAF:
            depths[i + 1 + splits[i].left_splits] = depths[i] + 1
    return int(np.max(depths, initial=0))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def visit_node(
    walk: pointer[ShapWalk], position: Position, split_count: uint32_t, records: RecordList
) -> void:
    """Add the SHAP values of `records` for the subtree of `split_count` splits at `position`."""
    if not split_count:
        add_leaf_value(walk, walk.leaves[position.leaf_index], records)
        return
    split: Split = walk.splits[position.split_index]
    feature_index: size_t = split.rule >> FLAG_BITS
    is_pair: bint = feature_index >= walk.pair_offset
    values = walk.background_values + feature_index * walk.background_size
    right_mask: uint64_t = compute_right_mask(split, walk.level_codes, values, walk.background_size)
    parent_slot_count = walk.slot_count
    branch = declare(Branch)
    branch.split, slots = split, cast(pointer[size_t], branch.slots)
    if is_pair:
        for i in range(2):
            slots[i] = find_slot(
                walk, walk.pair_columns[2 * (feature_index - walk.pair_offset) + i]
            )
    else:
        slots[0] = find_slot(walk, walk.column_indices[feature_index])
        route_explained_rows(walk, split, records)

    child_records = RecordList(records.offset + records.count * walk.record_size, 0)
    max_child_count = records.count * (MAX_PAIR_CASES if is_pair else 1)
    is_right: uint32_t
    for is_right in range(2):
        child = get_child(position, split, is_right)
        child_size = split_count - 1 - split.left_splits if is_right else split.left_splits
        nonzero_counts = walk.nonzero_counts + child.leaf_index
        if nonzero_counts[0] == nonzero_counts[child_size + 1]:
            continue
        if not reserve_records(walk, child_records.offset + max_child_count * walk.record_size):
            return
        child_mask: uint64_t = right_mask if is_right else ~right_mask
        failing_mask: uint64_t = 0 if is_pair else walk.path[slots[0]].passing_mask & ~child_mask
        toggle_passing_rows(walk, slots[0], failing_mask)
        branch.is_right, branch.background_mask = is_right, child_mask
        if walk.record_size == 1:  # The constant lets the compiler remove the loops over words.
            child_records.count = push_records(walk, records, branch, 1)
        else:
            child_records.count = push_records(walk, records, branch, walk.record_size)
        if child_records.count:
            visit_node(walk, child, child_size, child_records)
        toggle_passing_rows(walk, slots[0], failing_mask)
    walk.slot_count = parent_slot_count


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def find_slot(walk: pointer[ShapWalk], column_index: int64_t) -> size_t:
    """Return the index of the column at `column_index` in `walk.path`, appending it if absent."""
    slot = walk.column_slots[column_index]
    if slot >= walk.slot_count or walk.path[slot].column_index != column_index:
        slot = walk.column_slots[column_index] = walk.slot_count
        walk.path[slot] = PathColumn(column_index, walk.full_mask)
        walk.slot_count += 1
    return slot


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def toggle_passing_rows(walk: pointer[ShapWalk], slot: size_t, background_mask: uint64_t) -> void:
    """Invert whether the background rows in `background_mask` satisfy the splits of `slot`."""
    walk.path[slot].passing_mask ^= background_mask
    while background_mask:
        offset = count_trailing_zeros(background_mask) * walk.record_size
        walk.failed_slots[offset + slot // WORD_BITS] ^= get_slot_bit(slot)
        background_mask &= background_mask - 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def get_slot_bit(slot: size_t) -> uint64_t:
    return cast(uint64_t, 1) << slot % WORD_BITS


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def reserve_records(walk: pointer[ShapWalk], capacity: size_t) -> bint:
    """Grow `walk.records` to at least `capacity` elements. On failure, free it and return False."""
    if walk.records and capacity > walk.capacity:
        records = cast(pointer[Hybrids], realloc(walk.records, 2 * capacity * sizeof(Hybrids)))
        if not records:
            free(walk.records)
        walk.records, walk.capacity = records, 2 * capacity
    return walk.records != cython.NULL


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def route_explained_rows(walk: pointer[ShapWalk], split: Split, records: RecordList) -> void:
    """Set `is_right` in each of `records`."""
    column_values = walk.feature_values + (split.rule >> FLAG_BITS) * walk.row_count
    first_record, record_size = walk.records + records.offset, walk.record_size
    values = declare(double[WORD_BITS])
    while records.count:
        count: size_t = min(records.count, cast(size_t, WORD_BITS))
        for i in range(count):
            values[i] = column_values[first_record[i * record_size].row_index]
        right_mask: uint64_t = compute_right_mask(split, walk.level_codes, values, count)
        for i in range(count):
            first_record[i * record_size].is_right = right_mask & 1
            right_mask >>= 1
        first_record += count * record_size
        records.count -= count


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def push_records(
    walk: pointer[ShapWalk], records: RecordList, branch: Branch, record_size: size_t
) -> size_t:
    """Push the hybrids of `records` that take `branch`, and return their record count."""
    if branch.split.rule >> FLAG_BITS >= walk.pair_offset:
        return divide_records(walk, records, branch, record_size)
    record, slot = walk.records + records.offset, branch.slots[0]
    word_index: size_t = slot // WORD_BITS if record_size > 1 else 0
    output = first_output = record + records.count * record_size
    slot_bit, passing_mask = get_slot_bit(slot), walk.path[slot].passing_mask
    for _ in range(records.count):
        failed_bit: uint64_t = slot_bit & -cast(uint64_t, record.is_right ^ branch.is_right)
        background_slots: uint64_t = record[word_index].background_slots | failed_bit
        mask: uint64_t = record.background_mask
        mask &= passing_mask | -cast(uint64_t, background_slots & slot_bit == 0)
        mask &= -cast(uint64_t, record[word_index].foreground_slots & failed_bit == 0)
        copy_record(output, record, record_size)
        output.background_mask, output[word_index].background_slots = mask, background_slots
        output += record_size & -cast(size_t, mask != 0)
        record += record_size
    return (output - first_output) // record_size


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def divide_records(
    walk: pointer[ShapWalk], records: RecordList, branch: Branch, record_size: size_t
) -> size_t:
    """Do the work of `push_records` for a split on a function of two columns."""
    record, split = walk.records + records.offset, branch.split
    slots = declare(size_t[2])
    for i in range(2):
        slots[i] = branch.slots[i] if record_size > 1 else branch.slots[i] % WORD_BITS
    output = first_output = record + records.count * record_size
    feature_index: size_t = split.rule >> FLAG_BITS
    size, inversion = walk.background_size, cast(uint64_t, branch.is_right) - 1
    pair_values = (
        walk.hybrid_values + (feature_index - walk.pair_offset) * walk.row_count * 2 * size
    )
    # The hybrids that reach the child. Bit i of the index is set if column i is foreground.
    row_masks = declare(uint64_t[4])
    masks = declare(uint64_t[4])
    row_index: size_t = walk.row_count
    for _ in range(records.count):
        if record.row_index != row_index:
            row_index = record.row_index
            values = walk.feature_values + feature_index * walk.row_count + row_index
            row_masks[0] = branch.background_mask
            row_masks[3] = -compute_right_mask(split, walk.level_codes, values, 1) ^ inversion
            for i in range(2):
                values = pair_values + (2 * row_index + i) * size
                right_mask = compute_right_mask(split, walk.level_codes, values, size)
                row_masks[1 + i] = (
                    row_masks[3 * i] if slots[0] == slots[1] else right_mask ^ inversion
                )

        memcpy(masks, row_masks, sizeof(masks))
        for i in range(2):  # Where a column is constrained, both of its cases become that case.
            slot_bit, words = get_slot_bit(slots[i]), record + slots[i] // WORD_BITS
            background_mask = -cast(uint64_t, words.background_slots & slot_bit != 0)
            foreground_mask = -cast(uint64_t, words.foreground_slots & slot_bit != 0)
            foreground_mask |= ~walk.path[slots[i]].passing_mask
            for j in range(2):
                low, high = masks + (j << 1 - i), masks + (j << 1 - i | 1 << i)
                low[0] ^= (low[0] ^ high[0]) & foreground_mask
                high[0] ^= (low[0] ^ high[0]) & background_mask

        # A column's case is 0 if it is unconstrained, 1 if foreground and 2 if background.
        dependent_mask: uint64_t = masks[0] ^ masks[1] | masks[2] ^ masks[3]
        for first_case in range(3):
            case_mask = record.background_mask & (dependent_mask if first_case else ~dependent_mask)
            if first_case and not case_mask:
                break
            if_background, if_foreground = masks[first_case & 1], masks[first_case & 1 | 2]
            for second_case in range(3):
                mask: uint64_t = case_mask & (~if_background if second_case == 1 else if_background)
                mask &= ~if_foreground if second_case == 2 else if_foreground
                copy_record(output, record, record_size)
                output.background_mask = mask
                constrain_slot(output, slots[0], first_case)
                constrain_slot(output, slots[1], second_case)
                output += record_size & -cast(size_t, mask != 0)
        record += record_size
    return (output - first_output) // record_size


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def constrain_slot(record: pointer[Hybrids], slot: size_t, column_case: size_t) -> void:
    if column_case == 1:
        record[slot // WORD_BITS].foreground_slots |= get_slot_bit(slot)
    elif column_case == 2:
        record[slot // WORD_BITS].background_slots |= get_slot_bit(slot)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def copy_record(output: pointer[Hybrids], record: pointer[Hybrids], record_size: size_t) -> void:
    output[0] = record[0]
    if record_size > 1:
        memcpy(output, record, record_size * sizeof(Hybrids))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def add_leaf_value(
    walk: pointer[ShapWalk], leaf_value: double, records: RecordList
) -> multiversioned_void:
    """Add the Shapley-weighted `leaf_value` to the path columns of each of `records`."""
    first_slot: size_t = 0
    while first_slot < walk.slot_count:
        if walk.record_size == 1:  # as in `visit_node`
            add_slot_values(walk, leaf_value, records, first_slot, 1)
        else:
            add_slot_values(walk, leaf_value, records, first_slot, walk.record_size)
        first_slot += SLOTS_PER_PASS


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def add_slot_values(
    walk: pointer[ShapWalk],
    leaf_value: double,
    records: RecordList,
    first_slot: size_t,
    record_size: size_t,
) -> void:
    """Do the work of `add_leaf_value` for SLOTS_PER_PASS columns, from `first_slot`."""
    word_index, shift = first_slot // WORD_BITS, first_slot % WORD_BITS
    slot_count: size_t = min(walk.slot_count - first_slot, cast(size_t, SLOTS_PER_PASS))
    record, path = walk.records + records.offset, walk.path + first_slot
    factors, factor_stride = walk.factors, walk.factor_stride
    sums = declare(double[SLOTS_PER_PASS])
    for _ in range(records.count):
        memset(sums, 0, sizeof(sums))
        weights = walk.weights + record.row_index * walk.weight_stride
        background_count: size_t = 0
        for i in range(record_size):
            background_count += count_set_bits(record[i].background_slots)
        background_sum: double = 0
        mask: uint64_t = record.background_mask
        while mask:
            background_index = count_trailing_zeros(mask)
            failed_slots = walk.failed_slots + background_index * record_size
            foreground_count: size_t = 0
            for i in range(record_size):
                foreground_count += count_set_bits(failed_slots[i] | record[i].foreground_slots)
            weight: double = leaf_value * weights[background_index]
            background_sum += weight * factors[foreground_count * factor_stride + background_count]
            weight *= factors[background_count * factor_stride + foreground_count]
            slot_bits = failed_slots[word_index] | record[word_index].foreground_slots
            add_where_set(sums, slot_bits >> shift, weight)
            mask &= mask - 1
        add_where_set(sums, record[word_index].background_slots >> shift, -background_sum)
        shap_values = walk.shap_values + record.row_index * walk.column_count
        for i in range(slot_count):
            shap_values[path[i].column_index] += sums[i]
        record += record_size


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def add_where_set(sums: pointer[double], slot_bits: uint64_t, value: double) -> void:
    """Add `value` to each of the SLOTS_PER_PASS `sums` whose bit is set in `slot_bits`."""
    for byte_index in range(SLOTS_PER_PASS // 8):
        offset: size_t = 8 * (slot_bits >> 8 * byte_index & 0xFF)
        for i in range(8):
            sums[8 * byte_index + i] += value * BYTE_BITS[offset + i]
