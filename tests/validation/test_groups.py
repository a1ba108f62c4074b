"""Rows of one group, which share an identifier or are duplicates, are held out together."""

import numpy as np
import pandas as pd
import pytest
from helpers import run_cli, write_frame
from json_reports import (
    CHANCE_ACCURACY,
    detect_split_strategy,
    get_evaluation_report,
    get_flagged_columns,
    get_metric_value,
    get_training_report,
)
from synthetic_data import make_grouped_frame, make_noise_frame, write_duplicate_groups_csv

import bagging_cli
from bagging_cli.dataset.structure.pairing import sum_pair_products
from bagging_cli.io.formats import Input
from bagging_cli.options import ColumnOptions, FitOptions, LearnerOptions, SamplingOptions
from bagging_cli.workflows import out_of_core
from bagging_cli.workflows.train import train_model


@pytest.fixture(params=["duplicates", "identifier"])
def grouped_path(request, rng):
    """Return a CSV file whose labels are random between groups and constant within them."""
    if request.param == "duplicates":
        return write_frame(pd.concat([make_noise_frame(rng, 600)] * 2))
    return write_frame(make_grouped_frame(rng))


def test_oob_score_and_output_hold_out_entire_groups(grouped_path):
    accuracy = get_training_report(grouped_path, "--oob-output", "oob.csv")["oob"]["accuracy"]
    assert accuracy == CHANCE_ACCURACY
    oob_frame = pd.read_csv("oob.csv")
    assert (oob_frame["y"] == oob_frame["prediction"]).mean() == accuracy


@pytest.mark.parametrize(
    "options", [["-t", "y"], ["-t", "y", "--bootstrap", 5], ["-m", "m"]], ids=["cv", "632+", "oob"]
)
def test_evaluation_holds_out_entire_groups(grouped_path, options):
    training_split = get_training_report(grouped_path)["split"]
    report = get_evaluation_report(grouped_path, *options)
    assert report["split"] == training_split != {"by": "random", "column": None}
    accuracy = report["metrics"]["accuracy"]
    assert accuracy["value"] == CHANCE_ACCURACY
    assert accuracy["high"] - accuracy["low"] > 0.062


def test_independent_option_disables_group_detection(grouped_path):
    assert get_metric_value(get_evaluation_report(grouped_path, "-t", "y", "--independent")) > 0.8


def test_group_option_prevents_leakage_between_identical_rows(rng):
    path = write_duplicate_groups_csv(rng)
    expected = pytest.approx(0.5, abs=0.13)
    assert get_training_report(path, "--independent")["oob"]["accuracy"] > 0.9
    assert get_training_report(path, "--group", "s")["oob"]["accuracy"] == expected
    accuracy = get_evaluation_report(path, "-t", "y", "--group", "s")["metrics"]["accuracy"]
    assert accuracy["value"] == expected
    assert accuracy["high"] - accuracy["low"] > 0.15  # the width for 100 groups, not 500 rows


def test_group_identifier_is_ignored_unless_listed_in_features(rng):
    frame = make_grouped_frame(rng)
    frame["patient_id"] = "p" + frame["patient_id"].astype(str)
    assert bagging_cli.train(frame, "y").describe()["columns"][-1]["type"] == "ignored"
    report = bagging_cli.train(frame, "y", features=["a", "patient_id"]).describe()
    assert (report["columns"][-1]["type"], report["split"]["by"]) == ("category", "group")


def test_group_column_is_selected_among_several_identifiers(rng):
    frame = make_grouped_frame(rng)
    frame = frame.assign(
        region_id=frame["patient_id"] % 4,
        visit_id=np.arange(1800) // 2,
        nurse_id=rng.integers(40, size=1800),
    )
    assert detect_split_strategy(frame) == {"by": "group", "column": "patient_id"}
    assert detect_split_strategy(frame[["a", "y", "region_id"]])["by"] == "random"


