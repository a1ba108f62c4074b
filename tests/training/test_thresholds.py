"""Decision thresholds, and their selection from a constraint on precision or recall."""

import re

import pandas as pd
import pytest
from helpers import PENGUINS, WEATHER, run_cli, write_frame
from json_reports import get_evaluation_report, get_metric_value, get_training_report
from sklearn.metrics import precision_score, recall_score, roc_auc_score
from synthetic_data import write_imbalanced_csv


@pytest.mark.parametrize("flags", ["", "-k 100", "--balance y", "--learner boost --vote soft -k 2"])
@pytest.mark.parametrize(("metric", "min_score"), [("recall", 0.8), ("precision", 0.7)])
def test_threshold_constraint_is_tight_on_new_rows(rng, flags, metric, min_score):
    training_path = write_imbalanced_csv(rng, "train.csv", 4000)
    test_path = write_imbalanced_csv(rng, "test.csv", 10_000)
    options = ["--threshold", f"{metric}>={min_score}", *flags.split()]
    training_report = get_training_report(training_path, *options)
    test_report = get_evaluation_report(test_path, "-m", "m")
    assert training_report["oob"][metric] >= min_score
    assert min_score - 0.03 <= get_metric_value(test_report, metric) <= min_score + 0.1
    assert test_report["threshold"] == training_report["threshold"]


def test_threshold_constraint_holds_with_feature_subsampling(rng):
    options = ["--learner", "boost", "--vote", "soft", "--bag-features", "50%"]
    training_path = write_imbalanced_csv(rng, "train.csv", 3000)
    run_cli("train", training_path, "-t", "y", "-o", "m", "--threshold", "recall>=0.8", *options)
    report = get_evaluation_report(write_imbalanced_csv(rng, "test.csv", 6000), "-m", "m")
    assert 0.74 < get_metric_value(report, "recall") < 0.88


@pytest.mark.parametrize(
    ("options", "threshold"), [([], 0.2), (["--threshold", 0.7], 0.7), (["--positive", "no"], 0.5)]
)
def test_saved_threshold_applies_unless_overridden(rng, options, threshold):
    path = write_imbalanced_csv(rng, "data.csv", 1000)
    summary = run_cli("train", path, "-t", "y", "-o", "m", "--threshold", "20%").text
    assert '"yes" from a probability of 0.2' in summary
    command_result = run_cli("predict", path, "-m", "m", "--proba", *options)
    expected = [
        "yes" if float(cell) >= threshold else "no"
        for cell in command_result.get_column("proba_yes")
    ]
    assert set(expected) == {"yes", "no"}
    assert command_result.get_column("prediction") == expected


def test_oob_positive_class_metrics_match_sklearn(rng):
    path = write_imbalanced_csv(rng, "train.csv", 1000)
    oob_scores = get_training_report(path, "--oob-output", "oob.csv", "--proba")["oob"]
    frame = pd.read_csv("oob.csv").dropna()
    y_true, y_pred = frame["y"] == "yes", frame["prediction"] == "yes"
    assert oob_scores["roc_auc"] == pytest.approx(roc_auc_score(y_true, frame["proba_yes"]))
    assert oob_scores["recall"] == pytest.approx(recall_score(y_true, y_pred))


@pytest.mark.parametrize("options", [[], ["--weight", "w"]])
def test_goal_gives_same_held_out_predictions_as_its_threshold(rng, options):
    x = rng.normal(size=900)
    labels = pd.qcut(x + rng.normal(size=900) / 2, 3, labels=list("abc"))
    path = write_frame(pd.DataFrame({"x": x, "w": rng.integers(3, size=900), "y": labels}))
    options = [*options, "--positive", "b", "--proba", "--oob-output"]
    actual = get_training_report(path, *options, "goal.csv", "--threshold", "f1")
    expected = get_training_report(path, *options, "fixed.csv", "--threshold", actual["threshold"])
    assert actual["oob"] == expected["oob"]
    assert set(pd.read_csv("goal.csv")["prediction"]) == set("abc")
    assert pd.read_csv("goal.csv").equals(pd.read_csv("fixed.csv"))


