"""Measure single runs of the main commands and of the equivalent Python calls."""

import shlex
import sys

from measurement import BAGGING_EXECUTABLE, measure_run
from table_output import print_header, print_row
from tables import CACHE_DIRECTORY, TableSpec, format_labels, make_dated_flights

ROW_COUNTS = (1000, 100_000)
SCRIPT_PREAMBLE = """
import sys
from bagging_cli import check, evaluate, load, sample, train
DATA, MODEL, OUT = sys.argv[1:]
"""
# Maps a command line to the equivalent Python call, or to None if the API has none. The first
# entry writes the MODEL that later entries read.
PYTHON_CALLS = frozendict(
    {
        "train DATA -t y -o MODEL": "train(DATA, 'y').save(MODEL)",
        "train DATA -t y -o OUT --time date": "train(DATA, 'y', time='date').save(OUT)",
        "train DATA -t y -o OUT --group dest": "train(DATA, 'y', group='dest').save(OUT)",
        "train DATA -t y -o OUT --text route": "train(DATA, 'y', text='route').save(OUT)",
        "train DATA -t y -o OUT --threshold f1": "train(DATA, 'y', threshold='f1').save(OUT)",
        "train DATA -t y -o OUT --learner boost": "train(DATA, 'y', learner='boost').save(OUT)",
        "train DATA -t y -o OUT --tune": "train(DATA, 'y', tune=True).save(OUT)",
        "predict DATA -m MODEL -o OUT --proba": "load(MODEL).predict_proba(DATA)",
        "predict DATA -m MODEL -o OUT --explain 3": "load(MODEL).explain(DATA, 3)",
        "predict DATA -m MODEL -o OUT --top 100": None,
        "evaluate DATA -m MODEL": "evaluate(DATA, model=load(MODEL))",
        "evaluate DATA -m MODEL --against MODEL": (
            "evaluate(DATA, model=load(MODEL), against=load(MODEL))"
        ),
        "evaluate DATA -m MODEL --html OUT": None,
        "evaluate DATA -t y": "evaluate(DATA, 'y')",
        "check DATA -t y": "check(DATA, 'y')",
        "check DATA -m MODEL": "check(DATA, model=load(MODEL))",
        "sample DATA -o OUT": "sample(DATA)",
    }
)


def make_mixed_flights(row_count):
    """Sample flights with numeric, categorical, date and text features, and a binary target."""
    frame = make_dated_flights(row_count)
    routes = frame["carrier"] + " from " + frame["origin"] + " to " + frame["dest"]
    return frame.assign(route=routes, y=format_labels(frame["y"] > 15))


def benchmark_commands():
    """Measure the time and memory of each call in PYTHON_CALLS at each of ROW_COUNTS."""
    column_names = [
        f"{interface}, {row_count:,} rows"
        for row_count in ROW_COUNTS
        for interface in ("CLI", "Python")
    ]
    print_header("Time (s) and memory (MB) of each command", "Command", *column_names)
    for command_line, python_call in PYTHON_CALLS.items():
        cells = []
        for row_count in ROW_COUNTS:
            table = TableSpec("mixed-flights", make_mixed_flights, row_count, "classification")
            paths = {
                "DATA": table.get_train_path(),
                "MODEL": CACHE_DIRECTORY / f"commands-{row_count}.joblib",
                "OUT": CACHE_DIRECTORY / "commands.out",
            }
            arguments = [paths.get(token, token) for token in shlex.split(command_line)]
            cells.append(_format_run(measure_run([BAGGING_EXECUTABLE, *arguments])))
            if python_call:
                command = [sys.executable, "-c", SCRIPT_PREAMBLE + python_call, *paths.values()]
                cells.append(_format_run(measure_run(command)))
            else:
                cells.append("")
        label = command_line.replace(" DATA", "").replace(" -o OUT", "").replace(" -o MODEL", "")
        print_row(f"`{label}`", *cells)


def _format_run(measured_run):
    return f"{measured_run.seconds:.2f}, {measured_run.megabytes:,.0f}"
