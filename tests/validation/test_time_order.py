"""A time order is detected, and later rows are held out."""

import numpy as np
import pandas as pd
import pytest
from helpers import read_dataset, run_cli, write_frame
from json_reports import (
    detect_split_strategy,
    get_evaluation_report,
    get_metric_value,
    get_training_report,
)
from synthetic_data import make_grouped_frame, make_trend_frame

import bagging_cli

TIME_SPLIT = {"by": "time", "column": "date"}


def test_structure_detection_does_not_change_predictions(rng):
    frame = pd.concat([make_trend_frame(rng, 300)] * 2)
    model = bagging_cli.train(frame, "y", independent=False)
    assert model.describe()["split"]["by"] == "time"
    expected = bagging_cli.train(frame, "y", independent=True).predict(frame)
    assert model.predict(frame).equals(expected)


@pytest.mark.parametrize(
    "reorder_rows",
    [
        pytest.param(lambda frame: frame, id="ascending"),
        pytest.param(lambda frame: frame[::-1], id="descending"),
        pytest.param(lambda frame: frame.sample(frac=1, random_state=0), id="shuffled"),
    ],
)
def test_all_scores_estimate_future_error_with_trend(rng, reorder_rows):
    frame = make_trend_frame(rng)
    path, future_path = (
        write_frame(reorder_rows(frame[:1320])),
        write_frame(frame[1320:], "future.csv"),
    )
    training_report = get_training_report(path)
    assert training_report["split"] == TIME_SPLIT
    future_report = get_evaluation_report(future_path, "-m", "m", "--interval", 0.9)
    assert get_metric_value(future_report, "coverage") >= 0.87

    reports_by_method = {
        "cv": get_evaluation_report(path, "-t", "y"),
        "632+": get_evaluation_report(path, "-t", "y", "--bootstrap", 3),
        "saved_model": get_evaluation_report(path, "-m", "m"),
    }
    actual = {name: get_metric_value(report, "rmse") for name, report in reports_by_method.items()}
    actual["training"] = training_report["oob"]["rmse"]
    future_rmse = get_metric_value(future_report, "rmse")
    assert actual == pytest.approx(dict.fromkeys(actual, future_rmse), rel=0.25)


def test_dropped_date_defines_time_order_and_birth_date_does_not(rng):
    frame = make_trend_frame(rng)
    frame["level"] = frame["y"] - frame["x"]
    assert detect_split_strategy(frame, drop=["date"])["by"] == "time"
    shuffled_frame = frame.sample(frac=1, random_state=0)
    assert detect_split_strategy(shuffled_frame)["by"] == "time"
    assert detect_split_strategy(shuffled_frame.rename(columns={"date": "dob"}))["by"] == "random"
    lifetime_dates = pd.Timestamp("1940") + 15 * (shuffled_frame["date"] - frame["date"][0])
    assert detect_split_strategy(shuffled_frame.assign(date=lifetime_dates))["by"] == "random"


def test_uninformative_date_keeps_random_split(rng):
    frame = make_trend_frame(rng)
    path = write_frame(frame.assign(y=frame["x"] + rng.normal(size=1500)))
    expected = get_evaluation_report(path, "-t", "y", "--independent")
    assert get_evaluation_report(path, "-t", "y") == expected


def test_long_parallel_series_are_split_by_time(rng):
    frame = pd.concat(make_trend_frame(rng, 300).assign(store_id=i) for i in range(12))
    assert detect_split_strategy(frame)["by"] == "time"


def test_monthly_snapshots_are_split_by_group(rng):
    months = np.tile(pd.date_range("2024-01", periods=6, freq="MS"), 300)
    assert detect_split_strategy(make_grouped_frame(rng).assign(month=months))["by"] == "group"


@pytest.mark.parametrize(
    ("store_count", "day_count", "expected"), [(20, 100, "random"), (300, 6, "group")]
)
def test_panel_split_depends_on_series_length(rng, store_count, day_count, expected):
    dates = pd.date_range("2024-01-01", periods=day_count).repeat(store_count)
    store_ids = np.tile(range(store_count), day_count)
    y = 10 * rng.normal(size=store_count)[store_ids] + rng.normal(size=len(dates))
    frame = pd.DataFrame({"date": dates, "store_id": store_ids, "y": y})
    assert detect_split_strategy(frame)["by"] == expected


def test_time_option_accepts_numeric_column(rng):
    path = write_frame(make_trend_frame(rng).assign(date=rng.random(1500)))
    assert get_evaluation_report(path, "-t", "y")["split"]["by"] == "random"
    command_result = run_cli("evaluate", path, "-t", "y", "--time", "date")
    assert 'held out by "date": later rows' in command_result.text


