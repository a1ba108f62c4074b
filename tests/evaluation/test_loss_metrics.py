"""The metrics rmsle, deviance and bias, and the evaluation of models under each loss."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import run_cli, write_frame
from json_reports import get_evaluation_report, get_metric_value
from sklearn import metrics

import bagging_cli
from bagging_cli import BaggingError

METRIC_BY_LOSS = {"absolute": "mae", "poisson": "deviance", "tweedie": "deviance", "log": "rmsle"}


def make_amounts(row_count=400, seed=0):
    """Return a frame with a skewed positive target y, and weights w."""
    rng = np.random.default_rng(seed)
    x, weights = rng.normal(size=row_count), rng.uniform(0.1, 1, row_count)
    return pd.DataFrame({"x": x, "w": weights, "y": rng.lognormal(3 + x, 0.7)})


def compute_bias(y_true, y_pred, sample_weight):
    return np.average(y_pred - y_true, weights=sample_weight)


@pytest.mark.parametrize(("loss", "power"), [("squared", 1), ("poisson", 1), ("tweedie", 1.5)])
@pytest.mark.parametrize("weight", [None, "w"])
def test_metrics_and_baselines_match_scikit_learn(loss, power, weight):
    train_frame, test_frame = make_amounts(), make_amounts(seed=1)
    test_frame.loc[::7, "y"] = 0
    model = bagging_cli.train(train_frame, "y", loss=loss)
    report = bagging_cli.evaluate(test_frame, model=model, weight=weight)
    scorers = {
        "rmsle": metrics.root_mean_squared_log_error,
        "deviance": partial(metrics.mean_tweedie_deviance, power=power),
        "bias": compute_bias,
    }
    for name, scorer in scorers.items():
        compute_score = partial(scorer, test_frame["y"], sample_weight=test_frame.get(weight))
        estimate, baseline = report.metrics[name], np.full(400, train_frame["y"].mean())
        assert estimate.value == pytest.approx(compute_score(model.predict(test_frame)))
        assert estimate.baseline == pytest.approx(compute_score(baseline))
        assert estimate.low < estimate.value < estimate.high


def test_deviance_of_zero_prediction_is_finite():
    frame = pd.DataFrame({"x": np.arange(100) % 2, "y": np.arange(100) % 2 * 2.5})
    model = bagging_cli.train(frame, "y", task="regression")
    report = bagging_cli.evaluate(pd.DataFrame({"x": [0, 0], "y": [1, 0]}), model=model)
    assert report.metrics["deviance"].value == pytest.approx(np.log(1e6) - 1, rel=1e-5)


def test_gates_detect_bias_of_log_loss():
    arguments = write_frame(make_amounts(1500)), "-t", "y", "--learner", "linear", "--require"
    get_evaluation_report(*arguments, "bias.high>0", "--loss", "poisson", "--require", "rmsle<1")
    report = get_evaluation_report(*arguments, "bias.high>-1", "--loss", "log", exit_code=3)
    assert get_metric_value(report, "bias") < -5


def test_negative_targets_have_no_logarithmic_metrics():
    frame = make_amounts(seed=1)
    frame.loc[5, "y"] = -1
    model = bagging_cli.train(make_amounts(), "y")
    assert list(bagging_cli.evaluate(frame, model=model).metrics) == ["rmse", "mae", "r2", "bias"]
    for options in {"require": "rmsle<1"}, {"against": model, "metric": "deviance"}:
        with pytest.raises(BaggingError, match="needs targets of at least 0"):
            bagging_cli.evaluate(frame, model=model, **options)
    model = bagging_cli.train(make_amounts(), "y", loss="log")
    with pytest.raises(BaggingError, match=r"line 7.*requires targets of at least 0"):
        bagging_cli.evaluate(write_frame(frame), model=model)


@pytest.mark.parametrize(("loss", "metric"), METRIC_BY_LOSS.items())
def test_comparison_uses_loss_of_new_model(loss, metric):
    frame, test_path = make_amounts(), write_frame(make_amounts(1000, seed=1))
    bagging_cli.train(frame, "y", loss=loss, learner="linear").save("good")
    bagging_cli.train(frame, "y", loss=loss, features="w").save("poor")
    bagging_cli.train(frame, "y").save("squared")
    comparison = get_evaluation_report(test_path, "-m", "good", "--against", "squared")["against"]
    assert (comparison["measure"], comparison["worse"]) == (metric, False)
    y_true = pd.read_csv(test_path)["y"]
    if loss == "tweedie":
        y_pred = bagging_cli.load("squared").predict(test_path)
        expected = metrics.mean_tweedie_deviance(y_true, y_pred, power=1.5)
        assert comparison["old"] == pytest.approx(expected)
    report = get_evaluation_report(test_path, "-m", "poor", "--against", "good", exit_code=3)
    assert report["against"]["measure"] == metric


@pytest.mark.parametrize(("loss", "metric"), METRIC_BY_LOSS.items())
def test_resampling_and_importance_use_loss(loss, metric):
    arguments = write_frame(make_amounts()), "-t", "y", "--loss", loss
    report = get_evaluation_report(*arguments, "--importance", "--html", "report.html")
    value = get_metric_value(report, metric)
    assert report["loss"] == loss
    assert report["member"][metric] > value
    assert report["importance"][0]["column"] == "x"
    assert 0.3 * value < report["importance"][0]["value"] < 5 * value
    bootstrap_report = get_evaluation_report(*arguments, "--bootstrap", 10)
    assert get_metric_value(bootstrap_report, metric) == pytest.approx(value, rel=0.25)
    assert f"with {loss} loss" in run_cli("evaluate", *arguments).stdout.decode()
