"""The features that a boosted member generates from pairs of numbers and of categories."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import read_dataset, write_frame
from numpy.testing import assert_allclose, assert_array_equal

import bagging_cli
from bagging_cli.dataset.dataset import Design
from bagging_cli.learners.base import Bag
from bagging_cli.learners.boost import feature_search
from bagging_cli.learners.boost.feature_search import Pilot, select_generated_columns
from bagging_cli.learners.boost.generated import GeneratedFeature, Operation, compute_cross_keys
from bagging_cli.learners.boost.learner import BoostLearner
from bagging_cli.learners.boost.model import BoostedTrees
from bagging_cli.learners.spec import LearnerSpec


def make_ratio_frame(rng, row_count):
    a, b, noise = rng.uniform(1, 9, (3, row_count))
    y = np.sin(6 * np.log(a / b)) + np.log(a / b) + rng.normal(0, 0.1, row_count)
    return pd.DataFrame({"a": a, "b": b, "noise": noise, "y": y})


def make_cross_frame(rng, row_count):
    """Return a frame whose target has a separate effect for each pair of 25 x 25 levels."""
    shops, items = rng.integers(25, size=(2, row_count))
    y = np.sin((25 * shops + items) ** 2) + rng.normal(0, 0.3, row_count)
    shop_names, item_names = np.char.mod("s%d", shops), np.char.mod("i%d", items)
    return pd.DataFrame(
        {"shop": shop_names, "item": item_names, "x": rng.random(row_count), "y": y}
    )


def train_boosted(frame, learner="pair-boost", **options):
    return bagging_cli.train(frame, "y", learner=learner, bags=2, independent=True, **options)


def fit_member(frame):
    dataset = read_dataset(write_frame(frame))
    learner = BoostLearner.from_dataset(dataset, LearnerSpec("pair-boost"), False)
    draw_counts = (np.arange(len(dataset)) % 5 > 0).astype(np.uint32)
    return dataset, learner.fit(Bag(draw_counts, list(range(len(dataset.feature_values))), 1))


@pytest.mark.parametrize(
    ("make_frame", "row_count"), [(make_ratio_frame, 1200), (make_cross_frame, 4000)]
)
def test_generated_features_lower_test_error_of_saved_model(rng, make_frame, row_count):
    frame, test_frame = make_frame(rng, row_count), make_frame(rng, 2000)
    model = train_boosted(frame)
    model.save("m")
    y_pred = bagging_cli.load("m").predict(test_frame)
    assert_array_equal(y_pred, model.predict(test_frame))
    baseline_pred = train_boosted(frame, "boost").predict(test_frame)
    assert np.std(y_pred - test_frame["y"]) < 0.85 * np.std(baseline_pred - test_frame["y"])


def test_undefined_arithmetic_is_missing():
    left, right = np.array([[1, 0, 1e200, np.nan, 6], [0, 0, 1e-200, 1, 3]])
    actual = GeneratedFeature(Operation.RATIO, 0, 1).apply_operation(left, right)
    assert_array_equal(actual, [np.nan] * 4 + [2])


def test_cross_is_missing_for_unseen_levels_and_pairs():
    keys = compute_cross_keys(np.array([0.0, 1, 1]), np.array([1.0, 0, 2]))
    cross = GeneratedFeature(Operation.CROSS, 0, 1, keys, np.array([1, 2, 3], np.float32))
    left, right = np.array([[0, 1, 1, 0, 2, 0.5, 1, np.nan], [1, 0, 2, 0, 2, 0, -0.5, 1]])
    assert_array_equal(cross.apply_operation(left, right), [1, 2, 3] + [np.nan] * 5)


def test_cross_value_of_row_ignores_its_group_and_out_of_bag_targets(rng, monkeypatch):
    monkeypatch.setattr(
        "bagging_cli.learners.target_statistics._estimate_prior_weight", lambda *_: 5
    )
    monkeypatch.setattr(feature_search, "MAX_CROSS_KEY_COUNT", 100)
    dataset = read_dataset(
        write_frame(make_cross_frame(rng, 1500).drop(columns="x").loc[[*range(1500)] * 2])
    )
    dataset = replace(dataset, design=Design(split_group_ids=np.arange(3000) % 1500))
    is_drawn = np.arange(3000) % 10 != 9
    bag, pilot = Bag(is_drawn.astype(np.uint32), [0, 1], 1), Pilot(np.ones(2), np.zeros((1, 2700)))

    def select_columns(targets):
        return select_generated_columns(replace(dataset, targets=targets), bag, pilot, 3)

    expected = select_columns(dataset.targets)
    assert sorted(len(column.feature.cross_keys) for column in expected) == [25, 25, 100]
    for actual, column in zip(select_columns(dataset.targets * is_drawn), expected, strict=True):
        assert_array_equal(actual.row_values, column.row_values)
    # Two groups exchange their targets, which keeps the mean and the variance.
    shares_level = (dataset.feature_values == dataset.feature_values[:, :1]).any(axis=0)
    other_index = np.flatnonzero(is_drawn & ~shares_level)[0]
    targets = dataset.targets[:1500].copy()
    targets[[0, other_index]] = targets[[other_index, 0]]
    for actual, column in zip(select_columns(np.tile(targets, 2)), expected, strict=True):
        assert actual.row_values[0] == pytest.approx(column.row_values[0])
    assert not np.allclose(actual.feature.cross_values, column.feature.cross_values)


def test_importance_and_effects_name_only_input_columns(rng):
    frame = make_ratio_frame(rng, 600)
    model = train_boosted(frame)
    effects = model.explain(frame[:60], "all")
    assert list(effects) == ["prediction", "base", "effect_a", "effect_b", "effect_noise"]
    assert_allclose(effects.iloc[:, 1:].sum(axis=1), effects["prediction"])
    report = bagging_cli.evaluate(make_ratio_frame(rng, 300), model=model, importance=True)
    assert [entry["column"] for entry in report.describe()["importance"]][-1] == "noise"


def test_feature_indices_include_operands(rng):
    _, member = fit_member(make_ratio_frame(rng, 400))
    assert member.generated_features
    assert member.feature_indices.tolist() == [0, 1, 2]


def test_features_outside_bag_are_not_operands(rng):
    model = train_boosted(make_ratio_frame(rng, 400), bag_features=0.67)
    assert all(len(member.feature_indices) <= 2 for member in model._model.ensemble.members)


@pytest.mark.parametrize(
    ("array_name", "index", "value"),
    [
        ("generated", 0, 9),
        ("generated", 0, Operation.SUM),
        ("generated", 1, 3),
        ("generated", 3, 10**6),
        ("cross_keys", 0, 1e18),
        ("cross_values", 0, np.nan),
    ],
)
def test_malformed_generated_feature_is_refused(rng, array_name, index, value):
    dataset, member = fit_member(make_cross_frame(rng, 1500))
    arrays = member.to_arrays()
    arrays[array_name][index] = value
    with pytest.raises(ValueError, match="generated feature is malformed"):
        BoostedTrees.from_arrays(arrays, dataset.schema)
