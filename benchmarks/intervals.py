"""Compare this package's and MAPIE's prediction intervals by coverage and width."""

import numpy as np
import pandas as pd
from commands import MODEL_PATH, PREDICTIONS_PATH, TEST_PATH, run_cli, train_model, write_csv
from public_data import REAL_TABLES, encode_features, load_table, split_table
from sklearn.tree import DecisionTreeRegressor
from table_output import print_header, print_row
lazy from mapie.regression import JackknifeAfterBootstrapRegressor

NOMINAL_COVERAGE = 0.9
SPLIT_COUNT = 5


def compute_mapie_bounds(X_train, y_train, X_test, member_count, seed):
    """Return the jackknife+-after-bootstrap bounds for `X_test`, of shape (2, row_count)."""
    model = JackknifeAfterBootstrapRegressor(
        DecisionTreeRegressor(random_state=seed),
        confidence_level=NOMINAL_COVERAGE,
        resampling=member_count,
        random_state=seed,
    ).fit_conformalize(X_train, y_train)
    return model.predict_interval(X_test)[1][:, :, 0].T


def evaluate_intervals(frame, table_name, member_count, seed):
    """Return the overall coverage, per-quartile coverages, MAPIE coverage and width ratio."""
    target_name = REAL_TABLES[table_name][0]
    train_frame, test_frame = split_table(frame, seed)
    train_model(train_frame, table_name, "-k", member_count, "--seed", seed)
    options = ["-m", MODEL_PATH, "--interval", NOMINAL_COVERAGE, "-o", PREDICTIONS_PATH]
    run_cli("predict", write_csv(test_frame, TEST_PATH), *options)
    predictions = pd.read_csv(PREDICTIONS_PATH)
    is_within_interval = predictions[target_name].between(
        predictions["lower"], predictions["upper"]
    )
    quartile_indices = pd.qcut(predictions["prediction"], 4, labels=False)
    quartile_coverages = is_within_interval.groupby(quartile_indices).mean()
    mean_width = (predictions["upper"] - predictions["lower"]).mean()

    X = encode_features(frame, target_name)
    X = X.fillna(X.min() - 1)
    X_train, X_test = X.loc[train_frame.index], X.loc[test_frame.index]
    lower_bounds, upper_bounds = compute_mapie_bounds(
        X_train, train_frame[target_name], X_test, member_count, seed
    )
    mapie_coverage = test_frame[target_name].between(lower_bounds, upper_bounds).mean()
    width_ratio = mean_width / np.mean(upper_bounds - lower_bounds)
    return is_within_interval.mean(), *quartile_coverages, mapie_coverage, width_ratio


def benchmark_intervals(data_directory):
    """Print the mean coverage and relative width over SPLIT_COUNT splits of two tables."""
    print_header(
        f"{NOMINAL_COVERAGE:.0%} prediction intervals, {SPLIT_COUNT} splits",
        *("Table", "Members", "Coverage", "Coverage by prediction quartile"),
        *("MAPIE coverage", "Width / MAPIE width"),
    )
    for table_name in ("ames", "california_housing"):
        frame = load_table(data_directory, table_name)
        for member_count in (10, 50):
            split_results = [
                evaluate_intervals(frame, table_name, member_count, seed)
                for seed in range(SPLIT_COUNT)
            ]
            coverage, *quartile_coverages, mapie_coverage, width_ratio = np.mean(
                split_results, axis=0
            )
            print_row(
                table_name,
                member_count,
                f"{coverage:.1%}",
                ", ".join(f"{quartile_coverage:.1%}" for quartile_coverage in quartile_coverages),
                f"{mapie_coverage:.1%}",
                f"{width_ratio:.2f}",
            )
