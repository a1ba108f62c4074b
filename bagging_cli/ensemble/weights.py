"""Row weights: their normalization, effective sample sizes, and their effect on sampling."""

from typing import Any

import numpy as np

from bagging_cli.arrays import FloatArray
from bagging_cli.dataset.dataset import Design
from bagging_cli.ensemble.row_sources import RowSource

# A heuristic: up to this difference in expected draws per bag, the out-of-bag probabilities of any
# two rows differ by a factor of at most about 2.
MAX_DRAW_RATE_RANGE = 0.5


def normalize_weights(weights: FloatArray | None, row_count: int) -> FloatArray:
    """Scale `weights` to a mean of 1, unless all are 0. None stands for `row_count` ones."""
    if weights is None:
        return np.ones(row_count)
    if not weights.any():
        return weights
    relative_weights = weights / weights.max()  # The sum of the original weights can overflow.
    return relative_weights / relative_weights.mean()


def count_effective_rows(weights: FloatArray) -> float:
    """Return Kish's effective sample size, which is `len(weights)` if all `weights` are equal."""
    return float(weights.sum() ** 2 / ((weights**2).sum() or 1))


def count_effective_trials(weight_sum: Any, square_sum: Any, typical_weight: Any) -> Any:
    """Return the effective sample size of a proportion within a subset of the rows.

    `weight_sum` and `square_sum` are the sums of the subset's weights and squared weights.
    `typical_weight` is `square_sum / weight_sum` for all rows that could have been in the subset.
    Kish's formula alone overstates the sample size of a subset that contains no heavy row by
    chance, such as flagged rows without a false positive when negatives were downsampled.
    """
    return weight_sum / np.maximum(square_sum / weight_sum, typical_weight)


def has_uneven_draw_rates(row_source: RowSource, design: Design) -> bool:
    """Return whether `weight` or `balance` makes the out-of-bag rows an unrepresentative sample."""
    options = row_source.sampler.options
    if not (options.weight or options.balance):
        return False
    design = design[row_indices := row_source.representative_indices]
    weights = normalize_weights(design.weights, len(row_indices))
    strata = np.zeros(len(weights), np.intp) if design.strata is None else design.strata
    strata, weights = strata[weights > 0], weights[weights > 0]
    if not len(weights):
        return False
    stratum_quotas = 1 if options.balance else np.bincount(strata)[strata]
    draw_rates = stratum_quotas * weights / np.bincount(strata, weights)[strata]
    relative_range = np.ptp(draw_rates) / draw_rates.mean()
    return bool(relative_range * row_source.sampler.in_bag_fraction > MAX_DRAW_RATE_RANGE)
