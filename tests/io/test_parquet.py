"""Test Parquet input and output."""

import datetime
from decimal import Decimal
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from corruption import corrupt_bytes
from fuzz import try_command
from helpers import PENGUINS, read_cells, run_cli, write_file

import bagging_cli
from bagging_cli.io import header
from bagging_cli.io.formats import Input
from bagging_cli.io.parquet import file as parquet_file


def write_parquet(arrow_table, name="data.parquet", **options):
    pq.write_table(arrow_table, name, **options)
    return name


@pytest.fixture
def arrow_table(rng):
    """Return a table with a column of each common Arrow type."""
    row_count = 300
    day_offsets = rng.integers(999, size=row_count).tolist()
    null_mask = rng.random(row_count) < 0.1
    start_time = datetime.datetime(2020, 1, 1)
    timestamps = [start_time + datetime.timedelta(offset / 7) for offset in day_offsets]
    return pa.table(
        {
            "single": pa.array(rng.random(row_count), pa.float32(), mask=null_mask),
            "integer": pa.array(rng.integers(50, size=row_count), "uint8", mask=null_mask[::-1]),
            "price": [Decimal(int(cents)) / 100 for cents in rng.integers(9999, size=row_count)],
            "flag": pa.array(rng.random(row_count) < 0.5, mask=null_mask),
            "level": pa.array(
                rng.choice(list("abc"), row_count), mask=null_mask
            ).dictionary_encode(),
            "day": [start_time.date() + datetime.timedelta(offset) for offset in day_offsets],
            "timestamp": pa.array(timestamps, pa.timestamp("us", "Asia/Tokyo")),
            "time": [datetime.time(offset % 24, offset % 60) for offset in day_offsets],
            "y": rng.integers(2, size=row_count),
        }
    )


@pytest.fixture
def nested_table(arrow_table):
    """Train the bundle "m", then write data.parquet with extra uint64 and nested columns."""
    run_cli("train", write_parquet(arrow_table), "-t", "y", "-o", "m")
    large_integers = pa.array([2**64 - 1 - i for i in range(300)], pa.uint64())
    nested_values = pa.array([[{"a": i, "b": [None]}] for i in range(300)])
    extended_table = arrow_table.append_column("big", large_integers)
    return pq.read_table(write_parquet(extended_table.append_column("nest", nested_values)))


def test_csv_and_parquet_produce_same_model_and_predictions(arrow_table):
    pyarrow.csv.write_csv(arrow_table, "data.csv")
    paths = ["data.csv", write_parquet(arrow_table, row_group_size=70)]
    expected_types = ["number"] * 3 + ["category"] * 2 + ["date"] * 3
    distinct_outputs = set()
    for training_path in paths:
        description = run_cli("train", training_path, "-t", "y", "-o", "m", "--json").json
        assert [column["type"] for column in description["columns"]] == expected_types
        for path in paths:
            distinct_outputs.add(
                run_cli("predict", path, "-m", "m", "--no-input", "--proba").stdout
            )
            assert run_cli("evaluate", path, "-m", "m", "--json").json["method"] == "oob"
            run_cli("check", path, "-m", "m")
    assert len(distinct_outputs) == 1


def test_predict_preserves_input_column_types(nested_table):
    run_cli("predict", "data.parquet", "-m", "m", "-o", "out.parquet", "--explain", 1)
    actual = pq.read_table("out.parquet")
    assert actual.select(nested_table.column_names).equals(nested_table)
    assert actual.schema.types[-3:] == [pa.int64(), pa.string(), pa.float64()]


def test_sample_preserves_input_column_types(nested_table):
    run_cli("sample", "data.parquet", "--out-dir", "bags", "-k", 2, "--oob", "--seed", 1)
    bag_table, oob_table = map(pq.read_table, ["bags/bag_02.parquet", "bags/oob_02.parquet"])
    assert bag_table.schema == nested_table.schema
    assert len(bag_table) == 300
    actual = {*bag_table["big"].to_pylist(), *oob_table["big"].to_pylist()}
    assert actual == set(nested_table["big"].to_pylist())


@pytest.mark.usefixtures("nested_table")
def test_train_rejects_nested_column_unless_dropped():
    arguments = ["train", "data.parquet", "-t", "y", "-o", "m"]
    assert '"nest"' in run_cli(*arguments, exit_code=1).stderr
    run_cli(*arguments, "--drop", "nest", "--oob-output", "oob.parquet")
    assert 0 < pq.read_table("oob.parquet")["prediction"].null_count < 30


@pytest.mark.usefixtures("nested_table")
def test_nested_column_cannot_be_written_as_csv():
    assert "write Parquet" in run_cli("predict", "data.parquet", "-m", "m", exit_code=1).stderr


def test_csv_cells_are_written_as_parquet_strings(penguin_model):
    run_cli("predict", PENGUINS, "-m", penguin_model, "-o", "out.parquet")
    expected = run_cli("predict", PENGUINS, "-m", penguin_model).rows
    assert pq.read_table("out.parquet").to_pylist() == expected


