"""Predicted quantiles: their calibration, their order, and their stored form."""

import numpy as np
import pandas as pd
import pytest
from helpers import (
    NEW_WEATHER,
    PENGUINS,
    PROJECT_ROOT,
    repack_bundle,
    run_cli,
    unpack_bundle,
    write_frame,
)
from scipy import stats
from sklearn.isotonic import isotonic_regression
from sklearn.metrics import mean_pinball_loss
from synthetic_data import make_trend_frame

import bagging_cli
from bagging_cli.training.residuals import LEVELS, _compute_quantiles, _fit_decreasing

SMOOTH_LEARNER = frozendict(learner="boost", bags=4, task="regression")


def make_frame(rng, row_count, make_distribution):
    """Return rows with the features a and b, and the true distribution of their target."""
    a, b = rng.random((2, row_count))
    distribution = make_distribution(a, b)
    return pd.DataFrame({"a": a, "b": b, "y": distribution.rvs(random_state=rng)}), distribution


def make_heteroscedastic(a, b):
    return stats.norm(10 * a, 0.2 + 3 * b**2)


def make_claim_counts(a, _):
    return stats.poisson(0.02 + 0.4 * a**3)


@pytest.mark.parametrize(
    "make_distribution",
    [make_heteroscedastic, make_claim_counts, lambda a, _: stats.lognorm(1, scale=1 + 5 * a)],
    ids=["heteroscedastic", "claim_counts", "lognormal"],
)
def test_pinball_loss_is_near_that_of_true_quantiles(rng, make_distribution):
    model = bagging_cli.train(make_frame(rng, 5000, make_distribution)[0], "y", **SMOOTH_LEARNER)
    frame, distribution = make_frame(rng, 5000, make_distribution)
    for level in (0.1, 0.5, 0.9):
        quantiles = (
            model.predict_quantiles(frame, level)[f"quantile_{level}"],
            distribution.ppf(level),
        )
        actual, optimum = (mean_pinball_loss(frame["y"], q, alpha=level) for q in quantiles)
        assert actual < 1.15 * optimum


@pytest.mark.parametrize("loss", ["squared", "absolute", "poisson", "tweedie", "log"])
def test_quantiles_of_zero_heavy_target_are_calibrated_under_every_loss(rng, loss):
    frame = make_frame(rng, 8000, lambda a, _: stats.gamma(2, scale=1 + a))[0]
    frame["y"] *= rng.random(8000) < 0.1 + 0.3 * frame["a"]
    model = bagging_cli.train(frame[:4000], "y", loss=loss, **SMOOTH_LEARNER)
    quantiles = model.predict_quantiles(frame[4000:], [0.3, 0.95])
    assert (quantiles["quantile_0.3"] == 0).all()
    assert (frame["y"][4000:] <= quantiles["quantile_0.95"]).mean() == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("options", [{"task": "regression"}, SMOOTH_LEARNER])
def test_interval_on_claim_counts_covers_policies_with_claims(rng, options):
    frame = make_frame(rng, 8000, make_claim_counts)[0]
    bounds = bagging_cli.train(frame[:5000], "y", **options).predict_interval(frame[5000:], 0.9)
    y_true = frame["y"][5000:]
    assert y_true.between(bounds["lower"], bounds["upper"])[y_true > 0].mean() > 0.6
    assert set(bounds["upper"]) <= {0, 1, 2, 3, 4}


def test_rare_large_targets_are_not_taken_for_zero(rng):
    frame = pd.DataFrame({"x": rng.random(4000), "z": rng.random(4000)})
    frame["y"] = (frame["x"] > 0.97) * rng.normal(100, 5, 4000)
    model = bagging_cli.train(frame, "y", **SMOOTH_LEARNER)
    quantiles = model.predict_quantiles({"x": [0.5, 0.99], "z": [0.5, 0.5]}, 0.25)["quantile_0.25"]
    assert quantiles.tolist() == [0, pytest.approx(96, abs=8)]


def test_quantiles_never_cross_and_do_not_depend_on_other_levels_or_rows(rng):
    frame = make_frame(rng, 1500, make_heteroscedastic)[0]
    frame["y"] = frame["y"].clip(0, 8)
    model = bagging_cli.train(frame, "y", **SMOOTH_LEARNER)
    new_frame = pd.DataFrame(rng.normal(0.5, 1, (300, 2)), columns=["a", "b"])
    quantiles = model.predict_quantiles(new_frame, np.arange(999, 0, -1) / 1000).iloc[:, 1:]
    assert (np.diff(quantiles) <= 0).all()
    assert (quantiles.min(axis=None), quantiles.max(axis=None)) == (0, 8)
    actual = model.predict_quantiles(new_frame[7:8], 0.25)["quantile_0.25"]
    assert actual.tolist() == [quantiles["quantile_0.25"][7]]


