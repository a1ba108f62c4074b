"""Metrics, compared with scikit-learn's, and their confidence intervals."""

import numpy as np
import pandas as pd
import pytest
from helpers import PENGUINS, run_cli, write_frame, write_table
from json_reports import get_evaluation_report, get_metric_value
from sklearn import metrics
from synthetic_data import write_classification_csv, write_regression_csv


def get_metric_values(report):
    return {name: metric["value"] for name, metric in report["metrics"].items()}


def compute_calibration_error(y_true, probabilities, labels):
    class_codes = np.ones(len(y_true), int) if len(labels) == 2 else probabilities.argmax(axis=1)
    forecasts = probabilities[np.arange(len(y_true)), class_codes]
    errors = pd.Series(forecasts - (y_true == np.array(list(labels))[class_codes]))
    return errors.groupby((10 * forecasts).astype(int).clip(max=9)).sum().abs().sum() / len(errors)


@pytest.mark.parametrize(
    ("labels", "fit_options", "scoring_options"),
    [
        ("ab", [], []),
        ("ab", ["--vote", "soft", "--param", "max_depth=4"], ["--threshold", 0.2]),
        ("abcd", [], ["--positive", "b"]),
    ],
)
def test_classification_metrics_match_sklearn(rng, labels, fit_options, scoring_options):
    training_path = write_classification_csv(rng, "train.csv", labels)
    test_path = write_classification_csv(rng, "test.csv", labels)
    run_cli("train", training_path, "-t", "y", "-o", "m", *fit_options)
    command_result = run_cli("predict", test_path, "-m", "m", "--proba", *scoring_options)
    y_true, y_pred = (
        np.array(command_result.get_column("y")),
        np.array(command_result.get_column("prediction")),
    )
    probabilities = np.array(
        [command_result.get_column(f"proba_{label}") for label in labels], float
    ).T
    if len(labels) > 2:
        brier_score = ((probabilities - (y_true[:, None] == list(labels))) ** 2).sum(axis=1).mean()
    else:
        brier_score = metrics.brier_score_loss(y_true == "b", probabilities[:, 1])

    report = get_evaluation_report(test_path, "-m", "m", *scoring_options)
    assert (report["method"], report["positive"]) == ("holdout", "b")
    assert get_metric_values(report) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y_true, y_pred),
            "balanced_accuracy": metrics.balanced_accuracy_score(y_true, y_pred),
            "f1_macro": metrics.f1_score(y_true, y_pred, average="macro"),
            "mcc": metrics.matthews_corrcoef(y_true, y_pred),
            "brier": brier_score,
            "log_loss": metrics.log_loss(y_true, probabilities),
            "calibration_error": compute_calibration_error(y_true, probabilities, labels),
            "precision": metrics.precision_score(y_true == "b", y_pred == "b"),
            "recall": metrics.recall_score(y_true == "b", y_pred == "b"),
            "f1": metrics.f1_score(y_true == "b", y_pred == "b"),
            "roc_auc": metrics.roc_auc_score(y_true == "b", probabilities[:, 1]),
            "pr_auc": metrics.average_precision_score(y_true == "b", probabilities[:, 1]),
        }
    )
    confusion_matrix = metrics.confusion_matrix(y_true, y_pred)
    expected_counts = confusion_matrix[confusion_matrix > 0].tolist()
    assert [cell["rows"] for cell in report["confusion"]] == expected_counts
    assert report["metrics"]["accuracy"]["baseline"] == np.mean(y_true == "a")
    if "--threshold" in scoring_options:
        assert ((y_pred == "b") == (probabilities[:, 1] >= 0.2)).all()


