"""Control when the memory allocators acquire and release pages of system memory."""

import ctypes
import mmap
import sys

import pyarrow as pa

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # mallopt parameters, from malloc.h
HEADROOM_BYTES = 64 << 20


def reuse_freed_blocks() -> None:
    """Raise glibc's mmap and trim thresholds so that freed batch buffers are reused."""
    _call_glibc("mallopt", M_MMAP_THRESHOLD, 32 << 20)
    _call_glibc("mallopt", M_TRIM_THRESHOLD, 64 << 20)


def return_freed_blocks() -> None:
    """Lower glibc's mmap and trim thresholds, so that no thread's arena retains large blocks."""
    _call_glibc("mallopt", M_MMAP_THRESHOLD, 4 << 20)
    _call_glibc("mallopt", M_TRIM_THRESHOLD, 2 << 20)


def release_unused_memory() -> None:
    """Return the free pages of Arrow and glibc to the system, to lower the peak resident size."""
    pa.default_memory_pool().release_unused()
    _call_glibc("malloc_trim", 0)


def require_headroom() -> None:
    """Raise OSError unless HEADROOM_BYTES of memory can be mapped.

    Arrow and glibc abort the process on certain allocation failures. This check raises a
    recoverable error before such a failure.
    """
    mmap.mmap(-1, HEADROOM_BYTES, access=mmap.ACCESS_COPY).close()


def _call_glibc(function_name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), function_name, None)):
        function(*arguments)
