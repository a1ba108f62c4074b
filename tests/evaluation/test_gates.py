"""Gates on metrics (`--require`) and on the comparison with a baseline model (`--against`)."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import PENGUINS, run_cli, write_table
from json_reports import get_evaluation_report
from synthetic_data import write_regression_csv

import bagging_cli


@pytest.mark.parametrize(
    ("gate_expression", "exit_code"),
    [
        ("accuracy>=0.9", 0),
        (" Accuracy.low > 90% ", 0),
        ("accuracy.high<0.9", 3),
    ],
)
def test_gate_sets_exit_code_and_appears_in_report(penguin_model, gate_expression, exit_code):
    options = ["--require", "mcc>0", "--require", gate_expression]
    report = get_evaluation_report(PENGUINS, "-m", penguin_model, *options, exit_code=exit_code)
    actual = [(gate["rule"], gate["passed"]) for gate in report["gates"]]
    assert actual == [("mcc>0", True), (gate_expression, exit_code == 0)]


def test_per_class_gate_requires_positive_option_for_multiclass_target():
    arguments = ["evaluate", PENGUINS, "-t", "species", "--require", "roc_auc>0.3"]
    assert "needs --positive" in run_cli(*arguments, exit_code=2).stderr
    assert not run_cli(*arguments, "--positive", "Gentoo").stderr


@pytest.mark.parametrize(
    ("target", "rule", "expected"),
    [
        ("species", "mae<3", "a metric for classification"),
        ("body_mass_g", "accuracy>0", "a metric for regression"),
        ("body_mass_g", "coverage>0.8", "needs --interval"),
    ],
)
def test_gate_on_inapplicable_metric_is_usage_error(target, rule, expected):
    run_cli("train", PENGUINS, "-t", target, "-o", "m")
    for source in (["-t", target], ["-m", "m"]):
        result = run_cli("evaluate", PENGUINS, *source, "--require", rule, exit_code=2)
        assert expected in result.stderr


def test_comparison_fails_only_for_significantly_worse_model(rng):
    training_path = write_regression_csv(rng, "train.csv")
    test_path = write_regression_csv(rng, "test.csv")
    run_cli("train", training_path, "-t", "y", "-o", "baseline")
    run_cli("train", training_path, "-t", "y", "-o", "reseeded", "--seed", 1)
    run_cli("train", training_path, "-t", "y", "-o", "noise_only", "--features", "z")
    report = get_evaluation_report(
        "-m", "reseeded", "--against", "baseline", stdin=test_path.read_bytes()
    )
    assert not report["against"]["worse"]
    arguments = ["evaluate", test_path, "-m", "noise_only", "--against", "baseline"]
    assert "FAILED" in run_cli(*arguments, exit_code=3).text
    run_cli(*arguments, "--tolerance", "500%")
    run_cli("evaluate", test_path, "-m", "baseline", "--against", "noise_only")


def test_comparison_rejects_rows_that_either_model_was_trained_on(rng):
    run_cli("train", write_regression_csv(rng, "train.csv"), "-t", "y", "-o", "baseline")
    run_cli("train", write_regression_csv(rng, "test.csv"), "-t", "y", "-o", "m")
    command_result = run_cli(
        "evaluate", "test.csv", "-m", "m", "--against", "baseline", exit_code=1
    )
    assert "neither has seen" in command_result.stderr


def test_comparison_fails_for_model_trained_with_extreme_outlier(rng):
    x = rng.random(2000)
    y = x + rng.normal(size=2000) / 10
    run_cli("train", write_table(x=x[:1000], y=y[:1000]), "-t", "y", "-o", "baseline")
    run_cli("train", write_table(x=[x[1000], *x[:1000]], y=[1e4, *y[:1000]]), "-t", "y", "-o", "m")
    test_path = write_table(x=x[1000:], y=y[1000:])
    report = get_evaluation_report(test_path, "-m", "m", "--against", "baseline", exit_code=3)
    comparison = report["against"]
    assert comparison["low"] < 0.02 * comparison["old"], "the lower bound must be within tolerance"
    assert (comparison["measure"], comparison["worse"]) == ("rmse", True)


@pytest.fixture
def imbalanced_comparison(rng):
    """Train three models on a 5% minority class, and return `evaluate` arguments without `-m`."""
    x = rng.random(6000)
    y = np.where(rng.random(6000) < np.where(x > 0.9, 0.45, 0.005), "yes", "no")
    labels_by_model = {
        "baseline": y[:3000],
        "majority_only": ["yes"] * 3 + ["no"] * 2997,
        "extra_class": ["typo", *y[1:3000]],
    }
    for model_name, labels in labels_by_model.items():
        run_cli("train", write_table(x=x[:3000], y=labels), "-t", "y", "-o", model_name)
    return ["evaluate", write_table(x=x[3000:], y=y[3000:]), "--against", "baseline"]


def test_majority_class_model_fails_default_comparison_and_passes_accuracy(imbalanced_comparison):
    arguments = [*imbalanced_comparison, "-m", "majority_only", "-q"]
    report_text = run_cli(*arguments, exit_code=3).text
    assert re.search(r"FAILED   roc_auc is 0\.[45].*below the old model's 0\.[89]", report_text)
    assert run_cli(*arguments, "--metric", "accuracy").text == ""


@pytest.mark.parametrize("metric", ["recall", "precision"])
def test_comparison_uses_requested_metric(imbalanced_comparison, metric):
    options = ["-m", "majority_only", "--metric", metric, "--json"]
    assert (
        run_cli(*imbalanced_comparison, *options, exit_code=3).json["against"]["measure"] == metric
    )


def test_comparison_of_classifiers_rejects_regression_metric(imbalanced_comparison):
    command_result = run_cli(
        *imbalanced_comparison, "-m", "majority_only", "--metric", "rmse", exit_code=2
    )
    assert "--metric must be one of accuracy, " in command_result.stderr
    assert 'for classification, got "rmse"' in command_result.stderr


def test_comparison_passes_for_model_with_extra_class(imbalanced_comparison):
    assert not run_cli(*imbalanced_comparison, "-m", "extra_class", "--json").json["against"][
        "worse"
    ]


def write_noisy_table(rng, row_count):
    """Write a regression table on which a tree ensemble improves slowly with more rows."""
    a, b, c = rng.normal(size=(3, row_count))
    return write_table(a=a, b=b, c=c, y=3 * a + 2 * b + c + rng.normal(0, 1.5, row_count))


def compare_on_new_rows(rng, row_count, exit_code=0):
    """Return the comparison of the bundle `new` with the bundle `old` on `row_count` new rows."""
    arguments = write_noisy_table(rng, row_count), "-m", "new", "--against", "old"
    return get_evaluation_report(*arguments, exit_code=exit_code)["against"]


def test_training_sizes_fail_model_that_few_rows_cannot_judge(rng):
    run_cli("train", write_noisy_table(rng, 3000), "-t", "y", "-o", "old")
    run_cli("train", write_noisy_table(rng, 50), "-t", "y", "-o", "new")
    comparisons = [compare_on_new_rows(rng, 20, exit_code=3) for _ in range(4)]
    assert any(comparison["low"] < 0 for comparison in comparisons)
    arguments = "evaluate", write_noisy_table(rng, 150), "-m", "new", "--against", "old"
    text = run_cli(*arguments, exit_code=3).text
    assert "trained on 50 rows, and the old model on 3,000" in text
    assert re.search(
        r"FAILED   rmse is [\d.]+, \d+% above the old model's [\d.]+ \(tolerance", text
    )


def test_held_out_rows_overrule_smaller_training_size(rng):
    run_cli("train", write_noisy_table(rng, 3000), "-t", "y", "-o", "old")
    run_cli("train", write_noisy_table(rng, 150), "-t", "y", "-o", "new", "--learner", "linear")
    assert compare_on_new_rows(rng, 500)["verdict"] == "not worse"


def test_similar_models_are_inconclusive_on_few_rows_only(rng):
    training_path = write_noisy_table(rng, 1000)
    run_cli("train", training_path, "-t", "y", "-o", "old", "-k", 30)
    run_cli("train", training_path, "-t", "y", "-o", "new", "-k", 30, "--seed", 1)
    assert compare_on_new_rows(rng, 20_000)["verdict"] == "not worse"
    arguments = "evaluate", write_noisy_table(rng, 30), "-m", "new", "--against", "old"
    assert "inconclusive: rmse is" in run_cli(*arguments).text
    result = run_cli(*arguments, "-q")
    assert (result.text, result.stderr) == ("", "")


def test_inconclusive_comparison_warns_if_model_may_be_much_worse():
    x, y = np.arange(200.0) ** 1.1, np.repeat([0.5, 10.5], 100)
    for name, offset in (("old", 0), ("new", 1)):
        training_path = write_table(x=x, y=y + offset)
        run_cli(
            "train",
            training_path,
            "-t",
            "y",
            "--task",
            "regression",
            "--independent",
            "--no-replace",
            "-o",
            name,
        )
    # The old model's absolute errors are 0, 0, 0 and 1.7, and the new model's 1, 1, 1 and 0.7.
    path = write_table(x=[10.5, 20.5, 30.5, 40.5], y=[0.5, 0.5, 0.5, 2.2])
    result = run_cli("evaluate", path, "-m", "new", "--against", "old", "-q")
    assert "the comparison is inconclusive" in result.stderr


def test_model_is_not_worse_than_itself(penguin_model):
    report = get_evaluation_report(PENGUINS, "-m", penguin_model, "--against", penguin_model)
    assert report["against"]["verdict"] == "not worse"


def test_one_row_rarely_fails_another_seed(rng):
    path = write_regression_csv(rng, "train.csv", 500)
    new_model, old_model = (bagging_cli.train(path, "y", seed=seed) for seed in range(2))
    rows = pd.read_csv(write_regression_csv(rng, "test.csv", 20)).to_dict("records")
    assert (
        sum(bagging_cli.evaluate([row], model=new_model, against=old_model).passed for row in rows)
        >= 19
    )
