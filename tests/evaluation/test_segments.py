"""Scores and gates by segment."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import PENGUINS, run_cli, write_frame
from json_reports import get_evaluation_report, get_metric_value
from sklearn.metrics import recall_score

import bagging_cli


def make_churn_frame(rng, row_count, noisy_fraction=0.2):
    """Return rows whose label follows `x`, except in the plan "long", where it is random."""
    x, is_noisy = rng.normal(size=row_count), rng.random(row_count) < noisy_fraction
    is_positive = np.where(
        is_noisy, rng.random(row_count) < 0.5, 4 * x > rng.logistic(size=row_count)
    )
    plans = np.where(is_noisy, "long", rng.choice(["free", "short"], row_count))
    return pd.DataFrame({"x": x, "plan": plans, "y": np.where(is_positive, "yes", "no")})


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "churn.joblib"
    frame = make_churn_frame(np.random.default_rng(1), 2000, noisy_fraction=0)
    bagging_cli.train(frame, "y", drop="plan", params={"min_samples_leaf": 20}).save(path)
    return path


def list_segments(model_path, cells):
    """Return the label and the row count of each segment of a column of `cells`."""
    frame = make_churn_frame(np.random.default_rng(0), len(cells)).assign(key=cells)
    report = get_evaluation_report(write_frame(frame), "-m", model_path, "--by", "key")
    return [(segment["value"], segment["rows"]) for segment in report["segments"]]


def list_verdicts(gate):
    return {result["segment"]: result["verdict"] for result in gate["segments"]}


def test_weighted_segment_scores_match_sklearn_with_unlabeled_rows_on_stdin(rng, model_path):
    frame, model = (
        make_churn_frame(rng, 900).assign(w=rng.random(900)),
        bagging_cli.load(model_path),
    )
    frame.loc[::7, "y"] = None
    flags = ["-m", model_path, "--by", "plan", "--weight", "w"]
    report = get_evaluation_report(*flags, stdin=frame.to_csv(index=False))
    assert report["by"] == "plan"
    for segment, (plan, rows) in zip(
        report["segments"], frame.dropna().groupby("plan"), strict=True
    ):
        assert (segment["value"], segment["rows"], segment["class"]) == (plan, len(rows), "yes")
        y_true, y_pred = rows["y"] == "yes", model.predict(rows) == "yes"
        expected = np.average([y_true, model.predict_proba(rows)["yes"]], 1, rows["w"])
        assert [segment["base_rate"], segment["mean_prediction"]] == pytest.approx(expected)
        recall = segment["metrics"]["recall"]
        assert recall["value"] == pytest.approx(
            recall_score(y_true, y_pred, sample_weight=rows["w"])
        )
        assert recall["low"] < recall["value"] < recall["high"]


@pytest.mark.parametrize("flags", [[], ["--time", "day"], ["--group", "site"]])
def test_cross_validation_assigns_each_row_to_its_segment(rng, flags):
    frame = pd.DataFrame({"x": rng.random(900), "site": rng.choice(list("abcdef"), 900)})
    frame["day"], frame["y"] = (
        rng.permutation(900),
        rng.normal(size=900) + 20 * (frame["site"] == "c"),
    )
    frame.loc[::9, "y"] = None
    flags = ["-t", "y", "--features", "x", "--by", "site", "--require", "mae<12", *flags]
    report = get_evaluation_report(write_frame(frame), *flags, exit_code=3)
    base_rates = [segment["base_rate"] for segment in report["segments"]]
    assert base_rates == pytest.approx([0, 0, 20, 0, 0, 0], abs=0.5)
    assert sum(segment["rows"] for segment in report["segments"]) == report["rows"]
    assert list_verdicts(report["gates"][0]) == dict.fromkeys("abdef", "passed") | {"c": "failed"}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (range(100, 0, -1), [(f"{i + 1} to {i + 20}", 20) for i in range(0, 100, 20)]),
        (["10", "9", "", "9.0"] * 5, [("9", 10), ("10", 5), (None, 5)]),
        (["b", "", " a", "a"] * 5, [("a", 10), ("b", 5), (None, 5)]),
        ([""] * 5, [(None, 5)]),
        (
            [*range(-10, 0), *[0] * 80, *range(1, 11)],
            [("-10 to -1", 10), ("0", 80), ("1 to 10", 10)],
        ),
        (["$1,200.50", "$900.00"] * 5, [("$900.00", 5), ("$1,200.50", 5)]),
        (["01/02/2024", "13/01/2024"] * 5, [("13/01/2024", 5), ("01/02/2024", 5)]),
    ],
)
def test_segments_are_sorted_levels_or_ranges(model_path, cells, expected):
    assert list_segments(model_path, list(cells)) == expected


def test_dates_are_binned(model_path):
    dates = pd.date_range("2024-01-01", periods=50)
    assert list_segments(model_path, dates)[0] == ("2024-01-01 to 2024-01-10", 10)


def test_numeric_category_is_not_binned(rng):
    frame = make_churn_frame(rng, 300).assign(store=np.arange(300) % 20)
    report = bagging_cli.evaluate(frame, "y", by="store", categorical="store", cv=2)
    assert [segment.value for segment in report.segments] == list(map(str, range(20)))


def test_many_rare_values_are_pooled(rng, model_path):
    frame = make_churn_frame(rng, 200).assign(key=["guest"] * 100 + [f"u{i}x" for i in range(100)])
    arguments = [write_frame(frame), "-m", model_path, "--by", "key", "--require", "accuracy>0.5"]
    report = get_evaluation_report(*arguments)
    assert [segment.get("pooled") for segment in report["segments"]] == [None, 100]
    assert list_verdicts(report["gates"][0]) == {"guest": "passed"}
    assert "(100 rare values)" in run_cli("evaluate", *arguments).text


def test_multiclass_segment_reports_its_most_frequent_class():
    report = get_evaluation_report(PENGUINS, "-t", "species", "--by", "island", "--cv", 2)
    assert [segment["class"] for segment in report["segments"]] == ["Gentoo", "Chinstrap", "Adelie"]
    assert report["segments"][2]["base_rate"] == 1


def test_gate_that_holds_overall_fails_for_one_segment_in_every_format(rng, model_path):
    frame = make_churn_frame(rng, 1500)
    frame.loc[:9, "plan"] = "<b>tiny</b>"
    arguments = [write_frame(frame), "-m", model_path, "--by", "plan", "--require", "recall>=0.7"]
    report = get_evaluation_report(*arguments, exit_code=3)
    assert get_metric_value(report, "recall") > 0.7
    expected = {"<b>tiny</b>": "skipped", "free": "passed", "long": "failed", "short": "passed"}
    assert list_verdicts(report["gates"][0]) == expected
    text = run_cli("evaluate", *arguments, exit_code=3).text
    markdown = run_cli("evaluate", *arguments, "--markdown", "--html", "r.html", exit_code=3).text
    recall = report["segments"][2]["metrics"]["recall"]
    for output in (text, markdown, page := Path("r.html").read_text()):
        assert "holds in 2 of 4 segments; fails for" in output
        assert "{value:.3f} ({low:.3f} to {high:.3f})".format(**recall) in output
    assert "<b>tiny" not in markdown + page


def test_gate_tolerates_sampling_noise_unless_it_tests_a_bound(rng, model_path):
    frame, model = make_churn_frame(rng, 2000, noisy_fraction=0), bagging_cli.load(model_path)
    frame["plan"] = [f"p{i % 40}" for i in range(2000)]
    rules = ["accuracy>=0.82", "accuracy.high>=0.82", "accuracy.low>=0.82"]
    gates = bagging_cli.evaluate(frame, model=model, by="plan", require=rules).gates
    assert all(gate.value > 0.82 for gate in gates)
    assert [gate.passed for gate in gates] == [True, True, False]
    assert {result.verdict for result in gates[0].segments} == {"passed", "inconclusive"}


def test_gate_skips_segment_without_positives(rng, model_path):
    arguments = [write_frame(make_churn_frame(rng, 300)), "-m", model_path, "--by", "y"]
    rules = ["--require", "recall>0.5", "--require", "roc_auc>0.5", "--require", "mcc>0.1"]
    gates = get_evaluation_report(*arguments, *rules)["gates"]
    assert list_verdicts(gates[0]) == {"no": "skipped", "yes": "passed"}
    assert list_verdicts(gates[1]) == list_verdicts(gates[2]) == {"no": "skipped", "yes": "skipped"}


def test_comparison_fails_if_better_model_is_worse_in_one_segment(rng):
    def make_frame(common_offset, rare_offset):
        x, is_rare = rng.random(1000), rng.random(1000) < 0.1
        y = x + np.where(is_rare, rare_offset, common_offset) + rng.normal(0, 0.3, 1000)
        return pd.DataFrame({"x": x, "plan": np.where(is_rare, "rare", "common"), "y": y})

    new_model, old_model = (bagging_cli.train(make_frame(*pair), "y") for pair in [(0, 1), (1, 0)])
    frame, models = make_frame(0, 0), {"model": new_model, "against": old_model}
    assert bagging_cli.evaluate(frame, **models).passed
    report = bagging_cli.evaluate(frame, **models, by="plan")
    assert not report.passed
    assert list_verdicts(report.describe()["gates"][0]) == {"common": "passed", "rare": "failed"}


@pytest.mark.parametrize(
    ("flags", "exit_code", "message"),
    [
        (["--by", "iland"], 1, 'Closest: "island"'),
        (["--by", "island", "--bootstrap", 5], 2, "--by cannot be used with --bootstrap"),
    ],
)
def test_invalid_usage_is_rejected(flags, exit_code, message):
    assert message in run_cli("evaluate", PENGUINS, "-t", "sex", *flags, exit_code=exit_code).stderr