def test_files_with_compatible_schemas_are_concatenated(arrow_table):
    run_cli("train", write_parquet(arrow_table), "-t", "y", "-o", "m")
    float_column = arrow_table["integer"][100:].cast(pa.float64())
    last_partition = arrow_table[100:].set_column(1, "integer", float_column)
    paths = [
        write_parquet(arrow_table[:100], "a"),
        write_parquet(arrow_table[:0], "b"),
        write_parquet(last_partition.select(range(8, -1, -1)), "c"),
    ]
    assert run_cli("train", *paths, "-t", "y", "-o", "-").stdout == Path("m").read_bytes()


@pytest.mark.parametrize(
    ("second_path", "message"),
    [
        ("missing_column", 'no column "day"'),
        ("different_type", '"single" of data.parquet and 1 more file differ in type'),
        ("data.csv", "not a Parquet file"),
    ],
)
def test_incompatible_second_file_is_rejected(arrow_table, second_path, message):
    write_parquet(arrow_table.drop_columns("day"), "missing_column")
    write_parquet(arrow_table.set_column(0, "single", arrow_table["day"]), "different_type")
    write_file("x\n1\n", "data.csv")
    assert (
        message
        in run_cli("sample", write_parquet(arrow_table[:100]), second_path, exit_code=1).stderr
    )


def test_empty_file_is_valid_for_predict_but_not_train(arrow_table):
    run_cli("train", write_parquet(arrow_table), "-t", "y", "-o", "m")
    empty_path = write_parquet(arrow_table[:0], "empty")
    assert "no rows" in run_cli("train", empty_path, "-t", "y", "-o", "m", exit_code=1).stderr
    assert run_cli("predict", empty_path, "-m", "m", "--no-input").text == "prediction\n"


def test_concatenation_preserves_values_across_widths_and_encodings():
    narrow_columns = {"x": pa.array([0.1], pa.float32()), "k": pa.array(["a"]).dictionary_encode()}
    paths = [
        write_parquet(pa.table(narrow_columns), "a"),
        write_parquet(pa.table({"x": [0.2], "k": ["b"]}), "b"),
    ]
    actual = bagging_cli.sample(paths, replace=False).to_pydict()
    assert actual == {"x": [0.1, 0.2], "k": ["a", "b"]}


def test_pandas_index_and_dtypes_round_trip():
    frame = pd.DataFrame({"x": range(40), "blob": b"\xff", "y": [0.5, 2] * 20}, [*range(20)] * 2)
    frame.assign(big=pd.array([None] + [2**60 + 1] * 39, "Int64")).to_parquet("data.parquet")
    run_cli("train", "data.parquet", "-t", "y", "-o", "m", "--drop", "blob,big")
    run_cli("predict", "data.parquet", "-m", "m", "-o", "out.parquet")
    actual, expected = pd.read_parquet("out.parquet"), pd.read_parquet("data.parquet")
    pd.testing.assert_frame_equal(actual.drop(columns="prediction"), expected)
    assert bagging_cli.load("m").predict(frame).tolist() == actual["prediction"].tolist()


@pytest.mark.parametrize("source_type", ["polars", "parquet"])
def test_sample_supports_string_view_columns(source_type):
    frame = pl.DataFrame(
        {"list": [["a"], []] * 5, "struct": [{"b": "c"}] * 10, "bytes": [b"d"] * 10}
    )
    input_source = frame if source_type == "polars" else write_parquet(pa.table(frame))
    rows = bagging_cli.sample(input_source, seed=0).to_pylist()
    assert len(rows) == 10
    assert all(row in frame.to_dicts() for row in rows)


@pytest.mark.parametrize("labels", [["0", "1"], [True, False], [0.5, 2.0]], ids=str)
def test_predictions_preserve_label_type(labels):
    training_table = pa.table({"x": np.arange(40) % 2, "y": labels * 20})
    run_cli("train", write_parquet(training_table), "-t", "y", "-o", "m")
    run_cli("predict", "data.parquet", "-m", "m", "-o", "out.parquet")
    assert pq.read_table("out.parquet")["prediction"].equals(training_table["y"])


def test_truncated_file_is_rejected_and_preserves_existing_output(arrow_table):
    parquet_bytes = Path(write_parquet(arrow_table, compression="none")).read_bytes()
    output_path = write_file("old", "out.parquet")
    command_result = run_cli(
        "sample", write_file(parquet_bytes[:-9], "truncated"), "-o", output_path, exit_code=1
    )
    assert "truncated or damaged" in command_result.stderr
    assert output_path.read_text() == "old"


def test_parquet_on_stdin_is_rejected(arrow_table):
    parquet_bytes = Path(write_parquet(arrow_table, compression="none")).read_bytes()
    assert "not from a pipe" in run_cli("sample", stdin=parquet_bytes, exit_code=1).stderr