def test_out_of_core_training_holds_out_entire_groups(rng, monkeypatch):
    monkeypatch.setattr(out_of_core, "MAX_IN_MEMORY_CELL_COUNT", 0)
    monkeypatch.setattr(out_of_core, "SAMPLE_CELL_COUNT", 12_000)
    options = FitOptions(ColumnOptions("y"), SamplingOptions(size=500), LearnerOptions())
    manifest = train_model(Input([write_frame(make_grouped_frame(rng, 200, 50))]), options)[
        1
    ].manifest
    assert (manifest.scored_subset_size, manifest.held_out_score["accuracy"]) == (
        2002,
        CHANCE_ACCURACY,
    )


@pytest.mark.parametrize("format_id", [int, "P{}".format], ids=["integer", "string"])
def test_new_group_ids_pass_check_and_missing_ids_fail(rng, format_id):
    frame = make_grouped_frame(rng, 1200)
    frame["y"] = frame["a"] + rng.normal(size=len(frame))
    is_unseen_group = frame["patient_id"] >= 600
    frame["patient_id"] = frame["patient_id"].map(format_id)
    run_cli("train", write_frame(frame[~is_unseen_group]), "-t", "y", "-o", "m")
    run_cli("check", write_frame(frame[is_unseen_group]), "-m", "m")
    path = write_frame(frame[is_unseen_group].assign(patient_id=""))
    assert ("missing", "patient_id") in get_flagged_columns(path, "-m", "m", exit_code=3)


def make_level_frame(rng, level_codes):
    """Return rows with independent features, whose target has a random effect for each level."""
    frame = pd.DataFrame(rng.normal(size=(len(level_codes), 2)), columns=["a", "b"])
    effects = rng.normal(0, 3, level_codes.max() + 1)[level_codes]
    y = frame["a"] + effects + rng.normal(size=len(frame))
    return frame.assign(c1=[f"L{code}" for code in level_codes], y=y)


def draw_skewed_codes(rng):
    frequencies = 1 / np.arange(10, 310)
    return rng.choice(300, 2000, p=frequencies / frequencies.sum())


@pytest.mark.parametrize("format_id", [int, "H{}".format], ids=["integer", "string"])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_groups_are_detected_under_any_name(rng, format_id, is_shuffled):
    frame = make_grouped_frame(rng).sample(frac=1, random_state=0)
    frame = frame if is_shuffled else frame.sort_values("patient_id")
    frame["c1"] = frame.pop("patient_id").map(format_id)
    report = bagging_cli.train(frame, "y").describe()
    assert report["split"] == {"by": "group", "column": "c1"}
    assert report["oob"]["accuracy"] == CHANCE_ACCURACY
    assert detect_split_strategy(frame, drop=["c1"]) == report["split"]


