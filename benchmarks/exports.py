"""Run exported models on the real tables in each engine, and compare them with `predict`."""

import argparse
import logging
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from public_data import LEAKING_COLUMNS, REAL_TABLES, find_file
from table_output import print_header, print_row

import bagging_cli

sys.path.append(str(Path(__file__).parent.parent / "tests"))
lazy from engines import ENGINE_NAMES, open_engine

CONFIGURATIONS = frozendict(default={}, tuned={"tune": True})


def read_typed_table(path, model):
    """Return the input columns of the CSV file at `path`, in the types that a database has."""
    frame = pd.read_csv(path, sep=model._model.schema.delimiter, dtype=str, keep_default_na=False)
    converters = {
        "number": lambda cell: None if cell.strip() in ("", "NA") else float(cell),
        "date": lambda cell: pd.Timestamp(cell).to_pydatetime(),
        "category": lambda cell: cell or None,
    }
    return pa.table(
        {
            column.name: list(map(converters[column.type], frame[column.name]))
            for column in model._model.schema.inputs
        }
    )


def compare_outputs(result, predictions, probabilities):
    """Return the count of different labels, and the largest relative error of any number."""
    if probabilities is None:
        mismatch_count, actual, expected = 0, result.predictions, predictions
    else:
        mismatch_count = np.count_nonzero(np.array(result.predictions) != predictions.astype(str))
        actual, expected = result.probabilities, probabilities
    return mismatch_count, (np.abs(actual - expected) / np.abs(expected).clip(1e-12)).max()


def benchmark_model(model, path, engines, max_row_count):
    """Return the table cells for `model` on the rows of `path`, and whether all engines agree."""
    table, cells, comparisons = read_typed_table(path, model), [], [(0, 0.0)]
    start_seconds = time.perf_counter()
    predictions = model.predict(path).to_numpy()[:max_row_count]
    cells.append(f"{len(table) / (time.perf_counter() - start_seconds):,.0f}")
    table, probabilities = table[:max_row_count], None
    if model.describe()["task"] == "classification":
        probabilities = model.predict_proba(path).to_numpy()[:max_row_count]
    for engine in engines:
        with tempfile.TemporaryDirectory() as directory:
            result = engine.run_export(engine.export_model(model, directory), table)
        comparisons.append(compare_outputs(result, predictions, probabilities))
        cells.append(f"{len(table) / result.seconds:,.0f}")
    mismatch_count, error = np.max(comparisons, axis=0)
    cells = [f"{len(table):,}", *cells, int(mismatch_count), f"{error:.0e}"]
    return cells, mismatch_count == 0 and error <= 1e-9


def benchmark_exports(data_directory, table_names, configuration_names, engine_names, row_count):
    """Print the rows per second of each engine, and return whether all outputs are correct."""
    print_header(
        "Rows per second of exported models, including loading or planning",
        *("Table", "Model", "Rows", "predict", *engine_names, "Wrong labels", "Relative error"),
    )
    is_correct = True
    with ExitStack() as stack:
        engines = [stack.enter_context(open_engine(name)) for name in engine_names]
        for table_name in table_names:
            path = find_file(data_directory, f"{table_name}.csv")
            target_name, task = REAL_TABLES[table_name]
            dropped_names = LEAKING_COLUMNS if table_name == "bike_hour" else ()
            for name in configuration_names:
                options = {"task": task, "drop": dropped_names, **CONFIGURATIONS[name]}
                model = bagging_cli.train(path, target_name, jobs=1, **options)
                cells, is_equal = benchmark_model(model, path, engines, row_count)
                print_row(table_name, name, *cells)
                is_correct &= bool(is_equal)
    return is_correct


def run_benchmark(argv=None):
    """Run the selection in `argv`. Return the exit code, which is 1 if any output differs."""
    groups = REAL_TABLES, CONFIGURATIONS, ENGINE_NAMES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the directory of the public tables in docs/accuracy.md")
    help_text = "tables, models or engines: %(choices)s (default: all of each)"
    choices = [*group for group in groups]
    parser.add_argument("names", nargs="*", choices=choices, metavar="NAME", help=help_text)
    parser.add_argument("--rows", type=int, help="score only the first rows (default: all)")
    arguments = parser.parse_args(argv)
    selections = ([name for name in group if name in arguments.names] or group for group in groups)
    return int(not benchmark_exports(arguments.data, *selections, arguments.rows))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    sys.exit(run_benchmark())
