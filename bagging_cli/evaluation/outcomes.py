"""Per-row evaluation records, whose size does not depend on the member count or the class count."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.schema import Target
from bagging_cli.ensemble.decision import DecisionRule
from bagging_cli.ensemble.voting import Ensemble, Votes, compute_log_losses

type Outcomes = NDArray[np.void]  # A structured array of shape (row_count,), with the fields below.
type Method = Literal["holdout", "oob", "mixed", "cv", "632+"]

# "member_loss" is the 0-1 loss or the regression loss, summed over the members that voted.
COMMON_FIELDS = [("vote_count", "i4"), ("member_loss", "f8"), ("is_training_row", "?")]
COMMON_FIELDS += [("weight", "f8")]
# "probability" is that of the positive class.
CLASS_FIELDS = [("target", "i2"), ("prediction", "i2"), ("brier", "f8"), ("probability", "f8")]
# "forecast" is the probability whose calibration is measured, and "is_realized" is its outcome.
CLASS_FIELDS += [("log_loss", "f8"), ("forecast", "f8"), ("is_realized", "?")]
REGRESSION_FIELDS = [("target", "f8"), ("prediction", "f8")]
INTERVAL_FIELDS = [("is_covered", "?"), ("width", "f8")]


@dataclass(frozen=True)
class TestSet:
    """An ensemble, and labeled rows that its voting members were not trained on."""

    ensemble: Ensemble
    decision: DecisionRule
    feature_values: FloatArray  # Shape (feature_count, row_count).
    targets: FloatArray
    vote_mask: BoolArray | None = None  # Which members vote on each scored row; None for all.
    weights: FloatArray | None = None  # Shape (row_count,); None for equal weights.

    def take(self, row_indices: IndexArray) -> TestSet:
        """Return the rows at `row_indices`, with all members voting."""
        feature_values = self.feature_values.take(row_indices, axis=1)
        weights = None if self.weights is None else self.weights[row_indices]
        targets = self.targets[row_indices]
        return TestSet(self.ensemble, self.decision, feature_values, targets, None, weights)

    def compute_outcomes(self, row_indices: IndexArray | None = None) -> Outcomes:
        """Return the outcomes of the rows at `row_indices`, or of all rows if it is None.

        `vote_mask`, if set, must have shape (member_count, len(row_indices)).
        """
        row_indices = np.arange(len(self.targets)) if row_indices is None else row_indices
        chunk_outcomes = []
        for chunk in self.ensemble.split_rows(np.arange(len(row_indices)), with_probabilities=True):
            vote_mask = None if self.vote_mask is None else self.vote_mask[:, chunk]
            votes = self.ensemble.collect_votes(self.feature_values, row_indices[chunk], vote_mask)
            bounds = self.decision.compute_bounds(votes, self.feature_values, row_indices[chunk])
            y_true = self.targets[row_indices[chunk]]
            chunk_outcomes.append(_score_votes(votes, y_true, self.decision, bounds))
        outcomes = np.concatenate(chunk_outcomes)
        outcomes["weight"] = 1 if self.weights is None else self.weights[row_indices]
        return outcomes


@dataclass(frozen=True)
class ScoredRows:
    """The per-row outcomes of one evaluation, with the validation method and its metadata."""

    target: Target
    positive_code: int | None
    outcomes: Outcomes  # One for each labeled row, including rows without votes.
    lines: IndexArray  # The line of each outcome's row, as in `Origin.lines`.
    method: Method
    test_sets: list[TestSet]  # A sample of the rows, for importance and partial dependence.
    group_ids: IndexArray | None = None  # Rows with equal ids are resampled together.
    unseen_classes: Sequence[str] = ()  # Their codes follow those of `target.classes`.
    fold_count: int | None = None
    threshold: float | str | None = None  # A string is the goal that each fold was tuned for.
    alternative_outcomes: Outcomes | None = None  # They apply if uncertain groups are a category.
    timestamps: FloatArray | None = None  # If set, `group_ids` are periods of these.

    def take(self, row_indices: IndexArray) -> ScoredRows:
        """Return the rows at `row_indices`, without `test_sets` and `alternative_outcomes`."""
        return replace(
            self,
            outcomes=self.outcomes[row_indices],
            lines=self.lines[row_indices],
            test_sets=[],
            group_ids=None if self.group_ids is None else self.group_ids[row_indices],
            alternative_outcomes=None,
            timestamps=None if self.timestamps is None else self.timestamps[row_indices],
        )

    @property
    def labels(self) -> list[str]:
        """The label of each class code, including classes absent from the training data."""
        return [*self.target.classes, *self.unseen_classes]

    @property
    def scored_mask(self) -> BoolArray:
        """The mask of the `outcomes` that have a vote and a positive weight."""
        return (self.outcomes["vote_count"] > 0) & (self.outcomes["weight"] > 0)

    @property
    def has_intervals(self) -> bool:
        return "width" in (self.outcomes.dtype.names or ())


def compute_losses(outcomes: Outcomes, target: Target) -> FloatArray:
    """Return the 0-1 loss or the regression loss of each row of `outcomes`."""
    if target.is_classification:
        return np.not_equal(outcomes["target"], outcomes["prediction"]).astype(float)
    return target.loss.compute_row_losses(outcomes["target"], outcomes["prediction"])


def get_brier_scale(target: Target) -> float:
    """Return the scale factor of the Brier score for `target`.

    The factor is 0.5 for binary classification, as in scikit-learn, and 1 otherwise.
    """
    return 0.5 if len(target.classes) == 2 else 1


def compute_scoring_losses(outcomes: Outcomes, target: Target) -> FloatArray:
    """Return the Brier score or the regression loss of each row of `outcomes`."""
    if target.is_classification:
        return outcomes["brier"] * get_brier_scale(target)
    return compute_losses(outcomes, target)


def score_probabilities(outcomes: Outcomes, probabilities: FloatArray) -> None:
    """Set the fields of `outcomes` that score `probabilities`, of shape (row_count, class_count).

    A single row of `probabilities` applies to all outcomes. The forecast is that of the second of
    two classes, and otherwise that of the most probable class.
    """
    y_true, class_count = outcomes["target"][:, None], probabilities.shape[1]
    true_probabilities = np.take_along_axis(probabilities, y_true.clip(0, class_count - 1), 1)
    true_probabilities = np.where((y_true >= 0) & (y_true < class_count), true_probabilities, 0)
    outcomes["brier"] = (probabilities**2).sum(axis=1) - 2 * true_probabilities[:, 0] + 1
    outcomes["log_loss"] = compute_log_losses(true_probabilities[:, 0])
    forecast_codes = 1 if class_count == 2 else probabilities.argmax(axis=1)
    outcomes["forecast"] = probabilities[np.arange(len(probabilities)), forecast_codes]
    outcomes["is_realized"] = outcomes["target"] == forecast_codes


def _score_votes(
    votes: Votes, y_true: FloatArray, decision: DecisionRule, bounds: tuple[FloatArray, ...]
) -> Outcomes:
    """Reduce `votes` to one record per row. `bounds` is (lower, upper), or empty."""
    is_classification = votes.target.is_classification
    task_fields = CLASS_FIELDS if is_classification else REGRESSION_FIELDS
    interval_fields = INTERVAL_FIELDS if bounds else []
    outcomes = np.zeros(len(y_true), COMMON_FIELDS + task_fields + interval_fields)
    outcomes["target"], outcomes["prediction"] = y_true, np.nan_to_num(decision.predict(votes))
    outcomes["vote_count"], outcomes["member_loss"] = (
        votes.vote_counts,
        votes.sum_member_losses(y_true),
    )
    if is_classification:
        score_probabilities(outcomes, votes.probabilities)
    if decision.positive_code is not None:
        outcomes["probability"] = votes.get_probability(decision.positive_code)
    if bounds:
        outcomes["is_covered"] = (bounds[0] <= y_true) & (y_true <= bounds[1])
        outcomes["width"] = bounds[1] - bounds[0]
    return outcomes
