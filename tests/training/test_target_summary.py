"""Behavior that depends on the training targets: positive class, sign, magnitude and baseline."""

import numpy as np
import pandas as pd
import pytest
from helpers import repack_bundle, run_cli, unpack_bundle, write_frame, write_table
from json_reports import get_evaluation_report, get_training_report
from synthetic_data import make_sine_frame, write_imbalanced_csv

import bagging_cli


@pytest.mark.parametrize(
    ("minority", "majority", "expected"),
    [
        *[("0", "1", "1"), ("-1", "1", "1"), ("0.0", "1.0", "1.0"), ("No", "YES", "YES")],
        *[("N", "Y", "Y"), ("f", "t", "t"), ("False", "True", "True"), ("yes", "no", "yes")],
        *[("1", "2", "1"), ("M", "F", "M"), ("maybe", "yes", "maybe")],
    ],
)
def test_positive_class_is_true_label_or_minority(minority, majority, expected):
    path = write_table(x=np.arange(50) % 10, y=([minority] * 4 + [majority] * 6) * 5)
    summary = run_cli("train", path, "-t", "y", "-o", "m").text
    assert f'the positive class is "{expected}"' in summary
    assert f'for "{expected}": recall 1.000, precision 1.000, ROC AUC 1.000' in summary
    assert run_cli("predict", path, "-m", "m", "--top", 1).get_column("y") == [expected]
    assert get_evaluation_report(path, "-t", "y")["positive"] == expected


def test_bundle_without_stored_positive_class_uses_minority():
    path = write_table(x=np.arange(50) % 10, y=([0] * 4 + [1] * 6) * 5)
    run_cli("train", path, "-t", "y", "-o", "m")
    manifest, array_bytes = unpack_bundle("m")
    model_path = repack_bundle(manifest | {"positive": None}, array_bytes)
    assert run_cli("predict", path, "-m", model_path, "--top", 1).get_column("y") == ["0"]


@pytest.mark.parametrize("minimum", [0, -0.001])
def test_predictions_are_clipped_only_for_nonnegative_target(rng, minimum):
    x = rng.normal(size=200)
    path = write_table(x=x, y=x.clip(minimum))
    report = get_training_report(path, "--learner", "linear", "--oob-output", "oob.csv")
    held_out = pd.read_csv("oob.csv").dropna()
    predictions = np.array(run_cli("predict", path, "-m", "m").get_column("prediction"), float)
    assert (predictions.min() == 0) == (held_out.prediction.min() == 0) == (minimum == 0)
    expected = ((held_out.prediction - held_out.y) ** 2).mean() ** 0.5
    assert report["oob"]["rmse"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "options", [{}, {"learner": "boost,forest", "tune": True, "bags": 3}], ids=str
)
def test_tiny_targets_score_like_unit_targets(rng, options):
    frame, results = make_sine_frame(rng, 300), []
    for scale in 1, 2.0**-1000:
        scaled_frame = frame.assign(y=frame.y * scale)
        bagging_cli.train(scaled_frame[:200], "y", **options).save("m")
        model = bagging_cli.load("m")
        report = bagging_cli.evaluate(
            scaled_frame[200:], model=model, interval=0.8, importance=True
        )
        values = [report.metrics[name].value for name in ("rmse", "mae", "width")]
        values += [
            model.describe()["oob"]["rmse"],
            report.member["rmse"],
            report.importance[0].value,
        ]
        values.append(model.explain(frame[:1]).iloc[0, 1:].sum())
        results.append([*np.divide(values, scale), report.metrics["r2"].value])
    assert results[1] == pytest.approx(results[0], rel=0.02)
    with pytest.raises(bagging_cli.BaggingError, match="times as large as in training"):
        bagging_cli.evaluate(frame, model=model)


def test_quiet_training_warns_if_model_is_worse_than_baseline(rng):
    path = write_frame(make_sine_frame(rng, 1000).assign(y=rng.normal(size=1000)))
    command_result = run_cli("train", path, "-t", "y", "-o", "m", "-q")
    assert "worse than a constant prediction: its held-out rmse" in command_result.stderr


def test_pessimistic_out_of_bag_score_causes_no_warning(rng):
    x = rng.normal(size=(3000, 5))
    frame = pd.DataFrame(x).assign(y=0.55 * x[:, 0] + rng.normal(size=3000))
    command_result = run_cli("train", write_frame(frame), "-t", "y", "-o", "m", "--json")
    assert command_result.json["oob"]["r2"] < 0
    assert command_result.stderr == ""


@pytest.mark.parametrize("flags", ["", "--balance y", "--threshold 0.05"])
def test_informative_classifier_causes_no_warning(rng, flags):
    path = write_imbalanced_csv(rng, "data.csv", 1000)
    assert run_cli("train", path, "-t", "y", "-o", "m", "-q", *flags.split()).stderr == ""
