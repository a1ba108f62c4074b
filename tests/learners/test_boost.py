"""Gradient-boosted members. LightGBM's own predictions are the reference for their conversion."""

import subprocess
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from helpers import NEW_PENGUINS, PENGUINS, WEATHER, read_dataset, run_cli, write_frame, write_table
from numpy.testing import assert_allclose, assert_array_equal

import bagging_cli
from bagging_cli import BaggingError
from bagging_cli.bundle.model import load_model
from bagging_cli.dataset.dataset import Dataset, Design
from bagging_cli.learners.base import Bag
from bagging_cli.learners.boost.conversion import parse_model
from bagging_cli.learners.boost.stopping import split_validation_rows

# Both the package and `import lightgbm` load the shared library through ctypes, which raises the
# audit event "ctypes.dlopen".
CLI_WITHOUT_LIGHTGBM = """
import runpy, sys

def block_lightgbm(event, arguments):
    if event == "ctypes.dlopen" and "lib_lightgbm" in str(arguments[0]):
        raise OSError("lib_lightgbm is unavailable")

sys.addaudithook(block_lightgbm)
runpy.run_module("bagging_cli", run_name="__main__")
"""


def run_without_lightgbm(*arguments):
    """Run the CLI in a subprocess in which LightGBM's shared library fails to load."""
    command_line = [sys.executable, "-c", CLI_WITHOUT_LIGHTGBM, *arguments]
    return subprocess.run(command_line, capture_output=True)


def make_mixed_frame(rng, row_count=1500, class_count=0):
    """Return a data frame with dense, incomplete and sparse numeric columns.

    The frame also has two categorical columns, with 40 and 100 levels.

    A split stores a subset of 40 levels as a bit mask, and a subset of 100 levels as a list.
    """
    dense_values, incomplete_values = rng.normal(size=(2, row_count))
    sparse_values = rng.normal(size=row_count) * (rng.random(row_count) < 0.3)
    mask_codes, list_codes = rng.integers(40, size=row_count), rng.integers(100, size=row_count)
    incomplete_values[rng.random(row_count) < 0.2] = np.nan
    y = dense_values + sparse_values + np.nan_to_num(incomplete_values, nan=2)
    y = y + np.sin(mask_codes**2) + np.sin(list_codes**2)
    return pd.DataFrame(
        {
            "dense": dense_values,
            "incomplete": incomplete_values,
            "sparse": sparse_values,
            "low_cardinality": [f"f{code}" for code in mask_codes],
            "high_cardinality": [f"m{code}" for code in list_codes],
            "y": pd.qcut(y, class_count, labels=list("abcd")[:class_count]) if class_count else y,
        }
    )


@pytest.mark.parametrize("class_count", [0, 2, 4])
@pytest.mark.parametrize("min_gain", [0, 30], ids=["full_trees", "single_leaf_trees"])
def test_converted_member_matches_lightgbm_predictions(rng, class_count, min_gain):
    dataset = read_dataset(write_frame(make_mixed_frame(rng, class_count=class_count)))
    is_category = dataset.schema.level_counts > 0
    params = {
        "objective": {0: "regression", 2: "binary", 4: "multiclass"}[class_count],
        "num_class": 4 if class_count == 4 else 1,
        "min_gain_to_split": min_gain,
        "min_data_per_group": 5,
        "cat_smooth": 1,
        "num_threads": 1,
        "verbosity": -1,
    }
    category_indices = np.flatnonzero(is_category).tolist()
    lightgbm_dataset = lightgbm.Dataset(
        dataset.feature_values.T, dataset.targets, categorical_feature=category_indices
    )
    booster = lightgbm.train(params, lightgbm_dataset, 30)
    member = parse_model(booster.model_to_string(), dataset.schema)
    member = type(member).from_arrays(member.to_arrays(), dataset.schema)
    if not min_gain:
        assert len(member.levels) > 0
        assert len(member.feature_indices) == 5

    feature_values, row_indices = dataset.feature_values.copy(), np.arange(len(dataset))
    for fill_value in (np.nan, 0):
        feature_values[rng.random(feature_values.shape) < 0.1] = fill_value
    is_unseen = (rng.random(feature_values.shape) < 0.1) & is_category[:, None]
    expected = booster.predict(np.where(is_unseen, 999, feature_values).T)
    feature_values[is_unseen] = 2.5  # an unseen level is encoded between two level codes
    if class_count:
        probabilities = member.predict_with_probabilities(feature_values, row_indices, class_count)[
            1
        ]
        actual = probabilities[:, 1] if class_count == 2 else probabilities
    else:
        actual = member.predict(feature_values, row_indices)
    assert_allclose(actual, expected, rtol=1e-12)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1), (0, 1e-60), (0, 1e60)])
