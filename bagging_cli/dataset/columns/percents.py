"""Infer the scale of a numeric column, to distinguish percentages from fractions."""

from typing import Literal

import numpy as np
import pyarrow.compute as pc

from bagging_cli.arrays import BoolArray, FloatArray
from bagging_cli.dataset.columns.cells import TextCells
from bagging_cli.errors import BaggingError
from bagging_cli.io.arrow import to_numpy
from bagging_cli.io.table import Origin

# The scale of the training values determines which other formats are accepted in new data.
# "percent", "fraction": spreadsheets convert between 45% and 0.45 when the cell format changes.
# "small": without a % sign, the values can be either percentages or fractions.
# "thousands": all values are integers, so 8.400 is unlikely to mean 8.4.
# "flag": the values are 0 and 1, which new data may write as boolean words.
type Scale = Literal["percent", "fraction", "small", "thousands", "flag"] | None

MAX_SMALL_MAGNITUDE = 3  # a heuristic: few fractions exceed 300%, and few percentages are below 3
SCALE_SAMPLE_SIZE = 1000  # bounds the values that `infer_scales` examines


def is_percent(text_cells: TextCells) -> BoolArray:
    return to_numpy(pc.match_substring(text_cells.values, "%"))


def infer_scales(values: FloatArray) -> list[Scale]:
    """Infer the scale of each row of `values`, which were written without a % sign."""
    minima, maxima = (extreme.reduce(values, axis=1, initial=0) for extreme in (np.fmin, np.fmax))
    magnitudes = np.abs(values[:, :: 1 + values.shape[1] // SCALE_SAMPLE_SIZE])
    has_fractions = (magnitudes > np.floor(magnitudes)).any(axis=1)
    is_within_unit = (minima >= -1) & (maxima <= 1)
    flags = values[can_be_flag := is_within_unit & ~has_fractions]  # the sample does not settle it
    has_fractions[can_be_flag] = (flags > np.floor(flags)).any(axis=1)
    is_small = (magnitudes <= MAX_SMALL_MAGNITUDE).sum(1) > (magnitudes > MAX_SMALL_MAGNITUDE).sum(
        1
    )
    masks: dict[Scale, BoolArray] = {
        "fraction": has_fractions & is_within_unit,
        "small": has_fractions & is_small,
        "flag": ~has_fractions & is_within_unit & (minima == 0),
        "thousands": ~has_fractions & (maxima >= 1000),
        None: np.ones(len(values), bool),
    }
    scales = list(masks)  # the first one that applies is selected
    return [scales[i] for i in np.argmax(list(masks.values()), axis=0).tolist()]


def can_be_fractions(values: FloatArray) -> bool:
    return infer_scales(values[None])[0] in ("fraction", "small")


def validate_scale(
    column_name: str, scale: Scale, text: TextCells, values: FloatArray, origin: Origin
) -> None:
    """Raise BaggingError if the percent signs in `text` are inconsistent with `scale`.

    `values` has shape (row_count,) and contains the unscaled numbers, such as 45 for "45%".
    """
    if scale == "percent":
        row_indices = np.flatnonzero(~is_percent(text)[text.codes] & (np.abs(values) > 0))
        if can_be_fractions(values[row_indices]):
            row_index = int(row_indices[0])
            location = origin.describe_cell(column_name, row_index, text.get_cell(row_index))
            remedy = "Write a fraction such as 0.45 as 45%, and every percentage with %."
            raise BaggingError(f"{location}, a column of percentages. {remedy}")
    elif scale == "small" and (has_percent := is_percent(text)).any():
        location = origin.describe_cell(column_name, *text.find_first_cell(has_percent))
        remedy = "Use the training format, so that 2% is either 2 or 0.02."
        raise BaggingError(f"{location}, where training had small numbers with no % sign. {remedy}")
