"""Test the parsing of numeric columns: formats, separators, units and missing values."""

import numpy as np
import pytest
from helpers import (
    infer_column,
    read_csv_rows,
    read_dataset,
    read_features,
    to_csv,
    write_file,
    write_table,
)
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

from bagging_cli.dataset import raw_columns
from bagging_cli.errors import BaggingError

FLOAT_VALUES = [i + 0.5 for i in range(40)]


def infer_schema(cells):
    """Return the schema of a table whose only feature column, "x", holds `cells`."""
    return read_dataset(write_table(x=cells, y=FLOAT_VALUES[: len(cells)])).schema


def infer_unit_schema(unit):
    return infer_schema([f"{i}{unit}" for i in range(30)])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "1.234", "-2,25"], [1.5, 1234, -2.25]),
        (["1,234.5", "1,234", "1,23,456"], [1234.5, 1234, 123456]),
        (["1 234,5", "1'000", "2\u00a0000"], [1234.5, 1000, 2000]),
        (["1e3", "-.30", "+2.", "1E-2"], [1000, -0.3, 2, 0.01]),
        (["45%", "7.5 %", "\u22123"], [45, 7.5, -3]),
        (["$1,200.50 ", "-$3", "(4.00)", "5 $", "US$ 6"], [1200.5, -3, -4, 5, 6]),
        (["2.5-", "\uff12\uff0e\uff15"], [-2.5, 2.5]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1", "", " ", "NA", "n/a", "null", "?", "-", "***", "#DIV/0!"], [1] + [nan] * 9),
    ],
)
def test_number_formats_are_parsed(cells, expected):
    column, feature_values = infer_column(cells)
    assert column.type == "number"
    assert_array_equal(feature_values[0], expected)


def test_accounting_dash_is_zero():
    _, feature_values = infer_column([" $1,200.50 ", " $-   ", "-  $", "$(3.00)"])
    assert feature_values.tolist() == [[1200.5, 0, 0, -3]]


@pytest.mark.parametrize(
    ("csv_text", "expected"),
    [
        ("a,b,y\n" + '"1,234",0.5,p\n"1,234",0.5,q\n' * 2, 1234),
        ("a,b,y\n" + '"1,234","0,5",p\n"1,234","0,5",q\n' * 2, 1.234),
        ("a;b;y\n" + "1.234;0,5;p\n1.234;0,5;q\n" * 2, 1234),
    ],
)
def test_ambiguous_separator_is_resolved_by_other_column(csv_text, expected):
    assert read_dataset(write_file(csv_text)).feature_values[0, 0] == expected


@pytest.mark.parametrize(
    "csv_text",
    [
        "a,codes,y\n" + '1.125,"1,2",p\n1.125,"1,2",q\n' * 2,
        "x;y\n1.234;a\n2.345;a\n7;b\n",
        "x,y\n1.250,a\n8.400,b\n950,a\n",
    ],
)
def test_ambiguous_point_is_rejected(csv_text):
    with pytest.raises(BaggingError, match="`decimal`"):
        read_dataset(write_file(csv_text))


def test_ambiguous_comma_is_rejected():
    with pytest.raises(BaggingError, match=r'line 2 has "1,234" in "x".*`decimal`'):
        infer_column(["1,234", "2,345"])


def test_decimal_option_resolves_ambiguous_separator():
    options = {"decimal": ","}
    _, feature_values = infer_column(["1,234", "2,345"], read_options=options)
    assert feature_values[0, 0] == 1.234
    dataset = read_dataset(write_file("x,y\n1.250,a\n8.400,b\n950,a\n"), read_options=options)
    assert dataset.feature_values.tolist() == [[1250, 8400, 950]]


def test_conflicting_decimal_separators_are_rejected():
    with pytest.raises(BaggingError, match=r'line 4 has "3,5".*disagrees'):
        infer_column(["1.5", "2.5", "3,5"])


def test_point_is_ambiguous_in_new_rows_when_trained_on_integer_thousands():
    schema = infer_schema(np.arange(30) * 300)
    with pytest.raises(BaggingError, match="`decimal`"):
        read_features(write_file("x\n8.400\n"), schema)
    assert read_features(write_file("x\n8.400\n950.5\n"), schema).tolist() == [[8.4, 950.5]]


@pytest.mark.usefixtures("small_blocks")
def test_decimal_separator_is_inferred_from_all_rows(monkeypatch):
    monkeypatch.setattr(raw_columns, "HEAD_CELL_COUNT", 1)
    rows = read_csv_rows(write_table(a=["1.000"] * 80, b=["1"] * 79 + ["0,5"], y="pq" * 40))
    assert read_dataset(write_file(to_csv(rows, delimiter=";"))).feature_values[0, 0] == 1000


