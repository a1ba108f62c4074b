"""Read several CSV files as one table."""

from pathlib import Path

import pytest
from helpers import PENGUINS, read_csv_rows, run_cli, to_csv, write_file


def test_files_with_different_layouts_are_concatenated(penguin_model):
    header, *rows = read_csv_rows(PENGUINS)
    first_path = write_file(to_csv([header, *rows[:100]]), "a.csv")
    empty_path = write_file(to_csv([header]), "b.csv")
    stdin = "A title\n" + to_csv((row[::-1] for row in [header, *rows[100:]]), delimiter=";")
    run_cli("train", first_path, empty_path, "-", "-t", "species", "-o", "m", stdin=stdin)
    assert Path("m").read_bytes() == penguin_model.read_bytes()
    command_result = run_cli("sample", first_path, "-", "--no-replace", stdin=stdin)
    assert command_result.stdout == PENGUINS.read_bytes()


@pytest.mark.parametrize(
    ("csv_text", "message"),
    [
        ("x,z\n1,2\n", 'b.csv has no column "y"'),
        ("x,y,z\n1,2,3\n", 'b.csv has a column "z"'),
        ("x,y\n1,2\n-1,2\n", 'b.csv line 3 has "-1"'),
    ],
)
def test_error_in_second_file_names_that_file(csv_text, message):
    paths = [write_file("x,y\n1,2\n", "a.csv"), write_file(csv_text, "b.csv")]
    assert message in run_cli("sample", *paths, "--weight", "x", exit_code=1).stderr