def test_threshold_table_matches_sklearn(rng):
    run_cli("train", write_imbalanced_csv(rng, "train.csv", 1000), "-t", "y", "-o", "m")
    test_path = write_imbalanced_csv(rng, "test.csv", 1000)
    run_cli("predict", test_path, "-m", "m", "--proba", "-o", "predictions.csv")
    frame = pd.read_csv("predictions.csv")
    threshold_rows = get_evaluation_report(test_path, "-m", "m")["thresholds"]
    assert {0.1, 0.3, 0.5, 0.7} <= {threshold_row["threshold"] for threshold_row in threshold_rows}
    for threshold_row in threshold_rows:
        y_true, y_pred = frame["y"] == "yes", frame["proba_yes"] >= threshold_row["threshold"]
        precision, recall = precision_score(y_true, y_pred), recall_score(y_true, y_pred)
        expected = [y_pred.sum(), precision, recall, precision / y_true.mean()]
        assert list(threshold_row.values())[1:] == pytest.approx(expected)


@pytest.mark.parametrize("constraint", ["precision>=0.999", "recall>=1"])
def test_infeasible_constraint_error_suggests_feasible_constraint(rng, constraint):
    arguments = ["train", write_imbalanced_csv(rng, "data.csv", 600), "-t", "y", "-o", "m"]
    command_result = run_cli(*arguments, "--threshold", constraint, exit_code=1)
    run_cli(*arguments, "--threshold", re.search("--threshold '(.*?)'", command_result.stderr)[1])


def test_cross_validation_selects_threshold_in_each_fold(rng):
    path = write_imbalanced_csv(rng, "data.csv", 2000)
    report = get_evaluation_report(path, "-t", "y", "--threshold", "recall>=75%")
    assert 0.72 < get_metric_value(report, "recall") < 0.88


@pytest.mark.parametrize(
    ("path", "target", "threshold", "message"),
    [
        (PENGUINS, "sex", "recall", "or a goal"),
        (PENGUINS, "species", "f1", "--threshold requires --positive"),
        (WEATHER, "temp", "f1", "--threshold must be omitted for a regression target"),
    ],
)
def test_train_rejects_invalid_threshold(path, target, threshold, message):
    command_result = run_cli(
        "train", path, "-t", target, "-o", "m", "--threshold", threshold, exit_code=2
    )
    assert message in command_result.stderr


def test_threshold_goal_is_resolved_with_fewer_groups_than_folds(rng):
    frame = pd.read_csv(write_imbalanced_csv(rng, "data.csv", 400)).assign(site=["a", "b"] * 200)
    report = get_training_report(write_frame(frame), "--group", "site", "--threshold", "f1")
    assert report["oob"]["rows"] == 400
    assert 0 < report["threshold"] < 1


def test_predict_rejects_non_numeric_threshold(penguin_model):
    options = ["--positive", "Gentoo", "--threshold", "f1"]
    command_result = run_cli("predict", PENGUINS, "-m", penguin_model, *options, exit_code=2)
    assert "--threshold must be a number or 'cost=5:1' outside" in command_result.stderr


def test_costs_give_same_threshold_in_every_command(rng):
    path, flags = write_imbalanced_csv(rng, "data.csv", 1000), ["--threshold", "cost=3:1"]
    training_report = get_training_report(path, *flags)
    assert (training_report["threshold"], training_report["goal"]) == (0.25, "cost=3:1")
    expected = run_cli("predict", path, "-m", "m").stdout
    get_training_report(path)
    assert run_cli("predict", path, "-m", "m").stdout != expected
    assert run_cli("predict", path, "-m", "m", "--threshold", "Cost = 1.5:0.5").stdout == expected
    for arguments in (["-m", "m", "--against", "m"], ["-t", "y"]):
        assert get_evaluation_report(path, *arguments, *flags)["threshold"] == 0.25


@pytest.mark.parametrize("flags", [[], ["--balance", "y"]])
def test_cost_threshold_is_near_optimal_on_new_rows(rng, flags):
    get_training_report(write_imbalanced_csv(rng, "a.csv", 3000), "--threshold", "cost=5:1", *flags)
    test_path = write_imbalanced_csv(rng, "b.csv", 5000)
    run_cli("predict", test_path, "-m", "m", "--proba", "-o", "predictions.csv")
    frame = pd.read_csv("predictions.csv")
    is_positive, probabilities = frame["y"] == "yes", frame["proba_yes"]
    masks = [frame["prediction"] == "yes", *(probabilities >= p for p in probabilities.unique())]
    costs = [5 * (is_positive & ~mask).sum() + (mask & ~is_positive).sum() for mask in masks]
    assert costs[0] < 1.05 * min(costs)


@pytest.mark.parametrize("text", ["cost=5", "cost=0:1", "cost=1:-1", "cost=1e999:1", "cost=a:b"])
def test_invalid_costs_are_rejected(penguin_model, text):
    arguments = ["predict", PENGUINS, "-m", penguin_model, "--threshold", text]
    assert "--threshold must be" in run_cli(*arguments, exit_code=2).stderr
