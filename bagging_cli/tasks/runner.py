"""The interface of a task runner, and its implementation on local threads."""

import os
import pickle
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from threading import Lock
from typing import IO, Any, NamedTuple

from bagging_cli.execution import get_thread_count, map_in_threads, set_job_count
from bagging_cli.progress import report_progress
from bagging_cli.tasks.memory import SAFE_FRACTION, read_memory_limit


class Stage(NamedTuple):
    """One task for each of `items`, which calls `function(shared, item)`.

    `shared` is sent to each worker once. Stages are joined by a shuffle: the tasks of every stage
    but the last yield pairs (index, value), and the task at that index of the next stage gets the
    list of those values as a third argument, in the order of the tasks that yielded them.
    """

    function: Callable[..., Any]
    shared: Any
    items: Sequence[Any]
    activity: str = ""  # labels the progress; none is reported if it is empty
    max_thread_count: int = sys.maxsize  # limits the concurrent tasks of a local run

    def track_tasks[T](self, results: Iterable[T]) -> Iterator[T]:
        """Yield `results`, one for each task, and report how many tasks are done."""
        for done_count, result in enumerate(results, 1):
            if self.activity:
                label = f"{self.activity} {done_count:,} of {len(self.items):,}"
                report_progress(label, done_count / len(self.items))
            yield result


class TaskRunner:
    """Runs tasks on the threads of this process. `memory` overrides `get_memory_budget`."""

    is_remote = False

    def __init__(self, memory: int | None = None) -> None:
        self._memory = memory

    def __reduce__(self) -> tuple[Any, ...]:
        return TaskRunner, ()  # a task runs its own tasks locally

    def get_memory_budget(self) -> int:
        """Return the bytes that a command may plan to use in each process."""
        return self._memory or int(SAFE_FRACTION * self._get_memory_limit())

    def _get_memory_limit(self) -> int:
        return read_memory_limit()

    def count_budget_shares(self) -> int:
        """Return the ratio of the memory budget to what one task may plan to use."""
        return 1

    def require_libraries(self, library_names: Iterable[str]) -> None:
        """Raise BaggingError unless the workers have this process's versions of the libraries."""

    def run_stages(self, *stages: Stage) -> Iterator[Any]:
        """Run `stages`, and yield the results of the last stage in the order of its items."""
        if len(stages) == 1:
            yield from _run_tasks(stages[0], None, None)
            return
        with tempfile.TemporaryFile() as file:
            spool, inputs = _Spool(file), None
            for stage in stages[:-1]:
                outputs = defaultdict(list)
                for entries in _run_tasks(stage, inputs, spool):
                    for index, load_value in entries:
                        outputs[index].append(load_value)
                inputs = outputs
            yield from _run_tasks(stages[-1], inputs, None)


type Loader = Callable[[], Any]


class _Spool:
    """Stores the values of a shuffle in `file`, so that memory holds only those in use."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, Lock()

    def store_value(self, value: Any) -> Loader:
        """Write `value`, and return a function that reads it."""
        with self._lock:
            offset = self._file.seek(0, os.SEEK_END)
            pickle.dump(value, self._file, 5)

        def load_value() -> Any:
            with self._lock:
                self._file.seek(offset)
                return pickle.load(self._file)

        return load_value


def _run_tasks(
    stage: Stage, inputs: defaultdict[int, list[Loader]] | None, spool: _Spool | None
) -> Iterator[Any]:
    """Yield the result of each task of `stage`. With a `spool`, it lists (index, Loader) pairs."""
    thread_count = min(get_thread_count(), stage.max_thread_count, len(stage.items))
    task_thread_count = get_thread_count() // thread_count

    def run_task(index: int) -> Any:
        values = [] if inputs is None else [[load_value() for load_value in inputs[index]]]
        with set_job_count(task_thread_count):
            result = stage.function(stage.shared, stage.items[index], *values)
            return [(i, spool.store_value(value)) for i, value in result] if spool else result

    # The thread pool reads its size when the first result is requested.
    results = stage.track_tasks(map_in_threads(run_task, range(len(stage.items))))
    with set_job_count(thread_count):
        first_result = next(results)
    yield first_result
    yield from results
