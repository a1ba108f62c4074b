"""Measure `bootstrap`: its agreement with SciPy, its coverage, its speed and its memory."""

import argparse
import logging
import sys

import numpy as np
import pyarrow as pa
from measurement import (
    BAGGING_EXECUTABLE,
    BENCHMARK_DIRECTORY,
    COMPARISON_COLUMNS,
    measure_run,
    print_comparison,
)
from pyarrow import csv
from scipy import signal, stats
from table_output import print_header, print_row
from tables import CACHE_DIRECTORY

import bagging_cli

EXPRESSIONS = frozendict(mean="mean(x)", ratio="sum(x) / sum(y)", median="median(x)")
COVERAGE_RESAMPLE_COUNT = 999
SCIPY_STATISTICS = frozendict(
    {
        "mean(x)": lambda x, y, axis: x.mean(axis),
        "sum(x) / sum(y)": lambda x, y, axis: x.sum(axis) / y.sum(axis),
        "std(x)": lambda x, y, axis: x.std(axis, ddof=1),
        "corr(x, y)": lambda x, y, axis: stats.pearsonr(x, y, axis=axis).statistic,
        "median(x)": lambda x, y, axis: np.median(x, axis),
        "quantile(x, 0.9)": lambda x, y, axis: np.quantile(x, 0.9, axis),
        "trimmed_mean(x, 0.1)": lambda x, y, axis: stats.trim_mean(x, 0.1, axis),
    }
)


def draw_skewed(rng, row_count):
    x = rng.lognormal(size=row_count)
    return {"x": x, "y": rng.poisson(2 + np.minimum(x, 5)) * 1.0}


def draw_clustered(rng, group_count, mean_size, effect_size=1.0):
    """Return shuffled rows of groups of unequal size. Each group is in one of two arms."""
    ids = np.repeat(np.arange(group_count), rng.integers(1, 2 * mean_size, group_count))
    ids = rng.permutation(ids)
    x = effect_size * rng.normal(size=group_count)[ids] + rng.normal(size=len(ids))
    return {"x": x, "key": ids, "arm": ids % 2}


def draw_paired(rng, group_count, mean_size):
    columns = draw_clustered(rng, group_count, mean_size)
    return columns | {"arm": rng.integers(0, 2, len(columns["x"]))}


