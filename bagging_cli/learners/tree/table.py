"""A dataset's sorted columns and bins, prepared once for all the trees of an ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.execution import get_thread_count, map_in_threads
from bagging_cli.learners.inputs import TreeInputs, get_exponent
from bagging_cli.learners.tree.histogram.binning import Bins, bin_table
from bagging_cli.learners.tree.presort import SortedColumns, sort_indicators, sort_vectors

# Heuristics: a smaller batch of columns is not worth a thread, and a larger one leaves the cache.
MIN_BATCH_CELLS, MAX_BATCH_CELLS = 1 << 16, 1 << 20


@dataclass(frozen=True)
class SortedTable:
    """The training data in the layout of the kernels, with one or two sorted columns per input."""

    batches: list[SortedColumns]
    input_count: int
    targets: FloatArray  # (row_count,)
    preference: NDArray[np.int32]  # (class_count,): the tie-breaking rank; empty for regression
    bins: Bins | None  # None if histograms are not used
    target_exponent: int = 0  # `targets` are the dataset's, divided by 2**target_exponent

    @classmethod
    def from_inputs(cls, inputs: TreeInputs) -> SortedTable:
        """Sort the columns of `inputs`, and bin them if the histogram splitter is applicable."""
        dataset, schema = inputs.dataset, inputs.dataset.schema
        values, row_count = np.ascontiguousarray(dataset.feature_values), len(dataset)

        def sort_batch(feature_indices: IndexArray) -> SortedColumns:
            return sort_vectors(values, feature_indices, schema.level_counts[feature_indices])

        index_batches = _split_features(np.flatnonzero(schema.scalar_mask), row_count)
        batches = list(map_in_threads(sort_batch, index_batches))
        if word_rows := [word.row_indices for word in inputs.words]:
            batches.append(sort_indicators(word_rows, row_count, len(values)))
        priorities = schema.target.class_priorities
        exponent = 0 if len(priorities) else get_exponent(dataset.targets)
        targets = np.ldexp(dataset.targets, -exponent) if exponent else dataset.targets
        bins = bin_table(batches, row_count, len(priorities)) if schema.scalar_mask.all() else None
        return cls(batches, len(inputs), targets, priorities, bins, exponent)

    def __len__(self) -> int:
        return len(self.targets)

    @cached_property
    def headers(self) -> NDArray[np.void]:
        """The headers of the columns of all batches."""
        return np.concatenate([batch.headers for batch in self.batches])

    @cached_property
    def entries_per_row(self) -> float:
        """The mean number of lists that contain a row."""
        return int(self.headers["length"].sum()) / len(self)

    @cached_property
    def max_level_count(self) -> int:
        return int(self.headers["level_count"].max(initial=0))

    def add_inputs(self, vectors: Sequence[FloatArray]) -> SortedTable:
        """Return a copy of the table with the numeric inputs `vectors`, and without bins."""
        level_counts, vector_indices = np.zeros(len(vectors), np.int64), np.arange(len(vectors))
        batch = sort_vectors(np.array(vectors), vector_indices, level_counts, self.input_count)
        input_count = self.input_count + len(vectors)
        return replace(self, batches=[*self.batches, batch], input_count=input_count, bins=None)

    def get_column_indices(self, input_indices: list[int]) -> NDArray[np.uint32]:
        """Return the indices of the columns that belong to `input_indices`."""
        input_mask = np.bincount(input_indices, minlength=self.input_count) > 0
        return np.flatnonzero(input_mask[self.headers["input_index"]]).astype(np.uint32)


def _split_features(feature_indices: IndexArray, row_count: int) -> list[IndexArray]:
    """Divide `feature_indices` into batches, with several for each thread if they are large."""
    cell_count = len(feature_indices) * row_count
    batch_count = max(4 * get_thread_count(), cell_count // MAX_BATCH_CELLS)
    batch_count = min(batch_count, cell_count // MIN_BATCH_CELLS, len(feature_indices))
    return np.array_split(feature_indices, max(batch_count, 1))
