"""Test the table types and column dtypes that the Python API accepts."""

import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import WEATHER, run_cli, write_frame

import bagging_cli

ROW_INDICES = np.arange(40)
COLUMNS_BY_TYPE = {
    "number": [
        pd.to_timedelta(ROW_INDICES * 7, "h"),
        pd.array(pa.array(ROW_INDICES * 3600, pa.duration("s")), pd.ArrowDtype(pa.duration("s"))),
        [Decimal(i) / 8 for i in range(40)],
        ROW_INDICES.astype("f2"),
        pd.array(ROW_INDICES / 4, "Float32"),
        ROW_INDICES.astype("u8"),
        pd.arrays.SparseArray(ROW_INDICES * 1.5),
        np.where(ROW_INDICES == 39, np.inf, ROW_INDICES),
    ],
    "date": [
        *(pd.period_range("2001", periods=40, freq=frequency) for frequency in "DMQ"),
        pd.date_range("2020", periods=40, freq="1234567891ns"),
        [datetime.date(2020, 1, 1) + datetime.timedelta(i) for i in range(40)],
        [datetime.time(i // 2, i) for i in range(40)],
    ],
    "category": [
        pd.Categorical(ROW_INDICES // 4),
        pd.cut(ROW_INDICES, 4),
        pd.array(ROW_INDICES > 19, "boolean"),
        np.where(ROW_INDICES > 19, b"a", b"b"),
    ],
}


@pytest.fixture
def weather_frame():
    return pd.read_csv(WEATHER, keep_default_na=False, na_values=["", "NA"])


@pytest.mark.parametrize(
    ("expected_type", "column_values"),
    [
        (name, column_values)
        for name, columns in COLUMNS_BY_TYPE.items()
        for column_values in columns
    ],
)
def test_dtype_determines_column_type(expected_type, column_values):
    frame = pd.DataFrame({"x": column_values, "y": ROW_INDICES > 19})
    model = bagging_cli.train(frame, "y", independent=True)
    assert model.describe()["columns"][0]["type"] == expected_type
    assert model.predict(frame.iloc[[2, 37]]).tolist() == [False, True]


def test_mixed_dtype_frame_predicts_same_as_csv(rng):
    row_count = 200
    frame = pd.DataFrame(
        {
            "single": rng.random(row_count).astype("f4"),
            "nullable": pd.array(rng.choice([1, 2, None], row_count), "Int64"),
            "flag": rng.random(row_count) < 0.5,
            "level": pd.Categorical(rng.choice(["a", "b", None], row_count)),
            "timestamp": pd.date_range("2020", periods=row_count, freq="31h", tz="Asia/Tokyo"),
            "price": [f"${amount},000.5" for amount in rng.integers(1, 99, row_count)],
            7: rng.random(row_count),
            "y": rng.random(row_count),
        }
    )
    path = write_frame(frame)
    run_cli("train", path, "-t", "y", "-o", "m")
    expected = list(map(float, run_cli("predict", path, "-m", "m").get_column("prediction")))
    assert bagging_cli.train(frame, "y").predict(frame).tolist() == expected
    assert bagging_cli.load(Path("m")).predict(frame).tolist() == expected


@pytest.mark.parametrize("source_type", ["pandas", "csv", "parquet", "polars", "arrow"])
def test_predictions_do_not_depend_on_source_type(weather_frame, source_type):
    weather_frame.to_parquet("data.parquet")
    input_source = {
        "pandas": weather_frame,
        "csv": WEATHER,
        "parquet": ["data.parquet"],
        "polars": pl.from_pandas(weather_frame),
        "arrow": pa.table(weather_frame),
    }[source_type]
    expected = bagging_cli.train(weather_frame, "temp").predict(weather_frame).tolist()
    assert bagging_cli.train(input_source, "temp").predict(input_source).tolist() == expected


def test_array_columns_are_matched_by_position(weather_frame):
    numeric_frame = weather_frame.select_dtypes("number")
    model = bagging_cli.train(numeric_frame, "temp")
    X = numeric_frame.drop(columns="temp").to_numpy()
    assert model.predict(X).equals(model.predict(numeric_frame))
    with pytest.raises(bagging_cli.BaggingError, match="the array has 2 columns"):
        model.predict(np.ones((3, 2)))
