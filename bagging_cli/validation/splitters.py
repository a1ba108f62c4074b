"""Splitter classes for k-fold, expanding-window and bootstrap validation."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.dataset import Dataset, Design
from bagging_cli.options import SamplingOptions
from bagging_cli.sampling import Sampler, Stream, assign_folds

INNER_FOLD_COUNT = 4  # the folds that score one fit; each costs a fit of its own
INITIAL_WINDOW_FRACTION = 0.5  # of the rows, on which the first expanding-window fold trains


type Strata = FloatArray | None  # the class code of each row, or None in regression


class Split(NamedTuple):
    train_indices: IndexArray  # may repeat
    test_indices: IndexArray


class Splitter(ABC):
    """The base class of splitters, which assign no group to both the training and the test set."""

    def split(self, dataset: Dataset, row_indices: IndexArray | None = None) -> Iterator[Split]:
        """Yield the splits of `row_indices`, or of all rows."""
        row_indices = np.arange(len(dataset)) if row_indices is None else row_indices
        strata = dataset.targets[row_indices] if dataset.schema.target.is_classification else None
        for split in self._split_rows(len(row_indices), dataset.design[row_indices], strata):
            yield Split(row_indices[split.train_indices], row_indices[split.test_indices])

    @abstractmethod
    def _split_rows(self, row_count: int, design: Design, strata: Strata) -> Iterator[Split]:
        """Yield the splits of `range(row_count)`."""


@dataclass(frozen=True)
class KFoldSplitter(Splitter):
    """Shuffled k-fold, stratified by class, or group k-fold if the design has groups."""

    fold_count: int
    seed: int

    def _split_rows(self, row_count: int, design: Design, strata: Strata) -> Iterator[Split]:
        fold_count, group_ids = self.fold_count, design.split_group_ids
        if group_ids is not None and design.group_ids is None and fold_count <= row_count:
            fold_count = min(fold_count, len(np.unique(group_ids)))
        fold_indices = assign_folds(self.seed, fold_count, row_count, strata, group_ids)
        for fold_index in range(fold_count if fold_count > 1 else 0):
            is_test = fold_indices == fold_index
            yield Split(np.flatnonzero(~is_test), np.flatnonzero(is_test))


@dataclass(frozen=True)
class ExpandingWindowSplitter(Splitter):
    """Time series cross-validation in which each training set contains all preceding rows.

    Rows with equal timestamps are assigned to the same fold. A missing timestamp is treated as the
    minimum timestamp.
    """

    fold_count: int

    def _split_rows(self, row_count: int, design: Design, strata: Strata) -> Iterator[Split]:
        assert design.timestamps is not None
        times = np.nan_to_num(design.timestamps, nan=np.fmin.reduce(design.timestamps))
        sorted_times, first_rank = np.sort(times), INITIAL_WINDOW_FRACTION * row_count
        ranks = np.linspace(first_rank, row_count, self.fold_count, endpoint=False).astype(int)
        min_rank = np.searchsorted(sorted_times, sorted_times[0], "right")
        start_times = np.unique(sorted_times[ranks.clip(min_rank, row_count - 1)])
        for start_time, end_time in pairwise([*start_times[start_times > sorted_times[0]], np.inf]):
            is_train, is_test = times < start_time, (start_time <= times) & (times < end_time)
            if design.split_group_ids is not None:
                is_test &= ~np.isin(design.split_group_ids, design.split_group_ids[is_train])
            if is_test.any():
                yield Split(np.flatnonzero(is_train), np.flatnonzero(is_test))


@dataclass(frozen=True)
class BootstrapSplitter(Splitter):
    """Uses a bootstrap sample of rows or groups for training, and out-of-bag rows for testing."""

    resample_count: int
    seed: int

    def _split_rows(self, row_count: int, design: Design, strata: Strata) -> Iterator[Split]:
        sampling, design = SamplingOptions(seed=self.seed), Design(group_ids=design.split_group_ids)
        sampler = Sampler(sampling, row_count, design, Stream.RESAMPLE)
        for draw_counts in map(sampler.draw_dense_bag, range(self.resample_count)):
            yield Split(
                np.repeat(np.arange(row_count), draw_counts), np.flatnonzero(draw_counts == 0)
            )


def select_splitter(dataset: Dataset, fold_count: int, seed: int) -> Splitter:
    """Return an expanding-window splitter if `dataset` has timestamps, and k-fold otherwise."""
    if dataset.design.timestamps is not None:
        return ExpandingWindowSplitter(fold_count)
    return KFoldSplitter(fold_count, seed)
