"""Measure how the errors of trees depend on the groups of rows."""

from dataclasses import replace

import numpy as np

from bagging_cli.arrays import IndexArray
from bagging_cli.dataset.dataset import Dataset, Design
from bagging_cli.validation import trial
from bagging_cli.validation.splitters import INNER_FOLD_COUNT, KFoldSplitter

MIN_LOSS_INCREASE = 0.2  # a heuristic: a smaller one on new groups does not justify a group split


class GroupTrial:
    """One tree for each fold of a group k-fold. Rows with equal `unit_ids` are duplicates."""

    def __init__(
        self, dataset: Dataset, group_ids: IndexArray, unit_ids: IndexArray, seed: int
    ) -> None:
        self._dataset, self._unit_ids = dataset, unit_ids
        self._group_ids = np.unique(group_ids, return_inverse=True)[1]
        grouped_dataset = replace(dataset, design=Design(split_group_ids=self._group_ids))
        splits = list(KFoldSplitter(INNER_FOLD_COUNT, seed).split(grouped_dataset))
        self._trees = list(trial.fit_trial_trees(dataset, splits, unit_ids, seed, len(splits)))

    def compute_loss_increase(self) -> float:
        """Return the fraction of the loss on new groups that new rows of known groups avoid.

        The result is 0 unless the increase is significant and at least MIN_LOSS_INCREASE.
        """
        dataset, contrast = self._dataset, trial.LossContrast(self._group_ids)
        for member, *index_arrays in self._trees:
            samples = (
                trial.compute_row_losses(
                    dataset, rows, member.predict(dataset.feature_values, rows)
                )
                for rows in index_arrays
            )
            contrast.add_samples(*trial.winsorize_losses(*samples))
        if contrast.difference <= 0 or not contrast.is_significant(MIN_LOSS_INCREASE):
            return 0
        return contrast.difference / (contrast.difference + contrast.reference_sum)

    def compute_intraclass_correlation(self) -> float:
        """Return the correlation of the residuals within new groups, or 0 if insignificant."""
        held_out_rows = ((tree.member, tree.test_indices) for tree in self._trees)
        residuals = trial.compute_residuals(self._dataset, held_out_rows)
        row_indices = np.unique(self._unit_ids, return_index=True)[1]
        row_indices = row_indices[~np.isnan(residuals[0, row_indices])]
        row_indices = row_indices[np.argsort(self._group_ids[row_indices], kind="stable")]
        pair_mask = np.diff(self._group_ids[row_indices]) == 0
        return trial.correlate_neighbors(residuals[:, row_indices], pair_mask)
