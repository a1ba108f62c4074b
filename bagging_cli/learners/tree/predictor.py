"""Route rows to the leaves of a fitted tree.

Rows are processed in blocks, which are partitioned at each split. The rows of blocks smaller than
MIN_BLOCK_ROWS are routed individually, in interleaved batches that overlap their cache misses.
"""

import cython
import numpy as np
from cython import address, bint, cast, declare, double, pointer, size_t, sizeof, void
from cython.cimports.bagging_cli.learners.intrinsics import multiversioned_void
from cython.cimports.bagging_cli.learners.tree.structs import (
    BATCH_SIZE,
    FALSE_GOES_RIGHT,
    FLAG_BITS,
    LEFT_IS_LEAF,
    LEVEL_LIST,
    LEVEL_MASK,
    LEVEL_RANK,
    MAX_MASK_LEVELS,
    MISSING_GOES_RIGHT,
    RIGHT_IS_LEAF,
    WORD_BIT,
    PendingRow,
    Position,
    RowBlock,
    RowRef,
    Split,
    SplitTest,
    Traversal,
    get_child,
)
from cython.cimports.libc.stdint import int64_t, uint16_t, uint32_t, uint64_t
from cython.cimports.libc.string import memcpy

MIN_BLOCK_ROWS = declare(size_t, 16)  # a heuristic: the rows of smaller blocks descend individually


def find_leaves(
    splits: cython.const[Split][::1],
    level_codes: cython.const[uint32_t][::1],
    feature_values: cython.const[double][:, ::1],
    row_indices: cython.const[int64_t][::1],
) -> object:
    """Return the leaf index of each row in `row_indices`.

    `feature_values` has shape (feature_count, row_count) and is C-contiguous.
    """
    leaf_array = np.zeros(row_indices.shape[0], np.uint32)
    if splits.shape[0] and row_indices.shape[0]:
        leaf_indices: uint32_t[::1] = leaf_array
        ref_buffer: uint64_t[::1] = np.empty(2 * row_indices.shape[0], np.uint64)
        with cython.nogil:
            root = address(splits[0])
            traverse_tree(root, level_codes, feature_values, row_indices, ref_buffer, leaf_indices)
    return leaf_array


def add_leaf_probabilities(
    leaf_offsets: cython.const[uint32_t][::1],
    class_codes: cython.const[uint16_t][::1],
    probabilities: cython.const[double][::1],
    leaf_indices: cython.const[uint32_t][::1],
    weight: double,
    class_sums: double[:, ::1],
) -> None:
    """Add `weight` times the rows at `leaf_indices` of a CSR matrix to those of `class_sums`."""
    with cython.nogil:
        for i in range(leaf_indices.shape[0]):
            for j in range(leaf_offsets[leaf_indices[i]], leaf_offsets[leaf_indices[i] + 1]):
                class_sums[i, class_codes[j]] += weight * probabilities[j]


