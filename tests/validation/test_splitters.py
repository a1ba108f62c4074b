"""Test the invariants of the splitters on synthetic designs."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import read_dataset, write_table

from bagging_cli.dataset.dataset import Design
from bagging_cli.validation.splitters import (
    BootstrapSplitter,
    ExpandingWindowSplitter,
    KFoldSplitter,
    select_splitter,
)

ROW_COUNT = 120
ROW_INDICES = np.arange(ROW_COUNT)


def build_dataset(**design_arrays):
    path = write_table(x=ROW_INDICES % 7, y=np.where(ROW_INDICES % 3, "a", "b"))
    return replace(read_dataset(path), design=Design(**design_arrays))


@pytest.mark.parametrize("row_indices", [None, ROW_INDICES[::2]], ids=["all rows", "subset"])
@pytest.mark.parametrize(
    "splitter", [KFoldSplitter(4, 0), ExpandingWindowSplitter(4), BootstrapSplitter(4, 0)], ids=repr
)
def test_no_group_has_both_training_and_test_rows(splitter, row_indices, rng):
    timestamps = rng.permutation(ROW_COUNT).astype(float)
    group_ids = (timestamps // 7).astype(int)  # groups span the boundaries of the windows
    dataset = build_dataset(split_group_ids=group_ids, timestamps=timestamps)
    splits = list(splitter.split(dataset, row_indices))
    assert len(splits) == 4
    for train_indices, test_indices in splits:
        assert min(len(train_indices), len(test_indices)) > 0
        assert set(group_ids[train_indices]).isdisjoint(group_ids[test_indices])
        assert row_indices is None or {*train_indices, *test_indices} <= set(row_indices)


def test_k_fold_tests_each_row_once_and_stratifies_classes():
    dataset = build_dataset()
    test_folds = [split.test_indices for split in KFoldSplitter(4, 0).split(dataset)]
    assert sorted(np.concatenate(test_folds)) == list(ROW_INDICES)
    for test_indices in test_folds:
        assert sorted(np.bincount(dataset.targets[test_indices].astype(int))) == [10, 20]


@pytest.mark.parametrize(("group_count", "expected_count"), [(1, 0), (3, 3), (10, 4)])
def test_k_fold_count_is_limited_by_group_count(group_count, expected_count):
    dataset = build_dataset(split_group_ids=ROW_INDICES % group_count)
    assert len(list(KFoldSplitter(4, 0).split(dataset))) == expected_count


@pytest.mark.parametrize("missing_count", [0, 10])
@pytest.mark.parametrize("timestamp_count", [2, 9, ROW_COUNT])
def test_expanding_window_trains_on_exactly_the_earlier_rows(timestamp_count, missing_count, rng):
    timestamps = rng.permutation(ROW_INDICES % timestamp_count).astype(float)
    timestamps[:missing_count] = np.nan
    splits = list(ExpandingWindowSplitter(4).split(build_dataset(timestamps=timestamps)))
    assert splits
    for train_indices, test_indices in splits:
        assert not np.isnan(timestamps[test_indices]).any()
        precedes_test_rows = np.isnan(timestamps) | (timestamps < timestamps[test_indices].min())
        np.testing.assert_array_equal(train_indices, np.flatnonzero(precedes_test_rows))
    assert np.bincount(np.concatenate([split.test_indices for split in splits])).max() == 1


def test_expanding_window_has_no_split_for_constant_timestamps():
    assert not list(ExpandingWindowSplitter(4).split(build_dataset(timestamps=np.ones(ROW_COUNT))))


def test_timestamps_select_expanding_window():
    dataset = build_dataset(timestamps=ROW_INDICES.astype(float))
    assert select_splitter(dataset, 3, 7) == ExpandingWindowSplitter(3)
    assert select_splitter(build_dataset(), 3, 7) == KFoldSplitter(3, 7)
