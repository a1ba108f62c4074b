"""Compare the throughputs of `Model.explain` and shap's TreeExplainer."""

import time
from functools import partial

from public_data import REAL_TABLES, encode_features, load_table
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from table_output import print_header, print_row
lazy import shap

import bagging_cli

TABLE_NAMES = ("ames", "telco_churn", "california_housing", "bank-additional-full", "covertype_15k")
MIN_TIMING_SECONDS = 0.5  # a heuristic: shorter calls are too noisy to time
SHAP_BACKGROUND_SIZE = 100  # shap's default number of background rows
BUNDLE_BACKGROUND_SIZE = 32  # the number of background rows in a bundle; see docs/predicting.md


def measure_throughput(explain_rows, X):
    """Return the rows per second of `explain_rows`, on a prefix of `X`.

    The prefix is lengthened until a call exceeds MIN_TIMING_SECONDS or includes all rows.
    """
    row_count = 4
    while True:
        start_time = time.perf_counter()
        explain_rows(X[:row_count])
        elapsed_seconds = time.perf_counter() - start_time
        if elapsed_seconds > MIN_TIMING_SECONDS or row_count >= len(X):
            return min(row_count, len(X)) / elapsed_seconds
        row_count *= 4


def measure_shap_throughput(forest, X, background_size=None):
    """Return shap's rows per second. Without `background_size`, it uses path-dependent TreeSHAP."""
    background = shap.sample(X, background_size) if background_size else None
    explainer = shap.TreeExplainer(forest, background)
    return measure_throughput(partial(explainer.shap_values, check_additivity=False), X)


def benchmark_explanations(data_directory):
    """Print each throughput, and the speedup over the faster of shap's two default modes."""
    print_header(
        "Rows explained per second, 10 unpruned trees",
        *("Table", "bagging", "shap, path-dependent", f"shap, {SHAP_BACKGROUND_SIZE} rows"),
        *("Speedup", f"shap, {BUNDLE_BACKGROUND_SIZE} rows"),
    )
    for table_name in TABLE_NAMES:
        frame = load_table(data_directory, table_name)
        target_name, task = REAL_TABLES[table_name]
        model = bagging_cli.train(frame, target_name, task=task)
        throughput = measure_throughput(model.explain, frame)
        X = encode_features(frame, target_name).astype(float).fillna(-1).to_numpy()
        forest_class = RandomForestRegressor if task == "regression" else RandomForestClassifier
        forest = forest_class(10, max_features=None, random_state=0, n_jobs=-1)
        forest.fit(X, frame[target_name])
        shap_throughputs = [
            measure_shap_throughput(forest, X, background_size)
            for background_size in (None, SHAP_BACKGROUND_SIZE, BUNDLE_BACKGROUND_SIZE)
        ]
        cells = [f"{rows_per_second:,.0f}" for rows_per_second in (throughput, *shap_throughputs)]
        print_row(table_name, *cells[:3], f"{throughput / max(shap_throughputs[:2]):.0f}", cells[3])
