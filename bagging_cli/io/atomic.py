"""Write files atomically: a destination file is either unchanged or completely replaced."""

import errno
import io
import os
import re
import stat
from collections.abc import Buffer, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from bagging_cli.errors import BaggingError, escape_unprintable
from bagging_cli.io.compression import COMPRESSED_SUFFIXES, open_compressor
from bagging_cli.io.filesystems import is_uri

STDOUT_PATHS = {"-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"}
CREATE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
DESCRIPTOR_PATTERN = re.compile(r"/(?:dev|proc/self)/fd/(\d{1,9})")
WRITE_BEHIND_BYTES = 4 << 20  # A heuristic: shorter or longer intervals were slower.


@contextmanager
def open_output(path: str, input_paths: Iterable[str] = ()) -> Iterator[IO[bytes]]:
    """Open `path` for atomic writing, with compression if its suffix is in COMPRESSED_SUFFIXES.

    Enter this context before computing the content, so that BaggingError is raised early if `path`
    is not writable or is one of `input_paths`.
    """
    file: IO[bytes]
    reject_uri(path)
    with ExitStack() as exit_stack:
        exit_stack.enter_context(translate_write_errors("standard output" if path == "-" else path))
        if (descriptor := _parse_descriptor(path)) is None:
            file = exit_stack.enter_context(_open_path(path, input_paths))
        else:  # the descriptor may be in append mode, so its file must not be replaced
            reject_input_path(path, os.fstat(descriptor), input_paths)
            file = exit_stack.enter_context(open(descriptor, "wb", closefd=False))
        if (suffix := Path(path).suffix) in COMPRESSED_SUFFIXES:
            file = exit_stack.enter_context(open_compressor(file, suffix))
        yield file


def reject_uri(output_path: str) -> None:
    """Raise BaggingError if `output_path` is in an object store, which cannot rename atomically."""
    if is_uri(output_path):
        cause = f"cannot write {escape_unprintable(output_path)}"
        raise BaggingError(f"{cause}: an output must be in a local or mounted filesystem.")


def is_stream(path: str) -> bool:
    """Return whether output to `path` is visible as it is written, and not replaced atomically."""
    return _parse_descriptor(path) is not None or (
        os.path.exists(path) and not os.path.isfile(path)
    )


def _parse_descriptor(path: str) -> int | None:
    """Return the file descriptor number to which `path` refers, or None for any other path."""
    if match := DESCRIPTOR_PATTERN.fullmatch(path):
        return int(match[1])
    return 1 if path in STDOUT_PATHS else 2 if path == "/dev/stderr" else None


@contextmanager
def translate_write_errors(path: str) -> Iterator[None]:
    """Convert an OSError raised in the context to a BaggingError whose message includes `path`."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.EPIPE, errno.ENOMEM):  # these are not caused by `path`
            raise
        raise BaggingError(f"cannot write {escape_unprintable(path)}: {error.strerror}.") from error


@contextmanager
def _open_path(path_text: str, input_paths: Iterable[str]) -> Iterator[IO[bytes]]:
    """Yield a temporary file that is renamed to `path_text` if the context exits without error."""
    if path_text.endswith(os.sep):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    path, target_stat = Path(path_text), None
    with suppress(FileNotFoundError):
        target_stat = path.stat()
    if target_stat and not stat.S_ISREG(target_stat.st_mode):  # a device or FIFO is not replaced
        with path.open("wb") as file:
            yield file
        return
    real_path = path.resolve()
    reject_input_directory(path_text, input_paths)
    if target_stat:
        reject_input_path(str(path), target_stat, input_paths)
        os.close(os.open(real_path, os.O_WRONLY))  # raises if read-only, which a rename would not
    temporary_path = make_temporary_path(real_path.parent)
    try:
        with create_file(temporary_path) as file:
            if target_stat:
                copy_permissions(temporary_path, target_stat)
            yield file
        temporary_path.replace(real_path)
        sync_directory(real_path.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def create_file(path: Path) -> Iterator[IO[bytes]]:
    """Yield a new file at `path`, and flush it to disk, so that it is durable before a rename."""
    # A file opened by descriptor has no name, so a random one cannot reach a gzip header.
    with io.BufferedWriter(_WriteBehindFile(os.open(path, CREATE_FLAGS, 0o666), "wb")) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


class _WriteBehindFile(io.FileIO):
    """A file that is written to disk as it grows, and then evicted from the page cache.

    The final fsync then has little to wait for, and a large output reuses a few cache pages.
    """

    _pending_bytes = 0

    def write(self, content: Buffer, /) -> int:
        self._pending_bytes += (byte_count := super().write(content))
        if self._pending_bytes >= WRITE_BEHIND_BYTES and hasattr(os, "posix_fadvise"):
            self._pending_bytes = 0
            os.posix_fadvise(self.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return byte_count


def copy_permissions(path: Path, target_stat: os.stat_result) -> None:
    """Copy the file mode, owner and group from `target_stat` to `path`.

    The owner and the group are copied only if the process has permission to set them.
    """
    for user_id in (target_stat.st_uid, -1) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(path, user_id, target_stat.st_gid)
            break
    path.chmod(stat.S_IMODE(target_stat.st_mode))


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory` to disk, ignoring any OSError."""
    with suppress(OSError), open_directory(directory) as descriptor:  # the rename has succeeded
        os.fsync(descriptor)


@contextmanager
def open_directory(directory: Path) -> Iterator[int]:
    """Yield a read-only file descriptor for `directory`."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def make_temporary_path(directory: Path) -> Path:
    """Return a random hidden path in `directory`, without creating a file."""
    return directory / f".bagging-{os.urandom(6).hex()}.tmp"


def reject_input_path(name: str, file_stat: os.stat_result, input_paths: Iterable[str]) -> None:
    """Raise BaggingError if `file_stat` identifies the same regular file as any of `input_paths`.

    `name` identifies the output file in the error message.
    """
    for path in input_paths:
        with suppress(OSError):  # the reader reports an inaccessible input
            input_stat = os.fstat(0) if path == "-" else Path(path).stat()
            if stat.S_ISREG(file_stat.st_mode) and os.path.samestat(input_stat, file_stat):
                message = f"the output {escape_unprintable(name)} is also an input. Choose another."
                raise BaggingError(message)


def reject_input_directory(output_path: str, input_paths: Iterable[str]) -> None:
    """Raise BaggingError if `output_path` is below a directory in `input_paths`."""
    for path in filter(os.path.isdir, input_paths):
        if Path(output_path).resolve().is_relative_to(Path(path).resolve()):
            cause = f"the output {escape_unprintable(output_path)} is in the input directory"
            raise BaggingError(f"{cause} {escape_unprintable(path)}. Choose another.")
