"""Fit, tune, explain and store models under each regression loss."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import PENGUINS, repack_bundle, run_cli, unpack_bundle, write_frame, write_table
from json_reports import get_training_report
from numpy.testing import assert_allclose, assert_array_equal

import bagging_cli
from bagging_cli import BaggingError
from bagging_cli.dataset.losses import LOSSES, compute_group_medians
from bagging_cli.ensemble.simplex import minimize_convex_function
from bagging_cli.estimators import BaggingRegressor

LOSS_NAMES = ["absolute", "poisson", "tweedie", "log"]
# The constant that minimizes each loss.
MINIMIZERS = {
    "absolute": np.median,
    "poisson": np.mean,
    "tweedie": np.mean,
    "log": lambda y: np.expm1(np.log1p(y).mean()),
}
SUPPORTED_PAIRS = [
    *((name, loss) for name in ("tree", "forest", "boost", "net", "linear") for loss in LOSS_NAMES),
    *[("svm", "absolute"), ("mlp", "poisson"), ("sklearn.linear_model.Ridge", "log")],
]


def make_counts(row_count=400, seed=0):
    """Return a frame whose target y is a count with many zeros."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, row_count))
    return pd.DataFrame({"a": a, "b": b, "y": rng.poisson(np.exp(1 + a - 0.5 * (b > 0)))})


def train_regressor(frame, loss, **options):
    return bagging_cli.train(frame, "y", task="regression", loss=loss, **options)


def test_every_option_value_has_a_loss():
    assert set(LOSSES) == {"squared", *LOSS_NAMES}
    with pytest.raises(BaggingError, match="`loss` must be 'squared' or"):
        train_regressor(make_counts(), "huber")


def test_group_medians_match_repeated_values(rng):
    values, weights, group_ids = rng.normal(size=60), rng.integers(1, 4, 60), np.arange(60) % 9
    expected = [np.median(values[i::9].repeat(weights[i::9])) for i in range(9)]
    assert_allclose(compute_group_medians(values, weights, group_ids), expected)


def test_pattern_search_finds_minimum_on_simplex():
    expected = np.array([0.7, 0, 0.3])
    actual = minimize_convex_function(lambda weights: ((weights - expected) ** 2).sum(), 3)
    assert_allclose(actual, expected, atol=0.01)


@pytest.mark.parametrize(("learner", "loss"), SUPPORTED_PAIRS)
def test_saved_model_predicts_minimizer_of_its_loss(learner, loss, rng):
    x = np.arange(1200) % 2
    y = rng.lognormal(2 + x, 1.2)  # The mean is twice the median.
    frame = pd.DataFrame({"x": x, "y": y})
    model = train_regressor(frame, loss, learner=learner, bags=4, independent=True)
    model.save("m")
    y_pred = bagging_cli.load("m").predict(frame[:2])
    assert_array_equal(y_pred, model.predict(frame[:2]))
    assert_allclose(y_pred, [MINIMIZERS[loss](y[x == level]) for level in (0, 1)], rtol=0.15)


@pytest.mark.parametrize("loss", LOSS_NAMES)
def test_prediction_aggregates_members_by_loss(loss):
    path = write_frame(make_counts())
    run_cli("train", path, "-t", "y", "--loss", loss, "-k", 4, "-o", "m")
    run_cli("predict", path, "-m", "m", "--members", "-o", "out.csv")
    output = pd.read_csv("out.csv")
    expected = list(map(MINIMIZERS[loss], output.filter(like="member_").to_numpy()))
    assert_allclose(output["prediction"], expected)


def test_absolute_boosting_ignores_outliers(rng):
    x = rng.random((3, 1000))
    signal = 10 * np.sin(3 * x[0] * x[1]) + 10 * x[2]
    y = signal + rng.normal(0, 0.5, 1000) + 1e12 * (rng.random(1000) < 0.03)
    frame = pd.DataFrame({"a": x[0], "b": x[1], "c": x[2], "y": y})
    y_pred = train_regressor(frame, "absolute", learner="boost", bags=3).predict(frame)
    assert np.abs(y_pred - signal).mean() < 0.6


@pytest.mark.parametrize("params", [{}, {"max_leaf_nodes": 6}])
def test_deviance_tree_is_positive_and_preserves_total(params):
    frame, options = make_counts(), {"bags": 1, "replace": False, "params": params}
    y_pred = train_regressor(frame, "poisson", **options).predict(frame)
    assert y_pred.min() > 0
    assert y_pred.sum() == pytest.approx(frame["y"].sum())
    assert np.corrcoef(y_pred, frame["y"])[0, 1] > 0.8


