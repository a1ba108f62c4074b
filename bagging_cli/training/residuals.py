"""Estimate the distribution of held-out residuals, given the prediction and the features."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import cast

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.dataset import Dataset, Design
from bagging_cli.dataset.schema import Target
from bagging_cli.ensemble import conformal
from bagging_cli.ensemble.fitting import FittedEnsemble, Trainer
from bagging_cli.ensemble.held_out import HeldOutPredictions
from bagging_cli.ensemble.residuals import (
    PointMass,
    ResidualDistribution,
    SpreadTree,
    to_spread_factors,
)
from bagging_cli.ensemble.weights import count_effective_rows, normalize_weights
from bagging_cli.learners.tree.model import Tree
from bagging_cli.options import LearnerOptions, SamplingOptions
from bagging_cli.sampling import draw_subset

MAX_FITTED_RESIDUALS = 20_000  # Bounds the time of calibration.
TAIL_LEVELS = np.array([0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075])
LEVELS = np.concatenate([TAIL_LEVELS, np.arange(2, 19) / 20, 1 - TAIL_LEVELS[::-1]]).round(5)
# The remaining constants are heuristics, chosen by pinball loss on public and generated tables.
QUANTILE_BIN_SIZE, MAX_QUANTILE_BIN_COUNT = 250, 16
# With this many rows beyond a quantile, a bin's estimate and that of all rows count equally.
TAIL_PRIOR_ROW_COUNT = 3
MASS_BIN_SIZE, MAX_MASS_BIN_COUNT = 20, 200
MIN_MASS_FRACTION, MIN_MASS_ROW_COUNT = 0.02, 5  # A target value this frequent is a point mass.
SPREAD_TREE_COUNT, MAX_SPREAD_LEAF_COUNT, SPREAD_FEATURE_FRACTION = 24, 24, 0.6
MIN_SPREAD_LEAF_SIZE, MIN_SPREAD_LEAF_FRACTION, MIN_SPREAD_ROW_COUNT = 20, 0.005, 200


@dataclass(frozen=True)
class ResidualSample:
    """The held-out rows of a calibration, in arrays of shape (row_count,)."""

    indices: IndexArray  # into the arrays of the `HeldOutPredictions`
    y_true: FloatArray
    y_pred: FloatArray
    variances: FloatArray
    residuals: FloatArray  # signed, and in multiples of the target's `loss_unit` until normalized
    weights: FloatArray

    @classmethod
    def from_predictions(
        cls, oob: HeldOutPredictions, ensemble: FittedEnsemble, has_variance: bool, seed: int
    ) -> ResidualSample | None:
        """Sample the rows of `oob` that have a vote, or two if `has_variance`.

        Return None if their effective count is below `conformal.MIN_RESIDUAL_COUNT`.
        """
        indices = np.flatnonzero(oob.scored_mask & (oob.vote_counts > has_variance))
        indices = indices[draw_subset(seed, len(indices), MAX_FITTED_RESIDUALS)]
        weights = normalize_weights(oob.weights[indices], len(indices))
        if count_effective_rows(weights) < conformal.MIN_RESIDUAL_COUNT:
            return None
        y_true, y_pred = oob.y_true[indices], oob.y_pred[indices]
        residuals = (y_true - y_pred) / ensemble.ensemble.target.loss_unit
        if has_variance and (loss_terms := oob.decompose_squared_loss()) and any(loss_terms):
            # The full ensemble has a lower error than the subset of members that voted on a row.
            asymptotic_loss, variance = loss_terms
            oob_losses = asymptotic_loss + variance / oob.vote_counts[indices]
            residuals *= np.sqrt((asymptotic_loss + variance / len(ensemble)) / oob_losses)
        variances = oob.variances[indices] * has_variance
        return cls(indices, y_true, y_pred, variances, residuals, weights)

    def take(self, row_indices: IndexArray) -> ResidualSample:
        return ResidualSample(*(array[row_indices] for array in vars(self).values()))

    def normalize(self, calibration: conformal.Calibration) -> ResidualSample:
        """Divide the residuals by the scale model of `calibration`. A scale of 0 gives 0."""
        y_min, y_range = calibration.minimum, calibration.range_width
        terms = conformal.build_scale_terms(self.y_pred, self.variances, y_min, y_range)
        scales = conformal.predict_scale(terms, calibration.weights)
        return replace(self, residuals=self.residuals / np.where(scales, scales, np.inf))


def fit_spread_trees(
    dataset: Dataset, residuals: FloatArray, seed: int
) -> tuple[list[SpreadTree], FloatArray | float]:
    """Fit a forest to the magnitude of `residuals`, which belong to the rows of `dataset`.

    Return its trees and each row's out-of-bag scale factor, or no trees and 1 if the forest
    predicts no better than a constant.
    """
    spreads = np.sqrt(np.abs(residuals))  # the root limits the influence of outliers
    if len(spreads) < MIN_SPREAD_ROW_COUNT or not spreads.any():
        return [], 1
    spreads /= spreads.mean()
    schema = replace(dataset.schema, target=Target(dataset.schema.target.name, "regression"))
    design = Design(group_ids=dataset.design.split_group_ids)
    params = {
        "min_samples_leaf": max(MIN_SPREAD_LEAF_SIZE, int(MIN_SPREAD_LEAF_FRACTION * len(spreads))),
        "max_leaf_nodes": MAX_SPREAD_LEAF_COUNT,
        "max_features": SPREAD_FEATURE_FRACTION,
    }
    trainer = Trainer(
        Dataset(schema, dataset.feature_values, spreads, design),
        SamplingOptions(seed=seed, size=0.5, replace=False),
        LearnerOptions(params=params),
    )
    forest = trainer.fit([trainer.select_rows()], range(SPREAD_TREE_COUNT), activity="Calibrating")
    oob_spreads = forest.vote_out_of_bag(dataset.feature_values, np.arange(len(spreads))).prediction
    if not np.square(spreads - oob_spreads).mean() < spreads.var():
        return [], 1
    trees = cast(list[Tree], forest.ensemble.members)
    return list(map(SpreadTree.from_tree, trees)), to_spread_factors(oob_spreads)


def fit_distribution(
    sample: ResidualSample, spread_trees: list[SpreadTree], bias_margin: float = 0
) -> ResidualDistribution:
    """Tabulate the quantiles of the residuals of `sample` in bins of the prediction.

    Each is shrunk toward the quantile of all rows, by more where few rows of its bin lie beyond it.
    The tails move outward by up to `bias_margin`, the uncertainty of the residuals' mean.
    """
    row_count = count_effective_rows(sample.weights)
    bin_count = min(int(row_count / QUANTILE_BIN_SIZE), MAX_QUANTILE_BIN_COUNT)
    sample = sample.take(np.argsort(sample.y_pred, kind="stable"))
    offsets, knots = _bin_predictions(sample.y_pred, bin_count)
    pooled_quantiles, table = _compute_quantiles(sample.residuals, sample.weights), []
    for start, end in pairwise(offsets):
        residuals, weights = sample.residuals[start:end], sample.weights[start:end]
        tail_counts = count_effective_rows(weights) * np.minimum(LEVELS, 1 - LEVELS)
        deviations = _compute_quantiles(residuals, weights) - pooled_quantiles
        quantiles = pooled_quantiles + deviations / (1 + (TAIL_PRIOR_ROW_COUNT / tail_counts) ** 2)
        quantiles += bias_margin * (2 * LEVELS - 1)
        table.append([float(f"{quantile:.5g}") for quantile in np.sort(quantiles)])
    point_masses = _fit_point_masses(sample)
    is_integer = np.array_equal(sample.y_true, sample.y_true.round())
    return ResidualDistribution(
        int(row_count), LEVELS.tolist(), knots, table, spread_trees, point_masses, is_integer
    )


def _bin_predictions(y_pred: FloatArray, bin_count: int) -> tuple[list[int], list[float]]:
    """Cut the ascending `y_pred` into up to `bin_count` bins, which keep ties together.

    Return the offset of each bin followed by `len(y_pred)`, and the median of each bin.
    """
    edges = y_pred[np.arange(1, bin_count) * len(y_pred) // max(bin_count, 1)]
    offsets = sorted({0, *np.searchsorted(y_pred, edges, "right").tolist(), len(y_pred)})
    return offsets, [float(y_pred[(start + end) // 2]) for start, end in pairwise(offsets)]


def _compute_quantiles(residuals: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the weighted quantiles of `residuals` at LEVELS.

    Of n effective rows, the k-th has the level k / (n + 1), which is the probability that a new
    residual is lower. Half a rank beyond either end lies the largest magnitude.
    """
    row_count, sort_order = count_effective_rows(weights), np.argsort(residuals, kind="stable")
    weights, limit = weights[sort_order] * (row_count / weights.sum()), np.abs(residuals).max()
    ranks = np.concatenate([[0], weights.cumsum() - weights / 2, [row_count]]) + 0.5
    sorted_residuals = np.concatenate([[-limit], residuals[sort_order], [limit]])
    return np.interp(LEVELS * (row_count + 1), ranks, sorted_residuals)


