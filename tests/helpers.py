"""Run commands, and write and read the files that tests use."""

import csv
import io
import json
import logging
import os
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bagging_cli.bundle import container
from bagging_cli.cli.main import run_command
from bagging_cli.dataset.training import read_training_table
from bagging_cli.dataset.transform import Transformer
from bagging_cli.io.formats import Input
from bagging_cli.io.output_directory import MANIFEST_NAME
from bagging_cli.options import ColumnOptions, ReadOptions, SamplingOptions

PROJECT_ROOT = Path(__file__).parent.parent
PENGUINS = PROJECT_ROOT / "sample_data" / "penguins.csv"
NEW_PENGUINS = PROJECT_ROOT / "sample_data" / "penguins_new.csv"
WEATHER = PROJECT_ROOT / "sample_data" / "weather.csv"
NEW_WEATHER = PROJECT_ROOT / "sample_data" / "weather_new.csv"
BASE_COMMAND = [sys.executable, "-m", "bagging_cli"]
TIMEOUT_SECONDS = 60


@dataclass
class CommandResult:
    """The standard output and standard error of a command."""

    stdout: bytes
    stderr: str

    @property
    def text(self):
        return self.stdout.decode()

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.text, newline="")))

    def get_column(self, name):
        return [row[name] for row in self.rows]


def build_command(*arguments):
    """Return the argument vector that runs the program in a new process."""
    return [*BASE_COMMAND, *map(str, arguments)]


def run_cli(*arguments, stdin=b"", exit_code=0):
    """Run a command in this process, assert its exit code, and return its output."""
    with tempfile.TemporaryFile("a+b") as stdout, tempfile.TemporaryFile("a+b") as stderr:
        with (
            _pipe_to_stdin(_to_bytes(stdin)),
            _redirect_output(stdout, stderr),
            isolate_logs_and_warnings(),
        ):
            actual_code = run_command([str(argument) for argument in arguments])
        stdout.seek(0)
        stderr.seek(0)
        return _verify_result(stdout.read(), stderr.read(), actual_code, exit_code)


def run_subprocess(*arguments, stdin=b"", exit_code=0, **options):
    """Run a command in a new process, for tests of its environment, limits or imports.

    `options` are passed to `subprocess.run`.
    """
    process = subprocess.run(
        build_command(*arguments), input=_to_bytes(stdin), capture_output=True, **options
    )
    return _verify_result(process.stdout, process.stderr, process.returncode, exit_code)


def _verify_result(stdout, stderr, actual_code, expected_code):
    error_text = stderr.decode()
    assert "Traceback" not in error_text, error_text
    assert actual_code == expected_code, error_text
    return CommandResult(stdout, error_text)


def _to_bytes(text_or_bytes):
    return text_or_bytes.encode() if isinstance(text_or_bytes, str) else text_or_bytes


@contextmanager
def _redirect_descriptor(descriptor, file):
    """Make `descriptor` refer to `file` for the duration of the context."""
    original_descriptor = os.dup(descriptor)
    os.dup2(file.fileno(), descriptor)
    try:
        yield
    finally:
        os.dup2(original_descriptor, descriptor)
        os.close(original_descriptor)


@contextmanager
def _pipe_to_stdin(stdin_bytes):
    """Make descriptor 0 a pipe that yields `stdin_bytes`, which may exceed the pipe's capacity."""
    read_descriptor, write_descriptor = os.pipe()

    def write_content():
        with suppress(BrokenPipeError), open(write_descriptor, "wb") as pipe:
            pipe.write(stdin_bytes)

    threading.Thread(target=write_content, daemon=True).start()
    with open(read_descriptor, "rb") as pipe, _redirect_descriptor(0, pipe):
        yield


@contextmanager
def _redirect_output(stdout, stderr):
    """Redirect descriptors 1 and 2, `sys.stdout` and `sys.stderr` to the two files."""
    with (
        _redirect_descriptor(1, stdout),
        _redirect_descriptor(2, stderr),
        open(1, "w", encoding="utf-8", closefd=False) as text_stdout,
        open(2, "w", 1, "utf-8", "backslashreplace", closefd=False) as text_stderr,
        redirect_stdout(text_stdout),
        redirect_stderr(text_stderr),
    ):
        yield


