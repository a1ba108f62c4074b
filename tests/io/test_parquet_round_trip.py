"""Round-trip Parquet files with every type that pandas, polars and DuckDB write."""

import datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import read_cells, run_cli, write_table
from polars.testing import assert_frame_equal

ROW_COUNT = 24
SEEDS = range(3)
INTEGER_TYPES = [f"{prefix}int{bit_count}" for prefix in ("", "u") for bit_count in (8, 16, 32, 64)]
WORDS = ["a", "", "naïve", 'say "x"', "1,5", "two\nlines", "日本"]


@pytest.fixture(autouse=True)
def train_key_model(use_temporary_directory):
    """Write the bundle "m", whose only input is the column "key" that every test file has."""
    path = write_table(key=range(ROW_COUNT), y=np.arange(ROW_COUNT) / 7)
    run_cli("train", path, "-t", "y", "--features", "key", "--independent", "-k", 1, "-o", "m")


def iter_output_paths(input_path):
    """Yield the output of each command that copies rows, in some order and multiplicity."""
    for arguments in (["sample", "--seed", 0], ["predict", "-m", "m", "--top", ROW_COUNT // 2]):
        run_cli(*arguments, input_path, "-o", "out.parquet")
        yield "out.parquet"


def draw_integers(rng, dtype):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, ROW_COUNT, dtype, endpoint=True)


def build_pandas_frame(rng):
    floats, codes = rng.normal(size=ROW_COUNT), rng.integers(len(WORDS), size=ROW_COUNT)
    words, is_null = np.array(WORDS, object)[codes], rng.random(ROW_COUNT) < 0.2
    times = pd.to_datetime(rng.integers(2 * 10**18, size=ROW_COUNT))
    nullable_columns = {
        "boolean": pd.array(floats > 0, "boolean"),
        "category": pd.Categorical(words),
        "ordered": pd.Categorical(words, WORDS, ordered=True),
        "zoned": times.tz_localize("UTC").tz_convert("Asia/Kathmandu"),
        "interval": pd.arrays.IntervalArray.from_arrays(floats, floats + 1),
        "date": times.date,
        "time": times.floor("us").time,
        "bytes": [rng.bytes(code) for code in codes],
        "decimal": [Decimal(int(code)) / 8 for code in codes],
        "list": [list(range(code)) for code in codes],
        "dict": [{"page_views": int(code)} for code in codes],
        "arrow": pd.array(codes, pd.ArrowDtype(pa.int16())),
    }
    for dtype in ("float16", "float32", "float64", "Float32", "Float64"):
        nullable_columns[dtype] = pd.Series(floats).astype(dtype)
    for dtype in ("str", "string", "object"):
        nullable_columns[dtype] = pd.Series(words, dtype=dtype)
    for unit in ("s", "ms", "us", "ns"):
        nullable_columns[f"datetime_{unit}"] = times.as_unit(unit)
        nullable_columns[f"timedelta_{unit}"] = (times - times[0]).as_unit(unit)
    for frequency in "YQMDh":
        nullable_columns[f"period_{frequency}"] = times.to_period(frequency)
    for dtype in INTEGER_TYPES:
        nullable_columns[f"nullable_{dtype}"] = pd.array(draw_integers(rng, dtype))
    frame = pd.DataFrame({n: pd.Series(c).mask(is_null) for n, c in nullable_columns.items()})
    integer_columns = {dtype: draw_integers(rng, dtype) for dtype in INTEGER_TYPES}
    return frame.assign(**integer_columns, bool=floats > 0, null=None, key=range(ROW_COUNT))


@pytest.mark.parametrize(
    ("seed", "index"),
    [
        (0, pd.RangeIndex(500, 500 - 2 * ROW_COUNT, -2, name="id")),
        (1, pd.RangeIndex(7, 7 + ROW_COUNT)),
        (2, pd.date_range("2024-02-28", periods=ROW_COUNT, name="day")),
        (3, pd.MultiIndex.from_product([["a", "b"], range(ROW_COUNT // 2)], names=["k", None])),
    ],
    ids=["named_range", "range", "dates", "multi_index"],
)
def test_pandas_types_and_index_round_trip(seed, index):
    rng = np.random.default_rng(seed)
    frame = build_pandas_frame(rng).set_axis(index)
    frame.to_parquet("data.parquet", row_group_size=rng.integers(5, 2 * ROW_COUNT))
    for path in iter_output_paths("data.parquet"):
        actual = pd.read_parquet(path).drop(columns="prediction", errors="ignore")
        expected = pd.read_parquet("data.parquet").iloc[actual["key"]]
        pd.testing.assert_frame_equal(actual, expected, check_exact=True, check_freq=False)


def build_polars_frame(rng):
    codes = pl.Series(rng.integers(len(WORDS), size=ROW_COUNT))
    words, counts = pl.Series(WORDS)[codes], pl.Series(rng.integers(10**13, size=ROW_COUNT))
    columns = [pl.Series(draw_integers(rng, dtype)) for dtype in INTEGER_TYPES]
    columns += [(codes / 7).cast(dtype) for dtype in (pl.Float16, pl.Float32, pl.Float64)]
    columns += [codes.cast(dtype) for dtype in (pl.Boolean, pl.Date, pl.Decimal(20, 10))]
    columns += [words.cast(dtype) for dtype in (pl.Binary, pl.Categorical, pl.Enum(WORDS))]
    for unit in ("ms", "us", "ns"):
        dtypes = pl.Datetime(unit), pl.Datetime(unit, "Asia/Tokyo"), pl.Duration(unit)
        columns += [counts.cast(dtype) for dtype in dtypes]
    word_lists = pl.Series([WORDS[:code] for code in codes], dtype=pl.List(pl.String))
    columns += [
        words,
        word_lists,
        word_lists.cast(pl.List(pl.Categorical)),
        counts.cast(pl.Time),
        pl.Series([None] * ROW_COUNT),
        pl.Series([[word, word] for word in words], dtype=pl.Array(pl.String, 2)),
        pl.DataFrame({"page_views": codes, "word": words}).to_struct(),
        pl.Series([{word: 1} for word in words], dtype=pl.Map(pl.String, pl.Int64)),
        codes.ext.to(pl.Extension("test.code", pl.Int64)),
    ]
    frame = pl.DataFrame({f"c{index}": column for index, column in enumerate(columns)})
    row_indices = pl.Series([None if rng.random() < 0.2 else i for i in range(ROW_COUNT)])
    return frame.select(pl.all().gather(row_indices)).with_row_index("key")


@pytest.mark.parametrize("seed", SEEDS)
def test_polars_types_round_trip(seed):
    rng = np.random.default_rng(seed)
    frame = build_polars_frame(rng)
    frame.write_parquet("data.parquet", row_group_size=int(rng.integers(5, 2 * ROW_COUNT)))
    for path in iter_output_paths("data.parquet"):
        actual = pl.read_parquet(path).drop("prediction", strict=False)
        assert_frame_equal(actual, pl.read_parquet("data.parquet")[actual["key"]], check_exact=True)


@pytest.mark.parametrize("dtype", [pl.Int128, pl.UInt128], ids=str)
def test_polars_128_bit_integers_are_rejected(dtype):
    pl.DataFrame({"x": pl.Series([1], dtype=dtype)}).write_parquet("data.parquet")
    assert "more than 64 bits" in run_cli("sample", "data.parquet", exit_code=1).stderr


@pytest.mark.parametrize("seed", SEEDS)
def test_duckdb_types_round_trip(seed):
    """`test_all_types` has a row of the minimums of every type, of the maximums, and of nulls."""
    picks = np.random.default_rng(seed).integers(3, size=ROW_COUNT).tolist()
    with duckdb.connect() as connection:
        connection.sql(
            f"""COPY (
                SELECT * EXCLUDE (empty_struct, pick)
                FROM (SELECT unnest({picks}) AS pick, unnest(range({ROW_COUNT})) AS key)
                JOIN (SELECT row_number() OVER () - 1 AS pick, * FROM test_all_types()) USING (pick)
            ) TO 'data.parquet'"""
        )
        # Arrow rejects a null ARRAY as DuckDB writes it, and a second copy makes that a LIST.
        connection.sql("COPY (FROM 'data.parquet') TO 'lists.parquet'")
        # Arrow lacks these three types, so their values are copied as the nearest one.
        expected = connection.sql(
            """SELECT * REPLACE (
                time_tz::TIME AS time_tz,
                epoch_ms(interval) AS interval,
                ST_AsWKB(geometry) AS geometry
            ) FROM 'lists.parquet'"""
        )
        for path in iter_output_paths("lists.parquet"):
            actual = connection.sql(
                f"SELECT COLUMNS(lambda name: name != 'prediction') FROM '{path}'"
            )
            assert (actual.columns, actual.types) == (expected.columns, expected.types)
            actual_rows, expected_rows = (
                set(rows.select("COLUMNS(*)::VARCHAR").fetchall()) for rows in (actual, expected)
            )
            assert len(actual_rows) > ROW_COUNT / 3
            assert actual_rows <= expected_rows


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("0::DECIMAL(20, 10)", "0.0000000000"),
        ("40100000000::DOUBLE", "40100000000"),
        ("0.1::FLOAT", "0.1"),
        ("'0f8fad5b-d9cb-469f-a165-70867728950e'::UUID", "0f8fad5b-d9cb-469f-a165-70867728950e"),
        ("'infinity'::DATE", "infinity"),
        ("'-infinity'::TIMESTAMPTZ", "-infinity"),
        ("'infinity'::TIMESTAMP_NS", "infinity"),
        ("'99999-01-02'::DATE", "99999-01-02"),
        ("'9999-12-31 23:59:59'::TIMESTAMP", "9999-12-31 23:59:59"),
        ("'24:00:00'::TIME", "24:00:00"),
        ("INTERVAL '1 month 2 days 6 hours'", "32.25"),
    ],
)
def test_duckdb_value_has_its_csv_spelling(expression, expected):
    with duckdb.connect() as connection:
        connection.sql(f"COPY (SELECT unnest([{expression}, NULL]) AS x) TO 'data.parquet'")
    assert read_cells("data.parquet") == [["x"], [expected], [""]]


@pytest.mark.parametrize("seed", SEEDS)
def test_model_of_parquet_predicts_csv_of_the_same_frame_alike(seed):
    rng = np.random.default_rng(seed)
    frame = build_pandas_frame(rng).drop(columns=["interval", "bytes", "list", "dict", "float16"])
    frame = frame.assign(y=rng.normal(size=ROW_COUNT))
    frame.to_parquet("data.parquet")
    frame.to_csv("data.csv", index=False)
    outputs = set()
    for training_path in ("data.parquet", "data.csv"):
        run_cli("train", training_path, "-t", "y", "--independent", "-o", "m")
        for path in ("data.parquet", "data.csv"):
            outputs.add((training_path, run_cli("predict", path, "-m", "m", "--no-input").stdout))
    assert len(outputs) == 2


def test_int96_timestamp_after_2262_is_preserved():
    table = pa.table({"x": [datetime.datetime(9999, 12, 31)]})
    pq.write_table(table, "data.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_cells(Path("data.parquet")) == [["x"], ["9999-12-31 00:00:00"]]
