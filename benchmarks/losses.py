"""Compare `--tune --loss X` with LightGBM's matching objective at its defaults, on test rows."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from commands import MODEL_PATH, TRAIN_PATH, run_cli, write_csv
from public_data import load_table, split_table
from sklearn import metrics
from table_output import print_header, print_row
lazy import lightgbm

import bagging_cli

SPLIT_COUNT = 3
CLAIM_ROW_COUNT = 30_000
LOSS_NAMES = ("absolute", "poisson", "tweedie", "log")
OBJECTIVES = frozendict(absolute="l1", poisson="poisson", tweedie="tweedie", log="l2")
SCORERS = frozendict(
    absolute=metrics.mean_absolute_error,
    poisson=metrics.mean_poisson_deviance,
    tweedie=lambda *arrays, **options: metrics.mean_tweedie_deviance(*arrays, **options, power=1.5),
    log=metrics.root_mean_squared_log_error,
)


class Case(NamedTuple):
    """The (train_frame, test_frame) `splits` of a table whose target is y."""

    name: str
    splits: list
    loss_names: tuple = LOSS_NAMES
    weight: str | None = None


def benchmark_losses(data_directory):
    """Print the test loss of the tuned model and of LightGBM, for each table and loss."""
    print_header(
        "Test loss of --tune --loss and of LightGBM's defaults: means over splits",
        *("Table", "Loss", "--tune --loss", "LightGBM", "Ratio"),
    )
    for case in build_cases(data_directory):
        for loss_name in case.loss_names:
            scores = [_score_split(*split, loss_name, case.weight) for split in case.splits]
            score, peer_score = np.mean(scores, axis=0)
            cells = f"{score:.5g}", f"{peer_score:.5g}", f"{score / peer_score:.3f}"
            print_row(case.name, loss_name, *cells)


def build_cases(data_directory):
    """Yield the public tables, and then the generated claims."""

    def load_frame(table_name, target_name):
        return load_table(data_directory, table_name).rename(columns={target_name: "y"})

    def split_randomly(frame):
        return [split_table(frame, seed) for seed in range(SPLIT_COUNT)]

    bike = load_frame("bike_hour", "cnt")
    bike["dteday"] = pd.to_datetime(bike["dteday"])
    yield Case("bike_hour", split_randomly(bike))
    train_row_count = round(0.8 * len(bike))
    yield Case("bike_hour, last fifth", [(bike[:train_row_count], bike[train_row_count:])])
    seoul = load_frame("seoul_bike_bom", "Rented Bike Count")
    seoul["Date"] = pd.to_datetime(seoul["Date"], dayfirst=True)
    yield Case("seoul_bike", split_randomly(seoul))
    yield Case("ames", split_randomly(load_frame("ames", "SalePrice")))
    yield Case("insurance", split_randomly(load_frame("insurance", "y")))
    for name, loss_name in ("claim frequency", "poisson"), ("claim cost", "tweedie"):
        splits = [
            split_table(generate_claims(seed, loss_name), seed) for seed in range(SPLIT_COUNT)
        ]
        yield Case(f"{name}, generated", splits, (loss_name,), "exposure")


def generate_claims(seed, loss_name):
    """Return policies whose y is the claim count per year, or under tweedie the cost per year."""
    rng, row_count = np.random.default_rng(seed), CLAIM_ROW_COUNT
    age, power = rng.integers(18, 85, row_count), rng.integers(4, 15, row_count)
    region_codes, density = rng.integers(0, 20, row_count), rng.lognormal(6, 1.5, row_count).round()
    exposure = rng.uniform(0.05, 1, row_count).round(3)
    log_rates = 1.2 * np.exp((18 - age) / 8) + 0.06 * power + 0.15 * np.log1p(density) - 3.3
    log_rates += rng.normal(0, 0.3, 20)[region_codes] + 0.5 * (age < 30) * (power > 10)
    totals = rng.poisson(exposure * np.exp(log_rates))
    if loss_name == "tweedie":  # a sum of gamma-distributed claims
        totals = rng.gamma(totals, 150 * power)
    columns = {"age": age, "power": power, "density": density, "exposure": exposure}
    columns |= {"region": [f"r{code}" for code in region_codes], "noise": rng.random(row_count)}
    return pd.DataFrame(columns | {"y": totals / exposure})


def _score_split(train_frame, test_frame, loss_name, weight):
    """Return the test loss of the tuned model and of LightGBM."""
    options = ["--task", "regression", "--tune", "--loss", loss_name, "-o", MODEL_PATH]
    options += ["--weight", weight] if weight else []
    run_cli("train", write_csv(train_frame, TRAIN_PATH), "-t", "y", *options)
    y_pred = bagging_cli.load(MODEL_PATH).predict(test_frame)
    peer_pred = _predict_with_lightgbm(train_frame, test_frame, loss_name, weight)
    return [
        SCORERS[loss_name](test_frame["y"], predictions, sample_weight=test_frame.get(weight))
        for predictions in (y_pred, peer_pred)
    ]


def _predict_with_lightgbm(train_frame, test_frame, loss_name, weight):
    """Fit LightGBM's defaults, with text as categories and dates as numbers."""
    X = pd.concat([train_frame, test_frame]).drop(columns=["y", weight], errors="ignore")
    X = X.astype(dict.fromkeys(X.select_dtypes("datetime"), "int64"))
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    X.columns = [f"x{index}" for index in range(X.shape[1])]  # LightGBM rejects some characters
    y = np.log1p(train_frame["y"]) if loss_name == "log" else train_frame["y"]
    regressor = lightgbm.LGBMRegressor(objective=OBJECTIVES[loss_name], verbose=-1)
    regressor.fit(X[: len(y)], y, sample_weight=train_frame.get(weight))
    y_pred = regressor.predict(X[len(y) :])
    return (np.expm1(y_pred) if loss_name == "log" else y_pred).clip(0)
