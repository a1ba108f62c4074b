"""Selection of learners, parameters and the member count."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import PENGUINS, WEATHER, run_cli, write_table
from json_reports import get_evaluation_report, get_metric_value, get_training_report
from synthetic_data import make_noise_frame, make_sine_frame

import bagging_cli
from bagging_cli.learners.blend import Blend
from bagging_cli.learners.spec import LearnerSpec
from bagging_cli.training import candidates, model_selection


def test_auto_member_count_increases_with_member_variance(rng):
    X = rng.random((1000, 5))
    step_frame = pd.DataFrame({"x": X[:, 0].round(), "y": X[:, 0] > 0.5})
    sine_frame = pd.DataFrame(X).assign(y=np.sin(6 * X).sum(axis=1))
    assert bagging_cli.train(step_frame, "y", bags="auto").describe()["bags"] == 20
    assert 100 < bagging_cli.train(sine_frame, "y", bags="auto").describe()["bags"] <= 500


@pytest.mark.parametrize(
    ("path", "target", "flags", "pattern"),
    [
        (WEATHER, "temp", "-k auto --param min_samples_leaf=3", "min_samples_leaf=3"),
        (WEATHER, "temp", "", "--size 2.0"),
        (PENGUINS, "sex", "", "--vote soft"),
        (PENGUINS, "sex", "-k 3 --size 100% --vote majority", "-k 3 --vote majority$"),
        (
            PENGUINS,
            "island",
            "--learner boost --param num_leaves=5",
            "--learner boost -k.*num_leaves=5",
        ),
        (PENGUINS, "year", "--learner forest=3,small-boost=1", "forest=0.75,small-boost=0.25"),
    ],
)
def test_printed_flags_keep_user_options_and_reproduce_tuned_model(path, target, flags, pattern):
    summary = run_cli("train", path, "-t", target, "-o", "tuned", "--tune", *flags.split()).text
    flags_line = next(line for line in summary.splitlines() if line.startswith("Chose"))
    assert re.search(pattern, flags_line)
    run_cli("train", path, "-t", target, "-o", "retrained", *shlex.split(flags_line)[1:])
    expected = run_cli("predict", path, "-m", "tuned", "--members").stdout
    assert run_cli("predict", path, "-m", "retrained", "--members").stdout == expected


def test_tuned_model_outperforms_default_and_is_independent_of_job_count(rng):
    training_frame, test_frame = make_sine_frame(rng, 1200), make_sine_frame(rng, 2000)
    for job_count in (1, 3):
        model = bagging_cli.train(training_frame, "y", tune=True, bags=4, jobs=job_count)
        model.save(f"m{job_count}")
    assert Path("m1").read_bytes() == Path("m3").read_bytes()
    default_model, tuned_model = bagging_cli.train(training_frame, "y"), bagging_cli.load("m1")
    default_error = (default_model.predict(test_frame) - test_frame["y"]).std()
    tuned_error = (tuned_model.predict(test_frame) - test_frame["y"]).std()
    assert tuned_error < 0.6 * default_error
    assert 0.9 < tuned_model.describe()["oob"]["rmse"] / tuned_error < 1.25


def test_screening_on_small_bags_scales_up_tree_size_for_large_table(rng, monkeypatch):
    monkeypatch.setattr(model_selection, "SCREENING_ROW_COUNT", 1000)
    monkeypatch.setattr(model_selection, "LARGE_ROW_COUNT", 2000)
    frame = make_sine_frame(rng, 4000)
    tuned_model = bagging_cli.train(frame, "y", tune=True, learner="boost,forest", bags=2)
    report = tuned_model.describe()
    assert next(value for name, value in report["params"].items() if "num_leaves" in name) > 80
    selected_options = {name: report[name] for name in ("learner", "params", "bags", "size")}
    retrained_model = bagging_cli.train(frame, "y", **selected_options)
    assert retrained_model.predict(frame).equals(tuned_model.predict(frame))


def test_tuning_score_is_unbiased_with_duplicate_rows(rng):
    frame = pd.DataFrame(rng.normal(size=(300, 4))).assign(y=rng.normal(size=300))
    report = bagging_cli.train(pd.concat([frame] * 3), "y", tune=True, bags=2).describe()
    assert report["split"]["by"] == "copies"
    assert report["oob"]["r2"] < 0.05


def test_tree_tuning_selects_larger_leaves_when_duplicates_are_held_out_together(rng):
    frame = pd.concat([make_noise_frame(rng, 300)] * 3)

    def select_leaf_size(assumes_independent_rows):
        model = bagging_cli.train(
            frame, "y", tune=True, learner="tree", independent=assumes_independent_rows
        )
        return model.describe()["params"].get("min_samples_leaf", 1)

    independent_leaf_size = select_leaf_size(assumes_independent_rows=True)
    assert independent_leaf_size <= 4
    assert select_leaf_size(assumes_independent_rows=False) > independent_leaf_size


def test_tree_tuning_keeps_user_parameters_and_sampling_defaults():
    frame, params = pd.read_csv(PENGUINS), {"min_samples_leaf": 3}
    expected = bagging_cli.train(frame, "sex", params=params).describe()
    actual = bagging_cli.train(frame, "sex", params=params, tune=True, learner="tree").describe()
    assert actual["params"]["min_samples_leaf"] == 3
    for option in ("learner", "bags", "size", "vote"):
        assert actual[option] == expected[option], option


def test_tuning_scores_all_rows_on_folds_with_balanced_bags():
    path = write_table(x=range(400), y=["b"] * 10 + ["a"] * 390)
    assert get_training_report(path, "--balance", "y", "--tune")["oob"]["rows"] == 400


@pytest.mark.parametrize("targets", [[1.5, 2.5, 4], [0.1] * 30], ids=["three_rows", "constant"])
def test_tuned_regressor_predicts_within_target_range_on_degenerate_data(targets):
    frame = pd.DataFrame({"x": np.arange(len(targets)) % 2, "y": targets})
    y_pred = bagging_cli.train(frame, "y", tune=True, task="regression").predict(frame)
    assert y_pred.between(min(targets), max(targets)).all()


@pytest.mark.parametrize(
    ("labels", "expected"),
    [("aba", "aba"), ("a" * 29 + "b", "a" * 30)],
    ids=["three_rows", "single_minority_row"],
)
def test_tuned_classifier_predicts_majority_label_per_value_on_degenerate_data(labels, expected):
    frame = pd.DataFrame({"x": np.arange(len(labels)) % 2, "y": list(labels)})
    y_pred = bagging_cli.train(frame, "y", tune=True, task="classification").predict(frame)
    assert y_pred.tolist() == list(expected)


def test_nested_tuning_reduces_error_without_leakage(rng):
    x = rng.random(500)
    path = write_table(x=x, z=rng.random(500), y=x + rng.normal(size=500))
    default_rmse = get_metric_value(get_evaluation_report(path, "-t", "y"), "rmse")
    tuned_rmse = get_metric_value(get_evaluation_report(path, "-t", "y", "--tune"), "rmse")
    assert 0.93 < tuned_rmse < 0.95 * default_rmse  # the noise has a standard deviation of 1


def test_budget_multiplies_members_and_effort_and_flags_reproduce_model():
    arguments = "train", PENGUINS, "-t", "sex", "--learner", "small-boost", "--tune"
    run_cli(*arguments, "-o", "default")
    default_count = bagging_cli.load("default").describe()["bags"]
    summary = run_cli(*arguments, "--budget", 8, "-o", "tuned").text
    flags = shlex.split(next(line for line in summary.splitlines() if line.startswith("Chose")))[1:]
    assert bagging_cli.load("tuned").describe()["bags"] >= 3 * default_count
    assert "learning_rate=0.075" in flags
    run_cli("train", PENGUINS, "-t", "sex", "-o", "retrained", *flags)
    expected = run_cli("predict", PENGUINS, "-m", "tuned", "--proba").stdout
    assert run_cli("predict", PENGUINS, "-m", "retrained", "--proba").stdout == expected


def test_budget_keeps_user_parameters(rng):
    options = {"learner": "boost=1,forest=1", "params": {"forest.n_estimators": 3}, "bags": 2}
    model = bagging_cli.train(make_sine_frame(rng, 100), "y", tune=True, budget=0.125, **options)
    params = model.describe()["params"]
    assert (params["forest.n_estimators"], params["boost.learning_rate"]) == (3, 0.2)


def test_budget_without_tuning_is_refused():
    with pytest.raises(bagging_cli.BaggingError, match="`budget=8` needs `tune=True`"):
        bagging_cli.train(PENGUINS, "sex", budget=8)


def test_learner_that_adds_only_bytes_is_dropped(rng, monkeypatch):
    frame = make_sine_frame(rng, 1500)
    frame["y"] += rng.normal(size=1500)
    options = {"learner": "small-boost,forest", "tune": True, "bags": 4}
    assert "forest" in bagging_cli.train(frame, "y", **options).describe()["learner"]
    count_bytes = candidates._count_bytes
    monkeypatch.setattr(
        candidates,
        "_count_bytes",
        lambda model: count_bytes(model) * (1e30 if isinstance(model, Blend) else 1),
    )
    assert bagging_cli.train(frame, "y", **options).describe()["learner"] == "small-boost"


def test_tuning_selects_network_for_smooth_relation(rng):
    X = rng.normal(size=(900, 12))
    frame = pd.DataFrame(X).assign(y=np.tanh(X.sum(axis=1) / 3) + rng.normal(0, 0.05, 900))
    learner = bagging_cli.train(frame, "y", tune=True, bags=2).describe()["learner"]
    spec = LearnerSpec.from_text(learner, {})
    weights = dict(zip((part.name for part in spec.components), spec.weights, strict=True))
    assert (weights or {spec.name: 1})["net"] > 0.7
