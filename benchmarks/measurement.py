"""Measure the wall-clock time and peak memory of processes. Requires Linux."""

import math
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from table_output import print_row

BENCHMARK_DIRECTORY = Path(__file__).parent
BAGGING_EXECUTABLE = Path(sys.executable).with_name("bagging")
# The virtual environment with the `peers` dependency group. `make bench` creates it.
PEER_VENV = Path(os.environ.get("PEER_VENV", BENCHMARK_DIRECTORY.parent / "build" / "peers"))

# A command is repeated until it has run MAX_RUN_COUNT times or for TIME_BUDGET_SECONDS in total.
MAX_RUN_COUNT = 5
TIME_BUDGET_SECONDS = 12
# A process's peak memory can only be read while it is alive, so it is polled at this interval.
POLL_INTERVAL_SECONDS = 0.005
# Listing child processes scans all of /proc, so it is done only once in this many polls.
POLLS_PER_CHILD_SCAN = 100

COMPARISON_COLUMNS = ("Time (s)", "Peer time (s)", "Speedup", "Memory (MB)", "Peer memory (MB)")


@dataclass(frozen=True)
class Measurement:
    """Wall-clock time, and peak resident set size summed over a process and its children."""

    seconds: float
    megabytes: float


def measure_run(command, cpu_ids=None, timeout_seconds=None):
    """Run `command` once, pinned to `cpu_ids` if given, and return its `Measurement`.

    A run that exceeds `timeout_seconds` is killed and has infinite `seconds`. A nonzero exit code
    raises RuntimeError.
    """
    with tempfile.TemporaryFile() as stderr_file:
        start_time = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=subprocess.DEVNULL,
            stderr=stderr_file,
            preexec_fn=cpu_ids and (lambda: os.sched_setaffinity(0, cpu_ids)),
        )
        peak_kilobytes, stop_event = {}, threading.Event()
        poll_thread = threading.Thread(
            target=_poll_peak_memory, args=(process.pid, peak_kilobytes, stop_event)
        )
        poll_thread.start()
        kill_timer = threading.Timer(timeout_seconds or threading.TIMEOUT_MAX, process.kill)
        kill_timer.start()
        process.wait()
        elapsed_seconds = time.perf_counter() - start_time
        kill_timer.cancel()
        stop_event.set()
        poll_thread.join()
        if timeout_seconds and elapsed_seconds >= timeout_seconds:
            return Measurement(math.inf, math.nan)
        if process.returncode:
            stderr_file.seek(0)
            stderr_tail = stderr_file.read().decode()[-500:]
            raise RuntimeError(f"{command} exited with code {process.returncode}: {stderr_tail}")
    return Measurement(elapsed_seconds, sum(peak_kilobytes.values()) / 1024)


def _poll_peak_memory(root_pid, peak_kilobytes, stop_event):
    """Record the VmHWM of `root_pid` and its descendants in `peak_kilobytes`, keyed by PID."""
    pids, poll_count = [root_pid], 0
    while not stop_event.wait(POLL_INTERVAL_SECONDS):
        poll_count += 1
        with suppress(psutil.Error, OSError, IndexError):  # the process has exited
            if poll_count % POLLS_PER_CHILD_SCAN == 0:
                children = psutil.Process(root_pid).children(recursive=True)
                pids = [root_pid, *(child.pid for child in children)]
            for pid in pids:
                status_text = Path(f"/proc/{pid}/status").read_text()
                peak_kilobytes[pid] = int(status_text.split("VmHWM:")[1].split()[0])


def measure_commands(commands, cpu_sets=None, max_run_count=None, timeout_seconds=None):
    """Return the fastest `Measurement` of each of `commands`, pinned to its entry in `cpu_sets`.

    The runs are interleaved, so that a period of background load affects all commands equally.
    """
    cpu_sets = cpu_sets or [None] * len(commands)
    runs_by_command = [[] for _ in commands]
    for _ in range(max_run_count or MAX_RUN_COUNT):
        for command, cpu_ids, runs in zip(commands, cpu_sets, runs_by_command, strict=True):
            if sum(run.seconds for run in runs) < TIME_BUDGET_SECONDS:
                runs.append(measure_run(command, cpu_ids, timeout_seconds))
    return [min(runs, key=lambda run: run.seconds) for runs in runs_by_command]


def measure_command(command, timeout_seconds=None):
    """Return the fastest `Measurement` of repeated runs of `command`."""
    return measure_commands([command], timeout_seconds=timeout_seconds)[0]


def print_comparison(label_cells, bagging_command, peer_command):
    """Measure both commands, and print a row of `label_cells` and the COMPARISON_COLUMNS."""
    bagging_run, peer_run = measure_commands([bagging_command, peer_command])
    print_row(
        *label_cells,
        f"{bagging_run.seconds:.2f}",
        f"{peer_run.seconds:.2f}",
        f"{peer_run.seconds / bagging_run.seconds:.1f}",
        f"{bagging_run.megabytes:,.0f}",
        f"{peer_run.megabytes:,.0f}",
    )


def get_peer_executable(name):
    """Return the path of the executable `name` in PEER_VENV."""
    return PEER_VENV / "bin" / name


def build_peer_command(script_name, *arguments):
    """Return the command that runs `script_name` from benchmarks/peers in PEER_VENV."""
    script_path = BENCHMARK_DIRECTORY / "peers" / f"{script_name}.py"
    return [get_peer_executable("python"), script_path, *arguments]
