"""Read a file or a pipe as a stream of decompressed UTF-8 bytes."""

import codecs
import io
import os
import re
import select
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from operator import attrgetter
from typing import IO, Any, NamedTuple, Protocol

from bagging_cli.errors import BaggingError, escape_unprintable, translate_errors
from bagging_cli.io.compression import open_decompressor
from bagging_cli.io.filesystems import is_uri, open_input_file
from bagging_cli.options import ReadOptions

# A spool above this size moves from memory to a temporary file.
MAX_SPOOL_MEMORY_BYTES = 32 << 20
# The limit on the size of a record, which bounds the time and memory spent on malformed input.
MAX_ROW_BYTES = 64 << 20
# The size of the prefix by which the format of a file is identified.
SIGNATURE_BYTES = 1 << 16
# The size of one read from a pipe, which is at least the capacity of a pipe and of its buffer.
PIPE_READ_BYTES = 1 << 20
# How long complete lines from a pipe wait for more. The first wait is longer, since the formats of
# the columns are inferred from the rows that arrive within it.
FIRST_PAUSE_SECONDS, PAUSE_SECONDS = 0.25, 0.002
DESCRIPTOR_PATH = re.compile(r"/dev/stdin|/dev/fd/|/proc/self/")  # differs between processes
VERSION_FIELDS = ("st_dev", "st_ino", "st_size", "st_mtime_ns")
BYTE_ORDER_MARK = codecs.BOM_UTF8
ENCODING_HINT = (
    "If Excel on Windows saved it, try `encoding='cp1252'`; or cp1250 in Central Europe, "
    "cp1251 for Cyrillic, gb18030 or big5 for Chinese, cp932 for Japanese, cp949 for "
    "Korean, and utf-16 for Unicode Text"
)


def create_spool() -> IO[bytes]:
    """Create a temporary file that is stored in memory up to MAX_SPOOL_MEMORY_BYTES."""
    return tempfile.SpooledTemporaryFile(MAX_SPOOL_MEMORY_BYTES)


def format_source_name(path: str) -> str:
    """Return the name of `path` for use in messages."""
    return "standard input" if path == "-" else escape_unprintable(path)


def can_reopen(path: str) -> bool:
    """Return whether `path` names no pipe or descriptor, so that any process can read it again."""
    is_descriptor = path == "-" or bool(DESCRIPTOR_PATH.match(path))
    return not is_descriptor and (os.path.isfile(path) or not os.path.exists(path))


@contextmanager
def open_bytes(path: str) -> Iterator[IO[bytes]]:
    """Open `path`, or standard input for "-", for blocking binary reads."""
    if is_uri(path):
        with io.BufferedReader(open_input_file(path)) as remote_file:
            yield remote_file
        return
    with open(os.dup(0) if path == "-" else path, "rb") as file:
        # An inherited pipe may be non-blocking, so an empty read could be taken for end of file.
        if was_nonblocking := os.name == "posix" and not os.get_blocking(file.fileno()):
            os.set_blocking(file.fileno(), True)
        try:
            yield file
        finally:
            if was_nonblocking and not file.closed:
                os.set_blocking(file.fileno(), False)


def translate_read_errors(source_name: str) -> AbstractContextManager[None]:
    """Return a context manager that converts exceptions to a read error for `source_name`."""

    def format_message(error: Exception) -> str:
        if isinstance(error, UnicodeError):
            return f"{source_name} is not in the encoding that `encoding` names."
        reason = getattr(error, "strerror", None) or f"it is truncated or damaged ({error})"
        return f"cannot read {source_name}: {reason}."

    return translate_errors(format_message)


class FileVersion:
    """The status of a file when it was first opened, by which a later change is detected."""

    first_stat: os.stat_result | None = None

    def require_unchanged(self, descriptor: int, source_name: str) -> None:
        """Raise BaggingError unless the file at `descriptor` is as it was in the first call."""
        new_stat = os.fstat(descriptor)
        old_stat = self.first_stat = self.first_stat or new_stat
        # ctime reveals a write whose mtime was restored, but it also changes with the link count.
        has_same_links = old_stat.st_nlink == new_stat.st_nlink
        get_version = attrgetter(*VERSION_FIELDS, *["st_ctime_ns"] * has_same_links)
        if get_version(old_stat) != get_version(new_stat):
            raise BaggingError(f"{source_name} changed while it was being read.")


