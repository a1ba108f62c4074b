"""Run tasks in joblib's process pool, for a learner whose threads would block each other."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from queue import SimpleQueue

from joblib.externals.loky import get_reusable_executor

from bagging_cli.errors import BaggingError
from bagging_cli.execution import get_thread_count, map_in_threads
from bagging_cli.warning_filter import capture_warnings, replay_warnings

# A worker takes over a second to import scikit-learn, so shorter workloads do not start any.
WORKER_START_DELAY_SECONDS = 0.2
PARENT_POLL_SECONDS = 0.1


def map_in_processes[T](function: Callable[[int], T], indices: range) -> Iterator[T]:
    """Yield `function(index)` for each of `indices`, in order, with one task per process at a time.

    The current process runs tasks from the start. Each worker process joins once it has unpickled
    `function`, so no task waits for a worker to start.
    """
    idle_runners: SimpleQueue[Callable[[int], T]] = SimpleQueue()
    idle_runners.put(function)
    worker_count = min(get_thread_count(), len(indices)) - 1

    def run_task(index: int) -> T:
        runner = idle_runners.get()
        try:
            return runner(index)
        finally:
            idle_runners.put(runner)

    def start_workers() -> None:
        pool = get_reusable_executor(
            worker_count, initializer=_initialize_worker, initargs=(os.getpid(),)
        )

        def run_in_worker(index: int) -> T:
            return replay_warnings(*pool.submit(capture_warnings, function, index).result())

        def register_worker(warmup_task: Future[bool]) -> None:
            if not warmup_task.exception():
                idle_runners.put(run_in_worker)

        for _ in range(worker_count):
            pool.submit(callable, function).add_done_callback(register_worker)

    start_timer = threading.Timer(WORKER_START_DELAY_SECONDS, start_workers)
    if not multiprocessing.current_process().daemon:  # a daemonic process cannot have children
        start_timer.start()
    try:
        yield from map_in_threads(run_task, indices)
    except BrokenExecutor:
        raise BaggingError("a worker process was killed, perhaps for lack of memory.") from None
    finally:
        start_timer.cancel()


def _initialize_worker(parent_id: int) -> None:
    """Ignore SIGINT, and exit this worker when the parent process `parent_id` exits."""

    def wait_for_parent() -> None:
        while os.getppid() == parent_id:
            time.sleep(PARENT_POLL_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_for_parent, daemon=True).start()
