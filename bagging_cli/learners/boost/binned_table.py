"""Build the LightGBM dataset of a bag, and map the splits on its columns back to features."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.learners.base import Bag
from bagging_cli.learners.boost import booster
from bagging_cli.learners.boost.booster import SparseColumn
from bagging_cli.learners.boost.feature_search import GeneratedColumn
from bagging_cli.learners.boost.model import BoostedTrees
from bagging_cli.learners.boost.objective import Objective
from bagging_cli.learners.inputs import TreeInputs, get_exponent
from bagging_cli.learners.target_statistics import TargetStatistic, find_sparse_categories
from bagging_cli.learners.tree.model import FLAG_BITS

# LightGBM reads magnitudes under 1e-35 as 0 and clips thresholds at 1e300, so the largest magnitude
# of each numeric feature is scaled to this binary exponent, about 1e271.
FEATURE_EXPONENT = 900


@dataclass(frozen=True)
class BagColumns:
    """The columns that are computed for one bag. In LightGBM they follow the `TreeInputs`."""

    statistics: Sequence[TargetStatistic]
    generated: Sequence[GeneratedColumn] = ()

    @property
    def vectors(self) -> list[FloatArray]:
        vectors = [statistic.row_values for statistic in self.statistics]
        return vectors + [column.row_values for column in self.generated]


class BinnedTable:
    """A binned LightGBM copy of a dataset, shared by the bags that use the default columns."""

    def __init__(self, inputs: TreeInputs) -> None:
        self.inputs, self.dataset = inputs, inputs.dataset
        self._shared_handle: booster.Handle | None = None
        self._lock = threading.Lock()
        self.objective = Objective.from_dataset(self.dataset)
        # The power of two by which each feature is multiplied. Level codes are not scaled.
        is_number = self.dataset.schema.scalar_mask & (self.dataset.schema.level_counts == 0)
        self._feature_shifts = is_number * list(map(_compute_shift, self.dataset.feature_values))

    def __reduce__(self) -> tuple[Any, ...]:
        return BinnedTable, (self.inputs,)

    def get_handle(self, bag: Bag, columns: BagColumns) -> booster.Handle:
        """Return the LightGBM dataset with the features of `bag` and its `columns`."""
        if columns.vectors or len(bag.feature_indices) < len(self.dataset.feature_values):
            return self._bin_columns(bag, columns)
        with self._lock:
            self._shared_handle = self._shared_handle or self._bin_columns(bag, columns)
            return self._shared_handle

    def rewrite_member(
        self, member: BoostedTrees, columns: BagColumns
    ) -> tuple[BoostedTrees, list[GeneratedColumn]]:
        """Return `member` with splits on unscaled features, instead of on LightGBM's columns.

        It has only the generated features that a split tests. Their columns are returned too.
        """
        _unscale_thresholds(member.splits, self._list_shifts(columns))
        splits, levels = self.inputs.rewrite_splits(
            member.splits, member.levels, columns.statistics
        )
        generated_offset = len(self.inputs) + len(columns.statistics)
        input_indices, flags = np.divmod(splits["rule"], 1 << FLAG_BITS)
        is_generated = input_indices >= generated_offset
        used_indices, ranks = np.unique(input_indices[is_generated], return_inverse=True)
        feature_indices = len(self.dataset.feature_values) + ranks
        splits["rule"][is_generated] = feature_indices << FLAG_BITS | flags[is_generated]
        used_columns = [columns.generated[i - generated_offset] for i in used_indices]
        features = [column.feature for column in used_columns]
        member = replace(member, splits=splits, levels=levels, generated_features=features)
        return member, used_columns

    def _list_shifts(self, columns: BagColumns) -> IndexArray:
        """Return the power of two by which each LightGBM column is multiplied."""
        unscaled_count = len(self.inputs.words) + len(columns.statistics)
        generated_shifts = [_compute_shift(column.row_values) for column in columns.generated]
        return np.array([*self._feature_shifts, *[0] * unscaled_count, *generated_shifts])

    def _bin_columns(self, bag: Bag, columns: BagColumns) -> booster.Handle:
        """Return a binned LightGBM dataset of the inputs selected for `bag`.

        Unselected inputs are replaced with empty columns to preserve the input indices.
        """
        shifts, vectors = self._list_shifts(columns), columns.vectors
        input_indices = set(self.inputs.select_input_indices(bag, len(vectors)))
        # Boosting would overfit the levels of a sparse category.
        input_indices -= find_sparse_categories(self.dataset, columns.statistics)
        feature_count = len(self.dataset.feature_values)
        sparse_columns = [SparseColumn.from_dense(np.empty(0))] * len(shifts)
        for i in input_indices:
            if feature_count <= i < len(self.inputs):
                sparse_columns[i] = SparseColumn.from_indicator(
                    self.inputs.words[i - feature_count].row_indices
                )
            else:
                is_feature = i < feature_count
                values = self.dataset.feature_values[i] if is_feature else vectors[i - len(shifts)]
                sparse_columns[i] = SparseColumn.from_dense(np.ldexp(values, shifts[i]))
        y = self.objective.compute_labels(self.dataset.targets)
        category_indices = np.flatnonzero(self.dataset.schema.level_counts).tolist()
        return booster.bin_columns(sparse_columns, y, category_indices)


def _compute_shift(values: FloatArray) -> int:
    return FEATURE_EXPONENT - get_exponent(values)


def _unscale_thresholds(splits: NDArray[np.void], input_shifts: IndexArray) -> None:
    """Convert the thresholds of `splits` in place from scaled to original values."""
    shifts = input_shifts[splits["rule"] >> FLAG_BITS]
    indices, thresholds = np.flatnonzero(shifts), splits["test"].view(float)
    with np.errstate(over="ignore"):
        unscaled = np.ldexp(thresholds[indices], -shifts[indices])
        # After an underflow, rounding down keeps each value on its side of the threshold.
        is_rounded_up = np.ldexp(unscaled, shifts[indices]) > thresholds[indices]
    thresholds[indices] = np.where(is_rounded_up, np.nextafter(unscaled, -np.inf), unscaled)
