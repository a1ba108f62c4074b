"""Find the orders and the linear relations that hold between the numeric columns of a table.

A relation is kept only if rows with a misaligned column would often violate it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.joint_profile import MAX_VIOLATION_FRACTION, Relation
from bagging_cli.sampling import Stream, draw_permutation, make_rng

type Sample = Mapping[str, FloatArray]  # by column name, values of shape (row_count,)

# All of these are heuristics.
MIN_ROW_COUNT = 100  # complete rows that a relation must rest on
# The fraction of misaligned rows that must violate an order, and a linear relation.
MIN_ORDER_POWER, MIN_LINEAR_POWER = 0.1, 0.25
MAX_UNEXPLAINED_FRACTION = 0.4  # of a column's variance, for its bounds to be worth computing
MAX_VARIANCE_RATIO = 0.7  # a second predictor must reduce the residual variance to this fraction
# The margin on each side of the residuals' range, as a fraction of that range. Consecutive rows of
# a time series have similar residuals, so a whole batch can lie in one tail.
TIME_SERIES_MARGIN = 0.25
ROUNDING_MARGIN = 0.01  # in standard deviations, so that an identity survives rounded inputs
# Standard scores are clipped and scaled to integers. Their matrix product is then exact, and so
# independent of the processor.
MAX_STANDARD_SCORE, STEPS_PER_DEVIATION = 5, 4096


def find_order_relations(sample: Sample) -> Iterator[Relation]:
    """Yield an order for each column of `sample` that is bounded by another column.

    Of several such bounds, the one that a misaligned column would violate most often is selected.
    """
    if len(names := list(sample)) < 2:
        return
    matrix = np.array(list(sample.values()))
    permutation = _draw_misalignment(matrix.shape[1])
    max_violation_count = MAX_VIOLATION_FRACTION * matrix.shape[1]
    head = matrix[:, :MIN_ROW_COUNT]  # enough to rule out most pairs
    is_candidate = (head[:, None] < head).sum(axis=2) <= max_violation_count
    np.fill_diagonal(is_candidate, False)
    for name, values, candidate_mask in zip(names, matrix, is_candidate, strict=True):
        bounds = matrix[indices := np.flatnonzero(candidate_mask)]
        chance_counts = np.count_nonzero(values[permutation] < bounds, axis=1)
        violation_counts = np.count_nonzero(values < bounds, axis=1)
        row_counts = violation_counts + np.count_nonzero(values >= bounds, axis=1)
        is_bound = violation_counts <= MAX_VIOLATION_FRACTION * row_counts
        is_bound &= (row_counts >= MIN_ROW_COUNT) & (chance_counts >= MIN_ORDER_POWER * row_counts)
        if is_bound.any():
            yield Relation([name, names[indices[(chance_counts * is_bound).argmax()]]], [1.0, -1.0])


@np.errstate(all="ignore")  # a constant or overflowing column gives NaN, and so no relation
def find_linear_relations(sample: Sample, is_time_series: bool) -> list[Relation]:
    """Return bounds on the residual of each column of `sample` that one or two others predict."""
    if len(names := list(sample)) < 2:
        return []
    matrix = np.array(list(sample.values()))
    present_counts = np.count_nonzero(matrix == matrix, axis=1, keepdims=True)
    deviations = matrix - np.nansum(matrix, axis=1, keepdims=True) / present_counts
    scales = np.sqrt(np.nansum(deviations**2, axis=1, keepdims=True) / present_counts)
    scores = np.nan_to_num(deviations / scales).clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)
    scores = np.rint(scores * STEPS_PER_DEVIATION)
    covariances, relations = scores @ scores.T, dict[frozenset[int], Relation]()
    permutation = _draw_misalignment(matrix.shape[1])
    for index, name in enumerate(names):
        slopes = _select_predictors(covariances, index)
        if not slopes or (column_set := frozenset([index, *slopes])) in relations:
            continue
        scale = scales[index, 0]
        weights = [-float(slope * scale / scales[i, 0]) for i, slope in slopes.items()]
        relation = Relation([name, *(names[i] for i in slopes)], [1.0, *weights])
        relation = _fit_bounds(relation, sample, scale, TIME_SERIES_MARGIN * is_time_series)
        misaligned_sample = {**sample, name: sample[name][permutation]}
        violation_count, row_count = relation.count_violations(misaligned_sample)
        if violation_count >= MIN_LINEAR_POWER * row_count > 0 and relation.is_valid_for(names):
            relations[column_set] = relation
    return list(relations.values())


def _select_predictors(covariances: FloatArray, index: int) -> dict[int, float]:
    """Regress the column at `index` on up to two others, chosen by forward selection.

    Return the slope of each predictor by column index, or nothing if the fit is poor.
    """

    def select_predictor(cross_products: FloatArray, variances: FloatArray) -> tuple[int, float]:
        gains = np.where(variances > 0, cross_products**2 / variances, 0)
        gains[index] = 0
        return int(gains.argmax()), gains.max()

    variances = covariances.diagonal()
    first, first_gain = select_predictor(covariances[index], variances)
    slopes_on_first = covariances[first] / variances[first]
    partial_products = covariances[index] - slopes_on_first * covariances[first, index]
    partial_variances = variances - slopes_on_first * covariances[first]
    second, second_gain = select_predictor(partial_products, partial_variances)
    slopes, residual_variance = {first: slopes_on_first[index]}, variances[index] - first_gain
    if 0 <= residual_variance - second_gain < MAX_VARIANCE_RATIO * residual_variance:
        slopes[second] = partial_products[second] / partial_variances[second]
        slopes[first] -= slopes[second] * slopes_on_first[second]
        residual_variance -= second_gain
    return slopes if residual_variance < MAX_UNEXPLAINED_FRACTION * variances[index] else {}


def _fit_bounds(relation: Relation, sample: Sample, scale: float, margin: float) -> Relation:
    """Return `relation` with bounds that nearly all rows of `sample` satisfy.

    `scale` is the standard deviation of the first column, and `margin` widens each bound by that
    fraction of their distance. The bounds are NaN if `sample` has too few complete rows.
    """
    sums = relation.compute_sums(sample)
    if len(sums := np.sort(sums[sums == sums])) < MIN_ROW_COUNT:
        return replace(relation, lower_bound=np.nan)
    rank = int(len(sums) * MAX_VIOLATION_FRACTION / 2)
    minimum, maximum = float(sums[rank]), float(sums[-1 - rank])
    padding = margin * (maximum - minimum) + ROUNDING_MARGIN * float(scale)
    return replace(relation, lower_bound=minimum - padding, upper_bound=maximum + padding)


def _draw_misalignment(row_count: int) -> IndexArray:
    """Return a fixed permutation that pairs each row with an unrelated row."""
    return draw_permutation(make_rng(0, Stream.SHUFFLE), row_count)
