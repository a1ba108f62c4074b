"""CART trees, compared with brute force and scikit-learn. `class_count` is 0 for regression."""

from dataclasses import replace

import naive
import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from bagging_cli.dataset.columns.category import CategoryColumn
from bagging_cli.dataset.dataset import Dataset, Design
from bagging_cli.dataset.schema import Schema, Target
from bagging_cli.execution import map_in_threads, set_job_count
from bagging_cli.learners.base import Bag
from bagging_cli.learners.spec import LearnerSpec
from bagging_cli.learners.tree import grower, growth, presort, table
from bagging_cli.learners.tree.histogram import binning
from bagging_cli.learners.tree.histogram.binning import bin_table
from bagging_cli.learners.tree.learner import TreeLearner
from bagging_cli.learners.tree.predictor import is_valid_tree

MIXED_BIN = -1


def fit_tree(
    feature_values,
    targets,
    class_count=0,
    draw_counts=None,
    level_counts=None,
    seed=0,
    uses_soft_voting=False,
    **params,
):
    """Fit and validate one tree. `feature_values` has shape (feature_count, row_count).

    `level_counts` is 0 for a numeric feature. `draw_counts` defaults to one draw of each row.
    """
    feature_values = np.array(feature_values, float)
    level_counts = level_counts or [0] * len(feature_values)
    targets = np.array(targets, float)
    columns = [
        CategoryColumn(f"{i:05}", levels=[""] * level_count)
        for i, level_count in enumerate(level_counts)
    ]
    target = Target("y", "regression")
    if class_count:
        class_counts = list(range(1, class_count + 1))  # a tied leaf takes the highest class code
        target = Target("y", "classification", list(map(str, range(class_count))), class_counts)
    dataset = Dataset(Schema(target, columns), feature_values, targets, Design())
    draw_counts = np.ones(len(targets)) if draw_counts is None else draw_counts
    learner = TreeLearner.from_dataset(dataset, LearnerSpec("tree", params), uses_soft_voting)
    tree = learner.fit(Bag(draw_counts.astype("u4"), list(range(len(feature_values))), seed))
    assert is_valid_tree(tree.splits, len(tree.levels), np.array(level_counts))
    return tree


def predict_rows(tree, feature_values):
    feature_values = np.array(feature_values, float)
    return tree.predict(feature_values, np.arange(feature_values.shape[1]))


def sort_numbers(*vectors):
    return presort.sort_vectors(
        np.array(vectors), np.arange(len(vectors)), np.zeros(len(vectors), int)
    )


def get_root_features(trees):
    """Return the set of feature indices that the roots of `trees` split on."""
    return {int(tree.splits["rule"][0]) >> naive.FEATURE_SHIFT for tree in trees}


def make_training_data(rng, row_count, class_count, has_missing_values=True):
    """Return `(feature_values, targets, draw_counts)` for one bootstrap sample.

    The four features are continuous, discrete, binary and zero-inflated.
    """
    x = np.array(
        [
            rng.normal(size=row_count).astype("f4"),
            rng.integers(5, size=row_count),
            rng.random(row_count) < 0.8,
            np.maximum(rng.normal(size=row_count), 0).round(1),
        ],
        float,
    )
    signal = x[0] + x[1] * x[2] + rng.standard_t(3, row_count)
    targets = np.floor(signal).astype(int) % class_count if class_count else signal
    if has_missing_values:
        x[:2][rng.random((2, row_count)) < 0.2] = np.nan
    draw_counts = np.bincount(rng.integers(row_count, size=row_count), minlength=row_count)
    return x, targets.astype(float), draw_counts


