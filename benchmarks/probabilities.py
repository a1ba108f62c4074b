"""Measure the log loss of the default model's probabilities on test rows."""

from statistics import geometric_mean

import numpy as np
import pandas as pd
from commands import (
    MODEL_PATH,
    PREDICTIONS_PATH,
    TEST_PATH,
    TRAIN_PATH,
    run_cli,
    run_cli_json,
    write_csv,
)
from public_data import REAL_TABLES, load_table, split_table
from sklearn.metrics import log_loss
from table_output import print_header, print_row

SPLIT_COUNT, TEST_FRACTION = 3, 0.25
BENCHMARK_TABLE_NAMES = (
    "amazon_access churn_mlc coupon credit_default eucalyptus jm1 maternal_risk online_shoppers "
    "segment student_dropout"
).split()
TARGET_NAMES = frozendict(
    {name: target for name, (target, task) in REAL_TABLES.items() if task == "classification"}
    | dict.fromkeys(BENCHMARK_TABLE_NAMES, "y")
)
SEPARABLE_TABLE_NAME = "mushrooms"  # Its loss is near 0, and dominates a geometric mean.


def benchmark_probabilities(data_directory):
    """Print each table's mean log loss ratios over the splits, and their geometric means."""
    print_header(
        "Log loss of the default model, relative to that of the class prior",
        *(
            "Table",
            "Vote fractions",
            "Probabilities",
            "Reported by evaluate -t",
            "Calibration error",
        ),
    )
    ratios_by_table = {}
    for table_name, target_name in TARGET_NAMES.items():
        frame = load_table(data_directory, table_name)
        split_scores = [_score_split(frame, target_name, seed) for seed in range(SPLIT_COUNT)]
        scores = np.mean(split_scores, axis=0)
        print_row(table_name, *(f"{score:.3g}" for score in scores))
        ratios_by_table[table_name] = scores[:3]
    _print_geometric_means("Geometric mean", ratios_by_table.values())
    del ratios_by_table[SEPARABLE_TABLE_NAME]
    _print_geometric_means(f"Without {SEPARABLE_TABLE_NAME}", ratios_by_table.values())


def _print_geometric_means(title, rows):
    print_row(title, *(f"{geometric_mean(column):.3g}" for column in zip(*rows, strict=True)), "")


def _score_split(frame, target_name, seed):
    """Return the numeric columns of the benchmark's table for one random split of `frame`."""
    train_frame, test_frame = split_table(frame, seed, TEST_FRACTION)
    fit_arguments = (
        write_csv(train_frame, TRAIN_PATH),
        "-t",
        target_name,
        "--task",
        "classification",
    )
    labels = run_cli_json("train", *fit_arguments, "-o", MODEL_PATH)["classes"]
    flags = "--keep", target_name, "--votes", "--proba", "-o", PREDICTIONS_PATH
    run_cli("predict", write_csv(test_frame, TEST_PATH), "-m", MODEL_PATH, *flags)
    predictions = pd.read_csv(PREDICTIONS_PATH, dtype={target_name: str}, keep_default_na=False)
    y_true = predictions[target_name].map(labels.index)
    prior = train_frame[target_name].astype(str).value_counts(normalize=True)[labels]

    def compute_loss(probabilities):
        return log_loss(y_true, probabilities, labels=range(len(labels)))

    prior_loss = compute_loss(np.tile(prior, (len(y_true), 1)))
    losses = [compute_loss(predictions.filter(regex=f"^{name}_")) for name in ("votes", "proba")]
    reported = run_cli_json("evaluate", *fit_arguments)["metrics"]["log_loss"]
    test_metrics = run_cli_json("evaluate", TEST_PATH, "-m", MODEL_PATH)["metrics"]
    return [
        *(loss / prior_loss for loss in losses),
        reported["value"] / reported["baseline"],
        test_metrics["calibration_error"]["value"],
    ]
