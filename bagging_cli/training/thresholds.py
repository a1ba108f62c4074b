"""The precision and recall at each decision threshold, and the threshold that meets a goal."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from bagging_cli.arrays import AnyArray, BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.ensemble.decision import DecisionRule, resolve_positive_class
from bagging_cli.ensemble.fitting import FittedEnsemble, Trainer
from bagging_cli.ensemble.held_out import HeldOutPredictions, predict_held_out
from bagging_cli.ensemble.row_sources import RowSource
from bagging_cli.ensemble.voting import Ensemble
from bagging_cli.ensemble.weights import count_effective_rows, count_effective_trials
from bagging_cli.errors import BaggingError, quote_text
from bagging_cli.learners.spec import LearnerSpec
from bagging_cli.options import ScoringOptions, ThresholdGoal
from bagging_cli.records import Key
from bagging_cli.significance import Z_LENIENT, compute_wilson_interval
from bagging_cli.validation.plan import SplitPlan

TABULATED_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9)
MAX_VOTE_COUNT = 100  # per held-out row; more votes would hardly change a probability
GOAL_TOLERANCE = 0.03  # by which the lower confidence bound of the metric may miss the goal


@dataclass(frozen=True)
class ThresholdScore:
    threshold: Annotated[float, Key("threshold")]
    flagged: Annotated[int, Key("flagged")]
    precision: Annotated[float, Key("precision")]
    recall: Annotated[float, Key("recall")]
    lift: Annotated[float, Key("lift")]  # the precision divided by the prevalence


class ThresholdCurve:
    """Sums over the rows that each threshold flags, in descending order of threshold.

    `flagged_counts` counts these rows, `flagged_weights` sums their weights, and `hit_weights` sums
    the weights of the true positives among them.
    """

    def __init__(
        self, probabilities: FloatArray, is_positive: BoolArray, weights: FloatArray
    ) -> None:
        thresholds, self._bin_indices = np.unique(probabilities, return_inverse=True)
        self.thresholds, self._weights, self._is_positive = thresholds[::-1], weights, is_positive
        self.flagged_counts, self.flagged_weights = map(self._accumulate_rows, (None, weights))
        self.hit_weights = self._accumulate_rows(weights * is_positive)

    def _accumulate_rows(self, row_terms: FloatArray | None) -> AnyArray:
        return np.bincount(self._bin_indices, row_terms)[::-1].cumsum()

    def score_threshold(self, threshold: float) -> ThresholdScore | None:
        """Return the score at `threshold`, or None without predicted or actual positives."""
        index = np.count_nonzero(self.thresholds >= threshold) - 1
        if index < 0 or not (positive_weight := self.hit_weights[-1]):
            return None
        precision = float(self.hit_weights[index] / self.flagged_weights[index])
        recall = float(self.hit_weights[index] / positive_weight)
        lift = float(precision * self.flagged_weights[-1] / positive_weight)
        return ThresholdScore(threshold, int(self.flagged_counts[index]), precision, recall, lift)

    def tabulate_scores(self, active_threshold: float | None) -> list[ThresholdScore]:
        """Score TABULATED_THRESHOLDS and `active_threshold`, in ascending order of threshold.

        Among thresholds with an equal predicted-positive count, only the last in that sequence is
        retained.
        """
        extra_thresholds = [] if active_threshold is None else [active_threshold]
        scores = filter(None, map(self.score_threshold, [*TABULATED_THRESHOLDS, *extra_thresholds]))
        distinct_scores = {score.flagged: score for score in scores}.values()
        return sorted(distinct_scores, key=lambda score: score.threshold)

    def select_threshold(self, goal: ThresholdGoal, label: str) -> float:
        """Return the best threshold that meets `goal` for the positive class `label`.

        The lowest threshold is excluded, since it flags every row.
        """
        is_valid = (self.flagged_counts < len(self._weights)) & (self.hit_weights > 0)
        if not is_valid.any():
            raise BaggingError(
                f"no held-out row of {quote_text(label)} has a higher probability than any other "
                "row, so no `threshold` would find one."
            )
        hit_weights, flagged_weights = self.hit_weights[is_valid], self.flagged_weights[is_valid]
        thresholds, positive_weight = self.thresholds[is_valid], self.hit_weights[-1]
        if goal.metric == "f1":
            return float(thresholds[np.argmax(hit_weights / (flagged_weights + positive_weight))])
        if goal.metric == "recall":
            estimates = hit_weights / positive_weight
            trial_counts = count_effective_rows(self._weights[self._is_positive])
        else:
            estimates, square_sums = (
                hit_weights / flagged_weights,
                self._accumulate_rows(self._weights**2),
            )
            typical_weight = square_sums[-1] / self.flagged_weights[-1]
            trial_counts = count_effective_trials(
                flagged_weights, square_sums[is_valid], typical_weight
            )
        lower_bounds = compute_wilson_interval(estimates, trial_counts, Z_LENIENT)[0]
        conservative_estimates = np.minimum(estimates, lower_bounds + GOAL_TOLERANCE)
        if not len(thresholds := thresholds[conservative_estimates >= goal.minimum]):
            best_estimate = math.floor(100 * conservative_estimates.max()) / 100
            raise BaggingError(
                f"no `threshold` gives {quote_text(label)} a {goal.metric} of {goal.minimum:g} on "
                f"held-out rows, allowing for chance. The most is `threshold='{goal.metric}>="
                f"{best_estimate:g}'`; more members, a better learner or more rows may raise it."
            )
        return float(thresholds[0 if goal.metric == "recall" else -1])


def fit_threshold_ensemble(
    trainer: Trainer, row_source: RowSource, spec: LearnerSpec, ensemble: Ensemble
) -> FittedEnsemble:
    """Fit members of `spec` to each fold, to select and score a threshold for `ensemble`.

    The member count per fold is that of `ensemble` up to MAX_VOTE_COUNT, or 1 if
    `trainer.has_low_variance`. Folds are used because out-of-bag probabilities aggregate only about
    1/e of the members, and therefore have a lower resolution and a higher variance.
    """
    row_indices = row_source.representative_indices
    plan = SplitPlan.from_folds(trainer, row_source, row_indices)
    if not plan.splits:
        raise BaggingError(
            f"`threshold` requires at least 2 validation folds, but all {len(row_indices):,} rows "
            "belong together."
        )
    member_count, calibration = len(ensemble.members), ensemble.calibration
    vote_count = 1 if trainer.has_low_variance else min(member_count, MAX_VOTE_COUNT)
    member_indices = range(len(plan.splits) * vote_count)
    fold_ensemble = trainer.fit(plan.row_sources, member_indices, [spec], "Selecting the threshold")
    if calibration:  # Equal vote fractions must give equal probabilities in both ensembles.
        offset_scale = math.sqrt(vote_count / member_count)
        offsets = [offset_scale * offset for offset in calibration.offsets]
        calibration = replace(calibration, offsets=offsets)
    return fold_ensemble.replace_calibration(calibration)


class ThresholdSelection:
    """The `threshold` that meets the goal in `scoring`, on the held-out rows at `row_indices`.

    The votes of `ensemble` are collected once, for the selection and for `get_predictions`, which
    includes the probabilities of `class_codes`.
    """

    def __init__(
        self,
        scoring: ScoringOptions,
        ensemble: FittedEnsemble,
        dataset: Dataset,
        row_indices: IndexArray,
        class_codes: Sequence[int],
    ) -> None:
        positive_code = resolve_positive_class(scoring, target := dataset.schema.target)
        assert positive_code is not None
        negative_rule = DecisionRule(positive_code, threshold=math.inf).predict
        self._predictions = predictions = predict_held_out(
            ensemble, dataset, row_indices, negative_rule, [positive_code, *class_codes]
        )
        self._positive_code, self._dataset, self._row_indices = positive_code, dataset, row_indices
        row_mask = predictions.scored_mask
        probabilities = _truncate_digits(predictions.probabilities[row_mask, 0])
        is_positive = predictions.y_true[row_mask] == positive_code
        curve = ThresholdCurve(probabilities, is_positive, predictions.weights[row_mask])
        goal, label = ThresholdGoal.from_text(str(scoring.threshold)), target.classes[positive_code]
        self.threshold = curve.select_threshold(goal, label)

    def get_predictions(self, subset_indices: IndexArray) -> HeldOutPredictions:
        """Return the predictions under `threshold` for `row_indices[subset_indices]`."""
        arrays = (array[subset_indices] for array in vars(self._predictions).values())
        predictions, weights = HeldOutPredictions(*arrays), self._dataset.design.weights
        probabilities, has_votes = predictions.probabilities, predictions.vote_counts > 0
        is_flagged = has_votes & (probabilities[:, 0] >= self.threshold)
        y_pred = np.where(is_flagged, self._positive_code, predictions.y_pred)
        predictions = replace(predictions, y_pred=y_pred, probabilities=probabilities[:, 1:])
        row_indices = self._row_indices[subset_indices]
        return predictions.replace_weights(None if weights is None else weights[row_indices])


def _truncate_digits(probabilities: FloatArray) -> FloatArray:
    """Round `probabilities` down to the three significant digits of a printed threshold."""
    scale_factors = 10 ** (2 - np.floor(np.log10(probabilities.clip(1e-12))))
    return np.floor(probabilities * scale_factors + 1e-9) / scale_factors
