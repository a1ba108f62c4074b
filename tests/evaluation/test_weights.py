"""Row weights in metrics, baselines, intervals, threshold goals and calibration."""

import numpy as np
import pandas as pd
import pytest
from helpers import run_cli, write_frame
from json_reports import get_evaluation_report, get_training_report
from scipy.special import expit
from sklearn import metrics

import bagging_cli


def make_population(rng, row_count):
    frame = pd.DataFrame(rng.normal(size=(row_count, 2))).add_prefix("x")
    return frame.assign(y=rng.binomial(1, expit(2.5 * frame.x0 - 4)))


def downsample_negatives(rng, frame):
    """Keep a tenth of the negative rows, with a weight of 10."""
    frame = frame[(frame.y == 1) | (rng.random(len(frame)) < 0.1)]
    return frame.assign(w=np.where(frame.y == 1, 1, 10))


def make_two_noise_frame(rng, row_count):
    """Return a regression table whose heavy rows have five times the noise and a higher mean."""
    is_heavy, x = rng.random(row_count) < 0.3, rng.normal(size=row_count)
    y = 10 * x + np.where(is_heavy, rng.normal(3, 5, row_count), rng.normal(size=row_count))
    return pd.DataFrame({"x": x, "y": y, "w": np.where(is_heavy, 9, 1)})


@pytest.mark.parametrize("is_classification", [True, False])
def test_integer_weights_equal_repeated_rows(rng, is_classification):
    make_frame = make_population if is_classification else make_two_noise_frame
    model = bagging_cli.train(make_frame(rng, 600).drop(columns="w", errors="ignore"), "y")
    frame = make_frame(rng, 500).assign(w=rng.integers(4, size=500))
    options = {"model": model, "against": model, "interval": None if is_classification else 0.8}
    actual = bagging_cli.evaluate(frame, weight="w", **options)
    expected = bagging_cli.evaluate(frame.loc[frame.index.repeat(frame.w)], **options)
    for name, estimate in expected.metrics.items():
        assert actual.metrics[name].value == pytest.approx(estimate.value), name
        expected_baseline = pytest.approx(estimate.baseline or 0, rel=0.02)
        assert (actual.metrics[name].baseline or 0) == expected_baseline, name
    assert actual.member == pytest.approx(expected.member)
    assert (actual.against.new, actual.against.old) == pytest.approx([expected.against.new] * 2)
    assert [score.precision for score in actual.thresholds or ()] == pytest.approx(
        [score.precision for score in expected.thresholds or ()]
    )
    assert actual.rows == np.count_nonzero(frame.w)
    assert actual.effective_rows == round(frame.w.sum() ** 2 / (frame.w**2).sum())


def test_training_score_matches_weighted_held_out_predictions(rng):
    path = write_frame(downsample_negatives(rng, make_population(rng, 5000)))
    scores = get_training_report(path, "--weight", "w", "--oob-output", "oob.csv", "--proba")["oob"]
    frame = pd.read_csv("oob.csv")
    for name in "accuracy", "precision", "recall", "roc_auc":
        y_pred = frame.proba_1 if name == "roc_auc" else frame.prediction
        expected = getattr(metrics, f"{name}_score")(frame.y, y_pred, sample_weight=frame.w)
        assert scores[name] == pytest.approx(expected)
    assert scores["baseline"] == pytest.approx(np.average(frame.y == 0, weights=frame.w))


def test_precision_goal_and_probabilities_hold_on_population(rng):
    frame = downsample_negatives(rng, make_population(rng, 30_000))
    model = bagging_cli.train(frame, "y", weight="w", threshold="precision>=0.6")
    population = make_population(rng, 20_000)
    assert 0.57 < bagging_cli.evaluate(population, model=model).metrics["precision"].value < 0.75
    assert model.predict_proba(population)[1].mean() == pytest.approx(population.y.mean(), rel=0.15)


@pytest.mark.parametrize("options", [{}, {"bootstrap": 20}], ids=str)
def test_resampling_estimates_weighted_error_and_baseline(rng, options):
    frame, new_frame = make_two_noise_frame(rng, 1500), make_two_noise_frame(rng, 5000)
    model = bagging_cli.train(frame, "y", weight="w")
    expected = bagging_cli.evaluate(new_frame, model=model, weight="w").metrics["rmse"].value
    estimate = bagging_cli.evaluate(frame, "y", weight="w", **options).metrics["rmse"]
    assert estimate.value == pytest.approx(expected, rel=0.15)
    assert estimate.baseline == pytest.approx(
        np.cov(frame.y, aweights=frame.w, ddof=0) ** 0.5, rel=0.005
    )


def test_prediction_intervals_have_weighted_coverage(rng):
    model = bagging_cli.train(make_two_noise_frame(rng, 3000), "y", weight="w")
    report = bagging_cli.evaluate(
        make_two_noise_frame(rng, 8000), model=model, weight="w", interval=0.9
    )
    assert 0.87 < report.metrics["coverage"].value < 0.94


def test_importance_ignores_rows_without_weight(rng):
    frame = pd.DataFrame(rng.normal(size=(1200, 2)), columns=["a", "b"]).assign(side=[0, 1] * 600)
    frame["y"] = np.where(frame.side, frame.a, 3 * frame.b)
    model = bagging_cli.train(frame[:800], "y")
    report = bagging_cli.evaluate(frame[800:], model=model, weight="side", importance=True)
    importances = {importance.column: importance.value for importance in report.importance}
    assert importances["a"] > 2 * importances["b"]


def test_wilson_bound_uses_effective_sample_size():
    frame = pd.DataFrame({"x": [0, 1] * 20, "y": list("ab") * 20})
    test_frame = frame.assign(x=frame.x * 0.8 + 0.1, w=[1e300] * 3 + [1] * 37)
    report = bagging_cli.evaluate(test_frame, model=bagging_cli.train(frame, "y"), weight="w")
    assert report.effective_rows == 3
    assert report.metrics["accuracy"].low == pytest.approx(3 / (3 + 1.96**2))


def test_weights_are_read_from_pipe_for_labeled_rows_only():
    bagging_cli.train(
        pd.DataFrame({"x": [0, 1] * 20, "y": list("ab") * 20, "w": 1}), "y", weight="w"
    ).save("m")
    rows = "x,y,w\n0.1,a,3\n0.1,,\n0.2,b,1\n"
    report = get_evaluation_report("-m", "m", "--weight", "w", stdin=rows)
    assert report["metrics"]["accuracy"]["value"] == 0.75
    assert "Pass --weight w" in run_cli("evaluate", "-m", "m", stdin=rows).stderr


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("x,y\n0.1,a\n", 'no column "w"'),
        ("x,y,w\n0.1,a,1\n0.2,a,-1\n", 'line 3 has "-1"'),
        ("x,y,w\n0.1,a,0\n", "all are 0"),
    ],
)
def test_invalid_weights_are_rejected(rows, message):
    bagging_cli.train(pd.DataFrame({"x": [0, 1] * 20, "y": list("ab") * 20}), "y").save("m")
    assert (
        message in run_cli("evaluate", "-m", "m", "--weight", "w", stdin=rows, exit_code=1).stderr
    )
