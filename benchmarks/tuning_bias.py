"""Measure the bias of the score and prediction intervals of `train --tune` on test rows."""

import numpy as np
import pandas as pd
from table_output import print_header, print_row
from tables import make_classes, make_friedman

import bagging_cli
from bagging_cli.dataset.transform import Transformer
from bagging_cli.io.formats import Input

TEST_ROW_COUNT = 5000
# Maps a training set size to the number of disjoint training sets of that size.
REPEAT_COUNTS = frozendict({200: 30, 1000: 12, 5000: 4})


def make_noisy_table(row_count):
    """Generate a regression problem in which 1 of 10 features explains 10% of the variance."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(row_count, 10))).add_prefix("x")
    return frame.assign(y=frame["x0"] + 3 * rng.normal(size=row_count))


TABLE_GENERATORS = frozendict(friedman=make_friedman, noisy=make_noisy_table, classes=make_classes)


def compute_subensemble_residuals(model, test_frame):
    """Return `y_pred - y_true` when each member predicts a row with its out-of-bag probability.

    Rows that no member predicts are omitted. For classification, the values are differences of
    class codes. This uses internals, since the API does not expose each member's probabilities.
    """
    description, bundle = model.describe(), model._model
    with Input(frame=test_frame).open() as table:
        transformer = Transformer(table, bundle.schema, with_target=True)
        (encoded_rows,) = transformer.map_batches(lambda _batch, encoded_rows: encoded_rows)
    mask_shape = (description["bags"], len(test_frame))
    vote_mask = np.random.default_rng(0).random(mask_shape) < np.exp(-description["size"])
    votes = bundle.ensemble.collect_votes(
        encoded_rows.feature_values, np.arange(len(test_frame)), vote_mask
    )
    return (votes.prediction - encoded_rows.targets)[vote_mask.any(axis=0)]


def evaluate_tuned_model(train_frame, test_frame):
    """Return the reported loss, the subensemble and ensemble test losses, and the coverage.

    The loss is the error rate or the mean squared error. The coverage is measured for 90%
    prediction intervals, and is NaN for classification.
    """
    model = bagging_cli.train(train_frame, "y", tune=True)
    oob_scores, y_true = model.describe()["oob"], test_frame["y"]
    residuals = compute_subensemble_residuals(model, test_frame)
    if "accuracy" in oob_scores:
        test_loss = np.mean(model.predict(test_frame) != y_true)
        return 1 - oob_scores["accuracy"], np.mean(residuals != 0), test_loss, np.nan
    intervals = model.predict_interval(test_frame, 0.9)
    test_loss = np.mean((intervals["prediction"] - y_true) ** 2)
    coverage = y_true.between(intervals["lower"], intervals["upper"]).mean()
    return oob_scores["rmse"] ** 2, np.mean(residuals**2), test_loss, coverage


def benchmark_tuning_bias(_data_directory):
    """Print the ratio of reported loss to test loss for each generated table and size."""
    print_header(
        "`train --tune`: reported loss relative to the loss on test rows",
        *("Table", "Rows", "Reported / subensemble loss", "Reported / ensemble loss"),
        "90% interval coverage",
    )
    for table_name, make_frame in TABLE_GENERATORS.items():
        for row_count, repeat_count in REPEAT_COUNTS.items():
            frame = make_frame(TEST_ROW_COUNT + row_count * repeat_count)
            trial_results = [
                evaluate_tuned_model(frame[offset : offset + row_count], frame[:TEST_ROW_COUNT])
                for offset in range(TEST_ROW_COUNT, len(frame), row_count)
            ]
            reported_loss, *test_losses, coverage = np.mean(trial_results, axis=0)
            print_row(
                table_name,
                f"{row_count:,}",
                *(f"{reported_loss / test_loss:.3f}" for test_loss in test_losses),
                "" if np.isnan(coverage) else f"{coverage:.1%}",
            )
