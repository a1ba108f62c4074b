"""Encode new rows with the schema of a training table."""

import numpy as np
import pytest
from helpers import read_dataset, read_features, to_csv, write_file, write_table
from numpy import nan
from numpy.testing import assert_array_equal

from bagging_cli.dataset import transform
from bagging_cli.errors import BaggingError

# Feature indices in the `schema` fixture.
LEVEL_INDEX, MONTH_INDEX, NUMBER_INDEX = 0, 2, 5


@pytest.fixture
def schema():
    path = write_table(c=["Red", "ab", "AB", ""], d=["25/12/2020"] * 4, x=[0.5] * 4, y="pqpq")
    return read_dataset(path).schema


def test_ambiguous_cells_use_training_formats(schema):
    feature_values = read_features(
        write_file('c,d,x\nRED,01/02/2020,"1,234"\nAb,,\nNA,,\n'), schema
    )
    assert_array_equal(feature_values[LEVEL_INDEX], [3, np.nan, 0])
    assert_array_equal(feature_values[MONTH_INDEX], [2, nan, nan])
    assert_array_equal(feature_values[NUMBER_INDEX], [1234, nan, nan])


def test_formats_inferred_from_new_rows_override_training_formats(schema):
    feature_values = read_features(
        write_file("X;D;C\n1,234;01/02/2020;\n0,5;01/31/2020;\n"), schema
    )
    assert feature_values[[MONTH_INDEX, NUMBER_INDEX], 0].tolist() == [1, 1.234]


def test_ambiguous_comma_in_semicolon_file_is_rejected(schema):
    with pytest.raises(BaggingError, match="`decimal`"):
        read_features(write_file("x;d;c\n1,234;;\n"), schema)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("last_row", [["", "", "0,5"], ["", "12/31/2020", "1"]])
def test_format_conflict_after_inference_rows_is_rejected(schema, monkeypatch, last_row):
    monkeypatch.setattr(transform, "MAX_HEAD_ROW_COUNT", 3)
    with pytest.raises(BaggingError, match=r"line 12 has .* disagrees"):
        read_features(
            write_file(to_csv(["cdx", *[["", "01/02/2020", "1"]] * 10, last_row])), schema
        )


def test_numeric_column_with_mostly_text_is_rejected(schema):
    with pytest.raises(BaggingError, match=r'"low" in "x".*most cells are not numbers'):
        read_features(write_file("c,d,x\n,,low\n,,high\n,,1\n"), schema)


def test_na_option_extends_training_markers():
    path = write_table(x=[-999, *range(29)], y=np.arange(30) + 0.5)
    schema = read_dataset(path, read_options={"na": ("-999",)}).schema
    assert np.isnan(read_features(write_file("x\n-999\n-1\n"), schema, na=("-1",))).all()
