"""Train or apply AutoGluon's `best_v150` preset, with a limit of TIME_LIMIT_SECONDS.

Usage: train DATA TASK MODEL_DIRECTORY
       predict DATA MODEL_DIRECTORY OUTPUT
"""

import shutil
import sys

import pandas as pd
from autogluon.tabular import TabularPredictor

TIME_LIMIT_SECONDS = 300


def read_table(data_path):
    return pd.read_csv(data_path, keep_default_na=False, na_values=[""])


def train_model(data_path, task, model_directory):
    """Fit a predictor of the column `y`, and save it in `model_directory`."""
    frame = read_table(data_path)
    problem_type, metric_name = "regression", "root_mean_squared_error"
    if task == "classification":
        problem_type = "binary" if frame["y"].nunique() == 2 else "multiclass"
        metric_name = "log_loss"
    shutil.rmtree(model_directory, ignore_errors=True)
    predictor = TabularPredictor("y", problem_type, metric_name, path=model_directory)
    predictor.fit(frame, presets="best_v150", time_limit=TIME_LIMIT_SECONDS)


def write_predictions(data_path, model_directory, output_path):
    """Write a `prediction` column for regression, or a `proba_` column for each class."""
    predictor, frame = TabularPredictor.load(model_directory), read_table(data_path)
    if predictor.can_predict_proba:
        predictions = predictor.predict_proba(frame).add_prefix("proba_")
    else:
        predictions = pd.DataFrame({"prediction": predictor.predict(frame)})
    predictions.to_csv(output_path, index=False)


if __name__ == "__main__":
    subcommand, *arguments = sys.argv[1:]
    {"train": train_model, "predict": write_predictions}[subcommand](*arguments)
