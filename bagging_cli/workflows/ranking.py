"""Top-k selection over a stream of batches, in memory proportional to k."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from bagging_cli.arrays import AnyArray, FloatArray, IndexArray
from bagging_cli.io.table import Batch, Sink

MAX_CHUNK_BYTES = 1 << 26  # Bounds the copied cells of one output chunk.
MAX_CHUNK_ROW_COUNT = 1 << 14  # Bounds its added cells.


class ScoredBatch(NamedTuple):
    """The rows of one batch, with their feature values and ranking scores."""

    batch: Batch
    feature_values: FloatArray  # Shape (feature_count, row_count).
    scores: FloatArray  # Shape (row_count,).

    def take(self, row_indices: IndexArray) -> ScoredBatch:
        """Return the rows at `row_indices`."""
        feature_values = self.feature_values.take(row_indices, axis=1)
        return ScoredBatch(self.batch.take(row_indices), feature_values, self.scores[row_indices])


def select_top_rows(batch_stream: Iterable[ScoredBatch], row_count: int) -> list[ScoredBatch]:
    """Return the `row_count` highest-scoring rows of `batch_stream`.

    Ties are resolved in favor of the lower row index.
    """
    batches: list[ScoredBatch] = []
    for scored_batch in batch_stream:
        batches.append(scored_batch)
        if sum(len(batch.scores) for batch in batches) > 2 * row_count:
            batches = _prune_batches(batches, row_count)
    return _prune_batches(batches, row_count) if batches else []


def encode_ranked_rows(
    batches: list[ScoredBatch], columns: list[AnyArray], sink: Sink
) -> Iterator[Any]:
    """Yield the rows of `batches` by descending score, as chunks for `sink`.

    `columns` contains the added output columns, for the concatenated rows of `batches`.
    """
    if not batches:
        return
    batch_cells = [sink.copy_cells(batch, is_reused=True) for batch, _, _ in batches]
    max_row_bytes = max(cells.max_bytes for cells in batch_cells) or 1
    chunk_size = min(max(MAX_CHUNK_BYTES // max_row_bytes, 1), MAX_CHUNK_ROW_COUNT)
    ranked_indices = _rank_rows(batches)
    for start in range(0, len(ranked_indices), chunk_size):
        chunk_indices = ranked_indices[start : start + chunk_size]
        sorted_indices = np.sort(chunk_indices)
        parts = [
            (batch_cells[i], indices) for i, indices in _split_by_batch(batches, sorted_indices)
        ]
        part_indices = np.searchsorted(sorted_indices, chunk_indices)
        chunk_columns = [column[chunk_indices] for column in columns]
        yield sink.encode_rows(sink.gather_cells(parts), part_indices, chunk_columns)


def _prune_batches(batches: list[ScoredBatch], row_count: int) -> list[ScoredBatch]:
    """Reduce `batches` to their `row_count` highest-scoring rows, in input order."""
    top_indices = np.sort(_rank_rows(batches)[:row_count])
    return [batches[i].take(indices) for i, indices in _split_by_batch(batches, top_indices)]


def _rank_rows(batches: list[ScoredBatch]) -> IndexArray:
    """Return the indices of the concatenated rows of `batches`, by descending score."""
    return np.argsort(-np.concatenate([batch.scores for batch in batches]), kind="stable")


def _split_by_batch(
    batches: list[ScoredBatch], sorted_indices: IndexArray
) -> Iterator[tuple[int, IndexArray]]:
    """Convert `sorted_indices` of concatenated rows to pairs of batch index and row indices."""
    offsets = np.cumsum([0, *(len(batch.scores) for batch in batches)])
    bounds = np.searchsorted(sorted_indices, offsets)
    for i in np.flatnonzero(np.diff(bounds)).tolist():
        yield i, sorted_indices[bounds[i] : bounds[i + 1]] - offsets[i]
