"""Checks of new rows for extreme values, repeats, broken relations, size and age."""

import json
import os
import time
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from helpers import PENGUINS, run_cli, write_frame

import bagging_cli
from bagging_cli.bundle.manifest import Manifest
from bagging_cli.errors import OptionError
from bagging_cli.records import to_builtins

YEAR_HOURS = 365 * 24


def make_hourly_frame(row_count, start="2023-01-01", seed=0):
    """Return hourly rows with a seasonal `temperature`, and a `dew_point` that never exceeds it."""
    rng, hours = np.random.default_rng(seed), np.arange(row_count)
    cycles = 13 * np.cos(2 * np.pi * hours / YEAR_HOURS) + 5 * np.cos(2 * np.pi * hours / 24)
    temperature = 13 - cycles + rng.normal(0, 2, row_count)
    columns = {
        "temperature": temperature,
        "dew_point": temperature - rng.exponential(3, row_count),
        "pressure": rng.normal(1016, 7, row_count),
        "rain": (rng.random(row_count) < 0.1) * rng.lognormal(0, 1.5, row_count),
        "y": temperature + rng.normal(size=row_count),
    }
    timestamps = pd.date_range(start, periods=row_count, freq="h")
    return pd.DataFrame(columns).round(2).assign(when=timestamps)


def find_failures(model, frame, **options):
    """Return the `(kind, column)` pairs of the findings in `frame` that fail the check."""
    report = bagging_cli.check(frame, model=model, **options)
    return {(item.kind, item.column) for item in report.findings if item.kind in report.failing}


@pytest.fixture(scope="module")
def model():
    return bagging_cli.train(make_hourly_frame(YEAR_HOURS), "y", bags=1)


@pytest.fixture
def day():
    return make_hourly_frame(24, "2024-01-01", seed=1)


def set_cells(frame, name, value, row_count):
    return frame.assign(**{name: frame[name].mask(frame.index < row_count, value)})


# Maps the name of a breakage to its function and the expected finding.
BREAKAGES = {
    "sentinel": (lambda day: set_cells(day, "pressure", -999, 1), ("drift", "pressure")),
    "negative_amount": (lambda day: set_cells(day, "rain", -1, 3), ("drift", "rain")),
    "offset_unit": (
        lambda day: day.assign(temperature=1.8 * day.temperature + 40),
        ("drift", "temperature"),
    ),
    "reset_dates": (lambda day: day.assign(when=pd.Timestamp(0)), ("drift", "when")),
    "some_reset_dates": (lambda day: set_cells(day, "when", pd.Timestamp(0), 3), ("drift", "when")),
    "doubled": (lambda day: pd.concat([day, day]), ("duplicate", None)),
    "overlap": (lambda day: pd.concat([day, day[-8:]]), ("duplicate", None)),
    "swap": (
        lambda day: day.assign(temperature=day.dew_point, dew_point=day.temperature),
        ("relation", "temperature"),
    ),
}


@pytest.mark.parametrize("name", BREAKAGES)
def test_broken_day_fails(model, day, name):
    break_frame, expected = BREAKAGES[name]
    assert find_failures(model, break_frame(day)) == {expected}


@pytest.mark.parametrize("name", ["sentinel", "reset_dates", "doubled"])
def test_bundle_with_format_2_profiles_detects_breakage(model, day, name):
    manifest = model._model.manifest
    profiles = [replace(profile, expected_range=None) for profile in manifest.profiles]
    manifest = replace(manifest, profiles=profiles, joint_profile=None)
    old_model = bagging_cli.Model(replace(model._model, manifest=manifest))
    break_frame, expected = BREAKAGES[name]
    assert find_failures(old_model, break_frame(day)) == {expected}
    assert not find_failures(old_model, day)


def test_healthy_days_pass_after_partial_year():
    frame = make_hourly_frame(150 * 24)
    spring_model = bagging_cli.train(frame[: 120 * 24], "y", bags=1)
    assert frame.temperature[-24:].median() > frame.temperature[: 120 * 24].quantile(0.95)
    for start in range(120 * 24, len(frame), 24):
        assert not find_failures(spring_model, frame[start : start + 24])


def test_record_in_heavy_tail_passes(model, day):
    record = 2 * make_hourly_frame(YEAR_HOURS).rain.max()
    assert not find_failures(model, set_cells(day, "rain", record, 2))


def test_misaligned_column_breaks_linear_relation(rng):
    a, b = rng.normal(size=(2, 1200))
    frame = pd.DataFrame({"a": a, "b": b, "total": a + b, "y": rng.random(1200)}).round(3)
    sum_model, batch = bagging_cli.train(frame[:1000], "y", bags=1), frame[1000:]
    misaligned_batch = batch.assign(b=np.roll(batch.b, 1))
    assert not find_failures(sum_model, batch)
    assert find_failures(sum_model, misaligned_batch) == {("relation", "a")}
    assert not find_failures(sum_model, misaligned_batch, drop="b")


def test_chance_repeats_pass_in_batch_larger_than_training(rng):
    frame = pd.DataFrame(rng.integers(12, size=(5300, 4)), columns=["a", "b", "c", "y"])
    assert not find_failures(bagging_cli.train(frame[:300], "y", bags=1), frame[300:])


def test_rows_that_differ_only_in_unseen_levels_are_not_repeats(rng):
    names = [f"shop {index}" for index in range(600)]
    frame = pd.DataFrame({"shop": names, "open": rng.integers(2, size=600), "y": rng.random(600)})
    shop_model = bagging_cli.train(frame[:300], "y", bags=1, categorical="shop")
    assert not find_failures(shop_model, frame[300:])
    assert find_failures(shop_model, pd.concat([frame[300:]] * 2)) == {("duplicate", None)}


