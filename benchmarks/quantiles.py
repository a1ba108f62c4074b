"""Compare the quantiles of `--tune` with LightGBM's quantile objective at its defaults."""

import numpy as np
import pandas as pd
from losses import generate_claims
from public_data import CONFIRMATION_TABLES, REAL_TABLES, load_table, split_table
from sklearn.metrics import mean_pinball_loss
from table_output import print_header, print_row
lazy import lightgbm

import bagging_cli

LEVELS = (0.05, 0.1, 0.5, 0.9, 0.95)
TEST_FRACTION = 0.25


def benchmark_quantiles(data_directory):
    """Print the ratio of the two pinball losses on test rows, at each level and over all."""
    print_header(
        "Pinball loss of --tune over that of LightGBM's quantile objective",
        *("Table", *LEVELS, "All levels", "90% interval coverage"),
    )
    for name, (train_frame, test_frame) in build_cases(data_directory):
        model = bagging_cli.train(train_frame, "y", task="regression", tune=True)
        quantiles = model.predict_quantiles(test_frame, LEVELS).to_numpy().T[1:]
        losses, peer_losses = (
            _compute_losses(test_frame["y"], y_pred)
            for y_pred in (quantiles, _predict_with_lightgbm(train_frame, test_frame))
        )
        ratios = [*(losses / peer_losses), losses.sum() / peer_losses.sum()]
        coverage = test_frame["y"].between(quantiles[0], quantiles[-1]).mean()
        print_row(name, *(f"{ratio:.2f}" for ratio in ratios), f"{coverage:.1%}")


def build_cases(data_directory):
    """Yield the name and the (train_frame, test_frame) of each table, whose target is y."""
    for name, (target_name, task) in (REAL_TABLES | CONFIRMATION_TABLES).items():
        if task != "regression":
            continue
        frame = load_table(data_directory, name).rename(columns={target_name: "y"})
        if "dteday" in frame:
            frame["dteday"] = pd.to_datetime(frame["dteday"])
            train_row_count = round((1 - TEST_FRACTION) * len(frame))
            yield f"{name}, last quarter", (frame[:train_row_count], frame[train_row_count:])
        yield name, split_table(frame, 0, TEST_FRACTION)
    for name, loss_name in ("claim counts", "poisson"), ("claim costs", "tweedie"):
        frame = generate_claims(0, loss_name)
        frame["y"] = (frame["y"] * frame["exposure"]).round()
        yield f"{name}, generated", split_table(frame, 0, TEST_FRACTION)


def _compute_losses(y_true, quantiles):
    pairs = zip(quantiles, LEVELS, strict=True)
    return np.array([mean_pinball_loss(y_true, y_pred, alpha=level) for y_pred, level in pairs])


def _predict_with_lightgbm(train_frame, test_frame):
    """Fit one model for each of LEVELS, with text as categories and dates as numbers."""
    X, y = pd.concat([train_frame, test_frame]).drop(columns="y"), train_frame["y"]
    X = X.astype(dict.fromkeys(X.select_dtypes("datetime"), "int64"))
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    X.columns = [f"x{index}" for index in range(X.shape[1])]  # LightGBM rejects some characters
    models = (lightgbm.LGBMRegressor(objective="quantile", alpha=p, verbose=-1) for p in LEVELS)
    return [model.fit(X[: len(y)], y).predict(X[len(y) :]) for model in models]
