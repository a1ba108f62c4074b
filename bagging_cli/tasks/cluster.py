"""Run tasks on a Dask cluster, which schedules them, moves their data and repeats lost work."""

import logging
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import metadata
from itertools import cycle, islice, pairwise
from operator import getitem
from typing import Any, NamedTuple

lazy from distributed import Client, get_worker
lazy from distributed.protocol import pickle

from bagging_cli.errors import BaggingError, get_first_line, translate_errors
from bagging_cli.execution import set_job_count
from bagging_cli.tasks.runner import Stage, TaskRunner
from bagging_cli.version import __version__
from bagging_cli.warning_filter import capture_warnings, replay_warnings

log = logging.getLogger(__name__)

CONNECT_TIMEOUT_SECONDS = 5
RESULTS_PER_THREAD = 3  # bounds the results that wait on the workers for the client
# An expression and not a function, since a worker may have another release of bagging or none.
VERSION_EXPRESSION = "__import__('bagging_cli').__version__"

type Versions = dict[str, str | None]  # by distribution name


@contextmanager
def connect_cluster(address: str, memory: int | None) -> Iterator[TaskRunner]:
    """Connect to the Dask scheduler at `address`, validate its workers and yield a runner.

    On exit, the scheduler cancels the tasks that remain.
    """
    try:
        client_class = Client
    except ImportError:
        raise BaggingError("`scheduler` needs the dask extra: pip install distributed") from None
    logging.getLogger("distributed.client").setLevel(logging.ERROR)  # it warns of each retry
    try:
        client = client_class(
            address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False, direct_to_workers=False
        )
    except (OSError, ValueError, TypeError) as error:
        raise BaggingError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        yield _ClusterRunner(client, address, memory)


class _ClusterRunner(TaskRunner):
    is_remote = True

    def __init__(self, client: Any, address: str, memory: int | None) -> None:
        super().__init__(memory)
        self._client, self._address = client, address
        self._versions: Versions = {}
        self._last_upload: tuple[Any, Any] | None = None
        with self._translate_errors():
            try:
                client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
            except TimeoutError:
                raise BaggingError(f"the scheduler at {address} has no workers.") from None
            self._workers = list(client.scheduler_info(n_workers=-1)["workers"].values())
            for worker, version in client.run(eval, VERSION_EXPRESSION, on_error="return").items():
                actual = {"bagging": version if isinstance(version, str) else None}
                _require_versions(f"the worker at {worker}", actual, {"bagging": __version__})
        self.require_libraries(["numpy"])

    def _get_memory_limit(self) -> int:
        worker_limits = filter(None, (worker["memory_limit"] for worker in self._workers))
        return min([super()._get_memory_limit(), *worker_limits])

    def count_budget_shares(self) -> int:
        """Half of a worker's budget is left for the values that Dask holds between tasks."""
        return 2 * max(worker["nthreads"] for worker in self._workers)

    def require_libraries(self, library_names: Iterable[str]) -> None:
        if versions := _get_versions(*set(library_names) - self._versions.keys()):
            self._versions = self._versions | versions
            with self._translate_errors():
                for worker, actual in self._client.run(_get_versions, *versions).items():
                    _require_versions(f"the worker at {worker}", actual, versions)

    def run_stages(self, *stages: Stage) -> Iterator[Any]:
        with self._translate_errors():
            inputs = None
            for stage, next_stage in pairwise(stages):
                inputs = self._shuffle_outputs(stage, inputs, len(next_stage.items))
            futures = self._submit_tasks(stages[-1], inputs, None)
            thread_count = sum(worker["nthreads"] for worker in self._workers)
            pending_futures = deque(islice(futures, RESULTS_PER_THREAD * thread_count))
            for _ in stages[-1].track_tasks(stages[-1].items):
                output = self._wait_for(pending_futures.popleft().result)
                pending_futures.extend(islice(futures, 1))
                for level, message in output.log_entries:
                    log.log(level, message)
                yield replay_warnings(output.result, output.warnings)

    def _shuffle_outputs(self, stage: Stage, inputs: Any, output_count: int) -> list[list[Any]]:
        """Run `stage`, and return the futures of the inputs of each of `output_count` tasks."""
        futures, outputs = deque(self._submit_tasks(stage, inputs, output_count)), []
        for future in futures:
            arguments = [future] * output_count, range(output_count)
            outputs.append(self._client.map(getitem, *arguments, pure=False))
        for _ in stage.track_tasks(stage.items):
            if error := self._wait_for(futures.popleft().exception):
                raise error
        return list(map(list, zip(*outputs, strict=True)))

    def _submit_tasks(self, stage: Stage, inputs: Any, output_count: int | None) -> Iterator[Any]:
        """Submit the next task of `stage` in each iteration, and yield its future."""
        if not self._last_upload or self._last_upload[0] is not stage.shared:
            self._last_upload = stage.shared, self._upload_value(stage.shared)
        task = self._upload_value(_Task(stage.function, self._versions, output_count))
        shared = self._last_upload[1]
        # Without a preferred worker, Dask keeps the tasks on the worker that has their inputs.
        thread_counts = self._client.nthreads()
        workers = [worker for worker, threads in thread_counts.items() for _ in range(threads)]
        for item, worker in zip(stage.items, cycle(workers or [None])):
            arguments = task, shared, item, *([] if inputs is None else [inputs.pop(0)])
            yield self._client.submit(
                _Task.run, *arguments, pure=False, workers=worker, allow_other_workers=True
            )

    def _upload_value(self, value: object) -> Any:
        """Submit `value` to the cluster as a task, and return its future.

        Unlike scattered data, a task result is recomputed after a worker failure.
        """
        with warnings.catch_warnings(action="ignore"):  # Dask warns that the task is large
            return self._client.submit(pickle.loads, pickle.dumps(value), pure=False)

    def _wait_for(self, method: Callable[..., Any]) -> Any:
        """Call the blocking `method` of a future. Raise CancelledError if no worker is left.

        The call runs in a thread, since a timeout of its own would abort a transfer in progress.
        """
        pool = ThreadPoolExecutor(1)
        call = pool.submit(method)
        pool.shutdown(wait=False)
        seconds_without_workers = 0
        while not wait([call], timeout=1).done:
            # `wait_for_workers` would disregard a worker that pauses to spill its data.
            seconds_without_workers = 0 if self._client.nthreads() else seconds_without_workers + 1
            if seconds_without_workers > CONNECT_TIMEOUT_SECONDS:
                raise CancelledError
        return call.result()

    def _translate_errors(self) -> AbstractContextManager[None]:
        def format_message(error: Exception) -> str:
            subject = f"the cluster at {self._address}"
            if isinstance(error, CancelledError):
                return f"{subject} lost its workers or its scheduler. See their logs."
            return f"{subject} failed: {get_first_line(error)}"

        return translate_errors(format_message)


