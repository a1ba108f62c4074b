# The data types that the kernels share. Integer widths are fixed, so that a tree is the same on
# every machine.
#
# A row index is a row's position in the table. A local index is its position in `Node.rows`.
# The implicit rows of a numeric column hold its more frequent extreme and are not in its list.

from cpython.pythread cimport PyThread_type_lock
from libc.math cimport log
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

# One row in a column's sorted list: a tag in the high bits and the local index in the low bits.
# Equal values have equal tags, and a missing value has tag 0. The top bit is ignored.
ctypedef uint32_t Entry

# The total weight of a set of rows in the low half, and their weight in one class in the high half.
# A histogram has one channel of these per class, but a single channel for two classes.
ctypedef uint64_t PackedWeight

cdef enum:
    MAX_BINS = 256  # a bin index is one byte
    MIXED_BIN = -1  # the example row of a bin with several distinct values
    MAX_GREEDY_DEPTH = 256  # deeper nodes prefer balanced cuts; see `rebalance_cut`
    MAX_CHANNELS = 16  # equals MAX_CLASSES in histogram/binning.py
    MAX_TABLE_BITS = 19  # log2 of the size of a gain table, which should fit in the L2 cache

cdef struct Row:
    uint32_t index  # the row index
    uint32_t weight  # the draw count in the bag, times any class weight
    double target  # a number or a class code

cdef struct ColumnHeader:  # equals HEADER_DTYPE in presort.py
    double implicit_value
    uint64_t offset  # of the column's list in `SortedColumns.entries`
    uint32_t length
    uint32_t missing_count
    uint32_t value_count  # the distinct values in the list
    uint32_t vector_index  # in `SortedColumns.values`
    uint32_t input_index  # stored in the splits on this column
    uint32_t level_count  # 0 for a numeric column
    uint8_t is_descending
    uint8_t has_exact_keys  # see sort_keys.py
    uint8_t has_tag_collisions  # more values than tags, so equal tags do not imply equal values

cdef struct Column:
    const double* values  # (row_count,)
    const Entry* entries  # the sorted list of the whole table, where local indices are row indices
    uint32_t length
    double implicit_value
    bint is_descending
    bint has_tag_collisions
    uint32_t input_index
    uint32_t level_count
    uint32_t bin_count
    bint has_mixed_bins
    const int32_t* example_rows  # (bin_count,): a row with the bin's only value, or MIXED_BIN

cdef struct Position:  # the counts of the splits and leaves that precede a node in preorder
    uint32_t split_index
    uint32_t leaf_index

cdef struct Span:  # the part of a column's sorted list that belongs to one node
    Entry* entries
    uint32_t length
    uint32_t column_index

cdef struct Node:
    Row* rows  # (row_count,)
    uint32_t row_count
    Span* spans  # (span_count,): one per column that is not constant in this node
    uint32_t span_count
    unsigned char* bins  # (row_count, stride): replaces `spans` in the histogram stage
    PackedWeight* histogram  # for each column, (bin_count + 1, channel_count): cumulative weights
    uint32_t depth
    Position position  # if each leaf had one row; see assembly.py
    bint is_leaf
    int64_t weight
    uint32_t max_row_weight
    double min_target
    double max_target
    double mean_offset  # the mean target minus the target of the first row

cdef struct Level:  # the statistics of one level of a category in one node
    int64_t target_sum  # the residual sum; for classes, see level_sets.py
    int64_t weight
    uint32_t row_count
    uint32_t offset  # of its first entry in the span, or of its bin in the histogram
    int64_t* class_weights  # (class_count,): class id << 32 | weight; for more than two classes
    uint32_t class_count

cdef struct SortItem:
    double key
    uint32_t index

cdef struct ListSplit:  # a split candidate that separates the selected `entries` from other rows
    Span* span
    Entry* entries
    uint32_t length

cdef struct Cut:  # a cut point in a column's sort order; the rows before it are selected
    uint32_t row_before  # the row indices adjacent to the cut
    uint32_t row_after
    bint is_missing_only  # only rows with missing values are selected
    bint has_missing
    bint is_missing_selected

