import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import pandas as pd
import psutil
import pytest
from helpers import PENGUINS
from sklearn.svm import SVC

import bagging_cli
from bagging_cli.ensemble import process_pool
from bagging_cli.execution import set_job_count

FORCED_POOL_SCRIPT = (
    "from bagging_cli.cli.main import main; from bagging_cli.ensemble import process_pool; "
    "process_pool.WORKER_START_DELAY_SECONDS = 0; main()"
)


@pytest.fixture
def forced_pool(monkeypatch):
    monkeypatch.setattr(process_pool, "WORKER_START_DELAY_SECONDS", 0)


def start_training(*options):
    arguments = ["train", PENGUINS, "-t", "species", "-o", "m", "-q", "-j", "2", *options]
    return subprocess.Popen(
        [sys.executable, "-c", FORCED_POOL_SCRIPT, *arguments], stderr=subprocess.PIPE
    )


@pytest.mark.usefixtures("forced_pool")
@pytest.mark.filterwarnings("ignore::UserWarning")  # the members stop before they converge
def test_members_with_global_rng_do_not_depend_on_job_count(rng):
    """Fit `LinearSVR`, whose instances in one process share liblinear's generator."""
    frame = pd.DataFrame(rng.normal(size=(3000, 20))).assign(y=rng.normal(size=3000))
    options = {"learner": "sklearn.svm.LinearSVR", "params": {"max_iter": 50}, "bags": 4}
    serial_model = bagging_cli.train(frame, "y", jobs=1, **options)
    parallel_model = bagging_cli.train(frame, "y", jobs=2, **options)
    assert parallel_model.predict(frame).equals(serial_model.predict(frame))


def test_short_workload_runs_in_current_process(monkeypatch):
    monkeypatch.setattr(process_pool, "WORKER_START_DELAY_SECONDS", 600)
    with set_job_count(2):
        assert set(process_pool.map_in_processes(lambda _: os.getpid(), range(4))) == {os.getpid()}


def test_long_workload_is_shared_with_worker_process():
    def get_process_id(index):
        time.sleep(0.05)
        return index, os.getpid()

    with (
        set_job_count(2),
        closing(process_pool.map_in_processes(get_process_id, range(2000))) as tasks,
    ):
        process_ids = set()
        for expected_index, (index, process_id) in enumerate(tasks):
            assert index == expected_index
            process_ids.add(process_id)
            if len(process_ids) == 2:
                break
    assert os.getpid() in process_ids and len(process_ids) == 2


def test_nested_ensemble_of_libsvm_members_does_not_deadlock(rng):
    X = rng.normal(size=(200, 4))
    inner_model = bagging_cli.BaggingClassifier(SVC(), 2, n_jobs=2)
    model = bagging_cli.BaggingClassifier(inner_model, 2, n_jobs=2, random_state=0)
    assert model.fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) > 0.8


def test_command_with_worker_processes_exits_silently():
    with start_training("--learner", "svm", "-k", "300") as process:
        assert (process.communicate(timeout=120)[1], process.returncode) == (b"", 0)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_worker_processes_terminate_with_their_parent(signal_number):
    with start_training("--learner", "svm", "-k", "100000") as process:
        deadline = time.monotonic() + 120
        while len(children := psutil.Process(process.pid).children()) < 3:  # with 2 trackers
            assert time.monotonic() < deadline and process.poll() is None
            time.sleep(0.1)
        time.sleep(1)
        process.send_signal(signal_number)
        stderr = process.communicate(timeout=60)[1]  # returns once every child has closed it
    assert (len(children), process.returncode) == (3, -signal_number)
    assert stderr == b"" or signal_number == signal.SIGKILL