class _Output(NamedTuple):
    result: Any
    warnings: list[str]
    log_entries: list[tuple[int, str]]


class _LogRecorder(logging.Handler):
    """Records the level and the text of each message in the list of the current task."""

    entries: ContextVar[list[tuple[int, str]]] = ContextVar("entries")

    def emit(self, record: logging.LogRecord) -> None:
        self.entries.get([]).append((record.levelno, record.getMessage()))


class _Task(NamedTuple):
    """The part of a task that is common to a stage. `output_count` is None for the last stage."""

    function: Callable[..., Any]
    versions: Versions
    output_count: int | None

    def run(self, shared: Any, item: Any, inputs: list[list[Any]] | None = None) -> Any:
        """Return an `_Output` in the last stage, and otherwise a list of values for each index."""
        _require_versions(
            "a worker that joined later", _get_versions(*self.versions), self.versions
        )
        values = [] if inputs is None else [[value for values in inputs for value in values]]
        with set_job_count(1), _record_logs() as log_entries, _explain_missing_paths():
            result, messages = capture_warnings(self.function, shared, item, *values)
            if self.output_count is None:
                return _Output(result, messages, log_entries)
            outputs: list[list[Any]] = [[] for _ in range(self.output_count)]
            for index, value in result:
                outputs[index].append(value)
            return outputs


@contextmanager
def _record_logs() -> Iterator[list[tuple[int, str]]]:
    package_log = logging.getLogger("bagging_cli")
    package_log.setLevel(logging.INFO)
    package_log.addHandler(_LOG_RECORDER)  # has no effect the second time
    with _LogRecorder.entries.set([]):
        yield _LogRecorder.entries.get()


_LOG_RECORDER = _LogRecorder()


@contextmanager
def _explain_missing_paths() -> Iterator[None]:
    try:
        yield
    except BaggingError as error:
        if not isinstance(error.__cause__, FileNotFoundError | PermissionError):
            raise
        remedy = "Every worker needs the inputs and the output directory at the same absolute path."
        raise BaggingError(f"the worker at {get_worker().address} {error} {remedy}") from None


def _get_versions(*library_names: str) -> Versions:
    return {name: _get_version(name) for name in library_names}


@cache
def _get_version(library_name: str) -> str | None:
    """Return the installed version of the distribution `library_name`, or None if it is absent."""
    return next((package.version for package in metadata.distributions(name=library_name)), None)


def _require_versions(worker_text: str, actual: Versions, expected: Versions) -> None:
    """Raise BaggingError unless a worker's `actual` library versions equal `expected`."""
    for name, version in actual.items():
        if version != expected[name]:
            version_text = f"{name} {version}" if version else f"no {name}"
            raise BaggingError(
                f"{worker_text} has {version_text}, and this is {name} {expected[name]}. "
                "Install the same version on every worker."
            )