cdef struct BinSplit:  # a split candidate: a set of bins, or a cut before or inside `bin_index`
    double gain
    uint32_t column_index
    uint32_t weight  # of the selected rows
    bint is_set
    unsigned char bin_mask[MAX_BINS]  # the selected bins of a set
    Cut cut
    uint32_t bin_index

cdef struct BinSearch:  # the state of the split search in one node's histogram
    int64_t weight
    int64_t class_weights[MAX_CHANNELS]
    size_t channel_count
    uint32_t active_channels[MAX_CHANNELS]  # the terms of the Gini gain, by decreasing weight
    uint32_t active_count
    double gain_bound  # a strict lower bound on the best gain
    BinSplit best_split
    uint32_t column_index  # the current column, which the next three fields describe
    Column* column
    PackedWeight* histogram  # (bin_count + 1, channel_count)
    unsigned char candidate_mask[MAX_BINS]  # the bins that can contain the best cut

cdef struct Split:  # as stored in a bundle; see docs/bundle.md
    uint64_t test  # a threshold's bits, a level mask, or a (start, count) in the level codes
    uint32_t left_splits  # the split count of the left subtree
    uint32_t rule  # column index << FLAG_BITS | flags

cdef struct Table:  # shared by all trees
    Column* columns
    uint32_t row_count
    uint32_t class_count
    const int* preference  # (class_count,): a tied leaf takes the class with the highest value
    uint32_t index_mask  # the bit fields of an Entry
    uint32_t tag_mask
    bint has_tag_collisions  # in any column
    uint8_t* category_mask  # (column_count,): the categories of more than two levels

cdef struct GrowthLimits:
    uint32_t max_depth
    uint32_t min_leaf_rows
    uint32_t min_split_rows
    uint32_t max_features
    uint32_t min_histogram_rows
    bint can_split_sets  # whether a category's levels may be reordered
    bint uses_entropy  # instead of the Gini impurity
    double draw_weight  # the mean weight of one draw, which is 1 without class weights

cdef struct ColumnOrder:  # the seeded order in which a task searches the columns
    uint32_t* indices  # shuffled by the histogram stage; the exact stage shuffles `Node.spans`
    uint32_t length
    uint64_t random_state

cdef struct Histograms:
    const unsigned char* bins  # (row_count, stride)
    size_t stride  # the column count, padded to a multiple of 8
    size_t channel_count
    const size_t* offsets  # (column_count + 1,): of each column in `Node.histogram`
    double entries_per_row  # in the sorted lists; estimates the cost of the exact stage
    uint32_t* selection  # local indices

cdef struct NodeQueue:  # the roots of the subtrees that any thread may grow; see node_queue.py
    Node* nodes  # a stack, whose entries own their `spans` and `histogram` buffers
    uint32_t length
    uint32_t unfinished_count  # the nodes that are queued or being grown
    uint32_t min_child_rows  # a split queues a child only if both have this many rows
    size_t histogram_size
    PyThread_type_lock mutex
    PyThread_type_lock ready_lock  # held while a thread must wait for a node

cdef struct Lists:  # the sorted lists of the queued subtrees, while they are built
    uint32_t row_count  # of all subtrees
    uint32_t column_count  # the columns that threads have claimed
    Entry* entries  # the unclaimed part of the buffer
    uint64_t* route_bits  # one bit per row: whether a subtree contains it
    uint64_t* routes  # (row_count,); see `route_rows`

cdef struct ClassSums:
    double left_weight
    double twice_total

cdef struct Criterion:  # the node being searched, as the scans read it
    int64_t* summands  # by local index: (residual or class id) << weight_bits | weight
    uint32_t weight_bits
    uint32_t class_count  # in this node; 0 if the summands hold residuals
    uint32_t* class_ids  # by class code: class id + 1; all 0 between nodes
    uint32_t* class_codes  # by class id
    int64_t* class_totals
    int64_t* class_sums
    ClassSums* gini_classes  # by class id
    double square_sum  # of `class_totals`
    int64_t* block_sums
    double min_residual  # of a row of weight 1
    double max_residual
    double impurity
    double max_gain  # an upper bound on the gain of any split
    double best_gain