@pytest.mark.parametrize("learner", ["tree", "pair-boost", "boost", "net", "linear"])
@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_bag_without_positive_target_is_fitted(learner, loss):
    frame = pd.DataFrame({"x": np.arange(60) % 7, "y": [0] * 30 + [3] + [0] * 29})
    y_pred = train_regressor(frame, loss, learner=learner).predict(frame)
    assert 0 <= y_pred.min() <= y_pred.mean() < 0.2


@pytest.mark.parametrize("learner", ["tree", "boost"])
@pytest.mark.parametrize("loss", ["absolute", "poisson", "tweedie"])
@pytest.mark.parametrize("factor", [2.0**-600, 2.0**300])
def test_predictions_scale_with_target(learner, loss, factor):
    frame = make_counts()
    expected = train_regressor(frame, loss, learner=learner, bags=2).predict(frame)
    scaled_model = train_regressor(
        frame.assign(y=frame["y"] * factor), loss, learner=learner, bags=2
    )
    assert_allclose(scaled_model.predict(frame) / factor, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("learner", ["tree", "boost"])
def test_exposure_weight_recovers_pooled_rate(learner, rng):
    exposure = rng.choice([0.1, 1], 4000)
    claim_counts = rng.poisson(exposure * np.where(exposure < 1, 3, 1))
    frame = pd.DataFrame({"x": np.arange(4000) % 2, "w": exposure, "y": claim_counts / exposure})
    model = train_regressor(frame, "poisson", learner=learner, weight="w", independent=True)
    pooled_rate = claim_counts.sum() / exposure.sum()  # The unweighted mean rate is about 2.
    assert model.predict(frame).mean() == pytest.approx(pooled_rate, rel=0.05)


@pytest.mark.parametrize("learner", ["tree", "boost=0.6,forest=0.4", "pair-boost,net"])
@pytest.mark.parametrize("loss", LOSS_NAMES)
def test_effects_add_up_to_prediction(learner, loss):
    frame = make_counts()
    frame["y"] += 2  # No prediction is clipped at 0.
    train_regressor(frame, loss, learner=learner, bags=4).save("m")
    run_cli("predict", write_frame(frame[:50]), "-m", "m", "--explain", "all", "-o", "out.csv")
    output = pd.read_csv("out.csv")
    assert_allclose(output.filter(regex="^(base|effect_)").sum(axis=1), output["prediction"])
    assert output["effect_a"].abs().mean() > 1.5 * output["effect_b"].abs().mean()


@pytest.mark.parametrize("learner", ["tree", "boost"])
@pytest.mark.parametrize("loss", LOSS_NAMES)
def test_intervals_reach_their_coverage(learner, loss):
    model = train_regressor(make_counts(1500), loss, learner=learner)
    report = bagging_cli.evaluate(make_counts(2000, seed=1), model=model, interval=0.9)
    assert 0.9 < report.metrics["coverage"].value < 0.96  # a count is often equal to a bound


@pytest.mark.parametrize("loss", LOSS_NAMES)
def test_chosen_flags_reproduce_tuned_model(loss):
    path = write_frame(make_counts(200))
    result = run_cli("train", path, "-t", "y", "--tune", "--loss", loss, "-k", 4, "-o", "tuned")
    summary = result.stdout.decode() + result.stderr
    flags = next(line for line in summary.splitlines() if line.startswith("Chose"))
    run_cli("train", path, "-t", "y", *shlex.split(flags)[1:], "-o", "copy")
    assert_array_equal(*(bagging_cli.load(name).predict(path) for name in ("tuned", "copy")))
    assert f"--loss {loss}" in run_cli("inspect", "tuned").stdout.decode()


def test_blend_weights_minimize_chosen_loss(monkeypatch, rng):
    """A forest of leaf means wins by squared error, and boosted medians by absolute error."""
    monkeypatch.setattr("bagging_cli.learners.tree.learner.compute_leaf_values", _get_leaf_means)
    frame = pd.DataFrame({"x": np.arange(3000) % 2, "y": rng.lognormal(0, 1.5, 3000)})
    options = {"learner": "boost,forest", "tune": True, "bags": 4, "independent": True}
    assert train_regressor(frame, "absolute", **options).describe()["learner"] == "boost"


def _get_leaf_means(loss, splits, leaf_indices, y, weights):
    return np.bincount(leaf_indices, y * weights) / np.bincount(leaf_indices, weights)


@pytest.mark.parametrize("loss", LOSS_NAMES)
def test_summary_matches_out_of_bag_predictions(loss):
    frame, arguments = make_counts(), ["--loss", loss, "-k", "auto", "--oob-output", "oob.csv"]
    report = get_training_report(write_frame(frame), *arguments)
    y_true, y_pred = pd.read_csv("oob.csv").dropna()[["y", "prediction"]].to_numpy().T
    scorer, baseline = LOSSES[loss](), MINIMIZERS[loss](frame["y"])
    assert (report["loss"], report["bags"] >= 20) == (loss, True)
    for key, predictions in (scorer.metric_name, y_pred), ("baseline", baseline):
        expected = scorer.compute_score(scorer.compute_row_losses(y_true, predictions).mean())
        assert report["oob"][key] == pytest.approx(expected)


@pytest.mark.parametrize("loss", LOSS_NAMES)
def test_structure_search_is_independent_of_loss(loss, rng):
    group_ids = np.arange(600) // 6
    x, effects = rng.normal(size=(2, 100))[:, group_ids]
    columns = {"site": [f"s{i}" for i in group_ids], "x": x, "z": rng.normal(size=600)}
    frame = pd.DataFrame(columns | {"y": np.exp(effects / 2 + rng.normal(0, 0.1, 600))})
    assert train_regressor(frame, loss).describe()["split"] == {"by": "group", "column": "site"}


def test_default_loss_adds_no_key_to_bundle():
    path = write_frame(make_counts())
    run_cli("train", path, "-t", "y", "-o", "default")
    run_cli("train", path, "-t", "y", "--loss", "squared", "-o", "explicit")
    assert Path("default").read_bytes() == Path("explicit").read_bytes()
    manifest, _ = unpack_bundle("default")
    assert not {"loss", "loss_baseline"} & {*manifest["learning"], *manifest["schema"]["target"]}


@pytest.mark.parametrize("changes", [{"loss": "poisson"}, {"loss": "x"}, {"loss_baseline": -2.0}])
def test_inconsistent_loss_in_bundle_is_rejected(changes):
    train_regressor(make_counts(), "log").save("m")
    manifest, array_bytes = unpack_bundle("m")
    manifest["schema"]["target"] |= changes
    with pytest.raises(BaggingError, match="damaged bundle"):
        bagging_cli.load(repack_bundle(manifest, array_bytes))


@pytest.mark.parametrize("learner", ["knn", "svm", "boost,knn", "sklearn.linear_model.Lasso"])
def test_learner_refuses_undeclared_loss(learner):
    with pytest.raises(BaggingError, match=r"does not support `loss='poisson'`\. It supports squ"):
        train_regressor(make_counts(), "poisson", learner=learner)


def test_invalid_targets_are_refused():
    with pytest.raises(BaggingError, match='requires a target of numbers, and "species" has 3'):
        bagging_cli.train(PENGUINS, "species", loss="log")
    path = write_table(x=[1, 2, 3, 4], y=[1.5, 2.5, -3.5, 4.5])
    for loss in ("poisson", "tweedie", "log"):
        with pytest.raises(BaggingError, match=r"line 4.*-3\.5.*requires targets of at least 0"):
            train_regressor(path, loss)
    with pytest.raises(BaggingError, match="requires a positive target"):
        train_regressor(make_counts().assign(y=0), "poisson")


def test_loss_selects_regression_for_few_integers():
    frame = pd.DataFrame({"x": np.arange(90) % 9, "y": np.arange(90) % 3 + 1})
    assert bagging_cli.train(frame, "y", loss="poisson").describe()["task"] == "regression"
    with pytest.raises(BaggingError, match="has 2 classes"):  # probably meant as the log loss
        bagging_cli.train(frame.assign(y=frame["x"] % 2), "y", loss="log")


def test_estimator_applies_loss_or_refuses():
    frame = make_counts()
    X, y = frame[["a", "b"]], frame["y"]
    actual = BaggingRegressor(loss="log", random_state=0).fit(X, y).predict(X)
    assert_array_equal(actual, train_regressor(frame, "log").predict(X))
    with pytest.raises(ValueError, match="loss='log' requires one target"):
        BaggingRegressor(loss="log", warm_start=True).fit(X, y)


def test_poisson_deviance_of_a_subnormal_target_equals_that_of_zero():
    losses = LOSSES["poisson"]().compute_row_losses(
        np.array([5e-324, 5e-324, 0]), np.array([50, 0, 0])
    )
    assert losses == pytest.approx([100, 0, 0])
