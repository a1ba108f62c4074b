"""Row numbers are recognized by their values, and are not used as features."""

import numpy as np
import pytest
from synthetic_data import make_noise_frame

import bagging_cli


def get_column_type(frame, column_name, **options):
    columns = bagging_cli.train(frame, "y", bags=1, **options).describe()["columns"]
    return next(column["type"] for column in columns if column["name"] == column_name)


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize(
    "make_numbers",
    [
        pytest.param(lambda rng: np.arange(1, 601), id="running"),
        pytest.param(lambda rng: np.arange(6000, 0, -10), id="descending"),
        pytest.param(lambda rng: rng.integers(1, 6, 600).cumsum(), id="gaps"),
    ],
)
def test_row_number_of_table_sorted_by_class_is_ignored(rng, make_numbers, is_shuffled):
    frame = make_noise_frame(rng, 600).sort_values("y").assign(c1=make_numbers(rng))
    frame = frame.sample(frac=1, random_state=0) if is_shuffled else frame
    assert get_column_type(frame, "c1") == "ignored"
    assert get_column_type(frame, "c1", features=["a", "c1"]) == "number"


def test_restarting_row_number_is_ignored(rng):
    frame = make_noise_frame(rng, 600).assign(y=np.repeat(["a", "b"], [450, 150]))
    assert get_column_type(frame.assign(c1=[*range(450), *range(150)]), "c1") == "ignored"


@pytest.mark.parametrize(
    "make_values",
    [
        pytest.param(lambda rng: np.arange(600) % 24, id="hour-of-day"),
        pytest.param(lambda rng: rng.integers(5000, size=600), id="dense-measurement"),
        pytest.param(lambda rng: np.sort(rng.integers(5000, size=600)), id="sorted-measurement"),
        pytest.param(lambda rng: rng.integers(10**7, size=600), id="sparse-measurement"),
    ],
)
def test_integer_measurement_is_a_feature(rng, make_values):
    frame = make_noise_frame(rng, 600).assign(c1=make_values(rng))
    assert get_column_type(frame, "c1") == "number"


def test_row_number_that_predicts_a_trend_is_a_feature_unless_named_as_id(rng):
    frame = make_noise_frame(rng, 600).assign(c1=range(600))
    frame["y"] = frame["c1"] / 30 + rng.normal(size=600)
    assert get_column_type(frame, "c1") == "number"
    report = bagging_cli.train(frame.rename(columns={"c1": "id"}), "y").describe()
    assert report["columns"][-1]["type"] == "ignored"
    assert report["split"] == {"by": "time", "column": "id"}
