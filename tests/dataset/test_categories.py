"""Test the inference of categorical columns and of identifier columns."""

import numpy as np
import pytest
from helpers import WEATHER, infer_column, read_dataset, run_cli, write_table
from numpy.testing import assert_array_equal

from bagging_cli.dataset import raw_columns
from bagging_cli.dataset.columns import cells as cells_module

FLOAT_VALUES = [i + 0.5 for i in range(40)]
SHUFFLED_INDICES = np.random.default_rng(0).permutation(30)
SPARSE_INTEGERS = np.random.default_rng(0).choice(100_000, 30, replace=False)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["NA", "None", "", "a"], {}, ["", "a", "NA", "None"]),
        (["NA", "None"], {}, ["NA", "None"]),
        ([" é", "e\u0301 ", "TRUE", "true", "true"], {}, ["true", "é"]),
        (["10", "9", "9.0"], {"categorical": ("x",)}, ["9", "10"]),
    ],
)
def test_levels_are_normalized_and_sorted(cells, options, expected, caplog):
    column, _ = infer_column(cells, **options)
    assert column.levels == expected
    assert not caplog.text


def test_similar_levels_remain_distinct_with_warning(caplog):
    column, _ = infer_column(["yes", "Yes", "yes."])
    assert len(column.levels) == 3
    assert '"Yes" and "yes" and "yes."' in caplog.text


@pytest.mark.parametrize(
    "cells",
    [[*FLOAT_VALUES, *["oops"] * 10], ["0", "1", "2"] * 20 + ["3+"]],
    ids=["frequent-text", "few-distinct-numbers"],
)
def test_numbers_mixed_with_text_are_categorical(cells):
    column, _ = infer_column(cells)
    assert column.type == "category"
    assert cells[-1] in column.reason


@pytest.mark.parametrize(
    "cells",
    [
        ["$500", "500¢"],
        ["5 kg", "5 lb"],
        ["5 mW", "5 MW"],
        ["4th", "5th"],
        ["1,3", "1,2,4", "2"],
        ["1,2", "1,3", "2", "3"],
    ],
)
def test_mixed_units_and_lists_are_categorical(cells):
    column, _ = infer_column(cells, has_decimal_point=True)
    assert sorted(column.levels) == sorted(cells)


def test_integers_beyond_float_precision_remain_distinct_levels():
    column, _ = infer_column([10**18 + i % 4 for i in range(30)])
    assert len(column.levels) == 4


@pytest.mark.usefixtures("small_blocks")
def test_column_type_is_inferred_from_all_rows(monkeypatch):
    monkeypatch.setattr(raw_columns, "HEAD_CELL_COUNT", 1)
    column, _ = infer_column(["01", "1"] * 40 + ["x"] * 30)
    assert column.levels == ["01", "1", "x"]


@pytest.mark.usefixtures("small_blocks")
def test_64_bit_string_offsets_produce_same_dataset(monkeypatch):
    expected = read_dataset(WEATHER, "temp", categorical=("visib",))
    monkeypatch.setattr(cells_module, "MAX_STRING_ARRAY_BYTES", 0)
    actual = read_dataset(WEATHER, "temp", categorical=("visib",))
    assert actual.schema == expected.schema
    assert_array_equal(actual.feature_values, expected.feature_values)


def test_boolean_formats_in_one_column_are_merged():
    column, _ = infer_column(["True", "1", "False", "0"])
    assert len(column.levels) == 2


@pytest.mark.parametrize(
    ("training_cells", "new_cells"),
    [
        (["True", "False"], ["1", "0"]),
        (["1", "0"], ["TRUE", "FALSE"]),
        (["yes", "no"], ["1.0", "0.0"]),
    ],
)
def test_boolean_format_may_differ_from_training(training_cells, new_cells):
    run_cli(
        "train", write_table(x=training_cells * 20, y=training_cells * 20), "-t", "y", "-o", "m"
    )
    path = write_table(x=new_cells * 3, y=new_cells * 3)
    report = run_cli("evaluate", path, "-m", "m", "--json", "--strict").json
    assert report["metrics"]["accuracy"]["value"] == 1


@pytest.mark.parametrize(
    ("name", "cells", "is_id_column"),
    [
        ("", range(30), True),
        ("customer_id", range(30), True),
        ("PassengerId", range(30), True),
        ("name", [f"n{i}" for i in range(30)], True),
        ("X", range(1, 41), True),  # R writes row numbers under this name and the next
        ("...1", range(1, 41), True),
        ("Year", [*range(15)] * 2, False),
        ("paid", np.arange(30) ** 2, False),
        ("store_id", [1, 2, 3] * 10, False),
    ],
)
def test_id_column_is_ignored_unless_listed_in_features(name, cells, is_id_column):
    column, _ = infer_column(cells, name)
    assert (column.reason == "an id") == is_id_column
    selected_column, _ = infer_column(cells, name, features=(column.name, "z_filler"))
    assert selected_column.type != "ignored"


@pytest.mark.parametrize(
    ("name", "cells", "expected_type"),
    [
        ("order_id", 10**18 + 37 * np.arange(30), "ignored"),
        ("ids", 5001 + np.arange(30), "ignored"),
        ("NO", SHUFFLED_INDICES, "ignored"),
        ("NO", SPARSE_INTEGERS, "number"),
        ("customer_no", SPARSE_INTEGERS, "ignored"),
    ],
)
def test_id_detection_uses_name_and_values(name, cells, expected_type):
    column, _ = infer_column(cells, name)
    assert column.type == expected_type


@pytest.mark.parametrize("template", ['="{}.5"', "1{}:58"])
def test_unparsed_measurements_are_not_reported_as_ids(template, caplog):
    column, _ = infer_column([template.format(i) for i in range(30, 70)])
    assert column.reason == "numbers with a unit"
    assert "in one unit" in caplog.text
