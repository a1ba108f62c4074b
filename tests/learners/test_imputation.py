"""Predictions for unseen levels, first missing values and extreme magnitudes."""

import numpy as np
import pandas as pd
import pytest
from helpers import read_dataset, write_frame
from numpy.testing import assert_allclose

import bagging_cli

LEARNERS = ["tree", "forest", "boost", "small-boost", "pair-boost", "net", "linear"]


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("level_means", [[100, 0], [100, 0, 50], [0, 0, 90, 0, 160]], ids=str)
def test_unseen_level_is_predicted_near_mean_for_every_spelling(rng, learner, level_means):
    level_codes = np.arange(600) % len(level_means)
    frame = pd.DataFrame({"city": np.array(list("bdfhj"))[level_codes], "x": rng.normal(size=600)})
    frame["y"] = np.take(level_means, level_codes) + rng.normal(size=600)
    model = bagging_cli.train(frame, "y", learner=learner)
    y_pred = model.predict(pd.DataFrame({"city": ["a", "c", "e", "z", ""], "x": 0.5}))
    assert np.ptp(y_pred) < 1e-9
    assert y_pred[0] == pytest.approx(50, abs=15)


@pytest.mark.parametrize("is_ordered", [False, True])
@pytest.mark.parametrize("class_count", [0, 3])
def test_sort_order_is_used_only_if_it_predicts_target(rng, is_ordered, class_count):
    level_means, level_codes = rng.normal(size=60), rng.integers(60, size=900)
    y = (np.sort(level_means) if is_ordered else level_means)[level_codes]
    frame = pd.DataFrame({"c": [f"v{code:02}" for code in level_codes], "y": y})
    if class_count:
        frame["y"] = pd.qcut(y, class_count, labels=list("abc"))
    assert read_dataset(write_frame(frame)).schema.columns[0].interpolates_unseen == is_ordered


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("mean", [-100, 100])
def test_first_missing_value_is_predicted_near_mean(rng, learner, mean):
    x = rng.normal(mean, 30, 600)
    model = bagging_cli.train(pd.DataFrame({"x": x, "y": x + 0.5}), "y", learner=learner)
    y_pred = model.predict(pd.DataFrame({"x": [np.nan, 1.0], "other": 1}))
    assert y_pred[0] == pytest.approx(mean, abs=15)


def test_boost_keeps_learned_direction_of_missing_values(rng):
    x = np.where(rng.random(600) < 0.2, np.nan, rng.normal(size=600))
    frame = pd.DataFrame({"x": x, "other": 1, "y": np.nan_to_num(x, nan=40)})
    y_pred = bagging_cli.train(frame, "y", learner="boost", bags=2).predict(frame)
    assert_allclose(y_pred[np.isnan(x)], 40, atol=1)


@pytest.mark.parametrize("learner", ["tree", "boost"])
@pytest.mark.parametrize(
    ("x_exponent", "y_exponent"), [(-130, 0), (-1000, 0), (1010, 0), (0, -990)]
)
def test_predictions_are_independent_of_magnitude(rng, learner, x_exponent, y_exponent):
    x = rng.integers(-5, 6, 300) * 1.0
    y = x + 9 * (x == 0) + rng.normal(size=300)

    def predict_rows(x, y):
        frame = pd.DataFrame({"x": x, "y": y})
        return bagging_cli.train(frame, "y", learner=learner, bags=2).predict(frame).to_numpy()

    actual = predict_rows(np.ldexp(x, x_exponent), np.ldexp(y, y_exponent))
    assert_allclose(np.ldexp(actual, -y_exponent), predict_rows(x, y))
