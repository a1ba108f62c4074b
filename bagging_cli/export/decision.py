"""Build the graph of a model: its features and members, and then the steps of `ensemble/`."""

import math
from itertools import accumulate
from typing import Any

import numpy as np

from bagging_cli.bundle.model import Model
from bagging_cli.ensemble.decision import DecisionRule
from bagging_cli.ensemble.probabilities import (
    EXPONENT_BIT_COUNT,
    TIE_MARGIN,
    ProbabilityCalibration,
)
from bagging_cli.ensemble.voting import Ensemble
from bagging_cli.export.features import build_features
from bagging_cli.export.graph import Graph, Node, reduce_columns, stack_columns, sum_nodes, where
from bagging_cli.export.members import MemberBuilder, compute_median, select_class
from bagging_cli.options import ScoringOptions


def build_graph(model: Model) -> Graph:
    """Return the graph from the input columns of `model` to its prediction."""
    schema = model.schema
    features = [*build_features(column, schema.na) for column in schema.inputs]
    builder = MemberBuilder(schema, features)
    if not schema.target.is_classification:
        return Graph(schema.inputs, _aggregate_outputs(model.ensemble, builder), None, [])
    decision = model.manifest.resolve_decision(ScoringOptions())
    prediction, probabilities = _decide_class(model.ensemble, builder, decision)
    return Graph(schema.inputs, prediction, probabilities, schema.target.classes)


def _aggregate_outputs(ensemble: Ensemble, builder: MemberBuilder) -> Node:
    """Return the decoded mean or median of the members' outputs."""
    outputs, target = list(map(builder.build_output, ensemble.members)), ensemble.target
    if target.loss.uses_median:
        aggregate: Any = compute_median(outputs)
    else:
        values = stack_columns(outputs)
        minimum, maximum = (reduce_columns(ufunc, values) for ufunc in (np.minimum, np.maximum))
        aggregate = (sum_nodes(outputs) / len(outputs)).clip(minimum, maximum)
    prediction: Any = target.loss.decode_outputs(aggregate)
    return Node(np.maximum, prediction, 0) if target.is_nonnegative else prediction


def _decide_class(
    ensemble: Ensemble, builder: MemberBuilder, decision: DecisionRule
) -> tuple[Node, Node]:
    """Return the predicted class code and the class probabilities."""
    target, members = ensemble.target, ensemble.members
    class_codes = np.arange(len(target.classes))
    if ensemble.is_soft_voting:
        vote_sums = sum_nodes(map(builder.build_probabilities, members))
    else:
        votes = (builder.build_output(member) == class_codes for member in members)
        vote_sums = sum_nodes(where(is_vote, 1, 0) for is_vote in votes)
    majority_code, probabilities = select_class(target, vote_sums), vote_sums / len(members)
    if calibration := ensemble.calibration:
        is_majority = majority_code == class_codes
        probabilities = _calibrate_fractions(calibration, probabilities, len(members), is_majority)
    if decision.threshold is None or (positive_code := decision.positive_code) is None:
        return majority_code, probabilities
    is_negative = np.not_equal(class_codes, positive_code)
    negative_code = select_class(target, probabilities * is_negative - ~is_negative)
    is_positive = probabilities.select_columns([positive_code]) >= decision.threshold
    return where(is_positive, positive_code, negative_code), probabilities


def _calibrate_fractions(
    calibration: ProbabilityCalibration, fractions: Node, vote_count: int, is_majority: Node
) -> Node:
    bases = fractions + np.divide(calibration.offsets, math.sqrt(vote_count))
    scores = _raise_to_power(bases, calibration.exponent) * calibration.class_weights
    if calibration.ranks_majority_first:
        majority_scores = reduce_columns(np.maximum, scores) * (1 + TIE_MARGIN * fractions)
        scores = where(is_majority, majority_scores, scores)
    return scores / sum_nodes(scores.list_columns())


def _raise_to_power(bases: Node, exponent: float) -> Node:
    """Return `bases ** exponent` by the products and square roots that `predict` uses."""
    bit_indices = range(EXPONENT_BIT_COUNT)
    roots = accumulate(bit_indices, lambda root, _: Node(np.sqrt, root), initial=bases)
    factors = [root for i, root in enumerate(roots) if i and int(exponent * 2**i) % 2]
    first_factor, *other_factors = [bases] * int(exponent) + factors or [0 * bases + 1]
    return math.prod(other_factors, start=first_factor)
