"""Run bagging commands within this process, on data frames written to the cache directory."""

import io
import json
from contextlib import redirect_stdout

from public_data import REAL_TABLES
from tables import CACHE_DIRECTORY

from bagging_cli.cli.main import run_bagging

TRAIN_PATH = CACHE_DIRECTORY / "accuracy.train.csv"
TEST_PATH = CACHE_DIRECTORY / "accuracy.test.csv"
MODEL_PATH = CACHE_DIRECTORY / "accuracy.model"
PREDICTIONS_PATH = CACHE_DIRECTORY / "accuracy.predictions.csv"


def run_cli(*arguments):
    """Run `bagging` with `arguments`, and return its exit code and its JSON output or None.

    Invalid input raises BaggingError.
    """
    with redirect_stdout(io.StringIO()) as stdout:
        exit_code = run_bagging.main([*map(str, arguments), "-q"], standalone_mode=False)
    return exit_code or 0, json.loads(stdout.getvalue() or "null")


def run_cli_json(*arguments):
    """Run `bagging` with `arguments` and --json, and return the parsed output."""
    return run_cli(*arguments, "--json")[1]


def write_csv(frame, path):
    """Write `frame` to `path` without its index, and return `path`."""
    frame.to_csv(path, index=False)
    return path


def train_model(frame, table_name, *options, model_path=MODEL_PATH):
    """Run `train` with `options` on `frame`, for the target of REAL_TABLES[table_name]."""
    target_name, task = REAL_TABLES[table_name]
    train_path = write_csv(frame, TRAIN_PATH)
    run_cli("train", train_path, "-t", target_name, "--task", task, "-o", model_path, *options)
