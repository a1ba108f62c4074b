"""Test the scikit-learn estimators."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import PENGUINS, WEATHER, run_cli
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, FunctionTransformer
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import bagging_cli
from bagging_cli import BaggingClassifier, BaggingRegressor

# scikit-learn's own bagging estimators fail these checks for the same reason.
EXPECTED_FAILURES = {
    f"check_sample_weight_equivalence_on_{layout}_data": "bootstrap draws differ"
    for layout in ("dense", "sparse")
}


@parametrize_with_checks(
    [BaggingClassifier(), BaggingRegressor()], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_estimator_passes_sklearn_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv], ids=["pandas", "polars"])
def test_classifier_fitted_on_frame_saves_cli_compatible_bundle(read_csv):
    frame = read_csv(PENGUINS)
    X, y = frame[list(frame.columns[1:])], frame["species"]
    classifier = BaggingClassifier(random_state=3, oob_score=True)
    classifier.fit(X, y, sample_weight=np.ones(len(y))).save("m")
    assert classifier.feature_names_in_.tolist() == list(X.columns)
    assert_array_equal(pickle.loads(pickle.dumps(classifier)).predict(X), classifier.predict(X))
    probabilities = run_cli("predict", PENGUINS, "-m", "m", "--proba").get_column("proba_Gentoo")
    assert_allclose(list(map(float, probabilities)), classifier.predict_proba(X)[:, 2])
    assert run_cli("evaluate", PENGUINS, "-m", "m", "--json").json["method"] == "oob"
    assert classifier.oob_decision_function_.shape == (len(y), 3)
    assert 0.9 < classifier.oob_score_ < 1


def test_estimator_parameters_map_to_train_options():
    frame = pd.read_csv(WEATHER)
    regressor = BaggingRegressor(
        n_estimators=4, max_samples=0.5, max_features=0.6, bootstrap=False, random_state=7
    )
    model = bagging_cli.train(
        frame, "temp", bags=4, size=312 / 625, bag_features=0.5, replace=False, seed=7
    )
    X = frame.drop(columns="temp")
    assert_array_equal(regressor.fit(X, frame["temp"]).predict(X), model.predict(X))


def test_grid_search_sets_nested_estimator_parameter():
    frame = pd.read_csv(PENGUINS)
    classifier = BaggingClassifier(DecisionTreeClassifier(), random_state=0)
    grid = {"baggingclassifier__estimator__max_depth": [1, 6]}
    grid_search = GridSearchCV(make_pipeline(FunctionTransformer(), classifier), grid, cv=3)
    grid_search.fit(frame.drop(columns="species"), frame["species"])
    description = grid_search.best_estimator_[-1].model_.describe()
    assert (description["learner"], description["params"]) == ("tree", {"max_depth": 6})


def test_cross_val_score_supports_sklearn_base_estimator():
    frame = pd.read_csv(PENGUINS)
    classifier = BaggingClassifier(KNeighborsClassifier(3), 3, random_state=0)
    scores = cross_val_score(classifier, frame.drop(columns="species"), frame["species"], cv=3)
    assert scores.mean() > 0.9


def test_pipeline_member_receives_unscaled_columns_in_input_order(rng):
    X = rng.integers(100, size=(300, 12))
    y = X[:, 10] > 80
    transformer = ColumnTransformer([("binarize", Binarizer(threshold=80), [10])])
    pipeline = make_pipeline(transformer, LogisticRegression())
    assert BaggingClassifier(pipeline, 2, random_state=0).fit(X, y).score(X, y) == 1


def test_naive_bayes_member_receives_nonnegative_counts(rng):
    X = rng.integers(100, size=(300, 12))
    y = X[:, 0] > X[:, 1]
    assert BaggingClassifier(MultinomialNB(), 2, random_state=0).fit(X, y).score(X, y) > 0.9


def test_error_names_estimator_parameter(rng):
    X = rng.integers(100, size=(300, 12))
    with pytest.raises(ValueError, match=r"`n_estimators` must be an integer .*, got 0"):
        BaggingClassifier(n_estimators=0).fit(X, X[:, 0] > 9)


def test_member_count_is_limited():
    with pytest.raises(ValueError, match=r"`n_estimators` must be an integer in \[1, 100000\]"):
        BaggingRegressor(n_estimators=10**9).fit([[1], [2], [3]], [1.5, 2.5, 4])


def test_warning_names_estimator_parameters(caplog):
    BaggingRegressor(bootstrap=False).fit([[1], [2], [3]], [1.5, 2.5, 4])
    assert "`bootstrap=False` at full size" in caplog.text
    assert "`max_samples=0.5`" in caplog.text


def test_classifier_does_not_parse_string_labels():
    y = np.array(["NA", "1", "1.0", ""] * 10)
    X = np.arange(40)[:, None] % 4
    assert_array_equal(BaggingClassifier(random_state=0).fit(X, y).predict(X), y)


def test_train_does_not_import_sklearn():
    script = f"import bagging_cli, sys; bagging_cli.train({str(PENGUINS)!r}, 'sex')"
    script += "; print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
