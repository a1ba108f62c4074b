"""The `bootstrap` command and function: options, gates and output formats."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import PENGUINS, run_cli, run_subprocess, write_table
from markdown_it import MarkdownIt

import bagging_cli

MASS = ("--stat", "m=mean(body_mass_g)")
COMPARISON = (*MASS, "--by", "species", "--baseline", "Adelie")


def run_bootstrap(*options, exit_code=0):
    return run_cli("bootstrap", PENGUINS, *options, exit_code=exit_code)


def test_json_has_each_segment_and_contrast():
    report = run_bootstrap(*COMPARISON, "--json").json
    means = pd.read_csv(PENGUINS).groupby("species")["body_mass_g"].mean()
    assert {item["by"]: item["value"] for item in report["statistics"]} == pytest.approx(
        dict(means)
    )
    adelie, _, gentoo = report["statistics"]
    assert adelie["low"] < adelie["value"] < adelie["high"]
    assert adelie["difference"] is adelie["ratio"] is None
    assert gentoo["difference"]["value"] == pytest.approx(means["Gentoo"] - means["Adelie"])
    assert gentoo["ratio"]["low"] < means["Gentoo"] / means["Adelie"] < gentoo["ratio"]["high"]
    options = {"by": "species", "baseline": "Adelie"}
    assert bagging_cli.bootstrap(PENGUINS, MASS[1], **options).describe() == report


def test_output_depends_only_on_rows_and_seed():
    options = (*COMPARISON, "--stat", "trimmed_mean(bill_length_mm, 0.2)", "--json")
    expected = run_bootstrap(*options, "-j", 1).stdout
    assert run_bootstrap(*options, "-j", 3).stdout == expected
    assert run_cli("bootstrap", *options, stdin=PENGUINS.read_bytes()).stdout == expected
    assert run_bootstrap(*options, "--seed", 1).stdout != expected


def test_pipe_is_read_again_for_detection(small_blocks, rng):
    ids = np.arange(300) % 50
    path = Path(write_table(x=rng.normal(size=50)[ids], key=ids))
    result = run_cli("bootstrap", "--stat", "mean(x)", stdin=path.read_bytes())
    assert '50 groups by "key", since rows of one group are correlated' in result.text


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("m.high<6000", [True, True, True]),
        (" m > 3700", [False, True, True]),
        ("m.difference.low>0", [False, True]),
        ("m.ratio>=110%", [False, True]),
        ("quantile(year, 0.999).high<3000", [False] * 3),
    ],
)
def test_gate_is_tested_in_each_segment(rule, expected):
    options = (*COMPARISON, "--stat", "quantile(year, 0.999)", "--require", rule, "--json")
    report = run_bootstrap(*options, exit_code=0 if all(expected) else 3).json
    assert [gate["passed"] for gate in report["gates"]] == expected


def test_gate_skips_small_segment_unless_no_other_remains(rng):
    path = write_table(x=rng.uniform(size=52), arm=["a"] * 50 + ["b"] * 2)
    arguments = ("bootstrap", path, "--stat", "m=mean(x)", "--by", "arm", "--baseline", "a")
    assert run_cli(*arguments, "--require", "m.high<1", "-q").text == ""
    assert "undefined" in run_cli(*arguments, "--require", "m.ratio.low>0", exit_code=3).text


@pytest.mark.parametrize(
    ("options", "exit_code", "message"),
    [
        ((), 2, "at least one --stat"),
        ((*MASS, "--stat", "m=count()"), 2, 'two statistics with the name "m"'),
        ((*MASS, "--baseline", "a"), 2, "--baseline needs --by"),
        ((*MASS, "--require", "n>1"), 2, 'on "m"'),
        ((*MASS, "--require", "m.ratio>1"), 2, "needs --baseline"),
        ((*MASS, "--level", "99.9%", "-k", 999), 2, "at least 1,999 resamples"),
        ((*MASS, "--level", 95), 2, "--level must be a number in (0, 1), got 95"),
        ((*MASS, "-k", "auto"), 2, "--bags must be an integer"),
        ((*MASS, "--method", "basic"), 2, "'bca' or 'percentile'"),
        ((*MASS, "--by", "species", "--baseline", "Emperor"), 1, 'It has "Adelie"'),
        ((*MASS, "--group", "sex", "--na", "NA"), 1, "Each row needs a --group"),
        ((*MASS, "--time", "island"), 1, "dates or numbers"),
        ((*MASS, "--weight", "island"), 1, "must be a number"),
    ],
)
def test_invalid_options_are_rejected(options, exit_code, message):
    assert message in run_bootstrap(*options, exit_code=exit_code).stderr


def test_narrow_interval_has_enough_digits(rng):
    path = write_table(x=1000 + 0.01 * rng.normal(size=100))
    assert (
        "1,000.0008  999.9989 to 1,000.0027" in run_cli("bootstrap", path, "--stat", "mean(x)").text
    )


def test_user_text_stays_text_in_every_format(rng):
    label = "<b>*a*|\x1b[31m"
    path = write_table(**{"x": rng.normal(size=80), "<i>": [label, "b"] * 40})
    arguments = ("bootstrap", path, "--stat", "m=mean(x)", "--by", "<i>", "--baseline", label)
    arguments += ("--require", "m<1")
    assert "\x1b" not in run_cli(*arguments, "--html", "page.html").text
    markdown = run_cli(*arguments, "--markdown").text
    assert markdown.startswith("### Passed: 2 gates")
    page = Path("page.html").read_text()
    for html in page, MarkdownIt("commonmark").enable("table").render(markdown):
        assert "&lt;b&gt;*a*|\\x1b[31m" in html
        assert "<i>" not in html
        assert "<b>*a*" not in html
    assert page.count("<svg") == 3  # the ratio is unbounded


def test_command_imports_no_slow_library():
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    result = run_subprocess("bootstrap", PENGUINS, *COMPARISON, "--require", "m>0", env=environment)
    module_names = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "numpy" in module_names
    assert not module_names & {"pandas", "scipy", "sklearn", "matplotlib"}


@pytest.mark.parametrize("is_path", [False, True])
def test_function_equals_expression(rng, is_path):
    ids = np.arange(240) % 60
    frame = pd.DataFrame({"x": rng.normal(size=60)[ids], "key": ids, "arm": ["a", "b", "b"] * 80})
    frame.to_csv("data.csv", index=False)
    statistics = {"expression": "mean(x)", "function": lambda rows: rows["x"].mean()}
    options = {"by": "arm", "baseline": "a", "bags": 199}
    expected, actual = (
        bagging_cli.bootstrap("data.csv" if is_path else frame, {name: statistic}, **options)
        for name, statistic in statistics.items()
    )
    assert actual.resampling == expected.resampling
    assert actual.resampling[0].column == "key"
    actual, expected = actual.statistics[1].difference, expected.statistics[1].difference
    assert (actual.low, actual.high) == pytest.approx((expected.low, expected.high))


def test_function_on_array_is_named_after_itself(rng):
    values = rng.normal(size=(50, 1))
    (estimate,) = bagging_cli.bootstrap(values, np.median, bags=99).statistics
    assert (estimate.name, estimate.value) == ("median", np.median(values))


@pytest.mark.parametrize(
    ("statistic", "options", "message"),
    [
        (3, {}, "an expression or a function"),
        (lambda rows: rows, {}, "must return one number"),
        (len, {"weight": "year"}, "cannot be used with a function"),
    ],
)
def test_invalid_function_is_rejected(statistic, options, message):
    with pytest.raises(bagging_cli.BaggingError, match=message):
        bagging_cli.bootstrap(PENGUINS, statistic, **options)
