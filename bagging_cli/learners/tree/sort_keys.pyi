import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import FloatArray, IndexArray

def describe_columns(
    values: FloatArray,
    vector_indices: IndexArray,
    level_counts: IndexArray,
    majority_values: FloatArray,
    headers: NDArray[np.void],
) -> int: ...
def write_keys(
    values: FloatArray,
    headers: NDArray[np.void],
    index_bits: int,
    keys: NDArray[np.uint64],
    entries: NDArray[np.uint32],
) -> None: ...
def write_entries(
    values: FloatArray,
    headers: NDArray[np.void],
    index_bits: int,
    tag_count: int,
    keys: NDArray[np.uint64],
    entries: NDArray[np.uint32],
) -> None: ...
