"""Own the buffers of the tree kernels, and expose the stages of tree construction to growth.py."""

import cython
import numpy as np
from cython import address, cast, double, pointer, size_t, sizeof, uchar, void
from cython.cimports.bagging_cli.learners.tree.assembly import (
    clear_tree,
    count_splits,
    pack_leaves,
    pack_splits,
)
from cython.cimports.bagging_cli.learners.tree.exact.build_lists import (
    build_lists,
    load_bag,
    route_rows,
)
from cython.cimports.bagging_cli.learners.tree.exact.builder import run_exact_tasks
from cython.cimports.bagging_cli.learners.tree.histogram.builder import (
    queue_root,
    run_histogram_tasks,
)
from cython.cimports.bagging_cli.learners.tree.rules import finalize_splits
from cython.cimports.bagging_cli.learners.tree.structs import (
    BLOCK_SIZE,
    MAX_MASK_LEVELS,
    MAX_TABLE_BITS,
    ClassSums,
    Column,
    ColumnHeader,
    Entry,
    Growth,
    GrowthLimits,
    Level,
    Node,
    PackedWeight,
    Row,
    SortItem,
    Span,
    Split,
    Workspace,
)
from cython.cimports.cpython.pythread import (
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_type_lock,
)
from cython.cimports.libc.stdint import UINT32_MAX, int32_t, int64_t, uint16_t, uint32_t, uint64_t
from cython.cimports.libc.string import memcpy

from bagging_cli.learners.tree.model import SPLIT_DTYPE
from bagging_cli.learners.tree.presort import ENTRY_BITS, count_index_bits

MAX_STACK_STRIDE = 1 << 17  # a heuristic: this many list entries fit in the L2 cache


