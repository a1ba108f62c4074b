"""Checks of training data: identifiers, constants, duplicates, label errors and outliers."""

import numpy as np
import pandas as pd
import pytest
from helpers import PENGUINS, read_dataset, run_cli, write_table
from json_reports import get_check_findings, get_flagged_columns

from bagging_cli.checks.outliers import find_outliers

HEAVY_TAILED_SAMPLERS = {
    "lognormal": lambda rng: rng.lognormal(8, 2, 2000),
    "pareto": lambda rng: rng.pareto(1.2, 2000),
    "zipf": lambda rng: rng.zipf(2, 2000),
    "zero_inflated": lambda rng: (rng.random(2000) < 0.02) * rng.lognormal(7, 1.5, 2000),
}


def test_id_and_constant_columns_fail_only_with_fail_on(rng):
    x, y = rng.random((2, 50))
    path = write_table(id=range(50), same=[7] * 50, empty=[""] * 50, x=x, y=y)
    expected = {("id", "id"), ("constant", "same"), ("constant", "empty")}
    assert get_flagged_columns(path, "-t", "y") == expected
    command_result = run_cli("check", path, "-t", "y", "--fail-on", "leak,constant", exit_code=3)
    assert "FAILED     constant" in command_result.text


@pytest.mark.parametrize(
    ("finding_type", "message"),
    [("constants", "leak, outlier, group"), ("drift", "a kind that --target can report")],
)
def test_unknown_or_inapplicable_fail_on_value_is_rejected(finding_type, message):
    command_result = run_cli(
        "check", PENGUINS, "-t", "species", "--fail-on", finding_type, exit_code=2
    )
    assert message in command_result.stderr


def test_duplicate_findings_include_line_numbers(rng):
    x, z, y = rng.random((3, 100))
    path = write_table(x=[*x, x[0], x[1]], z=[*z, z[0], z[1]], y=[*y, y[0], 0.5])
    findings = get_check_findings(path, "-t", "y")
    actual = [(finding["kind"], finding["lines"]) for finding in findings]
    assert actual == [("duplicate", [2, 102]), ("duplicate", [3, 103])]


def test_chance_duplicates_are_not_reported(rng):
    path = write_table(x=rng.integers(3, size=200), y=rng.integers(99, size=200))
    assert not get_check_findings(path, "-t", "y")


def test_flipped_labels_rank_first():
    frame = pd.read_csv(PENGUINS)
    frame.loc[[53, 200, 300], "species"] = ["Gentoo", "Chinstrap", "Gentoo"]
    findings = get_check_findings("-t", "species", stdin=frame.to_csv(index=False))
    line_numbers = [finding["lines"][0] for finding in findings if finding["kind"] == "label"]
    assert set(line_numbers[:5]) >= {55, 202, 302}


def test_overlapping_minority_class_is_not_flagged_as_mislabeled(rng):
    x = rng.random(5000)
    y = rng.random(5000) < np.where(x > 0.95, 0.55, 0.002)
    findings = get_check_findings(write_table(x=x, z=rng.random(5000), y=y), "-t", "y")
    assert sum(y[finding["lines"][0] - 2] for finding in findings) <= 0.05 * y.sum()


@pytest.mark.parametrize("flip_count", [0, 240])
def test_flips_that_outnumber_rare_classes_are_found(rng, flip_count):
    codes = rng.permutation(np.repeat(np.arange(7), [3000, 700, 200, 30, 20, 12, 10]))
    features = rng.normal(size=(7, len(codes))) + 7 * np.eye(7)[:, codes]
    codes[:flip_count] = (codes[:flip_count] + rng.integers(1, 7, flip_count)) % 7
    path = write_table(
        **dict(zip("abcdefg", features, strict=True)), y=np.array(list("STUVWXY"))[codes]
    )
    findings = get_check_findings(path, "-t", "y")
    row_indices = np.array([finding["lines"][0] - 2 for finding in findings])
    assert (row_indices < flip_count).sum() >= 0.9 * flip_count
    assert (row_indices >= flip_count).sum() <= 2


def test_logistic_noise_is_not_flagged_as_mislabeled(rng):
    x, z = rng.normal(size=(2, 4000))
    y = rng.random(4000) < 1 / (1 + np.exp(1.4 - x - z))
    assert len(get_check_findings(write_table(x=x, z=z, y=y), "-t", "y")) <= 4


def test_random_labels_are_not_flagged_as_mislabeled(rng):
    levels = np.char.add("v", rng.integers(850, size=3000).astype(str))
    path = write_table(c=levels, y=rng.choice(["a", "b"], 3000, p=[0.7, 0.3]))
    assert "label" not in [finding["kind"] for finding in get_check_findings(path, "-t", "y")]


@pytest.mark.parametrize("outliers", [[99_999_999], [99_999_999] * 20, [-999_999, 4e6, 7e6]])
def test_outlier_finding_includes_line_numbers(rng, outliers):
    x = rng.random(1000)
    path = write_table(x=x, y=[*outliers, *rng.lognormal(5, 0.6, 1000 - len(outliers))])
    (finding,) = get_check_findings(path, "-t", "y", exit_code=3)
    assert (finding["kind"], finding["lines"]) == ("outlier", list(range(2, 2 + len(outliers))))


@pytest.mark.parametrize("distribution", HEAVY_TAILED_SAMPLERS)
def test_heavy_tailed_target_has_no_outliers(rng, distribution):
    for _ in range(15):
        targets = HEAVY_TAILED_SAMPLERS[distribution](rng)
        assert not find_outliers(
            read_dataset(write_table(x=range(2000), y=targets), task="regression")
        )


@pytest.mark.parametrize(
    ("target_value", "is_outlier"), [(-100, True), (999, True), (0, False), (990, False)]
)
def test_missing_value_sentinel_in_target_is_outlier(rng, target_value, is_outlier):
    y = rng.normal(400, 25, 600).round(1)
    y[:90] = target_value
    command_result = run_cli(
        "check", write_table(x=rng.normal(size=600), y=y), "-t", "y", "--fail-on", "none"
    )
    assert (f'line 2 has {target_value} in "y"' in command_result.text) == is_outlier
