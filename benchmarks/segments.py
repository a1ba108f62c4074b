"""Measure how often the gates of `evaluate --by` fail on segments that differ only by chance."""

import numpy as np
from public_data import REAL_TABLES, load_table, split_table
from table_output import print_header, print_row

import bagging_cli

TRIAL_COUNT = 20
SEGMENT_COUNT = 20
RULE_FORMATS = frozendict(
    telco_churn=("accuracy>={}", "recall>={}", "precision>={}", "f1>={}", "roc_auc>={}"),
    mammography=("recall>={}", "f1>={}", "mcc>={}", "pr_auc>={}", "log_loss<={}"),
    ames=("rmse<={}", "mae<={}", "r2>={}"),
)


def benchmark_segment_gates(data_directory):
    """Print the failure counts of rules whose limit is the score on all rows, the worst case."""
    print_header(
        f"Trials of {TRIAL_COUNT} in which one of {SEGMENT_COUNT} random segments fails",
        *("Table", "Gate", "By its value alone", "By the gate"),
    )
    for table_name, rule_formats in RULE_FORMATS.items():
        target_name = REAL_TABLES[table_name][0]
        train_frame, test_frame = split_table(load_table(data_directory, table_name), 0, 0.5)
        model, old_model = (bagging_cli.train(train_frame, target_name, seed=i) for i in (0, 1))
        metrics = bagging_cli.evaluate(test_frame, model=model).metrics
        rules = [text.format(metrics[text[:-4]].value) for text in rule_formats]
        options = {"model": model, "against": old_model, "require": rules, "by": "segment"}
        trials = [
            bagging_cli.evaluate(_assign_segments(test_frame, seed), **options).gates
            for seed in range(TRIAL_COUNT)
        ]
        for gates in zip(*trials, strict=True):
            verdicts = [{result.verdict for result in gate.segments} for gate in gates]
            miss_count = sum(bool(names & {"failed", "inconclusive"}) for names in verdicts)
            name = gates[0].rule.split("=")[0].rstrip("<>")
            print_row(table_name, name, miss_count, sum("failed" in names for names in verdicts))


def _assign_segments(frame, seed):
    codes = np.random.default_rng(seed).integers(SEGMENT_COUNT, size=len(frame))
    return frame.assign(segment=[f"s{code}" for code in codes])
