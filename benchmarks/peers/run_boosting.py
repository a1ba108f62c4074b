"""Train or apply CatBoost, LightGBM or XGBoost with its default hyperparameters.

Usage: LIBRARY train DATA TASK MODEL
       LIBRARY predict DATA MODEL OUTPUT
"""

import pickle
import sys
from importlib import import_module
from pathlib import Path

import pandas as pd

CLASS_PREFIXES = {"catboost": "CatBoost", "lightgbm": "LGBM", "xgboost": "XGB"}
LIBRARY_PARAMS = {
    "catboost": {"verbose": False, "allow_writing_files": False},
    "lightgbm": {"verbosity": -1},
    "xgboost": {"enable_categorical": True},
}


def read_dataset(data_path):
    """Return the features of `data_path`, with column indices as names, and the target `y`."""
    frame = pd.read_csv(data_path, keep_default_na=False, na_values=[""])
    return frame.drop(columns="y").set_axis(range(frame.shape[1] - 1), axis=1), frame["y"]


def encode_features(library, X, levels_by_column):
    """Convert the text columns of `X` to strings for CatBoost, and to categoricals otherwise."""
    X = X.fillna(dict.fromkeys(levels_by_column, ""))
    if library == "catboost":
        return X.astype(dict.fromkeys(levels_by_column, str))
    for name, levels in levels_by_column.items():
        X[name] = pd.Categorical(X[name].where(X[name].isin(levels)), levels)
    return X


def train_model(library, data_path, task, model_path):
    """Fit `library`'s estimator for `task`, and pickle it with its levels and classes."""
    X, y = read_dataset(data_path)
    text_columns = X.select_dtypes(exclude=["number", "bool"])
    levels_by_column = {name: sorted(set(text_columns[name].fillna(""))) for name in text_columns}
    y, classes = pd.factorize(y, sort=True) if task == "classification" else (y, None)
    class_name = CLASS_PREFIXES[library] + ("Regressor" if classes is None else "Classifier")
    params = LIBRARY_PARAMS[library]
    if library == "catboost":
        params = params | {"cat_features": list(levels_by_column)}
    model = getattr(import_module(library), class_name)(**params)
    model.fit(encode_features(library, X, levels_by_column), y)
    Path(model_path).write_bytes(pickle.dumps((model, levels_by_column, classes)))


def write_predictions(library, data_path, model_path, output_path):
    """Write a `prediction` column for regression, or a `proba_` column for each class."""
    model, levels_by_column, classes = pickle.loads(Path(model_path).read_bytes())
    X = encode_features(library, read_dataset(data_path)[0], levels_by_column)
    if classes is None:
        predictions = pd.DataFrame({"prediction": model.predict(X)})
    else:
        predictions = pd.DataFrame(model.predict_proba(X), columns=classes).add_prefix("proba_")
    predictions.to_csv(output_path, index=False)


if __name__ == "__main__":
    library, subcommand, *arguments = sys.argv[1:]
    {"train": train_model, "predict": write_predictions}[subcommand](library, *arguments)
