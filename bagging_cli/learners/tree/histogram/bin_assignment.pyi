import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import FloatArray

def assign_bins(
    values: FloatArray,
    headers: NDArray[np.void],
    entries: NDArray[np.uint32],
    index_bits: int,
    bins: NDArray[np.uint8],
    example_rows: NDArray[np.int32],
    bin_counts: NDArray[np.uint32],
) -> None: ...
