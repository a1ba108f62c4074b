"""Evaluation of a saved model recognizes its training rows and scores them out of bag."""

import pandas as pd
import pytest
from helpers import run_cli, write_frame, write_table
from json_reports import (
    CHANCE_ACCURACY,
    detect_split_strategy,
    get_evaluation_report,
    get_metric_value,
    get_training_report,
)
from synthetic_data import make_grouped_frame, make_noise_frame, write_duplicate_groups_csv


def test_training_rows_are_scored_out_of_bag(rng):
    path = write_table(x=rng.random(1000), y=rng.choice(["a", "b"], 1000))
    oob_scores = get_training_report(path)["oob"]
    report = get_evaluation_report(path, "-m", "m")
    assert (report["method"], report["rows"]) == ("oob", oob_scores["rows"])
    assert get_metric_value(report) == oob_scores["accuracy"]


def test_reordered_training_rows_are_recognized_among_new_rows(rng):
    path = write_table(x=rng.random(1000), y=rng.choice(["a", "b"], 1000))
    oob_row_count = get_training_report(path)["oob"]["rows"]
    header, *lines = path.read_text().splitlines()
    csv_text = "\n".join([header, "0.1,a", *lines[::-1], "0.2,b"])
    report = get_evaluation_report("-m", "m", stdin=csv_text)
    assert report["method"] == "mixed"
    assert (report["oob_rows"], report["rows"]) == (oob_row_count, oob_row_count + 2)
    assert get_metric_value(report) == pytest.approx(0.5, abs=0.05)


def test_chance_matches_with_training_rows_count_as_held_out(rng):
    for file_name in ("train.csv", "test.csv"):
        write_table(file_name, x=rng.geometric(0.01, 1000), y=rng.choice(["a", "b"], 1000))
    run_cli("train", "train.csv", "-t", "y", "-o", "m")
    assert get_evaluation_report("test.csv", "-m", "m")["method"] == "holdout"
    assert get_evaluation_report("train.csv", "-m", "m")["method"] == "oob"


def test_training_rows_are_recognized_when_all_have_duplicates(rng):
    path = write_duplicate_groups_csv(rng)
    run_cli("train", path, "-t", "y", "--drop", "s", "-o", "m")
    assert get_evaluation_report(path, "-m", "m")["method"] == "oob"


def test_subset_of_grouped_training_rows_is_not_scored_in_bag(rng):
    path = write_duplicate_groups_csv(rng)
    run_cli("train", path, "-t", "y", "--group", "s", "-o", "m")
    csv_text = "\n".join(path.read_text().splitlines()[:250])
    assert get_metric_value(get_evaluation_report("-m", "m", stdin=csv_text)) < 0.7


def test_rows_differing_in_low_digits_are_distinct(rng):
    frame = pd.DataFrame({"x": 1e12 + rng.permutation(2000), "y": rng.random(2000) < 0.5})
    run_cli("train", write_frame(frame[:1000]), "-t", "y", "-o", "m")
    assert detect_split_strategy(frame)["by"] == "random"
    assert get_evaluation_report(write_frame(frame[1000:]), "-m", "m")["method"] == "holdout"


@pytest.mark.parametrize("float_format", ["%.15g", "%.6g", "%.4f"])
def test_training_rows_are_recognized_after_rounding(rng, float_format):
    frame = make_noise_frame(rng, 1500)
    run_cli("train", write_frame(frame[:1000]), "-t", "y", "-o", "m")
    report = get_evaluation_report(write_frame(frame, float_format=float_format), "-m", "m")
    assert 900 < report["oob_rows"] <= 1000
    assert get_metric_value(report) == CHANCE_ACCURACY


def test_training_rows_are_recognized_when_file_was_passed_twice(rng):
    path = write_frame(make_noise_frame(rng, 500))
    run_cli("train", path, path, "-t", "y", "-o", "m")
    report = get_evaluation_report(path, "-m", "m")
    assert (report["method"], get_metric_value(report)) == ("oob", CHANCE_ACCURACY)


@pytest.mark.parametrize("options", [[], ["--drop", "patient_id"], ["--group", "patient_id"]])
def test_new_rows_of_training_group_are_scored_out_of_bag(rng, options):
    frame = make_grouped_frame(rng)
    run_cli("train", write_frame(frame[:1200:2]), "-t", "y", "-o", "m", *options)
    report = get_evaluation_report(
        write_frame(frame[1:1200:2].astype({"patient_id": float})), "-m", "m"
    )
    assert (report["method"], get_metric_value(report)) == ("oob", CHANCE_ACCURACY)
    assert get_evaluation_report(write_frame(frame[1200:]), "-m", "m")["method"] == "holdout"
    command_result = run_cli("evaluate", write_frame(frame.drop(columns="patient_id")), "-m", "m")
    assert "cannot be recognized" in command_result.stderr


@pytest.mark.parametrize("column_name", ["a", "b", "c", "d", "exported"])
def test_training_rows_are_recognized_when_one_column_changed(rng, column_name):
    frame = make_noise_frame(rng, 1200).assign(exported="2024-03-01")
    run_cli("train", write_frame(frame[:800]), "-t", "y", "-o", "m")
    frame = frame.assign(exported="2024-04-15")
    if column_name != "exported":
        frame[column_name] += 0.1
    report = get_evaluation_report(write_frame(frame), "-m", "m")
    assert 750 < report["oob_rows"] <= 800
    assert get_metric_value(report) == CHANCE_ACCURACY


@pytest.mark.parametrize("level_count", [3, 10, 30, 100, 1000])
def test_chance_matches_in_some_columns_count_as_held_out(rng, level_count):
    frame = make_noise_frame(rng, 2000)
    frame[list("bcd")] = rng.integers(level_count, size=(2000, 3))
    run_cli("train", write_frame(frame[:1000]), "-t", "y", "-o", "m")
    assert get_evaluation_report(write_frame(frame[1000:]), "-m", "m")["method"] == "holdout"
