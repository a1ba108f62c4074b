"""Compare the exported encoding of each column type with `predict`, in all engines."""

import re
import sqlite3
from bisect import bisect
from datetime import UTC, datetime, time, timedelta

import duckdb
import numpy as np
import psycopg
import pyarrow as pa
import pytest
from helpers import write_table
from hypothesis import example, given, settings
from hypothesis import strategies as st

import bagging_cli
from bagging_cli.export.onnx import ordering

SQL_ENGINE_NAMES = ("duckdb", "postgres", "sqlite")
SPECIAL_TEXTS = (
    *["it's", 'a "b"', "back\\slash\\", "x'); DROP TABLE data; --", "/* c */", "{0} %s $1 ? :a"],
    *["two\nlines", "价格", "select", "c0", "t0", "prediction", "probabilities", "bagging_row"],
)


def fit_levels(levels, rng=None, **options):
    """Train a model that predicts a distinct number for each level, ordered unless `rng` is set."""
    ranks = np.arange(len(levels)) if rng is None else rng.permutation(len(levels))
    table = pa.table({"x": list(levels) * 5, "y": np.tile(ranks + 0.5, 5)})
    options = {"categorical": ["x"], "task": "regression", "independent": True, **options}
    return bagging_cli.train(table, "y", bags=2, jobs=1, **options)


def make_rows(values, arrow_type=None):
    """Return a table of `values`. The second column keeps a row from being blank."""
    return pa.table({"x": pa.array(values, arrow_type), "id": range(len(values))})


@pytest.mark.parametrize(
    ("levels", "na"),
    [
        (["Red", "green", "two words", "", "1", "2.0", "2,5", "München", "ΑΘΉΝΑ"], []),
        (["ab", "AB", "NA", "yes"], []),
        (["ab", "AB"], []),
        (["Yes", "No", "unknown"], ["unknown"]),
        (["t", "f"], []),
        (["0", "1"], []),
    ],
    ids=str,
)
def test_variants_of_levels_match_predict(levels, na, rng, assert_parity):
    values = [None, "", "  ", "NA", "na", "null", "unknown", "UNKNOWN", "new", "Ab", "aB", "1.0"]
    values += ["2", "2.5", "TRUE", "false", "t", "0", "Mu\N{COMBINING DIAERESIS}nchen", "a  b"]
    for level in levels:
        values += level, level.upper(), level.lower(), level.title(), f"  {level} "
    assert_parity(fit_levels(levels, rng, na=na), make_rows(values))


@pytest.mark.parametrize(
    "levels",
    [
        [str(10 * i) for i in range(-10, 30)],
        [f"{letter}{digit}" for letter in "BcDeFgHi" for digit in (2, 4, 44, 6, 8)],
        [*map(str, range(2, 40, 2)), *(f"k{i:03}" for i in range(0, 600, 2))],
        [f"{i:02}" + "x" * 1200 for i in range(0, 40, 2)],
    ],
    ids=["numbers", "words", "both", "long"],
)
def test_unseen_level_is_interpolated_in_sort_order(levels, assert_parity):
    model = fit_levels(levels)
    assert model._model.schema.inputs[0].interpolates_unseen
    values = [
        "",
        None,
        "NULL",
        "None",
        "A",
        "zz",
        "é",
        "!",
        "c",
        "-7.25",
        "+15",
        "1e2",
        "1.",
        "1.2.3",
    ]
    for level in levels:
        values += level, f"{level}1", f" {level.swapcase()[:50]}x", f"{level}.5"
    assert_parity(model, make_rows(values))


@settings(max_examples=40)
@given(
    keys=st.lists(st.text("ab.\n\0é\U0010ffff", max_size=3)), text=st.text("ab.c\n\0é", max_size=4)
)
@example(keys=[f"{i:03}" for i in range(300)], text="2561")
def test_rank_patterns_count_smaller_keys(keys, text):
    def is_match(pattern):
        pattern = re.sub(r"\\x\{(\w+)\}", lambda match: rf"\U{match[1]:0>8}", pattern)
        return re.fullmatch(pattern, text)

    patterns = ordering.build_rank_patterns(keys := sorted(keys))
    assert sum(weight for pattern, weight in patterns if is_match(pattern)) == bisect(keys, text)