cdef struct GainTable:  # see exact/gain_table.py
    bint is_loaded
    uint16_t* gains  # by state
    uint32_t* row_strides  # by local index: what the row adds to the state
    double weight  # of the node
    double node_purity

cdef struct GiniSums:  # the sums on both sides of a cut, updated in constant time per row
    ClassSums* classes  # by class id
    double left_squares  # the sum of the squared class weights
    double square_difference  # that sum on the right, minus `left_squares`
    double left_weight
    double weight
    double node_purity  # before the split

cdef struct LevelSets:
    Level* levels
    uint32_t level_count
    int64_t* class_weights  # the buffer behind `Level.class_weights`
    uint32_t* best_order  # level indices; the best set is a prefix
    Entry* ordered_entries  # the entries in `best_order`
    uint32_t* level_codes  # of the set that is being encoded
    Span** spans  # (column_count,): the categories of the node being searched

cdef struct Partition:
    uint32_t* move_codes  # by local index: is_moved << 31 | (old XOR new local index)
    Entry* scratch_entries
    Entry* stack_entries  # (stack height, stack_stride): the lists of small children
    size_t stack_stride
    Row* scratch_rows

cdef struct Tree:  # the output written so far
    Split* splits
    double* leaves
    uint32_t* level_codes  # of the sets that are too wide for a mask
    size_t code_count
    uint32_t* leaf_indices  # (row_count,), or NULL if not requested

cdef struct Growth:  # the state that all threads share while they grow one tree
    GrowthLimits limits
    uint64_t seed
    uint32_t row_count  # the distinct rows of the bag
    const uint32_t* column_indices  # the columns that this tree may use
    uint32_t column_count
    NodeQueue histogram_queue
    NodeQueue exact_queue
    PyThread_type_lock mutex  # guards the claims of `lists` and of `tree.level_codes`
    Lists lists
    Tree tree

cdef struct Workspace:  # the inputs, and the buffers of each stage, of one thread
    Table table
    Growth* growth
    GrowthLimits limits  # a copy, which `rebalance_cut` changes
    ColumnOrder column_order
    Node* stack  # the nodes not yet split
    SortItem* sort_buffer
    Entry** list_cursors  # by subtree: where its next entry is written
    Histograms histograms
    Criterion criterion
    GainTable gain_table
    LevelSets sets
    Partition partition

# The state of predictor.py.

cdef struct RowRef:
    uint32_t row_index
    uint32_t output_index

cdef struct RowBlock:  # rows that are at the same node
    RowRef* refs
    size_t row_count
    Position position
    bint is_leaf

cdef struct PendingRow:  # a row that descends individually
    RowRef ref
    Position position

cdef struct Traversal:
    const Split* splits
    const uint32_t* level_codes
    const double* feature_values  # (feature_count, stride)
    size_t stride
    uint32_t* leaf_indices  # the output
    RowRef* scratch_refs
    PendingRow* pending_rows
    size_t pending_count

cdef enum:
    LEFT_IS_LEAF = 1
    RIGHT_IS_LEAF = 2
    FALSE_GOES_RIGHT = 4  # the test is true for a value above the threshold, or a level in the set
    TRUE_GOES_RIGHT = 8
    MISSING_GOES_RIGHT = 16
    LEVEL_MASK = 32
    LEVEL_LIST = 64
    LEVEL_RANK = 96  # both bits: `test` is (start of the level ranks, minimum rank for true)
    WORD_BIT = 128  # `test` is the bit of a word in a text feature
    FLAG_BITS = 8
    MAX_MASK_LEVELS = 64  # a set of a category with this many levels fits in `test`
    BATCH_SIZE = 256  # rows that are looked up together, so that their cache misses overlap
    PREFETCH_DISTANCE = 6  # a heuristic: how many spans in advance a span is prefetched
    MAX_PREFETCHED_ENTRIES = 384  # a heuristic: the processor prefetches the rest of a long span
    BLOCK_SIZE = 16  # entries that the residual scan sums, and can skip, at a time
    LONG_BLOCK_BITS = 6  # log2 of the block size on long lists

