"""Test which rows `predict` writes, and when."""

import json
import os
import select
import subprocess
from pathlib import Path

import pytest
from helpers import TIMEOUT_SECONDS, build_command, run_cli, write_file, write_table

import bagging_cli
from bagging_cli.bundle import manifest
from bagging_cli.dataset import transform


@pytest.fixture(autouse=True)
def train_size_model(use_temporary_directory):
    """Write the bundle "m", which predicts "big" for x of 10 or more."""
    x = list(range(20)) * 2
    path = write_table(x=x, z=[1, 2] * 20, y=["big" if value >= 10 else "small" for value in x])
    run_cli("train", path, "-t", "y", "--independent", "-o", "m")


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_blank_row_is_not_predicted_and_is_dropped_at_the_end(suffix):
    rows = [("", ""), (1, 1), *[("", " ")] * 30, (19, 1), *[("", "")] * 30]
    csv_text = "x,z\n" + "".join(f"{x},{z}\n" for x, z in rows)
    json_text = "".join(json.dumps({"x": x or None, "z": z}) + "\n" for x, z in rows)
    path = write_file(csv_text if suffix == "csv" else json_text)
    if suffix == "parquet":
        run_cli("sample", path, "--no-replace", "-o", path := "data.parquet")
    arguments = ["predict", path, path, "-m", "m", "--strict", "--proba", "--explain", 1]
    run_cli(*arguments, "--no-input", "-o", "out.csv")
    lines = Path("out.csv").read_text().splitlines()[1:]
    file_labels, labels_between = ["", "small", *[""] * 30, "big"], [""] * 30 * (suffix != "csv")
    assert [line.split(",")[0] for line in lines] == file_labels + labels_between + file_labels
    assert set(lines[0]) == {","}
    run_cli(*arguments, "--no-input", "--top", 9, "--positive", "big", "-o", "out.csv")
    assert [line[:3] for line in Path("out.csv").read_text().splitlines()[1:]] == [
        "big",
        "big",
        "sma",
        "sma",
    ]


def test_row_with_only_an_unused_cell_is_predicted():
    actual = run_cli("predict", "-m", "m", "--no-input", stdin="id,x,z\n7,,\n").rows
    assert actual[0]["prediction"] in ("big", "small")


@pytest.mark.parametrize(
    ("first_line", "last_line", "advice"),
    [("unknown,refused\n", "", "--header-rows 2"), ("", "Note: call,\n", "--skip-footer 1")],
)
def test_row_that_resembles_a_header_or_footer_is_kept(first_line, last_line, advice):
    text = "x,z\n" + first_line + "1,1\n2,2\n" * 10 + last_line
    command_result = run_cli("predict", "-m", "m", "-q", stdin=text)
    assert len(list(filter(None, command_result.get_column("prediction")))) == 21
    assert advice in command_result.stderr
    assert len(run_cli("predict", "-m", "m", *advice.split(), stdin=text).rows) == 20


def test_lines_that_cannot_be_rows_are_skipped():
    text = "x|z\n---+---\n1|1\n19|2\n(2 rows)\n"
    assert (
        run_cli("predict", "-m", "m", "--no-input", stdin=text).text == "prediction\nsmall\nbig\n"
    )


def test_unit_that_training_took_as_missing_is_accepted():
    path = write_table(x=["9 km/kg", *(f"{i} kmpl" for i in range(30))], y=range(31))
    run_cli("train", path, "-t", "y", "-o", "m")
    assert len(run_cli("predict", "-m", "m", stdin="x\n5 km/kg\n").rows) == 1
    assert "not converted" in run_cli("predict", "-m", "m", stdin="x\n5 mpg\n", exit_code=1).stderr


