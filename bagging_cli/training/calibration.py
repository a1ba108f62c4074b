"""Calibrate conformal quantiles and prediction intervals on held-out residuals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import mul

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.ensemble import conformal
from bagging_cli.ensemble.conformal import (
    MEAN_HORIZON,
    Calibration,
    HorizonScaling,
    TrainingPeriods,
    predict_scale,
)
from bagging_cli.ensemble.fitting import FittedEnsemble, Trainer
from bagging_cli.ensemble.held_out import HeldOutPredictions, predict_held_out
from bagging_cli.ensemble.residuals import ResidualDistribution
from bagging_cli.options import LearnerOptions
from bagging_cli.sampling import draw_subset
from bagging_cli.significance import Z_LENIENT
from bagging_cli.training.residuals import (
    MAX_FITTED_RESIDUALS,
    ResidualSample,
    fit_distribution,
    fit_spread_trees,
)
from bagging_cli.validation.splitters import Split

MAX_SPAN_COUNT = 5000  # Bounds the manifest size.
NEIGHBOR_QUANTILE = 0.99  # of the time from a training row to the nearest other one
TIME_BLOCK_COUNT = 4  # A heuristic: few blocks, so that each outlasts the errors' autocorrelation.
MAX_MEAN_TO_INTERCEPT = 5  # A heuristic: keeps the intercept of the horizon regression positive.


@dataclass(frozen=True)
class Timeline:
    """The timestamps of the scored rows and fold starts, under expanding-window validation."""

    timestamps: FloatArray
    fold_starts: FloatArray
    feature_index: int | None  # The feature that holds the timestamp, if there is one.

    @classmethod
    def from_splits(
        cls, dataset: Dataset, row_indices: IndexArray, splits: Sequence[Split]
    ) -> Timeline | None:
        """Return the timeline of `row_indices`, or None without timestamps or `splits`."""
        if (timestamps := dataset.design.timestamps) is None or not splits:
            return None
        start_times = np.array([timestamps[test_indices].min() for _, test_indices in splits])
        feature_index = dataset.time_features.start if dataset.time_features else None
        return cls(timestamps[row_indices], start_times, feature_index)


def fit_calibration(
    trainer: Trainer,
    ensemble: FittedEnsemble,
    predictions: HeldOutPredictions,
    row_indices: IndexArray | None,
    splits: Sequence[Split],
) -> Calibration | None:
    """Calibrate the quantiles and intervals of `ensemble` on its held-out `predictions`.

    `row_indices` are their rows in the dataset of `trainer`, or None if they are not loaded.
    `splits` are the folds that they come from, if any. Return None if fewer than
    `conformal.MIN_RESIDUAL_COUNT` effective rows have the required votes.
    """
    dataset, seed = trainer.dataset, trainer.sampling.seed
    # The variance requires two votes. It is omitted unless most of the scored rows have them.
    vote_counts = predictions.vote_counts
    has_variance = bool(2 * np.count_nonzero(vote_counts > 1) > np.count_nonzero(vote_counts))
    if not (sample := ResidualSample.from_predictions(predictions, ensemble, has_variance, seed)):
        return None
    y_min, y_range = float(sample.y_pred.min()), float(np.ptp(sample.y_pred)) or 1.0
    terms = conformal.build_scale_terms(sample.y_pred, sample.variances, y_min, y_range)
    weights = _fit_scale(terms, np.abs(sample.residuals), sample.weights)
    calibration = Calibration(weights, y_min, y_range, [], bool(predictions.y_true.min() >= 0))
    sample = sample.normalize(calibration)
    if row_indices is None or not weights[0]:
        return replace(calibration, distribution=fit_distribution(sample, []))
    if not (timeline := Timeline.from_splits(dataset, row_indices, splits)):
        return replace(calibration, distribution=_fit_exchangeable(trainer, sample, row_indices))
    scaling, sample = _fit_horizon_scaling(timeline, sample)
    sample, bias_margin = _allow_for_drift(sample, timeline.timestamps[sample.indices])
    return replace(
        calibration,
        horizon_scaling=scaling,
        distribution=fit_distribution(sample, [], bias_margin),
        training_periods=_fit_training_periods(
            trainer, ensemble, calibration, row_indices, has_variance
        ),
    )


def _fit_exchangeable(
    trainer: Trainer, sample: ResidualSample, row_indices: IndexArray
) -> ResidualDistribution:
    """Fit the distribution of `sample`, for new rows that are exchangeable with its rows.

    Fully grown trees disagree where the target is noisy, so the default needs no spread trees.
    """
    options = trainer.options
    if options.learner == LearnerOptions.learner and not options.tune:
        return fit_distribution(sample, [])
    dataset = trainer.dataset.take(row_indices[sample.indices])
    spread_trees, factors = fit_spread_trees(dataset, sample.residuals, trainer.sampling.seed)
    return fit_distribution(replace(sample, residuals=sample.residuals / factors), spread_trees)


def _fit_training_periods(
    trainer: Trainer,
    ensemble: FittedEnsemble,
    calibration: Calibration,
    row_indices: IndexArray,
    has_variance: bool,
) -> TrainingPeriods | None:
    """Calibrate out of bag, for new rows that are as close in time to training rows as those are.

    Return None if time is not a feature, or if out-of-bag votes are biased by groups or weights.
    """
    dataset, seed, sampling = trainer.dataset, trainer.sampling.seed, trainer.sampling
    is_biased = dataset.design.split_group_ids is not None or sampling.weight or sampling.balance
    if is_biased or not dataset.time_features:
        return None
    timestamps = dataset.feature_values[dataset.time_features.start, row_indices]
    start_times, end_times = _find_time_spans(timestamps)
    if not 0 < len(start_times) <= MAX_SPAN_COUNT:
        return None
    row_indices = row_indices[draw_subset(seed, len(row_indices), MAX_FITTED_RESIDUALS)]
    predictions = predict_held_out(ensemble, dataset, row_indices)
    if not (sample := ResidualSample.from_predictions(predictions, ensemble, has_variance, seed)):
        return None
    distribution = _fit_exchangeable(trainer, sample.normalize(calibration), row_indices)
    return TrainingPeriods(dataset.time_features.start, start_times, end_times, distribution)


def _find_time_spans(timestamps: FloatArray) -> tuple[list[float], list[float]]:
    """Return the starts and ends of the spans that `timestamps` cover without an unusual gap.

    The spans exclude the last timestamp, whose new rows are later than all training rows.
    """
    timestamps = np.sort(timestamps[timestamps < np.fmax.reduce(timestamps)])
    if len(gaps := np.diff(timestamps)) < conformal.MIN_RESIDUAL_COUNT:
        return [], []
    neighbor_distances = np.minimum(gaps[:-1], gaps[1:])
    is_break = gaps > 2 * np.quantile(neighbor_distances, NEIGHBOR_QUANTILE, method="higher")
    is_start, is_end = np.append(True, is_break), np.append(is_break, True)
    return timestamps[is_start].tolist(), timestamps[is_end].tolist()


def _fit_horizon_scaling(
    timeline: Timeline, sample: ResidualSample
) -> tuple[HorizonScaling | None, ResidualSample]:
    """Regress absolute residuals on the time since the fold start, and detrend `sample`."""
    timestamps, fold_starts = timeline.timestamps[sample.indices], timeline.fold_starts
    lead_times = timestamps - fold_starts[np.searchsorted(fold_starts, timestamps, "right") - 1]
    compute_mean, scores = partial(np.average, weights=sample.weights), np.abs(sample.residuals)
    if timeline.feature_index is None or not (period := 2 * float(compute_mean(lead_times))):
        return None, sample
    deviations, mean_score = lead_times / period - MEAN_HORIZON, compute_mean(scores)
    slope = compute_mean(deviations * (scores - mean_score)) / (
        compute_mean(deviations**2) or np.inf
    )
    intercept = max(mean_score - MEAN_HORIZON * slope, mean_score / MAX_MEAN_TO_INTERCEPT)
    end_time = float(np.fmax.reduce(timeline.timestamps))
    rate = float(f"{max(slope, 0) / intercept:.4g}")
    scaling = HorizonScaling(timeline.feature_index, end_time, period, rate)
    return scaling, replace(sample, residuals=sample.residuals / (1 + rate * lead_times / period))


def _allow_for_drift(
    sample: ResidualSample, timestamps: FloatArray
) -> tuple[ResidualSample, float]:
    """Scale `sample` up to an upper confidence bound on its mean absolute residual.

    Also return the margin of error of its mean signed residual. Errors are autocorrelated, so both
    are estimated from TIME_BLOCK_COUNT blocks that are contiguous in `timestamps`.
    """
    blocks = np.array_split(np.argsort(timestamps, kind="stable"), TIME_BLOCK_COUNT)
    row_terms = np.array([np.abs(sample.residuals), sample.residuals])
    block_means = np.array([np.average(row_terms[:, i], 1, sample.weights[i]) for i in blocks])
    standard_errors = block_means.std(axis=0, ddof=1) / math.sqrt(TIME_BLOCK_COUNT)
    scale_margin, bias_margin = Z_LENIENT * standard_errors
    factor = 1 + scale_margin / (block_means[:, 0].mean() or 1)
    return replace(sample, residuals=sample.residuals * factor), float(bias_margin)


def _fit_scale(
    regressors: FloatArray, residuals: FloatArray, sample_weights: FloatArray
) -> list[float]:
    """Regress `residuals` on `regressors` by non-negative least squares.

    Return the coefficients. A second iteration weights each row by its inverse squared scale, to
    account for heteroscedasticity.
    """
    if not (mean_residual := residuals.mean()):
        return [0.0] * len(regressors)
    term_means = np.where(regressors.any(axis=1), regressors.mean(axis=1), 1)
    X, y = regressors / term_means[:, None], residuals / mean_residual
    row_weights = sample_weights
    for _ in range(2):
        gram_matrix = np.einsum("in,jn,n->ij", X, X, row_weights)
        moments = np.einsum("in,n,n->i", X, y, row_weights)
        weights = _solve_least_squares(gram_matrix.tolist(), moments.tolist())
        row_weights = sample_weights * predict_scale(X, weights) ** -2
    return [float(f"{weight:.6g}") for weight in weights * mean_residual / term_means]


def _solve_least_squares(gram_matrix: list[list[float]], moments: list[float]) -> FloatArray:
    """Solve the normal equations by coordinate descent, with the lower bounds MIN_WEIGHTS.

    Unlike a LAPACK solver, coordinate descent has identical rounding on every platform.
    """
    weights = list(conformal.MIN_WEIGHTS)
    for _ in range(100):
        for i, min_weight in enumerate(conformal.MIN_WEIGHTS):
            negative_gradient = moments[i] - math.fsum(map(mul, gram_matrix[i], weights))
            weights[i] = max(weights[i] + negative_gradient / (gram_matrix[i][i] or 1), min_weight)
    return np.array(weights)
