"""Read the columns of the sampling design: weights, strata and groups."""

import numpy as np
import pyarrow.compute as pc

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.columns.encoder import FileHints, RawColumn
from bagging_cli.dataset.columns.number import read_training_numbers
from bagging_cli.dataset.dataset import Design
from bagging_cli.dataset.labels import LabelIndex
from bagging_cli.dataset.raw_columns import RawTable
from bagging_cli.errors import BaggingError, quote_text
from bagging_cli.io.arrow import to_numpy, to_string_array
from bagging_cli.io.header import Header
from bagging_cli.options import SamplingOptions

NON_FEATURE_OPTIONS = ("weight", "group")  # the columns that these name are never features


def find_design_columns(header: Header, sampling: SamplingOptions) -> dict[str, int]:
    """Return the index in `header` of each column in `sampling`, keyed by option name."""
    named_columns = sampling.design_columns.items()
    return {option: header.require_column(name, f"`{option}`") for option, name in named_columns}


def is_label_column(column_index: int, design_indices: dict[str, int]) -> bool:
    """Return whether the column at `column_index` defines strata or groups.

    The cells of such a column are compared as text.
    """
    return any(i == column_index and option != "weight" for option, i in design_indices.items())


def index_labels(table: RawTable, design_indices: dict[str, int]) -> dict[str, LabelIndex]:
    """Return the index of each column of strata or groups in `table`, keyed by sampling option."""
    columns = {option: table.columns[i] for option, i in design_indices.items()}
    return {
        option: LabelIndex.from_values(column.text.values, column.options)
        for option, column in columns.items()
        if option != "weight"
    }


def read_design(
    table: RawTable,
    design_indices: dict[str, int],
    label_indexes: dict[str, LabelIndex] | None = None,
) -> Design:
    """Parse the columns of `table` at `design_indices`, which is keyed by sampling option.

    `label_indexes` is required if `table` is only a part of the rows.
    """
    columns = {option: table.columns[i] for option, i in design_indices.items()}
    weights = _read_weights(columns["weight"], table.get_hints()) if "weight" in columns else None
    if "group" in columns:
        _require_groups(columns["group"])
    label_indexes = label_indexes or index_labels(table, design_indices)
    codes = {
        option: index.find_codes(columns[option].text) for option, index in label_indexes.items()
    }
    return Design(weights, codes.get("stratify", codes.get("balance")), codes.get("group"))


def collapse_groups(design: Design, options: SamplingOptions) -> tuple[Design, IndexArray]:
    """Return `design` with one row per group, and the index of each row's group in the result."""
    assert design.group_ids is not None
    _, first_rows, group_indices = np.unique(
        design.group_ids, return_index=True, return_inverse=True
    )
    require_equal_designs(design, design[first_rows[group_indices]], options)
    return design[first_rows], group_indices


def require_equal_designs(design: Design, other: Design, options: SamplingOptions) -> None:
    """Raise BaggingError if two designs, whose rows have the same groups, differ in a column."""
    for option, column_name in options.design_columns.items():
        field_name = {"weight": "weights", "group": "group_ids"}.get(option, "strata")
        values = getattr(design, field_name)
        if values is not None and (values != getattr(other, field_name)).any():
            raise BaggingError(
                f"with `group`, `{option}` requires a column that is constant within each group, "
                f"but {quote_text(column_name)} is not. Omit one of the two options."
            )


def _read_weights(column: RawColumn, hints: FileHints) -> FloatArray:
    """Parse `column` as weights, and raise BaggingError unless all are finite and non-negative."""
    weights, _ = read_training_numbers(column, hints)
    if (is_invalid := ~((weights >= 0) & (weights < np.inf))).any():
        row_index = int(is_invalid.argmax())
        if column.is_text:
            cell = column.text.get_cell(row_index)
        else:
            cell = "" if np.isnan(weights[row_index]) else f"{weights[row_index]:g}"
        location = column.origin.describe_cell(column.name, row_index, cell)
        raise BaggingError(f"{location}. Each `weight` must be a number, 0 or more.")
    return weights


def _require_groups(column: RawColumn) -> None:
    """Raise BaggingError if any cell of the group `column` is blank."""
    blank_values = to_string_array(["", *column.options.na])
    if (is_blank := to_numpy(pc.is_in(column.text.values, blank_values))).any():
        row_index, _ = column.text.find_first_cell(is_blank)
        location = column.origin.describe_cell(column.name, row_index, "")
        raise BaggingError(f"{location}. Each row needs a `group`.")
