"""Run the speed benchmarks, and print the results as Markdown tables."""

import argparse
import shutil

import command_costs
import overheads
import python_api
import training
from measurement import (
    BAGGING_EXECUTABLE,
    COMPARISON_COLUMNS,
    build_peer_command,
    measure_run,
    print_comparison,
)
from table_output import print_header
from tables import CACHE_DIRECTORY, CLASSES_TABLE, FLIGHTS_TABLE, FRIEDMAN_TABLE, LARGE_TABLES
from training import (
    MEMBER_COUNT,
    OUTPUT_PATH,
    build_predict_command,
    build_train_command,
    get_model_path,
)

# The training set size for each learner: smaller for the learners that are slower to fit.
LEARNER_ROW_COUNTS = frozendict(
    {"linear": 200_000, "naive-bayes": 200_000, "knn": 20_000, "svm": 10_000, "mlp": 5_000}
)
MEDIUM_TABLES = tuple(table.replace_row_count(100_000) for table in LARGE_TABLES)


def benchmark_predict():
    """Compare `predict` and `evaluate -m` with fastforest and scikit-learn."""
    print_header("`predict` and `evaluate`, 1,000,000 rows", "Command", "Peer", *COMPARISON_COLUMNS)
    for table in LARGE_TABLES:
        data_path = table.replace_row_count(1_000_000).get_train_path()
        for tool in ("bagging", "fastforest", "scikit-learn"):
            measure_run(build_train_command(tool, table))
        for tool, flags in (("fastforest", ["--no-input"]), ("scikit-learn", [])):
            print_comparison(
                [f"`{' '.join(['predict', *flags])}`, {table.name}", tool],
                [*build_predict_command("bagging", data_path), *flags],
                build_predict_command(tool, data_path),
            )
        print_comparison(
            [f"`evaluate`, {table.name}", "scikit-learn"],
            [BAGGING_EXECUTABLE, "evaluate", data_path, "-m", get_model_path("bagging")],
            build_peer_command(
                "run_sklearn", "evaluate", data_path, get_model_path("scikit-learn")
            ),
        )


def benchmark_sample():
    """Compare `sample` with polars on two files of about 150 MB."""
    print_header("`sample`, compared with polars", "File", "Bags", *COMPARISON_COLUMNS)
    output_directory = CACHE_DIRECTORY / "bags"
    for table, row_count in ((FLIGHTS_TABLE, 3_300_000), (FRIEDMAN_TABLE, 720_000)):
        data_path = table.replace_row_count(row_count).get_train_path()
        for bag_count in (1, 10):
            output_directory.mkdir(exist_ok=True)
            options = ["--out-dir", output_directory, "-k", bag_count]
            print_comparison(
                [f"{table.name}, {data_path.stat().st_size / 1e6:.0f} MB", bag_count],
                [BAGGING_EXECUTABLE, "sample", data_path, *options],
                build_peer_command("run_polars", data_path, output_directory, bag_count),
            )
            shutil.rmtree(output_directory)


def benchmark_learners():
    """Compare `train --learner` with scikit-learn's bagging of the same estimator."""
    print_header(
        "Other learners, compared with `BaggingClassifier(n_jobs=-1)` without an out-of-bag score",
        *("Learner", "Rows", *COMPARISON_COLUMNS),
    )
    for learner, row_count in LEARNER_ROW_COUNTS.items():
        table = CLASSES_TABLE.replace_row_count(row_count)
        peer_arguments = [table.get_train_path(), OUTPUT_PATH, table.task, MEMBER_COUNT, learner]
        print_comparison(
            [learner, f"{row_count:,}"],
            [*build_train_command("bagging", table), "--learner", learner],
            build_peer_command("run_sklearn", "train", *peer_arguments),
        )


def benchmark_tuning():
    """Compare `train --tune --learner tree` with scikit-learn's default bagging."""
    print_header(
        "`train --tune --learner tree`, compared with scikit-learn's untuned ensemble",
        *("Table", "Rows", *COMPARISON_COLUMNS),
    )
    for table in MEDIUM_TABLES:
        print_comparison(
            [table.name, f"{table.row_count:,}"],
            [*build_train_command("bagging", table), "--tune", "--learner", "tree"],
            build_train_command("scikit-learn", table),
        )


def benchmark_cross_validation():
    """Compare `evaluate -t` with scikit-learn's `cross_val_predict`."""
    print_header(
        "`evaluate -t`, compared with scikit-learn's `cross_val_predict`",
        *("Table", "Rows", *COMPARISON_COLUMNS),
    )
    for table in MEDIUM_TABLES:
        data_path = table.get_train_path()
        print_comparison(
            [table.name, f"{table.row_count:,}"],
            [BAGGING_EXECUTABLE, "evaluate", data_path, "-t", "y"],
            build_peer_command("run_sklearn", "cross_validate", data_path, table.task),
        )


BENCHMARKS = frozendict(
    {
        "train": training.benchmark_train,
        "shapes": training.benchmark_shapes,
        "grid": training.benchmark_grid,
        "predict": benchmark_predict,
        "sample": benchmark_sample,
        "learners": benchmark_learners,
        "tune": benchmark_tuning,
        "cross_validation": benchmark_cross_validation,
        "startup": overheads.benchmark_startup,
        "scaling": overheads.benchmark_scaling,
        "serial": overheads.benchmark_serial_fraction,
        "structure": overheads.benchmark_structure_detection,
        "wide": overheads.benchmark_wide_table,
        "cluster": overheads.benchmark_cluster,
        "out_of_core": overheads.benchmark_out_of_core,
        "commands": command_costs.benchmark_commands,
        "estimators": python_api.benchmark_estimators,
        "parquet": overheads.benchmark_parquet,
    }
)


def run_benchmarks(argv=None):
    """Run the benchmarks named in `argv`, or all of them if it names none."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", choices=BENCHMARKS, metavar="NAME", help="%(choices)s (default: all)"
    )
    selected_names = parser.parse_args(argv).names or BENCHMARKS
    for name, run_benchmark in BENCHMARKS.items():
        if name in selected_names:
            run_benchmark()


if __name__ == "__main__":
    run_benchmarks()
