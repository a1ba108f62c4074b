"""Compare `train --tune` with AutoGluon on one split of each confirmation table.

AutoGluon takes five minutes per table, so its results are stored in RESULTS_PATH. A table that is
absent there is measured and added if AUTOML_VENV exists, and is skipped otherwise.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from boosting import compute_squared_loss, load_cases, run_trial, write_split
from commands import PREDICTIONS_PATH, TEST_PATH, TRAIN_PATH
from measurement import BENCHMARK_DIRECTORY, measure_run
from public_data import CONFIRMATION_TABLES
from table_output import print_header, print_row
from tables import CACHE_DIRECTORY

RESULTS_PATH = BENCHMARK_DIRECTORY / "autogluon_results.csv"
# The virtual environment with the `automl` dependency group. `make automl` creates it.
AUTOML_VENV = Path(os.environ.get("AUTOML_VENV", BENCHMARK_DIRECTORY.parent / "build" / "automl"))
BUDGETS = (1, 8)


def load_or_measure_autogluon(table_name, task):
    """Return AutoGluon's loss and training seconds on the last written split, or None."""
    results = pd.read_csv(RESULTS_PATH, index_col="table")
    if table_name not in results.index:
        if not AUTOML_VENV.exists():
            return None
        command = AUTOML_VENV / "bin" / "python", BENCHMARK_DIRECTORY / "peers" / "run_autogluon.py"
        model_directory = CACHE_DIRECTORY / "autogluon"
        train_run = measure_run([*command, "train", TRAIN_PATH, task, model_directory])
        measure_run([*command, "predict", TEST_PATH, model_directory, PREDICTIONS_PATH])
        results.loc[table_name] = compute_squared_loss(), train_run.seconds
        results.sort_index().to_csv(RESULTS_PATH, float_format="%.6g")
    return results.loc[table_name]


def benchmark_automl(data_directory):
    """Print the loss and the training time of each of BUDGETS, relative to AutoGluon's."""
    columns = (f"`--budget {budget}` {name}" for budget in BUDGETS for name in ("loss", "time"))
    print_header("Loss and time relative to AutoGluon", "Table", *columns, "AutoGluon time (s)")
    table_rows = []
    for table_name, frame, task in load_cases(data_directory, CONFIRMATION_TABLES):
        write_split(frame, seed=0)
        if (result := load_or_measure_autogluon(table_name, task)) is None:
            continue
        loss, seconds = result
        trials = [run_trial("`--tune`", task, "--budget", budget) for budget in BUDGETS]
        ratios = [(trial.loss / loss, trial.train_seconds / seconds) for trial in trials]
        table_rows.append(np.ravel(ratios))
        print_row(table_name, *(f"{ratio:.3f}" for ratio in table_rows[-1]), f"{seconds:.0f}")
    mean_ratios = np.exp(np.log(table_rows).mean(axis=0))
    print_row("geometric mean", *(f"{ratio:.3f}" for ratio in mean_ratios), "")
