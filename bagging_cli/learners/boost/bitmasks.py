"""Evaluate boosted trees on blocks of rows, with one bit per row.

As in QuickScorer, each feature is compared once for all trees, and every split is then applied
without a traversal. Here a mask is a set of rows, so one vector instruction serves hundreds.

1. Each distinct test gets the mask of the rows for which it is true.
2. Suffix mask i of a tree has the rows whose leaf index is at least i. Each split computes the
   suffix mask at the start of its right subtree from those at the two ends of its own subtree.
3. Bit b of the leaf indices is the XOR of the suffix masks at the multiples of 2 ** b. Transposing
   these bit planes gives the index of each row.
"""

import cython
import numpy as np
from cython import address, cast, declare, double, pointer, size_t, sizeof, uchar, void
from cython.cimports.bagging_cli.learners.boost.mask_structs import (
    BLOCK_ROWS,
    FIRST_TEST_MASK,
    LANE_BITS,
    LANE_COUNT,
    MISSING_MASK,
    NO_TEST_MASK,
    Input,
    Mask,
    Scorer,
    SplitPlan,
)
from cython.cimports.bagging_cli.learners.boost.search import write_lower_counts
from cython.cimports.bagging_cli.learners.intrinsics import (
    align_pointer,
    count_trailing_zeros,
    multiversioned_void,
)
from cython.cimports.bagging_cli.learners.tree.structs import (
    FALSE_GOES_RIGHT,
    LEFT_IS_LEAF,
    LEVEL_LIST,
    LEVEL_MASK,
    LEVEL_RANK,
    MISSING_GOES_RIGHT,
    RIGHT_IS_LEAF,
    TRUE_GOES_RIGHT,
    WORD_BIT,
    Split,
    __builtin_prefetch,
)
from cython.cimports.libc.math import NAN
from cython.cimports.libc.stdint import int64_t, uint16_t, uint32_t, uint64_t
from cython.cimports.libc.string import memset


def plan_splits(
    splits: cython.const[Split][::1],
    tree_starts: cython.const[uint32_t][::1],
    inputs: cython.const[Input][::1],
    input_indices: cython.const[int64_t][::1],
    threshold_indices: cython.const[int64_t][::1],
    split_plans: SplitPlan[::1],
) -> None:
    """Fill the zeroed `split_plans`, given each split's input and threshold within that input."""
    for i in range(tree_starts.shape[0] - 1):
        if tree_starts[i] < tree_starts[i + 1]:
            split_plans[tree_starts[i]].end_leaf = tree_starts[i + 1] - tree_starts[i] + 1
    for i in range(splits.shape[0]):
        split, plan, source = splits[i], address(split_plans[i]), address(inputs[input_indices[i]])
        plan.middle_leaf = plan.first_leaf + split.left_splits + 1
        if not split.rule & LEFT_IS_LEAF:
            plan[1].first_leaf, plan[1].end_leaf = plan.first_leaf, plan.middle_leaf
        if not split.rule & RIGHT_IS_LEAF:
            right_plan = plan + 1 + split.left_splits
            right_plan.first_leaf, right_plan.end_leaf = plan.middle_leaf, plan.end_leaf
        # The two masks hold the rows that go opposite to those whose test is false.
        plan.is_inverted = split.rule & FALSE_GOES_RIGHT > 0
        opposite_flags: uint32_t = ~split.rule if plan.is_inverted else split.rule
        if opposite_flags & MISSING_GOES_RIGHT:
            plan.missing_mask = source.mask_offset + MISSING_MASK
        if opposite_flags & TRUE_GOES_RIGHT:
            plan.is_set = source.test_type != 0 and source.test_type != LEVEL_RANK
            test_mask = source.mask_offset + FIRST_TEST_MASK + threshold_indices[i]
            plan.operand = input_indices[i] if plan.is_set else test_mask