def test_rare_unparsed_cell_is_missing_with_warning(caplog):
    column, feature_values = infer_column([*FLOAT_VALUES, "oops"])
    assert (column.type, column.missing_count, feature_values[0, 0]) == ("number", 1, 0.5)
    assert 'line 42 has "oops" in "x"' in caplog.text


def test_unparsed_cell_is_rejected_in_strict_mode():
    with pytest.raises(BaggingError, match="oops"):
        infer_column([*FLOAT_VALUES, "oops"], read_options={"strict": True})


def test_na_option_adds_missing_markers():
    options = {"na": ("-999", "gone")}
    _, feature_values = infer_column(["1", "-999.0", "gone"], read_options=options)
    assert_array_equal(feature_values, [[1, nan, nan]])


@pytest.mark.parametrize("unit", ["", " kg"])
def test_infinities_become_finite_extremes(unit):
    column, (feature_values,) = infer_column([f"1{unit}", f"3{unit}", "inf", "-Infinity", ""])
    assert column.missing_count == 1
    assert feature_values[:4].argsort().tolist() == [3, 0, 1, 2]
    assert np.isfinite(feature_values[:4]).all()


@pytest.mark.parametrize(
    ("cells", "expected", "unit"),
    [
        (["10.4 kg", "11KG", "9 kg."], [10.4, 11, 9], "kg"),
        (["$56.7M", "$900K", "$1.2B", "-$5", "$-"], [56.7e6, 9e5, 1.2e9, -5, 0], "$"),
        (["12.3K", "950", "2M"], [12_300, 950, 2e6], ""),
        (["7.8万円", "9500円", "1億円"], [78_000, 9500, 1e8], "円"),
        (["25m2", "30.5 m²"], [25, 30.5], "m2"),
        (["5m", "2.5m"], [5, 2.5], "m"),
        (["£5m", "£2bn"], [5e6, 2e9], "£"),
        (["1 year", "3 years"], [1, 3], "year"),
        (["-3,5 °C", "12 °C"], [-3.5, 12], "°c"),
        (["USD 26.98", "(USD 4.00)"], [26.98, -4], "USD"),
        (["1 days 12:00:00", "2 days", "-1 days +18:00:00"], [1.5, 2, -0.25], "day"),
        (["£5.00 CR", "£2.50 DR"], [5, -2.5], "£"),
        (["10,4,,", "11,8,"], [10.4, 11.8], ""),
    ],
)
def test_single_unit_and_scale_suffixes_are_parsed(cells, expected, unit):
    column, feature_values = infer_column(cells, has_decimal_point=True)
    assert (column.type, column.unit_name) == ("number", unit)
    assert_allclose(feature_values[0], expected)


@pytest.mark.parametrize(
    ("training_unit", "csv_text"), [(" kg", "x\n5kg\n6\n"), ("", "x\n$5\n$6\n")]
)
def test_new_rows_may_omit_unit_or_add_currency(training_unit, csv_text):
    schema = infer_unit_schema(training_unit)
    assert read_features(write_file(csv_text), schema).tolist() == [[5, 6]]


@pytest.mark.parametrize(
    ("training_unit", "data_lines"),
    [(" kg", "5 kg\n5 lb"), (" kg", "5\n$5"), ("", "$5\n5¢"), ("", "5\n5 kg")],
)
def test_new_rows_with_different_unit_are_rejected(training_unit, data_lines):
    schema = infer_unit_schema(training_unit)
    with pytest.raises(BaggingError, match=r"line 3 has .* units are not converted automatically"):
        read_features(write_file(f"x\n{data_lines}\n"), schema)


@pytest.mark.parametrize(
    ("training_cells", "data_lines", "expected"),
    [
        ([0.1, 0.9], "50%\n0.5", [0.5, 0.5]),
        (["10%", "90%"], "50\n0.5", [50, 0.5]),
        ([0.1, 80], "45%", [45]),
    ],
)
def test_percentages_in_new_rows_use_training_scale(training_cells, data_lines, expected):
    schema = infer_schema(training_cells * 2)
    assert read_features(write_file(f"x\n{data_lines}\n"), schema).tolist() == [expected]


@pytest.mark.parametrize(
    ("training_cells", "data_lines", "message"),
    [
        (["10%", "90%"], "0.9\n0.1", "a column of percentages"),
        (["10%", "90%"], "0.45\n1.05", "a column of percentages"),
        (["10%", "90%"], "45%\n0.45", "a column of percentages"),
        ([0.1, 1.05], "45%", "either 2 or"),
    ],
)
def test_ambiguous_percentage_scale_in_new_rows_is_rejected(training_cells, data_lines, message):
    schema = infer_schema(training_cells * 2)
    with pytest.raises(BaggingError, match=message):
        read_features(write_file(f"x\n{data_lines}\n"), schema)


def test_mixed_percentages_and_fractions_are_rejected():
    with pytest.raises(BaggingError, match=r'line 3 has "0.45" in "x", a column of percentages'):
        infer_column(["45%", "0.45", "0", "12%"])
