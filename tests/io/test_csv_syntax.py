"""Test whitespace delimiters, quoting styles, and rows that omit their last cells."""

import pytest
from helpers import read_cells, run_cli, write_file

from bagging_cli import BaggingError
from bagging_cli.io.csv import file as csv_file
from bagging_cli.io.csv import rewriting


@pytest.fixture(params=[5, 1000])
def block_bytes(request, monkeypatch, small_blocks):
    monkeypatch.setattr(rewriting, "BLOCK_BYTES", request.param)


@pytest.mark.usefixtures("block_bytes")
@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("  x \t y \r\n 1%   a,b\n", {"delimiter": "whitespace"}, ["x", "y", "1%", "a,b"]),
        (
            '"x" "y"\n"r1" 5" "a  ""b""\n\n   c"\n',
            {"delimiter": "whitespace"},
            ["", "x", "y", "r1", '5"', 'a  "b"\n\n   c'],
        ),
        ('x y\n"a b"\n', {"delimiter": "whitespace", "quoting": "none"}, ["x", "y", '"a', 'b"']),
        ('x\ty\n"a\t""\nb"\t"c\n', {"quoting": "none"}, ["x", "y", '"a', '""', 'b"', '"c']),
        (
            'x,y\n"a \\"b\\",\n\n\\\\\\"",C:\\d\n"",""""\n',
            {"quoting": "backslash"},
            ["x", "y", 'a "b",\n\n\\"', "C:\\d", "", '"'],
        ),
        ('x,y\n"C:\\" ,a\\"b\n', {}, ["x", "y", "C:\\ ", 'a\\"b']),
    ],
)
def test_cells_are_read_as_written(text, options, expected):
    rows = read_cells(write_file(text), ["x", "y"], **options)
    assert [cell for row in rows for cell in row] == expected


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("  x    y\n1.5   20\n", "--delimiter whitespace"),
        ('"x" "y"\n"1" 1.5 20\n', "--delimiter whitespace"),
        ('x\ty\n"draft\t1\nb\t2\n', "--quoting none"),
        ('x,y\n"say \\"hi\\" ok",1\n', "--quoting backslash"),
        ('x,y\n"5\\"",1\n', "--quoting backslash"),
        ('x,y\n"a \\"b\\", c",1\n', "--quoting backslash"),
    ],
)
def test_error_advises_an_option_that_works(text, advice):
    assert advice in run_cli("sample", "-t", "y", stdin=text, exit_code=1).stderr
    run_cli("sample", "-t", "y", *advice.split(), stdin=text)


def test_rows_can_omit_a_last_column_that_is_blank():
    text = "x,y,note\n1,2\n3,4,\n5,6\n"
    assert run_cli("sample", "--no-replace", stdin=text).text == "x,y,note\n1,2,\n3,4,\n5,6,\n"


@pytest.mark.parametrize("rows", ["1,2\n3,4\n", "1,2\n3,4,a\n5,6\n", "1,2,\n3,4,\n5,6"])
def test_short_row_is_rejected_if_another_cell_may_be_missing(rows):
    with pytest.raises(BaggingError, match="has 2 cells where the table has 3"):
        read_cells(write_file(f"x,y,note\n{rows}"), ["x", "y"])


def test_oversized_row_is_rejected_before_dialect_detection(monkeypatch):
    monkeypatch.setattr(csv_file, "MAX_ROW_BYTES", 100)
    monkeypatch.delattr(csv_file, "detect_dialect")
    with pytest.raises(BaggingError, match="line 3 starts a row longer than the limit"):
        read_cells(write_file(f"x,y\n1,2\n3,{'a' * 200}\n"))
