"""Checks of new data against a model's schema and training distribution."""

import numpy as np
import pandas as pd
import pytest
from helpers import NEW_PENGUINS, NEW_WEATHER, PENGUINS, run_cli, write_frame, write_table
from json_reports import get_flagged_columns

from bagging_cli.bundle.model import load_manifest
from bagging_cli.checks.findings import NEW_DATA_FAILING_KINDS
from bagging_cli.io.formats import Input
from bagging_cli.options.check import NewDataOptions
from bagging_cli.workflows.check import check_new_table

SWAPPED_NAMES = {"bill_length_mm": "bill_depth_mm", "bill_depth_mm": "bill_length_mm"}
ROW_ORDERS = {"ascending": 1, "descending": -1}


def find_failures(model_path, frame, *dropped_columns):
    """Return the `(kind, column)` pairs of the findings in `frame` that fail by default."""
    manifest = load_manifest(str(model_path))
    report = check_new_table(
        Input(frame=frame), manifest, dropped_columns, NEW_DATA_FAILING_KINDS, NewDataOptions()
    )
    return {
        (finding.kind, finding.column)
        for finding in report.findings
        if finding.kind in NEW_DATA_FAILING_KINDS
    }


@pytest.fixture(scope="module")
def seasonal_frame():
    """Return 600 days of hourly rows with an annual cycle in `warmth`."""
    rng = np.random.default_rng(0)
    timestamps = pd.date_range("2021-01-01", periods=14_400, freq="h")
    daily_temperatures = 12 - 10 * np.cos(np.arange(600) / 58) + rng.normal(size=600) * 3
    frame = pd.DataFrame(
        {"when": timestamps, "month": timestamps.month, "weekday": timestamps.day_name()}
    )
    frame["warmth"] = (daily_temperatures.repeat(24) + rng.normal(size=len(frame))).round(1)
    frame["alert"] = (rng.random(len(frame)) < 0.1) * 1
    return frame.assign(y=frame["warmth"] + rng.normal(size=len(frame)))


@pytest.fixture(scope="module", params=ROW_ORDERS)
def seasonal_model(request, seasonal_frame, tmp_path_factory):
    """Return the path of a model trained on the first 12,000 rows of `seasonal_frame`."""
    directory = tmp_path_factory.mktemp("seasonal")
    path = write_frame(
        seasonal_frame[:12_000][:: ROW_ORDERS[request.param]], directory / "data.csv"
    )
    run_cli("train", path, "-t", "y", "-k", 1, "-o", directory / "m")
    return directory / "m"


def test_data_from_training_distribution_has_no_findings(penguin_model, weather_model):
    assert not get_flagged_columns(NEW_PENGUINS, "-m", penguin_model)
    assert not get_flagged_columns(NEW_WEATHER, "-m", weather_model)


def test_extra_column_is_not_reported(penguin_model):
    csv_text = pd.read_csv(PENGUINS).assign(extra=1).to_csv(index=False)
    assert not get_flagged_columns("-m", penguin_model, stdin=csv_text)


@pytest.mark.parametrize(
    ("corrupt_frame", "exit_code", "expected"),
    [
        (lambda frame: frame.drop(columns="sex"), 3, {("schema", "sex")}),
        (lambda frame: frame.assign(body_mass_g="heavy"), 3, {("schema", "body_mass_g")}),
        (lambda frame: frame.assign(island=3), 3, {("schema", "island")}),
        (lambda frame: frame.assign(body_mass_g=None), 3, {("missing", "body_mass_g")}),
        (
            lambda frame: frame.assign(body_mass_g=frame["body_mass_g"] / 1000),
            3,
            {("drift", "body_mass_g"), ("range", "body_mass_g")},
        ),
        (
            lambda frame: frame.rename(columns=SWAPPED_NAMES),
            3,
            {(finding_type, name) for finding_type in ("drift", "range") for name in SWAPPED_NAMES},
        ),
        (lambda frame: frame.assign(island="Torgersen"), 3, {("drift", "island")}),
        (
            lambda frame: frame.assign(island=["Atlantis", *frame["island"][1:]]),
            0,
            {("unseen", "island")},
        ),
        (
            lambda frame: frame.assign(body_mass_g=[99_999, *frame["body_mass_g"][1:]]),
            0,
            {("range", "body_mass_g")},
        ),
    ],
    ids=[
        "absent_column",
        "text_in_number",
        "number_in_category",
        "empty_column",
        "changed_unit",
        "swapped_columns",
        "constant_level",
        "unseen_level",
        "out_of_range_value",
    ],
)
def test_corrupted_column_is_reported(penguin_model, corrupt_frame, exit_code, expected):
    csv_text = corrupt_frame(pd.read_csv(PENGUINS).sample(40, random_state=0)).to_csv(index=False)
    assert get_flagged_columns("-m", penguin_model, stdin=csv_text, exit_code=exit_code) == expected


def test_later_dates_and_monotonic_values_are_not_drift(rng):
    dates, counter_values = (
        pd.date_range("2020-01-01", periods=400).astype(str),
        np.arange(400) * 1.5,
    )
    training_path = write_table(day=dates[:200], meter=counter_values[:200], y=rng.random(200))
    run_cli("train", training_path, "-t", "y", "-o", "m")
    assert not get_flagged_columns(
        write_table(day=dates[200:], meter=counter_values[200:]), "-m", "m"
    )


