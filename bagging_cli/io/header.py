"""Normalize, deduplicate and look up column names."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
lazy from difflib import get_close_matches

from bagging_cli.errors import BaggingError, format_list, quote_text

MAX_COLUMN_COUNT = 50_000
# A `str.translate` table from the fullwidth forms, which East Asian keyboards produce, to ASCII.
FULLWIDTH_TO_ASCII = frozendict({0xFEE0 + code: code for code in range(0x21, 0x7F)})


def validate_column_count(column_count: int, table_name: str) -> None:
    if column_count > MAX_COLUMN_COUNT:
        cause = f"{table_name} has {column_count:,} columns"
        raise BaggingError(f"{cause}; the limit is {MAX_COLUMN_COUNT:,}.")


def normalize_text(text: str) -> str:
    """Return `text` in Unicode form NFC, without leading and trailing whitespace."""
    return unicodedata.normalize("NFC", text.strip())


def fold_name(name: str) -> str:
    """Return a comparison key for `name` that ignores case, extra whitespace and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_absent_names(names: Iterable[str], present_names: Iterable[str]) -> list[str]:
    """Return the `names` that match none of `present_names`, apart from case and padding."""
    folded_names = set(map(fold_name, present_names))
    return [name for name in names if fold_name(name) not in folded_names]


def deduplicate_names(names: Sequence[str], reserved_names: Iterable[str] = ()) -> list[str]:
    """Return `names` with a numeric suffix (a, a_2, a_3) on each duplicate or reserved name.

    No returned name is in `reserved_names`.
    """
    used_names, original_names = set(reserved_names), set(names)
    repeat_counts: Counter[str] = Counter()
    unique_names = []
    for name in names:
        new_name = name
        while new_name in used_names or (new_name != name and new_name in original_names):
            repeat_counts[name] += 1
            new_name = f"{name}_{repeat_counts[name] + 1}"
        used_names.add(new_name)
        unique_names.append(new_name)
    return unique_names


class Header:
    """The column names of a table: the original `cells`, and the normalized, unique `names`.

    `table_name` identifies the table in error messages. `hint` is appended to the error message for
    a missing column.
    """

    def __init__(self, table_name: str, cells: Sequence[str], hint: str = "") -> None:
        self.table_name, self.cells, self.hint = table_name, list(cells), hint
        # Cells that differ only before normalization keep their original form.
        variant_counts = Counter(filter(None, map(normalize_text, set(cells))))
        cell_names = zip(cells, map(normalize_text, cells), strict=True)
        names = [cell if variant_counts[name] > 1 else name for cell, name in cell_names]
        self.names = deduplicate_names([name or f"column_{i}" for i, name in enumerate(names, 1)])
        self._index_by_name = {name: index for index, name in enumerate(self.names)}

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
    def _indices_by_key(self) -> dict[str, list[int]]:
        """The column indices for each case-folded name."""
        indices_by_key: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            indices_by_key.setdefault(fold_name(name), []).append(index)
        return indices_by_key

    def find_column(self, name: str) -> int | None:
        """Return the index of the column `name`, or None if no column matches.

        An exact match takes precedence over a case-insensitive match. Raise BaggingError if the
        case-insensitive match is ambiguous.
        """
        if name in self._index_by_name:
            return self._index_by_name[name]
        column_indices = self._indices_by_key.get(fold_name(name), [])
        if len(column_indices) > 1:
            name_list = format_list(quote_text(self.names[index]) for index in column_indices)
            message = f"in {self.table_name}, {quote_text(name)} could mean any of {name_list}."
            raise BaggingError(message)
        return column_indices[0] if column_indices else None

    def require_column(self, name: str, required_by: str) -> int:
        """Return the index of the column `name`.

        Raise BaggingError, with `required_by` in the message, if no column matches.
        """
        if (column_index := self.find_column(name)) is None:
            raise BaggingError(self.describe_missing_column(name, required_by))
        return column_index

    def describe_missing_column(self, name: str, required_by: str) -> str:
        """Return the error message for the missing column `name`, with the most similar names."""
        if similar_keys := get_close_matches(fold_name(name), self._indices_by_key, n=3):
            similar_names = (self.names[self._indices_by_key[key][0]] for key in similar_keys)
            suggestion = "Closest: " + format_list(map(quote_text, similar_names))
        else:
            suggestion = "It has " + format_list(map(quote_text, self.names), 8)
        cause = f"{self.table_name} has no column {quote_text(name)}, which {required_by} needs"
        return f"{cause}. {suggestion}.{self.hint}"

    def align_columns(self, reference: Header) -> Sequence[int]:
        """Return the index in this header of each column of `reference`.

        Raise BaggingError unless both headers have the same set of columns.
        """
        if self.names == reference.names:
            return range(len(self))
        column_order = [self.require_column(name, reference.table_name) for name in reference.names]
        if extra_indices := set(range(len(self))) - set(column_order):
            name = quote_text(self.names[min(extra_indices)])
            cause = f"{self.table_name} has a column {name}, which {reference.table_name} lacks"
            raise BaggingError(f"{cause}. Files that are read together need the same columns.")
        return column_order

    def require_columns(self, selectors: Iterable[str], required_by: str) -> list[int]:
        """Return the unique indices of the columns in `selectors`, in order of first occurrence.

        A selector that is not a column name is parsed as a comma-separated list of names.
        """
        names: list[str] = []
        for selector in selectors:
            names += [selector] if self.find_column(selector) is not None else selector.split(",")
        return list(dict.fromkeys(self.require_column(name, required_by) for name in names))