def sum_masked_leaves(
    splits: cython.const[Split][::1],
    level_codes: cython.const[uint32_t][::1],
    leaves: cython.const[double][::1],
    tree_starts: cython.const[uint32_t][::1],
    inputs: cython.const[Input][::1],
    thresholds: cython.const[double][::1],
    split_plans: cython.const[SplitPlan][::1],
    input_mask_count: size_t,
    max_leaf_count: size_t,
    feature_values: cython.const[double][:, ::1],
    row_indices: cython.const[int64_t][::1],
    output_sums: double[:, ::1],
) -> None:
    """Do the work of the predictor's `sum_leaves`, with the same order of summation.

    The parameters from `inputs` to `max_leaf_count` are a `MaskLayout`.
    """
    mask_count = input_mask_count + max_leaf_count + 2  # One mask is for the alignment.
    mask_buffer: uchar[::1] = np.empty(mask_count * sizeof(Mask), np.uint8)
    masks = cast(pointer[Mask], align_pointer(address(mask_buffer[0])))
    scorer = Scorer(
        splits=address(splits[0]),
        split_plans=address(split_plans[0]),
        level_codes=address(level_codes[0]),
        inputs=address(inputs[0]),
        thresholds=address(thresholds[0]),
        input_masks=masks,
        suffix_masks=masks + input_mask_count,
        row_count=0,
    )
    with cython.nogil:
        memset(masks, 0, sizeof(Mask))
        for block_index in range((row_indices.shape[0] + BLOCK_ROWS - 1) // BLOCK_ROWS):
            offset: cython.Py_ssize_t = block_index * BLOCK_ROWS
            scorer.row_count = min(row_indices.shape[0] - offset, BLOCK_ROWS)
            for i in range(inputs.shape[0]):
                column_values = address(feature_values[inputs[i].feature_index, 0])
                mask_input(address(scorer), inputs[i], column_values, address(row_indices[offset]))
            for i in range(tree_starts.shape[0] - 1):
                start, end = tree_starts[i], tree_starts[i + 1]
                sums = address(output_sums[i % output_sums.shape[0], offset])
                add_tree(address(scorer), start, end, address(leaves[start + i]), sums)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def mask_input(
    scorer: pointer[Scorer],
    source: Input,
    column_values: pointer[cython.const[double]],
    row_indices: pointer[cython.const[int64_t]],
) -> multiversioned_void:
    """Compute the masks of the input `source` for the block of `row_indices`."""
    masks, row_count = scorer.input_masks + source.mask_offset, scorer.row_count
    memset(masks, 0, (FIRST_TEST_MASK + source.test_count) * sizeof(Mask))
    values = declare(double[BLOCK_ROWS])
    for i in range(row_count):
        values[i] = column_values[row_indices[i]]
    if source.test_type == WORD_BIT:
        for i in range(row_count):
            word_bits: uint64_t = cast(int64_t, values[i])
            while word_bits:
                insert_row(masks + FIRST_TEST_MASK + count_trailing_zeros(word_bits), i)
                word_bits &= word_bits - 1
    elif source.test_type == LEVEL_MASK or source.test_type == LEVEL_LIST:
        for i in range(row_count):
            level_code = find_level_code(values[i], source.level_count)
            insert_row(masks + (FIRST_TEST_MASK + level_code) * (values[i] == values[i]), i)
    else:
        level_ranks = scorer.level_codes + source.rank_offset
        for i in range(row_count if source.test_type == LEVEL_RANK else 0):
            level_code = find_level_code(values[i], source.level_count)
            values[i] = NAN if level_code < 0 else level_ranks[level_code]
        thresholds = scorer.thresholds + source.threshold_offset
        mask_thresholds(thresholds, source.test_count, values, row_count, masks)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def find_level_code(value: double, level_count: int64_t) -> int64_t:
    """Return `value` as an integer in [0, `level_count`), or -1 if it is missing or unseen."""
    level_code = cast(int64_t, value if 0 <= value < level_count else -1)
    return level_code if level_code == value else -1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def mask_thresholds(
    thresholds: pointer[cython.const[double]],
    threshold_count: size_t,
    values: pointer[cython.const[double]],
    row_count: size_t,
    masks: pointer[Mask],
) -> void:
    """Insert each row into the masks of the ascending `thresholds` that its value exceeds."""
    true_counts = declare(uint32_t[BLOCK_ROWS])
    write_lower_counts(thresholds, threshold_count, values, row_count, true_counts)
    for i in range(row_count):
        insert_row(masks + (NO_TEST_MASK + true_counts[i]) * (values[i] == values[i]), i)
    exceeding_rows: Mask = masks[NO_TEST_MASK + threshold_count]
    for i in range(threshold_count - 1, 0, -1):
        insert_rows(address(exceeding_rows), masks + NO_TEST_MASK + i)
        masks[NO_TEST_MASK + i] = exceeding_rows


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def add_tree(
    scorer: pointer[Scorer],
    start: size_t,
    end: size_t,
    leaves: pointer[cython.const[double]],
    sums: pointer[double],
) -> multiversioned_void:
    """Add to `sums` the `leaves` that the rows reach through the splits from `start` to `end`."""
    input_masks, suffix_masks = scorer.input_masks, scorer.suffix_masks
    leaf_count = end - start + 1
    memset(suffix_masks, 0xFF, sizeof(Mask))
    memset(suffix_masks + leaf_count, 0, sizeof(Mask))
    bit_planes = declare(Mask[LANE_BITS])
    memset(bit_planes, 0, sizeof(bit_planes))
    for i in range(0, leaf_count, 8):
        __builtin_prefetch(leaves + i)
    mask = declare(Mask)
    set_mask = declare(Mask)
    for i in range(start, end):
        plan: SplitPlan = scorer.split_plans[i]
        test_mask = address(set_mask) if plan.is_set else input_masks + plan.operand
        if plan.is_set:
            set_mask = compute_set_mask(scorer, scorer.inputs[plan.operand], scorer.splits[i].test)
        missing_mask = input_masks + plan.missing_mask
        first_mask, end_mask = suffix_masks + plan.first_leaf, suffix_masks + plan.end_leaf
        inversion: uint16_t = -plan.is_inverted
        for lane in range(LANE_COUNT):
            right_rows: uint16_t = (test_mask.lanes[lane] | missing_mask.lanes[lane]) ^ inversion
            mask.lanes[lane] = right_rows & first_mask.lanes[lane] | end_mask.lanes[lane]
        suffix_masks[plan.middle_leaf] = mask
        toggle_rows(bit_planes + count_trailing_zeros(plan.middle_leaf), mask)

    # A multiple of a power of two is a multiple of all lower powers too.
    for bit_index in range(LANE_BITS - 1, 0, -1):
        toggle_rows(bit_planes + bit_index - 1, bit_planes[bit_index])
    swap_bit_blocks(bit_planes, 8, 0x00FF)
    swap_bit_blocks(bit_planes, 4, 0x0F0F)
    swap_bit_blocks(bit_planes, 2, 0x3333)
    swap_bit_blocks(bit_planes, 1, 0x5555)
    add_leaf_values(leaves, cast(pointer[uint16_t], bit_planes), scorer.row_count, sums)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def add_leaf_values(
    leaves: pointer[cython.const[double]],
    leaf_indices: pointer[uint16_t],
    row_count: size_t,
    sums: pointer[double],
) -> void:
    """Add `leaves[leaf_indices]` to `sums`, in groups of four rows that share a vector addition."""
    for group_index in range(row_count // 4):
        i = 4 * group_index
        a, b = leaves[leaf_indices[i]], leaves[leaf_indices[i + 1]]
        c, d = leaves[leaf_indices[i + 2]], leaves[leaf_indices[i + 3]]
        sums[i] += a
        sums[i + 1] += b
        sums[i + 2] += c
        sums[i + 3] += d
    for i in range(row_count - row_count % 4, row_count):
        sums[i] += leaves[leaf_indices[i]]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_set_mask(scorer: pointer[Scorer], source: Input, test: uint64_t) -> Mask:
    """Return the rows whose level or words of `source` are in the set that `test` encodes."""
    test_masks = scorer.input_masks + source.mask_offset + FIRST_TEST_MASK
    mask: Mask = scorer.input_masks[0]
    if source.test_type == LEVEL_LIST:
        level_codes = scorer.level_codes + (test >> 32)
        for i in range(cast(uint32_t, test)):
            if level_codes[i] < source.test_count:
                insert_rows(address(mask), test_masks + level_codes[i])
    else:
        while test and count_trailing_zeros(test) < source.test_count:
            insert_rows(address(mask), test_masks + count_trailing_zeros(test))
            test &= test - 1
    return mask


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def swap_bit_blocks(bit_planes: pointer[Mask], size: cython.int, low_bits: uint16_t) -> void:
    """Swap the off-diagonal blocks of `size` bits: one step of transposing each lane's bits."""
    for pair_index in range(LANE_BITS // 2):
        index = pair_index + pair_index // size * size
        low_plane: Mask = bit_planes[index]
        high_plane: Mask = bit_planes[index + size]
        for lane in range(LANE_COUNT):
            delta: uint16_t = (low_plane.lanes[lane] >> size ^ high_plane.lanes[lane]) & low_bits
            low_plane.lanes[lane] ^= delta << size
            high_plane.lanes[lane] ^= delta
        bit_planes[index], bit_planes[index + size] = low_plane, high_plane


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def insert_row(mask: pointer[Mask], row_index: size_t) -> void:
    mask.lanes[row_index % LANE_COUNT] |= 1 << row_index // LANE_COUNT


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def insert_rows(mask: pointer[Mask], other: pointer[Mask]) -> void:
    for lane in range(LANE_COUNT):
        mask.lanes[lane] |= other.lanes[lane]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def toggle_rows(mask: pointer[Mask], other: Mask) -> void:
    for lane in range(LANE_COUNT):
        mask.lanes[lane] ^= other.lanes[lane]
