import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import FloatArray

def sum_chunks(
    terms: FloatArray | None,
    unit_ids: NDArray[np.int32],
    bucket_ids: NDArray[np.int32],
    chunk_size: int,
    chunk_sums: FloatArray,
) -> None: ...
def average_ranks(
    values: FloatArray,
    weights: FloatArray | None,
    unit_ids: NDArray[np.int32],
    bucket_ids: NDArray[np.int32],
    draw_counts: FloatArray,
    chunk_size: int,
    weight_table: FloatArray,
    value_table: FloatArray | None,
    rank_starts: FloatArray,
    rank_ends: FloatArray,
    means: FloatArray,
) -> None: ...
