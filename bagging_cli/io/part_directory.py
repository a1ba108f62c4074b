"""Replace a directory of part files, so that a reader finds a complete set or none."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bagging_cli.errors import BaggingError, escape_unprintable, format_list
from bagging_cli.io import atomic
from bagging_cli.io.formats import open_destination
from bagging_cli.io.table import Destination

MARKER_NAME = ".bagging-parts"  # distinguishes an earlier output from the user's own files
PART_NAME_PATTERN = re.compile(r"part_\d{5,}\.(csv|jsonl|parquet)")


@dataclass(frozen=True)
class PartDirectory:
    """A new set of parts, in the absolute `staging_directory` until all are written."""

    staging_directory: Path

    def open_part(self, index: int, suffix: str) -> AbstractContextManager[Destination]:
        """Open a file such as part_00001.csv. A task that is repeated replaces its file."""
        return open_destination(str(self.staging_directory / f"part_{index + 1:05}{suffix}"), ())


@contextmanager
def replace_parts(path: str, input_paths: Iterable[str]) -> Iterator[PartDirectory]:
    """Yield an empty PartDirectory, which is renamed to `path` on success.

    Raise BaggingError unless `path` is absent, empty, or an earlier output that is no input.
    """
    directory = Path(path).resolve()
    atomic.reject_uri(path)
    atomic.reject_input_directory(path, input_paths)
    with atomic.translate_write_errors(path):
        _require_replaceable(directory, path, input_paths)
        directory.parent.mkdir(parents=True, exist_ok=True)
        (work_directory := atomic.make_temporary_path(directory.parent)).mkdir()
        try:
            (staging_directory := work_directory / "new").mkdir()
            yield PartDirectory(staging_directory)
            for temporary_path in staging_directory.glob(".*"):  # left by a worker that was killed
                temporary_path.unlink()
            (staging_directory / MARKER_NAME).touch()
            if _require_replaceable(directory, path, input_paths):
                atomic.copy_permissions(staging_directory, directory.stat())
                directory.rename(work_directory / "old")
            staging_directory.rename(directory)
            atomic.sync_directory(directory.parent)
        finally:
            with suppress(OSError):  # a task that is still running can then create no file
                staging_directory.rename(work_directory / "abandoned")
            if not directory.exists() and (work_directory / "old").exists():
                (work_directory / "old").rename(directory)  # interrupted between the two renames
            shutil.rmtree(work_directory, ignore_errors=True)


def _require_replaceable(directory: Path, path: str, input_paths: Iterable[str]) -> bool:
    """Return whether `directory` exists. Raise BaggingError if replacing it could lose data."""
    if not directory.exists():
        return False
    name, remedy = escape_unprintable(path), "Name a new directory."
    if os.path.ismount(directory) or directory == Path.cwd():
        raise BaggingError(
            f"cannot replace {name}, a mount point or the working directory. {remedy}"
        )
    file_names = set(os.listdir(directory))
    if MARKER_NAME in file_names:
        file_names -= {MARKER_NAME, *filter(PART_NAME_PATTERN.fullmatch, file_names)}
    if file_names:
        name_list = escape_unprintable(format_list(sorted(file_names)))
        raise BaggingError(f"{name} contains {name_list}, which predict did not write. {remedy}")
    if any(Path(input_path).resolve().is_relative_to(directory) for input_path in input_paths):
        raise BaggingError(f"the output {name} contains an input. {remedy}")
    return True
