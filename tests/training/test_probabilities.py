"""Calibrated probabilities, vote fractions, and the default voting mode."""

import numpy as np
import pandas as pd
import pytest
from helpers import repack_bundle, run_cli, unpack_bundle, write_frame
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

import bagging_cli
from bagging_cli.ensemble.probabilities import ProbabilityCalibration


def make_logistic_frame(rng, row_count, intercept=-1.0):
    frame = pd.DataFrame(rng.normal(size=(row_count, 3))).add_prefix("x")
    return frame.assign(y=rng.binomial(1, expit(intercept + frame.x0 + frame.x1)))


def make_softmax_frame(rng, row_count):
    X = rng.normal(size=(row_count, 3))
    cumulative_probabilities = softmax(X + np.array([1, 0, -1]), axis=1).cumsum(axis=1)
    class_codes = (rng.random((row_count, 1)) > cumulative_probabilities).sum(axis=1)
    return pd.DataFrame(X).add_prefix("x").assign(y=np.array(list("abc"))[class_codes])


@pytest.mark.parametrize("make_frame", [make_logistic_frame, make_softmax_frame])
@pytest.mark.parametrize("member_count", [2, 10, 40])
def test_probabilities_beat_prior_and_rank_majority_first(rng, make_frame, member_count):
    model = bagging_cli.train(make_frame(rng, 2000), "y", bags=member_count)
    frame = make_frame(rng, 4000)
    probabilities, fractions = model.predict_proba(frame), model.predict_votes(frame)
    metrics = bagging_cli.evaluate(frame, model=model).metrics
    assert metrics["log_loss"].value < metrics["log_loss"].baseline < log_loss(frame.y, fractions)
    assert probabilities.sum(axis=1).to_numpy() == pytest.approx(1)
    assert probabilities.idxmax(axis=1).tolist() == model.predict(frame).tolist()
    assert (probabilities > 0).all(axis=None)


def test_calibration_on_few_votes_holds_for_full_ensemble(rng):
    model = bagging_cli.train(make_logistic_frame(rng, 6000), "y")
    frame = make_logistic_frame(rng, 20_000)
    assert bagging_cli.evaluate(frame, model=model).metrics["calibration_error"].value < 0.025
    probabilities = model.predict_proba(frame)[1].groupby(model.predict_votes(frame)[1]).mean()
    assert (np.diff(probabilities) > 0).all()


def test_cross_validated_log_loss_matches_new_rows(rng):
    frame = make_logistic_frame(rng, 4000)
    reported = bagging_cli.evaluate(frame, "y").metrics["log_loss"]
    report = bagging_cli.evaluate(
        make_logistic_frame(rng, 20_000), model=bagging_cli.train(frame, "y")
    )
    assert reported.low < report.metrics["log_loss"].value < reported.high


def test_calibrated_learner_keeps_its_probabilities(rng):
    model = bagging_cli.train(make_logistic_frame(rng, 2000), "y", learner="linear", bags=3)
    frame = make_logistic_frame(rng, 500)
    assert model.describe()["calibrated"] is False
    pd.testing.assert_frame_equal(model.predict_proba(frame), model.predict_votes(frame))


def test_calibration_error_interval_includes_zero_for_true_probabilities(rng):
    model = bagging_cli.train(make_logistic_frame(rng, 2000), "y", learner="linear", bags=1)
    estimates = []
    for _ in range(10):
        frame = make_logistic_frame(rng, 200)
        frame["y"] = rng.binomial(1, model.predict_proba(frame)[1])
        estimates.append(bagging_cli.evaluate(frame, model=model).metrics["calibration_error"])
    assert all(0.02 < estimate.value < estimate.high for estimate in estimates)
    assert sum(estimate.low == 0 for estimate in estimates) >= 8


@pytest.mark.parametrize("learner", ["tree", "linear", "boost"])
def test_balanced_bags_do_not_inflate_probabilities(rng, learner):
    training_frame, frame = (make_logistic_frame(rng, 3000, intercept=-3) for _ in range(2))
    model = bagging_cli.train(training_frame, "y", balance="y", learner=learner, bags=4)
    assert model.predict_proba(frame)[1].mean() == pytest.approx(training_frame.y.mean(), abs=0.025)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "majority"),
        ({"learner": "svm"}, "majority"),
        ({"learner": "forest", "vote": "majority"}, "majority"),
        ({"learner": "forest"}, "soft"),
        ({"learner": "naive-bayes"}, "soft"),
        ({"learner": "tree,linear"}, "soft"),
    ],
    ids=str,
)
def test_default_vote_depends_on_learner(rng, options, expected):
    model = bagging_cli.train(make_logistic_frame(rng, 60), "y", bags=1, **options)
    assert model.describe()["vote"] == expected


def test_estimator_probabilities_are_calibrated(rng):
    X, X_test = make_logistic_frame(rng, 2000), make_logistic_frame(rng, 2000)
    y, y_test = X.pop("y"), X_test.pop("y")
    estimator = bagging_cli.BaggingClassifier(random_state=0).fit(X, y)
    assert log_loss(y_test, estimator.predict_proba(X_test)) < log_loss(y_test, [y.mean()] * 2000)


@pytest.mark.parametrize("exponent", [1 / 256, 0.75, 1, 3 + 77 / 256])
def test_calibration_matches_documented_formula(rng, exponent):
    fractions, vote_counts = rng.dirichlet([1, 1], 20), rng.integers(1, 9, 20)
    calibration = ProbabilityCalibration([0.1, 0.3], exponent, [2, 0.5], False)
    scores = (fractions + np.outer(vote_counts**-0.5, [0.1, 0.3])) ** exponent * [2, 0.5]
    actual = calibration.compute_probabilities(fractions, vote_counts, fractions.argmax(axis=1))
    np.testing.assert_allclose(actual, scores / scores.sum(axis=1, keepdims=True))


def test_saved_bundle_reproduces_probabilities_and_votes(rng):
    frame = make_logistic_frame(rng, 300)
    (model := bagging_cli.train(frame, "y")).save("m")
    run_cli("predict", write_frame(frame), "-m", "m", "--no-input", "--proba", "--votes", "-o", "p")
    actual = pd.read_csv("p")
    assert list(actual) == ["prediction", "proba_0", "proba_1", "votes_0", "votes_1"]
    expected = np.hstack([model.predict_proba(frame), model.predict_votes(frame)])
    np.testing.assert_allclose(actual.iloc[:, 1:], expected)


@pytest.mark.parametrize(
    "fields", [{"offsets": [0.1]}, {"offsets": [0, 1]}, {"exponent": 1e9}, {"weights": [-1, 1]}]
)
def test_invalid_stored_calibration_is_rejected(rng, fields):
    bagging_cli.train(make_logistic_frame(rng, 300), "y").save("m")
    manifest, array_bytes = unpack_bundle("m")
    manifest["probabilities"] |= fields
    with pytest.raises(bagging_cli.BaggingError, match="probabilities is invalid"):
        bagging_cli.load(repack_bundle(manifest, array_bytes))


def test_votes_option_requires_classification(weather_model):
    command_result = run_cli("predict", "-m", weather_model, "--votes", exit_code=2)
    assert "--votes requires a classification model" in command_result.stderr


def test_few_separable_rows_give_no_zero_probability(rng):
    x = np.append(rng.random(20), 2 + rng.random(20))
    frame = pd.DataFrame({"x": x, "y": x > 1})
    assert bagging_cli.train(frame, "y").predict_proba(frame).to_numpy().min() > 0
