"""Test the errors for formats that are neither read nor written."""

import os
import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pytest
from helpers import PENGUINS, read_cells, run_cli, write_file

import bagging_cli


def write_sqlite(frame, path):
    with closing(sqlite3.connect(path)) as connection:
        frame.to_sql("data", connection)


def write_duckdb(frame, path):
    with duckdb.connect(path) as connection:
        connection.from_df(frame).create("data")


@pytest.mark.parametrize(
    ("write_frame", "format_name"),
    [
        (pd.DataFrame.to_feather, "Feather"),
        (pd.DataFrame.to_orc, "ORC"),
        (pd.DataFrame.to_pickle, "pickle"),
        (pd.DataFrame.to_html, "HTML"),
        (lambda frame, path: frame.to_stata(path, version=118), "Stata"),
        (lambda frame, path: frame.to_json(path, orient="records"), "JSON array"),
        (lambda frame, path: np.save(path, frame), "NumPy"),
        (lambda _, path: write_file("% a comment\n\n@RELATION data\n", path), "ARFF"),
        (write_sqlite, "SQLite"),
        (write_duckdb, "DuckDB"),
    ],
)
def test_error_names_the_input_format(write_frame, format_name):
    write_frame(pd.DataFrame({"x": [1.5, 2.5]}), "data.npy")
    assert format_name in run_cli("sample", "data.npy", exit_code=1).stderr


@pytest.mark.parametrize("name", ["ORC", "PARENT", "PAR1", "FEA1", "[x]", "{x}", "% change", "<5"])
def test_column_name_is_not_taken_for_a_signature(name):
    assert read_cells(write_file(f"{name},y\n1,2\n")) == [[name, "y"], ["1", "2"]]


@pytest.mark.parametrize("path", ["m.onnx", "m.CSV.gz", "m.joblib.zst"])
def test_bundle_name_of_another_format_is_rejected(penguin_model, path):
    assert path in run_cli("train", PENGUINS, "-t", "species", "-o", path, exit_code=2).stderr
    with pytest.raises(bagging_cli.BaggingError, match="joblib"):
        bagging_cli.load(penguin_model).save(path)
    assert os.listdir() == []
