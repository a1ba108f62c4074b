import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import FloatArray
from bagging_cli.learners.shap_request import ShapRequest

def add_tree_shap_values(
    splits: NDArray[np.void],
    level_codes: NDArray[np.uint32],
    leaves: FloatArray,
    tree_starts: NDArray[np.uint32],
    pair_weights: FloatArray,
    request: ShapRequest,
) -> None: ...