def test_boost_outperforms_trees_on_linear_target_at_any_scale(rng, offset, scale):
    frame = pd.DataFrame(rng.normal(size=(2000, 6))).add_prefix("x")
    frame["y"] = frame.sum(axis=1) * scale + offset

    def compute_test_mae(learner):
        model = bagging_cli.train(frame[:1000], "y", learner=learner, bags=3)
        return (model.predict(frame) - frame["y"])[1000:].abs().mean()

    assert compute_test_mae("boost") < 0.8 * compute_test_mae("tree")


@pytest.mark.parametrize(
    "options",
    [
        [PENGUINS, "-t", "species", "--vote", "soft", "--balance", "species"],
        [PENGUINS, "-t", "sex", "--no-replace", "--bag-features", "50%"],
        [PENGUINS, "-t", "body_mass_g", "--group", "flipper_length_mm"],
        [PENGUINS, "-t", "island", "--weight", "year", "--stratify", "island"],
        [WEATHER, "-t", "temp", "--size", 2],
    ],
)
def test_boost_bundle_is_independent_of_job_count(options):
    for job_count in (1, 3):
        run_cli("train", *options, "--learner", "boost", "-k", 4, "-j", job_count, "-o", job_count)
    assert Path("1").read_bytes() == Path("3").read_bytes()


def test_prediction_succeeds_without_lightgbm():
    train_arguments = ["train", PENGUINS, "-t", "species", "--learner", "boost", "-o", "m"]
    # Training must fail, or else the library is not blocked and this test proves nothing.
    training_process = run_without_lightgbm(*train_arguments)
    assert training_process.returncode == 1
    assert b"lib_lightgbm is unavailable" in training_process.stderr

    run_cli(*train_arguments)
    predict_arguments = ["predict", NEW_PENGUINS, "-m", "m", "--members"]
    prediction_process = run_without_lightgbm(*predict_arguments)
    assert prediction_process.returncode == 0, prediction_process.stderr
    assert b"member_10" in prediction_process.stdout
    assert prediction_process.stdout == run_cli(*predict_arguments).stdout


def test_member_respects_feature_subset_and_parameters(rng):
    params = {"num_iterations": 7, "num_leaves": 3, "feature_fraction_bynode": 1}
    options = ["--learner", "boost", "--bag-features", "40%", "-k", 5]
    options += [f"--param={name}={value}" for name, value in params.items()]
    run_cli("train", write_frame(make_mixed_frame(rng)), "-t", "y", "-o", "m", *options)
    for member in load_model("m").ensemble.members:
        assert 0 < len(member.feature_indices) <= 2
        assert len(member.splits) <= 7 * 2


@pytest.mark.parametrize("draw_count", [150, 3000], ids=["with_oob_rows", "without_oob_rows"])
def test_early_stopping_set_excludes_test_rows_and_training_groups(rng, draw_count):
    schema = read_dataset(write_frame(make_mixed_frame(rng, 400))).schema
    group_ids, pool_indices = np.arange(400) // 2, np.arange(300)
    dataset = Dataset(schema, np.zeros((5, 400)), np.zeros(400), Design(split_group_ids=group_ids))
    draw_counts = np.bincount(rng.integers(300, size=draw_count), minlength=400)
    bag = Bag(draw_counts, [], 0, allowed_row_indices=pool_indices)
    training_indices, validation_indices = split_validation_rows(dataset, bag)
    assert len(validation_indices) > 20
    assert validation_indices.max() < 300
    assert not set(group_ids[training_indices]) & set(group_ids[validation_indices])
    held_out_indices = validation_indices[draw_counts[validation_indices] > 0]
    assert_array_equal(np.union1d(training_indices, held_out_indices), np.flatnonzero(draw_counts))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"params": {"depth": 3}}, "It has: learning_rate"),
        ({"params": {"num_leaves": 2.5}}, r"num_leaves must be an integer in \[2, "),
        ({"params": {"learning_rate": 0}}, r"learning_rate must be a number in \[0\.001, "),
        ({"task": "classification"}, "at most 256 classes"),
    ],
)
def test_invalid_boost_options_are_rejected(options, message):
    frame = pd.DataFrame({"x": range(600), "y": np.arange(600) // 2})
    with pytest.raises(BaggingError, match=message):
        bagging_cli.train(frame, "y", learner="boost", **options)


def test_balanced_boost_is_scored_on_folds_with_several_members_each(rng):
    x = rng.normal(size=(3, 1500))
    path = write_table(a=x[0], b=x[1], y=np.where(x[0] + x[1] + x[2] > 1.2, "yes", "no"))
    command_result = run_cli(
        "train",
        path,
        "-t",
        "y",
        "--learner",
        "boost",
        "--balance",
        "y",
        "--vote",
        "majority",
        "-o",
        "m",
    )
    assert "held-out accuracy" in command_result.text
    assert len(load_model("m").fold_members) == 4 * 3
