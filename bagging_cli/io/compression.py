"""Read and write gzip, bzip2, xz and Zstandard streams.

gzip streams use xopen, whose ISA-L backend is about five times as fast as the standard library for
compression and about twice as fast for decompression. xopen omits the timestamp from the gzip
header, so the output is deterministic.
"""

import bz2
import io
import lzma
import re
from typing import IO, Any
lazy from compression import zstd

lazy from xopen import xopen

# The length of the longest signature in MAGIC_PATTERNS.
MAGIC_BYTES = 10
MAGIC_PATTERNS = frozendict(
    gz=rb"\x1f\x8b",
    bz2=rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    xz=rb"\xfd7zXZ\x00",
    zst=rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd begins with a skippable frame
)
# The size of one read of compressed input.
CHUNK_BYTES = 1 << 16
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")


def open_compressor(file: IO[bytes], suffix: str) -> IO[bytes]:
    """Return a writer that compresses into `file`. `suffix` is one of COMPRESSED_SUFFIXES."""
    if suffix == ".gz":
        return xopen(file, "wb", threads=0, format="gz")
    return {".bz2": bz2, ".xz": lzma, ".zst": zstd}[suffix].open(file, "wb")


def open_decompressor(file: Any) -> IO[bytes]:
    """Return a decompressing reader for `file`, or `file` itself if no magic number matches."""
    if file.seekable():
        magic_bytes = file.read(MAGIC_BYTES)
        file.seek(-len(magic_bytes), io.SEEK_CUR)
    else:
        magic_bytes = file.peek(MAGIC_BYTES)
    match next((key for key in MAGIC_PATTERNS if re.match(MAGIC_PATTERNS[key], magic_bytes)), None):
        case "gz":
            return xopen(file, "rb", threads=0, format="gz")
        case "bz2":
            return io.BufferedReader(_MultiStreamReader(file, bz2.BZ2Decompressor()))
        case "xz":
            return io.BufferedReader(_MultiStreamReader(file, lzma.LZMADecompressor()))
        case "zst":  # the default window limit rejects files written in long-distance mode
            parameter = zstd.DecompressionParameter.window_log_max
            return io.BufferedReader(zstd.open(file, options={parameter: parameter.bounds()[1]}))
    return file


class _MultiStreamReader(io.RawIOBase):
    """A reader of concatenated compressed streams, which may be separated by null padding.

    `bz2.open` and `lzma.open` report end of file, without an error, if a stream after the first is
    corrupt or follows padding.
    """

    def __init__(self, file: IO[bytes], decompressor: Any) -> None:
        self._file, self._decompressor = file, decompressor

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Decompress into `buffer`, and return the byte count, which is 0 at end of file."""
        decompressed_bytes = b""
        while len(buffer) and not decompressed_bytes:
            chunk = b""
            if self._decompressor.eof:
                if not (chunk := self._skip_padding(self._decompressor.unused_data)):
                    break
                self._decompressor = type(self._decompressor)()
            elif self._decompressor.needs_input and not (chunk := self._file.read(CHUNK_BYTES)):
                raise EOFError("it ends in the middle of a compressed stream")
            decompressed_bytes = self._decompressor.decompress(chunk, len(buffer))
        buffer[: len(decompressed_bytes)] = decompressed_bytes
        return len(decompressed_bytes)

    def _skip_padding(self, chunk: bytes) -> bytes:
        """Return `chunk` without leading null bytes, reading further chunks if no bytes remain."""
        while not (chunk := chunk.lstrip(b"\0")):
            if not (chunk := self._file.read(CHUNK_BYTES)):
                break
        return chunk
