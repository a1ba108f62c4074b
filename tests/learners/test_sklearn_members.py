"""Members that wrap scikit-learn estimators. The built-in tree is included as a control."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from helpers import PENGUINS, WEATHER, run_cli, run_subprocess, write_file, write_table
from json_reports import get_training_report
from sklearn.linear_model import Ridge

import bagging_cli
from bagging_cli import BaggingError

LEARNERS = ["tree", "linear", "knn", "naive-bayes", "svm", "mlp"]
SAMPLING_DESIGNS = [
    {},
    {"weight": "w"},
    {"stratify": "y"},
    {"balance": "y"},
    {"group": "g"},
    {"replace": False, "size": 0.5},
    {"bag_features": 0.5},
]
# `get_fast_options` stops the MLP before it converges.
ignore_convergence_warning = pytest.mark.filterwarnings("ignore:Stochastic Optimizer")


def get_fast_options(learner):
    return {"learner": learner, "bags": 4, "params": {"max_iter": 30} if learner == "mlp" else {}}


@ignore_convergence_warning
@pytest.mark.parametrize("design", SAMPLING_DESIGNS, ids=str)
@pytest.mark.parametrize("learner", LEARNERS)
def test_oob_accuracy_is_at_chance_on_random_labels(rng, learner, design):
    row_count = 800
    frame = pd.DataFrame(
        {
            "x": rng.random(row_count),
            "c": rng.integers(200, size=row_count),
            "w": rng.integers(1, 4, row_count),
            "g": np.arange(row_count) // 2,
            "y": rng.choice(["a", "b"], row_count),
        }
    )
    model = bagging_cli.train(frame, "y", categorical="c", **get_fast_options(learner), **design)
    assert model.describe()["oob"]["accuracy"] == pytest.approx(0.5, abs=0.07)


@ignore_convergence_warning
@pytest.mark.parametrize(
    ("learner", "path", "target", "metric", "minimum_score"),
    [(learner, PENGUINS, "species", "accuracy", 0.8) for learner in LEARNERS]
    + [(learner, WEATHER, "temp", "r2", 0.7) for learner in LEARNERS if learner != "naive-bayes"],
)
def test_named_learner_fits_and_loads_without_trust(learner, path, target, metric, minimum_score):
    frame = pd.read_csv(path)
    model = bagging_cli.train(frame, target, independent=True, **get_fast_options(learner))
    assert model.describe()["oob"][metric] > minimum_score
    model.save("m")
    assert bagging_cli.load("m").predict(frame).equals(model.predict(frame))


@pytest.mark.parametrize("vote", ["majority", "soft"])
def test_member_predicts_its_only_class_when_bag_has_one_class(vote):
    frame = pd.DataFrame({"x": range(20), "y": ["no"] * 19 + ["yes"]})
    model = bagging_cli.train(frame, "y", learner="linear", vote=vote, bags=20)
    assert model.predict_votes(frame)["no"][0] > 0.99


@pytest.mark.parametrize("vote", ["majority", "soft"])
def test_probability_columns_stay_aligned_when_bag_lacks_class(vote):
    frame = pd.DataFrame({"x": range(41), "y": ["a"] * 20 + ["b"] + ["c"] * 20})
    model = bagging_cli.train(frame, "y", learner="knn", vote=vote, bags=20)
    assert model.predict_votes(frame).iloc[[0, -1]].to_numpy().tolist() == [[1, 0, 0], [0, 0, 1]]


def test_preprocessor_fits_on_bag_only_and_limits_output_width(rng):
    frame = pd.DataFrame(
        {"c": rng.integers(900, size=3000), "x": rng.random(3000), "y": rng.random(3000)}
    )
    model = bagging_cli.train(frame, "y", learner="linear", categorical="c", bags=1)._model
    in_bag_mask = np.unpackbits(model.row_hashes.in_bag_bits[0], bitorder="little").astype(bool)
    transformer, estimator = model.ensemble.members[0].pipeline
    expected_mean = frame["x"][in_bag_mask].mean()
    assert transformer["numbers"][-1].mean_[0] == pytest.approx(expected_mean, rel=1e-9)
    assert estimator.n_features_in_ == 65


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learner": "knn", "params": {"k": 3}}, "It has: .*n_neighbors"),
        ({"learner": "knn", "params": {"n_neighbors": -1}}, "knn failed: .*n_neighbors"),
        ({"learner": "linear", "params": {"class_weight": {1: 9}}}, "only balanced"),
        ({"learner": "jungle"}, "Choose tree, forest, boost"),
        ({"learner": "os.getcwd"}, "not a scikit-learn estimator"),
        ({"learner": "sklearn.linear_model.Lasso"}, "needs a classifier"),
        ({"learner": "svm", "vote": "soft"}, "no probabilities"),
        ({"learner": "svm", "tune": True}, "`tune=True`"),
    ],
)
def test_invalid_learner_options_are_rejected(options, message):
    with pytest.raises(BaggingError, match=message):
        bagging_cli.train(pd.read_csv(PENGUINS), "species", **options)


def test_warning_from_all_members_is_printed_once():
    options = ["--learner", "mlp", "--param", "max_iter=2"]
    command_result = run_cli("train", PENGUINS, "-t", "species", "-o", "m", *options)
    assert command_result.stderr.count("Warning") == command_result.stderr.count("converged") == 1


def test_custom_estimator_is_imported_only_when_trusted():
    write_file(
        "from sklearn.dummy import DummyClassifier\nopen('imported', 'w').close()\n"
        "class Estimator(DummyClassifier): pass\n",
        "custom.py",
    )
    search_path = os.pathsep.join(filter(None, [str(Path.cwd()), os.getenv("PYTHONPATH")]))
    run_isolated = partial(run_subprocess, env=os.environ | {"PYTHONPATH": search_path})
    run_isolated("train", PENGUINS, "-t", "species", "-o", "m", "--learner", "custom.Estimator")
    Path("imported").unlink()
    command_result = run_isolated("predict", PENGUINS, "-m", "m", exit_code=1)
    assert "--trust custom.Estimator" in command_result.stderr
    assert "custom.Estimator" in run_isolated("inspect", "m").text
    assert not Path("imported").exists()
    assert run_isolated("predict", PENGUINS, "-m", "m", "--trust", "custom.Estimator").rows


def test_load_verifies_predictions_under_different_sklearn_version(monkeypatch):
    frame, training_version = pd.read_csv(WEATHER), sklearn.__version__
    model = bagging_cli.train(frame, "temp", learner="linear", bags=2)
    model.save("m")
    monkeypatch.setattr(sklearn, "__version__", "99.0")
    assert bagging_cli.load("m").predict(frame).equals(model.predict(frame))
    monkeypatch.setattr(Ridge, "predict", lambda _, X: X[:, 0])
    with pytest.raises(BaggingError, match=f"Install scikit-learn=={training_version}"):
        bagging_cli.load("m")


def test_knn_oob_score_uses_subset_unless_oob_output_is_requested(rng):
    x = rng.normal(size=6000)
    arguments = [write_table(x=x, y=x + rng.normal(size=6000)), "--learner", "knn"]
    subset_scores = get_training_report(*arguments)["oob"]
    full_scores = get_training_report(*arguments, "--oob-output", "oob.csv")["oob"]
    assert subset_scores["subset"] == 5000
    assert "subset" not in full_scores
    assert full_scores["rows"] > 5900
    assert subset_scores["rmse"] == pytest.approx(full_scores["rmse"], rel=0.02)


def test_bag_of_copied_rows_is_limited():
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5], "y": [1.5, 2.5, 4.5]})
    with pytest.raises(bagging_cli.BaggingError, match="the limit is 100,000,000"):
        bagging_cli.train(frame, "y", learner="knn", size=2_000_000_000)
