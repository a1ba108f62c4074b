"""Convert typed Arrow values to the numbers and the text of an equivalent CSV file."""

import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types
lazy import pandas as pd

from bagging_cli.arrays import BoolArray
from bagging_cli.io.arrow import Strings, from_numpy, match_pattern, to_numpy, to_string_array

UNITS_PER_DAY = frozendict(s=86_400, ms=86_400e3, us=86_400e6, ns=86_400e9)
EMPTY_SCALAR, NAN_SCALAR = to_string_array([""])[0], from_numpy(np.array([np.nan]))[0]
# Arrow prints an exponent from 1e10, and for small decimals. CSV writers do from 1e16.
FLOAT_EXPONENT_PATTERN, DECIMAL_EXPONENT_PATTERN = r".*e\+1[0-5]", ".*E.*"
# Arrow formats the dates within this many days of 1970, which are the years -32767 to 32767.
MAX_FORMATTED_DAYS = 11_000_000
PERIOD_EXTENSION = "pandas.period"


def to_numbers(array: Any) -> Any:
    """Convert `array` to float64, with NaN for nulls. Durations are converted to days."""
    array = decode_array(array)
    if types.is_duration(array.type):
        unit_counts = to_numpy(to_numbers(array.view(pa.int64())))
        return from_numpy(unit_counts / UNITS_PER_DAY[array.type.unit])
    if types.is_decimal(array.type) or array.type in (pa.float16(), pa.float32()):
        array = array.cast(pa.string())  # gives the float64 nearest to the digits, as CSV does
    array = array.cast(pa.float64(), safe=False)
    return pc.coalesce(array, NAN_SCALAR) if array.null_count else array


def to_text(array: Any, field: Any) -> Strings:
    """Convert `array` of `field` to strings, with "" for nulls and ISO 8601 for timestamps."""
    # Concatenation copies a slice, which would otherwise share the buffer of its parent array.
    array = pa.concat_arrays([decode_array(array)])
    if types.is_duration(array.type):
        array = to_numbers(array)
    if frequency := get_period_frequency(field):
        cells = _map_distinct_values(array, lambda n: str(pd.Period(ordinal=n, freq=frequency)))
    elif types.is_floating(array.type):
        cells = pc.if_else(pc.is_nan(array), pa.nulls(len(array), array.type), array)
        cells = _expand_exponents(cells.cast(pa.string()), FLOAT_EXPONENT_PATTERN, b"+")
    elif types.is_decimal(array.type):
        cells = _expand_exponents(array.cast(pa.string()), DECIMAL_EXPONENT_PATTERN, b"E")
    elif types.is_timestamp(array.type) or array.type == pa.date32():
        cells = _format_dates(array)
    elif types.is_time(array.type):
        cells = _format_times(array)
    elif array.type == pa.binary(16):
        cells = _map_distinct_values(array, lambda value: str(uuid.UUID(bytes=value)))
    else:
        cells = array.cast(pa.string())
    return fill_nulls(cells)


def fill_nulls(cells: Strings) -> Strings:
    return pc.coalesce(cells, EMPTY_SCALAR) if cells.null_count else cells


def find_blank_values(array: Any) -> BoolArray:
    """Return the mask of the nulls, NaNs and strings of only whitespace in `array`."""
    array = decode_array(array)
    is_blank = to_numpy(array.is_null(nan_is_null=array.type in (pa.float32(), pa.float64())))
    if array.type in (pa.string(), pa.large_string()):
        return is_blank | match_pattern(fill_nulls(array), r"\s*")
    return is_blank


def get_period_frequency(field: Any) -> str | None:
    """Return the frequency of `field` if it holds pandas periods, and None otherwise.

    Until pandas registers its extension types, Arrow leaves them in the field's metadata.
    """
    if getattr(field.type, "extension_name", None) == PERIOD_EXTENSION:
        return str(field.type.freq)
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") != PERIOD_EXTENSION.encode():
        return None
    match = re.search(rb'"freq": *"([\w-]+)"', metadata.get(b"ARROW:extension:metadata", b""))
    return match[1].decode() if match else None


def decode_array(array: Any) -> Any:
    """Return the values of `array` without its extension type and dictionary encoding."""
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    return array.dictionary_decode() if types.is_dictionary(array.type) else array


def get_value_type(dtype: Any) -> Any:
    """Return the result type of `decode_array` for an array of type `dtype`."""
    dtype = getattr(dtype, "storage_type", dtype)
    return dtype.value_type if types.is_dictionary(dtype) else dtype


def _map_distinct_values(array: Any, format_value: Callable[[Any], str]) -> Strings:
    """Return `format_value` of each non-null value of `array`, calling it once for each."""
    encoded_array = array.dictionary_encode()
    cells = to_string_array(list(map(format_value, encoded_array.dictionary.to_pylist())))
    return cells.take(encoded_array.indices)


def _replace_cells(
    cells: Strings, is_replaced: BoolArray, values: Any, format_value: Callable[[Any], str]
) -> Strings:
    """Return `cells` with `format_value` of the element of `values` where `is_replaced`."""
    if not is_replaced.any():
        return cells
    mask = from_numpy(is_replaced)
    return pc.replace_with_mask(
        cells, mask, _map_distinct_values(values.filter(mask), format_value)
    )


def _expand_exponents(cells: Strings, pattern: str, marker: bytes) -> Strings:
    """Rewrite the numbers that match `pattern`, and thus contain `marker`, without an exponent."""
    if marker not in bytes(cells.buffers()[2] or b""):
        return cells
    is_match = match_pattern(fill_nulls(cells), pattern)
    return _replace_cells(cells, is_match, cells, lambda cell: f"{Decimal(cell):f}")


def _view_integers(array: Any) -> Any:
    """Return the stored integers of the temporal `array`, as an Arrow array with 0 for nulls."""
    integers = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
    return pc.coalesce(integers, from_numpy(np.zeros(1, np.int32))[0])


def _format_dates(array: Any) -> Strings:
    """Format dates or timestamps. The extreme integers are the infinities of DuckDB."""
    is_date = array.type == pa.date32()
    integers, unit = _view_integers(array), "D" if is_date else array.type.unit
    max_integer = 2 ** (array.type.bit_width - 1) - 1
    limit = min(MAX_FORMATTED_DAYS * int(UNITS_PER_DAY.get(unit, 1)), max_integer - 1)
    is_extreme = (to_numpy(integers) > limit) | (to_numpy(integers) < -limit)

    def format_extreme(integer: int) -> str:
        if abs(integer) >= max_integer:
            return "infinity" if integer > 0 else "-infinity"
        return str(np.array(integer).astype(f"datetime64[{unit}]")).replace("T", " ")

    if is_extreme.any():
        array = pc.if_else(from_numpy(is_extreme), pa.nulls(len(array), array.type), array)
    with suppress(pa.ArrowInvalid):  # timestamps without fractional seconds parse fastest
        array = array if is_date else array.cast(pa.timestamp("s", array.type.tz))
    return _replace_cells(array.cast(pa.string()), is_extreme, integers, format_extreme)


def _format_times(array: Any) -> Strings:
    """Format times of day, including the end of the day, which Arrow does not allow."""
    integers = _view_integers(array)
    is_day_end = to_numpy(integers) == UNITS_PER_DAY[array.type.unit]
    with suppress(pa.ArrowInvalid):
        array = array.cast(pa.time32("s"))
    return _replace_cells(array.cast(pa.string()), is_day_end, integers, lambda _: "24:00:00")
