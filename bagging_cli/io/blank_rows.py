"""Remove the rows of blank cells that a spreadsheet leaves at the end of a file."""

from collections.abc import Iterable, Iterator

import numpy as np

from bagging_cli.io.table import LINE_BITS, Batch, Table


def drop_trailing_blank_rows(batches: Iterable[Batch], table: Table) -> Iterator[Batch]:
    """Yield the `batches` of `table` without the blank rows at its end.

    In a delimited format, those at the end of each file are removed too.
    """
    is_per_file, part = table.delimiter is not None, table.part
    if part and not (
        part.ends_file and (is_per_file or part.file_index == len(table.file_names) - 1)
    ):
        yield from batches
        return
    blank_batches: list[Batch] = []
    for batch in batches:
        if not len(batch):  # a pause
            yield batch
            continue
        file_index = batch.lines[0] >> LINE_BITS
        if is_per_file and blank_batches and blank_batches[0].lines[0] >> LINE_BITS != file_index:
            blank_batches = []
        end = len(np.trim_zeros(~batch.find_blank_rows(), "b"))
        if end:
            yield from blank_batches
            yield batch if end == len(batch) else batch.take(np.arange(end))
            blank_batches = []
        if end < len(batch):
            blank_batches.append(batch.take(np.arange(end, len(batch))))
