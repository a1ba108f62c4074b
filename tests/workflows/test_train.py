"""Summary, reproducibility and option errors of the `train` command."""

from pathlib import Path

import pytest
from helpers import PENGUINS, read_csv_rows, run_cli, to_csv, write_file


@pytest.mark.parametrize(
    "expected",
    [
        "332 rows",
        "4 number and 1 category",
        "sex (as asked)",
        "3 classes",
        "10 trees",
        'always guessing "Adelie"',
    ],
)
def test_summary_describes_data_and_model(expected):
    assert (
        expected
        in run_cli("train", PENGUINS, "-t", "SPECIES", "-o", "m", "--drop", "year,sex").text
    )


def test_inspect_reproduces_training_report():
    options = ["--json", "--param", "max_depth=2"]
    report = run_cli("train", PENGUINS, "-t", "species", "-o", "m", *options).json
    assert run_cli("inspect", "m", "--json").json == report
    assert report["classes"] == ["Adelie", "Chinstrap", "Gentoo"]
    assert {"name": "bill_depth_mm", "type": "number", "missing": 2} in report["columns"]
    assert "--param max_depth=2" in run_cli("inspect", "m").text


@pytest.mark.parametrize("job_count", [1, 3])
def test_bundle_is_identical_through_pipes_for_any_job_count(penguin_model, job_count):
    command_result = run_cli(
        "train", "-t", "species", "-o", "-", "-j", job_count, stdin=PENGUINS.read_bytes()
    )
    assert command_result.stdout == penguin_model.read_bytes()


def test_seed_changes_bundle_and_member_predictions(penguin_model):
    run_cli("train", PENGUINS, "-t", "species", "-o", "m", "--seed", 1)
    assert Path("m").read_bytes() != penguin_model.read_bytes()
    default_output = run_cli("predict", PENGUINS, "-m", penguin_model, "--members").stdout
    assert run_cli("predict", PENGUINS, "-m", "m", "--members").stdout != default_output


def test_member_predictions_are_independent_of_training_column_order(penguin_model):
    run_cli(
        "train",
        write_file(to_csv(row[::-1] for row in read_csv_rows(PENGUINS))),
        "-t",
        "species",
        "-o",
        "m",
    )
    expected = run_cli("predict", PENGUINS, "-m", penguin_model, "--members").stdout
    assert run_cli("predict", PENGUINS, "-m", "m", "--members").stdout == expected


@pytest.mark.parametrize(
    ("options", "exit_code", "message"),
    [
        (["-t", "speces"], 1, 'Closest: "species"'),
        ([], 2, "--target"),
        (["-t", "species", "--param", "depth=2"], 2, "max_depth, min_samples_leaf"),
        (["-t", "species", "--param", "max_depth=0"], 2, "max_depth must be an integer"),
        (["-t", "species", "--size", "0"], 2, "--size"),
        (["-t", "body_mass_g", "--vote", "soft"], 2, "--vote soft"),
        (["-t", "species", "--features", "species"], 2, "names the target"),
    ],
)
def test_invalid_option_fails_without_writing_files(options, exit_code, message):
    assert message in run_cli("train", PENGUINS, "-o", "m", *options, exit_code=exit_code).stderr
    assert not list(Path().iterdir())
