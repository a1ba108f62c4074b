"""Aggregation of member predictions."""

from collections import Counter

import numpy as np
import pytest
from helpers import NEW_WEATHER, run_cli, write_table

from bagging_cli.ensemble.majority import count_votes


def get_member_predictions(row):
    return [value for name, value in row.items() if name.startswith("member_")]


def test_majority_vote_breaks_ties_by_class_frequency(rng):
    path = write_table(x=rng.random(300), y=rng.permutation(["z"] * 120 + ["b", "a"] * 90))
    run_cli("train", path, "-t", "y", "-o", "m", "-k", 4)
    command_result = run_cli(
        "predict", write_table(x=rng.random(300)), "-m", "m", "--members", "--votes"
    )
    assert len(command_result.rows) == 300
    for row in command_result.rows:
        vote_counts = Counter(get_member_predictions(row))
        assert row["prediction"] == max("zab", key=vote_counts.__getitem__)
        probabilities = [float(row[f"votes_{label}"]) for label in "abz"]
        assert probabilities == [vote_counts[label] / 4 for label in "abz"]


def test_majority_kernel_matches_naive_implementation(rng):
    is_missing = rng.random((5, 400)) < 0.5
    member_predictions = np.where(is_missing, np.nan, rng.integers(4, size=(5, 400)))
    priorities = np.array([2, 0, 3, 1], "i4")
    y_pred = count_votes(member_predictions, priorities)[0]
    for votes, actual in zip(member_predictions.T, y_pred, strict=True):
        vote_counts = Counter(votes[~np.isnan(votes)].astype(int))
        expected = max(
            vote_counts, key=lambda code: (vote_counts[code], priorities[code]), default=np.nan
        )
        np.testing.assert_equal(actual, expected)


def test_regression_prediction_is_mean_of_members(weather_model):
    rows = run_cli("predict", NEW_WEATHER, "-m", weather_model, "--members").rows
    assert len(rows) == 12
    for row in rows:
        expected = np.array(get_member_predictions(row), float).mean()
        assert float(row["prediction"]) == pytest.approx(expected)


@pytest.mark.parametrize(("vote", "expected"), [("majority", 1), ("soft", 0.75)])
def test_vote_fraction_averages_votes_or_leaf_probabilities(vote, expected):
    path = write_table(x=[1] * 400, y=["a", "a", "a", "b"] * 100)
    run_cli("train", path, "-t", "y", "-o", "m", "--vote", vote)
    (row,) = run_cli("predict", "-m", "m", "--votes", stdin="x\n1\n").rows
    assert float(row["votes_a"]) == pytest.approx(expected, abs=0.03)


def test_class_absent_from_some_bags_keeps_its_probability_column():
    path = write_table(x=range(41), y=["a"] * 20 + ["b"] + ["c"] * 20)
    run_cli("train", path, "-t", "y", "-o", "m", "-k", 30)
    minority_row, last_row = run_cli("predict", "-m", "m", "--votes", stdin="x\n20\n40\n").rows
    assert 0.3 < float(minority_row["votes_b"]) < 1
    assert last_row["votes_c"] == "1"
