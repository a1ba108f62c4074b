"""A bundle's container format: a pickled dict of four scalars, parsed without unpickling.

An `Unpickler` that refuses all classes would run no code either, but it would still execute
opcodes: ten bytes with a large memo index make it allocate gigabytes of memory.
"""

import pickle
import zlib
from collections.abc import Sequence
from types import SimpleNamespace
from typing import IO, Any
lazy import pickletools

from bagging_cli.errors import BaggingError
from bagging_cli.execution import map_in_threads

FORMAT_VERSION = 3
PICKLE_PROTOCOL = 4
FIELD_TYPES = frozendict(format=int, manifest=str, arrays=bytes, checksum=int)
MAX_PLACEHOLDER_BYTES = 1 << 16  # Pickle writes a value of this size or more outside any frame.
MAX_OPCODE_COUNT = 100  # Bounds the parsing of other pickles; a container has far fewer opcodes.

STRUCTURE_OPCODES = "PROTO FRAME EMPTY_DICT MARK MEMOIZE BINPUT SETITEM SETITEMS".split()
SCALAR_OPCODES = (
    "BININT BININT1 BININT2 LONG1 SHORT_BINUNICODE BINUNICODE BINUNICODE8 "
    "SHORT_BINBYTES BINBYTES BINBYTES8"
).split()


def _compute_checksum(manifest: str, chunks: Sequence[bytes | memoryview]) -> int:
    """Return the CRC-32 of `manifest` in UTF-8, followed by `chunks`."""
    checksum = zlib.crc32(manifest.encode(errors="replace"))
    for chunk, chunk_checksum in zip(chunks, map_in_threads(zlib.crc32, chunks), strict=True):
        checksum = zlib.crc32_combine(checksum, chunk_checksum, len(chunk))
    return checksum


def write_container(manifest: str, arrays: bytes | Sequence[memoryview], file: IO[bytes]) -> None:
    """Write `manifest` and `arrays`, whole or in chunks, to `file` in the container format.

    The output is identical to that of `joblib.dump`. To avoid joining the chunks, a placeholder is
    pickled, and they are written in its position.
    """
    chunks = [arrays] if isinstance(arrays, bytes) else arrays
    byte_count = sum(map(len, chunks))
    placeholder = bytes(min(byte_count, MAX_PLACEHOLDER_BYTES))
    scalars = FORMAT_VERSION, manifest, placeholder, _compute_checksum(manifest, chunks)
    container = pickle.dumps(dict(zip(FIELD_TYPES, scalars, strict=True)), PICKLE_PROTOCOL)
    head, _, tail = container.rpartition(placeholder)
    if byte_count > len(placeholder):
        head = head.removesuffix(_encode_length(len(placeholder))) + _encode_length(byte_count)
    file.writelines([head, *chunks, tail])


def _encode_length(byte_count: int) -> bytes:
    """Return the opcode and the length that precede `byte_count` > 255 bytes in a pickle."""
    opcode, size = (pickle.BINBYTES, 4) if byte_count < 1 << 32 else (pickle.BINBYTES8, 8)
    return opcode + byte_count.to_bytes(size, "little")


def read_container(file: IO[bytes], name: str) -> tuple[int, str, bytes]:
    """Return the format version, the manifest JSON and the array bytes of `file`.

    Error messages identify the file as `name`.
    """
    scalars, is_complete = _parse_scalars(file)
    if scalars[:1] != ["format"]:
        raise BaggingError(f"{name} is not a bundle. `bagging train` writes one.")
    fields = dict(zip(scalars[::2], scalars[1::2], strict=False))
    if type(version := fields.get("format")) is int and version > FORMAT_VERSION:
        raise BaggingError(
            f"{name} is a bundle of format {version}, from a newer release; this one reads up to "
            f"format {FORMAT_VERSION}. Upgrade bagging."
        )
    if not (
        is_complete
        and version in range(1, FORMAT_VERSION + 1)
        and {key: type(value) for key, value in fields.items()} == FIELD_TYPES
        and fields["checksum"] == _compute_checksum(fields["manifest"], [fields["arrays"]])
    ):
        raise BaggingError(f"{name} is a truncated or damaged bundle. Copy it again, or retrain.")
    return fields["format"], fields["manifest"], fields["arrays"]


def _parse_scalars(file: IO[bytes]) -> tuple[list[Any], bool]:
    """Return the leading scalars of the pickle in `file`, and whether parsing reached STOP."""
    scalars: list[Any] = []
    stream: Any = SimpleNamespace(read=file.read, readline=file.readline)  # a pipe cannot `tell`
    try:
        for opcode_index, (opcode, opcode_argument, _) in enumerate(pickletools.genops(stream)):
            if opcode.name in SCALAR_OPCODES:
                scalars.append(opcode_argument)
            elif opcode.name not in STRUCTURE_OPCODES or opcode_index > MAX_OPCODE_COUNT:
                return scalars, opcode.name == "STOP"
    except ValueError, OverflowError, MemoryError:  # a corrupted length field can have any value
        pass
    return scalars, False
