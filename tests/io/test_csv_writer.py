"""Test CSV output: formula escaping, file suffixes, and the round trip through the reader."""

import os
from functools import partial

import pytest
from helpers import PENGUINS, read_cells, run_cli, to_csv, write_file, write_table
from hypothesis import given, settings
from hypothesis import strategies as st

from bagging_cli.io.csv.sink import CsvSink, escape_formulas
from bagging_cli.io.formats import Input
from bagging_cli.options import ReadOptions, SamplingOptions
from bagging_cli.workflows.sample import SampleRequest, write_bags

CELL_STRATEGY = st.text(st.sampled_from('ab1 ,;|\t"\r\n\ufeffé=\0'), max_size=6)
ROW_STRATEGY = st.tuples(CELL_STRATEGY, CELL_STRATEGY.map("k{}".format), CELL_STRATEGY)


@given(st.lists(ROW_STRATEGY, min_size=1, max_size=8), st.sampled_from(",;\t|"))
@settings(max_examples=300)
@pytest.mark.usefixtures("small_blocks")
def test_arbitrary_cells_round_trip(rows, delimiter):
    expected = [["x", "y", "z"], *map(list, rows)]
    path = write_file(to_csv(expected, delimiter=delimiter))
    assert read_cells(path, ["y"]) == expected
    input_source = Input([str(path)], ReadOptions(delimiter))
    with open("out", "wb") as file:
        write_bags(
            input_source, SampleRequest(SamplingOptions(1, replace=False)), partial(CsvSink, file)
        )
    assert read_cells("out", ["y"]) == expected


@pytest.mark.parametrize(
    "cell_text", ["=1+1", "=A1", "+A1", "-2+3", "@A1", " =1", "\t=1", "\r1", "\uff1d1+1"]
)
def test_owasp_formula_prefix_is_escaped(cell_text):
    assert escape_formulas(cell_text).startswith("'")


def test_formula_after_delimiter_is_escaped_in_label_and_header():
    run_cli("train", write_table(x=range(20), y=["a;=1+1"] * 10 + ["b"] * 10), "-t", "y", "-o", "m")
    output_text = run_cli("predict", "-m", "m", "--proba", stdin="x\n0\n").text
    assert output_text.count(";'=1+1") == 2
    assert ";=" not in output_text


@pytest.mark.parametrize("output_name", ["x.json", "x.XLSX", "x.json.gz"])
@pytest.mark.parametrize("command_name", ["sample", "predict", "train"])
def test_output_suffix_of_unsupported_format_is_rejected(penguin_model, command_name, output_name):
    flags = {
        "sample": ["-o"],
        "predict": ["-m", penguin_model, "-o"],
        "train": ["-t", "sex", "-o", "m", "--oob-output"],
    }[command_name]
    assert (
        "the output is CSV"
        in run_cli(command_name, *flags, output_name, PENGUINS, exit_code=2).stderr
    )
    assert os.listdir() == []