def _fit_point_masses(sample: ResidualSample) -> list[PointMass]:
    """Return a `PointMass` for each of the lowest target, the highest and 0 that is frequent.

    `sample` must be sorted by prediction.
    """
    y_true, point_masses = sample.y_true, []
    min_row_count = max(MIN_MASS_FRACTION * len(y_true), MIN_MASS_ROW_COUNT)
    for value in sorted({0.0, float(y_true.min()), float(y_true.max())}):
        if np.count_nonzero(y_true == value) < min_row_count:
            continue
        bin_count = min(len(y_true) // MASS_BIN_SIZE, MAX_MASS_BIN_COUNT)
        offsets, knots = _bin_predictions(sample.y_pred, bin_count)
        row_terms = sample.weights * [y_true < value, y_true <= value, np.ones(len(y_true))]
        *event_weights, bin_weights = np.add.reduceat(row_terms, offsets[:-1], axis=1).tolist()
        below, at_most = (_fit_decreasing(weights, bin_weights) for weights in event_weights)
        point_masses.append(PointMass(value, knots, below, at_most))
    return point_masses


def _fit_decreasing(event_weights: list[float], bin_weights: list[float]) -> list[float]:
    """Return each bin's event probability by isotonic regression (pool adjacent violators)."""
    blocks: list[tuple[float, float, int]] = []
    for event_weight, weight in zip(event_weights, bin_weights, strict=True):
        size = 1
        while blocks and blocks[-1][0] * weight < event_weight * blocks[-1][1]:
            last_event_weight, last_weight, last_size = blocks.pop()
            event_weight, weight = event_weight + last_event_weight, weight + last_weight
            size += last_size
        blocks.append((event_weight, weight, size))
    return [round(events / weight, 5) for events, weight, size in blocks for _ in range(size)]
