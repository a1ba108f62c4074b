"""Train or apply unpruned bagged trees with Yggdrasil Decision Forests.

Usage: train DATA MODEL TASK MEMBER_COUNT
       predict DATA MODEL OUTPUT
"""

import sys

import pandas as pd
import ydf


def train_model(frame, model_path, task, member_count):
    """Fit a random forest that considers every feature at each split, and save it."""
    learner = ydf.RandomForestLearner(
        label="y",
        task=ydf.Task[task.upper()],
        num_trees=int(member_count),
        num_candidate_attributes=-1,
        max_depth=-1,
        min_examples=1,
        compute_oob_performances=False,
    )
    learner.train(frame, verbose=0).save(model_path)


def write_predictions(frame, model_path, output_path):
    model = ydf.load_model(model_path)
    is_regression = model.task() == ydf.Task.REGRESSION
    y_pred = model.predict(frame) if is_regression else model.predict_class(frame)
    pd.DataFrame({"prediction": y_pred}).to_csv(output_path, index=False)


SUBCOMMANDS = {"train": train_model, "predict": write_predictions}

if __name__ == "__main__":
    subcommand, data_path, *arguments = sys.argv[1:]
    SUBCOMMANDS[subcommand](pd.read_csv(data_path), *arguments)
