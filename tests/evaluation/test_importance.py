"""Permutation importance."""

import numpy as np
import pytest
from helpers import run_cli, write_frame
from json_reports import get_evaluation_report
from synthetic_data import make_noise_frame, write_regression_csv


@pytest.mark.parametrize("options", [["-m", "m"], ["-t", "y"]], ids=["oob", "cv"])
def test_importance_of_noise_feature_is_near_zero(rng, options):
    path = write_regression_csv(rng, "data.csv")
    run_cli("train", path, "-t", "y", "-o", "m")
    signal_importance, noise_importance = get_evaluation_report(path, *options, "--importance")[
        "importance"
    ]
    assert (signal_importance["column"], noise_importance["column"]) == ("x", "z")
    assert signal_importance["value"] > 2
    assert abs(noise_importance["value"]) < 0.08


def test_importance_ranks_predictor_of_minority_class_first(rng):
    frame = make_noise_frame(rng, 6000)
    frame["y"] = rng.random(6000) < np.where(frame["a"] > 1, 0.25, 0.002)
    importances = get_evaluation_report(write_frame(frame), "-t", "y", "--importance")["importance"]
    assert importances[0]["column"] == "a"
    assert importances[0]["value"] > 3 * importances[1]["value"]
