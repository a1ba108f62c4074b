"""Random tables that several test modules share. The target column is always `y`."""

import numpy as np
import pandas as pd
from helpers import write_frame, write_table


def make_noise_frame(rng, row_count):
    """Return four features and an independent binary target, so the expected accuracy is 0.5."""
    frame = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=list("abcd"))
    return frame.assign(y=rng.choice(["no", "yes"], row_count))


def make_grouped_frame(rng, group_count=300, group_size=6):
    """Return `group_size` near-duplicate rows per `patient_id`, with a random label per group."""
    frame = make_noise_frame(rng, group_count).assign(patient_id=range(group_count))
    frame = frame.loc[frame.index.repeat(group_size)]
    frame[list("abcd")] += rng.normal(size=(len(frame), 4)) / 50
    return frame


def make_trend_frame(rng, row_count=1500):
    """Return daily rows whose target has a linear trend, which a tree cannot extrapolate."""
    x, dates = rng.normal(size=row_count), pd.date_range("2020-01-01", periods=row_count)
    return pd.DataFrame({"date": dates, "x": x, "y": x + np.arange(row_count) / 30})


def make_sine_frame(rng, row_count):
    """Return six features whose sines, plus Gaussian noise, sum to the target."""
    X = rng.normal(size=(row_count, 6))
    return pd.DataFrame(X).assign(y=np.sin(X).sum(axis=1) + rng.normal(size=row_count) / 4)


def write_classification_csv(rng, file_name, labels="ab", row_count=600):
    """Write a table whose class depends on `x` and on noise, and not on `z`."""
    x = rng.random(row_count)
    scores = (x + rng.normal(0, 0.25, row_count)).clip(0, 0.999) ** 2
    class_codes = (scores * len(labels)).astype(int)
    return write_table(
        file_name, x=x, z=rng.random(row_count), y=np.array(list(labels))[class_codes]
    )


def write_regression_csv(rng, file_name, row_count=1500):
    """Write a CSV file whose target mean and variance increase with `x`; `z` is a noise column."""
    x = rng.random(row_count)
    return write_table(
        file_name, x=x, z=rng.random(row_count), y=10 * x + rng.normal(0, 0.1 + 2 * x)
    )


def write_imbalanced_csv(rng, file_name, row_count):
    """Write a table from a logistic model in which about a fifth of the labels are "yes"."""
    X = rng.normal(size=(row_count, 4))
    is_positive = 2 * X[:, 0] + X[:, 1] + rng.logistic(size=row_count) > 2.5
    frame = pd.DataFrame(X).add_prefix("x").assign(y=np.where(is_positive, "yes", "no"))
    return write_frame(frame, file_name)


def write_duplicate_groups_csv(rng):
    """Write a CSV file of 100 groups, each with an ID in `s` and 5 identical rows.

    The label of each group is random.
    """
    group_ids = np.repeat(np.arange(100), 5)
    return write_table(
        s=group_ids, x=rng.random(100)[group_ids], y=rng.choice(["a", "b"], 100)[group_ids]
    )
