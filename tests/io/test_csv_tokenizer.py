"""Compare the kernel that splits records into cells with Python's `csv` and `float`."""

import csv
import math

import numpy as np
import pytest
from helpers import read_cells, write_file
from hypothesis import given, settings
from hypothesis import strategies as st

from bagging_cli.dataset.columns.bare_numbers import parse_literal_columns, parse_literals
from bagging_cli.errors import BaggingError
from bagging_cli.io.formats import Input
from bagging_cli.options import ReadOptions


def read_single_batch(lines):
    path = write_file("\n".join(["a;b", *lines, ""]))
    with Input([str(path)], ReadOptions(";", header_rows=1, skip_footer=0)).open(
        ["a"]
    ) as input_table:
        (batch,) = input_table.iter_batches()
    return batch


@pytest.mark.parametrize("decimal_separator", ".,")
def test_decimals_are_correctly_rounded(rng, decimal_separator):
    scales = 10.0 ** rng.integers(-6, 15, 20_000)
    float_values, precisions = rng.normal(size=20_000) * scales, rng.integers(0, 18, 20_000)
    cells = [f"{x:.{precision}f}" for x, precision in zip(float_values, precisions, strict=True)]
    batch = read_single_batch(f"{cell.replace('.', decimal_separator)};" for cell in cells)
    (actual, blank_values), is_parsed = parse_literal_columns(
        batch, [0, 1], decimal_separator, (), ()
    )
    assert is_parsed.all()
    assert actual.tobytes() == np.array(list(map(float, cells))).tobytes()  # distinguishes -0.0
    assert all(map(math.isnan, blank_values))


@given(st.lists(st.text(st.sampled_from("0019..--,+eNA "), max_size=5), min_size=1, max_size=4))
@settings(max_examples=400)
def test_multi_column_parser_matches_single_column_parser(cells):
    batch = read_single_batch(f"1e{i};{cell}" for i, cell in enumerate(cells))
    actual, is_parsed = parse_literal_columns(batch, [1, 0], ".", ["9"], ())
    expected = parse_literals(batch.read_columns([1])[0], ".", ["9"])
    assert is_parsed.tolist() == [expected is not None, True]
    assert expected is None or np.array_equal(actual[0], expected, equal_nan=True)
    assert actual[1].tolist() == [10**i for i in range(len(cells))]


@given(st.text(st.sampled_from('ab""",,'), max_size=12))
@settings(max_examples=500)
def test_quote_handling_matches_csv_module(csv_text):
    line = f"k,{csv_text},z"
    (expected,) = csv.reader([line + "\n"])
    header = [f"c{i}" for i in range(len(expected))]
    path = write_file(f"{','.join(header)}\n{line}\n")
    if expected[-1].endswith("\n"):  # an unclosed quote includes the line end in the cell
        with pytest.raises(BaggingError, match="opens a quote"):
            read_cells(path, ["c0"])
    else:
        assert read_cells(path, ["c0"]) == [header, expected]
