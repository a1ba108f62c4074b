import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import FloatArray

def count_lower_keys(keys: FloatArray, values: FloatArray) -> NDArray[np.uint32]: ...
