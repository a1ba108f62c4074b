"""Measure how well the goals of `--threshold` are met on test rows."""

import numpy as np
from commands import MODEL_PATH, TEST_PATH, TRAIN_PATH, run_cli, run_cli_json, write_csv
from public_data import REAL_TABLES, load_table, split_table
from table_output import print_header, print_row

import bagging_cli
from bagging_cli import BaggingError

SPLIT_COUNT = 5
MEMBER_COUNTS = (10, 100)
MISS_COSTS = (5, 20)
MIN_RECALL = 0.8
MIN_PRECISIONS = frozendict({"telco_churn": 0.7, "bank-additional-full": 0.7, "mammography": 0.8})


def benchmark_thresholds(data_directory):
    """Print the mean and minimum test score for each table, constraint and member count."""
    print_header(
        "Threshold constraints on test rows: mean and minimum over splits",
        *("Table", "Constraint", *(f"{member_count} members" for member_count in MEMBER_COUNTS)),
    )
    for table_name, min_precision in MIN_PRECISIONS.items():
        frame, target_name = load_table(data_directory, table_name), REAL_TABLES[table_name][0]
        for metric, min_score in (("recall", MIN_RECALL), ("precision", min_precision)):
            options = ["-t", target_name, "--threshold", f"{metric}>={min_score}"]
            cells = [
                _format_scores(_compute_test_scores(frame, metric, *options, "-k", member_count))
                for member_count in MEMBER_COUNTS
            ]
            print_row(table_name, f"{metric} {min_score}", *cells)


def benchmark_costs(data_directory):
    """Print the test cost of 'cost=C:1', and of the majority vote, over the best threshold's."""
    print_header(
        "Cost on test rows over that of the best threshold for those rows: means over splits",
        *("Table", *(f"{name}, {cost}:1" for cost in MISS_COSTS for name in ("Cost", "Majority"))),
    )
    for table_name in MIN_PRECISIONS:
        frame, target_name = load_table(data_directory, table_name), REAL_TABLES[table_name][0]
        splits = (split_table(frame, seed, 0.4) for seed in range(SPLIT_COUNT))
        ratios = np.mean([_compute_cost_ratios(*split, target_name) for split in splits], axis=0)
        print_row(table_name, *(f"{ratio:.2f}" for ratio in ratios))


def _compute_cost_ratios(train_frame, test_frame, target_name):
    """Return the relative cost of the cost threshold and of the vote, for each of MISS_COSTS."""
    model = bagging_cli.train(train_frame, target_name)
    summary, probabilities = model.describe(), model.predict_proba(test_frame)
    label = probabilities.columns[summary["classes"].index(summary["positive"])]
    is_positive, ratios = test_frame[target_name] == label, []
    candidates = [probabilities[label] >= threshold for threshold in probabilities[label].unique()]
    for cost in MISS_COSTS:
        flags = [model.predict(test_frame, threshold=t) == label for t in (f"cost={cost}:1", None)]
        costs = [
            cost * (is_positive & ~is_flagged).sum() + (is_flagged & ~is_positive).sum()
            for is_flagged in flags + candidates
        ]
        ratios += [costs[0] / min(costs), costs[1] / min(costs)]
    return ratios


def _compute_test_scores(frame, metric, *options):
    """Return `metric` on the test set of each split on which `train` with `options` succeeds."""
    scores = []
    for seed in range(SPLIT_COUNT):
        train_frame, test_frame = split_table(frame, seed, 0.4)
        try:
            run_cli("train", write_csv(train_frame, TRAIN_PATH), "-o", MODEL_PATH, *options)
        except BaggingError:  # no threshold satisfies the constraint
            continue
        report = run_cli_json("evaluate", write_csv(test_frame, TEST_PATH), "-m", MODEL_PATH)
        scores.append(report["metrics"][metric]["value"])
    return scores


def _format_scores(scores):
    """Format the mean and minimum of `scores`, and the number of splits that have no score."""
    summary_fields = [f"{np.mean(scores):.3f}", f"{min(scores):.3f}"] if scores else []
    if len(scores) < SPLIT_COUNT:
        summary_fields.append(f"infeasible in {SPLIT_COUNT - len(scores)}")
    return ", ".join(summary_fields)
