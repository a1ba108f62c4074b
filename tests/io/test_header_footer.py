"""Test the detection of titles, extra header rows and footers in CSV files."""

import pytest
from helpers import read_cells, read_dataset, write_file

from bagging_cli import BaggingError

DATA_LINES = "".join(f"{i},{i * 1.5},{'ab'[i % 2]}\n" for i in range(1, 13))
EXPECTED_ROWS = [["n", "x", "y"], *(line.split(",") for line in DATA_LINES.splitlines())]


@pytest.mark.parametrize(
    ("prefix", "suffix"),
    [
        (",Response,Response\n", ""),
        ('Number,How much?,Which one?\n"{""Id"":""n""}","{""Id"":""Q1""}","{""Id"":""Q2""}"\n', ""),
        ("RN,Deg C,\n,Avg,Smp\n", ""),
        ("---,-----,-\n", "\n(12 rows affected)\n"),
        ("", "\nA = approved\nB = blocked, or pending\n"),
        ("", ",,\nFigures for 2020 are provisional.,,\n"),
        ("", '"Source: the office, 2024",,\n* provisional,,'),
        ("", "Total,117.0,\n"),
        ("", "78,117,Grand Total\nSource: us\n"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_non_data_rows_are_skipped_and_reported(prefix, suffix, newline, caplog):
    caplog.set_level("INFO")
    path = write_file(f"n,x,y\n{prefix}{DATA_LINES}{suffix}".replace("\n", newline))
    assert read_cells(path, ["y"]) == EXPECTED_ROWS
    assert "Skipped" in caplog.text


@pytest.mark.parametrize(
    ("prefix", "suffix"),
    [
        ("0,unknown,c\n", "13,,\n"),
        ("NA,?,c\n", ",,\nbob,,\n"),
        ("", "13,2.5,sum\n"),
        ("1,2,total\n", "3,4,total\n"),
    ],
)
def test_ambiguous_rows_are_read_as_data(prefix, suffix):
    extra_rows = [line.split(",") for line in (prefix + suffix).splitlines() if line != ",,"]
    actual = read_cells(write_file(f"n,x,y\n{prefix}{DATA_LINES}{suffix}"), ["y"])
    assert sorted(actual) == sorted(EXPECTED_ROWS + extra_rows)


@pytest.mark.usefixtures("small_blocks")
def test_undetected_header_and_footer_rows_require_options():
    path = write_file(f"n,x,y\n0,0,b\n{DATA_LINES}\n1,2\n\nend\n\n")
    assert read_cells(path, header_rows=2, skip_footer=3) == EXPECTED_ROWS
    with pytest.raises(BaggingError, match=r"line 16 has 2 cells.*`skip_footer`"):
        read_cells(path)


@pytest.mark.usefixtures("small_blocks")
def test_header_rows_option_disables_unit_row_detection():
    assert len(read_cells(write_file(f"n,x,y\nRN,m/s,\n{DATA_LINES}"), header_rows=1)) == 14


def test_title_with_more_cells_than_header_is_skipped():
    path = write_file(f"TOA5,site,CR1000,1234,Hourly\nn,x,y\n{DATA_LINES}")
    assert read_cells(path, ["y"]) == EXPECTED_ROWS


def test_survey_caption_row_is_skipped():
    data_lines = "".join(f"{i},{i + 20},{'Phone' * (i % 2)}\n" for i in range(12))
    assert len(read_cells(write_file(f"id,age,uses\n,Response,Phone\n{data_lines}"))) == 13


def test_row_of_years_is_detected_as_header():
    data_lines = "".join(f"C{i}\t{i} \t{i + 1} \t{i / 2} \n" for i in range(30))
    assert len(read_dataset(write_file(f"geo\t2008 \t2010 \t2011 \n{data_lines}"), "2011")) == 30
