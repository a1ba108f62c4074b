"""Test the splitting of a table into parts, and the output of one file for each part."""

import csv
import os
import pickle
from pathlib import Path

import pandas as pd
import pytest
from helpers import NEW_PENGUINS, read_cells, read_directory, run_cli, to_csv, write_file
from hypothesis import given, settings
from hypothesis import strategies as st

from bagging_cli import progress
from bagging_cli.errors import BaggingError
from bagging_cli.io import filesystems
from bagging_cli.io.formats import Input
from bagging_cli.io.part_directory import MARKER_NAME
from bagging_cli.io.table import Table
from bagging_cli.options import ReadOptions

pytestmark = pytest.mark.usefixtures("small_blocks")

ROWS = [["a", "b"], *([index, "x"] for index in range(400))]


@pytest.fixture(autouse=True)
def use_small_parts(monkeypatch):
    monkeypatch.setattr(Table, "part_bytes", 60)


def read_rows(table):
    """Return the line id and the cells of each row."""
    rows = []
    for batch in table.iter_batches():
        columns = batch.read_columns(range(len(table.header)))
        rows += zip(batch.lines.tolist(), *(cells.to_pylist() for cells in columns), strict=True)
    return rows


def assert_parts_cover_table(path, **read_options):
    """Read each part from a pickled table, as a worker does. Return the part count."""
    table_input = Input([str(path)], ReadOptions(**read_options))
    with table_input.open() as table:
        expected = read_rows(table)
    with table_input.open() as table:
        table = pickle.loads(pickle.dumps(table.split()))
    assert [row for rows in table.map_parts(read_rows, "") for row in rows] == expected
    return len(table.parts)


