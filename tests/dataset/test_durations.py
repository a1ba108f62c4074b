"""Test the columns that hold durations."""

import numpy as np
import pytest
from helpers import infer_column, read_dataset, read_features, write_table


@pytest.mark.parametrize(
    ("cells", "expected_minutes"),
    [
        (["2h 50m", "19h", "5m", "1d2h", "-1h30m"], [170, 1140, 5, 1560, -90]),
        (["1 hr 30 mins", "2 Hours, 1 Minute", "3m 30s"], [90, 121, 3.5]),
        (["45 min", "2 h", "1.5 days", "90 sec"], [45, 120, 2160, 1.5]),
        ([*(f"1h {n}m" for n in range(300)), "2h"], [*range(60, 360), 120]),
        (["PT2H50M", "P1DT30S", "-PT1M"], [170, 1440.5, -1]),
        (["26:58:00", "2:03:30", "1 day, 0:01:00"], [1618, 123.5, 1441]),
    ],
)
def test_duration_is_a_number_of_days(cells, expected_minutes):
    column, features = infer_column(cells)
    assert column.unit_name == "day"
    np.testing.assert_allclose(features[0] * 1440, expected_minutes)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["5 m", "7 m"], ("number", "m")),
        (["19h", "3h"], ("number", "h")),
        ([*map(str, range(30)), "2 h", "3 min"], ("number", "")),
        (["1d", "1m", "3m"], ("category", None)),
        (["08:30:00", "23:59:59"], ("date", None)),
    ],
)
def test_other_cells_keep_their_type(cells, expected):
    column, _ = infer_column(cells)
    assert (column.type, getattr(column, "unit_name", None)) == expected


def test_new_cells_are_durations_without_other_evidence():
    schema = read_dataset(write_table(x=["2h 50m", "3h"], y=[1, 2]), task="regression").schema
    actual = read_features(write_table(x=["12h", "36m", "06:00:00"]), schema)
    assert actual.tolist() == [[0.5, 0.025, 0.25]]
