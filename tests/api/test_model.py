"""Test the prediction methods of the model that `train` and `load` return."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import PENGUINS, run_cli

import bagging_cli
from bagging_cli import BaggingError


@pytest.mark.parametrize(
    "labels", [[0, 1], [False, True], ["a", "b"], ["0", "1"], [0.5, 1.5]], ids=str
)
def test_predictions_preserve_label_type_and_index(labels):
    frame = pd.DataFrame({"x": [0, 1] * 20, "y": labels * 20}, index=np.arange(40)[::-1] // 2)
    bagging_cli.train(frame, "y").save("m")
    model = bagging_cli.load("m")
    pd.testing.assert_series_equal(model.predict(frame), frame["y"].rename("prediction"))
    probabilities = model.predict_proba(frame)
    assert probabilities.columns.tolist() == labels
    assert probabilities.index.equals(frame.index)
    assert model.predict(frame[:0]).empty


@pytest.mark.parametrize("dtype", [float, "float32", object])
def test_single_row_predictions_match_batch(dtype):
    frame = pd.read_csv(PENGUINS).astype({"bill_length_mm": dtype})
    frame.loc[5:6, ["island", "bill_depth_mm"]] = [["dream", np.inf], ["Atlantis", 17]]
    model = bagging_cli.train(frame[7:], "body_mass_g")
    actual = pd.concat(model.predict_interval(frame[i : i + 1]) for i in range(40))
    pd.testing.assert_frame_equal(actual, model.predict_interval(frame)[:40])


@pytest.mark.parametrize(
    ("method_name", "options", "flags"),
    [
        ("predict", {"threshold": 0.9}, ["--threshold", 0.9]),
        ("predict_members", {}, ["--members"]),
        ("explain", {}, ["--explain", "all"]),
        ("explain", {"reasons": 1}, ["--explain", 1]),
    ],
)
def test_method_output_matches_cli(method_name, options, flags):
    frame = pd.read_csv(PENGUINS, keep_default_na=False)
    model = bagging_cli.train(frame, "sex", threshold=0.2, positive="male")
    model.save("m")
    actual = pd.DataFrame(getattr(model, method_name)(frame, **options))
    run_cli("predict", PENGUINS, "-m", "m", "--no-input", "-o", "out.csv", *flags)
    pd.testing.assert_frame_equal(actual, pd.read_csv("out.csv"), check_dtype=False)


def test_predict_rejects_missing_column(penguin_model):
    with pytest.raises(BaggingError, match='no column "island"'):
        bagging_cli.load(penguin_model).predict(pd.read_csv(PENGUINS).drop(columns="island"))


def test_predict_rejects_series(penguin_model):
    with pytest.raises(BaggingError, match="got a Series"):
        bagging_cli.load(penguin_model).predict(pd.read_csv(PENGUINS).iloc[0])


def test_predict_rejects_fractions_in_percentage_column():
    frame = pd.DataFrame({"rate": [f"{i}%" for i in range(30)], "y": np.arange(30) + 0.5})
    model = bagging_cli.train(frame, "y")
    with pytest.raises(BaggingError, match="a column of percentages"):
        model.predict(pd.DataFrame({"rate": [0.1, 0.25]}))


def test_concurrent_predictions_restore_warning_hook(penguin_model):
    model, frame = bagging_cli.load(penguin_model), pd.read_csv(PENGUINS)
    original_hook = warnings.showwarning
    with ThreadPoolExecutor(6) as executor:
        list(executor.map(model.predict, [frame] * 90))
    assert warnings.showwarning is original_hook


def test_predict_accepts_dicts(penguin_model):
    model, frame = bagging_cli.load(penguin_model), pd.read_csv(PENGUINS)[::7]
    records, expected = frame.to_dict("records"), model.predict_proba(frame).to_numpy()
    np.testing.assert_array_equal(model.predict_proba(records), expected)
    np.testing.assert_array_equal(model.predict_proba(frame.to_dict("list")), expected)
    np.testing.assert_array_equal(model.predict_proba(records[1]), expected[1:2])
    assert model.predict([]).tolist() == []
    with pytest.raises(BaggingError, match="has no column"):
        model.predict({"island": "Dream"})


def test_blank_row_has_missing_prediction(penguin_model):
    record = pd.read_csv(PENGUINS).to_dict("records")[0]
    predictions = bagging_cli.load(penguin_model).predict([record, dict.fromkeys(record)])
    assert predictions.fillna("missing").tolist() == [record["species"], "missing"]
