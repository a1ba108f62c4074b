"""Imports, progress output and help text of the commands."""

import os
import pty
import subprocess
import sys

import numpy as np
import pytest
from helpers import NEW_PENGUINS, PENGUINS, WEATHER, run_cli, run_subprocess, write_table

CLI_WITHOUT_PROGRESS_DELAY = (
    "from bagging_cli.cli import console, main; console.PROGRESS_DELAY_SECONDS = 0; main.main()"
)


def list_imported_modules(*arguments):
    """Run a command in a subprocess, and return the names of the modules that it imports."""
    command_result = run_subprocess(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    return {line.split()[-1] for line in command_result.stderr.splitlines()}


@pytest.mark.parametrize("case", ["sample", "train", "predict_dates", "predict_probabilities"])
def test_default_command_imports_no_slow_library(penguin_model, case):
    dates = [f"{day}/3/2020" for day in range(1, 29)]
    path = write_table(day=dates, cost=["$1,200.5"] * 28, y=np.arange(28))
    run_cli("train", path, "-t", "y", "-o", "m")
    arguments = {
        "sample": ["sample", PENGUINS],
        "train": ["train", path, "-t", "y", "-o", "m"],
        "predict_dates": ["predict", path, "-m", "m"],
        "predict_probabilities": ["predict", NEW_PENGUINS, "-m", penguin_model, "--proba"],
    }[case]
    module_names = list_imported_modules(*arguments)
    assert "numpy" in module_names
    assert not module_names & {"pandas", "sklearn", "rich", "joblib"}


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_directory_of_typed_files_imports_no_pandas(suffix):
    os.makedirs("data/part=1")
    run_cli("sample", WEATHER, "-o", f"data/part=1/a.{suffix}")
    run_cli("train", "data", "-t", "temp", "-o", "m")
    assert "pandas" not in list_imported_modules("predict", "data", "-m", "m", "-o", f"a.{suffix}")


def test_help_does_not_import_numpy():
    module_names = list_imported_modules("--help")
    assert "click" in module_names
    assert not [name for name in module_names if "numpy" in name]


def test_progress_is_displayed_only_on_terminal():
    arguments = ["train", PENGUINS, "-t", "species", "-o", "m"]
    command_line = [sys.executable, "-c", CLI_WITHOUT_PROGRESS_DELAY, *arguments]
    assert subprocess.run(command_line, capture_output=True, check=True).stderr == b""
    master_fd, slave_fd = pty.openpty()
    subprocess.run(command_line, stderr=slave_fd, check=True, env=os.environ | {"TERM": "xterm"})
    os.close(slave_fd)
    assert b"Reading" in os.read(master_fd, 1 << 16)
    os.close(master_fd)


@pytest.mark.parametrize(
    "command_name", ["", "sample", "train", "predict", "evaluate", "check", "inspect"]
)
def test_help_starts_with_example(command_name):
    help_text = run_cli(*command_name.split(), "--help").text
    assert help_text.splitlines()[2].strip().startswith(f"Example: bagging {command_name}")
