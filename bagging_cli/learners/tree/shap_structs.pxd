# The data types of shapley.py.

from libc.stdint cimport int64_t, uint32_t, uint64_t

from bagging_cli.learners.tree.structs cimport Split

cdef enum:
    WORD_BITS = 64
    SLOTS_PER_PASS = 16  # The SHAP values of this many path columns are summed in registers.
    MAX_PAIR_CASES = 9  # Each of two columns can be unconstrained, foreground or background.

# The hybrids of one explained row that reach a node with the same constraints on their columns. A
# record is `ShapWalk.record_size` of these, of which all but the first only extend the bit sets.
cdef struct Hybrids:
    uint32_t row_index
    uint32_t is_right  # the direction of the explained row at the node
    uint64_t background_mask  # one bit per background row
    uint64_t background_slots  # the path columns that must be background columns
    uint64_t foreground_slots  # the path columns that a pair split requires to be foreground

cdef struct RecordList:  # a range of `ShapWalk.records`
    size_t offset
    size_t count

cdef struct PathColumn:  # a distinct column that the splits above a node test
    int64_t column_index
    uint64_t passing_mask  # the background rows whose own value satisfies those splits

cdef struct Branch:  # the edge from a split to one of its children
    Split split
    uint32_t is_right
    uint64_t background_mask  # the background rows whose own value leads to the child
    size_t slots[2]  # of the split's column, or of both columns of a pair

cdef struct ShapWalk:
    const Split* splits
    const uint32_t* level_codes
    const double* leaves
    const int64_t* nonzero_counts  # (leaf_count + 1,): of the leaves before each index
    const double* feature_values  # (feature_count, row_count)
    size_t row_count
    const double* background_values  # (feature_count, background_size)
    size_t background_size
    uint64_t full_mask  # of all background rows
    const double* weights  # (row_count, background_size)
    size_t weight_stride  # 0 if all rows have the same weights
    const int64_t* column_indices  # (pair_offset,)
    size_t pair_offset  # the index of the first feature that is a function of two columns
    const int64_t* pair_columns  # (pair_count, 2)
    const double* hybrid_values  # (pair_count, row_count, 2, background_size)
    const double* factors  # the Shapley weights, by the two column counts
    size_t factor_stride
    double* shap_values  # (row_count, column_count)
    size_t column_count

    PathColumn* path  # by slot
    size_t slot_count
    size_t* column_slots  # (column_count,): valid where `path` agrees
    uint64_t* failed_slots  # (background_size, record_size): the inverse of each `passing_mask`
    Hybrids* records  # a stack, with the list of each node on the path; NULL if out of memory
    size_t record_size
    size_t capacity