@contextmanager
def isolate_logs_and_warnings():
    """Restore the package's log level, and give each run an empty warning registry.

    The program reports a library's `UserWarning` on standard error, so that category keeps its
    default action. All other categories remain errors.
    """
    logger = logging.getLogger("bagging_cli")
    original_level = logger.level
    try:
        with warnings.catch_warnings(action="default", category=UserWarning):
            yield
    finally:
        logger.setLevel(original_level)


def wait_until(condition):
    """Poll `condition` until it is true, and fail after `TIMEOUT_SECONDS`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {TIMEOUT_SECONDS} seconds"
        time.sleep(0.01)


def write_file(text_or_bytes, name="data.csv"):
    """Write text or bytes to the file `name`, and return its path."""
    path = Path(name)
    path.write_bytes(_to_bytes(text_or_bytes))
    return path


def to_csv(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue()


def write_table(name="data.csv", /, **columns):
    """Write a CSV file with one column for each keyword, and return its path."""
    return write_file(to_csv([list(columns), *zip(*columns.values(), strict=True)]), name)


def write_frame(frame, name="data.csv", **options):
    """Write a pandas frame to a CSV file without its index, and return `name`."""
    frame.to_csv(name, index=False, **options)
    return name


def read_csv_rows(path, **dialect):
    """Read all rows, including the header, with the standard library's CSV reader."""
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, **dialect))


def read_directory(directory="."):
    """Return the content of each regular file in `directory`, by file name."""
    return {path.name: path.read_bytes() for path in Path(directory).iterdir() if path.is_file()}


def read_output_files(directory):
    """Return `read_directory(directory)` without the manifest, which differs between runs."""
    return {
        name: file_bytes
        for name, file_bytes in read_directory(directory).items()
        if name != MANIFEST_NAME
    }


def read_cells(path, required_names=(), **read_options):
    """Read all rows, including the header, with the package's reader."""
    with Input([str(path)], ReadOptions(**read_options)).open(required_names) as input_table:
        rows = [input_table.header.cells]
        for batch in input_table.iter_batches():
            columns = batch.read_columns(range(len(input_table.header)))
            rows += map(list, zip(*(column.to_pylist() for column in columns), strict=True))
    return rows


def read_dataset(path, target="y", read_options=None, **column_options):
    """Read a training dataset, inferring its schema."""
    input_source = Input([str(path)], ReadOptions(**read_options or {}))
    with input_source.open([target], is_rereadable=True) as input_table:
        return read_training_table(
            input_table, ColumnOptions(target, **column_options), SamplingOptions()
        )


def read_features(path, schema, **read_options):
    """Encode a file with `schema`, and return an array of shape (feature_count, row_count)."""
    with Input([str(path)], ReadOptions(**read_options)).open(schema.input_names) as input_table:
        transformer = Transformer(input_table, schema)
        return np.hstack(
            list(transformer.map_validated_batches(lambda _, batch: batch.feature_values))
        )


def infer_column(cells, name="x", has_decimal_point=False, **options):
    """Return the column that is inferred from `cells`, and its features.

    The features have shape (feature_count, row_count). A constant column, "z_filler", sorts
    last and remains as a feature if the column `name` is ignored. If `has_decimal_point`, the
    target column uses a decimal point, which is evidence of the file's decimal separator.
    """
    row_count = len(cells)
    targets = np.arange(row_count) + (0.5 if has_decimal_point else 0)
    path = write_table(**{name: cells}, z_filler=[1] * row_count, y=targets)
    dataset = read_dataset(path, task="regression", **options)
    return dataset.schema.columns[0], dataset.feature_values[:-1]


def unpack_bundle(path):
    """Return the parsed manifest and the array bytes of a bundle."""
    with Path(path).open("rb") as file:
        _, manifest, array_bytes = container.read_container(file, "")
    return json.loads(manifest), array_bytes


def repack_bundle(manifest, array_bytes, name="modified.joblib"):
    """Write a bundle with a valid checksum, and return `name`."""
    with Path(name).open("wb") as file:
        container.write_container(json.dumps(manifest), bytes(array_bytes), file)
    return name
