"""The execution context, and a thread pool whose results do not depend on the thread count."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from pathlib import Path

from bagging_cli.errors import OptionValueError

CGROUP_ROOT = Path("/sys/fs/cgroup")
# The files that hold a container's CPU quota and its period, for cgroups v2 and v1.
CPU_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])

_job_count: ContextVar[int | None] = ContextVar("jobs", default=None)
_enclosing_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


def set_job_count(job_count: int | None) -> AbstractContextManager[object]:
    """Return a context manager that sets the thread count to `job_count`.

    None or -1 selects all usable CPU cores.
    """
    if job_count is not None and not isinstance(job_count, Integral):
        raise OptionValueError("jobs", job_count, "an integer or None")
    return _job_count.set(job_count)


def get_thread_count() -> int:
    """Return the number of threads that the current context allows."""
    job_count = _job_count.get()
    return job_count if job_count and job_count > 0 else count_usable_cores()


@cache
def count_usable_cores() -> int:
    """Return the number of CPU cores permitted by the affinity mask and the cgroup CPU quota.

    The result equals `joblib.cpu_count()`. Importing joblib would increase the run time of a
    command on a small file by 20%.
    """
    core_count = os.process_cpu_count() or 1
    for file_names in CPU_QUOTA_FILES:
        with suppress(OSError, ValueError):  # the file is absent, or the quota is "max"
            quota_text = " ".join((CGROUP_ROOT / file_name).read_text() for file_name in file_names)
            quota, period = map(int, quota_text.split())
            if quota > 0 < period:
                return min(core_count, math.ceil(quota / period))
    return core_count


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items`, in input order, using a thread pool.

    At most 2 * thread_count items are prefetched. The pool is used even if the thread count is 1,
    so that the main thread can handle signals while native code is running.
    """
    thread_count = get_thread_count()

    def initialize_thread() -> None:
        _job_count.set(thread_count)
        _enclosing_pool.set(pool)

    pool = ThreadPoolExecutor(thread_count, initializer=initialize_thread)
    try:
        yield from pool.map(function, items, buffersize=2 * thread_count)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def share_with_idle_threads(function: Callable[[], None], max_call_count: int) -> Iterator[None]:
    """Call `function` in each thread of the enclosing pool that is idle during the block.

    The enclosing pool is that of the `map_in_threads` call that runs the block. Since no thread may
    become idle, the block must be able to complete the work alone. On exit, at most
    `max_call_count` calls have been made, and all have returned.
    """
    pool, call_count = _enclosing_pool.get(), min(max_call_count, get_thread_count() - 1)
    futures = [pool.submit(function) for _ in range(call_count)] if pool else []
    try:
        yield
    finally:
        for future in [future for future in futures if not future.cancel()]:
            future.result()
