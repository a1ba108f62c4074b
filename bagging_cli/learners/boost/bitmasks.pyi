import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import FloatArray, IndexArray

def plan_splits(
    splits: NDArray[np.void],
    tree_starts: NDArray[np.uint32],
    inputs: NDArray[np.void],
    input_indices: IndexArray,
    threshold_indices: IndexArray,
    split_plans: NDArray[np.void],
) -> None: ...
def sum_masked_leaves(
    splits: NDArray[np.void],
    level_codes: NDArray[np.uint32],
    leaves: FloatArray,
    tree_starts: NDArray[np.uint32],
    inputs: NDArray[np.void],
    thresholds: FloatArray,
    split_plans: NDArray[np.void],
    input_mask_count: int,
    max_leaf_count: int,
    feature_values: FloatArray,
    row_indices: IndexArray,
    output_sums: FloatArray,
) -> None: ...
