"""Test the parsing of date and time columns."""

from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
from helpers import infer_column, read_dataset, read_features, write_table
from numpy.testing import assert_array_equal

from bagging_cli.errors import BaggingError

START_TIME = datetime(2019, 12, 25, 0, 30, tzinfo=UTC)
TIMESTAMPS = [START_TIME + timedelta(hours=197 * i) for i in range(30)]
TARGETS = [i + 0.5 for i in range(30)]


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S.000",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d-%b-%Y %H:%M",
        "%A, %B %d, %Y %H:%M",
        "%a, %d %b %Y %H:%M:%S GMT",
    ],
)
def test_date_features_do_not_depend_on_format(date_format):
    column, feature_values = infer_column(
        [timestamp.strftime(date_format) for timestamp in TIMESTAMPS]
    )
    assert column.type == "date"
    assert feature_values.T.tolist() == [
        [timestamp.timestamp(), timestamp.month, timestamp.weekday(), timestamp.hour + 0.5]
        for timestamp in TIMESTAMPS
    ]


@pytest.mark.parametrize(
    ("cells", "epoch_seconds"),
    [
        (["2020-01-01 05:30+05:30", "2019-12-31T20:30:00-0330", "2020-01-01"], 1577836800),
        (["2024/03/10 1:00:00 PM GMT+1", "2024-03-10T12:00:00Z"], 1710072000),
    ],
)
def test_utc_offsets_are_applied(cells, epoch_seconds):
    _, feature_values = infer_column(cells)
    assert feature_values[0].tolist() == [epoch_seconds] * len(cells)


@pytest.mark.parametrize(
    ("training_offset", "prediction_offset"), [("+09:00", ""), ("", "+09:00"), ("-03:30", "")]
)
def test_local_time_is_preserved_when_one_file_lacks_offset(
    training_offset, prediction_offset, caplog
):
    timestamps = pd.date_range("2024-02-01", periods=30, freq="5h").strftime("%Y-%m-%dT%H:%M:%S")
    dataset = read_dataset(write_table(x=timestamps + training_offset, y=TARGETS))
    assert_array_equal(
        read_features(write_table(x=timestamps + prediction_offset), dataset.schema),
        dataset.feature_values,
    )
    assert 'in "x". Training had' in caplog.text


def test_time_of_day_becomes_seconds_since_midnight():
    _, feature_values = infer_column(["18.00.00", "6:30 pm", "00:00:05"])
    assert feature_values.tolist() == [[64800, 66600, 5]]


def test_nonexistent_date_is_missing():
    column, _ = infer_column(["2021-02-28"] * 20 + ["2021-02-29"])
    assert column.missing_count == 1


def test_now_and_today_are_missing():
    cells = [*(f"2020|{day}" for day in range(1, 40)), "now", "today"]
    dataset = read_dataset(
        write_table(day=cells, y=range(41)), read_options={"date_format": "%Y|%j"}
    )
    assert dataset.schema.columns[0].missing_count == 2


def test_version_numbers_are_not_dates():
    column, _ = infer_column(["1.2.10", "1.3.11"])
    assert column.type == "category"


def test_dates_mixed_with_text_report_unparsed_cell():
    column, _ = infer_column([f"2021-03-{day:02}" for day in range(1, 21)] + ["TBD"] * 5)
    assert '"TBD" among dates' in column.reason


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2020", "01/02/2020"], r'"01/02/2020".*`date_format`'),
        ([f"21-03-{day:02}" for day in range(1, 21)], r"year may come first.*`date_format`"),
    ],
)
def test_ambiguous_field_order_is_rejected(cells, message):
    with pytest.raises(BaggingError, match=message):
        infer_column(cells)


@pytest.mark.parametrize(
    ("cell", "date_format"),
    [("01/02/2020", "%d/%m/%Y"), ("20200201", "%Y%m%d"), ("20/02/01", "%y/%m/%d")],
)
def test_date_format_option_resolves_field_order(cell, date_format):
    _, feature_values = infer_column([cell] * 2, read_options={"date_format": date_format})
    months = feature_values[1]
    assert months[0] == 2


@pytest.mark.parametrize("first_year", [1946, 1962, 1995, 2011])
def test_two_digit_years_form_contiguous_range(first_year):
    dates = pd.date_range(f"{first_year}-01-25", periods=30, freq="371D")
    expected = read_dataset(write_table(x=dates.strftime("%d/%m/%Y"), y=TARGETS))
    actual = read_dataset(write_table(x=dates.strftime("%d/%m/%y"), y=TARGETS))
    assert_array_equal(actual.feature_values, expected.feature_values)
    new_path = write_table(x=dates.strftime("%d/%m/%y"))
    assert_array_equal(read_features(new_path, expected.schema), expected.feature_values)