def test_corrupted_file_succeeds_or_raises_bagging_error(arrow_table):
    parquet_bytes = Path(write_parquet(arrow_table, compression="none")).read_bytes()
    outcomes = set()
    for seed in range(60):
        path = write_file(corrupt_bytes(parquet_bytes, Random(seed)), "corrupted")
        outcomes.add(try_command("train", path, "-t", "y", "-k", 1, "-o", "m"))
    assert "rejected" in outcomes


def test_column_with_too_few_rows_is_rejected():
    content = Path(write_parquet(pa.table({"x": [1.5] * 50}), compression="none")).read_bytes()
    # In Thrift, 0x16 starts an i64 field and 100 encodes 50. The last such field is `num_rows`.
    head, _, tail = content.rpartition(bytes([0x16, 100]))
    path = write_file(head + bytes([0x16, 102]) + tail, "data.parquet")
    assert "ends at row 50 instead of 51" in run_cli("sample", path, exit_code=1).stderr


def test_only_columns_in_use_must_agree():
    columns = {"x": np.arange(20.0), "y": np.arange(20) / 3}
    paths = [
        write_parquet(pa.table(columns | {"note": [1] * 20, "old": [1] * 20}), "a"),
        write_parquet(pa.table(columns | {"note": ["a"] * 20, "new": [1] * 20}), "b"),
    ]
    arguments = ["train", *paths, "-t", "y", "-o", "m"]
    assert run_cli(*arguments, "--features", "x", "--json").json["rows"] == 40
    assert len(run_cli("predict", *paths, "-m", "m", "--keep", "x").rows) == 40
    for name, message in ("note", "int64 and string"), ("old", "b has no"), ("new", "a has no"):
        assert message in run_cli("predict", *paths, "-m", "m", "--keep", name, exit_code=1).stderr


def test_files_from_pandas_are_unified():
    first = pd.DataFrame({"note": np.nan, "at": pd.Timestamp(0, tz="UTC")}, index=range(1))
    second = pd.DataFrame({"note": "a", "at": pd.Timestamp(0, tz="Asia/Tokyo")}, index=["7"])
    first.to_parquet("a")
    second.set_axis([7]).to_parquet("b", index=True)
    run_cli("sample", "a", "b", "--no-replace", "-o", "out.parquet")
    actual = pd.read_parquet("out.parquet")
    assert actual.index.tolist() == [0, 7]
    assert actual["note"].fillna("blank").tolist() == ["blank", "a"]
    assert actual["at"].tolist() == [pd.Timestamp(0, tz="UTC")] * 2


def test_decimal_and_float_columns_are_not_unified():
    write_parquet(pa.table({"x": [Decimal("1234567890123456.78")]}), "a")
    write_parquet(pa.table({"x": [1.5]}), "b")
    assert "differ in type" in run_cli("sample", "a", "b", exit_code=1).stderr


def test_dictionaries_of_several_files_exceed_their_index_type():
    levels = [f"level_{index}" for index in range(200)]
    pd.DataFrame({"x": pd.Categorical(levels[:100])}).to_parquet("a")
    pd.DataFrame({"x": pd.Categorical(levels[100:])}).to_parquet("b")
    run_cli("sample", "a", "b", "--no-replace", "-o", "out.parquet")
    assert pd.read_parquet("out.parquet")["x"].tolist() == levels


def test_added_column_is_readable_beside_integer_labels():
    pd.DataFrame(np.arange(60).reshape(30, 2) / 7).to_parquet("data.parquet")
    run_cli("train", "data.parquet", "-t", 1, "-o", "m", "--oob-output", "out.parquet")
    assert pd.read_parquet("out.parquet").columns.tolist() == ["0", "1", "prediction"]


@pytest.mark.parametrize("use_dictionary", [False, True])
def test_batches_are_bounded_by_bytes(monkeypatch, use_dictionary):
    monkeypatch.setattr(parquet_file, "MAX_BATCH_BYTES", 50_000)
    path = write_parquet(pa.table({"x": ["a" * 1000] * 500}), use_dictionary=use_dictionary)
    with Input([path]).open() as table:
        assert max(map(len, table.iter_batches())) == 50


def test_column_outside_the_projection_is_loaded_on_demand(monkeypatch):
    monkeypatch.setattr(parquet_file, "MAX_BATCH_BYTES", 200)
    path = write_parquet(pa.table({"a": range(50), "a.b": range(50, 100)}), row_group_size=7)
    with Input([path]).open() as table:
        batches = list(table.select_rows(np.arange(0, 50, 3)).iter_batches([0]))
        assert {tuple(batch.arrays) for batch in batches} == {(0,)}
        actual = pa.concat_arrays([batch.get_arrays([1])[0] for batch in batches])
    assert actual.to_pylist() == list(range(50, 100, 3))


def test_repeated_column_names_are_read_by_position():
    path = write_parquet(pa.table([[1], [2]], ["x", "x"]))
    assert read_cells(path) == [["x", "x"], ["1", "2"]]


def test_column_limit_applies(monkeypatch, arrow_table):
    monkeypatch.setattr(header, "MAX_COLUMN_COUNT", 8)
    assert "the limit is 8" in run_cli("sample", write_parquet(arrow_table), exit_code=1).stderr