class Block(NamedTuple):
    """Bytes of a stream. If `is_paused`, they end with a line break, and no more have arrived."""

    content: bytearray
    is_last: bool = False
    is_paused: bool = False


class BlockReader(Protocol):
    """A source of UTF-8 text."""

    def read_block(self, prefix: bytes, size: int) -> Block:
        """Return `prefix` followed by about `size` bytes, or by fewer at the end or a pause."""

    def get_progress(self) -> float | None:
        """Return the fraction of the input that has been read, or None if its size is unknown."""


class InputStream(BlockReader):
    """The content of `path`, decompressed and transcoded from `options.encoding` to UTF-8.

    If `is_rereadable` is true, input from a pipe is copied to a temporary file to allow multiple
    passes. A local file is verified against `version`, except in a single pass, during which it
    may grow. `signature` contains the first bytes of the content.
    """

    def __init__(
        self, path: str, name: str, options: ReadOptions, version: FileVersion, is_rereadable: bool
    ) -> None:
        self.name, self._encoding = name, options.encoding
        self._end_offset = sys.maxsize
        with translate_read_errors(self.name), ExitStack() as stack:
            self._file = stack.enter_context(open_bytes(path))
            self.can_reopen, self._version = can_reopen(path), None if is_uri(path) else version
            self._is_repeated = is_rereadable or bool(version.first_stat)
            if self._version:
                file_stat = os.fstat(self._file.fileno())
                self.is_pipe, file_size = not stat.S_ISREG(file_stat.st_mode), file_stat.st_size
                version.first_stat = version.first_stat or file_stat
            else:
                self.is_pipe, file_size = False, self._file.seek(0, os.SEEK_END)
                self._file.seek(0)
            self._file_size = None if self.is_pipe else file_size
            if is_rereadable and self.is_pipe:
                pipe, self._file = self._file, stack.enter_context(create_spool())
                shutil.copyfileobj(pipe, self._file)
                self._file_size = self._file.tell()
                self._file.seek(0)
            self._start_offset = self._file.tell() if self.can_rewind else 0
            self._open_stream()
            self.is_compressed = self._stream is not self._file
            is_plain_pipe = not (self.can_rewind or self.is_compressed)
            self._can_pause = options.is_streaming and is_plain_pipe and os.name == "posix"
            self._deadline: float | None = None  # of the bytes read since the last pause
            self._pause_seconds, self._is_at_line_end = FIRST_PAUSE_SECONDS, False
            self._unread_block: Block | None = self._read_bytes(b"", SIGNATURE_BYTES)
            self.signature = bytes(self._unread_block.content)
            self._exit_stack = stack.pop_all()

    @property
    def can_rewind(self) -> bool:
        return self._file_size is not None

    @property
    def size(self) -> int:
        """The size of the file or of its spool in bytes, or 0 if it is unknown."""
        return self._file_size or 0

    def get_offset(self) -> int | None:
        """Return the file offset after the last block, or None if `select_range` cannot use it."""
        is_plain = self.can_reopen and not (self.is_compressed or self._decoder)
        return self._file.tell() if is_plain else None

    def select_range(self, byte_range: range) -> None:
        """Limit the following blocks to the bytes at the file offsets `byte_range`."""
        self._unread_block, self._end_offset = None, byte_range.stop
        self._file.seek(byte_range.start)

    def _open_stream(self) -> None:
        """Wrap the file in a decompressor, and create a decoder unless the encoding is UTF-8."""
        self._stream: Any = open_decompressor(self._file)
        self._decoder = None
        if codecs.lookup(self._encoding).name not in ("utf-8", "utf-8-sig"):
            # Undecodable bytes become invalid UTF-8, which is later reported with a line number.
            self._decoder = codecs.getincrementaldecoder(self._encoding)("surrogateescape")

    def rewind(self) -> None:
        """Return to the first byte. If any has been consumed, `can_rewind` must be true."""
        if self._unread_block is None:
            self._is_repeated = True
            with translate_read_errors(self.name):
                self._file.seek(self._start_offset)
                self._open_stream()

    def read_all(self) -> bytes:
        """Return the entire content, decompressed but not transcoded."""
        with translate_read_errors(self.name):
            block = self._read_block(b"", SIGNATURE_BYTES)
            while not block.is_last:
                block = self._read_block(bytes(block.content), len(block.content))
        return bytes(block.content)

    def read_block(self, prefix: bytes, size: int) -> Block:
        with translate_read_errors(self.name):
            if not self._decoder:
                return self._read_block(prefix, size)
            block = self._read_block(b"", size)
            text = self._decoder.decode(block.content, block.is_last)
            return block._replace(content=bytearray(prefix + text.encode(errors="surrogatepass")))

    def _read_block(self, prefix: bytes, size: int) -> Block:
        """Return `prefix` followed by `signature` if that is unread, or else by `size` bytes."""
        if block := self._unread_block:
            self._unread_block = None
            return block._replace(content=bytearray(prefix) + block.content)
        return self._read_bytes(prefix, size)

    def _read_bytes(self, prefix: bytes, size: int) -> Block:
        if self._can_pause:
            return self._read_available(bytearray(prefix), len(prefix) + size)
        max_size = self._end_offset - self._file.tell() if self.can_reopen else size
        content, end = bytearray(len(prefix) + min(size, max_size)), len(prefix)
        content[:end] = prefix
        while end < len(content) and (length := self._stream.readinto(memoryview(content)[end:])):
            end += length
        del content[end:]
        if self._version and self._is_repeated and not self.is_pipe:
            self._version.require_unchanged(self._file.fileno(), self.name)
        return Block(content, is_last=end < len(prefix) + size)

    def _read_available(self, content: bytearray, size: int) -> Block:
        """Extend `content` to at least `size` bytes, unless the pipe ends or pauses first.

        A producer that buffers its output rarely stops at a line end, so it causes no pause.
        """
        while len(content) < size:
            if self._deadline and self._is_at_line_end:
                timeout = max(self._deadline - time.monotonic(), 0)
                if not select.select([self._file], [], [], timeout)[0]:
                    self._deadline, self._pause_seconds = None, PAUSE_SECONDS
                    return Block(content, is_paused=True)
            if not (chunk := self._stream.read1(PIPE_READ_BYTES)):
                return Block(content, is_last=True)
            content += chunk
            self._is_at_line_end = chunk.endswith(b"\n")
            self._deadline = self._deadline or time.monotonic() + self._pause_seconds
        return Block(content)

    def get_progress(self) -> float | None:
        return self._file.tell() / self._file_size if self._file_size else None

    def close(self) -> None:
        self._exit_stack.close()


