"""Compare estimated errors with test errors when rows are duplicated, grouped or time-ordered.

A case is a pair (train_frame, test_frame), with the target in the column y. The other columns are
renamed to c1, c2, ... before training, so that no result depends on a name.
"""

from datetime import date
from functools import partial

import numpy as np
import pandas as pd
from commands import MODEL_PATH, TEST_PATH, TRAIN_PATH, run_cli_json, write_csv
from public_data import CONFIRMATION_TABLES, LEAKING_COLUMNS, REAL_TABLES, load_table, split_table
from table_output import print_header, print_row

GENERATED_CASE_COUNT = 20  # per generator
REAL_SPLIT_COUNT, PUBLIC_SPLIT_COUNT = 5, 3
NIGHT_COUNT = 28
IRRELEVANT_DATE_CASE_COUNT = 100


def make_independent_rows(rng, row_count):
    """Generate i.i.d. rows with the features a to d, and y = 2a + b² + noise."""
    frame = pd.DataFrame(rng.normal(size=(row_count, 4)).round(3), columns=list("abcd"))
    return frame.assign(y=2 * frame["a"] + frame["b"] ** 2 + rng.normal(size=row_count))


def make_timestamps(row_count, frequency="D"):
    return pd.date_range("2012-01-01", periods=row_count, freq=frequency)


def split_by_date(frame, test_fraction):
    """Return a case whose test set is the latest `test_fraction` of `frame`."""
    cutoff_date = frame["date"].sort_values().iloc[round((1 - test_fraction) * len(frame))]
    return frame[frame["date"] < cutoff_date], frame[frame["date"] >= cutoff_date]


def make_random_walk_case(rng, test_fraction=0.1):
    """Generate a daily series with a random walk added to the target."""
    frame = make_independent_rows(rng, 2000).assign(date=make_timestamps(2000))
    frame["y"] += rng.normal(size=2000).cumsum()
    return split_by_date(frame, test_fraction)


def make_trend_case(rng, test_fraction=0.1):
    """Generate a series with a linear trend, in shuffled row order."""
    frame = make_independent_rows(rng, 3000).assign(date=make_timestamps(3000, "6h"))
    frame["y"] += np.linspace(0, 40, 3000)
    return split_by_date(frame.sample(frac=1, random_state=rng), test_fraction)


def make_weather_case(rng, test_fraction=0.1):
    """Generate a stationary, autocorrelated daily series, in reverse chronological order."""
    smoothed_noise = pd.Series(rng.normal(size=1500)).ewm(halflife=10).mean().to_numpy()
    frame = make_independent_rows(rng, 1500).assign(date=make_timestamps(1500))
    frame["y"] += 20 * smoothed_noise
    return split_by_date(frame[::-1], test_fraction)


def make_stores_case(rng, test_fraction=0.1):
    """Generate panel data: 30 stores over 200 days, each with an intercept and a random walk."""
    frame = make_independent_rows(rng, 6000)
    frame = frame.assign(store_id=np.arange(30).repeat(200), date=np.tile(make_timestamps(200), 30))
    store_effects = rng.normal(size=(30, 200)).cumsum(1) / 2 + 10 * rng.normal(size=(30, 1))
    frame["y"] += store_effects.ravel()
    return split_by_date(frame, test_fraction)


def make_patients_case(rng):
    """Generate 1 to 11 near-duplicate rows for each of 600 patients, and test on 200 patients."""
    frame = make_independent_rows(rng, 600)
    patient_ids = np.arange(600).repeat(rng.integers(1, 12, 600))
    frame = frame.iloc[patient_ids].assign(patient_id=patient_ids)
    frame[list("abcdy")] += rng.normal(size=(len(frame), 5)).round(3) / 10
    return frame[patient_ids < 400], frame[patient_ids >= 400]


