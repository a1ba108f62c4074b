"""Test training on a table that is read by partition, on local threads."""

import gzip
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import run_cli, unpack_bundle, write_frame, write_table

from bagging_cli.bundle.model import load_model
from bagging_cli.dataset import labels
from bagging_cli.ensemble.member_spec import MemberSpec
from bagging_cli.io.table import Table
from bagging_cli.tasks import memory
from bagging_cli.training import partitioned_bags, partitioned_votes
from bagging_cli.workflows import out_of_core

ROW_COUNT = 6000


@pytest.fixture(autouse=True)
def use_small_limits(monkeypatch):
    monkeypatch.setattr(out_of_core, "MAX_IN_MEMORY_CELL_COUNT", 0)
    monkeypatch.setattr(out_of_core, "SAMPLE_CELL_COUNT", 0)
    monkeypatch.setattr(Table, "part_bytes", 20_000)


@pytest.fixture
def frame(rng):
    """A table sorted by its class `y`, with weights `w` and groups `g` of 5 adjacent rows."""
    y = np.arange(ROW_COUNT) * 3 // ROW_COUNT
    x, w = y + rng.normal(0, 0.4, ROW_COUNT), rng.integers(3, size=ROW_COUNT)
    return pd.DataFrame({"x": x, "w": w, "g": np.arange(ROW_COUNT) // 5, "y": np.take([*"abc"], y)})


@pytest.fixture
def fitted_bags(monkeypatch):
    """By bag index, the feature matrix of each fit on a bag of the table, with repeated rows."""
    bags, fit_member = {}, MemberSpec.fit_member

    def record_bag(spec, learner, index):
        if isinstance(source := spec.row_sources[0], partitioned_bags._GatheredBag):
            values = learner.inputs.dataset.feature_values
            bags.setdefault(index, []).append(values.repeat(source.draw_counts, axis=1))
        return fit_member(spec, learner, index)

    monkeypatch.setattr(MemberSpec, "fit_member", record_bag)
    return bags


def write_files(frame, file_count=4, suffix="csv"):
    Path("data").mkdir()
    for index, indices in enumerate(np.array_split(frame.index, file_count)):
        if suffix == "csv":
            write_frame(frame.loc[indices], f"data/{index}.csv")
        else:
            frame.loc[indices].to_parquet(f"data/{index}.parquet", index=False, row_group_size=400)
    return "data"


def train(path, flags, **options):
    return run_cli(
        "train", path, "-t", "y", "-o", "model.joblib", "--json", *flags.split(), **options
    )


@pytest.mark.parametrize(
    "flags",
    [
        "--size 300",
        "--size 0.05 --no-replace",
        "--size 300 --weight w",
        "--size 300 --stratify w --no-replace",
        "--size 300 --balance y",
        "--size 1500 --stratify g",
        "--size 300 --balance y --weight w",
        "--size 300 --stratify y --weight v --no-replace",
        "--size 1500 --stratify w --weight v",
        "--size 60 --group g",
        "--size 60 --group name --no-replace",
        "--size 60 --group g --balance y --weight v",
    ],
)
def test_members_are_fitted_to_the_rows_that_sample_writes(
    frame, fitted_bags, rng, monkeypatch, flags
):
    monkeypatch.setattr(labels, "MAX_TEXT_COUNT", 500)  # above one file's `g`, below all
    frame["v"] = rng.lognormal(0, 2, ROW_COUNT)[frame.g]
    frame["name"] = [f"user {number}" for number in rng.integers(900, size=ROW_COUNT)]
    frame.loc[::7, "y"] = frame.loc[1500:2999, "y"] = None
    path = write_files(frame)
    train(path, f"{flags} -k 3 --features x --independent")
    rows = run_cli("sample", path, "-t", "y", "-k", 3, "--seed", 0, *flags.split()).rows
    for index in range(3):
        expected = [float(row["x"]) for row in rows if row["bag"] == str(index + 1)]
        assert fitted_bags[index][-1][0].tolist() == expected  # any earlier fit is of a fold


@pytest.mark.parametrize("flags", ["--size 100", "--size 100 --weight w"])
def test_oob_predictions_match_in_memory_training(rng, monkeypatch, flags):
    x, weights = rng.random(3000), rng.integers(3, size=3000)
    path = write_table(x=x, w=weights, y=np.where(x > 0.98, "NA", x + rng.normal(size=3000)))
    summary = train(path, f"{flags} -k 3 --oob-output actual.csv").json
    assert len(load_model("model.joblib").row_hashes.hashes) <= 1002
    monkeypatch.setattr(out_of_core, "MAX_IN_MEMORY_CELL_COUNT", 10**9)
    expected_summary = train(path, f"{flags} -k 3 --oob-output expected.csv").json
    assert Path("actual.csv").read_bytes() == Path("expected.csv").read_bytes()
    assert summary["oob"]["rmse"] == expected_summary["oob"]["rmse"]


def test_bundle_is_independent_of_partitions_jobs_and_passes(frame, monkeypatch):
    flags, text = "--size 300 --drop g", Path(write_frame(frame)).read_bytes()
    train("data.csv", flags)
    expected = Path("model.joblib").read_bytes()
    Path("data.csv.gz").write_bytes(gzip.compress(text))
    monkeypatch.setattr(partitioned_bags, "MAX_BAGS_PER_PASS", 3)
    monkeypatch.setattr(partitioned_votes, "MAX_BAGS_PER_PASS", 3)
    for path, job_count in (write_files(frame), 1), ("data.csv.gz", 3), ("-", 2):
        train(path, f"{flags} -j {job_count}", stdin=text)
        assert Path("model.joblib").read_bytes() == expected


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("flags", ["--drop g", "--group g --drop w"])
def test_memory_chooses_a_size_that_reproduces_the_bundle(frame, suffix, flags):
    path = write_files(frame, suffix=suffix)
    result = train(path, f"{flags} --memory 1MB")
    expected = Path("model.joblib").read_bytes()
    size = int(re.search(r"do not fit in 1 MB of --memory.*pass --size (\d+)\.", result.stderr)[1])
    assert result.json["size"] == size == (600 if "group" in flags else 3000)
    assert result.json["oob"]["accuracy"] > 0.7
    assert not train(path, f"{flags} --size {size}").stderr
    assert Path("model.joblib").read_bytes() == expected


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_memory_estimate_counts_long_text_only_if_it_is_used(frame, suffix):
    frame["note"] = [f"{index} {'lorem ipsum ' * 30}" for index in range(ROW_COUNT)]
    path = write_files(frame, suffix=suffix)
    assert train(path, "--drop g --drop note --memory 3MB").json["size"] == 1
    assert train(path, "--drop g --text note --memory 3MB").json["size"] == 1500


def test_weights_have_one_decimal_separator_in_all_files(frame, fitted_bags):
    frame["w"] = np.where(frame.index < 1500, "0,001", "1,000")
    frame.loc[0, "w"] = "0,5"
    train(write_files(frame), "--size 3000 --weight w --features g --independent -k 1")
    assert np.count_nonzero(fitted_bags[0][0] < 300) < 10


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--group w --balance y", "requires a column that is constant within each group"),
        ("--group blank", 'data/3.csv line 502 has "" in "blank". Each row needs a --group'),
        ("--weight negative", 'data/3.csv line 502 has "-1" in "negative"'),
        ("--weight zero", "requires at least one positive value"),
    ],
)
def test_invalid_design_is_reported_across_partitions(frame, flags, message):
    frame = frame.assign(blank=frame.g.astype(str), negative=1, zero=0)
    frame.loc[5000, ["blank", "negative"]] = "", -1
    path = write_files(frame, file_count=3 if "balance" in flags else 4)
    assert message in train(path, f"--size 1 {flags}", exit_code=1).stderr


