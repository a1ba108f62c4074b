"""Train on and score a table that is sorted by class, on a Dask cluster on the loopback interface.

Usage: python benchmarks/scale.py [ROW_COUNT] [--size DRAWS] [--only SECTION,...]

The table has 100 CSV files. The cluster has two single-threaded workers of 1 GB each, which their
nannies kill above that limit. Requires Linux, and about 100 bytes of disk space for each row.
"""

import argparse
import filecmp
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
from distributed import Client
from table_output import print_header, print_row

FEATURE_COUNT, CLASS_COUNT, WORKER_COUNT = 9, 4, 2
GROUP_SIZE, TEST_ROW_COUNT = 10, 20_000
MAX_BLOCKWISE_ROW_COUNT = 2_000_000  # the comparison of errors loads the table
DESIGN_PERCENT = 40  # of the rows, for the comparison of sampling designs
DESIGN_FLAGS = "--weight w", "--balance y", "--group g"
STARTUP_TIMEOUT_SECONDS = 300
LOOPBACK_FLAGS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
# Runs a command. On the first and the last progress report of each phase, and on exit, it sends a
# line to the benchmark and waits for the reply.
CLIENT_SCRIPT = """
import os, sys
from bagging_cli import progress
from bagging_cli.cli.main import run_command

events, setup_script, last_event = open(int(sys.argv[1]), "w"), sys.argv[2], None

def send_event(*event):
    global last_event
    if event != last_event:
        print(*event, file=events, flush=True)
        input()
    last_event = event

def report_progress(activity, fraction):
    if " of " in activity or activity == "Training":
        send_event(activity.split()[0], "end" if fraction == 1 else "start")

progress.listeners.append(report_progress)
exec(setup_script)
exit_code = run_command(sys.argv[3:])
send_event("Finishing", "end")
os._exit(exit_code)
"""
LOAD_TABLE = "from bagging_cli.workflows import out_of_core as m; m.MAX_IN_MEMORY_CELL_COUNT = {}"


def generate_rows(rng, labels):
    """Return a table with overlapping Gaussian classes, whose centers are the same in each call."""
    centers = np.random.default_rng(0).normal(0, 0.9, (FEATURE_COUNT, CLASS_COUNT))
    values = (centers[:, labels] + rng.normal(size=(FEATURE_COUNT, len(labels)))).round(3)
    columns = {f"x{index}": column for index, column in enumerate(values)}
    return pa.table(columns | {"y": np.take([*"abcd"], labels)})


