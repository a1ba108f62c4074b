"""Decide whether groups of rows are entities, which new rows do not repeat, or categories."""

from collections.abc import Collection
from functools import cached_property
from typing import Literal

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.columns.identifiers import has_id_name
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.dataset.structure.groups import Groups
from bagging_cli.sampling import Stream, draw_permutation, draw_subset, make_rng
from bagging_cli.significance import Z_CONSERVATIVE
from bagging_cli.validation.group_trial import GroupTrial

type Verdict = Literal["entity", "ambiguous", "category"]

# A trial has at most this many rows, which come from at least this many groups.
TRIAL_ROW_COUNT, TRIAL_GROUP_COUNT = 4000, 100
# The remaining constants are heuristics.
MIN_EXPLAINED_VARIANCE = 0.03  # below it, groups are not worth a trial
MIN_CORRELATION = 0.2  # of residuals within groups; a lower one does not justify a group split
MAX_CONSTANT_DISPERSION = 0.1  # up to it, the target counts as constant within groups
# Groups are transient if this fraction of the last quarter of the rows belong to new groups. If
# the order is random, the expected fraction is at most a quarter.
MIN_UNSEEN_FRACTION = 0.6
MIN_GROUPS_PER_CLASS = 2  # with fewer, holding out a group holds out its class
MAX_FEW_COUNT = 30  # the group count below which `GroupSizes.are_few` holds
MIN_NUMEROUS_COUNT = 60  # groups are numerous if they are as diverse as this many of equal size
MAX_SMALL_SIZE, MAX_SMALL_GROUP_SIZE = 20, 8  # mean row counts
# Coefficients of variation of the sizes: above the first they are skewed, below the second even.
MIN_SKEWED_VARIATION, MAX_EVEN_VARIATION = 1, 0.35


class GroupSizes:
    """The properties of the group `sizes` that distinguish entities from levels of a category."""

    def __init__(self, sizes: IndexArray) -> None:
        mean_size, z_score = float(sizes.mean()), _test_poisson_dispersion(sizes)
        effective_count = float(sizes.sum() ** 2 / (sizes**2).sum())  # the inverse Simpson index
        self.are_few = len(sizes) < MAX_FEW_COUNT
        self.are_numerous = effective_count >= max(MIN_NUMEROUS_COUNT, 2 * mean_size)
        self.are_small = not self.are_few and mean_size <= min(MAX_SMALL_SIZE, len(sizes) / 4)
        self.are_tiny = self.are_small and mean_size <= MAX_SMALL_GROUP_SIZE
        self.are_skewed = float(sizes.std()) > MIN_SKEWED_VARIATION * mean_size
        # Independent draws from a fixed set of values, whose held-out rows represent new rows.
        self.are_poisson = abs(z_score) <= Z_CONSERVATIVE
        robust_std = float(np.ptp(np.quantile(sizes, [0.16, 0.84]))) / 2  # ignores merged values
        is_poisson_like = 1 / 2 < robust_std**2 / mean_size < 2
        self.are_even = not is_poisson_like and robust_std <= MAX_EVEN_VARIATION * mean_size
        self.are_equal = z_score < -Z_CONSERVATIVE and mean_size <= len(sizes)


