"""Check that memory is available before LightGBM allocates it.

LightGBM's aligned allocator does not report a failure, so the process would crash instead.
"""

import mmap
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from bagging_cli.allocator import HEADROOM_BYTES
from bagging_cli.errors import BaggingError

# LightGBM keeps one histogram per leaf up to this size, and recomputes those that it evicts.
HISTOGRAM_POOL_MEGABYTES = 256
# Upper bounds on LightGBM's allocations, in bytes.
BIN_BYTES = 16  # a gradient sum and a Hessian sum
FEATURE_BYTES = 128  # the descriptor of one feature in one histogram
LEAF_BYTES = 512  # a split candidate and a tree node
CELL_BYTES = 8  # a nonzero cell: its bin, its index, and their row-wise copies
OUTPUT_BYTES = 64  # the score, gradient, Hessian and indices of one row, for one tree per round
SCRATCH_HISTOGRAM_COUNT = 4  # the buffers in which histograms are built

_lock = threading.Lock()
_reservations: list[int] = []


class DatasetShape(NamedTuple):
    """The sizes of a LightGBM dataset that determine its memory use."""

    row_count: int
    feature_count: int
    cells_per_row: float  # the nonzero ones
    bin_count: int = 0  # the sum over all features

    @property
    def dataset_bytes(self) -> int:
        return int(self.row_count * (CELL_BYTES * self.cells_per_row + OUTPUT_BYTES))

    def estimate_booster_bytes(self, params: dict[str, Any]) -> int:
        """Return an upper bound on the memory that creating a booster with `params` allocates."""
        leaf_count, bin_bytes = params["num_leaves"], BIN_BYTES * max(self.bin_count, 1)
        pool_size = min(max((HISTOGRAM_POOL_MEGABYTES << 20) // bin_bytes, 2), leaf_count)
        histogram_bytes = bin_bytes + FEATURE_BYTES * self.feature_count
        return (
            (pool_size + SCRATCH_HISTOGRAM_COUNT) * histogram_bytes
            + LEAF_BYTES * leaf_count
            + OUTPUT_BYTES * self.row_count * params.get("num_class", 1)
            + self.dataset_bytes
        )


@contextmanager
def reserve_memory(byte_count: int) -> Iterator[None]:
    """Raise BaggingError unless `byte_count` is available beside other threads' reservations."""
    with _lock:
        required_bytes = HEADROOM_BYTES + byte_count + sum(_reservations)
        try:
            mmap.mmap(-1, required_bytes, access=mmap.ACCESS_COPY).close()
        except OSError:
            raise BaggingError(
                f"not enough memory: boosting needs {required_bytes >> 20:,} MiB more. Use fewer "
                "`jobs` or columns, or `learner='tree'`."
            ) from None
        _reservations.append(byte_count)
    try:
        yield
    finally:
        with _lock:
            _reservations.remove(byte_count)
