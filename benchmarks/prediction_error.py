"""Compare the test errors of this package and scikit-learn's bagging on the same splits."""

from functools import partial

import numpy as np
from public_data import REAL_TABLES, encode_features, load_table, split_table
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from table_output import print_header, print_row
from tables import build_frame, make_friedman

import bagging_cli

SPLIT_COUNT = 5  # for the real tables
# Maps a table's name to (target_name, task, split_count, test_fraction, published_errors). The last
# is the error of one tree and of the ensemble in Breiman's "Bagging Predictors" (1996).
BREIMAN_TABLES = frozendict(
    {
        "breast_cancer": ("Class", "classification", 100, 0.1, "5.9 → 3.7"),
        "diabetes": ("diabetes", "classification", 100, 0.1, "25.3 → 23.9"),
        "glass": ("Type", "classification", 100, 0.1, "30.4 → 23.6"),
        "soybean": ("Class", "classification", 100, 0.1, ""),
        "letters": ("lettr", "classification", 5, 0.25, "12.6 → 6.4"),
        "boston": ("medv", "regression", 100, 0.1, "20.0 → 11.6"),
        "waveform": ("y", "classification", 50, 1500 / 1800, "29.1 → 19.3"),
        "friedman": ("y", "regression", 50, 1000 / 1200, "11.4 → 6.1"),
    }
)


def make_waveform(row_count, seed):
    """Generate Breiman's waveform problem.

    Each class is a random convex combination of two of three triangular waves, plus noise.
    """
    rng = np.random.default_rng(seed)
    base_waveforms = np.maximum(6 - np.abs(np.arange(21) - np.array([[6], [14], [10]])), 0)
    class_codes, weights = rng.integers(3, size=row_count), rng.random((row_count, 1))
    signal = (
        weights * base_waveforms[class_codes]
        + (1 - weights) * base_waveforms[(class_codes + 1) % 3]
    )
    return build_frame(signal + rng.normal(size=signal.shape), class_codes)


# Maps the name of a generated table to a function of the seed.
TABLE_GENERATORS = frozendict(
    waveform=partial(make_waveform, 1800), friedman=partial(make_friedman, 1200)
)


def compute_error(y_true, y_pred, task):
    """Return the RMSE if `task` is regression, and otherwise the error rate."""
    y_true, y_pred = np.asarray(y_true), np.asarray(y_pred)
    if task == "regression":
        return np.mean((y_true - y_pred) ** 2) ** 0.5
    return np.mean(y_true != y_pred)


def compute_test_errors(frame, target_name, task, seed, test_fraction, member_count, option_sets):
    """Return the test errors of scikit-learn and of this package.

    The first error is for `member_count` scikit-learn trees. One error follows for each element
    of `option_sets`.
    """
    train_frame, test_frame = split_table(frame, seed, test_fraction)
    X = encode_features(frame, target_name)
    peer_class = BaggingRegressor if task == "regression" else BaggingClassifier
    peer_model = peer_class(n_estimators=member_count, random_state=seed)
    peer_model.fit(X.loc[train_frame.index], train_frame[target_name])
    predictions = [peer_model.predict(X.loc[test_frame.index])]
    for options in option_sets:
        model = bagging_cli.train(train_frame, target_name, task=task, seed=seed, **options)
        predictions.append(model.predict(test_frame))
    return [compute_error(test_frame[target_name], y_pred, task) for y_pred in predictions]


def benchmark_breiman_tables(data_directory):
    """Repeat Breiman's experiments. Without `data_directory`, use only the generated tables."""
    print_header(
        "Breiman's tables: error rate (%) or mean squared error",
        *("Table", "Single tree", "bagging", "scikit-learn", "Difference ± SE", "Breiman (1996)"),
    )
    for name, table_settings in BREIMAN_TABLES.items():
        target_name, task, split_count, test_fraction, published_errors = table_settings
        if name in TABLE_GENERATORS:
            frames = map(TABLE_GENERATORS[name], range(split_count))
        elif data_directory:
            frames = [load_table(data_directory, name)] * split_count
        else:
            continue
        member_count = 25 if task == "regression" else 50
        option_sets = {"bags": member_count}, {"bags": 1, "replace": False}
        errors = np.array(
            [
                compute_test_errors(
                    frame, target_name, task, seed, test_fraction, member_count, option_sets
                )
                for seed, frame in enumerate(frames)
            ]
        )
        errors = errors**2 if task == "regression" else 100 * errors
        peer_errors, ensemble_errors, tree_errors = errors.T
        error_differences = ensemble_errors - peer_errors
        standard_error = np.std(error_differences, ddof=1) / split_count**0.5
        print_row(
            name,
            *(f"{column.mean():.1f}" for column in (tree_errors, ensemble_errors, peer_errors)),
            f"{np.mean(error_differences):+.2f} ± {standard_error:.2f}",
            published_errors,
        )


def benchmark_real_tables(data_directory):
    """Print the test error on REAL_TABLES, relative to scikit-learn's 10 bagged trees."""
    option_sets = {
        "Default": {},
        "`-k auto`": {"bags": "auto"},
        "`--tune --learner tree`": {"tune": True, "learner": "tree"},
        "`--tune --learner tree -k auto`": {"bags": "auto", "tune": True, "learner": "tree"},
    }
    print_header(
        "Real tables: test error relative to scikit-learn's default ensemble",
        *("Table", "scikit-learn error", *option_sets),
    )
    error_ratios = []
    for name, (target_name, task) in REAL_TABLES.items():
        frame = load_table(data_directory, name)
        split_errors = [
            compute_test_errors(frame, target_name, task, seed, 0.2, 10, option_sets.values())
            for seed in range(SPLIT_COUNT)
        ]
        mean_errors = np.mean(split_errors, axis=0)
        if name == "mushrooms":  # scikit-learn's error is 0, so the ratio is undefined
            label = f"{name} (absolute errors, excluded from the mean)"
            print_row(label, *(f"{error:.4g}" for error in mean_errors))
            continue
        error_ratios.append(mean_errors[1:] / mean_errors[0])
        print_row(name, f"{mean_errors[0]:.5g}", *(f"{ratio:.3f}" for ratio in error_ratios[-1]))
    mean_ratios = np.exp(np.log(error_ratios).mean(axis=0))
    print_row("geometric mean", "", *(f"{ratio:.3f}" for ratio in mean_ratios))


def benchmark_class_balancing(data_directory):
    """Print the recall and precision of the minority class, with and without `--balance`."""
    print_header(
        f"mammography, 2.3% positive, {SPLIT_COUNT} splits", "Options", "Recall", "Precision"
    )
    frame = load_table(data_directory, "mammography")
    minority_class = frame["class"].value_counts().idxmin()
    for label, options in {
        "default": {},
        "`--balance class`": {"balance": "class"},
        "`--balance class --size 5%`": {"balance": "class", "size": 0.05},
    }.items():
        scores = []
        for seed in range(SPLIT_COUNT):
            train_frame, test_frame = split_table(frame, seed)
            model = bagging_cli.train(train_frame, "class", seed=seed, **options)
            y_true = test_frame["class"] == minority_class
            y_pred = model.predict(test_frame) == minority_class
            scores.append([y_pred[y_true].mean(), y_true[y_pred].mean()])
        print_row(label, *(f"{score:.2f}" for score in np.mean(scores, axis=0)))
