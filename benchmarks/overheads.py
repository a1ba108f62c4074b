"""Measure the overhead of startup, scaling, clusters and file formats."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from measurement import (
    BAGGING_EXECUTABLE,
    BENCHMARK_DIRECTORY,
    MAX_RUN_COUNT,
    measure_command,
    measure_commands,
    measure_run,
)
from table_output import print_header, print_row
from tables import (
    CACHE_DIRECTORY,
    DATED_TABLES,
    FLIGHTS_TABLE,
    FRIEDMAN_TABLE,
    LARGE_TABLES,
    SHAPE_TABLES,
    WIDE_TABLE,
    TableSpec,
    make_flights,
)
from training import OUTPUT_PATH, build_predict_command, build_train_command, get_model_path

SERIAL_FRACTION_TABLES = (*LARGE_TABLES, *DATED_TABLES, *SHAPE_TABLES)
STARTUP_RUN_COUNT = 20  # more than the default, since runs of a fraction of a second are noisy
CLUSTER_STARTUP_SECONDS = 10  # the wait for the Dask scheduler and workers to start


def print_ratio_header(title):
    """Print the header of a table whose rows come from `print_ratio_row`."""
    print_header(
        title,
        *("Command", "Baseline", "Time (s)", "Baseline (s)", "Time / baseline"),
        *("Memory (MB)", "Baseline (MB)"),
    )


def print_ratio_row(label, baseline_label, command, baseline_command, **options):
    """Measure both commands and print their time ratio.

    `options` are passed to `measure_commands`.
    """
    measured_run, baseline_run = measure_commands([command, baseline_command], **options)
    print_row(
        label,
        baseline_label,
        f"{measured_run.seconds:.2f}",
        f"{baseline_run.seconds:.2f}",
        f"{measured_run.seconds / baseline_run.seconds:.2f}",
        f"{measured_run.megabytes:,.0f}",
        f"{baseline_run.megabytes:,.0f}",
    )


def make_named_flights(row_count):
    """Sample flights with a column of people's names, which `train` must test and then ignore."""
    syllables = "al be co da el fi go ha".split()
    words = [f"{first}{second}".title() for first in syllables for second in syllables]
    names = np.random.default_rng(0).choice(words, (row_count, 3))
    return make_flights(row_count).assign(name=list(map(" ".join, names)))


def benchmark_startup():
    """Compare commands on 1,000 rows with a process that only imports the dependencies."""
    print_ratio_header("1,000 rows")
    table = FLIGHTS_TABLE.replace_row_count(1000)
    data_path, train_command = table.get_train_path(), build_train_command("bagging", table)
    named_table = TableSpec("named-flights", make_named_flights, 1000, "regression", 1)
    named_command = build_train_command("bagging", named_table)
    import_command = [sys.executable, "-c", "import click, numpy, joblib, pyarrow.compute"]
    click_command = [sys.executable, "-c", "import click"]
    for case in (
        ("`sample`", "imports only", [BAGGING_EXECUTABLE, "sample", data_path], import_command),
        ("`train`", "imports only", train_command, import_command),
        ("`predict`", "imports only", build_predict_command("bagging", data_path), import_command),
        ("`train`, with names", "imports only", named_command, import_command),
        ("`--help`", "importing click", [BAGGING_EXECUTABLE, "--help"], click_command),
        ("`train`", "`fastforest-fit`", train_command, build_train_command("fastforest", table)),
    ):
        print_ratio_row(*case, max_run_count=STARTUP_RUN_COUNT)


def benchmark_scaling():
    """Measure the effect of ten times the rows, and of one CPU core instead of two."""
    print_ratio_header("Scaling with rows and cores")
    scaled_table = FRIEDMAN_TABLE.replace_row_count(10 * FRIEDMAN_TABLE.row_count)
    tables = (scaled_table, FRIEDMAN_TABLE)
    scaled_label, baseline_label = (f"{table.row_count:,} rows" for table in tables)
    train_commands = [build_train_command("bagging", table) for table in tables]
    print_ratio_row(f"`train`, {scaled_label}", baseline_label, *train_commands)
    predict_commands = [
        build_predict_command("bagging", table.get_train_path()) for table in tables
    ]
    print_ratio_row(f"`predict`, {scaled_label}", baseline_label, *predict_commands)
    cpu_ids = sorted(os.sched_getaffinity(0))
    for table in (*LARGE_TABLES, scaled_table):
        command, label = build_train_command("bagging", table), f"`train`, {table.label}, one core"
        print_ratio_row(label, "two cores", command, command, cpu_sets=(cpu_ids[:1], cpu_ids[:2]))


def benchmark_serial_fraction():
    """Measure the fraction of the work of `train` that runs on one core, imports aside.

    On two cores, work c with a serial part s takes the time t = s + (c - s) / 2, so s = 2t - c.
    Both come from one run, which makes s independent of the speed of the cores. Waiting for the
    disk counts twice, and so does any other process, so the lowest of several runs is reported.
    """
    print_header(
        "The serial fraction of `train`, on two cores",
        *("Table", "Time (s)", "CPU time (s)", "Serial time (s)", "Serial / CPU time"),
    )
    cpu_ids = sorted(os.sched_getaffinity(0))[:2]
    small_path = FRIEDMAN_TABLE.replace_row_count(1000).get_train_path()
    for table in SERIAL_FRACTION_TABLES:
        command = [sys.executable, BENCHMARK_DIRECTORY / "time_command.py", small_path]
        command += [*build_train_command("bagging", table)[1:], "-q"]
        run_command = partial(
            subprocess.check_output,
            list(map(str, command)),
            preexec_fn=partial(os.sched_setaffinity, 0, cpu_ids),
        )
        runs = [json.loads(run_command()) for _ in range(MAX_RUN_COUNT)]
        seconds, cpu_seconds = min(runs, key=lambda run: run[0] / run[1])
        serial_seconds = 2 * seconds - cpu_seconds
        time_cells = (f"{value:.2f}" for value in (seconds, cpu_seconds, serial_seconds))
        print_row(table.label, *time_cells, f"{serial_seconds / cpu_seconds:.0%}")


