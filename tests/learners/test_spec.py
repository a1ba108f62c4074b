"""Test the parsing of the `learner` and `params` options."""

import re

import pytest

from bagging_cli.errors import OptionError, OptionValueError
from bagging_cli.learners.spec import LearnerSpec


@pytest.mark.parametrize("name", ["tree", "sklearn.linear_model.Ridge"])
def test_single_learner_has_no_components(name):
    spec = LearnerSpec.from_text(name, {"alpha": 2})
    assert (spec.name, spec.params, spec.components) == (name, {"alpha": 2}, ())


@pytest.mark.parametrize(
    ("learner_spec", "expected_weights", "has_explicit_weights"),
    [
        ("boost,forest", [0.5, 0.5], False),
        ("boost=0.7,forest=0.3", [0.7, 0.3], True),
        ("boost = 3, forest", [0.75, 0.25], True),
    ],
)
def test_mix_weights_are_normalized(learner_spec, expected_weights, has_explicit_weights):
    spec = LearnerSpec.from_text(learner_spec, {})
    assert [component.name for component in spec.components] == ["boost", "forest"]
    assert spec.weights == pytest.approx(expected_weights)
    assert spec.has_explicit_weights == has_explicit_weights


@pytest.mark.parametrize(
    "learner_spec",
    ["tree,", "tree,tree"] + [f"tree={weight},knn" for weight in ("", "x", 0, -1, "nan", "inf")],
)
def test_invalid_mix_is_rejected(learner_spec):
    with pytest.raises(
        OptionValueError, match=f'`learner` must be .*, got "{re.escape(learner_spec)}"'
    ):
        LearnerSpec.from_text(learner_spec, {})


def test_parameters_are_routed_by_prefix():
    params = {"sklearn.svm.SVC.C": 2, "tree.max_depth": 3}
    spec = LearnerSpec.from_text("tree,sklearn.svm.SVC,knn", params)
    assert [component.params for component in spec.components] == [{"max_depth": 3}, {"C": 2}, {}]


@pytest.mark.parametrize("parameter_name", ["max_depth", "boost.max_depth"])
def test_parameter_without_component_prefix_is_rejected(parameter_name):
    with pytest.raises(OptionError, match=re.escape(f'tree.max_depth, got "{parameter_name}"')):
        LearnerSpec.from_text("tree,knn", {parameter_name: 3})


def test_mix_from_components_round_trips_through_its_name():
    components = [LearnerSpec("tree", {"max_depth": 3}), LearnerSpec("knn")]
    spec = LearnerSpec.from_components(components, [1 / 3, 2 / 3])
    assert spec.components == components
    assert spec == LearnerSpec.from_text(spec.name, spec.params)
    assert LearnerSpec.from_components(components[:1], [1]) == components[0]
