"""Run commands on a Dask cluster whose processes are restricted to the loopback interface."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import PENGUINS, PROJECT_ROOT, WEATHER, read_directory, run_cli, wait_until

LOOPBACK_COMMAND = [sys.executable, str(PROJECT_ROOT / "tests" / "loopback.py")]
LOOPBACK_FLAGS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
TRAINING_TIMEOUT_SECONDS = 120

# Each script is the `sitecustomize` module of a worker.
CRASH_ON_THIRD_FIT = """
import itertools, os, signal
from bagging_cli.ensemble.member_spec import MemberSpec

original_fit, call_counter = MemberSpec.fit_member, itertools.count()

def fit(*arguments):
    if next(call_counter) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return original_fit(*arguments)

MemberSpec.fit_member = fit
"""
BLOCK_IN_FIT = """
import pathlib, time
from bagging_cli.ensemble.member_spec import MemberSpec

def fit(*_):
    pathlib.Path("fit_started").touch()
    time.sleep(100)

MemberSpec.fit_member = fit
"""
HIDE_DATA = """
import errno, sys

def hide_data(event, arguments):
    if event == "open" and "/data/" in str(arguments[0]):
        raise FileNotFoundError(errno.ENOENT, "No such file or directory")

sys.addaudithook(hide_data)
"""
BLOCK_IN_PREDICT = """
import pathlib, time
from bagging_cli.workflows.predict import Predictor

original_compute = Predictor.compute_columns

def compute_columns(*arguments):
    with open("predict_calls", "a") as file:
        file.write("x")
    while not pathlib.Path("resume").exists():
        time.sleep(0.01)
    return original_compute(*arguments)

Predictor.compute_columns = compute_columns
"""
# The client's script, by which a small table is read by partition.
USE_SMALL_LIMITS = """
from bagging_cli.workflows import out_of_core

out_of_core.MAX_IN_MEMORY_CELL_COUNT = out_of_core.SAMPLE_CELL_COUNT = 0
"""
REPORT_OLD_VERSION = "import bagging_cli; bagging_cli.__version__ = '0.0.1'"
REPORT_OLD_LIBRARY = """
import pathlib