def assert_tree_is_optimal(feature_values, targets, class_count, draw_counts, min_samples_leaf=1):
    """Fit a tree, and assert that each split minimizes impurity and that no leaf can be split."""
    tree = fit_tree(
        feature_values, targets, class_count, draw_counts, min_samples_leaf=min_samples_leaf
    )
    nodes = naive.traverse_nodes(tree, feature_values, np.flatnonzero(draw_counts))
    for row_indices, right_mask, leaf_value in nodes:
        node_targets, node_weights = targets[row_indices], draw_counts[row_indices]
        node_data = node_targets, node_weights, class_count
        split_masks = (
            split_mask
            for column_values in feature_values
            for split_mask in naive.enumerate_threshold_splits(column_values[row_indices])
        )
        minimum_impurity = naive.find_minimum_impurity(split_masks, *node_data, min_samples_leaf)
        if right_mask is not None:
            actual = naive.compute_split_impurity(right_mask, *node_data)
            assert actual == pytest.approx(minimum_impurity, abs=1e-9)
            continue
        assert len(row_indices) >= min_samples_leaf
        assert minimum_impurity is None or np.ptp(node_targets) == 0
        if class_count:
            class_weights = np.bincount(node_targets.astype(int), node_weights)
            assert leaf_value == np.flatnonzero(class_weights == class_weights.max())[-1]
        else:
            assert leaf_value == pytest.approx(np.average(node_targets, weights=node_weights))


def remove_histogram_size_limits(monkeypatch):
    for constant_name in (
        "MIN_ROW_COUNT",
        "MIN_NODE_SIZE_RATIO",
        "MIN_ENTRIES_PER_ROW",
        "MIN_DENSITY",
    ):
        monkeypatch.setattr(binning, constant_name, 0)


@pytest.fixture(params=["wide_tags", "narrow_tags"])
def rank_tag_width(request, monkeypatch):
    """Parametrize a test with default and 3-bit rank tags; 3-bit tags cause collisions."""
    if request.param == "narrow_tags":
        for module in (presort, binning, grower):
            monkeypatch.setattr(module, "count_index_bits", lambda _: 29)


@pytest.fixture
def forced_histograms(monkeypatch):
    """Make classification trees use histograms for tables and nodes of any size."""

    def bin_without_node_limit(batches, row_count, class_count):
        bins = bin_table(batches, row_count, class_count)
        return bins and replace(bins, min_node_size=2)

    remove_histogram_size_limits(monkeypatch)
    monkeypatch.setattr(table, "bin_table", bin_without_node_limit)


@pytest.fixture
def small_tasks(monkeypatch):
    """Divide trees of any size into tasks, and their columns into several batches."""
    monkeypatch.setattr(growth, "MIN_TASK_ENTRIES", 32)
    monkeypatch.setattr(table, "MIN_BATCH_CELLS", 1)


@pytest.fixture(params=[30, binning.MAX_VALUE_BINS], ids=["coarse_bins", "default_bins"])
def max_bin_count(request, monkeypatch):
    """Set `MAX_VALUE_BINS` to its default or to 30, so that distinct values share a bin."""
    monkeypatch.setattr(binning, "MAX_VALUE_BINS", request.param)


@pytest.mark.usefixtures("rank_tag_width")
@pytest.mark.parametrize("class_count", [0, 2, 5])
@pytest.mark.parametrize(("row_count", "min_samples_leaf"), [(7, 1), (40, 1), (300, 1), (300, 6)])
def test_exact_splits_are_optimal(rng, class_count, row_count, min_samples_leaf):
    for _ in range(3):
        feature_values, targets, draw_counts = make_training_data(rng, row_count, class_count)
        assert_tree_is_optimal(feature_values, targets, class_count, draw_counts, min_samples_leaf)


@pytest.mark.usefixtures("rank_tag_width", "forced_histograms", "max_bin_count")
@pytest.mark.parametrize("noise_rate", [0.02, 0.5])
@pytest.mark.parametrize("class_count", [2, 3, 7])
@pytest.mark.parametrize("row_count", [50, 600])
def test_histogram_splits_are_optimal(rng, noise_rate, class_count, row_count):
    x, _, draw_counts = make_training_data(rng, row_count, 2)
    x[3, rng.random(row_count) < 0.3] = 0.75  # a frequent value between infrequent ones
    x = np.vstack([x, -x[0], rng.random(row_count)])
    signal = np.nan_to_num(x[0], nan=rng.normal()) + x[2] - x[3]
    class_codes = np.digitize(signal, np.quantile(signal, np.arange(1, class_count) / class_count))
    targets = (class_codes + (rng.random(row_count) < noise_rate)) % class_count * 1.0
    assert_tree_is_optimal(x, targets, class_count, draw_counts)


