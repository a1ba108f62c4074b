"""Test the parsing of the target column and the inference of the task."""

import numpy as np
import pytest
from helpers import read_dataset, run_cli, write_file, write_table

from bagging_cli.errors import BaggingError

FLOAT_VALUES = [i + 0.5 for i in range(40)]


def read_with_target(cells, **options):
    """Return the dataset of a table whose target column holds `cells`."""
    return read_dataset(write_table(x=range(len(cells)), y=cells), **options)


@pytest.mark.parametrize(
    ("cells", "expected_classes"),
    [
        (["1", "1.0", "0", "1"], ["0", "1"]),
        (["01", "1"] * 2, ["01", "1"]),
        (["1.1", "1.10"] * 2, ["1.1", "1.10"]),
        (["0.5", "2.5"] * 2, ["0.5", "2.5"]),
        (["None", "a", "NA", "?", "", "NULL", "a"], ["a", "None"]),
        (["0", "1", "2", "3+"] * 2, ["0", "1", "2", "3+"]),
        (list(range(20)) * 2, list(map(str, range(20)))),
        (list(range(21)) * 2, []),
        ([1, 2, 3, 4, 5], []),
        ([0.5, 1, 2] * 3, []),
    ],
)
def test_task_is_inferred_from_target_values(cells, expected_classes):
    assert read_with_target(cells).schema.target.classes == expected_classes


def test_task_option_overrides_inference_without_warning(caplog):
    assert read_with_target([1, 2, 3] * 3, task="regression").schema.target.mean == 2
    assert (
        len(read_with_target(FLOAT_VALUES * 2, task="classification").schema.target.classes) == 40
    )
    assert not caplog.text


def test_integer_classes_warn_about_task_option(caplog):
    read_with_target([1, 2, 3] * 3)
    assert "`task='regression'`" in caplog.text


def test_negative_zero_belongs_to_class_zero():
    target = read_dataset(
        write_file("x,y\n" + "1,-0.0\n2,0.0\n3,1.0\n4,-0\n5,0.0\n" * 3)
    ).schema.target
    assert (target.classes, target.class_counts) == (["0.0", "1.0"], [12, 3])


def test_unlabeled_rows_are_dropped_and_counted_by_marker(caplog):
    assert len(read_with_target(["a", "b", "a", "NA", "NA", ""])) == 3
    assert '2 "NA", 1 blank' in caplog.text


def test_na_option_replaces_default_markers_for_classes():
    dataset = read_with_target(["NA", "EU", "NA", "x"], read_options={"na": ("x",)})
    assert dataset.schema.target.classes == ["EU", "NA"]


@pytest.mark.parametrize("marker", ["\\N", "<NA>"])
def test_database_null_marker_is_not_class(marker):
    assert read_with_target(["no", "yes", marker] * 3).schema.target.classes == ["no", "yes"]


@pytest.mark.parametrize("invalid_cells", [["inf", "-"], ["inf", "-inf"]])
def test_non_finite_targets_are_dropped(invalid_cells):
    dataset = read_with_target([*FLOAT_VALUES, *invalid_cells])
    assert len(dataset) == len(FLOAT_VALUES)
    assert dataset.schema.target.mean == 20


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*FLOAT_VALUES, "oops"], r'line 42 has "oops".*`na='),
        ([*FLOAT_VALUES[:8], "oops"], r'line 10 has "oops".*`na='),
        (["a"] * 3, "only one class"),
        (["a", "b", "c"], "as many classes as rows"),
        ([f"c{i // 2}" for i in range(20_002)], "limit is 10,000"),
        (["", "NA"], "no row"),
        ([*FLOAT_VALUES, 1e200], "limit of 1e"),
        ([*(f"{value} kg" for value in FLOAT_VALUES[:30]), "3 lb"], "all in one unit"),
    ],
)
def test_invalid_target_is_rejected(cells, message):
    with pytest.raises(BaggingError, match=message):
        read_with_target(cells)


def test_target_with_single_unit_is_numeric():
    assert (
        read_with_target([f"{value} kg" for value in FLOAT_VALUES]).targets.tolist() == FLOAT_VALUES
    )