def sum_leaves(
    splits: cython.const[Split][::1],
    level_codes: cython.const[uint32_t][::1],
    leaves: cython.const[double][::1],
    tree_starts: cython.const[uint32_t][::1],
    feature_values: cython.const[double][:, ::1],
    row_indices: cython.const[int64_t][::1],
    output_sums: double[:, ::1],
) -> None:
    """Add the leaf values of concatenated trees to `output_sums`.

    `output_sums` has shape (output_count, len(row_indices)). Tree i adds to output i %
    output_count.
    """
    leaf_indices: uint32_t[::1] = np.empty(row_indices.shape[0], np.uint32)
    scratch: uint64_t[::1] = np.empty(2 * row_indices.shape[0], np.uint64)
    with cython.nogil:
        for tree_index in range(tree_starts.shape[0] - 1):
            split_offset, output_index = tree_starts[tree_index], tree_index % output_sums.shape[0]
            if tree_starts[tree_index + 1] > split_offset:
                root = address(splits[split_offset])
                traverse_tree(root, level_codes, feature_values, row_indices, scratch, leaf_indices)
            else:
                leaf_indices[:] = 0
            for i in range(row_indices.shape[0]):
                output_sums[output_index, i] += leaves[split_offset + tree_index + leaf_indices[i]]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def traverse_tree(
    splits: pointer[cython.const[Split]],
    level_codes: cython.const[uint32_t][::1],
    feature_values: cython.const[double][:, ::1],
    row_indices: cython.const[int64_t][::1],
    ref_buffer: uint64_t[::1],
    leaf_indices: uint32_t[::1],
) -> void:
    """Write the leaf index of each row in `row_indices` to `leaf_indices`."""
    row_count: size_t = row_indices.shape[0]
    row_refs = cast(pointer[RowRef], address(ref_buffer[0]))
    pending_rows = declare(PendingRow[BATCH_SIZE])
    state = Traversal(
        splits=splits,
        level_codes=address(level_codes[0]),
        feature_values=address(feature_values[0, 0]),
        stride=feature_values.shape[1],
        leaf_indices=address(leaf_indices[0]),
        scratch_refs=row_refs + row_count,
        pending_rows=address(pending_rows[0]),
        pending_count=0,
    )
    for i in range(row_count):
        row_refs[i] = RowRef(row_indices[i], i)
    route_block(address(state), RowBlock(row_refs, row_count, Position(0, 0), False))
    route_pending_rows(address(state))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def route_block(state: pointer[Traversal], block: RowBlock) -> void:
    """Assign each row of `block` to a leaf, or append it to `state.pending_rows`.

    The function recurses only on the smaller partition, which bounds the stack depth.
    """
    while block.row_count >= MIN_BLOCK_ROWS and not block.is_leaf:
        split: Split = state.splits[block.position.split_index]
        left_count = partition_block(state, block, split)
        left_block = RowBlock(
            block.refs, left_count, get_child(block.position, split, 0), split.rule & LEFT_IS_LEAF
        )
        right_block = RowBlock(
            block.refs + left_count,
            block.row_count - left_count,
            get_child(block.position, split, 1),
            split.rule & RIGHT_IS_LEAF,
        )
        route_block(state, left_block if left_count <= right_block.row_count else right_block)
        block = right_block if left_count <= right_block.row_count else left_block

    if block.is_leaf:
        for i in range(block.row_count):
            state.leaf_indices[block.refs[i].output_index] = block.position.leaf_index
        return
    if state.pending_count + block.row_count > BATCH_SIZE:
        route_pending_rows(state)
    for i in range(block.row_count):
        state.pending_rows[state.pending_count + i] = PendingRow(block.refs[i], block.position)
    state.pending_count += block.row_count


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def partition_block(state: pointer[Traversal], block: RowBlock, split: Split) -> size_t:
    """Partition `block` by `split`, with the rows of the left child first.

    Return the row count of the left child.
    """
    column_values = state.feature_values + (split.rule >> FLAG_BITS) * state.stride
    row_refs, scratch_refs, level_codes = block.refs, state.scratch_refs, state.level_codes
    right_count: size_t = 0
    for i in range(block.row_count):
        row_ref = row_refs[i]
        row_refs[i - right_count] = scratch_refs[right_count] = row_ref
        right_count += is_routed_right(split, level_codes, column_values[row_ref.row_index])
    memcpy(row_refs + block.row_count - right_count, scratch_refs, right_count * sizeof(RowRef))
    return block.row_count - right_count


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def route_pending_rows(state: pointer[Traversal]) -> void:
    """Route all of `state.pending_rows` to their leaves, one tree level per pass."""
    pending_rows, pending_count = state.pending_rows, state.pending_count
    splits = declare(Split[BATCH_SIZE])
    split_values = declare(double[BATCH_SIZE])
    while pending_count:
        for i in range(pending_count):
            splits[i] = state.splits[pending_rows[i].position.split_index]
        for i in range(pending_count):
            offset = (splits[i].rule >> FLAG_BITS) * state.stride + pending_rows[i].ref.row_index
            split_values[i] = state.feature_values[offset]
        next_count: size_t = 0
        for i in range(pending_count):
            row = pending_rows[i]
            is_right = is_routed_right(splits[i], state.level_codes, split_values[i])
            row.position = get_child(row.position, splits[i], is_right)
            state.leaf_indices[row.ref.output_index] = row.position.leaf_index
            pending_rows[next_count] = row
            next_count += not splits[i].rule >> is_right & LEFT_IS_LEAF
        pending_count = next_count
    state.pending_count = 0


def route_missing_like(
    splits: Split[::1], level_codes: cython.const[uint32_t][::1], values: cython.const[double][::1]
) -> None:
    """Make `splits[i]` route a missing value like `values[i]`, unless that is NaN."""
    for i in range(splits.shape[0]):
        if values[i] == values[i]:
            is_right = is_routed_right(splits[i], address(level_codes[0]), values[i])
            splits[i].rule = splits[i].rule & ~MISSING_GOES_RIGHT | is_right * MISSING_GOES_RIGHT


