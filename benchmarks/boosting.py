"""Compare `train --tune` with the defaults of the boosting libraries, from CSV to saved model."""

import lzma
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from commands import MODEL_PATH, PREDICTIONS_PATH, TEST_PATH, TRAIN_PATH, write_csv
from measurement import BAGGING_EXECUTABLE, build_peer_command, measure_run
from public_data import CONFIRMATION_TABLES, find_file, load_table, split_table
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from table_output import print_header, print_row
from tables import make_classes, make_flights, make_friedman

BAGGING_OPTIONS = frozendict({"Default": [], "`--tune`": ["--tune"]})
# The first tool is the baseline. The last is the one whose costs are reported.
TOOLS = ("CatBoost", "LightGBM", "XGBoost", *BAGGING_OPTIONS)
DEBIAN_SECTIONS = ("games", "graphics", "net", "science", "sound", "text")


class TrialResult(NamedTuple):
    """The test loss and the costs of one tool on one split."""

    loss: float
    train_seconds: float
    predict_seconds: float
    model_megabytes: float


def write_split(frame, seed):
    """Write a random 75/25 split of `frame` to TRAIN_PATH and TEST_PATH."""
    train_frame, test_frame = split_table(frame, seed, 0.25)
    write_csv(train_frame, TRAIN_PATH)
    write_csv(test_frame, TEST_PATH)


def build_commands(tool, task, *flags):
    """Return the commands with which `tool` trains on TRAIN_PATH and predicts TEST_PATH.

    `flags` are added to `bagging train`.
    """
    if tool in BAGGING_OPTIONS:
        train_options = ["-t", "y", "-o", MODEL_PATH, "--task", task, *BAGGING_OPTIONS[tool]]
        predict_options = ["-m", MODEL_PATH, "-o", PREDICTIONS_PATH, "--no-input"]
        if task == "classification":
            predict_options.append("--proba")
        return (
            [BAGGING_EXECUTABLE, "train", TRAIN_PATH, *train_options, *flags],
            [BAGGING_EXECUTABLE, "predict", TEST_PATH, *predict_options],
        )
    base_command = build_peer_command("run_boosting", tool.lower())
    return (
        [*base_command, "train", TRAIN_PATH, task, MODEL_PATH],
        [*base_command, "predict", TEST_PATH, MODEL_PATH, PREDICTIONS_PATH],
    )


def compute_squared_loss():
    """Return the Brier score or mean squared error of PREDICTIONS_PATH against TEST_PATH."""
    y_true, predictions = pd.read_csv(TEST_PATH, usecols=["y"])["y"], pd.read_csv(PREDICTIONS_PATH)
    if (probabilities := predictions.filter(like="proba_")).empty:
        return np.mean((y_true - predictions["prediction"]) ** 2)
    true_columns = np.asarray("proba_" + y_true.astype(str))
    true_class_mask = true_columns[:, None] == np.asarray(probabilities.columns)
    return ((probabilities.to_numpy() - true_class_mask) ** 2).sum(axis=1).mean()


def run_trial(tool, task, *flags):
    """Train and predict with `tool` on the split that `write_split` last wrote."""
    train_run, predict_run = map(measure_run, build_commands(tool, task, *flags))
    megabytes = MODEL_PATH.stat().st_size / 1e6
    return TrialResult(compute_squared_loss(), train_run.seconds, predict_run.seconds, megabytes)


def compare_tools(title, cases, split_count):
    """Print the losses relative to CatBoost for each (name, frame, task) in `cases`."""
    cost_columns = (
        "CatBoost time (s)",
        "`--tune` time (s)",
        "`--tune` model (MB)",
        "Predict time / CatBoost",
    )
    print_header(title, "Table", *TOOLS[1:], *cost_columns)
    losses_by_table, seconds_by_table = [], []
    for name, frame, task in cases:
        trial_results = []
        for seed in range(split_count):
            write_split(frame, seed)
            trial_results.append([run_trial(tool, task) for tool in TOOLS])
        losses, train_seconds, predict_seconds, model_megabytes = np.mean(trial_results, axis=0).T
        losses_by_table.append(losses)
        seconds_by_table.append(train_seconds)
        print_row(
            name,
            *(f"{loss / losses[0]:.3f}" for loss in losses[1:]),
            f"{train_seconds[0]:.1f}",
            f"{train_seconds[-1]:.1f}",
            f"{model_megabytes[-1]:.1f}",
            f"{predict_seconds[-1] / predict_seconds[0]:.2f}",
        )
    for label, ratios, digit_count in (
        ("loss, geometric mean", _compute_mean_ratios(losses_by_table), 3),
        ("time, geometric mean", _compute_mean_ratios(seconds_by_table), 2),
    ):
        cells = [f"{ratio:.{digit_count}f}" for ratio in ratios]
        print_row(label, *cells, *[""] * len(cost_columns))


