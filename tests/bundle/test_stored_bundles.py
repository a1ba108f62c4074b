"""Load bundles of every format, as the releases wrote them. Never regenerate these fixtures."""

import json

import joblib
import pandas as pd
import pytest
from helpers import NEW_PENGUINS, NEW_WEATHER, PENGUINS, PROJECT_ROOT, WEATHER, run_cli, write_table

import bagging_cli
from bagging_cli.bundle.container import FORMAT_VERSION
from bagging_cli.bundle.migration import migrate_manifest

FORMAT_1 = PROJECT_ROOT / "tests" / "format_1"
FORMAT_2 = PROJECT_ROOT / "tests" / "format_2"
FORMAT_3 = PROJECT_ROOT / "tests" / "format_3"


def read_manifest_without_pipelines(path):
    """Return the migrated manifest. skops archives differ in size each time they are written."""
    container_fields = joblib.load(path)
    manifest = migrate_manifest(
        json.loads(container_fields["manifest"]), container_fields["format"]
    )
    for descriptor in (*manifest["memory"].values(), manifest["background"]["values"]):
        descriptor[1] *= bool(descriptor[2])  # an empty array has an arbitrary offset
    if "scikit-learn" in manifest["versions"]:
        manifest["members"] = list(map(list, manifest["members"]))
    return manifest


def assert_contains(actual, expected):
    """Assert that every key of `expected` has the same value in `actual`, recursively."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_element, expected_element in zip(actual, expected, strict=True):
            assert_contains(actual_element, expected_element)
    else:
        assert actual == expected


@pytest.mark.parametrize(
    ("name", "new_path", "training_path", "flag"),
    [
        ("penguins", NEW_PENGUINS, PENGUINS, "--proba"),
        ("weather", NEW_WEATHER, WEATHER, "--interval=0.8"),
    ],
)
def test_format_1_bundle_reproduces_stored_results(name, new_path, training_path, flag):
    model_path = FORMAT_1 / f"{name}.joblib"
    actual = run_cli("predict", new_path, "-m", model_path, "--members", flag).stdout
    assert actual == (FORMAT_1 / f"{name}.csv").read_bytes()
    assert run_cli("evaluate", training_path, "-m", model_path, "--json").json["method"] == "oob"
    assert run_cli("check", training_path, "-m", model_path, "--json").json == {"findings": []}


@pytest.mark.parametrize("model_path", [FORMAT_1 / "levels.joblib", "resaved.joblib"])
def test_format_1_bundle_treats_unseen_levels_as_missing(model_path):
    bagging_cli.load(FORMAT_1 / "levels.joblib").save("resaved.joblib")
    assert joblib.load("resaved.joblib")["format"] == FORMAT_VERSION
    command_result = run_cli(
        "predict", write_table(c=["c10x", "c11x", "c12x", ""]), "-m", model_path
    )
    assert len(set(command_result.get_column("prediction"))) == 1


def test_format_1_bundle_supports_splits_on_more_than_64_levels():
    path = write_table(c=[f"c{i}" for i in range(70)])
    actual = run_cli("predict", path, "-m", FORMAT_1 / "levels.joblib").get_column("prediction")
    assert actual == [str(i % 3) for i in range(70)]


@pytest.mark.parametrize("path", sorted(FORMAT_1.glob("*.joblib")), ids=lambda path: path.stem)
def test_format_1_bundle_saves_every_migrated_value(path):
    bagging_cli.load(path).save("m")
    assert_contains(*map(read_manifest_without_pipelines, ("m", path)))


@pytest.mark.parametrize(
    ("name", "new_path", "training_path", "metric", "expected_score"),
    [
        # Synthetic data with text, a high-cardinality column, a unit and a decision threshold.
        ("orders", FORMAT_2 / "orders.csv", FORMAT_2 / "orders.csv", "accuracy", 0.789474),
        # An ensemble of boosted trees and forests.
        ("penguins", NEW_PENGUINS, PENGUINS, "accuracy", 0.969849),
        # A date column, members fitted on folds, and prediction intervals.
        ("weather", NEW_WEATHER, WEATHER, "rmse", 9.169387),
    ],
)
def test_format_2_bundle_reproduces_stored_results(
    name, new_path, training_path, metric, expected_score
):
    model_path = FORMAT_2 / f"{name}.joblib"
    expected = pd.read_csv(FORMAT_2 / f"{name}_predicted.csv")
    flags = ["--no-input", "--members", "--explain=all"]
    flags.append("--interval=0.8" if name == "weather" else "--proba")
    run_cli("predict", new_path, "-m", model_path, *flags, "-o", "out.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv", nrows=len(expected)), expected, rtol=1e-9)
    report = run_cli("evaluate", training_path, "-m", model_path, "--json").json
    assert report["method"] == "oob"
    assert report["metrics"][metric]["value"] == pytest.approx(expected_score)
    assert run_cli("check", training_path, "-m", model_path, "--json").json == {"findings": []}


def test_format_2_bundle_with_sklearn_members_and_text_loads():
    """Load stored pipelines, which refer to `word_matrix` by its import path."""
    expected = pd.read_csv(FORMAT_2 / "orders_linear_predicted.csv")
    flags = ["--no-input", "--members", "--proba", "-o", "out.csv"]
    run_cli("predict", FORMAT_2 / "orders.csv", "-m", FORMAT_2 / "orders_linear.joblib", *flags)
    pd.testing.assert_frame_equal(pd.read_csv("out.csv", nrows=len(expected)), expected, rtol=1e-9)


@pytest.mark.parametrize("path", sorted(FORMAT_2.glob("*.joblib")), ids=lambda path: path.stem)
def test_format_2_bundle_saves_every_migrated_value(path):
    bagging_cli.load(path).save("m")
    assert_contains(*map(read_manifest_without_pipelines, ("m", path)))


@pytest.mark.parametrize("path", sorted(FORMAT_3.glob("*.joblib")), ids=lambda path: path.stem)
def test_format_3_bundle_reproduces_stored_results(path):
    """Each kind of member has a bundle, which was trained on the generated deliveries.csv."""
    expected = pd.read_csv(path.with_suffix(".csv"))
    flags = ["--quantiles=0.1,0.9"] if "quantile_0.1" in expected else ["--proba", "--votes"]
    flags += ["--explain=all"] * (path.stem != "linear")
    new_path = FORMAT_3 / "deliveries_new.csv"
    run_cli("predict", new_path, "-m", path, "--no-input", "--members", *flags, "-o", "out.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected, rtol=1e-9, atol=1e-12)
    report = run_cli("evaluate", FORMAT_3 / "deliveries.csv", "-m", path, "--json").json
    assert report["method"] == "oob"
    bagging_cli.load(path).save("m")
    assert_contains(*map(read_manifest_without_pipelines, ("m", path)))