cdef union SplitTest:
    uint64_t bits
    double threshold

cdef extern from *:
    """
    #if !defined(__GNUC__)
    #define __builtin_prefetch(address)
    #endif
    """
    void __builtin_prefetch(const void* address) noexcept nogil

cdef inline void prefetch_span(Span* span) noexcept nogil:
    # A node's spans are far apart in memory, so each would otherwise start with a cache miss.
    cdef size_t i, max_length = MAX_PREFETCHED_ENTRIES
    for i in range(0, min(span.length, max_length), 16):  # 16 entries fill a cache line
        __builtin_prefetch(span.entries + i)
    __builtin_prefetch(span.entries + span.length)

cdef inline Position get_child(Position parent, Split split, uint32_t is_right) noexcept nogil:
    # The right child comes after the splits and leaves of the left subtree.
    cdef uint32_t offset = split.left_splits & -is_right
    return Position(parent.split_index + 1 + offset, parent.leaf_index + is_right + offset)

cdef inline double get_value(
    Workspace* workspace, Node* node, uint32_t column_index, Entry entry
) noexcept nogil:
    cdef uint32_t row_index = node.rows[entry & workspace.table.index_mask].index
    return workspace.table.columns[column_index].values[row_index]

cdef inline bint is_distinct(
    Workspace* workspace, Node* node, uint32_t column_index, Entry left, Entry right
) noexcept nogil:
    # Return whether two entries have different values. Values are read only if tags can collide.
    if (left ^ right) & workspace.table.tag_mask:
        return True
    return (
        workspace.table.has_tag_collisions
        and workspace.table.columns[column_index].has_tag_collisions
        and left & workspace.table.tag_mask != 0
        and get_value(workspace, node, column_index, left)
        != get_value(workspace, node, column_index, right)
    )

cdef inline GiniSums init_gini_sums(Criterion* criterion, double weight) noexcept nogil:
    # Return the sums for a cut with all rows on its right.
    for i in range(criterion.class_count):
        criterion.gini_classes[i].left_weight = 0
    return GiniSums(
        criterion.gini_classes, 0, criterion.square_sum, 0, weight, criterion.square_sum / weight
    )

cdef inline void move_row_left(GiniSums* sums, uint64_t summand) noexcept nogil:
    # The sums are integers, but as doubles they need no conversion in `has_gini_gain`.
    cdef ClassSums* class_sums = sums.classes + (summand >> 32)
    cdef double weight = <uint32_t>summand, old_weight = class_sums.left_weight
    class_sums.left_weight = old_weight + weight
    sums.left_squares += weight * (old_weight + class_sums.left_weight)
    sums.square_difference -= weight * class_sums.twice_total
    sums.left_weight += weight

cdef inline bint has_gini_gain(GiniSums* sums, double min_gain) noexcept nogil:
    # Return whether the gain exceeds `min_gain`, without dividing.
    cdef double right_term = (sums.node_purity + min_gain) * (sums.weight - sums.left_weight)
    return (
        sums.left_squares * sums.weight > sums.left_weight * (right_term - sums.square_difference)
    )

cdef inline double compute_gini_gain(GiniSums* sums, double margin) noexcept nogil:
    cdef double right_squares = sums.left_squares + sums.square_difference
    cdef double right_weight = sums.weight - sums.left_weight
    cdef double purity = sums.left_squares / sums.left_weight + right_squares / right_weight
    return purity * margin - sums.node_purity

cdef inline double compute_entropy_term(double class_weight, double weight) noexcept nogil:
    # Return one class's term of the entropy of a node, times the node's weight.
    return class_weight * log(weight / class_weight) if class_weight else 0

cdef inline uint32_t get_weight(PackedWeight weights) noexcept nogil:
    return <uint32_t>weights

cdef inline uint32_t get_class_weight(PackedWeight weights) noexcept nogil:
    return weights >> 32
