"""Test the conversion of dataclasses to JSON objects, and the public keys of the reports."""

from dataclasses import dataclass
from typing import Annotated

import pytest
from helpers import PENGUINS, run_cli
from json_reports import get_evaluation_report

from bagging_cli.records import Key, from_record, to_builtins, to_record


@dataclass
class Fold:
    row_count: Annotated[int, Key("rows")]
    column_name: Annotated[str | None, Key("column")] = None


@dataclass
class RenamedFold:
    sample_count: Annotated[int, Key("rows")]
    feature_name: Annotated[str | None, Key("column")] = None


@dataclass
class FoldPlan:
    fold_records: Annotated[list[Fold], Key("folds")]


@pytest.mark.parametrize("annotation", [int, int | None, Annotated[int, "rows"]])
def test_field_without_key_is_rejected(annotation):
    @dataclass
    class Summary:
        row_count: annotation

    with pytest.raises(TypeError, match=r"Summary\.row_count has no Key"):
        to_record(Summary(3))
    with pytest.raises(TypeError, match=r"Summary\.row_count has no Key"):
        from_record(Summary, {"row_count": 3})


def test_renamed_field_keeps_its_key():
    record = to_record(Fold(3, "x"))
    assert record == to_record(RenamedFold(3, "x")) == {"rows": 3, "column": "x"}
    assert from_record(RenamedFold, record) == RenamedFold(3, "x")


def test_nested_records_round_trip():
    fold_plan = FoldPlan([Fold(3)])
    assert to_builtins(fold_plan) == {"folds": [{"rows": 3, "column": None}]}
    assert from_record(FoldPlan, to_builtins(fold_plan)) == fold_plan


@pytest.mark.parametrize(
    ("record", "error_type", "message"),
    [
        ({"row_count": 3}, ValueError, "unknown field `row_count`"),
        ({"rows": "3"}, ValueError, "Expected `int`, got `str`"),
        ({"column": "x"}, TypeError, "missing 1 required"),
    ],
)
def test_invalid_record_is_rejected(record, error_type, message):
    with pytest.raises(error_type, match=message):
        from_record(Fold, record)


def assert_keys(record, expected_keys):
    """Assert that `record` has exactly the space-separated `expected_keys`, in that order."""
    assert list(record) == expected_keys.split()


def test_evaluate_report_has_expected_keys_for_classifier(penguin_model):
    models = ["-m", penguin_model, "--against", penguin_model]
    flags = ["--positive", "Adelie", "--threshold", 0.5, "--importance", "--require", "accuracy>0"]
    report = get_evaluation_report(PENGUINS, *models, *flags)
    assert_keys(
        report,
        "task target method split rows oob_rows rows_without_votes metrics member positive "
        "threshold thresholds classes confusion importance gates against",
    )
    assert_keys(report["split"], "by column")
    assert_keys(
        report["metrics"],
        "accuracy balanced_accuracy f1_macro mcc brier log_loss calibration_error "
        "precision recall f1 roc_auc pr_auc",
    )
    assert_keys(report["metrics"]["accuracy"], "value low high baseline")
    assert_keys(report["member"], "accuracy")
    assert_keys(report["thresholds"][0], "threshold flagged precision recall lift")
    assert_keys(report["classes"][0], "label rows precision recall f1")
    assert_keys(report["confusion"][0], "actual predicted rows")
    assert_keys(report["importance"][0], "column value")
    assert_keys(report["gates"][0], "rule passed value")
    comparison_keys = "measure rows new old low high tolerance worse verdict change_low change_high"
    assert_keys(report["against"], f"{comparison_keys} comparisons training")
    assert_keys(report["against"]["training"], "new old comparable")
    assert_keys(report["against"]["training"]["new"], "rows scored_rows relative_error")
    assert_keys(report["against"]["comparisons"][0], comparison_keys)


@pytest.mark.parametrize(
    ("flag", "expected_keys", "metric_keys"),
    [
        (
            "--cv",
            "task target method split rows folds metrics member gates",
            "rmse mae r2 bias rmsle deviance",
        ),
        ("--bootstrap", "task target method split resamples rows metrics gates", "rmse r2"),
    ],
)
def test_evaluate_report_has_expected_keys_for_resampled_regressor(
    flag, expected_keys, metric_keys
):
    report = get_evaluation_report(PENGUINS, "-t", "body_mass_g", "--independent", flag, 2)
    assert_keys(report, expected_keys)
    assert_keys(report["metrics"], metric_keys)


def test_check_report_has_expected_keys():
    report = run_cli("check", PENGUINS, "-t", "species", "--fail-on", "none", "--json").json
    assert_keys(report, "findings")
    assert_keys(report["findings"][0], "kind column message lines")


@pytest.mark.parametrize(
    ("flags", "decision_keys", "score_keys"),
    [
        ("-t body_mass_g", "", "rows rmse r2 baseline"),
        (
            "-t sex",
            "calibrated positive threshold goal",
            "rows accuracy baseline label precision recall roc_auc",
        ),
        (
            "-t species --positive Adelie --threshold 0.5",
            "calibrated positive threshold goal",
            "rows accuracy baseline label precision recall roc_auc",
        ),
    ],
)
def test_inspect_report_has_expected_keys(flags, decision_keys, score_keys):
    run_cli("train", PENGUINS, *flags.split(), "-o", "m")
    report = run_cli("inspect", "m", "--json").json
    assert_keys(
        report,
        "task target rows bags seed size replace weight stratify balance group learner params "
        f"bag_features vote tune classes {decision_keys} columns split oob versions",
    )
    assert_keys(report["columns"][0], "name type missing")
    assert_keys(report["split"], "by column")
    assert_keys(report["oob"], score_keys)
    assert_keys(report["versions"], "bagging python numpy")
