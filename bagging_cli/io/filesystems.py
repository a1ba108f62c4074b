"""Resolve a path, which may be the URI of an object store, to a filesystem of `pyarrow.fs`."""

import os
import re
from functools import cache
from typing import Any

lazy from pyarrow import fs

URI_SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss", "hdfs")
URI_PATTERN = re.compile(r"((\w+)://[^/]*)(.*)", re.DOTALL)


def is_uri(path: str) -> bool:
    match = URI_PATTERN.fullmatch(path)
    return match is not None and match[2] in URI_SCHEMES


def resolve_path(path: str) -> tuple[Any, str]:
    """Return the filesystem of `path`, and the absolute path within it.

    As in a local path, a percent sign in a URI is a literal character.
    """
    if not (is_uri(path) and (match := URI_PATTERN.fullmatch(path))):
        return fs.LocalFileSystem(), os.path.abspath(path)
    filesystem, root = _connect_filesystem(match[1])
    return filesystem, root.rstrip("/") + match[3].rstrip("/")


@cache
def _connect_filesystem(root_uri: str) -> tuple[Any, str]:
    return fs.FileSystem.from_uri(root_uri + "/")


def is_directory(path: str) -> bool:
    if not is_uri(path):
        return os.path.isdir(path)
    filesystem, inner_path = resolve_path(path)
    return bool(filesystem.get_file_info(inner_path).type == fs.FileType.Directory)


def open_input_file(path: str) -> Any:
    """Open `path` as a seekable Arrow file."""
    filesystem, inner_path = resolve_path(path)
    return filesystem.open_input_file(inner_path)
