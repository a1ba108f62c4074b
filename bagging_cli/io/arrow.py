"""Convert Arrow arrays to and from NumPy arrays and Python strings.

Unlike the conversion functions of pyarrow, the functions in this module do not import pandas, which
would increase the startup time.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bagging_cli.arrays import AnyArray, BoolArray, IndexArray

type Strings = Any  # a pyarrow.StringArray; pyarrow has no type stubs
type ByteArray = NDArray[np.uint8]
type OffsetArray = NDArray[np.int32]


def to_numpy(array: Any) -> AnyArray:
    """Return a read-only view of `array`, which must be numeric or boolean and have no nulls."""
    if array.type == pa.bool_():
        return to_numpy(array.cast(pa.uint8())).view(bool)
    return np.from_dlpack(array)


def from_numpy(array: AnyArray, is_null: BoolArray | None = None) -> Any:
    """Convert the 1-D `array` to an Arrow array. `is_null` applies to numeric arrays only."""
    if array.dtype == bool:
        bitmap = pa.py_buffer(np.packbits(array, bitorder="little"))
        return pa.Array.from_buffers(pa.bool_(), len(array), [None, bitmap])
    bitmap = from_numpy(~is_null).buffers()[1] if is_null is not None and is_null.any() else None
    buffer = pa.py_buffer(np.ascontiguousarray(array))
    return pa.Array.from_buffers(pa.from_numpy_dtype(array.dtype), len(array), [bitmap, buffer])


def to_string_array(texts: Sequence[str]) -> Strings:
    """Convert `texts` to an Arrow string array, replacing lone surrogates with "?"."""
    utf8_texts = [text.encode(errors="replace") for text in texts]
    offsets = np.cumsum([0, *map(len, utf8_texts)], dtype=np.int32)
    return from_string_buffers(offsets, b"".join(utf8_texts))


def from_string_buffers(offsets: OffsetArray, utf8_bytes: ByteArray | bytes) -> Strings:
    """Create an Arrow string array from `offsets` and `utf8_bytes` without copying the buffers.

    `offsets` has shape (cell_count + 1,).
    """
    return pa.StringArray.from_buffers(len(offsets) - 1, *map(pa.py_buffer, (offsets, utf8_bytes)))


def get_string_buffers(cells: Strings) -> tuple[AnyArray, ByteArray]:
    """Return the offsets, of shape (cell_count + 1,), and the bytes of `cells`.

    If `cells` is a slice, the bytes of the other cells in its buffer are excluded.
    """
    _, offset_buffer, text_buffer = cells.buffers()
    dtype = np.dtype(np.int64 if cells.type == pa.large_string() else np.int32)
    offsets = np.frombuffer(offset_buffer, dtype, len(cells) + 1, dtype.itemsize * cells.offset)
    cell_bytes = np.frombuffer(text_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    return offsets - offsets[0] if offsets[0] else offsets, cell_bytes


def match_pattern(cells: Strings, pattern: str) -> BoolArray:
    """Return a mask of the `cells` that fully match the RE2 regular expression `pattern`."""
    return to_numpy(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def filter_cells(cells: Strings, is_selected: BoolArray) -> Strings:
    """Return the `cells` for which `is_selected` is true."""
    return cells.filter(from_numpy(is_selected))


def take_rows(array: Any, indices: IndexArray) -> Any:
    """Return the elements of `array` at `indices`.

    The result is a zero-copy slice if `indices` are consecutive.
    """
    if len(indices) and indices[-1] - indices[0] < len(indices) and (np.diff(indices) == 1).all():
        return array[indices[0] : indices[-1] + 1]
    return array.take(from_numpy(indices))
