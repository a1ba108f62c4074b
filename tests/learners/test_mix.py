"""Weighted mixes of learners."""

import pytest
from numpy.testing import assert_allclose
from synthetic_data import make_sine_frame

import bagging_cli


def test_mix_predicts_weighted_mean_of_learners(rng):
    frame = make_sine_frame(rng, 300)
    params = {"linear.alpha": 50}
    bagging_cli.train(frame, "y", learner="tree=3,linear=1", params=params, bags=2).save("m")
    tree_model = bagging_cli.train(frame, "y", bags=2)
    linear_model = bagging_cli.train(frame, "y", learner="linear", params={"alpha": 50}, bags=2)
    expected = 0.75 * tree_model.predict(frame) + 0.25 * linear_model.predict(frame)
    assert_allclose(bagging_cli.load("m").predict(frame), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learner": "boost,boost"}, "each learner once"),
        ({"learner": "boost=0,forest=1"}, "weights above 0"),
        ({"learner": "boost,forest", "params": {"num_leaves": 3}}, "boost.num_leaves"),
        ({"learner": "boost,knn", "tune": True}, "built-in"),
        ({"learner": "forest", "params": {"n_estimators": 0}}, r"an integer in \[1, 1000\], got 0"),
    ],
)
def test_invalid_mix_options_are_rejected(rng, options, message):
    with pytest.raises(bagging_cli.BaggingError, match=message):
        bagging_cli.train(make_sine_frame(rng, 30), "y", **options)