def test_weighted_subsample_is_refused_above_the_memory_budget(rng):
    path = write_table(x=rng.random(30_000), w=rng.integers(1, 9, 30_000), y=rng.random(30_000))
    result = train(path, "--weight w --no-replace --size 100 --memory 1MB", exit_code=1)
    assert "--no-replace needs 1 MB for 30,000 rows" in result.stderr


def test_default_memory_is_half_of_the_container_limit(frame, monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    Path("memory.max").write_text("2000000\n")
    assert "do not fit in 1 MB" in train(write_frame(frame), "--drop g").stderr


def test_explicit_size_is_kept_with_a_warning(frame):
    result = train(write_frame(frame), "--drop g --memory 1MB --size 1.0")
    assert result.json["size"] == 1
    assert "--size 1.0 may not fit in 1 MB of --memory" in result.stderr


def test_table_that_fits_is_loaded(frame):
    result = train(write_frame(frame), "--drop g --memory 3MB")
    assert (result.json["size"], result.stderr) == (1, "")
    assert "hashed_rows" not in unpack_bundle("model.joblib")[0]


@pytest.mark.parametrize("text", ["2", "lots", "1.5.GB"])
def test_invalid_memory_is_a_usage_error(frame, text):
    assert "such as 500MB" in train(write_frame(frame), f"--memory {text}", exit_code=2).stderr


def test_schema_has_the_levels_and_classes_outside_the_sample(rng):
    levels, labels = np.full(20_000, "m", object), np.full(20_000, "no", object)
    levels[1001::2000], labels[7777], labels[15_001] = [*"abcdezyxw", ""], "yes", "maybe"
    train(write_table(c=levels, x=rng.random(20_000), y=labels), "--size 9000")
    model = load_model("model.joblib")
    assert model.schema.inputs[0].levels == ["", *"abcdemwxyz"]
    assert model.schema.target.classes == ["maybe", "no", "yes"]
    assert model.schema.target.class_counts == [1, 19_998, 1]
    assert np.argmax(model.manifest.profiles[0].counts) == 6


def test_bad_cell_outside_the_sample_is_reported_with_its_file_and_line(frame):
    frame = frame.astype({"x": object}).assign(y=frame.x * 2)
    frame.loc[4000, "x"] = "oops"
    path = write_files(frame)
    location = 'data/2.csv line 1002 has "oops" in "x"'
    assert location in train(path, "--size 100").stderr
    assert location in train(path, "--size 100 --strict", exit_code=1).stderr


def test_negative_target_outside_the_sample_is_found(rng):
    y = rng.random(20_000)
    y[12_345] = -1
    path = write_table(x=rng.random(20_000), y=y)
    assert "line 12347" in train(path, "--size 100 --loss poisson", exit_code=1).stderr
    train(path, "--size 100")
    assert not load_model("model.joblib").schema.target.is_nonnegative


def test_fold_bags_contain_only_earlier_rows(rng, fitted_bags):
    times = np.arange(ROW_COUNT)
    path = write_table(t=times, y=times / 100 + rng.normal(size=ROW_COUNT))
    summary = train(path, "--size 2000 --time t -k 4").json
    assert summary["split"] == {"by": "time", "column": "t"}
    assert summary["oob"]["rmse"] > 3  # trees cannot extrapolate
    end_times = [min(bag.max() for bag in fitted_bags[index]) for index in range(4)]
    assert end_times == pytest.approx([3000, 3750, 4500, 5250], abs=400)


def test_folds_use_the_sample_if_time_is_not_a_feature(rng, fitted_bags):
    x = rng.random(ROW_COUNT)
    summary = train(
        write_table(t=np.arange(ROW_COUNT), x=x, y=x), "--size 500 --time t --drop t"
    ).json
    assert (summary["split"]["by"], len(fitted_bags[0])) == ("time", 1)
    assert summary["oob"]["r2"] > 0.99


@pytest.mark.parametrize("method", ["group", "copies"])
def test_fold_bags_omit_the_relatives_of_test_rows(rng, fitted_bags, method):
    ids = np.arange(ROW_COUNT) // 8
    columns = {name: rng.integers(8, size=ROW_COUNT)[ids] for name in "abcdef"}
    if method == "group":
        columns |= {"patient_id": ids, "z": rng.random(ROW_COUNT)}
    y = rng.choice([*"ab"], ROW_COUNT)[ids]
    summary = train(write_table(**columns, y=y), "--size 3000").json
    assert summary["split"]["by"] == method
    assert summary["oob"]["accuracy"] < 0.6
    assert len(fitted_bags[0]) == 2  # a fold member and a final member


@pytest.mark.parametrize(
    "flags",
    [
        "--threshold f1 --positive c",
        "--tune --learner boost -k 2",
        "--learner linear -k 2",
        "--tune --learner boost,forest -k 2",
        "-k auto --param max_depth=2",
    ],
)
def test_fitting_options_apply_to_partitions(frame, flags):
    summary = train(write_files(frame), f"--size 500 --features x {flags}").json
    assert (summary["size"], summary["rows"]) == (500, ROW_COUNT)
    assert summary["oob"]["accuracy"] > 0.75
    if "threshold" in flags:
        assert summary["calibrated"]
        assert 0 < summary["threshold"] < 1


def test_weighted_sampling_does_not_bias_baseline_or_profiles(rng):
    is_minority = rng.random(20_000) < 0.2
    train(
        write_table(x=is_minority * 1, w=is_minority * 99 + 1, y=is_minority),
        "--size 500 --weight w",
    )
    model = load_model("model.joblib")
    assert model.schema.target.codes_by_frequency[0] == 0
    assert model.schema.target.weighted_prior == pytest.approx([0.04, 0.96], abs=0.02)
    assert model.manifest.profiles[0].counts[1] > 2 * model.manifest.profiles[0].counts[3]


def test_manifest_reports_oob_subset_above_row_limit(frame, monkeypatch):
    monkeypatch.setattr(out_of_core, "MAX_SCORED_ROW_COUNT", 500)
    assert train(write_frame(frame), "--size 100 --drop g").json["oob"]["subset"] == 500


def test_fractional_min_samples_leaf_is_relative_to_total_row_count(rng):
    path = write_table(x=rng.random(4000), y=rng.random(4000))
    train(path, "--size 200 --param min_samples_leaf=0.01")
    assert 2 <= len(load_model("model.joblib").ensemble.members[0].leaves) <= 5


def test_evaluation_on_training_rows_is_unbiased(rng):
    x, y = rng.random(2 * ROW_COUNT), rng.choice([*"ab"], 2 * ROW_COUNT)
    train(write_table(x=x[:ROW_COUNT], y=y[:ROW_COUNT]), "--size 3000")
    result = run_cli("evaluate", "data.csv", "-m", "model.joblib", "--json", "--importance")
    assert result.json["method"] == "oob"
    assert abs(result.json["importance"][0]["value"]) < 0.06  # `x` is noise
    assert "can identify only a sample" in result.stderr
    assert result.json["metrics"]["accuracy"]["value"] < 0.55
    new_path = write_table("new.csv", x=x[ROW_COUNT:], y=y[ROW_COUNT:])
    result = run_cli("evaluate", new_path, "-m", "model.joblib", "--json")
    assert (result.json["rows"], result.stderr) == (ROW_COUNT, "")


def test_evaluation_scores_a_sample_that_fits_in_memory(frame):
    train(write_frame(frame[::10], "train.csv"), "--features x")
    flags = ["-m", "model.joblib", "--json", "--memory", "1MB", "--by", "w", "--weight", "g"]
    result = run_cli("evaluate", write_frame(frame.assign(x=frame.x + 0.01, g=1)), *flags)
    assert "a uniform sample of 2,000 rows" in result.stderr
    assert sum(segment["rows"] for segment in result.json["segments"]) == 2000
