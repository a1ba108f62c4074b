"""Cross-validation and the .632+ bootstrap."""

import pytest
from helpers import WEATHER, write_table
from json_reports import get_evaluation_report, get_metric_value

WEATHER_ARGUMENTS = [WEATHER, "-t", "temp", "--independent"]


def test_cross_validation_scores_ensemble_above_single_member():
    report = get_evaluation_report(*WEATHER_ARGUMENTS)
    assert (report["method"], report["rows"]) == ("cv", 625)
    assert get_metric_value(report, "rmse") < 0.9 * report["member"]["rmse"]


def test_cross_validation_is_independent_of_job_count():
    expected = get_evaluation_report(*WEATHER_ARGUMENTS, "-j", 1)
    assert get_evaluation_report(*WEATHER_ARGUMENTS, "-j", 3) == expected


def test_632_plus_accuracy_is_at_chance_on_random_labels(rng):
    path = write_table(x=rng.random(300), z=rng.random(300), y=rng.choice(["a", "b"], 300))
    report = get_evaluation_report(path, "-t", "y", "--bootstrap", 20)
    assert report["method"] == "632+"
    assert get_metric_value(report) == pytest.approx(0.5, abs=0.06)


def test_632_plus_r2_is_high_on_predictable_target():
    report = get_evaluation_report(*WEATHER_ARGUMENTS, "--bootstrap", 5)
    assert get_metric_value(report, "r2") > 0.85
