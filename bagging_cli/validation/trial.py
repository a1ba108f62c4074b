"""A few trees that are fitted to a sample of a table, to test a hypothesis about its structure."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bagging_cli.arrays import BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.dataset import Dataset, Design
from bagging_cli.ensemble.fitting import Trainer
from bagging_cli.ensemble.row_sources import RowSubset, get_out_of_bag_mask
from bagging_cli.learners.base import Member
from bagging_cli.options import LearnerOptions, SamplingOptions
from bagging_cli.sampling import Sampler
from bagging_cli.significance import Z_CONSERVATIVE, Z_STRICT, compute_z_score
from bagging_cli.validation.splitters import Split

WINSORIZING_QUANTILE = 0.98  # losses are capped there, so that a few rows cannot decide a test


class TrialTree(NamedTuple):
    """A tree, the test rows of its fold, and the training rows of its fold that it did not draw."""

    member: Member
    test_indices: IndexArray
    oob_indices: IndexArray


class RowLosses(NamedTuple):
    row_indices: IndexArray
    losses: FloatArray


def fit_trial_trees(
    dataset: Dataset, splits: Sequence[Split], unit_ids: IndexArray, seed: int, tree_count: int
) -> Iterator[TrialTree]:
    """Fit `tree_count` trees to `splits` in turn, on bootstrap samples of the `unit_ids`."""
    trainer, row_sources = Trainer(dataset, SamplingOptions(seed=seed), LearnerOptions()), []
    for train_indices, _ in splits:
        design = Design(group_ids=unit_ids[train_indices])
        sampler = Sampler(trainer.sampling, len(train_indices), design)
        row_sources.append(RowSubset(sampler, len(dataset), train_indices))
    fitted_ensemble = trainer.fit(row_sources, range(tree_count), activity="Scoring")
    for member_index, member in enumerate(fitted_ensemble.ensemble.members):
        train_indices, test_indices = splits[member_index % len(splits)]
        excluded_bits = fitted_ensemble.excluded_bits[[member_index]]
        if len(oob_indices := train_indices[get_out_of_bag_mask(excluded_bits, train_indices)[0]]):
            yield TrialTree(member, test_indices, oob_indices)


def compute_row_losses(dataset: Dataset, row_indices: IndexArray, y_pred: FloatArray) -> RowLosses:
    """Return the 0-1 or squared losses of `y_pred` for the rows at `row_indices`."""
    errors = dataset.targets[row_indices] / dataset.schema.target.loss_unit - y_pred
    losses = (errors != 0) * 1.0 if dataset.schema.target.is_classification else errors**2
    return RowLosses(row_indices, losses)


def compute_residuals(
    dataset: Dataset, held_out_rows: Iterable[tuple[Member, IndexArray]]
) -> FloatArray:
    """Return each row's mean residual over the members that hold it out, or NaN if none does.

    The result is centered, and has the shape of `Target.expand_values`.
    """
    target, vote_counts = dataset.schema.target, np.zeros(len(dataset))
    residuals = np.zeros_like(y_true := target.expand_values(dataset.targets))
    for member, row_indices in held_out_rows:
        y_pred = member.predict(dataset.feature_values, row_indices) * target.loss_unit
        residuals[:, row_indices] += y_true[:, row_indices] - target.expand_values(y_pred)
        vote_counts[row_indices] += 1
    residuals /= np.where(vote_counts, vote_counts, np.nan)
    return residuals - np.nansum(residuals, axis=1)[:, None] / (np.count_nonzero(vote_counts) or 1)


def correlate_neighbors(residuals: FloatArray, pair_mask: BoolArray) -> float:
    """Return the correlation of the adjacent `residuals` in `pair_mask`, or 0 if insignificant."""
    residuals = residuals / (np.abs(residuals).max(initial=0) or 1)
    products = (residuals[:, 1:] * residuals[:, :-1]).sum(axis=0)[pair_mask]
    if compute_z_score(products) <= Z_CONSERVATIVE:
        return 0
    return float(products.mean() / (residuals**2).sum(axis=0).mean())


def winsorize_losses(*samples: RowLosses) -> list[RowLosses]:
    """Cap the losses of all `samples` at their common WINSORIZING_QUANTILE."""
    all_losses = np.concatenate([sample.losses for sample in samples])
    max_loss = np.quantile(all_losses, WINSORIZING_QUANTILE) or np.inf
    return [RowLosses(row_indices, np.minimum(losses, max_loss)) for row_indices, losses in samples]


class LossContrast:
    """A two-sample test of mean losses, summed over trees, with a cluster-robust variance."""

    def __init__(self, group_ids: IndexArray) -> None:
        self._group_ids, self._influences = group_ids, np.zeros(len(group_ids))
        self.difference = self.reference_sum = 0.0

    def add_samples(self, sample: RowLosses, reference: RowLosses) -> None:
        mean_loss = np.append(sample.losses, reference.losses).mean()
        size_ratio = len(sample.row_indices) / len(reference.row_indices)
        self.difference += sample.losses.sum() - size_ratio * reference.losses.sum()
        self.reference_sum += size_ratio * reference.losses.sum()
        self._influences[sample.row_indices] += sample.losses - mean_loss
        self._influences[reference.row_indices] -= size_ratio * (reference.losses - mean_loss)

    def is_significant(self, min_change: float) -> bool:
        """Return whether the absolute loss difference exceeds both significance limits.

        The limits are Z_STRICT standard errors, and `min_change` times the reference loss.
        """
        standard_error = np.hypot.reduce(np.bincount(self._group_ids, self._influences))
        threshold = max(Z_STRICT * standard_error, min_change * self.reference_sum)
        return bool(abs(self.difference) > threshold)