def test_comma_separated_target_requires_task_or_decimal_option():
    cells = ["1", "1,2", "1,3", "2", "3"] * 4
    with pytest.raises(BaggingError, match=r'line 3 has "1,2" in "y", which may be a list'):
        read_with_target(cells)
    assert len(read_with_target(cells, task="classification").schema.target.classes) == 5
    assert read_with_target(cells, read_options={"decimal": ","}).targets[1] == 1.2


@pytest.mark.parametrize("target_values", [FLOAT_VALUES, [0, 1] * 20], ids=["floats", "binary"])
@pytest.mark.parametrize("has_mean_row", [False, True])
def test_unlabeled_total_row_is_rejected(target_values, has_mean_row):
    summary_values = (
        [sum(target_values), np.mean(target_values)] if has_mean_row else [sum(target_values)]
    )
    with pytest.raises(BaggingError, match='line 42 has the sum of all the "y" values'):
        read_with_target(target_values + summary_values)


def test_geometric_series_is_not_detected_as_total_row():
    assert len(read_with_target([1, *2 ** np.arange(30)])) == 31


def test_subtotal_rows_are_excluded_from_training_but_predicted():
    lines = ["region;units;y"]
    for region, unit_counts in (("North", range(1, 9)), ("South", range(20, 28))):
        lines += [f"{region};{unit_count};{unit_count},25" for unit_count in unit_counts]
        lines.append(f"{region} Total;{sum(unit_counts)};{sum(unit_counts) + 2},00")
    path = write_file("\n".join([*lines, "Grand Total;224;228,00"]))
    assert "3 rows of totals" in run_cli("train", path, "-t", "y", "-o", "m").stderr
    assert run_cli("inspect", "m", "--json").json["rows"] == 16
    assert run_cli("predict", path, "-m", "m").text.count("\n") == 20


def test_row_of_rounded_means_is_excluded_from_training():
    lines = [f"{name},{1000 + 7 * i * i},{30 + i / 3:.2f}" for i, name in enumerate("abcdefgh")]
    path = write_file("\n".join(["name,x,y", *lines, "Average,1123,31.2"]))
    assert run_cli("train", path, "-t", "y", "-o", "m", "--json").json["rows"] == 8


@pytest.mark.parametrize(
    ("value_counts", "expected_task"),
    [
        ([900, 90, 8, 1, 1], "regression"),
        ([950, 48, 2], "regression"),
        ([700, 40, 80, 90, 50, 25, 10, 5], "regression"),  # zero-inflated
        ([400, 360, 170, 50, 20], "regression"),
        ([800, 140, 60], "classification"),  # no tail
        ([700, 60, 60, 60, 60, 60], "classification"),
        ([700, 150, 10, 130, 10], "classification"),  # two peaks
        ([100, 600, 280, 20], "classification"),
        ([990, 10], "classification"),
    ],
    ids=str,
)
def test_mostly_zero_counts_are_regression_target(value_counts, expected_task):
    cells = np.repeat(range(len(value_counts)), value_counts).tolist()
    assert read_with_target(cells).schema.target.task == expected_task


@pytest.mark.parametrize("command", [["train", "-o", "m"], ["sample"]], ids=["train", "sample"])
def test_frequent_marker_among_classes_requires_na_option(command):
    path = write_table(x=[0.5, 1.5, 2.5] * 20, y=["EU", "NA", "APAC"] * 20)
    assert '"NA" in 20 of 60 rows' in run_cli(*command, path, "-t", "y", exit_code=1).stderr


@pytest.mark.parametrize(
    ("cells", "na", "expected_classes"),
    [
        (["EU", "NA", "APAC"], ("",), ["APAC", "EU", "NA"]),
        (["EU", "NA", "APAC"], ("NA",), ["APAC", "EU"]),
        (["EU", "\\N", "APAC"], (), ["APAC", "EU"]),
        (["Yes", "NA", "No"], (), ["No", "Yes"]),
        (["1", "NA", "2"], (), ["1", "2"]),
        (["EU", "APAC"] * 6 + ["NA"], (), ["APAC", "EU"]),
    ],
)
def test_unambiguous_marker_is_accepted(cells, na, expected_classes):
    dataset = read_with_target(cells * 20, read_options={"na": na})
    assert dataset.schema.target.classes == expected_classes