@settings(max_examples=25)
@given(
    st.lists(st.text('ab"\r\né', max_size=12), min_size=1, max_size=20),
    st.sampled_from(["\n", "\r\n"]),
)
def test_byte_ranges_respect_quoted_line_breaks(cells, line_break):
    rows = [*ROWS[:200], *enumerate(cells * (200 // len(cells)))]
    text = to_csv(rows, lineterminator=line_break, quoting=csv.QUOTE_NONNUMERIC)
    assert assert_parts_cover_table(write_file("\ufeff" + text)) > 3


def test_title_and_footer_belong_to_no_part():
    path = write_file("Report\n" + to_csv(ROWS) + "Source: us\nPage 1\n")
    assert assert_parts_cover_table(path, skip_rows=1, skip_footer=2) > 3


@pytest.mark.parametrize("options", [{"encoding": "cp1252"}, {"quoting": "none"}], ids=str)
def test_converted_text_is_one_part(options):
    assert assert_parts_cover_table(write_file(to_csv(ROWS)), **options) == 1


def test_parquet_row_groups_and_json_files_are_parts():
    frame = pd.DataFrame(ROWS[1:], columns=ROWS[0])
    frame.to_parquet("data.parquet", row_group_size=100)
    assert assert_parts_cover_table("data.parquet") == 4
    for key in "ab":
        os.makedirs(f"data/key={key}")
        frame.to_json(f"data/key={key}/0.jsonl", orient="records", lines=True)
    assert assert_parts_cover_table("data") == 2


@pytest.mark.parametrize("name", ["0.csv", "0.csv.gz", "0.parquet"])
def test_uri_is_read_through_pyarrow(monkeypatch, name):
    monkeypatch.setattr(filesystems, "URI_SCHEMES", ["file"])  # stands for an object store
    os.makedirs("data/key=a%20b")
    frame = pd.DataFrame(ROWS[1:], columns=ROWS[0])
    (frame.to_parquet if "parquet" in name else frame.to_csv)(f"data/key=a%20b/{name}", index=False)
    uri = f"file://{os.getcwd()}/data"
    assert (assert_parts_cover_table(uri) > 3) == (name == "0.csv")
    assert read_cells(uri) == read_cells("data")
    assert "cannot read file://" in run_cli("sample", f"{uri}/absent.csv", exit_code=1).stderr
    result = run_cli("sample", uri, "-o", f"{uri}.csv", exit_code=1)
    assert "must be in a local or mounted filesystem" in result.stderr


def test_part_that_changed_is_an_error():
    with Input([str(write_file(to_csv(ROWS)))]).open() as table:
        table = pickle.loads(pickle.dumps(table.split()))
    write_file(to_csv(ROWS[:-1]))
    with pytest.raises(BaggingError, match=r"data\.csv changed while"):
        list(table.map_parts(read_rows, ""))


def test_progress_counts_partitions(monkeypatch):
    labels = []
    with Input([str(write_file(to_csv(ROWS)))]).open() as table:
        table = table.split()
        monkeypatch.setattr(progress, "listeners", [lambda label, _: labels.append(label)])
        list(table.map_parts(read_rows, "Reading"))
    count = len(table.parts)
    assert labels == [f"Reading partition {index + 1} of {count}" for index in range(count)]


@pytest.fixture
def new_rows():
    """Many rows for the penguin model, with blank rows within them and at their end."""
    header, *lines = NEW_PENGUINS.read_text().splitlines()
    blank_line = "," * header.count(",")
    return write_file("\n".join([header, *[*lines[:3], blank_line] * 60, ""]), "new.csv")


def predict_parts(path, model, *flags, **options):
    return run_cli("predict", path, "-m", model, "--out-dir", "out", *flags, **options)


def test_parts_concatenate_to_the_single_output(new_rows, penguin_model):
    expected = run_cli("predict", new_rows, "-m", penguin_model, "--proba")
    assert predict_parts(new_rows, penguin_model, "--proba").stderr == expected.stderr
    parts = [path.read_bytes().split(b"\n", 1) for path in sorted(Path("out").glob("part_*.csv"))]
    assert len(parts) > 3
    assert parts[0][0] + b"\n" + b"".join(rows for _, rows in parts) == expected.stdout


def test_parquet_parts_form_a_dataset(penguin_model):
    pd.read_csv(NEW_PENGUINS).to_parquet("new.parquet", row_group_size=4)
    run_cli("predict", "new.parquet", "-m", penguin_model, "-o", "expected.parquet")
    predict_parts("new.parquet", penguin_model)
    assert len(os.listdir("out")) > 2
    pd.testing.assert_frame_equal(pd.read_parquet("out"), pd.read_parquet("expected.parquet"))


def test_new_set_replaces_the_old_one_unless_it_fails(new_rows, penguin_model):
    predict_parts(new_rows, penguin_model)
    old_files, lines = read_directory("out"), new_rows.read_text().splitlines()
    write_file(
        "\n".join([*lines[:-1], lines[1].replace("Torgersen", "Mars").replace(".", "x", 1)]),
        "bad.csv",
    )
    assert (
        f"line {len(lines)}"
        in predict_parts("bad.csv", penguin_model, "--strict", exit_code=1).stderr
    )
    assert read_directory("out") == old_files
    predict_parts("-", penguin_model, stdin=new_rows.read_bytes())
    assert sorted(os.listdir("out")) == [MARKER_NAME, "part_00001.csv"]
    assert sorted(os.listdir()) == ["bad.csv", "new.csv", "out"]


@pytest.mark.parametrize("name", ["notes.txt", "part_00001.csv"])
def test_directory_with_other_files_is_refused(new_rows, penguin_model, name):
    os.mkdir("out")
    write_file("mine", f"out/{name}")
    assert f"out contains {name}" in predict_parts(new_rows, penguin_model, exit_code=1).stderr
    assert read_directory("out") == {name: b"mine"}


def test_earlier_output_that_is_an_input_is_refused(new_rows, penguin_model):
    predict_parts(new_rows, penguin_model)
    result = predict_parts("out/part_00001.csv", penguin_model, exit_code=1)
    assert "contains an input" in result.stderr


@pytest.mark.parametrize("flags", [["-o", "x.csv"], ["--top", 3]])
def test_out_dir_excludes_single_outputs(new_rows, penguin_model, flags):
    assert (
        "cannot be used with --out-dir"
        in predict_parts(new_rows, penguin_model, *flags, exit_code=2).stderr
    )
