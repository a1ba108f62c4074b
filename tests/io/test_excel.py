"""Test Excel workbooks as input."""

import datetime
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import xlsxwriter
from helpers import PENGUINS, read_cells, read_dataset, run_cli


def write_workbook(**sheets):
    """Write data.xlsx with the rows of each of `sheets`, starting in column B."""
    with xlsxwriter.Workbook("data.xlsx", {"default_date_format": "yyyy-mm-dd"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 1, row)
    return "data.xlsx"


def test_workbook_and_csv_give_the_same_predictions(penguin_model):
    pd.read_csv(PENGUINS).to_excel("data.xlsx", index=False)
    arguments = ["predict", "-m", penguin_model, "--no-input", "--proba"]
    expected = run_cli(*arguments, PENGUINS).text
    assert run_cli(*arguments, "data.xlsx").text == expected
    assert run_cli(*arguments, stdin=Path("data.xlsx").read_bytes()).text == expected


def test_cells_have_their_csv_spelling():
    cells = [40_100_000_000, 0.1 + 0.2, True, datetime.date(2020, 1, 2), "007", 'a,"b"\nc', None]
    header = list("abcdefg")
    actual = read_cells(write_workbook(data=[["Sales"], [], header, cells]), ["a"])
    assert actual == [header, ["40100000000", "0.3", "TRUE", "2020-01-02", "007", cells[5], ""]]


@pytest.mark.parametrize("decimal", [None, ","])
def test_number_is_never_read_with_a_thousands_separator(decimal):
    path = write_workbook(data=[["x", "y"], [1.234, 1], [950, 2], [3, 1]])
    dataset = read_dataset(path, read_options={"decimal": decimal})
    assert dataset.feature_values.tolist() == [[1.234, 950, 3]]


def test_sheet_is_chosen_by_option_or_by_column_names():
    path = write_workbook(Notes=[["a"], ["b"]], Empty=[], Data=[["x", "y"], [1, 2]])
    assert read_cells(path, ["y"]) == [["x", "y"], ["1", "2"]]
    assert run_cli("sample", path, "--sheet", "notes").text == "a\nb\n"
    assert run_cli("sample", path, "--sheet", 3).text == "x,y\n1,2\n"
    assert "Choose one with --sheet" in run_cli("sample", path, exit_code=1).stderr
    assert '"Notes", "Empty", "Data"' in run_cli("sample", path, "--sheet=z", exit_code=1).stderr


def test_other_zip_archive_is_rejected():
    with zipfile.ZipFile("data.zip", "w") as archive:
        archive.write(PENGUINS, "data.csv")
    assert "ZIP archive" in run_cli("sample", "data.zip", exit_code=1).stderr


def test_duration_out_of_range_is_rejected():
    with xlsxwriter.Workbook("data.xlsx") as workbook:
        duration_format = workbook.add_format({"num_format": "[h]:mm"})
        workbook.add_worksheet().write_column(0, 0, ["x", -1e308], duration_format)
    assert "out of bounds" in run_cli("sample", "data.xlsx", exit_code=1).stderr
