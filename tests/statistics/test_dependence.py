"""Groups and blocks: their detection, and the intervals that they give."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

from bagging_cli import BaggingError, bootstrap
from bagging_cli.statistics import reading

ROW_COUNT = 3000


def find_designs(columns, statistic="mean(x)", **options):
    report = bootstrap(columns, statistic, bags=99, **options)
    return [(design.unit, design.column) for design in report.resampling]


def draw_series(rng, row_count=ROW_COUNT, coefficient=0.8):
    return signal.lfilter([1], [1, -coefficient], rng.normal(size=row_count))


def draw_groups(rng, group_ids, effect_size=1):
    effects = effect_size * rng.normal(size=group_ids.max() + 1)
    return effects[group_ids] + rng.normal(size=len(group_ids))


def format_dates(offsets, unit="h"):
    return (pd.Timestamp("2024-01-01") + pd.to_timedelta(offsets, unit)).astype(str)


@pytest.mark.parametrize("is_text", [False, True])
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize(("group_count", "effect_size"), [(40, 1), (100, 0.3), (1000, 1)])
def test_entities_are_detected_without_their_name(
    rng, group_count, effect_size, is_sorted, is_text
):
    ids = rng.integers(0, group_count, ROW_COUNT)
    ids = np.sort(ids) if is_sorted else ids
    columns = {
        "x": draw_groups(rng, ids, effect_size),
        "c": [f"u{i}" for i in ids] if is_text else ids,
    }
    assert find_designs(columns) == [("group", "c")]
    assert find_designs(columns, independent=True) == [("row", None)]


def test_entities_are_detected_in_counted_column_of_wide_table(rng):
    ids = np.arange(300) % 60
    columns = {f"f{i}": rng.integers(0, 50, 300) for i in range(40)}
    columns |= {"x": draw_groups(rng, ids), "c": ids}
    assert find_designs(columns, ["mean(x)", "count(c)"]) == [("group", "c")]


def test_category_is_only_a_caveat(rng):
    ids = rng.integers(0, 12, ROW_COUNT)
    columns = {"x": draw_groups(rng, ids), "user_id": [f"u{i}" for i in ids]}
    report = bootstrap(columns, "mean(x)", bags=99)
    assert (report.resampling[0].unit, report.possible_group) == ("row", "user_id")


@pytest.mark.parametrize(
    "sort_keys",
    [
        [],
        ["x"],
        ["count"],
        ["status"],
        ["arm"],
        ["arm", "x"],
        ["region"],
        ["region", "count"],
        ["age"],
        ["size"],
    ],
    ids=str,
)
@pytest.mark.parametrize("by", [None, "arm"])
def test_sorted_independent_rows_have_no_structure(rng, sort_keys, by):
    arm, region, age = (rng.integers(0, count, ROW_COUNT) for count in (2, 8, 50))
    size = rng.normal(size=ROW_COUNT)
    x = arm + rng.normal(size=8)[region] + np.sqrt(age) + size + rng.normal(size=ROW_COUNT)
    frame = pd.DataFrame({"x": x, "arm": arm, "region": region, "age": age, "size": size})
    frame["count"], frame["status"] = rng.poisson(x.clip(0)), rng.choice([*"abc"], ROW_COUNT)
    frame["day"] = format_dates(rng.integers(0, 60, ROW_COUNT), "D")
    frame["user_id"] = rng.integers(0, 500, ROW_COUNT)
    frame = frame.sort_values(sort_keys, kind="stable").assign(row=range(ROW_COUNT))
    statistics = ["mean(x)", "median(count)", 'mean(status == "b")']
    assert find_designs(frame, statistics, by=by) == [("row", None)]


def test_serial_correlation_is_detected_in_row_order_counter_and_date(rng):
    frame = pd.DataFrame({"x": draw_series(rng)})
    assert find_designs(frame) == [("block", None)]
    assert find_designs(frame, "mean(x > 2)") == [("block", None)]
    assert find_designs(frame.assign(c=range(ROW_COUNT))) == [("block", "c")]
    shuffled_frame = frame.assign(c=format_dates(range(ROW_COUNT))).sample(frac=1, random_state=0)
    assert find_designs(shuffled_frame) == [("block", "c")]


def test_independent_day_effects_are_detected(rng):
    days = rng.integers(0, 28, ROW_COUNT)
    columns = {"x": draw_groups(rng, days), "c": format_dates(days, "D")}
    assert find_designs(columns) == [("block", "c")]


def test_structure_of_large_table_is_detected_on_sample(rng, monkeypatch):
    frame = pd.DataFrame({"c": rng.integers(0, 200, ROW_COUNT), "t": range(ROW_COUNT)})
    frame["x"] = draw_groups(rng, frame["c"], 2) + draw_series(rng)
    expected = bootstrap(frame, "mean(x)", bags=99)
    monkeypatch.setattr(reading, "SAMPLE_RUN_LENGTH", 32)
    assert [design.unit for design in expected.resampling] == ["group", "block"]
    assert bootstrap(frame, "mean(x)", bags=99) == expected


def test_groups_that_span_segments_are_paired(rng):
    before = 10 * rng.normal(size=400)
    after = before + 1 + rng.normal(size=400)
    columns = {"x": np.append(before, after), "c": [*range(400)] * 2, "t": [0] * 400 + [1] * 400}
    first, second = bootstrap(columns, "mean(x)", by="t", baseline=0, group="c").statistics
    assert first.standard_error == pytest.approx(before.std() / 20, rel=0.04)
    assert second.difference.standard_error == pytest.approx((after - before).std() / 20, rel=0.04)


def test_blocks_give_long_run_standard_error(rng):
    x = 1000 + draw_series(rng, 100_000)
    columns = {"x": x, "t": np.arange(len(x))}
    mean, total, count = bootstrap(columns, ["mean(x)", "sum(x)", "count()"], time="t").statistics
    assert mean.standard_error == pytest.approx(5 / len(x) ** 0.5, rel=0.12)
    assert total.standard_error == pytest.approx(mean.standard_error * len(x))
    assert count.low is None


def test_trend_is_reported(rng, caplog):
    columns = {"x": rng.normal(size=500).cumsum(), "t": format_dates(range(500))}
    assert find_designs(columns) == [("block", "t")]
    assert "as with a trend" in caplog.text


def test_few_groups_have_no_interval(rng):
    columns = {"x": rng.normal(size=500), "c": np.arange(500) % 5}
    assert "too few groups (5)" in bootstrap(columns, "mean(x)", group="c").statistics[0].message


def test_strata_must_contain_whole_groups():
    columns = {"x": np.arange(100), "c": np.arange(100) // 4, "s": np.arange(100) % 2}
    with pytest.raises(BaggingError, match="constant within each group"):
        bootstrap(columns, "mean(x)", group="c", stratify="s")


@pytest.mark.parametrize("structure", ["groups", "series"])
def test_coverage_is_nominal(rng, structure):
    """Single rows would cover about 50%. Of 150 intervals at 95%, chance leaves at most 16 out."""
    ids, miss_count = np.arange(400) % 40, 0
    for _ in range(150):
        x = draw_groups(rng, ids) if structure == "groups" else draw_series(rng, 400)
        columns = {"x": x, "c": ids} if structure == "groups" else {"x": x}
        estimate = bootstrap(columns, "mean(x)", bags=499, jobs=1).statistics[0]
        miss_count += not estimate.low <= 0 <= estimate.high
    assert 2 <= miss_count <= 16
