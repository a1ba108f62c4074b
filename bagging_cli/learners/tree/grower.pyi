import numpy as np
from numpy.typing import NDArray

from bagging_cli.learners.tree.params import GrowthLimits
from bagging_cli.learners.tree.table import SortedTable

class Grower:
    def __init__(self, table: SortedTable) -> None: ...
    def grow_tree(
        self,
        draw_counts: NDArray[np.uint32],
        column_indices: list[int],
        limits: GrowthLimits,
        seed: int,
        leaf_indices: NDArray[np.uint32],
    ) -> tuple[bytes, bytes, bytes]: ...
