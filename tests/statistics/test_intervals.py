"""Intervals against SciPy and against formulas, and the cases that have no interval."""

import numpy as np
import pytest
from scipy import stats

from bagging_cli import bootstrap

# In standard errors. The difference of two Monte Carlo bounds has a deviation of 0.04 to 0.07.
TOLERANCE = 0.2


def estimate_statistic(columns, statistic, **options):
    return bootstrap(columns, statistic, **options).statistics[-1]


def assert_matches_scipy(actual, expected):
    tolerance = TOLERANCE * expected.standard_error
    assert (actual.low, actual.high) == pytest.approx(expected.confidence_interval, abs=tolerance)
    assert actual.standard_error == pytest.approx(expected.standard_error, rel=0.04)


@pytest.mark.parametrize("method", ["bca", "percentile"])
@pytest.mark.parametrize("row_count", [60, 600])
@pytest.mark.parametrize(
    ("expression", "function"),
    [
        ("mean(x)", lambda x, y, axis: x.mean(axis)),
        ("sum(x)", lambda x, y, axis: x.sum(axis)),
        ("sum(x) / sum(y)", lambda x, y, axis: x.sum(axis) / y.sum(axis)),
        ("std(x)", lambda x, y, axis: x.std(axis, ddof=1)),
        ("median(x)", lambda x, y, axis: np.median(x, axis)),
    ],
)
def test_interval_matches_scipy(rng, expression, function, row_count, method):
    x, y = rng.gamma(2, size=(2, row_count))
    expected = stats.bootstrap((x, y), function, paired=True, method=method, rng=rng)
    assert_matches_scipy(estimate_statistic({"x": x, "y": y}, expression, method=method), expected)


def test_contrasts_match_scipy(rng):
    a, b = rng.gamma(2, size=80), rng.gamma(3, size=300)
    columns = {"x": np.append(a, b), "arm": ["a"] * 80 + ["b"] * 300}
    actual = estimate_statistic(columns, "mean(x)", by="arm", baseline="a", level=0.9)
    for interval, operator in (actual.difference, np.subtract), (actual.ratio, np.divide):

        def compute_contrast(a, b, axis, operator=operator):
            return operator(b.mean(axis), a.mean(axis))

        assert interval.value == pytest.approx(compute_contrast(a, b, 0))
        expected = stats.bootstrap((a, b), compute_contrast, confidence_level=0.9, rng=rng)
        assert_matches_scipy(interval, expected)


def test_merged_units_keep_standard_error(rng):
    x = 100 + rng.normal(size=70_001)
    total, median, count = bootstrap({"x": x}, ["sum(x)", "median(x)", "count()"]).statistics
    assert total.standard_error == pytest.approx(x.std() * len(x) ** 0.5, rel=0.03)
    expected = stats.quantile_test(x).confidence_interval()
    assert (median.low, median.high) == pytest.approx(expected, abs=0.2 * median.standard_error)
    assert (count.value, count.low) == (len(x), None)


@pytest.mark.parametrize("stratum_count", [3, 300])
def test_strata_remove_their_variance(rng, stratum_count):
    strata, noise = np.arange(600) % stratum_count, rng.normal(size=600)
    columns = {"x": 10 * strata + noise, "s": strata}
    actual = estimate_statistic(columns, "mean(x)", stratify="s", bags=1999)
    assert actual.standard_error == pytest.approx(600**-0.5, rel=0.12)
    assert actual.width == pytest.approx(2 * 1.96 * actual.standard_error, rel=0.12)


def test_weights_give_linearized_standard_error(rng):
    x, weights = rng.normal(size=1000), rng.integers(0, 4, 1000)
    actual = estimate_statistic({"x": x, "w": weights}, "mean(x)", weight="w")
    assert actual.value == pytest.approx(np.average(x, weights=weights))
    assert (actual.rows, actual.missing) == (np.count_nonzero(weights), 0)
    expected = np.linalg.norm(weights * (x - actual.value)) / weights.sum()
    assert actual.standard_error == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize(
    ("values", "expression", "message"),
    [
        (range(9), "mean(x)", "too few rows (9)"),
        ([0.1] * 50, "mean(x)", "no variation"),
        ([0.1] * 50, "std(x)", "no variation"),
        ([0.1] * 50, "median(x)", "no variation"),
        ([0.1] * 50, "corr(x, y)", "undefined"),
        (range(499), "quantile(x, 0.99)", "needs 500 rows, and has 499"),
        (range(50), "quantile(x, 1)", "a minimum or a maximum"),
        (range(50), "quantile(x, 1e-320)", "a minimum or a maximum"),
        (range(-25, 25), "1 / mean(x)", "unbounded"),
        ([1e308] * 50, "sum(x)", "undefined"),
        *(
            ([np.nan] * 50, expression, "every row has a missing value")
            for expression in ("median(x)", "trimmed_mean(x, 0.1)", "corr(x, y)", "var(x)")
        ),
    ],
)
def test_failure_has_message_and_no_interval(values, expression, message):
    actual = estimate_statistic(
        {"x": list(values), "y": list(range(len(values)))}, expression, bags=999
    )
    assert (actual.low, actual.high, actual.standard_error) == (None, None, None)
    assert message in actual.message


