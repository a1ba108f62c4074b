import numpy as np
from numpy.typing import ArrayLike, NDArray

from bagging_cli.arrays import FloatArray, IndexArray

def find_leaves(
    splits: NDArray[np.void],
    level_codes: NDArray[np.uint32],
    feature_values: FloatArray,
    row_indices: IndexArray,
) -> NDArray[np.uint32]: ...
def add_leaf_probabilities(
    leaf_offsets: NDArray[np.uint32],
    class_codes: NDArray[np.uint16],
    probabilities: FloatArray,
    leaf_indices: NDArray[np.uint32],
    weight: float,
    class_sums: FloatArray,
) -> None: ...
def sum_leaves(
    splits: NDArray[np.void],
    level_codes: NDArray[np.uint32],
    leaves: FloatArray,
    tree_starts: NDArray[np.uint32],
    feature_values: FloatArray,
    row_indices: IndexArray,
    output_sums: FloatArray,
) -> None: ...
def route_missing_like(
    splits: NDArray[np.void], level_codes: NDArray[np.uint32], values: FloatArray
) -> None: ...
def is_valid_tree(
    splits: NDArray[np.void],
    code_count: int,
    level_counts: IndexArray,
    tree_starts: ArrayLike = (0,),
) -> bool: ...