def draw_series(rng, row_count, coefficient):
    """Return a stationary AR(1) series. Its second half is the second arm."""
    x = signal.lfilter([1], [1, -coefficient], rng.normal(size=row_count + 500))[500:]
    return {"x": x, "arm": np.arange(row_count) * 2 // row_count}


def draw_interleaved(rng, row_count, coefficient):
    return draw_series(rng, row_count, coefficient) | {"arm": rng.integers(0, 2, row_count)}


NORMAL_TRUE_VALUES = frozendict({"mean(x)": 0, "median(x)": 0})
LOGNORMAL_TRUTHS = frozendict(
    {"mean(x)": np.exp(0.5), "median(x)": 1, "quantile(x, 0.95)": stats.lognorm.ppf(0.95, 1)}
)
DIFFERENCE_TRUTHS = frozendict({"difference": 0})
# By description: the generator, its arguments, and the true value of each statistic.
SCENARIOS = frozendict(
    {
        "Lognormal, 200 rows": (draw_skewed, (200,), LOGNORMAL_TRUTHS),
        "Lognormal, 2,000 rows": (draw_skewed, (2000,), LOGNORMAL_TRUTHS),
        "40 groups of about 25 rows": (draw_clustered, (40, 25), NORMAL_TRUE_VALUES),
        "200 groups, correlation 0.08": (draw_clustered, (200, 10, 0.3), NORMAL_TRUE_VALUES),
        "60 groups, each in one arm": (draw_clustered, (60, 10), DIFFERENCE_TRUTHS),
        "60 groups, each in both arms": (draw_paired, (60, 10), DIFFERENCE_TRUTHS),
        "AR(1) 0.5, 300 rows": (draw_series, (300, 0.5), NORMAL_TRUE_VALUES),
        "AR(1) 0.9, 1,000 rows": (draw_series, (1000, 0.9), NORMAL_TRUE_VALUES),
        "AR(1) 0.8, 5,000 rows": (draw_series, (5000, 0.8), NORMAL_TRUE_VALUES),
        "AR(1) 0.8, before and after": (draw_series, (2000, 0.8), DIFFERENCE_TRUTHS),
        "AR(1) 0.8, interleaved arms": (draw_interleaved, (2000, 0.8), DIFFERENCE_TRUTHS),
    }
)


def benchmark_agreement(arguments):
    """Print the largest distance between a bound and SciPy's, beside that between SciPy's seeds."""
    print_header(
        "Distance from SciPy's bounds, in standard errors",
        *("Statistic", "Method", "bagging", "SciPy with another seed"),
    )
    columns = draw_skewed(np.random.default_rng(0), 1000)
    for expression, function in SCIPY_STATISTICS.items():
        for method in ("bca", "percentile"):
            expected, other = (
                stats.bootstrap([*columns.values()], function, paired=True, method=method, rng=seed)
                for seed in range(2)
            )
            actual = bagging_cli.bootstrap(columns, expression, method=method).statistics[0]
            bounds = np.array([(actual.low, actual.high), other.confidence_interval])
            distances = np.abs(bounds - expected.confidence_interval) / expected.standard_error
            print_row(f"`{expression}`", method, *(f"{d:.3f}" for d in distances.max(axis=1)))


def find_covered(columns, truths):
    """Return whether each interval contains its true value. No option describes the structure."""
    options = {"bags": COVERAGE_RESAMPLE_COUNT, "jobs": 1}
    if "difference" in truths:
        report = bagging_cli.bootstrap(columns, "mean(x)", by="arm", baseline=0, **options)
        intervals = [report.statistics[1].difference]
    else:
        columns = {name: values for name, values in columns.items() if name != "arm"}
        intervals = bagging_cli.bootstrap(columns, list(truths), **options).statistics
    pairs = zip(intervals, truths.values(), strict=True)
    return [
        item.low is not None and item.low <= true_value <= item.high for item, true_value in pairs
    ]


def benchmark_coverage(arguments):
    print_header(f"Coverage of 95% intervals, {arguments.trials:,} tables each", "Data", "Coverage")
    rng = np.random.default_rng(0)
    for description, (draw_table, parameters, truths) in SCENARIOS.items():
        trials = [
            find_covered(draw_table(rng, *parameters), truths) for _ in range(arguments.trials)
        ]
        coverages = zip(truths, np.mean(trials, axis=0), strict=True)
        print_row(description, ", ".join(f"`{name}` {value:.1%}" for name, value in coverages))


def write_table(row_count):
    """Return the path of a cached CSV file with two measurements, an arm and repeated users."""
    if not (path := CACHE_DIRECTORY / f"bootstrap_{row_count}.csv").exists():
        rng = np.random.default_rng(0)
        columns = draw_skewed(rng, row_count)
        columns["x"] = columns["x"].round(4)
        columns["user"] = rng.integers(0, 1 + row_count // 10, row_count)
        columns["arm"] = columns["user"] % 2
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        csv.write_csv(pa.table(columns), path)
    return path


def benchmark_speed(arguments):
    path = write_table(row_count := arguments.rows or 100_000)
    title = f"Whole commands on {row_count:,} rows, compared with SciPy's percentile method"
    print_header(title, "Statistic", *COMPARISON_COLUMNS)
    for name, expression in EXPRESSIONS.items():
        print_comparison(
            [f"`{expression}`"],
            [BAGGING_EXECUTABLE, "bootstrap", path, "--stat", expression],
            [sys.executable, BENCHMARK_DIRECTORY / "peers" / "run_scipy.py", path, name],
        )


def benchmark_memory(arguments):
    path = write_table(row_count := arguments.rows or 10_000_000)
    print_header(f"{row_count:,} rows", "Options", "Time (s)", "Memory (MB)")
    for options in (
        *(["--stat", expression] for expression in EXPRESSIONS.values()),
        ["--stat", "median(x)", "--by", "arm", "--baseline", "0", "--group", "user"],
    ):
        run = measure_run([BAGGING_EXECUTABLE, "bootstrap", path, *options])
        print_row(f"`{' '.join(options)}`", f"{run.seconds:.1f}", f"{run.megabytes:,.0f}")


BENCHMARKS = frozendict(
    agreement=benchmark_agreement,
    coverage=benchmark_coverage,
    speed=benchmark_speed,
    memory=benchmark_memory,
)


def run_benchmarks(argv=None):
    """Run the benchmarks named in `argv`, or all of them if it names none."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help="the size of the table, for speed and memory")
    parser.add_argument("--trials", type=int, default=1000, help="tables per row of coverage")
    parser.add_argument(
        "names", nargs="*", choices=BENCHMARKS, metavar="NAME", help="%(choices)s (default: all)"
    )
    arguments = parser.parse_args(argv)
    for name in arguments.names or BENCHMARKS:
        BENCHMARKS[name](arguments)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    run_benchmarks()
