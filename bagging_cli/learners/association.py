"""A univariate test of the association between a feature and a target."""

import numpy as np

from bagging_cli.arrays import FloatArray

SAMPLE_ROW_COUNT, BIN_COUNT = 4096, 8  # Features are ranked on a sample, and numbers in bins.


def score_association(values: FloatArray, is_category: bool, y: FloatArray) -> float:
    """Return the z score of the variance of the standardized `y` between groups of `values`.

    The groups are the levels of a category or the quantile bins of a number, and NaN.
    """
    if not is_category:
        bin_edges = np.sort(values)[len(values) * np.arange(1, BIN_COUNT) // BIN_COUNT]
        # The sum of both sides gives a value that equals an edge, such as 0 or 1, its own group.
        bins = bin_edges.searchsorted(values, "left") + bin_edges.searchsorted(values, "right")
        values = np.where(np.isnan(values), np.nan, bins)
    group_ids = np.nan_to_num(values + 1).astype(np.intp)
    row_counts = np.bincount(group_ids)
    statistic = sum((np.bincount(group_ids, row) ** 2 / row_counts.clip(1)).sum() for row in y)
    degrees_of_freedom = max(int(np.count_nonzero(row_counts)) - 1, 1)
    return (statistic - degrees_of_freedom) / np.sqrt(2 * degrees_of_freedom)
