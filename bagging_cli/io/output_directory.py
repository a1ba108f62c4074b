"""Replace the set of bag files in an output directory.

The existence of the file for bag 1 indicates that the set is complete. A manifest in the directory
records the size and modification time of each file written by the previous run. Only files that
match the manifest are deleted. The paths to delete are obtained from a directory listing and not
from the manifest, so a corrupt manifest cannot cause the deletion of any other file.
"""

import json
import logging
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO
lazy import fcntl

from bagging_cli.errors import BaggingError, format_list
from bagging_cli.io import atomic

log = logging.getLogger(__name__)

MANIFEST_NAME = ".bagging-sample.json"
BAG_NAME_PATTERN = re.compile(r"(bag|oob)_\d+\.(csv|jsonl|parquet)")
# Bag numbers are zero-padded to at least this width, so that names sort in numeric order.
MIN_DIGIT_COUNT = 2
# The coarsest resolution of modification times, that of FAT. New files are backdated by this much,
# so that even an immediate edit of the same size changes the modification time.
MTIME_RESOLUTION_SECONDS = 2


class BagDirectory:
    """A new set of bag files, stored in `staging_directory` until all files are written."""

    def __init__(self, staging_directory: Path, bag_count: int) -> None:
        self.staging_directory = staging_directory
        self.file_names: list[str] = []
        self._digit_count = max(MIN_DIGIT_COUNT, len(str(bag_count)))

    @contextmanager
    def open(self, prefix: str, bag_number: int, suffix: str) -> Iterator[IO[bytes]]:
        """Open a file such as bag_01.csv for writing. `prefix` is "bag" or "oob"."""
        self.file_names.append(f"{prefix}_{bag_number:0{self._digit_count}}{suffix}")
        with atomic.create_file(path := self.staging_directory / self.file_names[-1]) as file:
            yield file
        timestamp = path.stat().st_mtime - MTIME_RESOLUTION_SECONDS
        os.utime(path, (timestamp, timestamp))


@contextmanager
def replace_bags(path: str, bag_count: int, input_paths: Iterable[str]) -> Iterator[BagDirectory]:
    """Yield an empty BagDirectory whose files replace the bag files in `path` on success.

    Raise BaggingError if the replacement would delete or overwrite one of `input_paths`.
    """
    directory = Path(path)
    atomic.reject_uri(path)
    atomic.reject_input_directory(path, input_paths)
    with atomic.translate_write_errors(path):
        is_new_directory = not directory.exists()
        directory.mkdir(parents=True, exist_ok=True)
        bag_directory = BagDirectory(atomic.make_temporary_path(directory), bag_count)
        try:
            bag_directory.staging_directory.mkdir()
            with _lock_directory(directory):
                for previous_path in _find_unmodified_files(directory):
                    atomic.reject_input_path(str(previous_path), previous_path.stat(), input_paths)
            yield bag_directory
            _write_manifest(bag_directory.staging_directory, bag_directory.file_names)
            with _lock_directory(directory):
                _replace_files(directory, bag_directory, input_paths)
        finally:
            shutil.rmtree(bag_directory.staging_directory, ignore_errors=True)
            if is_new_directory and not any(directory.iterdir()):
                directory.rmdir()


def _replace_files(directory: Path, new_bags: BagDirectory, input_paths: Iterable[str]) -> None:
    """Delete the previous bag files in `directory`, and move the files of `new_bags` there.

    The file for bag 1 is deleted first and moved last, and the other bag numbers are consecutive at
    every step. The manifest is replaced after the deletions and before the moves, so it lists the
    remaining files even after a crash.
    """
    file_names = [MANIFEST_NAME, *sorted(new_bags.file_names[1:]), *new_bags.file_names[:1]]
    for file_name in file_names:
        if (path := directory / file_name).is_dir():
            raise BaggingError(f"cannot write {path}: it is a directory.")
        if path.exists():
            atomic.reject_input_path(str(path), path.stat(), input_paths)
            atomic.copy_permissions(new_bags.staging_directory / file_name, path.stat())
    previous_paths = _find_unmodified_files(directory)
    for path in previous_paths[:1] + previous_paths[:0:-1]:
        path.unlink()
    for file_name in file_names:
        (new_bags.staging_directory / file_name).replace(directory / file_name)
    atomic.sync_directory(directory)
    if extra_names := sorted({path.name for path in _list_bag_files(directory)} - set(file_names)):
        name_list = format_list(extra_names)
        log.warning(f"{directory} also contains {name_list}, not written by this run.")


def _write_manifest(directory: Path, file_names: list[str]) -> None:
    """Record the fingerprint of each of `file_names` in a new manifest in `directory`."""
    fingerprints = {name: _get_fingerprint(directory / name) for name in file_names}
    with atomic.create_file(directory / MANIFEST_NAME) as file:
        file.write(json.dumps({"files": fingerprints}, indent=2).encode() + b"\n")


def _find_unmodified_files(directory: Path) -> list[Path]:
    """Return the bag files in `directory` that match the manifest, sorted by name.

    Return an empty list if the manifest is absent, unreadable or malformed.
    """
    fingerprints = {}
    if (manifest_path := directory / MANIFEST_NAME).is_file():  # reading a FIFO would block
        with suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
            fingerprints = dict(json.loads(manifest_path.read_bytes())["files"])
    paths = _list_bag_files(directory)
    return [path for path in paths if fingerprints.get(path.name) == _get_fingerprint(path)]


def _list_bag_files(directory: Path) -> list[Path]:
    """Return the files in `directory` whose names match BAG_NAME_PATTERN, sorted by name."""
    paths = sorted(directory.iterdir())
    return [path for path in paths if BAG_NAME_PATTERN.fullmatch(path.name) and path.is_file()]


def _get_fingerprint(path: Path) -> dict[str, int]:
    """Return the size and modification time of `path`, without following a symbolic link."""
    file_stat = path.lstat()
    return {"size": file_stat.st_size, "mtime_ns": file_stat.st_mtime_ns}


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Acquire an exclusive advisory lock on `directory`. This is a no-op on non-POSIX systems."""
    with ExitStack() as exit_stack:
        if os.name == "posix":
            fcntl.flock(exit_stack.enter_context(atomic.open_directory(directory)), fcntl.LOCK_EX)
        yield
