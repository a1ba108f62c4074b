"""Duplicate rows are detected and held out together."""

import numpy as np
import pandas as pd
import pytest
from helpers import write_frame
from json_reports import (
    CHANCE_ACCURACY,
    detect_split_strategy,
    get_evaluation_report,
    get_metric_value,
)
from synthetic_data import make_grouped_frame, make_noise_frame


@pytest.mark.parametrize("derived_column_count", [0, 8])
@pytest.mark.parametrize("noise_rate", [0, 0.2])
def test_chance_duplicates_keep_random_split(rng, derived_column_count, noise_rate):
    x = rng.integers(12, size=3000)
    derived_columns = {f"e{i}": x * (i + 5) % 13 for i in range(derived_column_count)}
    frame = pd.DataFrame({"a": x % 3, "b": x // 3, **derived_columns})
    frame["y"] = (x % 5 < 2) ^ (rng.random(3000) < noise_rate)
    report = get_evaluation_report(write_frame(frame), "-t", "y")
    assert report["split"]["by"] == "random"
    assert get_metric_value(report) == pytest.approx(1 - noise_rate, abs=0.02)


def test_duplicates_are_detected_in_oversampled_minority_class(rng):
    frame = make_noise_frame(rng, 5000).assign(y=np.arange(5000) < 10)
    assert detect_split_strategy(pd.concat([frame, frame[:10], frame[:10]]))["by"] == "copies"


def test_duplicates_are_detected_when_dates_differ(rng):
    unique_rows = make_noise_frame(rng, 600)
    frame = pd.concat([unique_rows.assign(exported=date) for date in ("2024-03-01", "2024-03-08")])
    report = get_evaluation_report(write_frame(frame), "-t", "y")
    assert (report["split"]["by"], get_metric_value(report)) == ("copies", CHANCE_ACCURACY)


@pytest.mark.parametrize("unrelated_column_count", [0, 3])
@pytest.mark.parametrize("group_count", [100, 3000])
def test_near_duplicates_are_held_out_together(rng, group_count, unrelated_column_count):
    frame = make_grouped_frame(rng, group_count, 3).drop(columns="patient_id")
    for i in range(unrelated_column_count):
        frame[f"e{i}"] = rng.normal(size=len(frame))
    report = get_evaluation_report(write_frame(frame.sample(frac=1, random_state=0)), "-t", "y")
    assert report["split"]["by"] == "copies"
    assert get_metric_value(report) == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize("feature_count", [2, 3, 8])
@pytest.mark.parametrize("decimal_count", [1, 6])
def test_nearest_neighbors_are_not_near_duplicates(rng, feature_count, decimal_count):
    X = (rng.normal(size=(2000, 2)) @ rng.normal(size=(2, feature_count))).round(decimal_count)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=np.sin(X).sum(axis=1) + rng.random(2000) / 100)
    assert detect_split_strategy(frame)["by"] == "random"


def test_skewed_draws_from_few_possible_rows_keep_random_split(rng):
    products, regions = rng.zipf(1.6, 2000).clip(max=60), rng.geometric(0.5, 2000).clip(max=8)
    frame = pd.DataFrame({"a": products, "b": regions, "c": products % 7, "d": products * 3.5})
    frame["y"] = rng.normal(size=(61, 9))[products, regions]
    assert detect_split_strategy(frame)["by"] == "random"