def iter_line_blocks(reader: BlockReader, size: int, name: str) -> Iterator[Block]:
    """Yield the content of `reader` as blocks of complete lines, through the last block.

    Raise BaggingError for the file `name` if a line exceeds MAX_ROW_BYTES.
    """
    remainder, is_last, line_number = b"", False, 1
    while not is_last:
        content, is_last, is_paused = reader.read_block(remainder, max(size, len(remainder)))
        end = (
            len(content) if is_last else max(content.rfind(b"\n"), content.rfind(b"\r", 0, -1)) + 1
        )
        remainder = bytes(content[end:])
        del content[end:]
        yield Block(content, is_last, is_paused)
        line_number += content.count(b"\n")
        if len(remainder) > MAX_ROW_BYTES:
            raise make_row_size_error(name, line_number)


def make_row_size_error(source_name: str, line_number: int, hint: str = "") -> BaggingError:
    cause = f"starts a row longer than the limit of {MAX_ROW_BYTES >> 20} MiB"
    return BaggingError(f"{source_name} line {line_number} {cause}.{hint}")


def require_utf8(block: bytes | bytearray, name: str, first_line: int, encoding: str) -> None:
    """Raise BaggingError if `block` is not valid UTF-8.

    The message includes the file name `name` and the line number, where `first_line` is the line
    number at which `block` starts.
    """
    if block.isascii():
        return
    try:
        block.decode()
    except UnicodeDecodeError as error:
        line = first_line + len((block[: error.start] + b".").splitlines()) - 1
        hint = ENCODING_HINT if encoding == "utf-8" else "Try another `encoding`"
        raise BaggingError(f"{name} line {line} is not {encoding.upper()}. {hint}.") from None
