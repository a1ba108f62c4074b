"""Estimate the memory of training from the options and the first rows of the table."""

import numpy as np

from bagging_cli.dataset.roles import Roles
from bagging_cli.io.arrow import get_string_buffers
from bagging_cli.io.table import Table
from bagging_cli.options import FitOptions

CELL_BYTES = 40  # measured: 13 to 30 bytes with one job, and up to 10 for a further job
# Every number and date is shorter than SHORT_CELL_LENGTH bytes, so only text counts beyond it.
SHORT_CELL_LENGTH, TEXT_BYTES_PER_CELL = 40, 8
HEAD_CELL_COUNT = 20_000  # the cells in which the length of text is measured
# A fully grown regression tree has a split and a leaf, of 24 bytes together, for each distinct row
# of its bag. A bag has 0.63 distinct rows per draw, and saving a bundle holds 3 copies.
TREE_ROW_BYTES = 45
CLASS_LEAF_FRACTION = 1 / 3  # a tree of two random classes has this many leaves per distinct row
AUTO_MEMBER_COUNT = 100  # a heuristic: a typical result of `bags='auto'`
TREES_PER_MEMBER = frozendict(tree=1, forest=16)  # other members hardly grow with their bag
SIZE_LIMIT_PARAMS = ("max_depth", "max_leaf_nodes", "min_samples_leaf")


def estimate_row_cell_count(table: Table, options: FitOptions) -> int:
    """Return the number of cells that training reads in a row. Long text counts as several."""
    column_indices = Roles.from_options(
        table.header, options.columns, options.sampling
    ).used_indices
    max_row_count, row_count, excess_bytes = HEAD_CELL_COUNT // len(column_indices) + 1, 0, 0
    text_indices = [index for index in column_indices if index not in table.numeric_indices]
    for batch in table.iter_batches(text_indices):
        for cells in batch.read_columns(text_indices, max_row_count - row_count):
            cell_lengths = np.diff(get_string_buffers(cells)[0])
            excess_bytes += int((cell_lengths - SHORT_CELL_LENGTH).clip(0).sum())
        if (row_count := min(row_count + len(batch), max_row_count)) == max_row_count:
            break
    return len(column_indices) + excess_bytes // (TEXT_BYTES_PER_CELL * max(row_count, 1))


def estimate_row_bytes(row_cell_count: int, options: FitOptions, has_classes: bool) -> int:
    """Return the bytes that each row of a bag adds to the dataset and to the fitted members."""
    learner_options, bag_count = options.learner_options, options.sampling.bags
    tree_count = TREES_PER_MEMBER.get(learner_options.learner, 0)
    tree_count *= AUTO_MEMBER_COUNT if bag_count == "auto" else bag_count
    if any(name in learner_options.params for name in SIZE_LIMIT_PARAMS):
        tree_count = 0
    tree_bytes = TREE_ROW_BYTES * (CLASS_LEAF_FRACTION if has_classes else 1)
    return round(CELL_BYTES * row_cell_count + tree_count * tree_bytes)