class GroupTest:
    """The evidence on `groups`. Each property is computed only if the verdict depends on it."""

    def __init__(
        self, dataset: Dataset, groups: Groups, timestamps: FloatArray | None, seed: int
    ) -> None:
        duplicate_ids = dataset.design.split_group_ids
        self.groups, self._dataset, self._timestamps, self._seed = groups, dataset, timestamps, seed
        self._unit_ids = np.arange(len(dataset)) if duplicate_ids is None else duplicate_ids
        # The rows that are neither the first of their group nor a duplicate of that row.
        self._repeat_mask = self._unit_ids != self._unit_ids[groups.codes]
        self._is_named = groups.column is not None and has_id_name(groups.column)

    @cached_property
    def verdict(self) -> Verdict:
        """The type of the groups. It is "category" also if they do not affect the score."""
        if not self._repeat_mask.any():  # the values repeat only because whole rows do
            return "category"
        if not (self._is_named or self._explained_variance >= MIN_EXPLAINED_VARIANCE):
            return "category"
        class_count = len(self._dataset.schema.target.classes)
        if len(self.groups.sizes) < MIN_GROUPS_PER_CLASS * class_count and self.has_constant_target:
            return "category"  # the values encode the classes, which new rows repeat
        if self._is_named and self.has_constant_target:
            return "entity"  # the name breaks the tie with a category that determines the target
        if not self._may_be_entity() or not (self.groups.is_nominal or self._is_fingerprinted):
            return "category"
        if not self.loss_increase:
            return "ambiguous" if self._is_named else "category"
        return "entity" if self._is_certain_entity() else "ambiguous"

    @property
    def group_ids(self) -> IndexArray:
        """The group of each row, where a row that is alone in its group joins its duplicate."""
        codes = self.groups.codes
        return np.where(self.groups.grouped_mask, codes, codes[self._unit_ids])

    @property
    def is_series(self) -> bool:
        """Whether each group is a time series, whose later rows are the ones to predict."""
        return self._recurs_in_time and not self.has_constant_target

    @cached_property
    def _sizes(self) -> GroupSizes:
        return GroupSizes(self.groups.sizes)

    def _may_be_entity(self) -> bool:
        """Return whether the order and the sizes of the groups are compatible with entities."""
        sizes = self._sizes
        if self._recurs_in_time and not (sizes.are_small or self.has_constant_target):
            return False  # each group is a time series, which continues in new rows
        if self.groups.column is None:
            return True
        if sizes.are_skewed:  # a few frequent values are certain to recur
            has_evidence = self._is_transient or self.has_constant_target
            return sizes.are_numerous and (has_evidence or self._is_fingerprinted)
        if self._is_transient:
            return not sizes.are_few or self._is_named or self._is_fingerprinted
        if sizes.are_poisson and not sizes.are_small:
            return False
        if self._is_named or sizes.are_few:
            return self._is_named
        if sizes.are_small:
            has_evidence = sizes.are_tiny or not sizes.are_poisson or self.has_constant_target
            return has_evidence or self._is_fingerprinted
        return sizes.are_equal or (sizes.are_even and self._is_fingerprinted)

    def _is_certain_entity(self) -> bool:
        """Return whether the groups were sampled as units, and their rows are nearly copies."""
        sizes = self._sizes
        if self.groups.column is None and self.has_constant_target:
            return True
        if sizes.are_skewed or not sizes.are_numerous:
            return False
        if self._is_transient and self.has_constant_target:
            return True
        if self._recurs_in_time and not self.has_constant_target:
            return False
        return (self._is_transient or sizes.are_equal) and self._is_fingerprinted

    @property
    def _explained_variance(self) -> float:
        """The fraction of the target's variance that repeats the first row of its group."""
        scores = self._dataset.schema.target.standardize_values(self._dataset.targets)
        first_indices = self.groups.codes[self._repeat_mask]
        products = scores[:, self._repeat_mask] * scores[:, first_indices]
        return float(products.sum() / len(self._dataset))

    @cached_property
    def has_constant_target(self) -> bool:
        """Whether rows of one group differ in their target much less often than other rows do."""
        targets, codes = self._dataset.targets, self.groups.codes
        class_fractions = np.unique(targets, return_counts=True)[1] / len(targets)
        max_fraction = MAX_CONSTANT_DISPERSION * (1 - (class_fractions**2).sum())
        return bool(np.mean((targets != targets[codes])[self._repeat_mask]) <= max_fraction)

    @cached_property
    def _is_transient(self) -> bool:
        """Whether later rows, in the file or in time, mostly belong to new groups."""
        is_transient_in_time = self._timestamps is not None and not self._recurs_in_time
        return is_transient_in_time or self._has_unseen_groups(np.arange(len(self._dataset)))

    @cached_property
    def _recurs_in_time(self) -> bool:
        """Whether there are timestamps, and the latest rows mostly belong to known groups."""
        if self._timestamps is None:
            return False
        return not self._has_unseen_groups(np.argsort(self._timestamps, kind="stable"))

    def _has_unseen_groups(self, row_order: IndexArray) -> bool:
        codes = self.groups.codes[row_order[self.groups.grouped_mask[row_order]]]
        earlier_codes, later_codes = np.split(codes, [3 * len(codes) // 4])
        is_unseen = np.bincount(earlier_codes, minlength=len(row_order))[later_codes] == 0
        return bool(is_unseen.mean() >= MIN_UNSEEN_FRACTION)

    @cached_property
    def loss_increase(self) -> float:
        """The fraction of the loss on new groups that known groups avoid, or 0 if negligible."""
        group_trial, schema = self._run_trial(()), self._dataset.schema
        is_category = self.groups.column in {item.name for item in schema.inputs if item.levels}
        # Other learners can estimate the effect of a level much better than a tree does.
        correlation = group_trial.compute_intraclass_correlation() if is_category else 0
        return group_trial.compute_loss_increase() or correlation * (correlation >= MIN_CORRELATION)

    @cached_property
    def _is_fingerprinted(self) -> bool:
        """Whether trees recognize the groups from the other columns."""
        column_name, input_names = self.groups.column, self._dataset.schema.input_names
        if column_name is None or column_name not in input_names:
            return self.loss_increase > 0
        return len(input_names) > 1 and self._run_trial([column_name]).compute_loss_increase() > 0

    def _run_trial(self, ignored_names: Collection[str]) -> GroupTrial:
        row_indices = self._sample_rows()
        sample = self._dataset.take(row_indices).ignore_columns(ignored_names, "")
        group_ids, unit_ids = self.groups.codes[row_indices], self._unit_ids[row_indices]
        return GroupTrial(sample, group_ids, unit_ids, self._seed)

    def _sample_rows(self) -> IndexArray:
        """Return up to TRIAL_ROW_COUNT row indices, by sampling groups and then their rows."""
        row_count, codes = len(self._dataset), self.groups.codes
        if row_count <= TRIAL_ROW_COUNT:
            return np.arange(row_count)
        group_count = len(self.groups.sizes)
        group_fraction = max(TRIAL_ROW_COUNT / row_count, TRIAL_GROUP_COUNT / group_count)
        ranks = draw_permutation(make_rng(self._seed, Stream.SUBSET), row_count)
        row_indices = np.flatnonzero(ranks[codes] < group_fraction * row_count)
        return row_indices[draw_subset(self._seed, len(row_indices), TRIAL_ROW_COUNT)]


def _test_poisson_dispersion(sizes: IndexArray) -> float:
    """Return the z-score of the variance of `sizes`, under a zero-truncated Poisson distribution.

    That is their distribution if each row independently draws one of equally likely values.
    """
    mean_size = rate = sizes.mean()
    for _ in range(50):
        rate = -mean_size * np.expm1(-rate)
    variance_ratio = sizes.var() / (mean_size * (1 + rate - mean_size))
    return float((variance_ratio - 1) / np.sqrt((2 + 1 / rate) / len(sizes)))