@pytest.mark.parametrize("levels", [("No", "Yes"), ("f", "t"), ("FALSE", "TRUE")], ids=str)
def test_boolean_column_matches_levels(levels, assert_parity):
    model, table = fit_levels(levels), make_rows([False, True, None])
    assert_parity(model, table, ["duckdb", "postgres"], make_rows([*levels, None]))


def test_numeric_column_matches_levels(rng, assert_parity):
    model = fit_levels(["1", "2", "30", "4.5"], rng)
    assert_parity(model, make_rows([1, 2, 30, 7, None]), SQL_ENGINE_NAMES)
    assert_parity(model, make_rows([1.0, 30.0, 4.5, np.nan, None]), SQL_ENGINE_NAMES)


def test_blank_batch_and_empty_batch(onnx_engine, assert_parity):
    assert_parity(model := fit_levels(["a", "b", ""]), make_rows([" ", ""]))
    result = onnx_engine.run_export(onnx_engine.export_model(model), make_rows([], pa.string()))
    assert result.predictions == []


def test_numeric_markers_and_text_are_missing(assert_parity):
    x = [*range(-20, 20), *[-999] * 10]
    path = write_table(x=x, y=[value if value > -999 else 100 for value in x])
    model = bagging_cli.train(path, "y", task="regression", bags=2, na=["-999"])
    assert_parity(model, make_rows([-999.0, -998.0, None, 0.0]))
    assert_parity(model, make_rows(["", "NA", "-999", "0", "7.5", None]), ["duckdb", "sqlite"])


@pytest.mark.parametrize("engine_name", SQL_ENGINE_NAMES)
@pytest.mark.parametrize(
    ("values", "text"), [([1.5, 2.5], "$1,200"), (["2024-03-01", "2024-05-06"], "3/27/18")]
)
def test_unparsed_text_is_an_error(engine_name, values, text, request):
    model = bagging_cli.train(write_table(x=values * 9, y=["a", "b"] * 9), "y", bags=1)
    engine = request.getfixturevalue(f"{engine_name}_engine")
    with pytest.raises(
        (duckdb.Error, psycopg.Error, sqlite3.Error), match=r"\$1,200|3/27|date_part|extract"
    ):
        engine.run_export(engine.export_model(model), make_rows([text]))


@pytest.mark.parametrize("arrow_type", [pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.date32()])
def test_date_parts(arrow_type, rng, postgres_engine, duckdb_engine, assert_parity):
    def to_table(timestamps):
        timestamps = [timestamp and timestamp.replace(tzinfo=UTC) for timestamp in timestamps]
        array = pa.array(timestamps, pa.timestamp("us", "UTC")).cast(pa.timestamp("us"))
        return make_rows(array.cast(arrow_type))

    for engine in (postgres_engine, duckdb_engine):
        engine.connection.execute("SET TimeZone = 'Asia/Tokyo'")
    offsets = rng.integers(-(3 * 10**9), 5 * 10**9, 400).tolist()
    timestamps = [datetime(1970, 1, 1) + timedelta(seconds=offset) for offset in offsets]
    y = [100 * x.month + 40 * x.weekday() + 5 * x.hour + x.year for x in timestamps]
    table = to_table(timestamps).append_column("y", [y]).drop_columns("id")
    model = bagging_cli.train(table, "y", task="regression", bags=1, independent=True)
    month_starts = [datetime(y, m, 1) for y in (1900, 1969, 2000, 2023, 2024) for m in range(1, 13)]
    timestamps += [None, *month_starts, *(x - timedelta(milliseconds=1) for x in month_starts)]
    assert_parity(model, to_table(timestamps))


def test_time_of_day(assert_parity):
    times = [time(minute // 60, minute % 60) for minute in range(0, 1440, 10)]
    model = bagging_cli.train(pa.table({"x": times[::2], "y": np.arange(72) / 2}), "y", bags=2)
    assert model._model.schema.inputs[0].parts == ["time"]
    assert_parity(model, make_rows([*times, None]))


def test_names_levels_and_labels_stay_text(rng, assert_parity):
    columns = {name: rng.choice(SPECIAL_TEXTS, 100) for name in SPECIAL_TEXTS}
    table = pa.table(columns | {"y": rng.choice(SPECIAL_TEXTS, 100)})
    model = bagging_cli.train(table, "y", bags=2, categorical=SPECIAL_TEXTS, independent=True)
    split_features = {*member.feature_indices for member in model._model.ensemble.members}
    assert len(split_features) == len(SPECIAL_TEXTS)
    assert_parity(model, table)
