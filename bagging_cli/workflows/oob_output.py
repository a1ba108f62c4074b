"""Write a copy of the training table with each row's held-out prediction appended."""

from typing import NamedTuple

import numpy as np

from bagging_cli.arrays import IndexArray
from bagging_cli.dataset.schema import Schema
from bagging_cli.ensemble.held_out import HeldOutPredictions
from bagging_cli.io.table import Destination, OutputColumns, Table
from bagging_cli.workflows.predict import make_prediction_field, make_proba_fields, to_output_column


class OobOutput(NamedTuple):
    """Writes held-out predictions to `destination`, with class probabilities if `include_proba`."""

    destination: Destination
    include_proba: bool = False

    def write_predictions(
        self, table: Table, schema: Schema, row_indices: IndexArray, oob_result: HeldOutPredictions
    ) -> None:
        """Write every row of `table`, with the predictions in `oob_result` appended.

        `row_indices` contains the indices in `table` of the scored rows, in ascending order.
        Missing values are written for unscored rows.
        """
        fields = [make_prediction_field("prediction", schema.target)]
        if self.include_proba:
            fields += make_proba_fields(schema.target)
        oob_values = np.vstack([oob_result.y_pred, oob_result.probabilities.T])[: len(fields)]
        layout = OutputColumns(trailing_fields=fields, decimal_separator=schema.decimal_separator)
        sink, row_offset = self.destination(table, layout), 0
        for batch in table.iter_batches():
            row_range = [row_offset, row_offset + len(batch)]
            batch_slice = slice(*np.searchsorted(row_indices, row_range))
            field_values = np.full((len(fields), len(batch)), np.nan)
            field_values[:, row_indices[batch_slice] - row_offset] = oob_values[:, batch_slice]
            columns = [to_output_column(field_values[0], schema.target), *field_values[1:]]
            sink.write([sink.encode_rows(sink.copy_cells(batch), np.arange(len(batch)), columns)])
            row_offset += len(batch)
