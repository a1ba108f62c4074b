import numpy as np
from numpy.typing import NDArray

def update_hashes(
    hashes: NDArray[np.uint64], values: NDArray[np.float64], step: float, rounded_bits: int
) -> None: ...
