"""Run commands with `--json` and read their reports."""

import pytest
from helpers import run_cli

import bagging_cli

CHANCE_ACCURACY = pytest.approx(0.5, abs=0.09)


def get_training_report(*arguments, stdin=b""):
    """Train on the target `y`, save the model as `m`, and return the report."""
    return run_cli("train", *arguments, "-t", "y", "-o", "m", "--json", stdin=stdin).json


def get_evaluation_report(*arguments, stdin=b"", exit_code=0):
    return run_cli("evaluate", *arguments, "--json", stdin=stdin, exit_code=exit_code).json


def get_metric_value(report, metric="accuracy"):
    return report["metrics"][metric]["value"]


def get_check_findings(*arguments, stdin=b"", exit_code=0):
    return run_cli("check", *arguments, "--json", stdin=stdin, exit_code=exit_code).json["findings"]


def get_flagged_columns(*arguments, stdin=b"", exit_code=0):
    """Run `check`, and return the set of its findings' `(kind, column)` pairs."""
    findings = get_check_findings(*arguments, stdin=stdin, exit_code=exit_code)
    return {(finding["kind"], finding["column"]) for finding in findings}


def detect_split_strategy(frame, **options):
    """Train one member on the target `y`, and return the report's `split` field."""
    return bagging_cli.train(frame, "y", bags=1, **options).describe()["split"]
