import numpy as np
from numpy.typing import NDArray

def majority(
    ballots: NDArray[np.float64], preference: NDArray[np.int32]
) -> NDArray[np.float64]: ...
