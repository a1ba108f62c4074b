# The data types of bitmasks.py.

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t

from bagging_cli.learners.tree.structs cimport Split

cdef enum:
    LANE_BITS = 16  # also the width of a leaf index
    LANE_COUNT = 64
    BLOCK_ROWS = LANE_BITS * LANE_COUNT

cdef enum:  # the order of the masks of an input
    MISSING_MASK = 0
    NO_TEST_MASK = 1  # receives the rows for which no test is true, and is never read
    FIRST_TEST_MASK = 2

cdef struct Mask:  # row i of a block is bit i // LANE_COUNT of lane i % LANE_COUNT
    uint16_t lanes[LANE_COUNT]

cdef struct Input:  # see `MaskLayout`
    int64_t feature_index
    int64_t test_type
    int64_t level_count
    int64_t rank_offset
    int64_t test_count
    int64_t threshold_offset
    int64_t mask_offset

cdef struct SplitPlan:  # see `MaskLayout`
    uint32_t operand
    uint32_t missing_mask
    uint16_t first_leaf
    uint16_t middle_leaf
    uint16_t end_leaf
    uint8_t is_set
    uint8_t is_inverted

cdef struct Scorer:
    const Split* splits
    const SplitPlan* split_plans
    const uint32_t* level_codes
    const Input* inputs
    const double* thresholds
    Mask* input_masks  # the first is empty
    Mask* suffix_masks  # element i: the rows whose leaf index is at least i
    size_t row_count  # of the current block