@pytest.mark.parametrize(
    ("class_count", "uses_histograms"), [(0, False), (4, False), (2, True), (4, True)]
)
def test_splits_are_optimal_on_signed_sparse_features(
    rng, monkeypatch, class_count, uses_histograms
):
    monkeypatch.setattr(presort, "MIN_MAJORITY_TEST_ROWS", 0)
    if uses_histograms:
        remove_histogram_size_limits(monkeypatch)
        monkeypatch.setattr(binning, "NODE_COST", 0)
    row_count = 2000 if uses_histograms else 500
    x, targets, draw_counts = make_training_data(rng, row_count, class_count)
    x[[0, 3]] = rng.normal(size=(2, row_count)).round(1)
    x[[0, 3]] *= np.abs(x[[0, 3]]) > 1.1
    x[3, rng.random(row_count) < 0.1] = np.nan
    assert sort_numbers(*x).headers["input_index"].tolist() == [0, 0, 1, 2, 3, 3]
    assert_tree_is_optimal(x, targets, class_count, draw_counts)


@pytest.mark.usefixtures("forced_histograms")
@pytest.mark.parametrize("observed_level_count", [8, 25])
@pytest.mark.parametrize("level_count", [30, 100], ids=["mask", "list"])
@pytest.mark.parametrize("class_edges", [[0], [-1.2, 0.1, 0.9]])
def test_histogram_and_exact_splitters_select_same_level_subsets(
    rng, monkeypatch, observed_level_count, level_count, class_edges
):
    level_codes, x = rng.integers(observed_level_count, size=3000) + 2, rng.normal(size=3000)
    signal = rng.normal(size=30)[level_codes] + x + rng.normal(size=3000)
    training_data = [level_codes, x], np.digitize(signal, class_edges), len(class_edges) + 1
    histogram_tree = fit_tree(*training_data, level_counts=[level_count, 0], max_depth=3)
    monkeypatch.setattr(table, "bin_table", lambda *_: None)
    exact_tree = fit_tree(*training_data, level_counts=[level_count, 0], max_depth=3)
    assert (histogram_tree.splits["rule"] & (naive.LEVEL_MASK_FLAG | naive.LEVEL_LIST_FLAG)).any()
    for array_name, actual in histogram_tree.to_arrays().items():
        assert np.array_equal(actual, exact_tree.to_arrays()[array_name]), array_name