@pytest.mark.parametrize("format_name", [None, "format_1", "format_2"])
def test_interval_lies_between_two_quantiles(weather_model, format_name):
    model = (
        PROJECT_ROOT / "tests" / format_name / "weather.joblib" if format_name else weather_model
    )
    flags = ["--no-input", "--interval", 0.8, "--quantiles", "0.9,10%", "--quantiles", 0.5]
    rows = run_cli("predict", NEW_WEATHER, "-m", model, *flags).rows
    assert list(rows[0])[3:] == ["quantile_0.9", "quantile_0.1", "quantile_0.5"]
    for row in rows:
        assert (row["lower"], row["upper"]) == (row["quantile_0.1"], row["quantile_0.9"])
        assert float(row["lower"]) < float(row["quantile_0.5"]) < float(row["upper"])


def test_rows_within_training_period_get_narrower_intervals_than_later_rows(rng):
    frame = make_trend_frame(rng, 600).loc[np.arange(600).repeat(5)].reset_index(drop=True)
    frame["x"], frame["y"] = rng.random(3000), frame.index / 100 + rng.normal(0, 0.3, 3000)
    is_test, is_gap = rng.random(3000) < 0.3, (frame.index >= 1000) & (frame.index < 1300)
    model = bagging_cli.train(frame[~is_test & ~is_gap], "y", time="date")
    metrics, gap_metrics, training_metrics = (
        bagging_cli.evaluate(frame[row_mask], model=model, interval=0.9).metrics
        for row_mask in (is_test & ~is_gap, is_gap, ~is_test & ~is_gap)
    )
    assert 0.86 < metrics["coverage"].value < 0.95
    assert gap_metrics["width"].value > 2 * metrics["width"].value
    assert min(gap_metrics["coverage"].value, training_metrics["coverage"].value) > 0.85


def test_constant_target_has_constant_quantiles():
    frame = pd.DataFrame({"x": np.arange(300) % 17, "y": 2.5})
    model = bagging_cli.train(frame, "y", task="regression", learner="forest", bags=4)
    assert (model.predict_quantiles(frame) == 2.5).all(axis=None)


@pytest.mark.parametrize(
    ("text", "exit_code", "message"),
    [
        *((text, 2, "must be distinct numbers in (0, 1)") for text in ("0", "90", "a", "", "nan")),
        ("0.1,0.10", 2, "must be distinct"),
        ("0.5,0.00001", 1, "--quantiles 1e-05 needs 49,999 out-of-bag residuals"),
    ],
)
def test_invalid_levels_are_rejected(weather_model, text, exit_code, message):
    arguments = ["predict", NEW_WEATHER, "-m", weather_model, "--quantiles", text]
    assert message in run_cli(*arguments, exit_code=exit_code).stderr


def test_classifier_rejects_quantiles(penguin_model):
    arguments = ["predict", PENGUINS, "-m", penguin_model, "--quantiles", 0.5]
    assert "requires a regression model" in run_cli(*arguments, exit_code=2).stderr


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda record: record["knots"].reverse(),
        lambda record: record["quantiles"][0].reverse(),
        lambda record: record["quantiles"][0].pop(),
        lambda record: record["masses"][0]["below"].pop(),
        lambda record: record["spread"][0]["leaves"].pop(),
        lambda record: record["spread"][0]["splits"].__setitem__(1, 2**63),
        lambda record: record["spread"][0]["splits"].__setitem__(0, -1),
    ],
)
def test_stored_distribution_round_trips_and_is_validated(rng, corrupt):
    frame = make_frame(rng, 1000, make_heteroscedastic)[0]
    model = bagging_cli.train(frame.assign(y=frame["y"].clip(0)), "y", learner="forest", bags=3)
    model.save("m")
    assert bagging_cli.load("m").predict_quantiles(frame).equals(model.predict_quantiles(frame))
    manifest, array_bytes = unpack_bundle("m")
    corrupt(manifest["calibration"]["distribution"])
    arguments = ["predict", write_frame(frame), "-m", repack_bundle(manifest, array_bytes)]
    assert "is a damaged bundle" in run_cli(*arguments, exit_code=1).stderr


def test_residual_quantiles_match_numpy(rng):
    residuals = rng.normal(size=5000)
    expected = np.quantile(residuals, LEVELS, method="weibull")
    assert _compute_quantiles(residuals, np.ones(5000)) == pytest.approx(expected)


def test_isotonic_regression_matches_sklearn(rng):
    rates, weights = (np.linspace(1, 0, 50) + rng.random(50)) / 2, rng.random(50)
    expected = isotonic_regression(rates, sample_weight=weights, increasing=False)
    assert _fit_decreasing(list(rates * weights), list(weights)) == pytest.approx(
        expected, abs=1e-5
    )
