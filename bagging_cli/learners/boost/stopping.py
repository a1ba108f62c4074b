"""Select the validation rows for early stopping of a boosted member."""

import numpy as np

from bagging_cli.arrays import IndexArray
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.learners.base import Bag
from bagging_cli.sampling import assign_folds, draw_subset

MIN_OOB_ROW_COUNT = 120  # Stopping a booster on fewer rows biases their score by over 2%.
# A heuristic: out-of-bag validation requires this many rows per in-bag row, up to the second count.
MIN_OOB_RATIO, SUFFICIENT_OOB_ROW_COUNT = 1 / 8, 2000
# A heuristic: the maximum fraction of the draws whose class has no out-of-bag row.
MAX_NO_OOB_FRACTION = 1 / 8
# A heuristic that bounds the cost per round: a third of the in-bag row count, clipped to this.
VALIDATION_SIZE_RANGE = (2000, 50_000)
HOLDOUT_FOLD_COUNT = 4  # A heuristic: the fallback holds out a quarter of the bag.


def split_validation_rows(
    dataset: Dataset, bag: Bag, min_oob_row_count: int = MIN_OOB_ROW_COUNT
) -> tuple[IndexArray, IndexArray]:
    """Return the training and validation row indices for `bag`.

    Validation uses out-of-bag rows. If their count is insufficient, or if they omit a class that is
    frequent in `bag` (such as the minority class of a balanced bag), one stratified fold of `bag`
    is the validation set instead.
    """
    bag_indices, oob_indices = np.flatnonzero(bag.draw_counts), _find_oob_rows(dataset, bag)
    strata = dataset.targets if dataset.schema.target.is_classification else np.zeros(len(dataset))
    lacks_oob_class = ~np.isin(strata, strata[oob_indices])
    no_oob_fraction = bag.draw_counts[lacks_oob_class].sum() / bag.draw_counts.sum()
    required_count = np.clip(
        MIN_OOB_RATIO * len(bag_indices), min_oob_row_count, SUFFICIENT_OOB_ROW_COUNT
    )
    if len(oob_indices) >= required_count and no_oob_fraction <= MAX_NO_OOB_FRACTION:
        max_row_count = int(np.clip(len(bag_indices) // 3, *VALIDATION_SIZE_RANGE))
        return bag_indices, oob_indices[draw_subset(bag.seed, len(oob_indices), max_row_count)]

    all_group_ids = dataset.design.split_group_ids
    group_ids = bag_indices if all_group_ids is None else all_group_ids[bag_indices]
    fold_count = min(HOLDOUT_FOLD_COUNT, len(np.unique(group_ids)))
    if fold_count == 1:
        return bag_indices, bag_indices
    fold_ids = assign_folds(bag.seed, fold_count, len(bag_indices), strata[bag_indices], group_ids)
    return bag_indices[fold_ids != fold_count - 1], bag_indices[fold_ids == fold_count - 1]


def _find_oob_rows(dataset: Dataset, bag: Bag) -> IndexArray:
    """Return the indices of the out-of-bag rows that were eligible for sampling into `bag`.

    A row is excluded if `bag` contains a duplicate of it or another row of its group.
    """
    design, is_out_of_bag = dataset.design, bag.draw_counts == 0
    if design.split_group_ids is not None:
        is_out_of_bag = ~np.isin(design.split_group_ids, design.split_group_ids[~is_out_of_bag])
    if bag.allowed_row_indices is not None:
        is_out_of_bag &= np.bincount(bag.allowed_row_indices, minlength=len(dataset)) > 0
    if design.weights is not None:
        is_out_of_bag &= design.weights > 0
    return np.flatnonzero(is_out_of_bag)