@pytest.mark.parametrize(
    ("options", "exit_code", "message"),
    [
        (["--time", "word"], 1, "dates or numbers"),
        (["--time", "date", "--independent"], 2, "--independent"),
    ],
)
def test_invalid_time_option_is_rejected(rng, options, exit_code, message):
    path = write_frame(make_trend_frame(rng).assign(date=range(1500), word="a"))
    assert message in run_cli("evaluate", path, "-t", "y", *options, exit_code=exit_code).stderr


@pytest.mark.parametrize("date_format", ["%Y%m", "%Y%m%d", "%Y%m%d%H%M%S", "%s", "%s000"])
def test_integer_timestamps_are_detected_under_any_name(rng, date_format):
    frame = make_trend_frame(rng).sample(frac=1, random_state=0)
    frame["c1"] = [int(date.to_pydatetime().strftime(date_format)) for date in frame.pop("date")]
    assert detect_split_strategy(frame) == {"by": "time", "column": "c1"}
    assert detect_split_strategy(frame, drop=["c1"]) == {"by": "time", "column": "c1"}


@pytest.mark.parametrize(
    "make_counter",
    [
        pytest.param(lambda rng: np.arange(1500), id="row-number"),
        pytest.param(lambda rng: np.arange(1500) // 25, id="period"),
        pytest.param(lambda rng: rng.exponential(size=1500).cumsum(), id="elapsed-time"),
    ],
)
def test_counter_is_time_only_if_target_drifts(rng, make_counter):
    frame = make_trend_frame(rng).drop(columns="date").assign(c1=make_counter(rng))
    assert detect_split_strategy(frame) == {"by": "time", "column": "c1"}
    assert (
        detect_split_strategy(frame.assign(y=frame["x"] + rng.normal(size=1500)))["by"] == "random"
    )


def test_table_sorted_by_measurement_keeps_random_split(rng):
    frame = pd.DataFrame({"age": np.sort(rng.gamma(6, 7, 1500).round()), "x": rng.random(1500)})
    frame["y"] = frame["age"] + rng.normal(size=1500)
    assert detect_split_strategy(frame)["by"] == "random"


def test_autocorrelation_is_detected_when_later_rows_are_easier(rng):
    """The later half has a smaller amplitude, which offsets the loss of predicting ahead."""
    noise = pd.Series(rng.normal(size=2000)).ewm(halflife=5).mean()
    dates = pd.date_range("2024", periods=2000, freq="h")
    frame = pd.DataFrame({"date": dates, "x": rng.normal(size=2000)})
    for late_amplitude in (0.3, 0.4, 0.5, 0.6):
        y = noise * np.repeat([1, late_amplitude], 1000)
        assert detect_split_strategy(frame.assign(y=y)) == TIME_SPLIT


def test_latest_time_column_is_selected_across_units(rng):
    day_offsets = rng.integers(300, size=100)
    shipping_dates = pd.Timestamp("2021") + pd.to_timedelta(day_offsets, "D")
    frame = pd.DataFrame(
        {
            "opened_time": (1.3e9 + day_offsets * 86_400) * 1000,
            "paid_time": 1.5e9 + day_offsets * 86_400,
            "shipped_date": shipping_dates.strftime("%Y%m%d"),
            "y": day_offsets,
        }
    )
    assert read_dataset(write_frame(frame)).candidates.time_column.name == "shipped_date"


def test_cycling_month_orders_rows(rng):
    frame = make_trend_frame(rng)
    dates = frame.pop("date").dt
    frame = frame.assign(c1=dates.year, c2=dates.month, c3=dates.day)
    assert detect_split_strategy(frame) == {"by": "time", "column": "c2"}


def test_years_of_panel_sorted_by_entity_are_time(rng):
    years = np.tile(range(1980, 2020), 40)
    frame = pd.DataFrame({"c1": np.arange(40).repeat(40).astype(str), "c2": years})
    frame["y"] = rng.normal(0, 5, 40).repeat(40) + years + rng.normal(size=1600)
    assert detect_split_strategy(frame.assign(c1="s" + frame["c1"])) == {
        "by": "time",
        "column": "c2",
    }


def test_short_panel_with_counter_is_split_by_group(rng):
    frame = pd.DataFrame({"c1": np.arange(150).repeat(10), "c2": np.tile(range(2010, 2020), 150)})
    frame["y"] = rng.normal(0, 5, 150).repeat(10) + frame["c2"] + rng.normal(size=1500)
    assert detect_split_strategy(frame.assign(c1=frame["c1"].map("s{}".format)))["by"] == "group"
