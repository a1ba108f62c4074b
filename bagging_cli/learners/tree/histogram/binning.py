"""Bin each sorted column once for all trees."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import BoolArray
from bagging_cli.execution import map_in_threads
from bagging_cli.learners.tree.histogram.bin_assignment import assign_bins
from bagging_cli.learners.tree.presort import SortedColumns, count_index_bits

MAX_VALUE_BINS = 254  # with the bins of missing and implicit rows, a bin index fits in a byte
# Heuristics: histograms are faster than sorted lists once the average row has this many entries,
# and has one in this fraction of the columns.
MIN_ENTRIES_PER_ROW = 8
MIN_DENSITY = 1 / 3
# Heuristics: sorted lists are as fast below this many rows, or this many times the size of the
# smallest histogram node.
MIN_ROW_COUNT, MIN_NODE_SIZE_RATIO = 4000, 10
MAX_CLASSES = 16  # equals MAX_CHANNELS in structs.pxd
# A heuristic: the fixed cost of a histogram node, in rows of sorted lists. Each bin and channel
# adds this fraction of the cost of one entry.
NODE_COST, BIN_COST = 40, 0.6
TRANSPOSED_CELLS = 1 << 20  # the bin indices that one task transposes, which stay cached


@dataclass(frozen=True)
class Bins:
    """The binned columns of a table."""

    row_bins: NDArray[np.uint8]  # (row_count, column_count padded to a multiple of 8)
    example_rows: NDArray[np.int32]  # (column_count, max_bin_count); see `assign_bins`
    mixed_mask: BoolArray  # (column_count,): whether any bin has several distinct values
    histogram_offsets: NDArray[np.uintp]  # (column_count + 1,): of each column in a histogram
    channel_count: int
    min_node_size: int  # in a node with fewer rows, visiting every bin costs more than it saves

    @property
    def histogram_size(self) -> int:
        """The item count of one node's histogram."""
        return int(self.histogram_offsets[-1])


def bin_table(batches: list[SortedColumns], row_count: int, class_count: int) -> Bins | None:
    """Discretize the columns of `batches`, or return None if the exact splitter must be used.

    Binning requires a `class_count` from 2 to MAX_CLASSES and at most MAX_VALUE_BINS levels per
    categorical column. The table must also satisfy the thresholds MIN_ROW_COUNT,
    MIN_NODE_SIZE_RATIO, MIN_ENTRIES_PER_ROW and MIN_DENSITY.
    """
    if not 2 <= class_count <= MAX_CLASSES or row_count < MIN_ROW_COUNT:
        return None
    headers = np.concatenate([batch.headers for batch in batches])
    entries_per_row = int(headers["length"].sum()) / row_count
    if (
        entries_per_row < max(MIN_ENTRIES_PER_ROW, MIN_DENSITY * len(headers))
        or headers["level_count"].max() > MAX_VALUE_BINS
    ):
        return None
    channel_count = 1 if class_count == 2 else class_count
    max_bin_counts = np.minimum(headers["value_count"], MAX_VALUE_BINS) + 2
    bin_cost = BIN_COST * channel_count * int(max_bin_counts.sum())
    min_node_size = NODE_COST + int(bin_cost / entries_per_row)
    if row_count < MIN_NODE_SIZE_RATIO * min_node_size:
        return None
    column_bins, example_rows, bin_counts = zip(*map_in_threads(bin_columns, batches), strict=True)
    edge_offsets = np.cumulative_sum(np.concatenate(bin_counts) + 1, include_initial=True)
    return Bins(
        row_bins=_transpose_bins(column_bins, row_count),
        example_rows=np.concatenate(example_rows),
        mixed_mask=headers["value_count"] > MAX_VALUE_BINS,
        histogram_offsets=(edge_offsets * channel_count).astype(np.uintp),
        channel_count=channel_count,
        min_node_size=min_node_size,
    )


def bin_columns(
    batch: SortedColumns,
) -> tuple[NDArray[np.uint8], NDArray[np.int32], NDArray[np.uint32]]:
    """Return the `bins`, `example_rows` and `bin_counts` of `assign_bins` for `batch`."""
    column_count, row_count = len(batch.headers), batch.values.shape[1]
    outputs = (
        np.empty((column_count, row_count), np.uint8),
        np.zeros((column_count, MAX_VALUE_BINS + 2), np.int32),
        np.empty(column_count, np.uint32),
    )
    assign_bins(batch.values, batch.headers, batch.entries, count_index_bits(row_count), *outputs)
    return outputs


def _transpose_bins(batch_bins: Sequence[NDArray[np.uint8]], row_count: int) -> NDArray[np.uint8]:
    """Return `Bins.row_bins`, given an array of shape (column_count, row_count) for each batch."""
    column_count = sum(map(len, batch_bins))
    row_bins = np.zeros((row_count, -(-column_count // 8) * 8), np.uint8)
    step = TRANSPOSED_CELLS // column_count + 1

    def transpose_rows(start: int) -> None:
        rows = slice(start, start + step)
        row_bins[rows, :column_count] = np.concatenate([bins[:, rows] for bins in batch_bins]).T

    list(map_in_threads(transpose_rows, range(0, row_count, step)))
    return row_bins
