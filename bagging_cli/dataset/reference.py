"""Test the counts of one column of new rows against the column's training profile."""

import math
from dataclasses import dataclass

from bagging_cli.dataset.columns.encoder import Column
from bagging_cli.dataset.profiles import Profile

FAMILY_ERROR_RATE = 0.005  # of each rule over all columns, by Bonferroni correction
PRIOR_COUNT = 3  # by the rule of three: an event that training never saw can be this frequent there
# Heuristic effect sizes. Missing values are reported if their fraction rises by this amount, or if
# the fraction of non-missing values falls to this multiple of the expected fraction.
MIN_MISSING_INCREASE, MAX_PRESENT_RATIO = 0.1, 1 / 5


def compute_critical_value(test_count: int) -> float:
    """Return the negative logarithm of the significance level of each of `test_count` tests."""
    return math.log(test_count / FAMILY_ERROR_RATE)


def compute_rate_evidence(count: float, size: int, train_count: float, train_size: int) -> float:
    """Return the evidence that the rate `count / size` exceeds `train_count / train_size`.

    It is the log-likelihood ratio of the 2x2 contingency table, or 0 if the rate is not higher.
    """
    if not size or count / size <= train_count / train_size:
        return 0
    rate = (count + train_count) / (size + train_size)
    counts = count, size - count, train_count, train_size - train_count
    means = size * rate, size * (1 - rate), train_size * rate, train_size * (1 - rate)
    return sum(n * math.log(n / mean) for n, mean in zip(counts, means, strict=True) if n > 0)


@dataclass(frozen=True)
class ColumnReference:
    """A column's training profile, with the significance level of the tests against it."""

    column: Column
    profile: Profile
    critical_value: float  # see `compute_critical_value`

    @property
    def singleton_count(self) -> int:
        """The number of levels that occur once in training, for the Good-Turing estimate."""
        return self.profile.counts.count(1)

    def is_rate_higher(self, count: int, size: int, train_count: int, train_size: int) -> bool:
        """Test whether the new rate `count / size` exceeds `train_count / train_size`."""
        return compute_rate_evidence(count, size, train_count, train_size) > self.critical_value

    def has_missing_increase(self, missing_count: int, row_count: int, train_count: int) -> bool:
        """Test whether `missing_count` of `row_count` new rows is far above the training rate.

        `train_count` is the number of missing values in the profile's rows.
        """
        if not missing_count:
            return False
        rate, train_size = missing_count / row_count, self.profile.row_count
        max_window_rate = self.profile.estimate_variation(row_count).missing_fraction
        base_rate = max(train_count / train_size, max_window_rate)
        max_present_rate = (1 - base_rate) * MAX_PRESENT_RATIO
        return (
            (rate - base_rate >= MIN_MISSING_INCREASE or 1 - rate <= max_present_rate)
            and rate > base_rate + 0.001  # profiles are rounded to three decimals
            and self.is_rate_higher(missing_count, row_count, train_count, train_size)
        )

    def has_unexpected_levels(self, unseen_count: int, row_count: int) -> bool:
        """Test whether `unseen_count` of `row_count` new rows is more than training suggests.

        No unseen level is expected unless some level occurred only once in training.
        """
        if not (unseen_count and (singleton_count := self.singleton_count)):
            return unseen_count > 0
        is_above_windows = (
            unseen_count > row_count * self.profile.estimate_variation(row_count).unseen_fraction
        )
        train_size = self.profile.row_count
        return is_above_windows and self.is_rate_higher(
            unseen_count, row_count, singleton_count, train_size
        )