@pytest.mark.usefixtures("forced_histograms", "max_bin_count")
def test_histogram_splitter_accepts_zero_gain_and_breaks_ties_by_seed():
    feature_values = [np.arange(400) % 2, np.arange(400) // 2 % 2]
    targets = feature_values[0] ^ feature_values[1]
    trees = [fit_tree(feature_values, targets, 2, seed=seed) for seed in range(10)]
    assert get_root_features(trees) == {0, 1}
    assert all((predict_rows(tree, feature_values) == targets).all() for tree in trees)


@pytest.mark.usefixtures("forced_histograms", "max_bin_count")
def test_histogram_max_features_limits_candidates_without_stopping_growth(rng):
    feature_values = np.vstack([rng.normal(size=(3, 500)), np.zeros((2, 500))])
    targets = feature_values[0] > 0
    trees = [fit_tree(feature_values, targets, 2, seed=seed, max_features=1) for seed in range(30)]
    assert get_root_features(trees) == {0, 1, 2}
    assert all((predict_rows(tree, feature_values) == targets).all() for tree in trees)


@pytest.mark.usefixtures("forced_histograms")
def test_histogram_subset_splits_break_ties_by_seed(rng):
    level_codes = rng.integers(8, size=1000)
    trees = [
        fit_tree([level_codes] * 2, level_codes % 2, 2, level_counts=[8, 8], seed=seed)
        for seed in range(10)
    ]
    assert get_root_features(trees) == {0, 1}


@pytest.mark.usefixtures("forced_histograms")
def test_histogram_subset_split_requires_ten_distinct_rows(rng):
    level_codes = np.append(1, rng.integers(2, size=999) * 2)
    draw_counts = np.append(50, np.ones(999))
    tree = fit_tree([level_codes], level_codes == 1, 2, draw_counts, level_counts=[3])
    assert len(tree.splits) == 2


def test_bins_are_ordered_and_keep_equal_values_together(rng):
    column_values = np.where(rng.random(5000) < 0.3, 0.5, rng.normal(size=5000).round(3))
    column_values[:100] = np.nan
    batch = sort_numbers(column_values)
    (bin_indices,), (example_indices,), (bin_count,) = binning.bin_columns(batch)
    example_indices, is_descending = example_indices[:bin_count], batch.headers["is_descending"][0]
    assert not bin_indices[:100].any()
    values_by_bin = [
        np.unique(column_values[bin_indices == i]) for i in range(1, len(example_indices))
    ]
    sorted_values = np.concatenate(values_by_bin[::-1] if is_descending else values_by_bin)
    assert np.array_equal(sorted_values, np.unique(column_values[100:]))
    assert [0.5] in map(list, values_by_bin)
    for bin_values, example_index in zip(values_by_bin, example_indices[1:], strict=True):
        if len(bin_values) > 1:
            assert example_index == MIXED_BIN
        else:
            assert column_values[example_index] == bin_values[0]


@pytest.mark.parametrize("class_count", [0, 2, 4])
@pytest.mark.parametrize("row_count", [30, 500, 12_000])
def test_split_impurity_matches_sklearn(rng, class_count, row_count):
    x, targets, draw_counts = make_training_data(
        rng, row_count, class_count, has_missing_values=False
    )
    tree = fit_tree(x, targets, class_count, draw_counts, max_depth=3)
    assert len(tree.splits) > 0
    stump = (DecisionTreeClassifier if class_count else DecisionTreeRegressor)(max_depth=1)
    for row_indices, right_mask, _ in naive.traverse_nodes(tree, x, np.flatnonzero(draw_counts)):
        if right_mask is not None:
            X, y, weights = x.T[row_indices], targets[row_indices], draw_counts[row_indices]
            sklearn_mask = stump.fit(X, y, weights).apply(X) == 1
            actual = naive.compute_split_impurity(right_mask, y, weights, class_count)
            expected = naive.compute_split_impurity(sklearn_mask, y, weights, class_count)
            assert actual == pytest.approx(expected)


@pytest.mark.usefixtures("rank_tag_width")
@pytest.mark.parametrize("class_count", [0, 2])
def test_categorical_split_selects_optimal_level_subset(rng, class_count):
    level_codes = rng.integers(8, size=2000)
    signal = np.array([0, 3, 1, 4, 0.5, 2, 5, 0])[level_codes] + rng.normal(size=2000)
    targets = (signal > 2) * 1.0 if class_count else signal
    tree = fit_tree([level_codes], targets, class_count, level_counts=[8], max_depth=1)
    _, right_mask, _ = next(naive.traverse_nodes(tree, level_codes[None] * 1.0, np.arange(2000)))
    node_data = targets, np.ones(2000), class_count
    expected = naive.find_minimum_impurity(naive.enumerate_subset_splits(level_codes), *node_data)
    assert naive.compute_split_impurity(right_mask, *node_data) == pytest.approx(expected)


def test_two_subset_splits_separate_three_classes():
    level_codes = np.arange(3000) % 30
    tree = fit_tree([level_codes], level_codes % 3, 3, level_counts=[30])
    assert len(tree.splits) == 2
    assert (predict_rows(tree, [level_codes]) == level_codes % 3).all()


def test_split_prefers_weak_signal_to_high_cardinality_noise(rng):
    signal, level_codes = rng.normal(size=3000), rng.integers(1000, size=3000)
    targets = signal / 3 + rng.normal(size=3000)
    tree = fit_tree([level_codes, signal], targets, level_counts=[1000, 0], max_depth=1)
    assert get_root_features([tree]) == {1}


@pytest.mark.usefixtures("rank_tag_width")
def test_predictor_matches_naive_traversal(rng):
    x = np.array([rng.integers(level_count, size=3000) for level_count in (10, 200, 50)], float)
    targets = x[0] % 3 + x[1] % 2 + x[2] / 25
    tree = fit_tree(x, targets, level_counts=[10, 200, 0])
    assert len(tree.levels) > 0
    assert (predict_rows(tree, x) == targets).all()
    x = rng.permuted(x[:, :600], axis=1)
    x[rng.random(x.shape) < 0.1] = np.nan
    y_pred = predict_rows(tree, x)
    for row_indices, right_mask, leaf_value in naive.traverse_nodes(tree, x, np.arange(600)):
        if right_mask is None:
            assert (y_pred[row_indices] == leaf_value).all()


@pytest.mark.parametrize("targets", [[0, 1] * 3, [0, 1, 1, 1]], ids=["balanced", "imbalanced"])
@pytest.mark.parametrize(
    "value_pair",
    [
        (0, 1e-8),
        (1700000000, 1700000001),
        (1, np.nextafter(1, 2)),
        (-1.7e308, 1.7e308),
        (0, 5e-324),
    ],
)
def test_threshold_separates_adjacent_and_extreme_values(value_pair, targets):
    tree = fit_tree([[value_pair[class_code] for class_code in targets]], targets, 2)
    assert predict_rows(tree, [value_pair]).tolist() == [0, 1]


def test_presort_orders_values_that_differ_in_low_bits(rng):
    column_values = rng.choice([-1, 1, 3], 5000) * (1 + rng.integers(9000, size=5000) * 2.0**-52)
    batch, index_bits = sort_numbers(column_values), presort.count_index_bits(5000)
    actual = column_values[batch.entries & (1 << index_bits) - 1]
    (header,) = batch.headers
    expected = np.sort(column_values[column_values != header["implicit_value"]])
    assert (actual == (expected[::-1] if header["is_descending"] else expected)).all()
    assert ((np.diff(batch.entries >> index_bits) != 0) == (np.diff(actual) != 0)).all()


def test_presort_handles_missing_constant_and_signed_zero_columns():
    batch = sort_numbers([np.nan] * 5, [2.0] * 5, [0.0, 3, -0.0, np.nan, 3], [3, -0.0, 3, 0.0, 3])
    assert batch.headers["length"].tolist() == [5, 0, 3, 2]
    assert batch.headers["value_count"].tolist() == [0, 0, 1, 1]
    tags, row_indices = np.divmod(batch.entries, 1 << presort.count_index_bits(5))
    assert row_indices.tolist() == [0, 1, 2, 3, 4, 3, 1, 4, 1, 3]
    assert tags.tolist() == [0, 0, 0, 0, 0, 0, 1, 1, 1, 1]


@pytest.mark.usefixtures("small_tasks", "forced_histograms")
@pytest.mark.parametrize("class_count", [0, 3, 20])
def test_splits_are_optimal_across_tasks(rng, class_count):
    feature_values, targets, draw_counts = make_training_data(rng, 300, class_count)
    assert_tree_is_optimal(feature_values, targets, class_count, draw_counts)


@pytest.mark.parametrize("class_count", [2, 3, 5])
def test_splits_are_optimal_when_columns_are_screened_by_gain_table(rng, class_count):
    x = rng.integers(6, size=(400, 30)) * 1.0
    x[::3][rng.random(x[::3].shape) < 0.2] = np.nan
    targets = rng.integers(class_count, size=30) * 1.0
    assert_tree_is_optimal(x, targets, class_count, rng.integers(3, size=30))


@pytest.mark.usefixtures("forced_histograms")
def test_histogram_splits_are_optimal_in_every_column_block(rng):
    x = rng.integers(4, size=(300, 40)) * 1.0
    targets = (x[0] + x[70] + x[299]) // 2 % 3
    assert_tree_is_optimal(x, targets, 3, rng.integers(3, size=40))


@pytest.mark.usefixtures("small_tasks", "forced_histograms")
@pytest.mark.parametrize("member_count", [1, 3])
@pytest.mark.parametrize("class_count", [0, 2, 5])
def test_trees_do_not_depend_on_job_count(rng, class_count, member_count):
    x, _, draw_counts = make_training_data(rng, 20_000, class_count)
    level_codes = rng.integers(100, size=20_000)
    signal = np.nan_to_num(x[0]) + level_codes % 5 + rng.normal(size=20_000)
    targets = np.floor(signal) % class_count if class_count else signal
    level_counts, x = [0] * 5 + [100], [*x, x[0], level_codes]  # the copy of x[0] causes ties

    def fit_member(seed):
        tree = fit_tree(x, targets, class_count, draw_counts, level_counts, seed, bool(class_count))
        assert len(tree.levels) > 0
        return {name: array.tobytes() for name, array in tree.to_arrays().items()}

    ensembles = []
    for job_count in (1, 2, 7):
        with set_job_count(job_count):
            ensembles.append(list(map_in_threads(fit_member, range(member_count))))
    assert ensembles[0] == ensembles[1] == ensembles[2]


@pytest.mark.parametrize("class_count", [0, 2, 4])
def test_level_subsets_do_not_depend_on_tag_collisions(rng, monkeypatch, class_count):
    level_codes, x = rng.integers(40, size=(2, 1000))
    signal = rng.normal(size=40)[level_codes] + x / 20 + rng.normal(size=1000) / 4
    targets = np.floor(signal) % class_count if class_count else signal
    arguments = [level_codes, x], targets, class_count, None, [40, 0]
    expected = fit_tree(*arguments, min_samples_split=30)
    for module in (presort, grower):
        monkeypatch.setattr(module, "count_index_bits", lambda _: 28)
    actual = fit_tree(*arguments, min_samples_split=30)
    assert (expected.splits["rule"] & naive.LEVEL_MASK_FLAG).any()
    assert actual.splits.tobytes() == expected.splits.tobytes()


@pytest.mark.parametrize("targets", [[0, 9, 9, 9], [9, 9, 9, 0]])
def test_missing_value_routes_to_larger_child_when_absent_from_training(targets):
    assert predict_rows(fit_tree([[1, 2, 3, 4]], targets), [[np.nan]]) == 9


def test_deep_tree_does_not_overflow_stack():
    x = np.arange(20_000)
    tree = fit_tree([x], x % 2, 2)
    assert len(tree.splits) == 19_999
    assert (predict_rows(tree, [x]) == x % 2).all()


def test_exact_splitter_accepts_zero_gain_on_xor():
    feature_values, targets = [[0, 0, 1, 1], [0, 1, 0, 1]], [0, 1, 1, 0]
    assert predict_rows(fit_tree(feature_values, targets, 2), feature_values).tolist() == targets


def test_exact_splitter_breaks_ties_by_seed(rng):
    x = rng.normal(size=200)
    trees = [fit_tree([x, -x, 2 * x], x > 0.3, 2, seed=seed << 40) for seed in range(30)]
    assert get_root_features(trees) == {0, 1, 2}


@pytest.mark.parametrize(
    ("params", "split_count"),
    [
        ({}, 3),
        ({"min_samples_leaf": 2}, 1),
        ({"min_samples_split": 5}, 0),
        ({"min_samples_leaf": 0.5}, 1),
    ],
    ids=str,
)
def test_min_samples_parameters_count_distinct_rows(params, split_count):
    tree = fit_tree([[1, 2, 3, 4]], [1, 2, 3, 4], draw_counts=np.full(4, 50), **params)
    assert len(tree.splits) == split_count


def test_exact_max_features_limits_candidates_without_stopping_growth(rng):
    x = np.vstack([rng.normal(size=(4, 100)), np.zeros((20, 100))])
    trees = [fit_tree(x, x[0], seed=seed << 40, max_features=1) for seed in range(30)]
    assert get_root_features(trees) == {0, 1, 2, 3}
    assert {len(tree.splits) for tree in trees} == {99}


def test_leaf_probabilities_are_weighted_by_draw_counts():
    tree = fit_tree([[0, 0, 1]], [0, 2, 1], 4, np.array([3, 1, 2]), uses_soft_voting=True)
    _, probabilities = tree.predict_with_probabilities(np.array([[0.0, 1]]), np.arange(2), 4)
    assert probabilities.tolist() == [[0.75, 0, 0.25, 0], [0, 1, 0, 0]]
