"""Compare exported members and decisions with `predict`, on seeded tables and in all engines."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from helpers import PROJECT_ROOT

import bagging_cli
from bagging_cli.dataset.losses import LOSSES
from bagging_cli.export import graph
from bagging_cli.export.decision import build_graph
from bagging_cli.export.onnx import trees as onnx_trees
from bagging_cli.export.sql import query
from bagging_cli.learners import BUILT_IN_LEARNERS
from bagging_cli.learners.boost.generated import Operation
from bagging_cli.training.tuning_defaults import CANDIDATE_LIMITS

NUMBER_NAMES = ('it\'s "x"', "z")
SMALL_BOOST = {"num_iterations": 6, "num_leaves": 6}
SMALL_NET = {"width": 5, "depth": 2, "max_steps": 10}


def make_table(rng, task, row_count=150, level_count=70):
    """Return a table with missing values, a small and a large category, and interactions."""
    x, z = rng.normal(size=row_count).round(2), rng.integers(-2, 4, row_count) * 1.0
    colors, shops = rng.integers(4, size=row_count), rng.integers(level_count, size=row_count)
    signal = x * z + (colors == 1) + 2 * rng.normal(size=level_count)[shops]
    signal += rng.normal(size=row_count)
    bins = np.digitize(signal, np.quantile(signal, [0.3, 0.55]))
    targets = {
        "number": signal,
        "count": np.floor(np.exp(signal / 3)),
        "binary": np.where(bins == 0, "it's", 'a "b"'),
        "classes": np.array(["c", "a", "b"])[bins],
    }
    columns = {
        NUMBER_NAMES[0]: pa.array(x, mask=rng.random(row_count) < 0.1),
        "z": z,
        "color": np.array(["red", "o'range", "", "blue"])[colors],
        "shop": [f"s{shop}" for shop in shops],
        "y": targets[task],
    }
    return pa.table(columns)


def list_tree_views(model):
    operations = (node.operation for node in build_graph(model._model).list_nodes())
    return [operation.trees for operation in operations if isinstance(operation, graph.SumTrees)]


def make_probes(rng, model, table):
    """Return rows of `table` with values at and beside each threshold, missing or unseen."""
    input_names = model._model.schema.input_names
    substitutions = [
        *((name, value) for name in NUMBER_NAMES for value in (None, np.nan, np.inf, -np.inf, 0.0)),
        *((name, value) for name in ("color", "shop") for value in (None, "", "new", "RED", "NA")),
    ]
    for trees in list_tree_views(model):
        for index, test, *_ in trees.decode_splits():
            if index < len(input_names) and input_names[index] in NUMBER_NAMES:
                values = np.nextafter(test, [-np.inf, test, np.inf]).tolist()
                substitutions += [(input_names[index], value) for value in values]
    rows = table.to_pylist()
    probes = [
        rows[row_index] | {name: value}
        for name, value in dict.fromkeys(substitutions)
        for row_index in rng.integers(len(rows), size=6)
    ]
    return pa.Table.from_pylist(rows[:150] + probes, table.schema)


def train_model(table, **options):
    task = "classification" if table["y"].type == pa.string() else "regression"
    return bagging_cli.train(table, "y", task=task, independent=True, jobs=1, **options)


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("number", {"bags": 3}),
        ("binary", {"bags": 4, "threshold": "f1"}),
        ("classes", {"bags": 6}),
        ("classes", {"bags": 4, "threshold": "cost=2:1", "positive": "a"}),
        ("classes", {"bags": 3, "vote": "soft", "params": {"min_samples_leaf": 4}}),
        ("binary", {"bags": 2, "learner": "forest", "params": {"n_estimators": 3}}),
        ("classes", {"bags": 2, "learner": "forest", "vote": "majority", "size": 20}),
        ("binary", {"bags": 2, "learner": "boost", "params": SMALL_BOOST}),
        ("classes", {"bags": 2, "learner": "extra-boost", "params": SMALL_BOOST}),
        ("number", {"bags": 2, "learner": "net", "params": SMALL_NET}),
        ("classes", {"bags": 2, "learner": "net", "params": SMALL_NET}),
        ("number", {"bags": 3, "loss": "absolute"}),
        ("count", {"bags": 2, "learner": "forest", "loss": "absolute", "params": {"max_depth": 3}}),
        ("count", {"bags": 2, "learner": "boost", "loss": "poisson", "params": SMALL_BOOST}),
        ("count", {"bags": 2, "loss": "log"}),
        ("number", {"bags": 1, "learner": "small-boost=0.7,tree=0.3"}),
        ("binary", {"bags": 1, "learner": "small-boost=0.7,tree=0.3"}),
    ],
    ids=str,
)
def test_export_matches_predict(task, options, rng, assert_parity):
    table = make_table(rng, task)
    model = train_model(table, **options)
    assert_parity(model, make_probes(rng, model, table))


@pytest.mark.parametrize("loss", LOSSES)
def test_every_learner_and_loss(loss, rng, assert_parity):
    table, small_params = make_table(rng, "count", 60), {"tree": {}, "net": SMALL_NET}
    small_params["forest"] = {"n_estimators": 4}
    for learner in BUILT_IN_LEARNERS:
        params = small_params.get(learner, SMALL_BOOST)
        model = train_model(table, bags=2, learner=learner, loss=loss, params=params)
        assert_parity(model, table, ["sqlite"])


def test_mix_of_every_tuning_candidate(rng, assert_parity):
    table, weight = make_table(rng, "binary", 60), 1 / len(CANDIDATE_LIMITS)
    learner = ",".join(f"{name}={weight}" for name in CANDIDATE_LIMITS)
    assert_parity(train_model(table, bags=1, learner=learner), table, ["onnx", "sqlite"])


@pytest.mark.parametrize("vote", ["majority", "soft"])
def test_tie_selects_most_frequent_class(vote, rng, assert_parity):
    table = make_table(rng, "classes")
    model = train_model(table, bags=2, vote=vote)
    votes = model.predict_votes(table)
    is_tie = (votes["a"] == 0.5) & (votes["b"] == 0.5)
    assert set(model.predict(table)[is_tie]) == {"b"}
    assert_parity(model, table)


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("number", {"params": {"min_samples_leaf": 1000}}),
        ("binary", {"params": {"min_samples_leaf": 1000}, "vote": "soft"}),
        ("classes", {"params": {"min_data_in_leaf": 1000}, "learner": "boost"}),
        ("classes", {"params": {"max_leaf_nodes": 2}}),
        ("number", {"params": {"max_leaf_nodes": 3}}),  # a root with one leaf child
    ],
    ids=str,
)
def test_trees_of_few_leaves(task, options, rng, assert_parity):
    table = make_table(rng, task)
    model = train_model(table, bags=3, **options)
    expected_count = options["params"].get("max_leaf_nodes", 1) - 1
    assert {len(trees.splits) for trees in list_tree_views(model)} == {expected_count}
    assert_parity(model, table)


@pytest.mark.parametrize("x", [[1.5] * 39 + [2.5], np.arange(40) / 3], ids=["constant", "noise"])
@pytest.mark.parametrize("y", [np.arange(40) % 2 + 0.5, ["a", "b"] * 20], ids=["number", "class"])
def test_network_that_learns_nothing(x, y, assert_parity):
    table = pa.table({"x": x, "y": y})
    assert_parity(train_model(table, learner="net", bags=6, params=SMALL_NET), table)


@pytest.mark.parametrize("learner", ["tree", "boost"])
def test_target_statistics_and_large_level_sets(learner, rng, assert_parity):
    table = make_table(rng, "number", 3000, 300)
    params = {"tree": {"max_leaf_nodes": 60}, "boost": SMALL_BOOST}[learner]
    model = train_model(table, bags=2, learner=learner, params=params)
    assert all(trees.list_rank_tables() for trees in list_tree_views(model))
    assert_parity(model, make_probes(rng, model, table))


def test_generated_features(rng, assert_parity):
    table = make_table(rng, "number", 800, 6)
    colors, shops = (np.unique_inverse(table[name])[1] for name in ("color", "shop"))
    table = table.set_column(4, "y", [table["y"] + 3 * rng.normal(size=(4, 6))[colors, shops]])
    params = {"num_iterations": 25, "feature_fraction": 1.0}
    model = train_model(table, bags=1, learner="pair-boost", params=params)
    features = model._model.ensemble.members[0].generated_features
    assert {feature.operation for feature in features} == set(Operation)
    assert_parity(model, make_probes(rng, model, table))


@pytest.mark.parametrize(("loss", "scale"), [("squared", 1e-70), ("log", 1e-12), ("squared", 1e60)])
def test_extreme_magnitudes(loss, scale, rng, assert_parity):
    x = rng.uniform(1, 2, 60) * scale
    table = pa.table({"x": x, "y": x * rng.uniform(1, 2, 60)})
    assert_parity(train_model(table, bags=1, loss=loss, learner="tree"), table)
    assert_parity(train_model(table, bags=1, loss=loss, learner="net", params=SMALL_NET), table)


def test_factor_near_one_is_applied(rng, assert_parity):
    table = make_table(rng, "number")
    model = train_model(table, bags=1, learner="net", params=SMALL_NET)._model
    members = [replace(model.ensemble.members[0], output_center=0.0, output_scale=1 + 1e-8)]
    model = replace(model, ensemble=replace(model.ensemble, members=members))
    assert_parity(bagging_cli.Model(model), table, ["onnx"])


def test_partitioned_operators_and_stages(monkeypatch, rng, assert_parity):
    monkeypatch.setattr(onnx_trees, "MAX_LEAF_COUNT", 7)
    monkeypatch.setattr(query, "BATCH_COLUMN_COUNT", 5)
    table = make_table(rng, "classes")
    assert_parity(train_model(table, bags=2, learner="boost", params=SMALL_BOOST), table)
    assert_parity(train_model(table, bags=2), table)


def test_many_classes_and_members(rng, assert_parity):
    x = np.arange(280.0)
    table = pa.table({"x": x, "y": [f"class {value // 4}" for value in x]})
    assert_parity(train_model(table, bags=3), table)
    table = make_table(rng, "number")
    assert_parity(train_model(table, bags=150, params={"max_depth": 1}), table)


def test_deep_tree(assert_parity):
    x = np.arange(300.0)
    table = pa.table({"x": x, "y": np.where(x % 2, "odd", "even")})
    assert_parity(train_model(table, bags=1, replace=False, size=0.99), table)


@pytest.mark.parametrize("format_name", ["format_1", "format_2"])
def test_bundles_of_earlier_formats(format_name, assert_parity):
    table = pyarrow.csv.read_csv(PROJECT_ROOT / "sample_data" / "penguins.csv")
    table = table.set_column(1, "island", [["Atlantis", "Dream", "Elba", "Zanzibar"] * 83])
    if format_name == "format_1":  # This bundle has these columns as categories.
        for i in (3, 4):
            table = table.set_column(i, table.column_names[i], table.column(i).cast(pa.string()))
    model = bagging_cli.load(PROJECT_ROOT / "tests" / format_name / "penguins.joblib")
    assert_parity(model, table)
