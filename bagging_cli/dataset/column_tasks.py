"""Process the columns of a table in blocks, on threads if the blocks are large enough."""

import logging
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from itertools import batched

import numpy as np

from bagging_cli import errors
from bagging_cli.arrays import BoolArray, IndexArray
from bagging_cli.execution import map_in_threads

BLOCK_CELL_COUNT = 1 << 18  # amortizes the calls on a block, whose arrays still fit in a cache
MIN_PARALLEL_ROW_COUNT = 15_000  # a heuristic: on shorter columns, threads contend for the GIL

_deferred_records: ContextVar[list[logging.LogRecord]] = ContextVar("deferred_records")


def _filter_record(record: logging.LogRecord) -> bool:
    """Return whether to log `record` now. In a task of `map_blocks`, it is deferred instead."""
    if (records := _deferred_records.get(None)) is not None:
        records.append(record)
    return records is None


errors.log.addFilter(_filter_record)


def count_by_column(mask: BoolArray) -> IndexArray:
    """Count the true elements of `mask`, of shape (column_count, row_count), for each column.

    This is several times faster than `np.count_nonzero` with an axis.
    """
    return np.bitwise_count(np.packbits(mask, axis=1)).sum(axis=1, dtype=np.int64)


def split_blocks[Item](
    items: Sequence[Item], row_count: int, cell_count: int | None = None
) -> list[Sequence[Item]]:
    """Split `items`, one for each column of `row_count` rows, into blocks of `cell_count` cells.

    `cell_count` defaults to BLOCK_CELL_COUNT.
    """
    column_count = (cell_count or BLOCK_CELL_COUNT) // max(row_count, 1)
    return list(batched(items, max(column_count, 1), strict=False))


def map_blocks[Item, Result](
    function: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item], row_count: int
) -> list[Result]:
    """Apply `function` to each block of `split_blocks` in parallel, and concatenate the results.

    The warnings of `report_anomaly` and the first exception are those of a sequential run.
    """
    if len(blocks := split_blocks(items, row_count)) < 2:
        return function(items) if items else []

    def run_task(block_index: int) -> list[Result]:
        with _deferred_records.set(records_by_block[block_index]):
            return function(blocks[block_index])

    records_by_block: list[list[logging.LogRecord]] = [[] for _ in blocks]
    block_results, results = map_in_threads(run_task, range(len(blocks))), []
    for records in records_by_block:
        try:
            results += next(block_results)
        finally:
            for record in records:
                errors.log.handle(record)
    return results


def map_columns[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], row_count: int
) -> list[Result]:
    """Return `function(item)` for each of `items`, with the guarantees of `map_blocks`."""
    map_block = partial(_map_items, function)
    is_parallel = row_count >= MIN_PARALLEL_ROW_COUNT
    return map_blocks(map_block, items, row_count) if is_parallel else map_block(items)


def _map_items[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    return list(map(function, items))
