"""Out-of-bag predictions and scores."""

import numpy as np
import pytest
from helpers import read_csv_rows, run_cli, write_table
from json_reports import get_training_report


def test_oob_score_excludes_rows_drawn_by_all_bags(rng):
    path = write_table(x=rng.random(3000), y=1000 + rng.normal(size=3000))
    oob_scores = get_training_report(path, "-k", 2)["oob"]
    assert 1 < oob_scores["rmse"] < 2
    assert oob_scores["rows"] / 3000 == pytest.approx(0.6, abs=0.03)


@pytest.mark.parametrize("features", ["x", "c", "x,c"])
def test_oob_accuracy_is_at_chance_for_any_feature_type(rng, features):
    levels = [f"level{code}" for code in rng.integers(500, size=3000)]
    path = write_table(x=rng.random(3000), c=levels, y=rng.choice(["a", "b"], 3000))
    accuracy = get_training_report(path, "--features", features)["oob"]["accuracy"]
    assert accuracy == pytest.approx(0.5, abs=0.04)


def test_oob_score_is_null_when_bags_contain_all_rows():
    path = write_table(x=range(400), y=["b"] * 10 + ["a"] * 390)
    command_result = run_cli("train", path, "-t", "y", "-o", "m", "--no-replace", "--json")
    assert "every bag the whole table" in command_result.stderr
    assert command_result.json["oob"] == {"rows": 0, "accuracy": None, "baseline": None}


def test_warning_names_class_with_few_oob_rows():
    path = write_table(x=range(400), y=["b"] * 10 + ["a"] * 390)
    command_result = run_cli(
        "train", path, "-t", "y", "-o", "m", "--balance", "y", "--oob-output", "oob.csv"
    )
    assert 'every bag drew the rows of "b"' in command_result.stderr
    assert all(row[-1] for row in read_csv_rows("oob.csv"))


def test_summary_names_class_without_oob_rows():
    path = write_table(x=range(101), y=["no"] * 100 + ["yes"])
    command_result = run_cli("train", path, "-t", "y", "--stratify", "y", "-o", "m")
    assert 'no row of "yes" was scored' in command_result.text


def test_oob_output_contains_all_input_rows():
    path = write_table(x=range(100), y=["" if i == 5 else "ab"[i % 7 > 2] for i in range(100)])
    report = get_training_report("-k", 2, "--oob-output", "oob.csv", stdin=path.read_bytes())
    header, *rows = read_csv_rows("oob.csv")
    assert header == ["x", "y", "prediction"]
    assert [row[:2] for row in rows] == read_csv_rows(path)[1:]
    assert rows[5][2] == ""
    is_correct = [y_true == y_pred for _, y_true, y_pred in rows if y_pred]
    assert len(is_correct) == report["oob"]["rows"]
    assert np.mean(is_correct) == report["oob"]["accuracy"]
