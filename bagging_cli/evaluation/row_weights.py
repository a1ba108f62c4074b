"""Read the weights of the rows on which a saved model is scored."""

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.design import read_design
from bagging_cli.dataset.raw_columns import read_raw_table
from bagging_cli.ensemble.weights import normalize_weights
from bagging_cli.io.table import Table


def read_row_weights(table: Table, column_name: str, line_ids: IndexArray) -> FloatArray:
    """Return the normalized weights in `column_name` of the rows whose lines are `line_ids`.

    The column is read in a separate pass, so that its number format is inferred as in training.
    """
    column_index = table.header.require_column(column_name, "`weight`")
    raw_table = read_raw_table(table, [column_index], lambda *_: False)
    raw_table.filter_rows(np.isin(raw_table.origin.lines, line_ids))
    weights = read_design(raw_table, {"weight": column_index}).weights
    return normalize_weights(weights, len(line_ids))
