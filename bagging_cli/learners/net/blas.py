"""Limit BLAS to one thread while networks are fitted.

Members already run in parallel, and the rounding of a matrix product depends on its thread count.
"""

import threading

lazy from threadpoolctl import OpenBLASController, threadpool_limits


class SharedBlasLimit:
    """A context manager for concurrent threads. The last to exit restores the process's limit."""

    def __init__(self) -> None:
        self._lock, self._user_count = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._user_count:
                self._limiter = threadpool_limits(1, "blas")
                OpenBLASController.clear_controlling_thread()  # lets another thread restore it
            self._user_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                self._limiter.restore_original_limits()
                OpenBLASController.clear_controlling_thread()


SINGLE_THREADED_BLAS = SharedBlasLimit()