@pytest.mark.usefixtures("small_blocks")
def test_training_file_that_starts_with_words_is_accepted(monkeypatch):
    monkeypatch.setattr(transform, "MAX_HEAD_ROW_COUNT", 10)
    path = write_table(y=range(2150), x=["withheld"] * 150 + list(range(2000)))
    run_cli("train", path, "-t", "y", "--features", "x", "--independent", "-k", 1, "-o", "m")
    assert len(run_cli("predict", path, "-m", "m").rows) == 2150
    assert "most cells" in run_cli("predict", "-m", "m", stdin="x\nwithheld\n", exit_code=1).stderr


def test_blank_text_column_is_ignored():
    path = write_table(x=range(30), notes=[""] * 30, y=[0, 1] * 15)
    run_cli("train", path, "-t", "y", "--text", "notes", "--features", "x,notes", "-o", "m")
    assert len(run_cli("predict", "-m", "m", stdin="x\n1\n").rows) == 1


def test_bundle_that_would_not_load_is_not_written(monkeypatch):
    monkeypatch.setattr(manifest.Profile, "is_valid_for", lambda *_: False)
    assert "not saved" in run_cli("train", "data.csv", "-t", "y", "-o", "new", exit_code=1).stderr
    assert not os.path.exists("new")


def test_prediction_column_can_be_named():
    arguments = ["predict", "data.csv", "-m", "m", "--as"]
    assert list(run_cli(*arguments, "size").rows[0]) == ["x", "z", "y", "size"]
    assert list(run_cli(*arguments, "y", "--keep", "x").rows[0]) == ["x", "y"]
    assert 'already has a column "y"' in run_cli(*arguments, "y", exit_code=1).stderr


def test_bundle_can_be_piped():
    bundle = run_cli("train", "data.csv", "-t", "y", "-o", "-").stdout
    assert len(run_cli("predict", "data.csv", "-m", "-", stdin=bundle).rows) == 40
    assert "name a file" in run_cli("predict", "-m", "-", stdin=bundle, exit_code=2).stderr


@pytest.mark.parametrize(
    ("options", "exchanges"),
    [
        ([], [(b"x,z\n1,1\n", b"prediction\nsmall\n"), (b",\n19,1\n,\n", b'""\nbig\n')]),
        (
            ["-d", "whitespace", "--encoding", "cp1252"],
            [(b"x z \xe9\n1 1 a\n", b"prediction\nsmall\n"), (b"19  1 b\n", b"big\n")],
        ),
        (
            [],
            [
                (b'{"x":1,"z":1}\n', b'{"prediction":"small"}\n'),
                (b'{"x":19}\n', b'{"prediction":"big"}\n'),
            ],
        ),
    ],
    ids=["csv", "rewritten_csv", "jsonl"],
)
def test_open_pipe_is_answered_row_by_row(options, exchanges):
    command = build_command("predict", "-m", "m", "--no-input", "-q", *options)
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for request, expected in exchanges:
            process.stdin.write(request)
            actual = b""
            while len(actual) < len(expected):
                assert select.select([process.stdout], [], [], TIMEOUT_SECONDS)[0]
                chunk = process.stdout.read(1000)
                assert chunk
                actual += chunk
            assert actual == expected
        assert process.communicate()[0] == b""
    assert process.returncode == 0


def test_batch_of_only_blank_rows_gets_missing_predictions(caplog):
    assert bagging_cli.load("m").predict([{"x": None, "z": None}] * 2).isna().all()
    assert "2 rows of only blank cells" in caplog.text


def test_key_that_training_often_lacked_may_be_absent():
    run_cli(
        "train",
        write_table(x=range(0, 200, 5), z=[1, ""] * 20, y=[0, 1] * 20),
        "-t",
        "y",
        "--features",
        "x,z",
        "-o",
        "m",
    )
    assert "prediction" in run_cli("predict", write_file('{"x": 5}\n'), "-m", "m", "--strict").json
    assert bagging_cli.load("m").predict({"x": 5}).notna().all()
    assert (
        'no column "x"'
        in run_cli("predict", write_file('{"z": 1}\n'), "-m", "m", exit_code=1).stderr
    )