def test_repeats_are_found_in_hash_sample(model, monkeypatch):
    monkeypatch.setattr("bagging_cli.checks.repeats.MAX_DISTINCT_COUNT", 50)
    month = make_hourly_frame(720, "2024-01-01", seed=1)
    paths = [write_frame(month, "first.csv"), write_frame(month, "second.csv")]
    assert find_failures(model, paths) == {("duplicate", None)}


@pytest.mark.parametrize(("row_count", "exit_code"), [(20, 0), (19, 3), (0, 3)])
def test_min_rows_fails_with_any_fail_on(penguin_model, row_count, exit_code):
    path = write_frame(pd.read_csv(PENGUINS).sample(row_count, random_state=0))
    options = "-m", penguin_model, "--min-rows", 20, "--fail-on", "schema"
    result = run_cli("check", path, *options, exit_code=exit_code)
    assert (f"has {row_count} rows; --min-rows is 20" in result.text) == bool(exit_code)


@pytest.mark.parametrize("max_age", ["2d", "48h", timedelta(days=2)])
def test_max_age_applies_to_latest_row(model, max_age):
    now = pd.Timestamp.now().floor("h")
    fresh_day, stale_day = (make_hourly_frame(24, now - pd.Timedelta(days=age)) for age in (2, 5))
    assert ("stale", "when") not in find_failures(model, fresh_day, max_age=max_age)
    assert ("stale", "when") in find_failures(model, stale_day, max_age=max_age)


@pytest.mark.parametrize(
    "to_numbers",
    [
        lambda times: times.as_unit("s").astype(int),
        lambda times: times.as_unit("ms").astype(int),
        lambda times: times.strftime("%Y%m%d").astype(int),
        lambda times: times.strftime("%Y%m%d%H").astype(int),
    ],
    ids=["seconds", "milliseconds", "compact_date", "compact_hour"],
)
def test_max_age_applies_to_numeric_timestamps(rng, to_numbers):
    times = pd.date_range(end=pd.Timestamp.now("UTC"), periods=200, freq="7h")
    frame = pd.DataFrame({"when": to_numbers(times), "x": rng.random(200), "y": rng.random(200)})
    clock_model = bagging_cli.train(frame[:150], "y", bags=1, time="when")
    assert not find_failures(clock_model, frame[180:], max_age="2d")
    assert find_failures(clock_model, frame[160:180], max_age="2d") == {("stale", "when")}


def test_max_age_applies_to_file_if_model_has_no_date(penguin_model):
    path = write_frame(pd.read_csv(PENGUINS))
    arguments = "check", path, "-m", penguin_model, "--max-age", "2d"
    run_cli(*arguments)
    os.utime(path, (0, time.time() - 3 * 86_400))
    assert "file is 3d old; --max-age allows 2d" in run_cli(*arguments, exit_code=3).text
    with pytest.raises(OptionError, match="needs a file"):
        bagging_cli.check(pd.read_csv(path), model=bagging_cli.load(penguin_model), max_age="2d")


@pytest.mark.parametrize("option", ["--max-age=2", "--max-age=0d", "--max-age=-1d", "--min-rows=0"])
def test_invalid_limit_is_usage_error(penguin_model, option):
    assert "must be" in run_cli("check", PENGUINS, "-m", penguin_model, option, exit_code=2).stderr


def test_limit_requires_model():
    result = run_cli("check", PENGUINS, "-t", "species", "--min-rows", 5, exit_code=2)
    assert "--min-rows cannot be used with --target" in result.stderr


@pytest.mark.parametrize("changes", [{"columns": ["absent", "rain"]}, {"weights": [1.0]}])
def test_invalid_relation_is_rejected_on_load(model, changes):
    record = json.loads(json.dumps(to_builtins(model._model.manifest)))
    record["joint"]["relations"][0] |= changes
    with pytest.raises(ValueError, match="joint is invalid"):
        Manifest.from_record(record)


def test_max_age_applies_to_files_of_directory(penguin_model):
    os.mkdir("days")
    path = write_frame(pd.read_csv(PENGUINS), "days/1.csv")
    arguments = "check", "days", "-m", penguin_model, "--max-age", "2d"
    os.utime("days", (0, 0))
    run_cli(*arguments)
    os.utime("days")
    os.utime(path, (0, 0))
    run_cli(*arguments, exit_code=3)


def test_max_age_ignores_date_of_birth(rng):
    dates = pd.Timestamp("1950") + pd.to_timedelta(rng.integers(18_000, size=500), "D")
    frame = pd.DataFrame({"c1": dates, "y": rng.random(500)})
    path = write_frame(frame[400:])
    assert not find_failures(bagging_cli.train(frame[:400], "y"), path, max_age="2d")


def test_infinities_fail_in_heavy_tailed_column(rng):
    frame = pd.DataFrame({"price": rng.lognormal(3, 0.8, 3040), "y": rng.random(3040)})
    batch = frame[3000:].copy()
    batch.iloc[::8, 0] = np.inf
    assert find_failures(bagging_cli.train(frame[:3000], "y", bags=1), batch) == {
        ("drift", "price")
    }


def test_chance_repeats_pass_on_day_with_more_rows(rng):
    def make_orders(day_indices):
        frame = pd.DataFrame(rng.integers(0, [3, 3, 5, 2], (len(day_indices), 4))).add_prefix("c")
        dates = pd.Timestamp("2025") + pd.to_timedelta(day_indices, "D")
        return frame.assign(date=dates, y=rng.random(len(frame)))

    order_model = bagging_cli.train(make_orders(np.arange(100).repeat(40)), "y", bags=1)
    assert not find_failures(order_model, make_orders(np.full(120, 100)))