def _compute_mean_ratios(measurements):
    """Return the geometric mean ratio of each other tool's measurements to the first tool's.

    `measurements` has shape (table_count, tool_count).
    """
    measurements = np.asarray(measurements)
    return np.exp(np.log(measurements[:, 1:] / measurements[:, :1]).mean(axis=0))


def load_cases(data_directory, targets_by_table):
    """Yield (name, frame, task) for each table, with the labeled rows only and the target as y."""
    for name, (target_name, task) in targets_by_table.items():
        frame = load_table(data_directory, name).rename(columns={target_name: "y"})
        yield name, frame.dropna(subset="y"), task


def benchmark_public_tables(data_directory):
    """Compare TOOLS on the confirmation tables, then on one of them without its duplicate rows."""
    cases = list(load_cases(data_directory, CONFIRMATION_TABLES))
    compare_tools("Loss and time relative to CatBoost", cases, split_count=3)
    name, frame, task = max(cases, key=lambda case: case[1].duplicated().mean())
    compare_tools("Without duplicates", [(name, frame.drop_duplicates(), task)], split_count=3)


def benchmark_large_tables(_data_directory):
    """Compare TOOLS on three tables of over 200,000 training rows."""
    cases = [
        ("flights", make_flights(320_000), "regression"),
        ("friedman", make_friedman(280_000), "regression"),
        ("4 classes", make_classes(280_000, 4), "classification"),
    ]
    compare_tools("Large tables", cases, split_count=2)


def _read_debian_index(data_directory, file_name):
    """Parse the xz-compressed control file `file_name` into one row per distinct description."""
    index_text = lzma.decompress(find_file(data_directory, file_name).read_bytes()).decode()
    stanza_fields = (
        re.findall(r"(?m)^(\S+): (.*(?:\n .*)*)", stanza) for stanza in index_text.split("\n\n")
    )
    return pd.DataFrame(map(dict, stanza_fields)).drop_duplicates("Description-md5")


def load_debian_packages(data_directory):
    """Return the summary, description and section (y) of each package in Debian's index files."""
    packages = _read_debian_index(data_directory, "Packages.xz")
    translations = _read_debian_index(data_directory, "Translation-en.xz")
    column_names = {"Description": "summary", "Description-en": "description", "Section": "y"}
    frame = packages.merge(translations, on="Description-md5")[list(column_names)]
    return frame.rename(columns=column_names).dropna().drop_duplicates("summary")


def benchmark_text_classification(data_directory):
    """Compare the accuracy on text columns against a TF-IDF logistic regression baseline."""
    print_header(
        "Text classification accuracy",
        *("Text column", "Classes", "Rows", "TF-IDF", *BAGGING_OPTIONS, "Time (s)"),
    )
    packages = load_debian_packages(data_directory)
    largest_sections = packages["y"].value_counts().index[:12]
    for column_name, sections in (
        ("summary", DEBIAN_SECTIONS),
        ("description", DEBIAN_SECTIONS),
        ("summary", largest_sections),
    ):
        frame = packages.loc[packages["y"].isin(sections), [column_name, "y"]]
        write_split(frame, seed=1)
        train_frame, test_frame = map(pd.read_csv, (TRAIN_PATH, TEST_PATH))
        baseline_model = make_pipeline(TfidfVectorizer(), LogisticRegression(max_iter=1000))
        baseline_model.fit(train_frame[column_name], train_frame["y"])
        accuracies = [baseline_model.score(test_frame[column_name], test_frame["y"])]
        train_times = []
        for tool in BAGGING_OPTIONS:
            train_times.append(run_trial(tool, "classification").train_seconds)
            y_pred = pd.read_csv(PREDICTIONS_PATH)["prediction"]
            accuracies.append(np.mean(y_pred == test_frame["y"]))
        print_row(
            column_name,
            len(sections),
            f"{len(frame):,}",
            *(f"{accuracy:.3f}" for accuracy in accuracies),
            ", ".join(f"{seconds:.1f}" for seconds in train_times),
        )
    # Appending the previous package's summary gives further rows that are not duplicates.
    extended_descriptions = packages["description"] + packages["summary"].shift(fill_value="")
    frame = pd.concat([packages, packages.assign(description=extended_descriptions)])
    write_csv(frame[["description", "y"]][:100_000], TRAIN_PATH)
    train_run = measure_run(build_commands("Default", "classification")[0])
    print(
        f"\n100,000 descriptions train in {train_run.seconds:.0f} seconds "
        f"and {train_run.megabytes:.0f} MB."
    )