def benchmark_structure_detection():
    """Compare `train` with `train --independent`, which skips structure detection."""
    print_ratio_header("Detection of duplicates, groups and time order")
    small_tables = [table.replace_row_count(10_000) for table in DATED_TABLES]
    for table in (*LARGE_TABLES, *DATED_TABLES, *small_tables):
        command, label = build_train_command("bagging", table), f"`train`, {table.label}"
        print_ratio_row(label, "`--independent`", command, [*command, "--independent"])


def benchmark_wide_table():
    """Measure single runs of `train`, `predict` and `check` on 50,000 columns."""
    print_header("50,000 columns", "Command", "Rows", "Time (s)", "Memory (MB)")
    cases = [("train", WIDE_TABLE.row_count, build_train_command("bagging", WIDE_TABLE))]
    for row_count in (100, 500, 2000):
        data_path = WIDE_TABLE.replace_row_count(row_count).get_train_path()
        cases.append(("predict", row_count, build_predict_command("bagging", data_path)))
        check_options = ["-m", get_model_path("bagging"), "--fail-on", "none"]
        cases.append(("check", row_count, [BAGGING_EXECUTABLE, "check", data_path, *check_options]))
    for name, row_count, command in cases:
        measured_run = measure_run(command)
        print_row(
            f"`{name}`",
            f"{row_count:,}",
            f"{measured_run.seconds:.1f}",
            f"{measured_run.megabytes:,.0f}",
        )


def benchmark_cluster():
    """Compare `train` on a Dask cluster on the loopback interface with `train` on threads."""
    print_ratio_header("A local Dask cluster of two single-threaded workers")
    options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    subcommands = [["scheduler", "--port", "0"], *[["worker", "--no-nanny", "--nthreads", "1"]] * 2]
    dask_executable = BAGGING_EXECUTABLE.with_name("dask")
    small_table = FLIGHTS_TABLE.replace_row_count(1000)
    cases = ((small_table, 10), (FRIEDMAN_TABLE, 10), (FRIEDMAN_TABLE, 100))
    with tempfile.TemporaryDirectory() as directory:
        scheduler_path = Path(directory, "scheduler.json")
        processes = [
            subprocess.Popen(
                [dask_executable, *subcommand, *options, "--scheduler-file", scheduler_path],
                stderr=subprocess.DEVNULL,
                cwd=directory,
            )
            for subcommand in subcommands
        ]
        try:
            time.sleep(CLUSTER_STARTUP_SECONDS)
            address = json.loads(scheduler_path.read_text())["address"]
            for table, member_count in cases:
                command = build_train_command("bagging", table, member_count)
                label = f"{table.row_count:,} rows, {member_count} members"
                print_ratio_row(label, "threads", [*command, "--scheduler", address], command)
        finally:
            for process in processes:
                process.kill()
                process.wait()


def benchmark_out_of_core():
    """Measure `sample` and `train` with small bags on a streamed 5 GB CSV file."""
    print_header("A 5 GB file", "Command", "Time (s)", "Memory (MB)")
    source_path = FLIGHTS_TABLE.replace_row_count(1_000_000).get_train_path()
    header, data_lines = source_path.read_bytes().split(b"\n", 1)
    with tempfile.NamedTemporaryFile(dir=CACHE_DIRECTORY) as data_file:
        data_file.writelines([header, b"\n", *[data_lines] * round(5e9 / len(data_lines))])
        data_file.flush()
        for command_line in ("sample -k 10 --size 100000", "train -t y --size 100000"):
            arguments = [*command_line.split(), data_file.name, "-o", OUTPUT_PATH]
            measured_run = measure_command([BAGGING_EXECUTABLE, *arguments])
            print_row(
                f"`{command_line}`", f"{measured_run.seconds:.0f}", f"{measured_run.megabytes:,.0f}"
            )


def benchmark_parquet():
    """Compare each command's wall-clock time on Parquet files and on CSV files."""
    model_path, parquet_path = CACHE_DIRECTORY / "parquet.joblib", CACHE_DIRECTORY / "table.parquet"
    # A trailing -o is completed with an output path in the format of the input.
    options_by_command = {
        "train": ["-t", "y", "-o", model_path],
        "predict": ["-m", model_path, "-o"],
        "evaluate": ["-m", model_path],
        "check": ["-m", model_path],
        "sample": ["-o"],
    }
    print_header("Parquet time / CSV time", "Table", *(f"`{name}`" for name in options_by_command))
    for table in LARGE_TABLES:
        csv_path = table.get_train_path()
        pl.read_csv(csv_path, infer_schema_length=None).write_parquet(parquet_path)
        time_ratios = []
        for name, options in options_by_command.items():
            commands = [
                [BAGGING_EXECUTABLE, name, path, *options]
                + ([OUTPUT_PATH.with_suffix(path.suffix)] if options[-1] == "-o" else [])
                for path in (csv_path, parquet_path)
            ]
            csv_run, parquet_run = measure_commands(commands, max_run_count=3)
            time_ratios.append(parquet_run.seconds / csv_run.seconds)
        print_row(table.name, *(f"{ratio:.2f}" for ratio in time_ratios))