def make_near_duplicates_case(rng):
    """Generate shuffled clusters of 1 to 11 rows that differ by 3% of a standard deviation."""
    frame = make_independent_rows(rng, 600)
    cluster_ids = rng.permutation(np.arange(600).repeat(rng.integers(1, 12, 600)))
    frame = frame.iloc[cluster_ids] + 0.03 * rng.normal(size=(len(cluster_ids), 5)).round(2)
    return frame[cluster_ids < 400], frame[cluster_ids >= 400]


def make_households_case(rng):
    """Generate 6 shuffled rows for each of 600 households, which share only an intercept."""
    household_ids = rng.permutation(3600) // 6
    frame = make_independent_rows(rng, 3600).assign(household=[f"H{i}" for i in household_ids])
    frame["y"] += rng.normal(0, 3, 600)[household_ids]
    return frame[household_ids < 400], frame[household_ids >= 400]


def make_category_case(rng):
    """Generate a category of 600 levels with Zipf frequencies, which recur in the test set."""
    frequencies = 1 / np.arange(10, 610)
    level_codes = rng.choice(600, 6000, p=frequencies / frequencies.sum())
    frame = make_independent_rows(rng, 6000).assign(manager=[f"M{code}" for code in level_codes])
    frame["y"] += rng.normal(0, 3, 600)[level_codes]
    return frame[:4000], frame[4000:]


def make_independent_case(rng):
    """Generate i.i.d. rows with a row number."""
    frame = make_independent_rows(rng, 3000).assign(row_number=range(3000))
    return frame[:2000], frame[2000:]


def make_encoded_date_case(encode_dates, rng):
    """Generate a stationary series whose dates are replaced by `encode_dates(dates)`."""
    return [frame.assign(date=encode_dates(frame["date"].dt)) for frame in make_weather_case(rng)]


def make_resampled_case(rng):
    """Generate a training set that is sampled with replacement, and an independent test set."""
    frame = make_independent_rows(rng, 3000)
    return frame[:1500].sample(4000, replace=True, random_state=rng), frame[1500:]


CASE_GENERATORS = frozendict(
    {
        "independent": make_independent_case,
        "skewed category": make_category_case,
        "near-duplicates": make_near_duplicates_case,
        "households": make_households_case,
        "resampled": make_resampled_case,
        "patients": make_patients_case,
        "stores": make_stores_case,
        "weather": make_weather_case,
        "weather, compact dates": partial(make_encoded_date_case, lambda dt: dt.strftime("%Y%m%d")),
        "weather, month counter": partial(
            make_encoded_date_case, lambda dt: dt.year * 12 + dt.month
        ),
        "weather, day counter": partial(
            make_encoded_date_case, lambda dt: dt.date.map(date.toordinal)
        ),
        "trend": make_trend_case,
        "random walk": make_random_walk_case,
        "trend, doubled horizon": partial(make_trend_case, test_fraction=0.2),
        "random walk, doubled horizon": partial(make_random_walk_case, test_fraction=0.2),
    }
)


def make_duplicated_case(frame, seed):
    """Split `frame` at random, and duplicate every training row."""
    train_frame, test_frame = split_table(frame, seed)
    return pd.concat([train_frame] * 2), test_frame