@pytest.mark.parametrize(
    ("draw_codes", "expected"),
    [
        pytest.param(draw_skewed_codes, "random", id="skewed"),
        pytest.param(lambda rng: rng.integers(80, size=2000), "random", id="uniform"),
        pytest.param(lambda rng: np.arange(60).repeat(30), "group", id="many-sorted"),
        pytest.param(lambda rng: rng.permutation(1600) // 8, "group", id="equal-sizes"),
        pytest.param(lambda rng: rng.permutation(2400) // 6, "group", id="target-encoded"),
        pytest.param(lambda rng: rng.integers(400, size=1600), "group", id="tiny-groups"),
        pytest.param(
            lambda rng: np.sort(rng.zipf(1.3, 2000).clip(max=90)), "random", id="skewed-sorted"
        ),
    ],
)
@pytest.mark.parametrize("column_name", ["c1", "manager_id"])
def test_order_and_sizes_distinguish_entities_from_categories(
    rng, draw_codes, expected, column_name
):
    frame = make_level_frame(rng, draw_codes(rng)).rename(columns={"c1": column_name})
    assert detect_split_strategy(frame)["by"] == expected


@pytest.mark.parametrize("options", [{}, {"tune": True}, {"bags": "auto"}], ids=str)
@pytest.mark.parametrize("is_classification", [False, True])
def test_ambiguous_groups_do_not_change_model(rng, options, is_classification):
    frame = make_level_frame(rng, rng.permutation(800) // 8)
    frame = frame.assign(y=frame["y"] > 0) if is_classification else frame
    model = bagging_cli.train(frame, "y", **options)
    independent_model = bagging_cli.train(frame, "y", independent=True, **options)
    predict_name = "predict_proba" if is_classification else "predict"
    actual, expected = (getattr(each, predict_name)(frame) for each in (model, independent_model))
    assert actual.equals(expected)
    assert model.describe()["split"]["by"] == "group"
    metric = "accuracy" if is_classification else "rmse"
    expected_score = independent_model.describe()["oob"][metric]
    assert model.describe()["alternative"] == {metric: expected_score}


def test_ambiguous_groups_report_both_scores_and_flag(rng):
    path = write_frame(make_level_frame(rng, rng.permutation(1600) // 8))
    assert "--independent" in run_cli("train", path, "-t", "y", "-o", "m").text
    assert "--independent" in run_cli("evaluate", path, "-t", "y").text
    report = get_evaluation_report(path, "-t", "y")
    expected = get_metric_value(get_evaluation_report(path, "-t", "y", "--independent"), "rmse")
    assert report["alternative"] == {"rmse": expected}
    assert get_metric_value(report, "rmse") > 1.3 * expected


def test_new_rows_of_ambiguous_groups_report_both_scores(rng):
    frame = make_level_frame(rng, np.tile(rng.permutation(1600) // 8, 2))
    run_cli("train", write_frame(frame[:1600]), "-t", "y", "-o", "m")
    path = write_frame(frame[1600:])
    y_pred = np.array(run_cli("predict", path, "-m", "m").get_column("prediction"), float)
    expected = np.sqrt(np.mean((y_pred - frame["y"][1600:]) ** 2))
    report = get_evaluation_report(path, "-m", "m")
    assert report["alternative"] == {"rmse": pytest.approx(expected)}
    assert get_metric_value(report, "rmse") > 1.3 * expected


def test_sorted_category_that_determines_target_remains_a_feature(rng):
    level_codes = np.arange(50).repeat(60)
    frame = make_level_frame(rng, level_codes).assign(y=rng.choice(list("pqrs"), 50)[level_codes])
    assert (
        bagging_cli.train(frame, "y").predict(frame.assign(a=0, b=0)) == frame["y"]
    ).mean() > 0.95


def test_shuffled_category_with_attribute_columns_keeps_random_split(rng):
    level_codes = rng.integers(50, size=3000)
    attributes = {name: rng.normal(50, 10, 50).round(1)[level_codes] for name in ("c2", "c3")}
    assert (
        detect_split_strategy(make_level_frame(rng, level_codes).assign(**attributes))["by"]
        == "random"
    )


@pytest.mark.parametrize("column_name", ["c1", "label_id"])
def test_dropped_encoding_of_classes_is_not_a_group(rng, column_name):
    class_codes = np.arange(12).repeat(50)
    frame = pd.DataFrame({"x": class_codes + rng.normal(0, 0.3, 600), "y": class_codes})
    frame[column_name] = [f"L{code}" for code in class_codes]
    assert detect_split_strategy(frame, drop=[column_name], task="classification")["by"] == "random"


@pytest.mark.parametrize("level_count", [1, 7, 500])
def test_pair_products_equal_naive_sums(rng, level_count):
    values, scores = rng.integers(-1, level_count, 300) * 1.0, rng.normal(size=(3, 300))
    values[::9], values[1::9] = np.nan, -0.0
    previous_rows, products = {}, []
    for row_index in np.flatnonzero(~np.isnan(values)):
        if values[row_index] in previous_rows:
            products.append(scores[:, row_index] @ scores[:, previous_rows[values[row_index]]])
        previous_rows[values[row_index]] = row_index
    assert sum_pair_products(values, scores) == (pytest.approx(sum(products)), len(products))
