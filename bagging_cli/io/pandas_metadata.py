"""Read and rewrite the schema metadata from which pandas restores a frame's index and dtypes."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

import msgspec

METADATA_KEY = b"pandas"
UNNAMED_INDEX = "__index_level_0__"


class _RangeDescriptor(TypedDict):
    name: Any
    start: int
    stop: int
    step: int


class _ColumnDescriptor(TypedDict):
    name: Any
    field_name: str
    pandas_type: str
    numpy_type: str
    metadata: NotRequired[Any]


class Metadata(TypedDict):
    """An element of `index_columns` is the name of a field, or a range that no field stores."""

    index_columns: list[str | _RangeDescriptor]
    column_indexes: list[dict[str, Any]]
    columns: list[_ColumnDescriptor]
    attributes: NotRequired[Any]


class RangeIndex(NamedTuple):
    """A pandas index that is stored as a range. As a column, it is called `field_name`."""

    name: Any
    field_name: str
    values: range

    @property
    def is_default(self) -> bool:
        return self.name is None and self.values == range(len(self.values))


def parse_metadata(schema: Any) -> Metadata | None:
    """Return the pandas metadata of the Arrow `schema`, or None if it is absent or malformed."""
    try:
        return msgspec.json.decode((schema.metadata or {})[METADATA_KEY], type=Metadata)
    except KeyError, ValueError, msgspec.MsgspecError:
        return None


def find_range_index(metadata: Metadata | None, row_count: int) -> RangeIndex | None:
    """Return the range index in `metadata`, unless there is none of length `row_count`."""
    match metadata and metadata["index_columns"]:
        case [{"name": name, "start": int(start), "stop": int(stop), "step": int(step)}]:
            assert metadata
            is_valid = step and max(abs(start), abs(stop), abs(step)) < 2**62
            if is_valid and len(values := range(start, stop, step)) == row_count:
                used_names = {column["field_name"] for column in metadata["columns"]}
                is_unnamed = name is None or str(name) in used_names
                return RangeIndex(name, UNNAMED_INDEX if is_unnamed else str(name), values)
    return None


def merge_metadata(
    file_metadata: Sequence[Metadata | None], range_index: RangeIndex | None
) -> Metadata | None:
    """Return the metadata of the first file, without the dtypes on which the files disagree.

    `range_index` is the index of the first file, which becomes a column.
    """
    if not (metadata := file_metadata[0]):
        return None
    file_dtypes = [
        {column["field_name"]: column["numpy_type"] for column in other["columns"]} if other else {}
        for other in file_metadata
    ]
    columns = [
        column
        if all(dtypes.get(column["field_name"]) == column["numpy_type"] for dtypes in file_dtypes)
        else _describe_column(column["name"], column["field_name"])
        for column in metadata["columns"]
    ]
    if not range_index:
        return metadata | {"columns": columns}
    columns.append(_describe_column(range_index.name, range_index.field_name))
    return metadata | {"columns": columns, "index_columns": [range_index.field_name]}


def _describe_column(name: Any, field_name: str) -> _ColumnDescriptor:
    """Return a descriptor for which pandas derives the dtype from the Arrow type."""
    return _ColumnDescriptor(
        name=name, field_name=field_name, pandas_type="object", numpy_type="object", metadata=None
    )


def encode_metadata(
    metadata: Metadata | None, copied_names: set[str], has_added_columns: bool
) -> dict[bytes, bytes] | None:
    """Return the schema metadata of an output that contains the fields `copied_names`."""
    if not metadata:
        return None
    columns = [column for column in metadata["columns"] if column["field_name"] in copied_names]
    index_names = [name for name in metadata["index_columns"] if isinstance(name, str)]
    metadata = metadata | {
        "columns": columns,
        "index_columns": [name for name in index_names if name in copied_names],
    }
    label_types = [level.get("pandas_type") for level in metadata["column_indexes"]]
    if has_added_columns and label_types != ["unicode"]:  # the added names are not of those types
        metadata["column_indexes"] = []
    return {METADATA_KEY: msgspec.json.encode(metadata)}
