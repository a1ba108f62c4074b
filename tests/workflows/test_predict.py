"""Input and output of the `predict` command."""

import io
from functools import partial

import pandas as pd
import pytest
from helpers import (
    NEW_PENGUINS,
    PENGUINS,
    WEATHER,
    read_csv_rows,
    run_cli,
    to_csv,
    write_file,
    write_frame,
    write_table,
)

from bagging_cli.bundle.model import load_model
from bagging_cli.execution import set_job_count
from bagging_cli.io.csv.sink import CsvSink, escape_formulas
from bagging_cli.io.formats import Input
from bagging_cli.workflows.predict import PredictRequest, write_predictions


def test_output_includes_input_columns_by_default(penguin_model):
    rows = run_cli("predict", NEW_PENGUINS, "-m", penguin_model).rows
    assert [list(row.values())[:-1] for row in rows] == read_csv_rows(NEW_PENGUINS)[1:]


@pytest.mark.parametrize(
    ("options", "expected"),
    [(["--keep", "year,ISLAND"], "year,island,prediction"), (["--no-input"], "prediction")],
)
def test_options_select_output_columns(penguin_model, options, expected):
    command_result = run_cli("predict", NEW_PENGUINS, "-m", penguin_model, *options)
    assert command_result.text.splitlines()[0] == expected


def test_prediction_column_gets_suffix_on_name_collision(penguin_model):
    first_result = run_cli("predict", NEW_PENGUINS, "-m", penguin_model)
    second_result = run_cli("predict", "-m", penguin_model, stdin=first_result.stdout)
    assert second_result.get_column("prediction_2") == first_result.get_column("prediction")


def test_missing_and_unseen_values_are_reported_and_fail_only_with_strict(penguin_model):
    original_text = NEW_PENGUINS.read_text()
    csv_text = original_text.replace("Biscoe", "Atlantis").replace(",2009", ",")
    command_result = run_cli("predict", "-m", penguin_model, stdin=csv_text)
    assert len(command_result.rows) == len(read_csv_rows(NEW_PENGUINS)) - 1
    assert all(command_result.get_column("prediction"))
    assert f'"Atlantis" ({csv_text.count("Atlantis")} times)' in command_result.stderr
    assert f'{original_text.count(",2009")} in "year"' in command_result.stderr
    command_result = run_cli(
        "predict", "-m", penguin_model, "--strict", stdin=csv_text, exit_code=1
    )
    assert "Atlantis" in command_result.stderr


def test_missing_column_fails_without_output(penguin_model):
    csv_text = NEW_PENGUINS.read_text().replace("body_mass_g", "body_mass")
    command_result = run_cli("predict", "-m", penguin_model, stdin=csv_text, exit_code=1)
    assert (
        'no column "body_mass_g", which the model needs. Closest: "body_mass"'
        in command_result.stderr
    )
    assert command_result.stdout == b""


def test_bundle_is_read_from_stdin(penguin_model):
    actual = run_cli("predict", NEW_PENGUINS, "-m", "-", stdin=penguin_model.read_bytes()).stdout
    assert actual == run_cli("predict", NEW_PENGUINS, "-m", penguin_model).stdout


def test_header_only_input_produces_header_only_output(penguin_model):
    header = PENGUINS.read_text().splitlines()[0]
    assert run_cli("predict", "-m", penguin_model, stdin=header).text == f"{header},prediction\n"


def test_output_is_independent_of_batch_size_job_count_and_column_order(weather_model, request):
    expected = run_cli("predict", WEATHER, "-m", weather_model, "--no-input", "--members").stdout
    request.getfixturevalue("small_blocks")  # only now, so that `expected` has default batches
    reversed_path = write_file(to_csv(row[::-1] for row in read_csv_rows(WEATHER)))
    output_buffer = io.BytesIO()
    model, options = load_model(str(weather_model)), PredictRequest((), members=True)
    with set_job_count(3):
        write_predictions(
            Input([str(reversed_path)]), model, options, partial(CsvSink, output_buffer)
        )
    assert output_buffer.getvalue() == expected


@pytest.mark.parametrize(
    "class_label", ["-1", "+", "<=50K", "=", "-5 (low)", "@home", "a(b)", "+1 555"]
)
def test_non_formula_label_is_not_escaped(class_label):
    assert escape_formulas(class_label) == class_label


@pytest.mark.parametrize(
    "class_label", ['=HYPERLINK("x")', "@SUM(1)", "-2+3+cmd|' /C calc'!A0", "+f(1)"]
)
def test_formula_label_is_escaped_and_input_cell_is_unchanged(class_label):
    run_cli(
        "train", write_table(x=range(20), y=[class_label] * 10 + ["b"] * 10), "-t", "y", "-o", "m"
    )
    (row,) = run_cli("predict", "-m", "m", stdin=to_csv([["x", "note"], [0, class_label]])).rows
    assert (row["note"], row["prediction"]) == (class_label, f"'{class_label}")


def test_top_option_matches_stable_sort_across_batches(rng):
    x = rng.integers(300, size=60_000)
    path = write_frame(pd.DataFrame({"id": range(60_000), "x": x, "pad": "p" * 90, "y": x * 1.5}))
    run_cli("train", path, "-t", "y", "-o", "m", "-k", 1, "--features", "x")
    arguments = ["predict", "-m", "m", "--keep", "id", "--explain", 1]
    sorted_rows = sorted(run_cli(*arguments, path).rows, key=lambda row: -float(row["prediction"]))
    assert run_cli(*arguments, path, "--top", 500).rows == sorted_rows[:500]
    assert run_cli(*arguments, "--top", 5, stdin="id,x\n").rows == []
