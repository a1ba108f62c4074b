"""Target encoding of high-cardinality categorical columns, and routing of unseen levels."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import read_dataset, run_cli, write_frame, write_table
from json_reports import get_evaluation_report, get_metric_value, get_training_report
from numpy.testing import assert_allclose, assert_array_equal

import bagging_cli
from bagging_cli.learners.base import Bag
from bagging_cli.learners.target_statistics import compute_target_statistics


def make_shop_frame(rng, row_count, level_effects):
    """Return a frame whose target sums three numeric features and a `shop` level effect."""
    level_codes = rng.integers(len(level_effects), size=row_count)
    x = rng.normal(size=(3, row_count))
    y = level_effects[level_codes] + x.sum(axis=0)
    levels = [f"s{code}" for code in level_codes]
    return pd.DataFrame({"shop": levels, "a": x[0], "b": x[1], "c": x[2], "y": y})


@pytest.mark.parametrize("learner", ["tree", "boost"])
def test_level_effects_are_learned_and_unseen_levels_get_mean_effect(rng, learner):
    level_effects = 2 * rng.normal(size=600)
    training_frame = make_shop_frame(rng, 9000, level_effects)
    test_frame = make_shop_frame(rng, 2000, level_effects)
    for job_count in (1, 3):
        model = bagging_cli.train(training_frame, "y", learner=learner, bags=4, jobs=job_count)
        model.save(f"m{job_count}")
    assert Path("m1").read_bytes() == Path("m3").read_bytes()
    model = bagging_cli.load("m1")
    assert (model.predict(test_frame) - test_frame["y"]).std() < 1.05
    y_pred = model.predict(test_frame.assign(shop=test_frame["shop"] + "x"))
    assert (y_pred - test_frame[["a", "b", "c"]].sum(axis=1)).std() < 1


def test_target_encoding_excludes_encoded_row_and_oob_rows(rng):
    dataset = read_dataset(write_frame(make_shop_frame(rng, 3000, 3 * rng.normal(size=300))))
    bag = Bag(np.arange(3000) % 3, [0, 1, 2, 3], seed=1)
    (original_encoding,) = compute_target_statistics(dataset, bag)

    dataset.targets[bag.draw_counts == 0] = 99
    assert_array_equal(
        compute_target_statistics(dataset, bag)[0].row_values, original_encoding.row_values
    )

    dataset.targets[1] += 10
    (shifted_encoding,) = compute_target_statistics(dataset, bag)
    level_code = int(dataset.feature_values[3, 1])
    assert (
        shifted_encoding.level_values[level_code] > original_encoding.level_values[level_code] + 0.2
    )
    assert_allclose(shifted_encoding.row_values[1], original_encoding.row_values[1], atol=0.03)

    dataset.targets[:] = rng.normal(size=3000)
    assert compute_target_statistics(dataset, bag) == []


def test_unseen_level_is_routed_like_oob_level(rng):
    prefix_codes, suffixes = rng.integers(8, size=1500), rng.integers(200, size=1500)
    levels = [
        f"{'ABCDEFGH'[code]}-{suffix:03}"
        for code, suffix in zip(prefix_codes, suffixes, strict=True)
    ]
    frame = pd.DataFrame({"sku": levels, "y": prefix_codes % 3 * 10.5})
    assert get_training_report(write_frame(frame[:1000]))["oob"]["r2"] > 0.9
    test_frame = frame[1000:][~frame["sku"][1000:].isin(frame["sku"][:1000])]
    assert get_metric_value(get_evaluation_report(write_frame(test_frame), "-m", "m"), "r2") > 0.9


def test_unseen_level_matches_no_level_subset():
    levels = [f"c{i}" for i in range(10, 20)] * 30
    targets = [int(level in ("c11", "c15", "c18")) for level in levels]
    run_cli("train", write_table(c=levels, y=targets), "-t", "y", "-o", "m")
    command_result = run_cli("predict", write_table(c=["a", "c11", "c11x", "c15x", "z"]), "-m", "m")
    assert command_result.get_column("prediction") == list("01000")
