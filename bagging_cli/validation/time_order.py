"""Test whether the order of the rows in time affects the errors of trees."""

from functools import cached_property

import numpy as np

from bagging_cli.arrays import IndexArray
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.dataset.structure.timestamps import is_monotonic
from bagging_cli.execution import map_in_threads
from bagging_cli.learners.base import Member
from bagging_cli.sampling import Stream, draw_permutation, draw_subset, make_rng
from bagging_cli.validation import trial
from bagging_cli.validation.splitters import INNER_FOLD_COUNT, ExpandingWindowSplitter

MIN_TEST_ROW_COUNT = 30  # below it, the normal approximation is unreliable
MAX_ROW_COUNT, TREES_PER_FOLD = 20_000, 2  # bound the cost of the test


class TimeTrial:
    """Trees that are each fitted to the rows preceding one fold of an expanding window."""

    def __init__(self, dataset: Dataset, seed: int) -> None:
        self._dataset = dataset = dataset.take(draw_subset(seed, len(dataset), MAX_ROW_COUNT))
        group_ids, self._seed = dataset.design.split_group_ids, seed
        self._group_ids = np.arange(len(dataset)) if group_ids is None else group_ids
        self._splits = list(ExpandingWindowSplitter(INNER_FOLD_COUNT).split(dataset))

    @cached_property
    def _trees(self) -> list[trial.TrialTree]:
        if sum(len(split.test_indices) for split in self._splits) < MIN_TEST_ROW_COUNT:
            return []
        tree_count, dataset = TREES_PER_FOLD * len(self._splits), self._dataset
        trees = trial.fit_trial_trees(
            dataset, self._splits, self._group_ids, self._seed, tree_count
        )
        return list(trees)

    def compute_autocorrelation(self) -> float:
        """Return the lag-1 autocorrelation of the held-out residuals, or 0 if not significant.

        Pairs from one group are excluded. Rows with equal timestamps keep their order if the table
        is sorted by time, as hours within a day do, and are shuffled otherwise.
        """
        dataset, timestamps = self._dataset, self._dataset.design.timestamps
        assert timestamps is not None
        held_out_rows = ((member, np.concatenate(arrays)) for member, *arrays in self._trees)
        residuals = trial.compute_residuals(dataset, held_out_rows)
        row_indices = draw_permutation(make_rng(self._seed, Stream.SHUFFLE), len(dataset))
        if is_monotonic(timestamps):
            row_indices.sort()
        row_indices = row_indices[~np.isnan(residuals[0, row_indices])]
        row_indices = row_indices[np.argsort(timestamps[row_indices], kind="stable")]
        pair_mask = np.diff(self._group_ids[row_indices]) != 0
        return trial.correlate_neighbors(residuals[:, row_indices], pair_mask)

    def has_loss_change(self, min_change: float, is_one_sided: bool) -> bool:
        """Return whether the loss changes, or increases if `is_one_sided`, by `min_change` in time.

        Each tree is evaluated on its fold and on its out-of-bag rows. A tree can split on an
        irrelevant time column, which increases its loss on later timestamps. At least one of two
        control tests must therefore also be significant: permuting the time column changes the
        out-of-bag loss, or the fold's loss differs from the loss of out-of-bag rows that are
        assigned the fold's timestamps.
        """
        contrasts = [trial.LossContrast(self._group_ids) for _ in range(3)]
        time_contrast, date_contrast, row_contrast = contrasts
        for losses in map_in_threads(self._evaluate_tree, enumerate(self._trees)):
            test_losses, oob_losses, shuffled_losses, test_date_losses = losses
            time_contrast.add_samples(test_losses, oob_losses)
            date_contrast.add_samples(shuffled_losses, oob_losses)
            row_contrast.add_samples(test_losses, test_date_losses)
        if is_one_sided and time_contrast.difference < 0:
            return False
        is_confirmed = any(test.is_significant(min_change / 2) for test in contrasts[1:])
        return time_contrast.is_significant(min_change) and is_confirmed

    def _evaluate_tree(self, item: tuple[int, trial.TrialTree]) -> list[trial.RowLosses]:
        """Return the losses on the fold, and out of bag with own, permuted and the fold's times."""
        tree_index, (member, test_indices, oob_indices) = item
        order = draw_permutation(make_rng(self._seed, Stream.SHUFFLE, tree_index), len(oob_indices))
        date_sources = oob_indices, oob_indices[order], test_indices[order % len(test_indices)]
        return trial.winsorize_losses(
            self._compute_losses(member, test_indices, test_indices),
            *(self._compute_losses(member, oob_indices, dates) for dates in date_sources),
        )

    def _compute_losses(
        self, member: Member, row_indices: IndexArray, date_indices: IndexArray
    ) -> trial.RowLosses:
        """Return the losses of `member` at `row_indices`, with the times at `date_indices`."""
        dataset, time_features = self._dataset, self._dataset.time_features or slice(0)
        feature_values = dataset.feature_values.take(row_indices, axis=1)
        feature_values[time_features] = dataset.feature_values[time_features][:, date_indices]
        y_pred = member.predict(feature_values, np.arange(len(row_indices)))
        return trial.compute_row_losses(dataset, row_indices, y_pred)
