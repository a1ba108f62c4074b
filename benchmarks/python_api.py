"""Compare the Python API with scikit-learn's bagging estimators, within one process."""

import timeit
import warnings
from functools import partial

import sklearn.ensemble
from table_output import print_header, print_row
from tables import make_classes, make_friedman

import bagging_cli

# (row_count, repeat_count, n_jobs), where n_jobs is scikit-learn's faster setting at that size.
FIT_CASES = ((200, 20, None), (200_000, 1, -1))


def generate_inputs(row_count):
    """Yield (label, estimator_name, X, y). X is numeric, since scikit-learn accepts no text."""
    for table_name, make_frame, estimator_name in (
        ("classes", make_classes, "BaggingClassifier"),
        ("friedman", make_friedman, "BaggingRegressor"),
    ):
        frame = make_frame(row_count)
        X, y = frame.drop(columns="y"), frame["y"]
        yield f"{table_name}, array", estimator_name, X.to_numpy(), y
        yield f"{table_name}, frame", estimator_name, X, y


def measure_call_seconds(function, call_count, repeat_count):
    """Return the time per call of `function` in the fastest of `repeat_count` loops."""
    return min(timeit.repeat(function, number=call_count, repeat=repeat_count)) / call_count


def benchmark_estimators():
    """Compare the time of `fit` and the latency of a single-row `predict`."""
    with warnings.catch_warnings(action="ignore"):
        compare_fit_times()
        compare_predict_latencies()


def compare_fit_times():
    print_header("`fit` of 10 trees", "Table", "Rows", "Time (s)", "scikit-learn (s)", "Speedup")
    for row_count, repeat_count, n_jobs in FIT_CASES:
        for label, estimator_name, X, y in generate_inputs(row_count):
            estimators = (
                getattr(bagging_cli, estimator_name)(),
                getattr(sklearn.ensemble, estimator_name)(n_jobs=n_jobs),
            )
            bagging_seconds, peer_seconds = (
                measure_call_seconds(partial(estimator.fit, X, y), 1, repeat_count)
                for estimator in estimators
            )
            speedup = f"{peer_seconds / bagging_seconds:.1f}"
            print_row(
                label, f"{row_count:,}", f"{bagging_seconds:.3g}", f"{peer_seconds:.3g}", speedup
            )


def compare_predict_latencies():
    print_header("`Model.predict` on one row", "Table", "Time (ms)", "scikit-learn (ms)", "Speedup")
    for label, estimator_name, X, y in generate_inputs(5000):
        models = (
            getattr(bagging_cli, estimator_name)().fit(X, y).model_,
            getattr(sklearn.ensemble, estimator_name)().fit(X, y),
        )
        bagging_seconds, peer_seconds = (
            measure_call_seconds(partial(model.predict, X[:1]), 100, 7) for model in models
        )
        speedup = f"{peer_seconds / bagging_seconds:.1f}"
        print_row(label, f"{1000 * bagging_seconds:.2f}", f"{1000 * peer_seconds:.2f}", speedup)