@pytest.mark.parametrize("expression", ["mean(x < 0)", "mean(has_failed)"])
def test_proportion_without_events_has_wilson_interval(expression):
    actual = estimate_statistic({"x": list(range(100)), "has_failed": [0] * 100}, expression)
    assert (actual.low, actual.high) == pytest.approx(
        stats.binomtest(0, 100).proportion_ci(0.95, "wilson")
    )


def test_wilson_interval_uses_effective_row_count():
    columns = {"x": [0] * 100, "w": [1] * 20 + [1e-9] * 80}
    expected = stats.binomtest(0, 20).proportion_ci(0.95, "wilson").high
    assert estimate_statistic(columns, "mean(x)", weight="w").high == pytest.approx(expected)


def test_tied_median_has_interval_of_one_value(rng):
    actual = estimate_statistic({"x": rng.choice([1, 4, 5], 1000, p=[0.2, 0.6, 0.2])}, "median(x)")
    assert (actual.low, actual.value, actual.high) == (4, 4, 4)
    assert "tied" in actual.message


def test_contrast_has_no_interval_if_baseline_has_none(rng):
    columns = {"x": rng.uniform(size=53), "arm": ["a"] * 3 + ["b"] * 50}
    actual = estimate_statistic(columns, "mean(x)", by="arm", baseline="a")
    assert actual.low < actual.high
    assert actual.difference.low is None
    assert "in the baseline, too few rows" in actual.difference.message


def make_arms(event_counts, row_counts):
    """Return a 0/1 column x with `event_counts` ones, in the segments a and b of `row_counts`."""
    x = [*(np.arange(n) < k).tolist() for k, n in zip(event_counts, row_counts, strict=True)]
    return {"x": list(map(int, x)), "arm": np.repeat(["a", "b"], row_counts).tolist()}


@pytest.mark.parametrize(
    ("event_counts", "row_counts", "expected"),
    [((0, 0), (20, 10), (-0.1611, 0.2775)), ((0, 10), (20, 10), (0.6791, 1))],
)
def test_difference_of_extreme_proportions_has_newcombe_interval(
    event_counts, row_counts, expected
):
    actual = estimate_statistic(
        make_arms(event_counts, row_counts), "mean(x)", by="arm", baseline="a"
    )
    assert (actual.difference.low, actual.difference.high) == pytest.approx(expected, abs=1e-4)
    assert actual.ratio.low is None


def test_gates_pass_for_segment_without_events():
    rules = ["rate.difference.high<0", "rate.ratio.high<0.5"]
    options = {"by": "arm", "baseline": "a", "require": rules, "independent": True}
    report = bootstrap(make_arms((50, 0), (1000, 1000)), "rate=mean(x)", **options)
    assert report.passed
    baseline, actual = report.statistics
    # At the upper bound r of the ratio, the upper bound of b - r * a is 0.
    ratio = actual.ratio.high
    assert np.hypot(actual.high, ratio * (0.05 - baseline.low)) == pytest.approx(ratio * 0.05)
    assert actual.ratio.low == actual.ratio.value == 0


def test_interval_of_few_rows_is_as_wide_as_student_interval(rng):
    x = stats.norm.ppf(np.arange(1, 13) / 13)
    actual = estimate_statistic({"x": rng.permutation(x)}, "mean(x)", independent=True)
    expected = stats.ttest_1samp(x, 0).confidence_interval()
    assert (actual.low, actual.high) == pytest.approx(expected, rel=0.06)
    assert actual.standard_error == pytest.approx(stats.sem(x), rel=0.03)
