import os
import threading
from pathlib import Path

import pytest
from helpers import write_file

from bagging_cli import execution


@pytest.mark.parametrize(
    ("cgroup_files", "expected"),
    [
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_cgroup_quota_limits_core_count(monkeypatch, cgroup_files, expected):
    Path("cpu").mkdir()
    for name, file_text in cgroup_files.items():
        write_file(file_text, name)
    monkeypatch.setattr(execution, "CGROUP_ROOT", Path())
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert execution.count_usable_cores.__wrapped__() == expected


def test_non_integer_job_count_is_rejected():
    with pytest.raises(ValueError, match='`jobs` must be an integer or None, got "x"'):
        execution.set_job_count("x")


def test_idle_threads_of_enclosing_pool_share_work():
    barrier, thread_ids = threading.Barrier(3, timeout=30), set()

    def record_thread():
        barrier.wait()
        thread_ids.add(threading.get_ident())

    def run_task(_):
        with execution.share_with_idle_threads(record_thread, 10):
            record_thread()
        return len(thread_ids)

    with execution.set_job_count(3):
        assert list(execution.map_in_threads(run_task, [0])) == [3]


def test_work_is_not_shared_with_busy_threads_or_outside_pool():
    barrier, calls = threading.Barrier(2, timeout=30), []

    def run_task(_):
        barrier.wait()
        with execution.share_with_idle_threads(lambda: calls.append(1), 10):
            pass
        barrier.wait()

    with execution.set_job_count(2):
        list(execution.map_in_threads(run_task, range(2)))
        with execution.share_with_idle_threads(lambda: calls.append(1), 10):
            pass
    assert calls == []


def test_error_in_idle_thread_reaches_caller():
    has_started = threading.Event()

    def raise_error():
        has_started.set()
        raise MemoryError

    def run_task(_):
        with execution.share_with_idle_threads(raise_error, 1):
            has_started.wait(30)

    with execution.set_job_count(2), pytest.raises(MemoryError):
        list(execution.map_in_threads(run_task, [0]))
