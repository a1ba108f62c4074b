"""Compare `train` with its peers. All grow unpruned trees on full bootstraps of all columns."""

import os
import subprocess
import sys
from statistics import geometric_mean

import pandas as pd
from measurement import (
    BAGGING_EXECUTABLE,
    build_peer_command,
    get_peer_executable,
    measure_command,
    measure_commands,
)
from table_output import print_header, print_row
from tables import CACHE_DIRECTORY, LARGE_TABLES, SHAPE_TABLES, generate_grid

FASTFOREST_OPTIONS = (
    "--bootstrap-fraction 1 --bootstrap-max 100000000 --replacement true "
    "--max-features 1.0 --min-node-size 2"
).split()
FASTEST_PEERS = ("oneDAL", "fastforest")
TOOLS = ("bagging", "scikit-learn", "YDF", *FASTEST_PEERS)
MEMBER_COUNT = 10  # the default of both bagging and scikit-learn
PEER_TIMEOUT_FACTOR = 10  # a peer's timeout, as a multiple of bagging's time
OUTPUT_PATH = CACHE_DIRECTORY / "output.csv"


def get_model_path(tool):
    return CACHE_DIRECTORY / f"model-{tool}"


def build_train_command(tool, table, member_count=MEMBER_COUNT):
    """Return the command with which `tool` fits `member_count` trees to `table` and saves them."""
    data_path, model_path = table.get_train_path(), get_model_path(tool)
    if tool == "bagging":
        options = ["-t", "y", "-o", model_path, "-k", member_count]
        return [BAGGING_EXECUTABLE, "train", data_path, *options]
    if tool == "fastforest":
        options = ["--target", "y", "--task", table.task, "-o", model_path]
        options += ["--n-trees", member_count, *FASTFOREST_OPTIONS]
        return [get_peer_executable("fastforest-fit"), data_path, *options]
    arguments = ["train", data_path, model_path, table.task, member_count]
    if tool == "YDF":
        return build_peer_command("run_ydf", *arguments)
    estimator_name = {"scikit-learn": "bagging", "oneDAL": "onedal"}[tool]
    return build_peer_command("run_sklearn", *arguments, estimator_name)


def build_predict_command(tool, data_path):
    """Return the command with which `tool` writes predictions for `data_path` to OUTPUT_PATH."""
    model_path = get_model_path(tool)
    if tool == "bagging":
        return [BAGGING_EXECUTABLE, "predict", data_path, "-m", model_path, "-o", OUTPUT_PATH]
    if tool == "fastforest":
        return [get_peer_executable("fastforest-predict"), model_path, data_path, "-o", OUTPUT_PATH]
    script_name = "run_ydf" if tool == "YDF" else "run_sklearn"
    return build_peer_command(script_name, "predict", data_path, model_path, OUTPUT_PATH)


def compute_test_error(tool, table):
    """Return the RMSE or error rate of `tool`'s saved model on the test set of `table`."""
    test_path = table.get_test_path()
    subprocess.run(build_predict_command(tool, test_path), check=True, capture_output=True)
    y_true, y_pred = pd.read_csv(test_path)["y"], pd.read_csv(OUTPUT_PATH)["prediction"]
    if table.task == "regression":
        return ((y_true - y_pred) ** 2).mean() ** 0.5
    return (y_true != y_pred).mean()


def get_model_megabytes(tool):
    """Return the size of `tool`'s saved model, which is a file or a directory."""
    model_path = get_model_path(tool)
    paths = [model_path, *model_path.rglob("*")]
    return sum(path.stat().st_size for path in paths if path.is_file()) / 2**20


def benchmark_train():
    """Compare the time, memory, model size and test error of all TOOLS on LARGE_TABLES."""
    print_header(
        f"`train`, {MEMBER_COUNT} members",
        *("Table", "Tool", "Time (s)", "Time / bagging", "Memory (MB)", "Model (MB)", "Test error"),
    )
    for table in LARGE_TABLES:
        train_runs = measure_commands([build_train_command(tool, table) for tool in TOOLS])
        for tool, train_run in zip(TOOLS, train_runs, strict=True):
            print_row(
                table.label if tool == TOOLS[0] else "",
                tool,
                f"{train_run.seconds:.2f}",
                f"{train_run.seconds / train_runs[0].seconds:.1f}",
                f"{train_run.megabytes:,.0f}",
                f"{get_model_megabytes(tool):,.1f}",
                f"{compute_test_error(tool, table):.4g}",
            )


def benchmark_shapes():
    """Compare `train` with the fastest peer on SHAPE_TABLES."""
    cases = [(table, MEMBER_COUNT) for table in SHAPE_TABLES]
    compare_with_fastest_peer("`train` on other shapes", cases)


def benchmark_grid():
    """Compare `train` with the fastest peer on random tables drawn from $GRID_SEED.

    The default seed is 1, because the implementation was optimized on the tables of seed 0.
    """
    seed = int(os.environ.get("GRID_SEED", 1))
    compare_with_fastest_peer(f"`train` on the grid of seed {seed}", generate_grid(seed))


def compare_with_fastest_peer(title, cases):
    """Print a row for each (table, member_count) in `cases`, then the geometric mean speedup.

    A peer times out once it is slower than an earlier peer, or PEER_TIMEOUT_FACTOR times slower
    than bagging.
    """
    print_header(
        title,
        *("Table", "Rows", "Members", "Time (s)", "Fastest peer", "Speedup"),
        *("Memory (MB)", "Peer memory (MB)", "Test error", "Peer test error"),
    )
    speedups = []
    for table, member_count in cases:
        bagging_run = measure_command(build_train_command("bagging", table, member_count))
        timeout_seconds, peer_runs = PEER_TIMEOUT_FACTOR * bagging_run.seconds, {}
        for tool in FASTEST_PEERS:
            command = build_train_command(tool, table, member_count)
            try:
                peer_runs[tool] = measure_command(command, timeout_seconds)
            except RuntimeError as error:  # for example, the peer ran out of memory
                print(f"{tool} failed to train on {table.name}: {error}", file=sys.stderr)
                continue
            timeout_seconds = min(timeout_seconds, peer_runs[tool].seconds)
        speedups.append(timeout_seconds / bagging_run.seconds)
        peer_name = min(peer_runs, key=lambda tool: peer_runs[tool].seconds)
        if peer_runs[peer_name].seconds > timeout_seconds:
            peer_name, speedup, peer_memory, peer_error = "", f"over {PEER_TIMEOUT_FACTOR}", "", ""
        else:
            speedup, peer_memory = f"{speedups[-1]:.1f}", f"{peer_runs[peer_name].megabytes:,.0f}"
            peer_error = f"{compute_test_error(peer_name, table):.4g}"
        print_row(
            *(table.name, f"{table.row_count:,}", member_count),
            *(f"{bagging_run.seconds:.2f}", peer_name, speedup),
            *(f"{bagging_run.megabytes:,.0f}", peer_memory),
            *(f"{compute_test_error('bagging', table):.4g}", peer_error),
        )
    print_row("geometric mean", *[""] * 4, f"{geometric_mean(speedups):.1f}", *[""] * 4)
