"""Grow one tree in the calling thread, and in any threads of its pool that are idle."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import AnyArray
from bagging_cli.execution import share_with_idle_threads
from bagging_cli.learners.tree.grower import Grower
from bagging_cli.learners.tree.params import GrowthLimits
from bagging_cli.learners.tree.table import SortedTable

# Heuristics: a task has this many list entries, which take milliseconds to grow, and this fraction
# of the rows. Tasks are seeded separately, so these values affect which of two tied splits is used.
MIN_TASK_ENTRIES, MIN_TASK_FRACTION = 1 << 15, 1 / 256


class GrowerPool:
    """The growers that no thread is using. Reusing their buffers avoids page faults."""

    def __init__(self) -> None:
        self._idle_growers: list[Grower] = []

    def grow_tree(
        self,
        table: SortedTable,
        weights: NDArray[np.uint32],
        column_indices: NDArray[np.uint32],
        limits: GrowthLimits,
        seed: int,
        leaf_indices: NDArray[np.uint32],
    ) -> tuple[NDArray[np.void], AnyArray, NDArray[np.uint32]]:
        """Grow a tree on the rows with positive `weights`, and return its splits, leaves and codes.

        `weights` has shape (row_count,). If `leaf_indices` is not empty, it must be zeros of the
        same shape, and the leaf index of each in-bag row is written to it.
        """
        row_count = int(np.count_nonzero(weights))
        entry_limit = MIN_TASK_ENTRIES / max(table.entries_per_row, 1)
        min_task_rows = int(max(entry_limit, MIN_TASK_FRACTION * row_count, 2))
        max_helper_count = max(row_count // min_task_rows - 1, 0)
        with self._acquire_grower(table) as owner:

            def run_stage(stage: Callable[[Grower], None]) -> None:
                def assist_owner() -> None:
                    with self._acquire_grower(table) as helper:
                        helper.join_tree(owner)
                        stage(helper)

                with share_with_idle_threads(assist_owner, max_helper_count):
                    stage(owner)

            owner.start_tree(weights, column_indices, limits, seed, leaf_indices, min_task_rows)
            run_stage(Grower.run_histogram_tasks)
            owner.allocate_lists()
            run_stage(Grower.build_lists)
            run_stage(Grower.run_exact_tasks)
            return owner.finish_tree()

    @contextmanager
    def _acquire_grower(self, table: SortedTable) -> Iterator[Grower]:
        """Yield a grower for `table`. It becomes idle again unless the block raises."""
        try:
            grower = self._idle_growers.pop()
        except IndexError:
            grower = Grower()
        grower.load_table(table)
        yield grower
        self._idle_growers.append(grower)
