"""Compare the tree's criterion, class_weight and max_leaf_nodes with scikit-learn's tree."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import bagging_cli
from bagging_cli.bundle.model import load_model

ONE_TREE = {"bags": 1, "replace": False, "independent": True}


def fit_tree(X, y, params, **options):
    """Fit one tree to all rows, and return it after a round trip through a bundle."""
    frame = pd.DataFrame(X).assign(y=y)
    bagging_cli.train(frame, "y", params=params, **ONE_TREE, **options).save("m")
    return load_model("m").ensemble.members[0]


@pytest.mark.parametrize(("class_count", "row_count"), [(2, 600), (4, 600), (2, 5000)])
@pytest.mark.parametrize(
    "params",
    [
        {"criterion": "entropy", "max_depth": 3},
        {"class_weight": {1: 2.5}, "max_depth": 3},
        {"class_weight": "balanced", "max_depth": 2},
        {"max_leaf_nodes": 2},
        {"max_leaf_nodes": 11},
        {"max_leaf_nodes": 9, "criterion": "log_loss", "class_weight": {0: 4}},
    ],
    ids=str,
)
def test_classification_tree_matches_sklearn(rng, class_count, row_count, params):
    X = rng.normal(size=(row_count, 9)).astype(np.float32).astype(float)
    signal = X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=row_count)
    y = np.digitize(signal, [-1, 0.5, 1.2][: class_count - 1])
    tree = fit_tree(X, y, params, vote="soft")
    y_pred, actual = tree.predict_with_probabilities(X.T.copy(), np.arange(row_count), class_count)
    expected = DecisionTreeClassifier(**params).fit(X, y).predict_proba(X)
    assert np.isclose(actual, expected, atol=1e-3).mean() > 0.99  # tied splits may differ
    assert (actual[np.arange(row_count), y_pred] == actual.max(axis=1)).all()


@pytest.mark.parametrize("max_leaf_count", [3, 40, 299, 1000])
def test_pruned_regression_tree_matches_sklearn(rng, max_leaf_count):
    X = rng.normal(size=(300, 3)).astype(np.float32).astype(float)
    y, params = 50 + X[:, 0] ** 2 + rng.normal(size=300), {"max_leaf_nodes": max_leaf_count}
    actual = fit_tree(X, y, params).predict(X.T.copy(), np.arange(300))
    assert_allclose(actual, DecisionTreeRegressor(**params).fit(X, y).predict(X))


def test_uniform_class_weight_keeps_level_set_penalty(rng):
    X = pd.DataFrame({"c": rng.choice(list("abcdefghijkl"), 400), "x": rng.normal(size=400)})
    y = rng.integers(2, size=400)
    expected = fit_tree(X, y, {"max_depth": 3})
    actual = fit_tree(X, y, {"max_depth": 3, "class_weight": {0: 3, 1: 3}})
    assert actual.splits.tolist() == expected.splits.tolist()


@pytest.mark.parametrize(
    ("y", "params", "message"),
    [
        ([0.5, 1.5, 2, 7], {"criterion": "entropy"}, "require a target of classes"),
        (list("abab"), {"class_weight": {"c": 2}}, 'the label "c"'),
        (list("abab"), {"class_weight": {"a": -1}}, "class_weight must be"),
        (list("abab"), {"max_leaf_nodes": 10**30}, r"in \[2, 2147483647\]"),
    ],
)
def test_invalid_parameter_is_rejected(y, params, message):
    with pytest.raises(bagging_cli.BaggingError, match=message):
        fit_tree([[1.5], [2], [3], [4]], y, params)


@pytest.mark.parametrize("column_count", [1, 9])
def test_alternating_target_is_fitted_at_bounded_depth(column_count):
    X = np.arange(0.5, 6000)[:, None].repeat(column_count, axis=1)
    y = np.arange(6000) % 2
    tree = fit_tree(X, y, {"max_depth": 600})
    assert (tree.predict(X.T.copy(), np.arange(6000)) == y).all()
