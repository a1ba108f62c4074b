"""Run a typical scikit-learn workflow: pandas, ordinal encoding, bagging and joblib.

Usage: train DATA MODEL TASK MEMBER_COUNT ESTIMATOR
       predict DATA MODEL OUTPUT
       evaluate DATA MODEL
       cross_validate DATA TASK

Imports are local to functions, so that a subcommand's time includes only the modules that it needs.
The peers' interpreter has no `lazy import`.
"""

import sys
from importlib import import_module

import joblib
import pandas as pd

# Maps a `--learner` name to scikit-learn's (module_name, class_name, params).
LEARNERS = {
    "linear": ("linear_model", "LogisticRegression", {"max_iter": 1000}),
    "knn": ("neighbors", "KNeighborsClassifier", {}),
    "naive-bayes": ("naive_bayes", "GaussianNB", {}),
    "svm": ("svm", "SVC", {}),
    "mlp": ("neural_network", "MLPClassifier", {}),
}


def find_levels(frame):
    """Return the sorted levels of each non-numeric feature of `frame`, keyed by column name."""
    text_columns = frame.drop(columns="y").select_dtypes(exclude="number")
    return {name: pd.Index(sorted(text_columns[name].dropna().unique())) for name in text_columns}


def encode_features(frame, levels_by_column):
    """Return the features of `frame` with ordinal codes. An unknown or missing level is -1."""
    X = frame.drop(columns="y")
    for name, levels in levels_by_column.items():
        X[name] = levels.get_indexer(X[name])
    return X


def build_estimator(name, task, member_count):
    """Return an unfitted ensemble. `name` is "onedal", "bagging" (trees) or a key of LEARNERS."""
    if name == "onedal":
        from sklearnex.ensemble import RandomForestClassifier, RandomForestRegressor

        forest_class = RandomForestRegressor if task == "regression" else RandomForestClassifier
        return forest_class(member_count, max_features=None, n_jobs=-1, random_state=0)
    from sklearn.ensemble import BaggingClassifier, BaggingRegressor

    if name != "bagging":
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        module_name, class_name, params = LEARNERS[name]
        base_estimator = getattr(import_module(f"sklearn.{module_name}"), class_name)(**params)
        ensemble = BaggingClassifier(base_estimator, member_count, n_jobs=-1, random_state=0)
        return make_pipeline(StandardScaler(), ensemble)
    ensemble_class = BaggingRegressor if task == "regression" else BaggingClassifier
    return ensemble_class(n_estimators=member_count, n_jobs=-1, random_state=0)


def train_model(frame, model_path, task, member_count, estimator_name):
    """Fit an ensemble to `frame`, and save it with its levels and classes to `model_path`."""
    levels_by_column = find_levels(frame)
    y, classes = pd.factorize(frame["y"]) if task != "regression" else (frame["y"], None)
    model = build_estimator(estimator_name, task, int(member_count))
    model.fit(encode_features(frame, levels_by_column), y)
    joblib.dump((model, levels_by_column, classes), model_path)


def compute_predictions(frame, model_path):
    model, levels_by_column, classes = joblib.load(model_path)
    y_pred = model.predict(encode_features(frame, levels_by_column))
    return y_pred if classes is None else classes[y_pred.astype(int)]


def write_predictions(frame, model_path, output_path):
    frame.assign(prediction=compute_predictions(frame, model_path)).to_csv(output_path, index=False)


def evaluate_model(frame, model_path):
    print_metrics(frame["y"], compute_predictions(frame, model_path))


def run_cross_validation(frame, task):
    """Print the metrics of the 5-fold cross-validated predictions of 10 bagged trees."""
    from sklearn.model_selection import cross_val_predict

    X, y = encode_features(frame, find_levels(frame)), frame["y"]
    print_metrics(y, cross_val_predict(build_estimator("bagging", task, 10), X, y))


def print_metrics(y_true, y_pred):
    """Print regression metrics if `y_true` is numeric, and classification metrics otherwise."""
    from sklearn import metrics

    if pd.api.types.is_numeric_dtype(y_true):
        scorers = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    else:
        scorers = metrics.classification_report, metrics.confusion_matrix
    for scorer in scorers:
        print(scorer(y_true, y_pred))


SUBCOMMANDS = {
    "train": train_model,
    "predict": write_predictions,
    "evaluate": evaluate_model,
    "cross_validate": run_cross_validation,
}

if __name__ == "__main__":
    subcommand, data_path, *arguments = sys.argv[1:]
    SUBCOMMANDS[subcommand](pd.read_csv(data_path), *arguments)