def compute_right_mask(split, level_codes, feature_values, value_count):
    """Return a bitmask whose bit i is set if `split` routes `feature_values[i]` to the right."""
    right_mask = declare(uint64_t)
    write_right_mask(split, level_codes, feature_values, value_count, address(right_mask))
    return right_mask


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def write_right_mask(
    split: Split,
    level_codes: pointer[cython.const[uint32_t]],
    values: pointer[cython.const[double]],
    value_count: size_t,
    output: pointer[uint64_t],
) -> multiversioned_void:
    right_mask: uint64_t = 0
    if split.rule & (LEVEL_RANK | WORD_BIT):
        for i in range(value_count):
            right_mask |= cast(uint64_t, is_routed_right(split, level_codes, values[i])) << i
    else:  # In this copy of the loop the compiler knows the type of test, and vectorizes it.
        for i in range(value_count):
            right_mask |= cast(uint64_t, is_routed_right(split, level_codes, values[i])) << i
    output[0] = right_mask


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def is_routed_right(
    split: Split, level_codes: pointer[cython.const[uint32_t]], value: double
) -> uint32_t:
    """Return 1 if `split` routes `value` to the right child, and 0 otherwise."""
    return split.rule >> evaluate_test(split, level_codes, value) & FALSE_GOES_RIGHT > 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def evaluate_test(
    split: Split, level_codes: pointer[cython.const[uint32_t]], value: double
) -> uint32_t:
    """Return 0 if the split's test is false, 1 if it is true, and 2 if `value` is missing.

    The return values match the bit order of the `*_GOES_RIGHT` flags.
    """
    split_test = declare(SplitTest)
    split_test.bits = split.test
    if not split.rule & (LEVEL_RANK | WORD_BIT):
        return (value > split_test.threshold) + 2 * (value != value)
    if split.rule & WORD_BIT:
        return cast(int64_t, value) & split_test.bits != 0
    if value != value:
        return 2
    level_code = cast(uint32_t, max(value, 0.0))
    if level_code != value:  # a level unseen in training is in no set
        return 2 * (split.rule & LEVEL_RANK == LEVEL_RANK)
    if split.rule & LEVEL_RANK == LEVEL_RANK:
        return level_codes[(split_test.bits >> 32) + level_code] >= cast(uint32_t, split_test.bits)
    if split.rule & LEVEL_MASK:
        return split_test.bits >> level_code % MAX_MASK_LEVELS & 1
    offset: uint64_t = split_test.bits >> 32
    list_length = cast(uint32_t, split_test.bits)
    while list_length > 1:
        offset += list_length // 2 * (level_codes[offset + list_length // 2] <= level_code)
        list_length -= list_length // 2
    return level_codes[offset] == level_code


def is_valid_tree(
    splits: cython.const[Split][::1],
    code_count: uint64_t,
    level_counts: cython.const[int64_t][::1],
    tree_starts: object = (0,),
) -> bool:
    """Return whether `splits` has a valid tree with in-bounds indices at each of `tree_starts`.

    `tree_starts` must be ascending from 0. `code_count` is the length of the trees' `levels`.
    `level_counts` has shape (feature_count,).
    """
    count_array = np.zeros(splits.shape[0] + 1, np.int64)
    np.add.at(count_array, np.array(tree_starts), np.diff(tree_starts, append=splits.shape[0]))
    split_counts: int64_t[::1] = count_array  # of each subtree
    for i in range(splits.shape[0]):
        split: Split = splits[i]
        left_count: int64_t = split.left_splits
        right_count: int64_t = split_counts[i] - 1 - left_count
        leaf_flags: uint32_t = (left_count == 0) * LEFT_IS_LEAF + (right_count == 0) * RIGHT_IS_LEAF
        feature_index: int64_t = split.rule >> FLAG_BITS
        has_wrong_flags: bint = split.rule & (LEFT_IS_LEAF | RIGHT_IS_LEAF) != leaf_flags
        if right_count < 0 or has_wrong_flags or feature_index >= level_counts.shape[0]:
            return False
        level_count = level_counts[feature_index]
        if split.rule & (LEVEL_MASK | LEVEL_LIST) and not level_count:
            return False
        list_length = cast(uint32_t, level_count if split.rule & LEVEL_MASK else split.test)
        max_length: uint64_t = code_count - min(split.test >> 32, code_count)
        if split.rule & LEVEL_LIST and not 0 < list_length <= max_length:
            return False
        if left_count:
            split_counts[i + 1] = left_count
        if right_count:
            split_counts[i + 1 + left_count] = right_count
    return True
