"""Sampling designs: weights, strata, groups and feature subsets."""

from collections import Counter

import numpy as np
import pytest
from helpers import run_cli, write_table
from json_reports import get_training_report

from bagging_cli import BaggingError
from bagging_cli.bundle.model import load_model
from bagging_cli.dataset.dataset import Design
from bagging_cli.options import SamplingOptions
from bagging_cli.sampling import Sampler, assign_folds

STRATA = np.repeat([0, 1, 2], [70, 20, 10])
GROUP_IDS = np.arange(100) % 20


def draw_bag(member_index=0, row_count=100, weights=None, strata=None, group_ids=None, **options):
    """Return the number of times that the bag of `member_index` draws each row."""
    weights = None if weights is None else np.array(weights, float)
    sampler = Sampler(SamplingOptions(**options), row_count, Design(weights, strata, group_ids))
    return sampler.draw_dense_bag(member_index)


@pytest.mark.parametrize("scale", [1, 1e-200, 7e300])
def test_weights_are_draw_probabilities_at_any_scale(scale):
    draw_counts = draw_bag(row_count=4, weights=np.array([0, 9, 1, 0]) * scale, size=100_000)
    assert draw_counts[1] / 100_000 == pytest.approx(0.9, abs=0.005)
    assert draw_counts[0] == draw_counts[3] == 0
    assert (draw_counts == draw_bag(row_count=4, weights=[0, 9, 1, 0], size=100_000)).all()


def test_weights_apply_without_replacement():
    draw_counts = sum(draw_bag(i, 3, [9, 1, 0], size=1, replace=False) for i in range(1000))
    assert draw_counts.tolist() == pytest.approx([900, 100, 0], abs=30)
    assert draw_counts[2] == 0


def test_weight_column_is_applied_once_and_excluded_from_features():
    path = write_table(x=[1] * 400, w=[9, 1] * 200, y=[1, 0] * 200)
    report = get_training_report(path, "--task", "regression", "--weight", "w")
    assert report["columns"][1]["type"] == "ignored"
    prediction = run_cli("predict", "-m", "m", stdin="x\n1\n").get_column("prediction")[0]
    assert float(prediction) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("with_replacement", [True, False])
@pytest.mark.parametrize("weights", [None, np.arange(1, 101)], ids=["unweighted", "weighted"])
@pytest.mark.parametrize(
    ("option", "expected"), [("stratify", [21, 6, 3]), ("balance", [10, 10, 10])]
)
def test_stratum_sizes_are_proportional_or_equal(with_replacement, weights, option, expected):
    options = {
        "strata": STRATA,
        "weights": weights,
        "size": 30,
        "replace": with_replacement,
        option: "s",
    }
    assert np.bincount(STRATA, draw_bag(**options)).tolist() == expected


def test_fractional_stratum_quotas_are_unbiased():
    draw_counts = sum(draw_bag(i, strata=STRATA, stratify="s", size=4) for i in range(1000))
    assert np.bincount(STRATA, draw_counts).tolist() == pytest.approx([2800, 800, 400], abs=50)


def test_bag_draws_all_rows_of_group_together():
    draw_counts = draw_bag(group_ids=GROUP_IDS, group="g", size=8).reshape(5, 20)
    assert (draw_counts == draw_counts[0]).all()
    assert draw_counts[0].sum() == 8


def test_rows_of_group_have_same_fold():
    fold_indices = assign_folds(0, 4, 100, None, GROUP_IDS).reshape(5, 20)
    assert (fold_indices == fold_indices[0]).all()


def test_folds_are_stratified():
    fold_indices = assign_folds(0, 5, 100, STRATA, None)
    stratum_counts = [np.bincount(STRATA[fold_indices == i]).tolist() for i in range(5)]
    assert stratum_counts == [[14, 4, 2]] * 5


@pytest.mark.parametrize("with_replacement", [True, False])
def test_sparse_and_dense_draw_counts_are_equal(with_replacement):
    sampler = Sampler(SamplingOptions(size=50, replace=with_replacement), 1000, Design())
    assert (np.bincount(*sampler.draw_sparse_bag(3), 1000) == sampler.draw_dense_bag(3)).all()


@pytest.mark.parametrize(
    "flags", ["--weight w --balance c", "--group g --stratify c --no-replace --size 50%"]
)
def test_sample_and_train_draw_same_bag(flags):
    x = np.arange(80)
    path = write_table(g=x // 4, c=x < 20, w=x % 3, x=x, y=["" if i == 7 else i for i in x])
    options = ["-t", "y", "-k", 1, "--seed", 2, *flags.split()]
    run_cli("train", path, "-o", "m", "--param", "min_samples_split=999", *options)
    sampled_targets = np.array(run_cli("sample", path, *options).get_column("y"), float)
    assert load_model("m").ensemble.members[0].leaves[0] == pytest.approx(sampled_targets.mean())


@pytest.mark.parametrize(
    ("flags", "exit_code", "message"),
    [
        ("--weight bad", 1, 'line 3 has "-1" in "bad"'),
        ("--weight blank", 1, 'line 3 has "" in "blank"'),
        ("--weight zero", 1, "--weight requires at least one positive value"),
        ("--group blank", 1, "needs a --group"),
        ("--stratify c --balance c", 2, "Choose one"),
        ("--group c --weight w", 1, "with --group, --weight requires a column that is constant"),
        ("--balance c --no-replace", 1, "cannot draw 2 of 1 row in one class"),
        ("--stratify w", 1, "needs a column of classes"),
        ("-k auto", 2, "--bags must be an integer for sample"),
    ],
)
def test_invalid_design_is_rejected(flags, exit_code, message):
    path = write_table(
        c="aaab", w=[1, 2, 3, 4], bad=[1, -1, 1, 1], blank=[1, "", 1, 1], zero=[0] * 4
    )
    assert message in run_cli("sample", path, *flags.split(), exit_code=exit_code).stderr


def test_members_use_different_feature_subsets(rng):
    path = write_table(**dict(zip("abcdefy", rng.random((7, 100)), strict=True)))
    run_cli("train", path, "-t", "y", "-o", "m", "--bag-features", "50%")
    members = load_model("m").ensemble.members
    feature_subsets = [frozenset(tree.splits["rule"] >> 8) for tree in members]
    assert Counter(map(len, feature_subsets)) == {3: 10}
    assert len(set(feature_subsets)) > 3


def test_bag_size_above_limit_is_rejected():
    with pytest.raises(BaggingError, match="limit"):
        draw_bag(size=2.0**30)