def test_seasonal_variation_is_not_drift(seasonal_model, seasonal_frame):
    daily_batches = [
        seasonal_frame[start_index : start_index + 24] for start_index in range(12_000, 14_400, 24)
    ]
    assert sum(bool(find_failures(seasonal_model, batch)) for batch in daily_batches) <= 2
    assert not find_failures(seasonal_model, seasonal_frame[12_000:12_500])


@pytest.mark.parametrize(
    ("column", "corrupt_values", "finding_type"),
    [
        ("warmth", lambda column_values: column_values * 100, "drift"),
        ("warmth", lambda column_values: column_values / 1000, "drift"),
        ("warmth", lambda _: 12.5, "drift"),
        ("warmth", lambda _: np.nan, "missing"),
        ("alert", lambda _: 0, "drift"),
        ("month", lambda _: 0, "drift"),
        ("weekday", lambda _: "Monday", "drift"),
    ],
)
def test_corrupted_seasonal_column_fails_unless_dropped(
    seasonal_model, seasonal_frame, column, corrupt_values, finding_type
):
    batch = seasonal_frame[12_000:12_500]
    batch = batch.assign(**{column: corrupt_values(batch[column])})
    assert find_failures(seasonal_model, batch) == {(finding_type, column)}
    assert not find_failures(seasonal_model, batch, column)


@pytest.mark.parametrize("row_order", ROW_ORDERS)
@pytest.mark.parametrize("start_value", [0, 1.7e9])
@pytest.mark.parametrize(
    ("scale", "expected"), [(1, set()), (1000, {("drift", "n")}), (0.001, {("drift", "n")})]
)
def test_monotonic_counter_drifts_only_when_unit_changes(
    rng, row_order, start_value, scale, expected
):
    frame = pd.DataFrame({"n": start_value + 60 * np.arange(1500), "y": rng.random(1500)})
    run_cli("train", write_frame(frame[:1000][:: ROW_ORDERS[row_order]]), "-t", "y", "-o", "m")
    assert find_failures("m", frame[1000:] * scale) == expected


def test_sort_key_is_not_treated_as_monotonic_counter(rng):
    frame = pd.DataFrame({"amount": np.sort(rng.normal(5, 2, 1000)), "y": rng.random(1000)})
    run_cli("train", write_frame(frame), "-t", "y", "-o", "m")
    assert find_failures("m", frame.sample(200, random_state=0) + 5) == {("drift", "amount")}


@pytest.fixture
def sparse_batch(rng):
    """Train the bundle `m` on two sparse columns, and return the first 500 training rows.

    Each column differs from its mode in 5% of the rows.
    """
    is_refunded = rng.random(4000) < 0.05
    frame = pd.DataFrame(
        {"flag": np.where(is_refunded, "yes", "no"), "refund": is_refunded * rng.random(4000)}
    )
    run_cli("train", write_frame(frame.assign(y=rng.random(4000))), "-t", "y", "-o", "m")
    return frame[:500]


def test_sparse_column_drifts_when_constant(sparse_batch):
    failures = find_failures("m", sparse_batch.assign(flag="no", refund=0))
    assert failures == {("drift", "flag"), ("drift", "refund")}


@pytest.mark.parametrize("missing_marker", ["", "NULL", "n/a"])
def test_new_missing_values_are_reported_for_any_marker(sparse_batch, missing_marker):
    flags = sparse_batch["flag"].mask(sparse_batch.index < 85, missing_marker)
    assert find_failures("m", sparse_batch.assign(flag=flags)) == {("missing", "flag")}


def test_training_file_with_unlabeled_rows_passes_check(rng):
    is_unlabeled = rng.random(1000) < 0.35
    x, z, y = rng.random((3, 1000))
    path = write_table(
        x=np.where(is_unlabeled, "s", x), z=z + is_unlabeled * 0.9, y=np.where(is_unlabeled, "s", y)
    )
    run_cli("train", path, "-t", "y", "--na", "s", "-o", "m")
    run_cli("check", path, "-m", "m")
    findings = get_flagged_columns(write_table(x=["s"] * 200, z=z[:200]), "-m", "m", exit_code=3)
    assert findings == {("missing", "x")}


def test_drop_excludes_columns_and_quiet_prints_only_failures(penguin_model):
    path = write_frame(pd.read_csv(PENGUINS).assign(year=1).drop(columns="sex"))
    assert "FAILED" in run_cli("check", path, "-m", penguin_model, "-q", exit_code=3).text
    command_result = run_cli("check", path, "-m", penguin_model, "-q", "--drop", "YEAR,sex")
    assert (command_result.text, command_result.stderr) == ("", "")
    assert (
        "Closest"
        in run_cli("check", path, "-m", penguin_model, "--drop", "yaer", exit_code=1).stderr
    )


@pytest.mark.parametrize(("offset", "exit_code"), [(1000, 3), (0, 0)])
def test_one_negative_value_fails_only_if_the_training_range_is_far_from_zero(
    rng, offset, exit_code
):
    x = offset + rng.uniform(0, 40, 512)
    run_cli("train", write_table(x=x[:500], y=rng.random(500)), "-t", "y", "-o", "m.joblib")
    path = write_table("new.csv", x=[-1, *x[501:]])
    result = run_cli("check", path, "-m", "m.joblib", "--json", exit_code=exit_code)
    assert ("far outside the training range" in str(result.json)) == bool(exit_code)