@cython.final
@cython.cclass
class Grower:
    """The reusable buffers of one thread, which either owns a tree or assists its owner."""

    workspace: Workspace
    growth: Growth  # of the tree that this grower owns
    locks: PyThread_type_lock[5]
    table: object
    tree_arrays: tuple  # the caller's arrays to which `growth` points
    buffers: dict  # by the address of the pointer to each

    def __cinit__(self) -> None:
        self.buffers, growth = {}, address(self.growth)
        i: cython.int
        for i in range(5):
            self.locks[i] = PyThread_allocate_lock()
            if not self.locks[i]:
                raise MemoryError
        growth.mutex = self.locks[0]
        growth.histogram_queue.mutex, growth.exact_queue.mutex = self.locks[1], self.locks[2]
        growth.histogram_queue.ready_lock = self.locks[3]
        growth.exact_queue.ready_lock = self.locks[4]

    def __dealloc__(self) -> None:
        i: cython.int
        for i in range(5):
            if self.locks[i]:
                PyThread_free_lock(self.locks[i])

    def load_table(self, table: object) -> None:
        """Point the workspace to the arrays of `table`, and reserve the buffers of one thread."""
        if table is self.table:
            return
        self.table = table
        workspace, row_count = address(self.workspace), len(table)
        class_priorities: cython.const[cython.int][::1] = table.preference
        workspace.table.row_count, workspace.table.class_count = row_count, len(class_priorities)
        workspace.table.preference = address(class_priorities[0])
        workspace.table.index_mask = (1 << count_index_bits(row_count)) - 1
        workspace.table.tag_mask = (1 << ENTRY_BITS) - 1 - workspace.table.index_mask
        self.load_columns()
        if table.bins:
            self.load_bins(table.bins)
        self.reserve_scratch(row_count, table.max_level_count)

    def start_tree(
        self,
        weights: cython.const[uint32_t][::1],
        column_indices: cython.const[uint32_t][::1],
        limits: object,
        seed: uint64_t,
        leaf_indices: uint32_t[::1],
        min_task_rows: object,
    ) -> None:
        """Queue the root of a new tree. `GrowerPool.grow_tree` describes the arguments."""
        workspace, growth = address(self.workspace), address(self.growth)
        # Histograms cover all columns of the table, hold no row counts for a minimum leaf size, and
        # bound only the Gini gain.
        has_all_columns = len(column_indices) == len(self.table.headers)
        allows_bins = has_all_columns and limits.min_leaf_size == 1 and not limits.uses_entropy
        bins = self.table.bins if allows_bins else None
        growth.limits = GrowthLimits(
            limits.max_depth,
            limits.min_leaf_size,
            limits.min_split_size,
            limits.max_features,
            max(bins.min_node_size, limits.min_split_size) if bins else UINT32_MAX,
            limits.allows_level_sets and self.table.max_level_count > 2,
            limits.uses_entropy,
            limits.draw_weight,
        )
        growth.column_indices, growth.column_count = address(column_indices[0]), len(column_indices)
        growth.seed, self.tree_arrays = seed, (column_indices, leaf_indices)
        growth.tree.leaf_indices = address(leaf_indices[0]) if len(leaf_indices) else cython.NULL
        self.reserve_tree(bins)
        self.reserve_queues(bins, min_task_rows)
        self.join_tree(self)
        targets: cython.const[double][::1] = self.table.targets
        with cython.nogil:
            load_bag(workspace, address(weights[0]), address(targets[0]))
            clear_tree(workspace)
            queue_root(workspace)

    def join_tree(self, owner: Grower) -> None:
        """Make the stages of this grower work on the tree that `owner` has started."""
        self.workspace.growth, self.workspace.limits = address(owner.growth), owner.growth.limits
        self.workspace.column_order.length = owner.growth.column_count

    def run_histogram_tasks(self) -> None:
        with cython.nogil:
            run_histogram_tasks(address(self.workspace))

    def allocate_lists(self) -> None:
        """Reserve the sorted lists of the queued subtrees, and the spans of every queue entry."""
        growth, queue = address(self.growth), address(self.growth.exact_queue)
        column_count: size_t = growth.column_count
        dense_count = column_count * growth.row_count
        entry_count = dense_count if self.table.bins else int(self.table.headers["length"].sum())
        self.reserve(address(growth.lists.entries), entry_count, sizeof(Entry))
        node_count = queue.length + growth.row_count // queue.min_child_rows
        self.reserve_spans(queue.nodes, node_count, column_count)
        with cython.nogil:
            route_rows(address(self.workspace))

    def build_lists(self) -> None:
        with cython.nogil:
            build_lists(address(self.workspace))

    def run_exact_tasks(self) -> None:
        with cython.nogil:
            run_exact_tasks(address(self.workspace))

    def finish_tree(self) -> tuple:
        """Return the splits, the leaves and the level codes of the tree."""
        workspace, counts = address(self.workspace), self.workspace.partition.move_codes
        split_count = count_splits(workspace, counts)
        split_array, leaf_array = np.empty(split_count, SPLIT_DTYPE), np.empty(split_count + 1)
        code_array = np.empty(self.growth.tree.code_count, np.uint32)
        splits: Split[::1] = split_array
        leaves: double[::1] = leaf_array
        level_codes: uint32_t[::1] = code_array
        with cython.nogil:
            pack_splits(workspace, counts, address(splits[0]))
            pack_leaves(workspace, counts, address(leaves[0]))
            finalize_splits(workspace, address(splits[0]), split_count, address(level_codes[0]))
        return split_array, leaf_array, code_array

    @cython.cfunc
    def reserve(self, pointer_address: cython.p_void, length: object, item_size: size_t) -> void:
        """Write the address of a buffer of at least `length + 1` items to `pointer_address`.

        The previous buffer for `pointer_address` is reused if it is large enough. A new buffer is
        zero-initialized, and physical memory is committed only for the pages that are accessed.
        """
        key, size = cast(size_t, pointer_address), (length + 1) * item_size
        if len(self.buffers.get(key, ())) < size:
            self.buffers[key] = np.zeros(size + size // 8, np.uint8)  # later trees vary in size
        buffer: uchar[::1] = self.buffers[key]
        data_pointer = address(buffer[0])
        memcpy(pointer_address, address(data_pointer), sizeof(cython.p_void))

    @cython.cfunc
    def reserve_spans(self, nodes: pointer[Node], node_count: size_t, span_count: size_t) -> void:
        """Give each of `node_count` `nodes` a buffer of `span_count` spans."""
        self.reserve(address(nodes.spans), node_count * span_count, sizeof(Span))
        for i in range(node_count):
            nodes[i].spans = nodes.spans + i * span_count

    @cython.cfunc
    def reserve_histograms(self, nodes: pointer[Node], node_count: size_t, size: size_t) -> void:
        """Give each of `node_count` `nodes` a histogram of `size` items."""
        self.reserve(address(nodes.histogram), node_count * size, sizeof(PackedWeight))
        for i in range(node_count):
            nodes[i].histogram = nodes.histogram + i * size

    @cython.cfunc
    def load_columns(self) -> void:
        """Fill `workspace.table.columns` with pointers into the arrays of the table."""
        table, column_count = address(self.workspace.table), len(self.table.headers)
        self.reserve(address(table.columns), column_count, sizeof(Column))
        self.reserve(address(table.category_mask), column_count, sizeof(uchar))
        column, table.has_tag_collisions = table.columns, False
        for batch in self.table.batches:
            headers: cython.const[ColumnHeader][::1] = batch.headers
            entries: cython.const[Entry][::1] = batch.entries
            values: cython.const[double][:, ::1] = batch.values
            for i in range(headers.shape[0]):
                header: ColumnHeader = headers[i]
                column.values = address(values[header.vector_index, 0])
                column.entries, column.length = address(entries[header.offset]), header.length
                column.implicit_value = header.implicit_value
                column.is_descending = header.is_descending
                column.has_tag_collisions = header.has_tag_collisions
                column.input_index, column.level_count = header.input_index, header.level_count
                table.category_mask[column - table.columns] = header.level_count > 2
                table.has_tag_collisions |= header.has_tag_collisions
                column += 1

    @cython.cfunc
    def load_bins(self, bins: object) -> void:
        """Point `workspace.histograms` and each column to the arrays of `bins`."""
        histograms = address(self.workspace.histograms)
        row_bins: cython.const[uchar][:, ::1] = bins.row_bins
        offsets: cython.const[size_t][::1] = bins.histogram_offsets
        histograms.bins, histograms.stride = address(row_bins[0, 0]), row_bins.shape[1]
        histograms.channel_count, histograms.offsets = bins.channel_count, address(offsets[0])
        histograms.entries_per_row = self.table.entries_per_row
        example_rows: cython.const[int32_t][:, ::1] = bins.example_rows
        mixed_mask: cython.const[uchar][::1] = bins.mixed_mask.view(np.uint8)
        for j in range(example_rows.shape[0]):
            column = self.workspace.table.columns + j
            column.bin_count = (offsets[j + 1] - offsets[j]) // histograms.channel_count - 1
            column.example_rows, column.has_mixed_bins = address(example_rows[j, 0]), mixed_mask[j]

    @cython.cfunc
    def reserve_scratch(self, row_count: object, level_count: object) -> void:
        """Reserve the stack and the scratch buffers, for categories of at most `level_count`."""
        workspace, class_count = address(self.workspace), self.workspace.table.class_count
        criterion, column_count = address(workspace.criterion), len(self.table.headers)
        self.reserve(address(workspace.column_order.indices), column_count, sizeof(uint32_t))
        self.reserve(address(workspace.sort_buffer), 2 * row_count, sizeof(SortItem))
        self.reserve(address(workspace.list_cursors), row_count // 2, sizeof(cython.p_void))
        self.reserve(address(criterion.summands), row_count, sizeof(int64_t))
        self.reserve(address(criterion.block_sums), row_count // BLOCK_SIZE, sizeof(int64_t))
        self.reserve(address(criterion.class_totals), class_count, sizeof(int64_t))
        self.reserve(address(criterion.class_sums), class_count, sizeof(int64_t))
        self.reserve(address(criterion.gini_classes), class_count, sizeof(ClassSums))
        self.reserve(address(criterion.class_ids), class_count, sizeof(uint32_t))
        self.reserve(address(criterion.class_codes), class_count, sizeof(uint32_t))
        self.reserve(address(workspace.gain_table.gains), 1 << MAX_TABLE_BITS, sizeof(uint16_t))
        self.reserve(address(workspace.sets.levels), level_count, sizeof(Level))
        self.reserve(address(workspace.sets.best_order), level_count, sizeof(uint32_t))
        self.reserve(address(workspace.sets.level_codes), level_count, sizeof(uint32_t))
        self.reserve(address(workspace.sets.spans), column_count, sizeof(cython.p_void))
        self.reserve(address(workspace.sets.class_weights), row_count, sizeof(int64_t))
        self.reserve(address(workspace.sets.ordered_entries), row_count, sizeof(Entry))
        self.reserve(address(workspace.partition.move_codes), row_count, sizeof(uint32_t))
        self.reserve(address(workspace.partition.scratch_entries), row_count, sizeof(Entry))
        self.reserve(address(workspace.partition.scratch_rows), row_count, sizeof(Row))
        # The stages run one after another, so they share buffers that are already cached.
        workspace.histograms.selection = workspace.partition.move_codes
        workspace.gain_table.row_strides = workspace.partition.move_codes
        self.growth.lists.route_bits = cast(pointer[uint64_t], workspace.partition.move_codes)
        self.growth.lists.routes = cast(pointer[uint64_t], criterion.summands)
        # The smaller child is grown first, so at most log2(row_count) nodes are on the stack.
        height, bins = row_count.bit_length() + 1, self.table.bins
        self.reserve(address(workspace.stack), height, sizeof(Node))
        self.reserve_spans(workspace.stack, height, column_count)
        stride = workspace.partition.stack_stride = min(row_count * column_count, MAX_STACK_STRIDE)
        self.reserve(address(workspace.partition.stack_entries), height * stride, sizeof(Entry))
        self.reserve_histograms(workspace.stack, height, bins.histogram_size if bins else 0)

    @cython.cfunc
    def reserve_tree(self, bins: object) -> void:
        """Reserve the rows of the root, and the output."""
        root, tree, row_count = self.workspace.stack, address(self.growth.tree), len(self.table)
        self.reserve(address(root.rows), row_count, sizeof(Row))
        self.reserve(address(root.bins), bins.row_bins.size if bins else 0, sizeof(uchar))
        self.reserve(address(tree.splits), row_count, sizeof(Split))
        self.reserve(address(tree.leaves), row_count, sizeof(double))
        # A row is in a left child at most log2(row_count) times.
        is_wide = self.table.max_level_count > MAX_MASK_LEVELS
        code_count = row_count * row_count.bit_length() if is_wide else 0
        self.reserve(address(tree.level_codes), code_count, sizeof(uint32_t))

    @cython.cfunc
    def reserve_queues(self, bins: object, min_task_rows: object) -> void:
        """Reserve the entries of both queues. Queued nodes are disjoint, and have several rows."""
        queue, row_count = address(self.growth.exact_queue), len(self.table)
        queue.min_child_rows = min_task_rows
        self.reserve(
            address(queue.nodes), row_count // (2 if bins else min_task_rows), sizeof(Node)
        )

        queue = address(self.growth.histogram_queue)
        # Queueing a node copies its histogram, which costs about as much as a minimal node.
        queue.min_child_rows = max(min_task_rows, 2 * bins.min_node_size) if bins else row_count
        queue.histogram_size = bins.histogram_size if bins else 0
        node_count = row_count // queue.min_child_rows + 1
        self.reserve(address(queue.nodes), node_count, sizeof(Node))
        self.reserve_histograms(queue.nodes, node_count, queue.histogram_size)
