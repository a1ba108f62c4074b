"""Load, split and encode the public tables of the accuracy benchmarks."""

from pathlib import Path

import numpy as np
import pandas as pd

# Maps a table's name to (target_name, task).
REAL_TABLES = frozendict(
    {
        "ames": ("SalePrice", "regression"),
        "bank-additional-full": ("y", "classification"),
        "bike_hour": ("cnt", "regression"),
        "california_housing": ("median_house_value", "regression"),
        "covertype_15k": ("Cover_Type", "classification"),
        "german_credit": ("default", "classification"),
        "mammography": ("class", "classification"),
        "telco_churn": ("Churn", "classification"),
        "winequality-red": ("quality", "regression"),
        "mushrooms": ("type", "classification"),
    }
)
# Every tool has zero error on mushrooms, so error ratios are undefined there.
NONSEPARABLE_TABLES = frozendict(
    {name: target for name, target in REAL_TABLES.items() if name != "mushrooms"}
)
# Cleaned and shuffled tables, on which no setting is chosen.
CONFIRMATION_TABLES = frozendict(
    dict.fromkeys(
        "amazon_access churn_mlc coupon credit_default eucalyptus jm1 maternal_risk "
        "online_shoppers segment student_dropout".split(),
        ("y", "classification"),
    )
    | dict.fromkeys("concrete cpu_act insurance pol protein".split(), ("y", "regression"))
)
LEAKING_COLUMNS = ("casual", "registered")  # their sum is the target of bike_hour
ID_COLUMNS = ("Unnamed: 0", "Order", "PID", "Id", "customerID", "instant")


def load_table(data_directory, name, excluded_columns=LEAKING_COLUMNS + ID_COLUMNS):
    """Read `name`.csv from anywhere under `data_directory`, without `excluded_columns`."""
    path = find_file(data_directory, f"{name}.csv")
    with path.open(encoding="utf-8") as file:
        delimiter = ";" if ";" in file.readline() else ","
    frame = pd.read_csv(path, sep=delimiter, keep_default_na=False, na_values=["", " ", "NA"])
    return frame.drop(columns=list(excluded_columns), errors="ignore")


def find_file(data_directory, file_name):
    """Return the first path named `file_name` under `data_directory`."""
    for path in Path(data_directory).rglob(file_name):
        return path
    raise FileNotFoundError(f"the directory {data_directory} contains no file {file_name}")


def split_table(frame, seed, test_fraction=0.2):
    """Split `frame` at random into (train_frame, test_frame), both in the original row order."""
    row_indices = np.random.default_rng(seed).permutation(len(frame))
    test_indices, train_indices = np.split(row_indices, [round(test_fraction * len(frame))])
    return frame.iloc[np.sort(train_indices)], frame.iloc[np.sort(test_indices)]


def encode_features(frame, target_name):
    """Return the features of `frame` for scikit-learn, with text as ordinal codes in sort order."""
    X = frame.drop(columns=target_name)
    text_columns = X.select_dtypes(exclude="number")
    return X.assign(**{name: pd.factorize(X[name], sort=True)[0] for name in text_columns})