def test_regression_metrics_match_sklearn_and_intervals_have_nominal_coverage(rng):
    run_cli("train", write_regression_csv(rng, "train.csv"), "-t", "y", "-o", "m", "-k", 30)
    test_path = write_regression_csv(rng, "test.csv")
    command_result = run_cli("predict", test_path, "-m", "m", "--members", "--interval", 0.9)
    y_true, y_pred, lower_bounds, upper_bounds = (
        np.array(command_result.get_column(name), float)
        for name in ("y", "prediction", "lower", "upper")
    )
    member_predictions = np.array(
        [command_result.get_column(f"member_{i + 1}") for i in range(30)], float
    )
    interval_widths = upper_bounds - lower_bounds

    report = get_evaluation_report(test_path, "-m", "m", "--interval", "90%")
    assert get_metric_values(report) == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(y_true, y_pred),
            "mae": metrics.mean_absolute_error(y_true, y_pred),
            "r2": metrics.r2_score(y_true, y_pred),
            "bias": np.mean(y_pred - y_true),
            "coverage": np.mean((lower_bounds <= y_true) & (y_true <= upper_bounds)),
            "width": interval_widths.mean(),
        }
    )
    member_rmse = np.mean((member_predictions - y_true) ** 2) ** 0.5
    assert report["member"]["rmse"] == pytest.approx(member_rmse)
    assert 0.87 < get_metric_value(report, "coverage") < 0.94
    assert interval_widths[y_pred > 7].mean() > 2 * interval_widths[y_pred < 3].mean()


@pytest.mark.parametrize("row_count", [400, 20_000])
def test_accuracy_interval_width_matches_normal_approximation(rng, row_count):
    run_cli("train", write_classification_csv(rng, "train.csv"), "-t", "y", "-o", "m")
    test_path = write_classification_csv(rng, "test.csv", row_count=row_count)
    accuracy = get_evaluation_report(test_path, "-m", "m")["metrics"]["accuracy"]
    expected = 2 * 1.96 * (accuracy["value"] * (1 - accuracy["value"]) / row_count) ** 0.5
    assert accuracy["high"] - accuracy["low"] == pytest.approx(expected, rel=0.12)


def test_confidence_bounds_are_conservative_with_few_rows():
    run_cli("train", write_table(x=[0, 1, 0] * 20, y="aba" * 20), "-t", "y", "-o", "m")
    report = get_evaluation_report("-m", "m", stdin="x,y\n0.1,a\n0.2,a\n0.9,b\n")
    accuracy = report["metrics"]["accuracy"]
    assert (accuracy["value"], round(accuracy["low"], 2)) == (1, 0.44)
    report = get_evaluation_report("-m", "m", stdin="x,y\n0.1,b\n" + "0.2,a\n" * 50)
    assert report["metrics"]["balanced_accuracy"]["high"] == 0.5


def test_unseen_label_is_misclassified_and_missing_label_is_skipped():
    run_cli("train", write_table(x=[0, 1] * 20, y="ab" * 20), "-t", "y", "-o", "m")
    command_result = run_cli(
        "evaluate", "-m", "m", "--json", stdin="x,y\n0.1,a\n0.1,c\n0.1,\n0.9,B\n"
    )
    assert (command_result.json["rows"], get_metric_value(command_result.json)) == (3, 2 / 3)
    assert 'line 3 has "c"' in command_result.stderr
    assert "1 unlabelled row" in command_result.stderr


@pytest.mark.filterwarnings("ignore::UserWarning:sklearn")
def test_each_unseen_label_counts_as_separate_class(penguin_model):
    frame = pd.read_csv(PENGUINS, keep_default_na=False)[::3].assign(year=2010)
    frame = frame.assign(island="Dream", sex="male", body_mass_g=4000, bill_depth_mm=17)
    frame.iloc[:9, 0] = ["Emperor", "King", "King"] * 3
    path = write_frame(frame)
    y_true = frame["species"]
    y_pred = run_cli("predict", path, "-m", penguin_model).get_column("prediction")
    actual = get_metric_values(get_evaluation_report(path, "-m", penguin_model))
    expected = {
        "balanced_accuracy": metrics.balanced_accuracy_score(y_true, y_pred),
        "f1_macro": metrics.f1_score(y_true, y_pred, average="macro"),
        "mcc": metrics.matthews_corrcoef(y_true, y_pred),
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected)
