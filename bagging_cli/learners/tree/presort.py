"""Sort each column once for all the trees of an ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.learners.tree.sort_keys import describe_columns, write_entries, write_keys

ENTRY_BITS = 31  # the tag and index bits of an entry; partitioning uses the 32nd bit
# Heuristics: columns of at least this many rows are tested for a majority value, on a sample of
# about this size.
MIN_MAJORITY_TEST_ROWS, MAJORITY_SAMPLE_SIZE = 5000, 100
HEADER_DTYPE = np.dtype(  # equals ColumnHeader in structs.pxd
    [
        ("implicit_value", "f8"),
        ("offset", "u8"),
        ("length", "u4"),
        ("missing_count", "u4"),
        ("value_count", "u4"),
        ("vector_index", "u4"),
        ("input_index", "u4"),
        ("level_count", "u4"),
        ("is_descending", "u1"),
        ("has_exact_keys", "u1"),
        ("has_tag_collisions", "u1"),
    ],
    align=True,
)


@dataclass(frozen=True)
class SortedColumns:
    """A batch of columns, each with a list of its rows sorted by value, missing values first.

    The sort direction of a numeric column is chosen so that its more frequent extreme value is
    last. The rows with that value are implicit: they are omitted from `entries`, because no cut
    separates them. The cost of a sparse column is therefore proportional to its nonzero count.
    """

    values: FloatArray  # (vector_count, row_count)
    headers: NDArray[np.void]  # (column_count,), of HEADER_DTYPE
    entries: NDArray[np.uint32]  # the concatenated lists; see `Entry` in structs.pxd


def count_index_bits(row_count: int) -> int:
    """Return the number of low bits of an entry that encode the row index, given `row_count`."""
    return row_count.bit_length()


def sort_vectors(
    values: FloatArray, vector_indices: IndexArray, level_counts: IndexArray, input_offset: int = 0
) -> SortedColumns:
    """Sort `values[vector_indices]`, which are the inputs `vector_indices + input_offset`.

    `level_counts` has an element for each of `vector_indices`, which is 0 for a numeric vector. A
    numeric vector whose majority value is not an extreme is divided into two columns, for the
    values less than and greater than the majority value.
    """
    headers = np.zeros(2 * len(vector_indices), HEADER_DTYPE)
    majority_values = _estimate_majority_values(values, vector_indices)
    column_count = describe_columns(values, vector_indices, level_counts, majority_values, headers)
    headers = headers[:column_count]
    headers["input_index"] = headers["vector_index"] + input_offset
    entries = np.empty(_set_offsets(headers), np.uint32)
    keys = np.empty((column_count, headers["length"].max(initial=0) + 1), np.uint64)
    index_bits = count_index_bits(values.shape[1])
    write_keys(values, headers, index_bits, keys, entries)
    keys[:, : (headers["length"] - headers["missing_count"]).max(initial=0)].sort()
    write_entries(values, headers, index_bits, (1 << ENTRY_BITS - index_bits) - 1, keys, entries)
    return SortedColumns(values, headers, entries)


def sort_indicators(
    row_indices: Sequence[NDArray[np.int32]], row_count: int, input_offset: int
) -> SortedColumns:
    """Build a binary input for each of `row_indices`, which is 1 at those rows and 0 elsewhere."""
    headers = np.zeros(len(row_indices), HEADER_DTYPE)
    headers["length"] = list(map(len, row_indices))
    headers["input_index"] = np.arange(len(headers)) + input_offset
    headers["value_count"] = headers["is_descending"] = 1
    _set_offsets(headers)
    entries = np.concatenate(row_indices) | 1 << count_index_bits(row_count)
    return SortedColumns(np.ones((1, row_count)), headers, entries.view(np.uint32))


def _set_offsets(headers: NDArray[np.void]) -> int:
    """Set the offsets of `headers` so that their lists are adjacent, and return the entry count."""
    headers["offset"] = headers["length"].cumsum() - headers["length"]
    return int(headers["length"].sum())


def _estimate_majority_values(values: FloatArray, vector_indices: IndexArray) -> FloatArray:
    """Return the majority value of each vector, in a sample of about MAJORITY_SAMPLE_SIZE rows.

    It is NaN if there is none, or if there are fewer than MIN_MAJORITY_TEST_ROWS rows.
    """
    if (row_count := values.shape[1]) < MIN_MAJORITY_TEST_ROWS:
        return np.full(len(vector_indices), np.nan)
    samples = np.sort(values[vector_indices, :: row_count // MAJORITY_SAMPLE_SIZE])
    medians = samples[:, samples.shape[1] // 2]
    is_majority = 2 * np.count_nonzero(samples == medians[:, None], axis=1) > samples.shape[1]
    return np.where(is_majority, medians, np.nan)
