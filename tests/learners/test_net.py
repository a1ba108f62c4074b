"""The network learner: gradients, determinism, inputs, storage and explanations."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from helpers import read_dataset, write_frame
from numpy.testing import assert_allclose, assert_array_equal
from synthetic_data import make_sine_frame
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits

import bagging_cli
from bagging_cli.dataset.schema import Target
from bagging_cli.learners.base import Bag
from bagging_cli.learners.net import selection
from bagging_cli.learners.net.layers import (
    Architecture,
    EncodedRows,
    ForwardPass,
    Parameters,
    multiply_matrices,
)
from bagging_cli.learners.net.learner import NetLearner
from bagging_cli.learners.net.loss import compute_loss
from bagging_cli.learners.net.model import Network
from bagging_cli.learners.shap_request import ShapRequest
from bagging_cli.learners.spec import LearnerSpec

SMALL_PARAMS = frozendict(width=32, max_steps=200)


def train_net(frame, **options):
    defaults = {"learner": "net", "bags": 2, "params": dict(SMALL_PARAMS)}
    return bagging_cli.train(frame, "y", **defaults | options)


def make_mixed_frame(rng, row_count=400, class_count=0):
    """Return a number with missing values, a category, a date and a noise column."""
    x, codes, days = rng.normal(size=row_count), *rng.integers([[3], [300]], size=(2, row_count))
    is_missing = rng.random(row_count) < 0.15
    y = np.where(is_missing, 4, x * (codes - 1)) + 2 * codes + days / 100
    return pd.DataFrame(
        {
            "x": np.where(is_missing, np.nan, x),
            "city": np.array(["Oslo", "Lima", "Pune"])[codes],
            "day": (np.datetime64("2020-01-01") + days.astype("m8[D]")).astype(str),
            "noise": rng.normal(size=row_count),
            "y": [f"c{code}" for code in pd.qcut(y, class_count, labels=False)]
            if class_count
            else y,
        }
    )


def fit_member(frame, draw_counts=None, is_uniform=True, **params):
    dataset = read_dataset(write_frame(frame))
    learner = NetLearner.from_dataset(dataset, LearnerSpec("net", {**SMALL_PARAMS, **params}), True)
    if draw_counts is None:
        draw_counts = np.arange(len(dataset)) % 3
    feature_indices = list(range(len(dataset.feature_values)))
    bag = Bag(draw_counts.astype(np.uint32), feature_indices, 1, is_uniform=is_uniform)
    return learner, learner.fit(bag)


def compute_r2(model, frame):
    return 1 - np.mean((model.predict(frame) - frame["y"]) ** 2) / frame["y"].var()


@pytest.mark.parametrize(
    ("class_count", "loss"),
    [(3, "squared"), (0, "squared"), (0, "absolute"), (0, "poisson"), (0, "tweedie")],
)
def test_gradients_match_finite_differences(rng, class_count, loss):
    task = "classification" if class_count else "regression"
    target = Target("y", task, list("abc")[:class_count], loss_name=loss)
    architecture = Architecture(3, 2, 2, 5, 7, 3, class_count or 1)
    vector = rng.normal(0, 0.5, architecture.parameter_count).astype(np.float32)
    rows = EncodedRows(rng.normal(size=(9, 3)), rng.integers(5, size=(9, 2), dtype=np.int32))
    y_true = rng.integers(3, size=9).astype(np.float32)

    masks = 2 * (rng.random((3, 7, 9)) > 0.2).astype(np.float32)

    def compute_total_loss(offsets):
        outputs = ForwardPass(Parameters(architecture, vector + offsets), rows, masks).outputs
        return compute_loss(target, outputs, y_true)[0].sum()

    steps = 1e-6 * np.eye(len(vector))
    expected = [(compute_total_loss(step) - compute_total_loss(-step)) / 2e-6 for step in steps]
    forward_pass = ForwardPass(Parameters(architecture, vector), rows, masks)
    gradients = Parameters(architecture, np.full_like(vector, np.nan))
    forward_pass.backpropagate(compute_loss(target, forward_pass.outputs, y_true)[1], gradients)
    assert np.count_nonzero(expected) > 0.95 * len(vector)
    assert_allclose(gradients.vector, expected, rtol=1e-3, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("inner_count", [0, 3, 4, 11])
@pytest.mark.parametrize("column_count", [7, 32, 70])
def test_product_sums_terms_in_groups_of_four(rng, inner_count, column_count):
    left = rng.normal(size=(2, inner_count, 5)).mT
    right = rng.normal(size=(2, inner_count, column_count))
    terms = [left[:, :, k, None] * right[:, None, k] for k in range(inner_count)]
    expected = np.zeros((2, 5, column_count))
    while len(terms) >= 4:
        a, b, c, d, *terms = terms
        expected += (a + b) + (c + d)
    assert_array_equal(multiply_matrices(left, right), sum(terms, expected))


@pytest.mark.parametrize("class_count", [0, 12])
def test_predictions_and_effects_are_independent_of_batch(rng, class_count):
    frame = make_mixed_frame(rng, class_count=class_count)
    model = train_net(frame)
    for predict in (model.predict_proba if class_count else model.predict, model.explain):
        expected = predict(frame)
        for rows in (slice(0, 1), slice(399, 400), slice(5, 12), slice(101, 390)):
            assert predict(frame[rows]).equals(expected[rows])


def test_bundle_is_independent_of_job_and_blas_thread_counts(rng, tmp_path):
    frame = make_sine_frame(rng, 5000)
    for thread_count in (1, 3):
        limiter = threadpool_limits(thread_count, "blas")
        OpenBLASController.clear_controlling_thread()
        expected_info = threadpool_info()
        train_net(frame, bags=3, jobs=thread_count, params={"max_steps": 20}).save(
            f"{thread_count}"
        )
        assert threadpool_info() == expected_info
        limiter.restore_original_limits()
        OpenBLASController.clear_controlling_thread()
    assert (tmp_path / "1").read_bytes() == (tmp_path / "3").read_bytes()


def test_saved_model_fits_interactions_missing_values_and_dates(rng):
    frame, test_frame = make_mixed_frame(rng, 800), make_mixed_frame(rng)
    model = train_net(frame)
    model.save("m")
    assert compute_r2(model, test_frame) > 0.95
    assert_array_equal(bagging_cli.load("m").predict(test_frame), model.predict(test_frame))


@pytest.mark.parametrize(
    "options",
    [
        {"replace": False, "size": 1.0},
        {"weight": "w"},
        {"group": "g"},
        {"stratify": "city"},
        {"bag_features": 0.9},
        {"learner": "boost=0.6,net=0.4", "params": {"net.width": 16, "net.max_steps": 200}},
        {"learner": "boost,net", "params": {"net.width": 16, "net.max_steps": 200}, "tune": True},
    ],
    ids=str,
)
def test_sampling_designs_and_mixes_generalize(rng, options):
    frame, test_frame = (
        make_mixed_frame(rng).assign(w=rng.integers(3, size=400), g=rng.integers(80, size=400))
        for _ in range(2)
    )
    assert compute_r2(train_net(frame, **options), test_frame) > 0.7


def test_nonuniform_draw_counts_weight_rows():
    y = np.arange(200) % 2 * 10.5 + np.arange(200) / 1000
    frame = pd.DataFrame({"x": np.arange(200) // 100, "y": y})
    learner, member = fit_member(frame, np.where(y > 5, 9, 1), is_uniform=False)
    assert_allclose(member.predict(learner.dataset.feature_values, np.arange(200)), 9.45, atol=0.7)


def test_intervals_cover_new_rows(rng):
    frame, test_frame = make_sine_frame(rng, 600), make_sine_frame(rng, 1000)
    _, lower, upper = train_net(frame, bags=6).predict_interval(test_frame, 0.8).T.to_numpy()
    assert np.mean((lower <= test_frame["y"]) & (test_frame["y"] <= upper)) == pytest.approx(
        0.8, abs=0.1
    )


def test_words_predict_classes(rng):
    fillers = [f"word{letter}{other}" for letter in "abcdefghij" for other in "abcdefghij"]
    labels = rng.choice(["good", "bad"], 600)
    notes = [" ".join([*rng.choice(fillers, 6), label]) for label in labels]
    frame = pd.DataFrame({"note": notes, "y": labels})
    assert np.mean(train_net(frame[:400]).predict(frame[400:]) == labels[400:]) > 0.95


def test_wide_table_keeps_most_relevant_inputs(rng, monkeypatch):
    for name in ("MAX_NUMBER_COUNT", "MAX_PERIODIC_COUNT", "MAX_CATEGORY_COUNT"):
        monkeypatch.setattr(selection, name, 2)
    numbers = pd.DataFrame(rng.normal(size=(500, 20))).add_prefix("n")
    frame = numbers.join(pd.DataFrame(rng.choice(list("abc"), (500, 20))).add_prefix("c"))
    frame["n13"] = rng.random(500) < 0.1
    frame["y"] = frame["n7"] ** 2 + 4 * frame["n13"] + 3 * (frame["c5"] == "b")
    learner, member = fit_member(frame.astype({"n13": int}))
    names = {learner.dataset.schema.input_names[i] for i in member.feature_indices}
    assert len(names) == 4
    assert names > {"n7", "n13", "c5"}


def test_early_stopping_lowers_fit_cost_on_noise(rng):
    frame = make_sine_frame(rng, 900)
    noise_frame = frame.assign(y=rng.normal(size=900))
    signal_cost, noise_cost = (
        learner.estimate_fit_cost(member)
        for learner, member in map(fit_member, [frame, noise_frame])
    )
    assert 0 < noise_cost < 0.7 * signal_cost


@pytest.mark.parametrize("row_count", [30, 300])
def test_bag_of_one_row_predicts_its_target(row_count):
    frame = pd.DataFrame({"x": np.arange(row_count) * 0.3, "y": np.arange(row_count) + 0.5})
    learner, member = fit_member(frame, np.arange(row_count) == 0)
    assert len(member.feature_indices) == 0
    member = Network.from_arrays(member.to_arrays(), learner.dataset.schema)
    assert_array_equal(member.predict(learner.dataset.feature_values, np.arange(row_count)), 0.5)


def test_numbers_beyond_training_range_are_clipped(rng):
    x = rng.uniform(-1, 1, 300) * 1e308
    model = train_net(pd.DataFrame({"x": x, "y": x / 1e308}))
    y_pred = model.predict(pd.DataFrame({"x": [x.max(), 1.7e308, x.min(), -1.7e308]})).to_numpy()
    assert_array_equal(y_pred[::2], y_pred[1::2])
    assert_allclose(y_pred[::2], [1, -1], atol=0.15)


def test_corrupted_arrays_are_rejected(rng):
    learner, member = fit_member(make_mixed_frame(rng), max_steps=1)
    arrays, schema = member.to_arrays(), learner.dataset.schema
    for name, array in arrays.items():
        invalid_value = np.nan if array.dtype.kind == "f" else 2**32 - 1
        corrupted_arrays = [np.append(array, array.dtype.type(0)), array.view(np.uint8)]
        corrupted_arrays += [np.full_like(array, invalid_value)] if len(array) else []
        for corrupted_array in corrupted_arrays:
            with pytest.raises(ValueError, match="a network"):
                Network.from_arrays(arrays | {name: corrupted_array}, schema)


@pytest.mark.parametrize(
    ("class_count", "options"),
    [
        (0, {}),
        (2, {}),
        (3, {"vote": "majority"}),
        (3, {"learner": "boost,net", "params": {"net.width": 16, "net.max_steps": 100}}),
    ],
    ids=str,
)
def test_effects_add_up_to_output(rng, class_count, options):
    frame = make_mixed_frame(rng, class_count=class_count)
    model = train_net(frame, **options)
    rows = frame[:40]
    expected = model.predict(rows)
    if class_count:  # With two classes, the effects are on the positive one.
        votes = model.predict_votes(rows)
        expected = votes.max(axis=1) if class_count > 2 else votes.iloc[:, 1]
    effects = model.explain(rows).filter(regex="^(base|effect_)")
    assert_allclose(effects.sum(axis=1), expected, atol=1e-9)


def test_effects_approximate_exact_shapley_values(rng):
    frame = make_sine_frame(rng, 600).drop(columns=[4, 5])
    learner, member = fit_member(frame.assign(y=frame[0] * frame[1] + frame[2]))
    X, background = np.split(learner.dataset.feature_values[:, :52].copy(), [20], axis=1)
    expected, orders = np.zeros((20, 4)), list(permutations(range(4)))
    for order in orders:
        hybrids = np.tile(background, 20)
        for column in order:
            previous = member.predict(hybrids, np.arange(640))
            hybrids[column] = X[column].repeat(32)
            deltas = member.predict(hybrids, np.arange(640)) - previous
            expected[:, column] += deltas.reshape(20, 32).mean(axis=1) / len(orders)
    request = ShapRequest(X, background, np.arange(4), 0, np.zeros((20, 4)))
    member.add_shap_values(request, np.full((20, 32), 1 / 32))
    assert np.abs(request.shap_values - expected).sum() < 0.2 * np.abs(expected).sum()


def test_log_loss_fits_geometric_mean_and_effects_add_up(rng):
    x = rng.random(600)
    frame = pd.DataFrame(
        {"x": x, "z": rng.random(600), "y": np.expm1(4 + 2 * x + rng.normal(size=600))}
    )
    model = bagging_cli.train(frame, "y", learner="net", loss="log", bags=2)
    effects = model.explain(frame[:50], "all")
    errors = np.log1p(model.predict(frame)) - (4 + 2 * x)
    assert abs(errors.mean()) < 0.15  # The arithmetic mean would give 0.5.
    assert errors.std() < 0.3  # A constant would give 0.58.
    assert effects.iloc[:, 1:].sum(axis=1).to_numpy() == pytest.approx(effects["prediction"])