def write_table(directory, row_count, file_count, has_design=False):
    """Write `row_count` rows, sorted by class, and return `directory`.

    The design consists of weights `w`, and groups `g` whose rows are spread over all files.
    """
    directory.mkdir()
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    for index in range(file_count):
        rows = np.arange(index * row_count // file_count, (index + 1) * row_count // file_count)
        rng = np.random.default_rng([1, index])
        table = generate_rows(rng, rows * CLASS_COUNT // row_count)
        if has_design:
            table = table.append_column("w", [rng.lognormal(size=len(rows)).round(2)])
            table = table.append_column(
                "g", [rng.integers(row_count // GROUP_SIZE, size=len(rows))]
            )
        pyarrow.csv.write_csv(table, directory / f"{index}.csv", options)
    return directory


@contextmanager
def start_cluster(directory):
    """Start a scheduler and the workers, and yield a client."""
    scheduler_path = directory / f"scheduler_{time.monotonic_ns()}.json"
    worker_flags = ["--nthreads", "1", "--memory-limit", "1GB", "--local-directory", directory]
    commands = [["scheduler", "--port", "0"], *[["worker", *worker_flags]] * WORKER_COUNT]
    flags = [*LOOPBACK_FLAGS, "--scheduler-file", scheduler_path]
    with (directory / "cluster.log").open("a") as log_file:
        processes = [
            psutil.Popen(
                [sys.executable, "-m", f"distributed.cli.dask_{role}", *role_flags, *flags],
                stderr=log_file,
            )
            for role, *role_flags in commands
        ]
    try:
        with Client(scheduler_file=scheduler_path, timeout=STARTUP_TIMEOUT_SECONDS) as client:
            client.wait_for_workers(WORKER_COUNT, STARTUP_TIMEOUT_SECONDS)
            yield client
    except RuntimeError:
        print((directory / "cluster.log").read_text()[-5000:], file=sys.stderr)
        raise
    finally:
        for process in processes:
            for child in process.children(recursive=True):
                child.kill()
            process.kill()
            process.wait()


def read_peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def list_workers(client):
    """Wait until all workers are running, and return their processes."""
    while True:
        client.wait_for_workers(WORKER_COUNT, STARTUP_TIMEOUT_SECONDS)
        pids = client.run(os.getpid, on_error="ignore").values()
        if len(pids) == WORKER_COUNT:
            return list(map(psutil.Process, pids))


def read_counters(client, client_process):
    """Return the totals of time and bytes since the processes started."""
    workers = list_workers(client)
    sent_bytes = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
    return Counter(
        seconds=time.monotonic(),
        worker_seconds=sum(sum(worker.cpu_times()[:2]) for worker in workers),
        client_seconds=sum(client_process.cpu_times()[:2]),
        read_bytes=sum(worker.io_counters().read_chars for worker in workers),
        sent_bytes=sum(sent_bytes.values()),
    )


@dataclass
class Run:
    """The measurements of one command."""

    phases: dict = field(default_factory=lambda: defaultdict(Counter))  # counters by phase name
    client_megabytes: float = 0
    worker_megabytes: float = 0
    kill_count: int = 0
    stdout: str = ""

    def sum_counter(self, name):
        return sum(counters[name] for counters in self.phases.values())


def run_client(arguments, client=None, kills_workers=False, setup_script=""):
    """Run a command on the cluster of `client`, or locally. Optionally kill a worker per phase."""
    read_descriptor, write_descriptor = os.pipe()
    command = [sys.executable, "-c", CLIENT_SCRIPT, write_descriptor, setup_script, *arguments]
    command += ["--scheduler", client.scheduler.address] if client else []
    run, pipes = Run(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = psutil.Popen(list(map(str, command)), pass_fds=[write_descriptor], **pipes)
    os.close(write_descriptor)
    is_measured = client and not kills_workers
    counters = read_counters(client, process) if is_measured else None
    with process, open(read_descriptor) as events:
        for phase, event in map(str.split, events):
            run.client_megabytes = read_peak_megabytes(process.pid)
            workers = list_workers(client) if client else []
            peaks = [read_peak_megabytes(worker.pid) for worker in workers]
            run.worker_megabytes = max([run.worker_megabytes, *peaks])
            if kills_workers and event == "start":
                (worker := workers[run.kill_count % WORKER_COUNT]).kill()
                worker.wait()
                run.kill_count += 1
            elif is_measured and event == "end":
                new_counters = read_counters(client, process)
                run.phases[phase] += new_counters - counters
                counters = new_counters
            print(file=process.stdin, flush=True)
        run.stdout = process.stdout.read()
    if process.wait():
        raise RuntimeError(f"{arguments} failed")
    return run


def list_commands(data_directory, output_directory, size):
    """Return the arguments of each command by name. Without a `size`, `train` chooses one."""
    model_path, size_flags = output_directory / "model.joblib", ["--size", size] if size else []
    output_directory.mkdir()
    model_flags = [data_directory, "-m", model_path]
    return {
        "train": ["train", data_directory, "-t", "y", "-o", model_path, "--json", *size_flags],
        "predict": ["predict", *model_flags, "--no-input", "--out-dir", output_directory / "parts"],
        "check": ["check", *model_flags, "--json"],
        "evaluate": ["evaluate", *model_flags, "--json"],
    }


def benchmark_failures(directory, data_directory, size, setup_script="", names=None):
    """Kill a worker in each phase, and compare the outputs with those of a local run."""
    columns = "Workers killed", "Client (MB)", "Worker (MB)", "Same bytes as a local run"
    print_header("A worker is killed in each phase", "Command", *columns)
    remote_directory, local_directory = directory / "remote", directory / "local"
    commands = list_commands(data_directory, remote_directory, size)
    with start_cluster(directory) as client:
        runs = {
            name: run_client(commands[name], client, True, setup_script)
            for name in names or commands
        }
    size = json.loads(runs["train"].stdout)["size"]
    commands = list_commands(data_directory, local_directory, size)
    commands["evaluate"] += ["--memory", "500MB"]  # the default for these workers
    for name, run in runs.items():
        is_equal = run_client(commands[name], setup_script=setup_script).stdout == run.stdout
        for path in filter(Path.is_file, local_directory.rglob("*")):
            remote_path = remote_directory / path.relative_to(local_directory)
            is_equal &= filecmp.cmp(path, remote_path, shallow=False)
        memory_cells = f"{run.client_megabytes:,.0f}", f"{run.worker_megabytes:,.0f}"
        print_row(f"`{name}`", run.kill_count, *memory_cells, "yes" if is_equal else "NO")


def benchmark_scaling(directory, row_counts, get_table, size):
    """Measure `train` and `predict` on each table, and the phases on the last."""
    columns = "Time (s)", "Worker CPU (s)", "Client CPU (s)", "Client (MB)", "Worker (MB)"
    print_header("Time and memory by table size", "Rows", "Command", *columns)
    counter_names = "seconds", "worker_seconds", "client_seconds"
    for row_count in row_counts:
        data_directory = get_table(row_count)
        commands, runs = list_commands(data_directory, directory / f"output_{row_count}", size), {}
        with start_cluster(directory) as client:
            for name in ("train", "predict"):
                runs[name] = run = run_client(commands[name], client)
                time_cells = (f"{run.sum_counter(key):.1f}" for key in counter_names)
                memory_cells = f"{run.client_megabytes:,.0f}", f"{run.worker_megabytes:,.0f}"
                print_row(f"{row_count:,}", f"`{name}`", *time_cells, *memory_cells)
    size = json.loads(runs["train"].stdout)["size"]
    title = f"Phases on {row_count:,} rows, with 10 bags of {size:,} draws"
    print_header(title, "Command", "Phase", *columns[:3], "Read (MB)", "Sent (MB)")
    for name, run in runs.items():
        for phase, counters in run.phases.items():
            time_cells = (f"{counters[key]:.1f}" for key in counter_names)
            byte_cells = (f"{counters[key] / 1e6:,.0f}" for key in ("read_bytes", "sent_bytes"))
            print_row(f"`{name}`", phase, *time_cells, *byte_cells)


def benchmark_designs(directory, row_count):
    """Measure `train` with each sampling design."""
    columns = "Worker CPU (s)", "Client CPU (s)", "Client (MB)", "Worker (MB)"
    print_header(f"Sampling designs on {row_count:,} rows", "Option", *columns)
    data_directory = write_table(directory / "designs", row_count, 100, has_design=True)
    command = list_commands(data_directory, directory / "design_output", None)["train"]
    for flags in DESIGN_FLAGS:
        with start_cluster(directory) as client:
            run = run_client([*command, *flags.split(), "--drop", "w", "--drop", "g"], client)
        time_cells = (f"{run.sum_counter(key):.1f}" for key in ("worker_seconds", "client_seconds"))
        memory_cells = f"{run.client_megabytes:,.0f}", f"{run.worker_megabytes:,.0f}"
        print_row(f"`{flags}`", *time_cells, *memory_cells)


def benchmark_error(directory, data_directory, row_count):
    """Compare the test error of partitioned bags, in-memory bags, and a tree for each file."""
    from sklearn.tree import DecisionTreeClassifier

    rng, size = np.random.default_rng(2), row_count // 10
    test_table = generate_rows(rng, rng.integers(CLASS_COUNT, size=TEST_ROW_COUNT))
    pyarrow.csv.write_csv(test_table, test_path := directory / "test.csv")
    print_header(f"{row_count:,} sorted rows, with bags of {size:,} draws", "Method", "Test error")
    for index, (method, max_cell_count) in enumerate(
        {"By partition": 0, "In memory": 10**12}.items()
    ):
        commands = list_commands(data_directory, directory / f"error_{index}", size)
        run_client(commands["train"], setup_script=LOAD_TABLE.format(max_cell_count))
        report = json.loads(run_client(["evaluate", test_path, *commands["evaluate"][2:]]).stdout)
        print_row(method, f"{1 - report['metrics']['accuracy']['value']:.2%}")
    test_frame, votes = test_table.to_pandas(), np.zeros((TEST_ROW_COUNT, CLASS_COUNT))
    for path in data_directory.iterdir():
        frame = pyarrow.csv.read_csv(path).to_pandas()
        tree = DecisionTreeClassifier(random_state=0).fit(frame.drop(columns="y"), frame.y)
        votes += tree.predict(test_frame.drop(columns="y"))[:, None] == [*"abcd"]
    error = np.mean(np.take([*"abcd"], votes.argmax(axis=1)) != test_frame.y)
    print_row("One tree for each file, by majority vote", f"{error:.2%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row_count", type=int, nargs="?", default=50_000_000)
    parser.add_argument("--size", type=int, help="[default: as large as fits the workers]")
    parser.add_argument("--only", default="scaling,failures,designs,error", metavar="SECTIONS")
    parser.add_argument(
        "--percents", type=int, nargs="+", default=[10, 40, 100], help="of the rows, in scaling"
    )
    parser.add_argument("--commands", nargs="+", help="in failures [default: all four]")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        directory, data_directories = Path(directory_name), {}

        def get_table(row_count):
            if row_count not in data_directories:
                data_directories[row_count] = write_table(
                    directory / str(row_count), row_count, 100
                )
            return data_directories[row_count]

        if "scaling" in arguments.only:
            row_counts = [arguments.row_count * percent // 100 for percent in arguments.percents]
            benchmark_scaling(directory, row_counts, get_table, arguments.size)
        if "failures" in arguments.only:
            data_directory = get_table(arguments.row_count)
            benchmark_failures(directory, data_directory, arguments.size, "", arguments.commands)
        if "designs" in arguments.only:
            benchmark_designs(directory, arguments.row_count * DESIGN_PERCENT // 100)
        if "error" in arguments.only:
            row_count = min(arguments.row_count, MAX_BLOCKWISE_ROW_COUNT)
            benchmark_error(directory, get_table(row_count), row_count)


if __name__ == "__main__":
    main()
