"""Synthesize the weighted background rows that SHAP values are computed against.

A feature's sorted values are cut into equal strata, and each background row takes the median of one
stratum. Equal weights could not represent a value that is rarer than a stratum. So the stratum with
the widest range is bisected repeatedly, into rows of weight 1/2, 1/4 and so on.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from bagging_cli.arrays import BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.column_tasks import map_blocks
from bagging_cli.dataset.columns.date import DateColumn
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.dataset.level_order import encode_level_means
from bagging_cli.dataset.schema import Schema
from bagging_cli.records import Key
from bagging_cli.sampling import draw_subset

# These give 32 rows, a heuristic that trades the cost of SHAP values against their noise. The
# lightest row stands for 1/864 of the training rows.
MAX_STRATUM_COUNT, BISECTION_COUNT = 27, 5
MAX_BACKGROUND_ROWS = 64  # The SHAP kernel represents a set of background rows as a 64-bit mask.
MIN_STRATUM_SIZE = 4  # A heuristic: with fewer rows per stratum, training rows would be copied.
SAMPLE_ROW_COUNT = 8192  # Estimates a frequency of 1% to within about 0.1%.
MAX_FLOAT = np.finfo(float).max
SEED = 0  # The background describes the table, so it does not depend on the ensemble's seed.


@dataclass(frozen=True)
class Background:
    """Background rows and their relative weights. Each `Key` is an array name in a bundle."""

    values: Annotated[FloatArray, Key("values")]  # (feature_count, row_count)
    # Empty if all rows have the same weight.
    weights: Annotated[FloatArray, Key("weights")] = field(default_factory=lambda: np.empty(0))

    @property
    def row_weights(self) -> FloatArray:
        return self.weights if len(self.weights) else np.ones(self.values.shape[1])

    def is_valid(self, schema: Schema) -> bool:
        """Return whether the arrays satisfy the preconditions of the SHAP kernels."""
        level_counts, row_count = schema.level_counts[:, None], self.values.shape[1]
        return bool(
            self.values.dtype == self.weights.dtype == np.float64
            and len(self.row_weights) == row_count <= MAX_BACKGROUND_ROWS
            and ((self.weights > 0) & (self.weights <= 1)).all()
            and not ((level_counts > 0) & (self.values >= level_counts)).any()
        )


def make_background(dataset: Dataset) -> Background:
    """Synthesize background rows in which each feature is distributed as in `dataset`."""
    row_indices = draw_subset(SEED, len(dataset), SAMPLE_ROW_COUNT)
    row_indices = row_indices[np.argsort(dataset.targets[row_indices], kind="stable")]
    stratum_count = min(max(len(row_indices) // MIN_STRATUM_SIZE, 1), MAX_STRATUM_COUNT)
    feature_indices = np.arange(len(dataset.feature_values))

    def select_block_donors(indices: Sequence[int]) -> list[IndexArray]:
        values = dataset.feature_values[np.ix_(indices, row_indices)]
        level_counts = dataset.schema.level_counts.take(indices)
        sort_keys = encode_level_means(values, level_counts, dataset.targets[row_indices])
        return [row_indices[_select_donors(sort_keys, level_counts > 0, stratum_count)]]

    blocks = map_blocks(select_block_donors, feature_indices.tolist(), len(row_indices))
    donor_indices = np.concatenate(blocks)
    for column, feature_slice in dataset.schema.iter_feature_slices():
        if isinstance(column, DateColumn):  # All features of a date must come from one row.
            donor_indices[feature_slice] = donor_indices[feature_slice.start]
    light_weights = np.ldexp(1.0, -np.arange(1, BISECTION_COUNT + 2).clip(max=BISECTION_COUNT))
    weights = np.append(np.ones(stratum_count - 1), light_weights)
    return Background(dataset.feature_values[feature_indices[:, None], donor_indices], weights)


@np.errstate(over="ignore", invalid="ignore")
def _select_donors(sort_keys: FloatArray, is_category: BoolArray, stratum_count: int) -> IndexArray:
    """Return the sample row that gives each feature's value to each background row.

    `sort_keys` has shape (feature_count, sample_size), with the rows in order of their targets.
    """
    order = argsort_rows(sort_keys)
    sorted_keys = np.take_along_axis(sort_keys, order, 1)
    bisected_strata, light_ranks = _bisect_widest_stratum(sorted_keys, is_category, stratum_count)
    sample_size, row_indices = sort_keys.shape[1], np.arange(stratum_count - 1)
    strata = row_indices + (row_indices >= bisected_strata)
    # Row i takes the stratum with the rank of the feature's mean in the i-th block of targets,
    # which retains the feature's correlation with the target. NaN counts as the maximum.
    block_bounds = np.arange(stratum_count) * sample_size // max(len(row_indices), 1)
    filled_keys = np.fmin(sort_keys, np.fmax.reduce(sort_keys, axis=1, keepdims=True))
    block_means = np.add.reduceat(filled_keys, block_bounds[:-1], axis=1) / np.diff(block_bounds)
    block_ranks = block_means.argsort(axis=1, kind="stable").argsort(axis=1)
    strata = np.take_along_axis(strata, block_ranks, 1)
    ranks = np.hstack([(strata + 0.5) * sample_size / stratum_count, light_ranks])
    return np.take_along_axis(order, ranks.astype(np.intp), 1)


def argsort_rows(sort_keys: FloatArray) -> IndexArray:
    """Return the order of each row of `sort_keys`, to about 12 digits and with NaN last.

    Sorting keys with their index in the low bits is repeatable, and faster than a stable `argsort`.
    """
    index_mask = (1 << sort_keys.shape[1].bit_length()) - 1
    packed_keys = np.fmin(sort_keys, MAX_FLOAT).clip(-MAX_FLOAT).view(np.int64) & ~index_mask
    packed_keys |= np.arange(sort_keys.shape[1])
    return np.sort(packed_keys.view(float), axis=1).view(np.int64) & index_mask


def _bisect_widest_stratum(
    sorted_keys: FloatArray, is_category: BoolArray, stratum_count: int
) -> tuple[IndexArray, FloatArray]:
    """Return each feature's widest stratum, and the median ranks of its parts, largest first."""
    feature_count, sample_size = sorted_keys.shape
    medians = sorted_keys[:, [sample_size // 2]]
    has_majority = ~is_category & ((sorted_keys == medians).mean(axis=1) > 0.5)
    majority_keys = np.where(has_majority[:, None], medians, np.nan)

    def compute_ranges(starts: FloatArray, width: float) -> FloatArray:
        """Return the key range of each interval of ranks, from `starts` to `starts + width`.

        It is infinite where missing values begin, and at the edge of a number's majority value.
        """
        lower_keys, upper_keys = (
            np.take_along_axis(sorted_keys, ranks.astype(np.intp).clip(max=sample_size - 1), 1)
            for ranks in (starts, np.ceil(starts + width) - 1)
        )
        is_edge = (lower_keys == majority_keys) != (upper_keys == majority_keys)
        is_edge |= np.isnan(lower_keys) != np.isnan(upper_keys)
        return np.where(is_edge, np.inf, np.nan_to_num(upper_keys - lower_keys))

    width, ranks = sample_size / stratum_count, []
    starts = np.tile(np.arange(stratum_count) * width, (feature_count, 1))
    widest_strata = compute_ranges(starts, width).argmax(axis=1, keepdims=True)
    starts = widest_strata * width
    for _ in range(BISECTION_COUNT):
        width /= 2
        is_upper_wider = compute_ranges(starts + width, width) > compute_ranges(starts, width)
        ranks.append(starts + np.where(is_upper_wider, 0.5, 1.5) * width)
        starts = starts + is_upper_wider * width
    return widest_strata, np.hstack([*ranks, starts + width / 2])
