"""Find how much memory this process may use."""

import os
import sys
from contextlib import suppress
lazy import resource

from bagging_cli.execution import CGROUP_ROOT

# The remainder is for the interpreter, other processes and the error of an estimate.
SAFE_FRACTION = 0.5
# The files that hold a container's limit, for cgroups v2 and v1.
MEMORY_LIMIT_FILES = ("memory.max", "memory/memory.limit_in_bytes")


def read_memory_limit() -> int:
    """Return the least of the physical memory, the cgroup limit and `ulimit -v`, in bytes."""
    limits = [sys.maxsize]
    if os.name == "posix":
        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0] % 2**64)  # -1 is no limit
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for file_name in MEMORY_LIMIT_FILES:
        with suppress(OSError, ValueError):  # the file is absent, or the limit is "max"
            limits.append(int((CGROUP_ROOT / file_name).read_text()))
    return min(limits)
