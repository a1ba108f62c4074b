"""Compare the functions of the Python API with the commands of the same names."""

import shlex
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from helpers import PENGUINS, WEATHER, run_cli

import bagging_cli
from bagging_cli import BaggingError

SAMPLE_OPTIONS = {"bags": 2, "seed": 5, "size": 30, "stratify": "species", "oob": True}
SAMPLE_FLAGS = ["-k", 2, "--seed", 5, "--size", 30, "--stratify", "species", "--oob"]


@pytest.mark.parametrize(("path", "target"), [(PENGUINS, "species"), (WEATHER, "temp")])
def test_frame_and_file_train_identical_bundles(path, target):
    frame = pd.read_csv(path).fillna({"sex": "NA"})  # pandas parses the file's "NA" as NaN
    bagging_cli.train(frame, target).save("m")
    assert Path("m").read_bytes() == run_cli("train", path, "-t", target, "-o", "-").stdout


def test_error_names_keyword_in_python_and_flag_in_cli():
    frame = pd.DataFrame({"x": range(30), "y": [*map(str, range(29)), "it's $5"]})
    with pytest.raises(BaggingError, match=r"""pass `na="it's \$5"`"""):
        bagging_cli.train(frame, "y")
    command_result = run_cli(
        "train", "-t", "y", "-o", "m", stdin=frame.to_csv(index=False), exit_code=1
    )
    assert shlex.split(command_result.stderr.rpartition("pass ")[2][:-2]) == ["--na", "it's $5"]


def test_error_preserves_column_name_that_resembles_keyword():
    command_result = run_cli("train", "-t", "`size`", "-o", "m", stdin="x,y\n1,2\n", exit_code=1)
    assert 'no column "`size`", which --target needs' in command_result.stderr


def test_train_rejects_unknown_keyword():
    with pytest.raises(TypeError, match="It has: task"):
        bagging_cli.train(pd.read_csv(PENGUINS), "species", trees=3)


def test_train_rejects_input_that_is_not_a_table():
    with pytest.raises(BaggingError, match="got a set"):
        bagging_cli.train({1, 2}, "species")


def test_train_rejects_invalid_learner_type():
    with pytest.raises(BaggingError, match="`learner` must be a name"):
        bagging_cli.train(pd.read_csv(PENGUINS), "species", learner=object())


def test_train_accepts_numeric_na_marker():
    frame = pd.read_csv(PENGUINS)
    model = bagging_cli.train(frame, "species", na=2007)
    assert model.describe()["columns"][-1]["missing"] == (frame["year"] == 2007).sum()


@pytest.mark.parametrize(
    ("options", "flags"),
    [({"cv": 3, "bags": 4}, ["--cv", 3, "-k", 4]), ({"bootstrap": 2}, ["--bootstrap", 2])],
    ids=["cv", "bootstrap"],
)
def test_resampling_report_matches_cli(options, flags):
    report = bagging_cli.evaluate(PENGUINS, "sex", **options)
    assert report.passed
    assert report.describe() == run_cli("evaluate", PENGUINS, "-t", "sex", *flags, "--json").json


def test_model_comparison_report_matches_cli():
    model = bagging_cli.train(PENGUINS, "sex", threshold="f1")
    model.save("m")
    report = bagging_cli.evaluate(PENGUINS, model=model, against=model, require="f1>0.5")
    flags = ["-m", "m", "--against", "m", "--require", "f1>0.5", "--json"]
    assert report.passed
    assert report.describe() == run_cli("evaluate", PENGUINS, *flags).json


def test_evaluate_rejects_fit_option_with_model():
    model = bagging_cli.train(PENGUINS, "sex", threshold="f1")
    with pytest.raises(BaggingError, match="`bags` cannot be used with `model`"):
        bagging_cli.evaluate(pd.read_csv(PENGUINS), model=model, bags=3)


def test_check_report_matches_cli():
    report = bagging_cli.check(PENGUINS, "species")
    assert report.passed
    assert report.describe() == run_cli("check", PENGUINS, "-t", "species", "--json").json


def test_check_fails_on_drift():
    model = bagging_cli.train(PENGUINS, "sex", threshold="f1")
    frame = pd.read_csv(PENGUINS)
    report = bagging_cli.check(frame.assign(body_mass_g=frame["body_mass_g"] / 1000), model=model)
    assert (report.passed, report.failing) == (False, ["drift"])


def test_sample_preserves_frame_index_and_dtypes():
    frame = pd.read_csv(PENGUINS).astype({"island": "category"}).rename(index="r{}".format)
    actual = bagging_cli.sample(frame, **SAMPLE_OPTIONS)
    pd.testing.assert_frame_equal(actual.drop(columns=["bag", "role"]), frame.loc[actual.index])
    assert actual["role"].tolist() == run_cli("sample", PENGUINS, *SAMPLE_FLAGS).get_column("role")


@pytest.mark.parametrize(
    "input_source", [PENGUINS, pl.read_csv(PENGUINS, infer_schema=False)], ids=["path", "polars"]
)
def test_sample_rows_match_cli(input_source):
    rows = bagging_cli.sample(input_source, **SAMPLE_OPTIONS).to_pylist()
    actual = [row | {"bag": str(row["bag"])} for row in rows]
    assert actual == run_cli("sample", PENGUINS, *SAMPLE_FLAGS).rows


def test_split_attributes_have_the_names_of_their_json_keys():
    report = bagging_cli.evaluate(WEATHER, "temp", time="time_hour")
    assert vars(report.split) == report.describe()["split"] == {"by": "time", "column": "time_hour"}