directory = pathlib.Path(__file__).with_name("{0}-0.0.1.dist-info")
directory.mkdir(exist_ok=True)
(directory / "METADATA").write_text("Name: {0}\\nVersion: 0.0.1")
"""


class Cluster:
    """A scheduler and its workers, as subprocesses that keep their files in `directory`."""

    def __init__(self, directory):
        self.directory, self.processes = directory, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()

    def start_scheduler(self):
        flags = ["--port", "0", "--scheduler-file", "scheduler.json"]
        self._start_process("scheduler", flags, os.environ)
        self.wait_for_text("scheduler.json", "}")
        self.address = json.loads((self.directory / "scheduler.json").read_text())["address"]

    def start_worker(self, startup_script=""):
        site_directory = self.directory / f"site_{len(self.processes)}"
        site_directory.mkdir()
        (site_directory / "sitecustomize.py").write_text(startup_script)
        search_path = os.pathsep.join([str(site_directory), str(PROJECT_ROOT)])
        flags = [self.address, "--no-nanny", "--nthreads", "1", "--local-directory", "."]
        self._start_process("worker", flags, os.environ | {"PYTHONPATH": search_path})
        self.wait_for_text(self.log_path.name, "Registered to")
        return self.processes[-1]

    def wait_for_text(self, file_name, expected_text=""):
        """Wait until the file `file_name` exists and contains `expected_text`.

        Raise AssertionError if the most recently started process exits first.
        """
        path = self.directory / file_name

        def has_text():
            assert self.processes[-1].poll() is None, self.log_path.read_text()
            return path.exists() and expected_text in path.read_text()

        wait_until(has_text)

    def _start_process(self, role, flags, environment):
        self.log_path = self.directory / f"{len(self.processes)}.log"
        arguments = [*LOOPBACK_COMMAND, f"distributed.cli.dask_{role}", *flags, *LOOPBACK_FLAGS]
        with self.log_path.open("w") as log_file:
            self.processes.append(
                subprocess.Popen(arguments, stderr=log_file, env=environment, cwd=self.directory)
            )


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.start_scheduler()
        yield cluster


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start_scheduler()
        cluster.start_worker()
        yield cluster


def start_command(*arguments, **options):
    command = [*LOOPBACK_COMMAND, "bagging_cli", *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def start_training(address, *arguments, **options):
    """Start a process that trains on the scheduler at `address` and writes remote.joblib."""
    flags = ["--scheduler", address, "-o", "remote.joblib"]
    return start_command("train", *arguments, *flags, **options)


def wait_for_exit(process):
    """Return the exit code and the standard error of `process`."""
    _, stderr = process.communicate(timeout=TRAINING_TIMEOUT_SECONDS)
    return process.returncode, stderr


def assert_matches_local_bundle(process, arguments):
    expected = run_cli("train", *arguments, "-o", "-").stdout
    assert wait_for_exit(process) == (0, "")
    assert Path("remote.joblib").read_bytes() == expected


@pytest.mark.parametrize(
    "flags",
    [
        "-t species -k auto --vote soft",
        "-t island --learner pair-boost",
        "-t island --learner net --param max_steps=20",
        "-t species --tune --text island",
    ],
)
def test_cluster_bundle_matches_local_bundle(shared_cluster, flags):
    arguments = [PENGUINS, *flags.split()]
    assert_matches_local_bundle(start_training(shared_cluster.address, *arguments), arguments)


def test_cluster_bundle_matches_local_bundle_after_worker_crash(cluster):
    cluster.start_worker()
    crashing_worker = cluster.start_worker(CRASH_ON_THIRD_FIT)
    arguments = [WEATHER, "-t", "temp", "-k", 40]
    assert_matches_local_bundle(start_training(cluster.address, *arguments), arguments)
    assert crashing_worker.poll() == -signal.SIGKILL


def test_training_recovers_when_only_worker_with_dataset_is_killed(cluster):
    blocked_worker = cluster.start_worker(BLOCK_IN_FIT)
    arguments = [PENGUINS, "-t", "species", "-k", 1]
    process = start_training(cluster.address, *arguments)
    cluster.wait_for_text("fit_started")
    cluster.start_worker()
    blocked_worker.kill()
    assert_matches_local_bundle(process, arguments)


def test_training_fails_when_all_workers_crash(cluster):
    cluster.start_worker(CRASH_ON_THIRD_FIT)
    process = start_training(cluster.address, WEATHER, "-t", "temp", "-k", 40)
    message = f"the cluster at {cluster.address} lost its workers or its scheduler. See their logs."
    assert wait_for_exit(process) == (1, f"Error: {message}\n")
    assert not Path("remote.joblib").exists()


def test_training_fails_without_workers(cluster):
    process = start_training(cluster.address, PENGUINS, "-t", "species")
    message = f"the scheduler at {cluster.address} has no workers."
    assert wait_for_exit(process) == (1, f"Error: {message}\n")


def test_training_fails_on_worker_version_mismatch(cluster):
    cluster.start_worker(REPORT_OLD_VERSION)
    exit_code, stderr = wait_for_exit(start_training(cluster.address, PENGUINS, "-t", "species"))
    assert exit_code == 1
    assert "has bagging 0.0.1" in stderr


def test_worker_must_match_only_in_libraries_of_learner(cluster):
    cluster.start_worker(REPORT_OLD_LIBRARY.format("lightgbm"))
    arguments = [PENGUINS, "-t", "species"]
    assert_matches_local_bundle(start_training(cluster.address, *arguments), arguments)
    exit_code, stderr = wait_for_exit(start_training(cluster.address, *arguments, "--tune"))
    assert exit_code == 1
    assert "the worker at" in stderr and "has lightgbm 0.0.1" in stderr


@pytest.fixture
def data_directory(rng):
    """Write four files sorted by class to `data`, and model.joblib, which lacks some classes."""
    frame = pd.DataFrame({"t": np.arange(4000), "y": np.repeat([*"abcdefgh"], 500)})
    frame["x"] = (frame.t // 500 + rng.normal(size=4000)).round(2)
    frame["c"] = rng.choice(["u", "v", "two\nlines"], 4000)
    os.mkdir("data")
    for index in range(4):
        frame[1000 * index : 1000 * (index + 1)].to_csv(f"data/{index}.csv", index=False)
    run_cli("train", "data/0.csv", "data/1.csv", "-t", "y", "--drop", "t", "-o", "model.joblib")
    return "data"


@pytest.mark.parametrize("flags", ["--drop t --balance y", "--time t --threshold f1 --positive h"])
def test_partitioned_bundle_matches_local_bundle(
    shared_cluster, data_directory, flags, monkeypatch
):
    Path("sitecustomize.py").write_text(USE_SMALL_LIMITS)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([os.getcwd(), str(PROJECT_ROOT)]))
    arguments = [data_directory, "-t", "y", "--size", 900, "-k", 3, "-q", *flags.split()]
    expected = wait_for_exit(start_command("train", *arguments, "-o", "local.joblib"))
    assert wait_for_exit(start_training(shared_cluster.address, *arguments)) == expected
    assert Path("remote.joblib").read_bytes() == Path("local.joblib").read_bytes()
    assert b"hashed_rows" in Path("remote.joblib").read_bytes()


@pytest.mark.parametrize(
    "command",
    [
        "predict --proba --explain 1",
        "predict --top 7 --positive a",
        "evaluate --json --by c --weight t --importance",
        "evaluate --json --memory 1MB",
        "check --json --fail-on none",
    ],
)
def test_cluster_output_matches_local_output(shared_cluster, data_directory, command):
    Path("data/2.csv").write_text(Path("data/2.csv").read_text() + "\n0,e,oops,new\n")
    arguments = [*command.split(), data_directory, "-m", "model.joblib"]
    expected = run_cli(*arguments)
    process = start_command(
        *arguments, "--scheduler", shared_cluster.address, stdout=subprocess.PIPE
    )
    stdout, stderr = process.communicate(timeout=TRAINING_TIMEOUT_SECONDS)
    assert (process.returncode, stderr, stdout) == (0, expected.stderr, expected.text)
    assert "Skipped 1 empty row in data/2.csv" in stderr


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_cluster_files_match_local_files(shared_cluster, data_directory, suffix):
    os.mkdir("typed")
    for index in range(2):
        run_cli("sample", f"data/{index}.csv", "-k", 1, "-o", f"typed/{index}.{suffix}")
    arguments = ["predict", "typed", "-m", "model.joblib"]
    for flags in ["--out-dir", "{}"], ["-o", f"{{}}.{suffix}"]:
        run_cli(*arguments, flags[0], flags[1].format("local"))
        remote_flags = [flags[0], flags[1].format("remote"), "--scheduler", shared_cluster.address]
        assert wait_for_exit(start_command(*arguments, *remote_flags)) == (0, "")
    assert read_directory("remote") == read_directory("local")
    assert Path(f"remote.{suffix}").read_bytes() == Path(f"local.{suffix}").read_bytes()


def start_prediction(cluster, path, **options):
    flags = ["-m", "model.joblib", "--out-dir", "out", "--scheduler", cluster.address]
    return start_command("predict", path, *flags, **options)


def test_worker_reports_malformed_row_with_its_file_and_line(shared_cluster, data_directory):
    Path("data/3.csv").write_text("t,y,x,c\n1,a,2,u\n1,a,2,u,extra\n1,a,2,u\n")
    exit_code, stderr = wait_for_exit(start_prediction(shared_cluster, data_directory))
    assert exit_code == 1
    assert stderr.startswith("Error: data/3.csv line 3 has 5 cells")
    assert sorted(os.listdir()) == ["data", "model.joblib"]


def test_scoring_standard_input_on_cluster_is_a_usage_error(shared_cluster, data_directory):
    with open("data/0.csv") as file:
        exit_code, stderr = wait_for_exit(start_prediction(shared_cluster, "-", stdin=file))
    assert (exit_code, "needs files that workers can open" in stderr) == (2, True)


def test_path_that_worker_lacks_is_a_clear_error(cluster, data_directory):
    cluster.start_worker(HIDE_DATA)
    exit_code, stderr = wait_for_exit(start_prediction(cluster, data_directory))
    assert exit_code == 1
    assert stderr.startswith("Error: the worker at tcp://127.0.0.1:")
    assert "cannot read data/0.csv: No such file or directory. Every worker needs" in stderr


def test_interrupt_cancels_tasks_and_leaves_no_output(cluster, data_directory):
    cluster.start_worker(BLOCK_IN_PREDICT)
    process = start_prediction(cluster, data_directory)
    cluster.wait_for_text("predict_calls", "x")
    process.send_signal(signal.SIGINT)
    assert wait_for_exit(process) == (-signal.SIGINT, "")
    Path("resume").touch()
    # The worker has one thread, so this command's tasks run after any that remain.
    arguments = ["data/0.csv", "-m", "model.joblib", "--scheduler", cluster.address]
    assert wait_for_exit(start_command("check", *arguments, "--fail-on", "none"))[0] == 0
    assert Path("predict_calls").read_text() == "x"
    assert not [*Path().glob("out"), *Path().glob(".bagging*")]


def test_unreachable_scheduler_prints_one_error_line():
    with socket.socket() as bound_socket:  # it does not listen, so connections are refused
        bound_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}"
        exit_code, stderr = wait_for_exit(start_training(address, PENGUINS, "-t", "species"))
    (error_line,) = stderr.splitlines()
    assert exit_code == 1
    assert "cannot reach" in error_line
