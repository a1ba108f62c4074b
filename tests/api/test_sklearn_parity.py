"""Compare the estimators with scikit-learn's bagging on the inputs that it accepts."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import Lasso, LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import bagging_cli
from bagging_cli import BaggingClassifier, BaggingRegressor

ALL_ROWS = {"n_estimators": 2, "bootstrap": False}  # makes the ensemble independent of the seed


@pytest.fixture
def X(rng):
    return rng.normal(size=(200, 12)) * np.arange(1, 13)


def test_member_receives_callers_columns_and_labels(rng):
    calls = []

    class Recorder(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            calls.append((X.copy(), y))
            self.classes_ = np.unique(y)
            return self

        def predict(self, X):
            return self.classes_.take(np.ones(len(X), int))

    frame = pd.DataFrame({"z": rng.normal(size=50), "id": range(50), "a": rng.random(50) < 0.5})
    y = np.array(["no", "yes"] * 25)
    classifier = BaggingClassifier(Recorder(), 1, bootstrap=False).fit(frame, y)
    assert_array_equal(calls[0][0], frame.astype(float))
    assert_array_equal(calls[0][1], y)
    assert set(classifier.predict(frame)) == {"yes"}
    with pytest.raises(ValueError, match="pickle"):
        classifier.save("m")


@pytest.mark.parametrize(
    "member", [Lasso(), DecisionTreeRegressor(max_depth=2, monotonic_cst=np.arange(12) % 2)]
)
def test_regressor_matches_sklearn(X, member):
    y = X[:, 10] - X[:, 3]
    expected = ensemble.BaggingRegressor(member, **ALL_ROWS).fit(X, y).predict(X)
    assert_allclose(BaggingRegressor(member, **ALL_ROWS).fit(X, y).predict(X), expected)


@pytest.mark.parametrize("class_count", [2, 3])
def test_decision_function_matches_sklearn(X, class_count):
    y = X[:, :class_count].argmax(axis=1)
    expected, actual = (
        estimator_class(RidgeClassifier(), **ALL_ROWS).fit(X, y).decision_function(X)
        for estimator_class in (ensemble.BaggingClassifier, BaggingClassifier)
    )
    assert_allclose(actual, expected)
    assert not hasattr(BaggingClassifier(), "decision_function")


@pytest.mark.parametrize("bootstrap_features", [False, True])
@pytest.mark.parametrize(
    "member",
    [
        make_pipeline(StandardScaler(), LogisticRegression(class_weight={1: 30})),
        DecisionTreeClassifier(max_leaf_nodes=2, class_weight={1: 99}, min_samples_leaf=30),
        LogisticRegression(class_weight={0: 30, 1: 1}),  # class codes, as scikit-learn reads them
    ],
    ids=["pipeline", "tree", "codes"],
)
def test_class_weight_applies_to_label(rng, X, member, bootstrap_features):
    classifier = BaggingClassifier(member, bootstrap_features=bootstrap_features, random_state=0)
    assert (classifier.fit(X, rng.integers(1, 3, 200)).predict(X) == 1).mean() > 0.95


@pytest.mark.parametrize(
    "member",
    [
        DummyClassifier(strategy="constant", constant="b"),
        DecisionTreeClassifier(max_depth=1, min_samples_leaf=50, class_weight={"b": 99}),
    ],
)
def test_ensemble_with_label_parameter_saves_bundle(X, member):
    BaggingClassifier(member, 2, random_state=0).fit(X, ["a", "b"] * 100).save("m")
    assert set(bagging_cli.load("m").predict(X)) == {"b"}


def test_fraction_of_samples_refers_to_total_weight(X):
    regressor = BaggingRegressor(n_estimators=1, max_samples=0.1, random_state=0)
    distinct_count = len(set(regressor.fit(X, X[:, 0], sample_weight=20).predict(X)))
    assert distinct_count == pytest.approx(200 * (1 - np.exp(-2)), rel=0.1)


def test_fraction_of_features_is_rounded_down(X):
    regressor = BaggingRegressor(max_features=0.24).fit(X, X[:, 0])
    assert regressor.model_.describe()["bag_features"] == 2 / 12


@pytest.mark.parametrize("case", ["outputs", "total", "bootstrap_features", "sparse"])
def test_regressor_without_bundle_matches_sklearn(X, case):
    y = {"outputs": X[:, :2], "total": np.append(np.ones(199), 199)}.get(case, X[:, 0])
    if case == "sparse":
        X = sparse.hstack([X, sparse.csr_array((200, 200_000))], "csr")
    params = {"n_estimators": 2, "bootstrap_features": case == "bootstrap_features"}
    expected = ensemble.BaggingRegressor(**params, random_state=0).fit(X, y).predict(X)
    regressor = BaggingRegressor(**params, random_state=0).fit(X, y)
    assert_array_equal(pickle.loads(pickle.dumps(regressor)).predict(X), expected)
    with pytest.raises(ValueError, match="a bundle cannot hold"):
        regressor.save("m")


def test_refit_after_one_class_has_bundle(X):
    classifier = BaggingClassifier(random_state=0).fit(X, ["a"] * 200)
    assert classifier.predict_proba(X).tolist() == [[1]] * 200
    assert classifier.fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) > 0.95
    assert classifier.model_.describe()["rows"] == 200


def test_warm_start_keeps_members(X):
    regressor = BaggingRegressor(n_estimators=1, warm_start=True).fit(X, np.zeros(200))
    assert_allclose(regressor.set_params(n_estimators=4).fit(X, np.ones(200)).predict(X), 0.75)


def test_late_warm_start_refits_with_warning(X):
    regressor = BaggingRegressor(n_estimators=1).fit(X, X[:, 0])
    with pytest.warns(UserWarning, match="all members are refitted"):
        regressor.set_params(n_estimators=3, warm_start=True).fit(X, X[:, 0])
    assert len(regressor.estimators_) == 3


def test_pipeline_encodes_text_itself(rng):
    frame = pd.DataFrame({"c": rng.choice(list("abc"), 90), "x": rng.normal(size=90)})
    member = make_pipeline(make_column_transformer((OneHotEncoder(), [0])), LogisticRegression())
    y = frame["c"] == "b"
    assert BaggingClassifier(member, 2, random_state=0).fit(frame, y).score(frame, y) == 1


def test_fit_params_are_routed_to_members(X):
    class OffsetRegressor(RegressorMixin, BaseEstimator):
        def fit(self, X, y, offset=0):
            self.offset_ = offset
            return self

        def predict(self, X):
            return np.full(len(X), self.offset_)

    with sklearn.config_context(enable_metadata_routing=True):
        regressor = BaggingRegressor(OffsetRegressor().set_fit_request(offset=True), 2)
        assert set(regressor.fit(X, X[:, 0], offset=50).predict(X)) == {50}


def test_warning_names_callers_label(X, caplog):
    y = np.array(["yes"] * 10 + ["no"] * 190)
    BaggingClassifier(oob_score=True, random_state=0).fit(
        X, y, sample_weight=np.where(y == "yes", 29, 1)
    )
    assert '"yes"' in caplog.text


def test_row_of_missing_values_is_predicted(rng):
    X, y = rng.random((100, 2)), rng.random(100)
    X[::10] = np.nan
    assert np.isfinite(BaggingRegressor().fit(X, y).predict(X)).all()
    assert np.isfinite(BaggingClassifier().fit(X, y > 0.5).predict_proba(X)).all()