def split_by_area(frame, seed):
    """Group `frame` into grid cells of about 10 km, and test on a random 25% of the cells."""
    area_ids = frame.groupby([frame["longitude"] // 0.1, frame["latitude"] // 0.1]).ngroup()
    test_mask = (np.random.default_rng(seed).random(area_ids.max() + 1) < 0.25)[area_ids]
    frame = frame.assign(area_id=area_ids)
    return frame[~test_mask], frame[test_mask]


def split_by_country(frame, seed):
    """Test on a random 25% of the countries."""
    country_codes = frame["Country"].factorize()[0]
    test_mask = (np.random.default_rng(seed).random(country_codes.max() + 1) < 0.25)[country_codes]
    return frame[~test_mask], frame[test_mask]


def split_by_month(frame, date_column, first_month, is_day_first=False):
    """Return an expanding-window case for each month from `first_month` (YYYY-MM) onward."""
    months = pd.to_datetime(frame[date_column], dayfirst=is_day_first).dt.strftime("%Y-%m")
    test_months = [month for month in sorted(set(months)) if month >= first_month]
    return [(frame[months < month], frame[months == month]) for month in test_months]


def load_real_cases(data_directory):
    """Return lists of cases from the public tables, keyed by their label in the output."""

    def load_frame(name, target_name=None):
        target_name = target_name or REAL_TABLES[name][0]
        return load_table(data_directory, name).rename(columns={target_name: "y"})

    def make_cases(make_case, name):
        frame = load_frame(name)
        return [make_case(frame, seed) for seed in range(REAL_SPLIT_COUNT)]

    seoul_frame = load_frame("seoul_bike_bom", "Rented Bike Count")
    life_frame = load_frame("life_expectancy", "Life expectancy ").dropna(subset="y")
    return {
        "ames, duplicated": make_cases(make_duplicated_case, "ames"),
        "german_credit, duplicated": make_cases(make_duplicated_case, "german_credit"),
        "california_housing, new areas": make_cases(split_by_area, "california_housing"),
        "life_expectancy, new countries": [
            split_by_country(life_frame, seed) for seed in range(REAL_SPLIT_COUNT)
        ],
        "bike_hour, next month": split_by_month(load_frame("bike_hour"), "dteday", "2012-03"),
        "seoul_bike, next month": split_by_month(seoul_frame, "Date", "2018-06", is_day_first=True),
    }


def anonymize_columns(frame):
    """Rename every column but y to c1, c2, ..."""
    names = frame.columns.drop("y")
    return frame.rename(columns={name: f"c{i}" for i, name in enumerate(names, 1)})


def evaluate_case(train_frame, test_frame, *options):
    """Return the split strategy, the estimated errors, the test error and the interval coverage.

    The error is the RMSE, or the error rate for a target of classes, whose coverage is NaN.
    """
    train_frame, test_frame = map(anonymize_columns, (train_frame, test_frame))
    is_classification = train_frame["y"].nunique() == 2 or train_frame["y"].dtype == "str"
    task = "classification" if is_classification else "regression"
    fit_arguments = [write_csv(train_frame, TRAIN_PATH), "-t", "y", "--task", task, *options]
    test_arguments = [write_csv(test_frame, TEST_PATH), "-m", MODEL_PATH]
    if not is_classification:
        test_arguments += ["--interval", 0.9]
    train_report = run_cli_json("train", *fit_arguments, "-o", MODEL_PATH)
    cv_metrics = run_cli_json("evaluate", *fit_arguments)["metrics"]
    test_metrics = run_cli_json("evaluate", *test_arguments)["metrics"]
    metric = "accuracy" if is_classification else "rmse"
    scores = train_report["oob"][metric], cv_metrics[metric]["value"], test_metrics[metric]["value"]
    oob_error, cv_error, test_error = (1 - np.array(scores)) if is_classification else scores
    return {
        "strategy": train_report["split"]["by"],
        "oob_error": oob_error,
        "cv_error": cv_error,
        "test_error": test_error,
        "coverage": np.nan if is_classification else test_metrics["coverage"]["value"],
    }


def benchmark_error_estimates(data_directory):
    """Print the ratio of estimated error to test error, with and without structure detection."""
    print_header(
        "Estimated error / test error",
        *("Table", "Split strategy", "`train`", "`evaluate -t`", "90% interval coverage"),
        "With `--independent`",
    )
    generated_cases = {
        label: [make_case(np.random.default_rng(seed)) for seed in range(GENERATED_CASE_COUNT)]
        for label, make_case in CASE_GENERATORS.items()
    }
    for label, cases in (load_real_cases(data_directory) | generated_cases).items():
        case_results = pd.DataFrame(evaluate_case(*case) for case in cases)
        baseline_results = pd.DataFrame(evaluate_case(*case, "--independent") for case in cases)
        mean_metrics = case_results.mean(numeric_only=True)
        baseline_means = baseline_results.mean(numeric_only=True)
        baseline_fields = [
            f"{baseline_means.cv_error / baseline_means.test_error:.2f}",
            _format_coverage(baseline_means.coverage),
        ]
        print_row(
            label,
            _format_strategies(case_results),
            f"{mean_metrics.oob_error / mean_metrics.test_error:.2f}",
            f"{mean_metrics.cv_error / mean_metrics.test_error:.2f}",
            _format_coverage(mean_metrics.coverage),
            ", ".join(filter(None, baseline_fields)),
        )


def _format_strategies(results):
    strategy_counts = results["strategy"].value_counts()
    return ", ".join(f"{name} ({case_count})" for name, case_count in strategy_counts.items())


def _format_coverage(coverage):
    return "" if np.isnan(coverage) else f"{coverage:.1%}"


def benchmark_public_tables(data_directory):
    """Print the split and the errors on a random holdout of each public table, IDs included."""
    print_header(
        "Public tables, with a random holdout",
        *(
            "Table",
            "Split strategy",
            "`evaluate -t` / test error",
            "`evaluate -t` / `--independent`",
        ),
    )
    target_names = {name: target_name for name, (target_name, _) in REAL_TABLES.items()}
    for name, target_name in (target_names | dict.fromkeys(CONFIRMATION_TABLES, "y")).items():
        frame = load_table(data_directory, name, LEAKING_COLUMNS).rename(columns={target_name: "y"})
        if name in REAL_TABLES and REAL_TABLES[name][1] == "classification":
            frame["y"] = frame["y"].astype(str)
        cases = [split_table(frame, seed) for seed in range(PUBLIC_SPLIT_COUNT)]
        results = pd.DataFrame(evaluate_case(*case) for case in cases)
        baseline_results = pd.DataFrame(evaluate_case(*case, "--independent") for case in cases)
        reference_errors = results.test_error.sum(), baseline_results.cv_error.sum()
        ratios = (
            f"{results.cv_error.sum() / error:.2f}" if error else "" for error in reference_errors
        )
        print_row(name, _format_strategies(results), *ratios)


def benchmark_sliding_window(data_directory):
    """Count the nights on which the latest days of an hourly series are split by time."""
    print_header(f"{NIGHT_COUNT} consecutive nights", "Window (days)", "Nights split by time")
    frame = load_table(data_directory, "bike_hour").rename(columns={"cnt": "y"})
    day_indices = frame["dteday"].factorize()[0]
    for day_count in (30, 90, 365):
        strategies = []
        for end_index in range(600, 600 + NIGHT_COUNT):
            window = frame[(end_index - day_count <= day_indices) & (day_indices < end_index)]
            path = write_csv(anonymize_columns(window), TRAIN_PATH)
            report = run_cli_json("train", path, "-t", "y", "-k", 1, "-o", MODEL_PATH)
            strategies.append(report["split"]["by"])
        print_row(day_count, strategies.count("time"))


def benchmark_irrelevant_dates(data_directory):
    """Count the shuffled tables on which an uninformative date column triggers a time split."""
    title = f"{IRRELEVANT_DATE_CASE_COUNT} shuffled tables with an irrelevant date"
    print_header(title, "Tables split by time")
    time_split_count = 0
    for seed in range(IRRELEVANT_DATE_CASE_COUNT):
        name, rng = list(REAL_TABLES)[seed % len(REAL_TABLES)], np.random.default_rng(seed)
        frame = load_table(data_directory, name).drop(columns="dteday", errors="ignore")
        row_count = min(len(frame), rng.choice([200, 1000, 5000, 20000]))
        frame = frame.sample(row_count, random_state=seed)
        write_csv(frame.assign(date=make_timestamps(row_count, "7h")), TRAIN_PATH)
        target_name, task = REAL_TABLES[name]
        options = ["-t", target_name, "--task", task, "--seed", seed, "-k", 1, "-o", MODEL_PATH]
        time_split_count += run_cli_json("train", TRAIN_PATH, *options)["split"]["by"] == "time"
    print_row(time_split_count)
