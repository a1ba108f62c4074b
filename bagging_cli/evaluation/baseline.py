"""The constant model, which predicts the loss's best constant or the class prior of training."""

import numpy as np

from bagging_cli.arrays import FloatArray
from bagging_cli.dataset.schema import Target
from bagging_cli.ensemble.held_out import HeldOutPredictions
from bagging_cli.significance import Z_LENIENT, compute_z_score
lazy from bagging_cli.evaluation.confidence import Blocks, Estimate
lazy from bagging_cli.evaluation.metrics import (
    Totals,
    compute_totals,
    resample_totals,
    select_metrics,
)
lazy from bagging_cli.evaluation.outcomes import Outcomes, ScoredRows, score_probabilities


def estimate_metrics(
    outcomes: Outcomes, scored_rows: ScoredRows, blocks: Blocks
) -> tuple[dict[str, Estimate], Totals]:
    """Return each metric of `outcomes` beside the baseline's, and the totals of `outcomes`.

    The confidence intervals are from resampling `blocks`.
    """
    baseline_totals = compute_totals(predict_baseline(outcomes, scored_rows), scored_rows)
    resamples = resample_totals(outcomes, scored_rows, blocks)
    metrics = {
        metric.name: metric.compute_estimate(resamples.unresampled, resamples, baseline_totals)
        for metric in select_metrics(scored_rows.target.task, resamples)
    }
    return metrics, resamples.unresampled


def predict_baseline(outcomes: Outcomes, scored_rows: ScoredRows) -> Outcomes:
    """Return a copy of `outcomes` with the predictions of the constant model."""
    target, baseline = scored_rows.target, outcomes.copy()
    baseline["prediction"] = target.baseline
    if target.is_classification:
        score_probabilities(baseline, _compute_class_prior(target)[None])
        baseline["probability"] = 0
    elif scored_rows.has_intervals:
        # The baseline interval is the narrowest one around its value with the model's coverage.
        absolute_errors, weights = np.abs(outcomes["target"] - target.baseline), outcomes["weight"]
        coverage = np.average(outcomes["is_covered"], weights=weights)
        half_width = np.quantile(absolute_errors, coverage, method="inverted_cdf", weights=weights)
        baseline["is_covered"], baseline["width"] = absolute_errors <= half_width, 2 * half_width
    return baseline


def is_worse_than_baseline(
    predictions: HeldOutPredictions,
    scores: dict[str, float | None],
    target: Target,
    member_count: int,
) -> bool:
    """Return whether an ensemble of `member_count` members is worse than the constant model.

    Its main metric in `scores` must be worse. Few members vote on a held-out row, so its loss (for
    classes, its Brier score) must also be significantly worse at `member_count` votes.
    """
    row_mask = predictions.scored_mask
    y_true, baseline = predictions.y_true[row_mask], scores["baseline"] or 0
    if target.is_classification:
        is_worse, prior = (scores["accuracy"] or 0) < baseline, _compute_class_prior(target)
        true_probabilities = np.where(y_true < 0, 0, prior[y_true.astype(np.intp).clip(0)])
        baseline_losses = (prior**2).sum() - 2 * true_probabilities + 1
    else:
        is_worse = (scores[target.main_metric] or 0) > baseline and scores["r2"] is not None
        baseline_losses = target.loss.compute_row_losses(y_true, target.baseline)
    if not is_worse:
        return False
    variance = (predictions.decompose_loss() or (0, 0))[1]
    excess_losses = variance * (1 / predictions.vote_counts[row_mask] - 1 / member_count)
    differences = predictions.losses[row_mask] - excess_losses - baseline_losses
    differences *= predictions.weights[row_mask]
    # The differences are squared again, which would overflow for large targets.
    return compute_z_score(differences / (np.abs(differences).max() or 1)) > Z_LENIENT


def _compute_class_prior(target: Target) -> FloatArray:
    class_sizes = np.array(target.weighted_prior or target.class_counts)
    return class_sizes / class_sizes.sum()
