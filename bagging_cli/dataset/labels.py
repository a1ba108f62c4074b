"""Number the labels of a column of strata or groups, in a table or across its parts."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.columns.category import infer_levels
from bagging_cli.dataset.columns.cells import TextCells
from bagging_cli.dataset.structure.groups import hash_text
from bagging_cli.io.arrow import Strings, filter_cells, match_pattern, to_numpy, to_string_array
from bagging_cli.options import ReadOptions

INTEGER_PATTERN = r"(0|-?[1-9][0-9]{0,14})(\.0+)?"  # exact in float64
MAX_TEXT_COUNT = 100_000  # above this many distinct cells, their text would take too much memory


@dataclass(frozen=True)
class LabelIndex:
    """The distinct labels of a column, with codes from 0 to `len(self) - 1`.

    Up to MAX_TEXT_COUNT distinct cells are held in `values`, and coded like the levels of a
    category. More cells are held as `keys`, at 8 bytes each, and coded in the order of those.
    """

    options: ReadOptions
    values: Strings
    keys: FloatArray | None = None

    @classmethod
    def from_values(cls, values: Strings, options: ReadOptions) -> LabelIndex:
        """Return the index of the trimmed cells in `values`, which may repeat."""
        index = cls(options, values.unique())
        return index._convert_to_keys() if len(index.values) > MAX_TEXT_COUNT else index

    def __len__(self) -> int:
        return int(self._value_codes.max()) + 1 if self.keys is None else len(self.keys)

    def merge(self, other: LabelIndex) -> LabelIndex:
        """Return the index of the cells of both indexes."""
        if self.keys is None and other.keys is None:
            return self.from_values(pa.concat_arrays([self.values, other.values]), self.options)
        keys, other_keys = self._list_keys(), other._list_keys()
        offsets = keys.searchsorted(other_keys)
        is_new = keys.take(offsets, mode="clip") != other_keys
        keys = np.insert(keys, offsets[is_new], other_keys[is_new])
        return LabelIndex(self.options, to_string_array([]), keys)

    def find_codes(self, cells: TextCells) -> IndexArray:
        """Return the code of each row of `cells`, all of whose values are in the index."""
        if self.keys is None:
            value_codes = self._value_codes[to_numpy(pc.index_in(cells.values, self.values))]
        else:
            order = np.argsort(keys := self._compute_keys(cells.values))
            value_codes = np.empty_like(order)
            value_codes[order] = self.keys.searchsorted(keys[order])  # sorted for locality
        return value_codes[cells.codes]

    @cached_property
    def _value_codes(self) -> IndexArray:
        cells = TextCells(self.values, np.arange(len(self.values), dtype=np.int32))
        return infer_levels(cells, self.options.na)[1]

    def _list_keys(self) -> FloatArray:
        if self.keys is not None:
            return self.keys
        keys = np.sort(self._compute_keys(self.values))
        return keys[np.append(True, keys[1:] != keys[:-1])]

    def _convert_to_keys(self) -> LabelIndex:
        return replace(self, values=to_string_array([]), keys=self._list_keys())

    def _compute_keys(self, values: Strings) -> FloatArray:
        """Return the value of each integer in `values`, and a hash of any other text."""
        is_integer, keys = match_pattern(values, INTEGER_PATTERN), np.empty(len(values))
        keys[is_integer] = to_numpy(filter_cells(values, is_integer).cast(pa.float64()))
        keys[~is_integer] = list(map(hash_text, filter_cells(values, ~is_integer).to_pylist()))
        keys[to_numpy(pc.is_in(values, to_string_array(self.options.na)))] = hash_text("")
        return keys
