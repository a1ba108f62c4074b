"""List the files that make up a table, with their Hive partition keys. No file is opened.

`pyarrow.dataset` is not used, because importing it imports pandas.
"""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any
lazy from urllib.parse import unquote

lazy from pyarrow import fs

from bagging_cli.errors import BaggingError, OptionError, escape_unprintable, format_count
from bagging_cli.io.filesystems import is_directory, is_uri, resolve_path
from bagging_cli.io.header import fold_name
from bagging_cli.io.streams import FileVersion, format_source_name, translate_read_errors

log = logging.getLogger(__name__)

KEY_PATTERN = re.compile(r"([^=]+)=(.*)")
NULL_KEY_VALUE = "__HIVE_DEFAULT_PARTITION__"
# Such as _SUCCESS, _temporary and .part-0.crc. A key's name can start with an underscore.
HIDDEN_NAME_PATTERN = re.compile(r"\..*|_[^=]*")
# The directory of such a table also contains the files of deleted and replaced rows.
TRANSACTION_LOGS = frozendict({"_delta_log": "Delta Lake", ".hoodie": "Hudi"})


@dataclass(frozen=True)
class Partition:
    """One file of a table. `keys` has the text of each key column, which is "" for a null."""

    path: str
    keys: dict[str, str] = field(default_factory=dict)
    version: FileVersion = field(default_factory=FileVersion, compare=False)
    directory: str = ""  # resolves a relative `path`, if it is not the working directory

    def __reduce__(self) -> tuple[Any, ...]:
        """Describe the file to a worker, which has another working directory and other inodes."""
        return Partition, (self.path, self.keys, FileVersion(), self.directory or os.getcwd())

    @property
    def location(self) -> str:
        """The path by which this process opens the file."""
        return self.path if is_uri(self.path) else os.path.join(self.directory, self.path)

    @property
    def name(self) -> str:
        return format_source_name(self.path)


def format_table_name(paths: Sequence[str]) -> str:
    """Return a display name for `paths`, such as "a.csv and 2 more files"."""
    suffix = f" and {format_count(len(paths) - 1, 'more file')}" if len(paths) > 1 else ""
    return format_source_name(paths[0]) + suffix


def list_partitions(paths: Sequence[str], expected_names: Sequence[str] = ()) -> list[Partition]:
    """Return a partition for each file in `paths`, and for each file below a directory in `paths`.

    All partitions have the same key names. A key that is part of a path in `paths`, as in
    "run=3/data.csv", is omitted unless it differs between files or is one of `expected_names`.
    """
    if paths.count("-") > 1:
        raise OptionError("standard input can only be read once.")
    file_paths, required_names = [], set(map(fold_name, expected_names))
    for path in paths:
        with translate_read_errors(format_source_name(path)):
            if path == "-" or not is_directory(path):
                file_paths.append(path)
                continue
        for relative_path in _list_directory(path):
            file_paths.append(os.path.join(path, relative_path))
            required_names.update(map(fold_name, _parse_keys(str(relative_path))))
    file_keys = list(map(_parse_keys, file_paths))
    key_names = [
        name
        for name in dict.fromkeys(name for keys in file_keys for name in keys)
        if fold_name(name) in required_names or len({keys.get(name) for keys in file_keys}) > 1
    ]
    return [
        Partition(path, {name: keys.get(name, "") for name in key_names})
        for path, keys in zip(file_paths, file_keys, strict=True)
    ]


def _list_directory(directory: str) -> list[Path]:
    """Return the relative paths of the data files below `directory`, in natural order."""
    name, (filesystem, root) = escape_unprintable(directory), resolve_path(directory)
    with translate_read_errors(name):
        relative_paths = [Path(path).relative_to(root) for path in _walk_files(filesystem, root)]
    if not relative_paths:
        raise BaggingError(f"{name} is a directory with no data files.")
    return sorted(relative_paths, key=lambda path: list(map(_get_natural_key, path.parts)))


def _walk_files(filesystem: Any, directory: str) -> Iterator[str]:
    """Yield the paths of the files below `directory` that are neither hidden nor empty."""
    for entry in filesystem.get_file_info(fs.FileSelector(directory)):
        if table_format := TRANSACTION_LOGS.get(entry.base_name):
            cause = f"{escape_unprintable(directory)} is a {table_format} table"
            raise BaggingError(f"{cause}, whose files include deleted rows. Export it as Parquet.")
        if HIDDEN_NAME_PATTERN.fullmatch(entry.base_name):
            continue
        if entry.type == fs.FileType.Directory:
            yield from _walk_files(filesystem, entry.path)
        elif entry.size == 0:
            log.warning(f"Skipped {escape_unprintable(entry.path)}, which is empty.")
        else:
            yield entry.path


def _get_natural_key(name: str) -> tuple[list[str | int], str]:
    """Return a sort key by which "month=9" precedes "month=10"."""
    tokens = re.split(r"(\d+)", name)
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)], name


def _parse_keys(path: str) -> dict[str, str]:
    """Return the keys of the consecutive NAME=VALUE directories directly above the file `path`."""
    matches = takewhile(bool, map(KEY_PATTERN.fullmatch, reversed(Path(path).parent.parts)))
    return {
        unquote(match[1]): "" if match[2] == NULL_KEY_VALUE else unquote(match[2])
        for match in filter(None, reversed(list(matches)))
    }
