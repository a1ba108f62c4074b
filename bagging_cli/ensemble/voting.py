"""Aggregate member predictions, for prediction, out-of-bag scoring and evaluation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bagging_cli.arrays import BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.schema import Target
from bagging_cli.ensemble.majority import count_votes
from bagging_cli.ensemble.probabilities import ProbabilityCalibration
from bagging_cli.learners.base import Member
from bagging_cli.learners.median import compute_median

MIN_ROWS_PER_THREAD = 1000  # A heuristic: a smaller batch does not amortize the thread overhead.
MAX_BATCH_CELLS = 1 << 21  # Bounds memory: row_count * max(member_count, class_count).
MAX_BATCH_ROWS = 1 << 14  # Keeps a batch's feature values in the CPU cache between members.
MIN_LOG_LOSS_PROBABILITY = float(
    np.finfo(float).eps
)  # As in scikit-learn, to keep the loss finite.


def compute_log_losses(true_probabilities: FloatArray) -> FloatArray:
    """Return the log loss of each row, given the predicted probability of its true class."""
    return -np.log(true_probabilities.clip(MIN_LOG_LOSS_PROBABILITY))


@dataclass(frozen=True)
class Votes:
    """The members' predictions for a batch of rows. Aggregates are NaN for rows without votes.

    `member_outputs` contains encoded targets or class codes, and NaN where a member abstains.
    `probability_sums` and `squared_probability_sums` are summed over members, and are None unless
    soft voting is enabled. Squared losses and variances are in units of `target.loss_unit ** 2`.
    """

    target: Target
    member_outputs: FloatArray  # (member_count, row_count)
    probability_sums: FloatArray | None  # (row_count, class_count)
    squared_probability_sums: FloatArray | None  # (row_count,)
    calibration: ProbabilityCalibration | None = None

    @cached_property
    def member_predictions(self) -> FloatArray:
        """The decoded `member_outputs`."""
        return self.target.loss.decode_outputs(self.member_outputs)

    @cached_property
    def vote_counts(self) -> IndexArray:
        """The number of members that voted on each row."""
        return np.count_nonzero(~np.isnan(self.member_outputs), axis=0)

    @cached_property
    def prediction(self) -> FloatArray:
        """The aggregated prediction or the majority class code, in shape (row_count,)."""
        if not self.target.is_classification:
            return self._aggregate.clip(0) if self.target.is_nonnegative else self._aggregate
        if self.probability_sums is None:
            return self._vote_summary[0]
        class_codes = self.target.select_classes(self.probability_sums)
        return np.where(self.vote_counts > 0, class_codes, np.nan)

    @cached_property
    def fractions(self) -> FloatArray:
        """The vote fractions or mean member probabilities, in shape (row_count, class_count)."""
        class_sums = self.probability_sums
        if class_sums is None:
            row_count, bin_count = len(self.vote_counts), len(self.target.classes) + 1
            # fmin maps NaN (no vote) to the last bin.
            bin_indices = np.fmin(self.member_predictions, bin_count - 1).astype(np.intp)
            bin_indices += bin_count * np.arange(row_count)
            bin_sums = np.bincount(bin_indices.ravel(), None, row_count * bin_count)
            return bin_sums.reshape(row_count, bin_count)[:, :-1] / self._divisor[:, None]
        return class_sums / self._divisor[:, None]

    @cached_property
    def probabilities(self) -> FloatArray:
        """The calibrated class probabilities, or `fractions` if `calibration` is None."""
        if self.calibration is None:
            return self.fractions
        majority_codes = np.nan_to_num(self.prediction).astype(np.intp)
        return self.calibration.compute_probabilities(self.fractions, self._divisor, majority_codes)

    @property
    def linear_outputs(self) -> FloatArray:
        """The `fractions`, or the unclipped prediction in shape (row_count, 1).

        SHAP values add up to these.
        """
        return self.fractions if self.target.is_classification else self._aggregate[:, None]

    def get_probability(self, class_codes: FloatArray | int) -> FloatArray:
        """Return each row's probability of `class_codes`, which is a scalar or one code per row.

        A negative code denotes an unseen class, and has probability 0.
        """
        if self.calibration is None:
            return self._get_fraction(class_codes)
        return _select_cells(self.probabilities, class_codes)

    def _get_fraction(self, class_codes: FloatArray | int) -> FloatArray:
        if self.probability_sums is None:  # avoids computing the fractions of all other classes
            return np.count_nonzero(self.member_predictions == class_codes, axis=0) / self._divisor
        return _select_cells(self.fractions, class_codes)

    @cached_property
    def _purity(self) -> FloatArray:
        """The sum of each row's squared vote fractions, or 1 minus the Gini impurity."""
        if self.probability_sums is None:
            return self._vote_summary[1] / self._divisor**2
        return (self.fractions**2).sum(axis=1)

    def compute_squared_loss(self, y_true: FloatArray) -> FloatArray:
        """Return each row's squared error, or the Brier score of its vote fractions."""
        if self.target.is_classification:
            return self._purity - 2 * self._get_fraction(y_true) + 1
        return ((self.prediction - y_true) / self.target.loss_unit) ** 2

    def sum_member_losses(self, y_true: FloatArray) -> FloatArray:
        """Return each row's 0-1 loss or regression loss, summed over the members that voted."""
        loss, loss_sums = self.target.loss, np.zeros(len(y_true))
        for y_pred in self.member_predictions:
            losses = np.fmax(loss.compute_row_losses(y_true, y_pred), 0)  # maps NaN (no vote) to 0
            loss_sums += losses > 0 if self.target.is_classification else losses
        return loss_sums

    def estimate_loss_terms(self, y_true: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each row's regression loss, and the variance term of that loss.

        With k members, the loss exceeds its asymptote by about the variance term divided by k. The
        term is interpolated between the mean loss of one member and the loss of all that voted. For
        the squared error, that gives `variance`.
        """
        losses = self.target.loss.compute_row_losses(y_true, self.prediction)
        vote_counts = np.where(self.vote_counts > 1, self.vote_counts, np.nan)
        return losses, (self.sum_member_losses(y_true) - vote_counts * losses) / (vote_counts - 1)

    @cached_property
    def variance(self) -> FloatArray:
        """The between-member variance, in units of squared loss. NaN with fewer than two votes."""
        vote_counts = np.where(self.vote_counts > 1, self.vote_counts, np.nan)
        if self.squared_probability_sums is not None:
            return (self.squared_probability_sums - vote_counts * self._purity) / (vote_counts - 1)
        if self.target.is_classification:
            return (1 - self._purity) * vote_counts / (vote_counts - 1)
        squared_deviations, unit = np.zeros(len(vote_counts)), self.target.loss_unit
        for y_pred in self.member_predictions:
            squared_deviations += np.fmax(((y_pred - self._aggregate) / unit) ** 2, 0)
        return squared_deviations / (vote_counts - 1)

    @cached_property
    def _vote_summary(self) -> FloatArray:
        return count_votes(self.member_predictions, self.target.class_priorities)

    @property
    def _divisor(self) -> FloatArray:
        return np.where(self.vote_counts, self.vote_counts, np.nan)

    @cached_property
    def _aggregate(self) -> FloatArray:
        """The decoded mean or median of `member_outputs`."""
        loss = self.target.loss
        if loss.uses_median:
            return loss.decode_outputs(compute_median(self.member_outputs))
        return loss.decode_outputs(_compute_mean(self.member_outputs, self.vote_counts))


def _compute_mean(outputs: FloatArray, vote_counts: IndexArray) -> FloatArray:
    """Return the mean over the first axis of `outputs`, ignoring NaN unless all are NaN."""
    # The loop fixes the summation order, which NumPy would change for a single-row batch.
    row_sums = np.zeros(outputs.shape[1])
    for member_outputs in outputs:
        row_sums += np.where(np.isnan(member_outputs), 0, member_outputs)
    minimum, maximum = np.fmin.reduce(outputs), np.fmax.reduce(outputs)
    # Clipping prevents ten votes of 0.1 from averaging to 0.09999999999999999.
    return np.minimum(np.maximum(row_sums / np.maximum(vote_counts, 1), minimum), maximum)


def _select_cells(class_values: FloatArray, class_codes: FloatArray | int) -> FloatArray:
    """Return each row's element of `class_values` at `class_codes`, or 0 for a negative code."""
    cell_indices = np.arange(len(class_values)), np.asarray(class_codes, np.intp).clip(0)
    return np.where(np.less(class_codes, 0), 0, class_values[cell_indices])


@dataclass(frozen=True)
class Ensemble:
    """Fitted members, their voting mode, and the calibration of their votes."""

    members: Sequence[Member]
    target: Target
    is_soft_voting: bool
    calibration: ProbabilityCalibration | None = None

    def collect_votes(
        self,
        feature_values: FloatArray,
        row_indices: IndexArray,
        vote_mask: BoolArray | None = None,
    ) -> Votes:
        """Predict `row_indices` with every member. Batch large inputs with `split_rows`.

        A member abstains where `vote_mask`, of shape (member_count, row_count), is False.
        """
        row_count, class_count = len(row_indices), len(self.target.classes)
        predictions = np.full((len(self.members), row_count), np.nan)
        class_sums = np.zeros((row_count, class_count)) if self.is_soft_voting else None
        squared_sums = np.zeros(row_count) if self.is_soft_voting else None
        for i, member in enumerate(self.members):
            indexer = slice(None) if vote_mask is None else np.flatnonzero(vote_mask[i])
            if not len(vote_rows := row_indices[indexer]):
                continue
            if class_sums is None or squared_sums is None:
                predictions[i, indexer] = member.predict(feature_values, vote_rows)
            else:
                outputs = member.predict_with_probabilities(feature_values, vote_rows, class_count)
                predictions[i, indexer], probabilities = outputs
                class_sums[indexer] += probabilities
                squared_sums[indexer] += (probabilities**2).sum(axis=1)
        return Votes(self.target, predictions, class_sums, squared_sums, self.calibration)

    def split_rows(
        self, row_indices: IndexArray, with_probabilities: bool = False, thread_count: int = 1
    ) -> Iterator[IndexArray]:
        """Split `row_indices` into batches, limited by MAX_BATCH_ROWS and MAX_BATCH_CELLS.

        At least `thread_count` batches are returned if each would contain at least
        MIN_ROWS_PER_THREAD rows.
        """
        class_count = len(self.target.classes) if with_probabilities or self.is_soft_voting else 0
        max_size = min(MAX_BATCH_ROWS, MAX_BATCH_CELLS // max(len(self.members), class_count)) or 1
        thread_count = min(len(row_indices) // MIN_ROWS_PER_THREAD, thread_count)
        batch_count = max(-(-len(row_indices) // max_size), thread_count, 1)
        return iter(np.array_split(row_indices, batch_count))
