"""Build the outputs of each kind of member, like its `predict` and `predict_with_probabilities`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.linalg import block_diag

from bagging_cli.arrays import FloatArray
from bagging_cli.dataset.losses import MAX_LOG_OUTPUT
from bagging_cli.dataset.schema import Schema, Target
from bagging_cli.export import graph
from bagging_cli.export.graph import (
    Node,
    reduce_columns,
    stack_columns,
    sum_nodes,
    take_rows,
    where,
)
from bagging_cli.learners.base import Member
from bagging_cli.learners.blend import Blend
from bagging_cli.learners.boost import generated
from bagging_cli.learners.boost.model import BoostedTrees, count_outputs
from bagging_cli.learners.median import MedianBlend
from bagging_cli.learners.net.encoding import CLIP_BOUND, MAX_SCALED_VALUE
from bagging_cli.learners.net.layers import WAVE_COUNT, Parameters
from bagging_cli.learners.net.model import Network
from bagging_cli.learners.tree.model import Tree
from bagging_cli.learners.tree.nodes import TreeView

MIN_LOGIT = -500  # PostgreSQL raises an error on underflow. This changes a probability by 1e-217.


@dataclass(frozen=True)
class MemberBuilder:
    """Builds the graphs of members from `features`, which has one node per feature of `schema`."""

    schema: Schema
    features: list[Node]

    def build_output(self, member: Member) -> Node:
        """Return the number or the class code that `member` predicts."""
        target = self.schema.target
        match member:
            case Tree():
                return self._build_tree(member, member.leaves.astype(float))
            case _ if target.is_classification:
                return select_class(target, self.build_probabilities(member))
            case MedianBlend():
                return compute_median(list(map(self.build_output, member.components)))
            case Blend():
                base_output, *outputs = map(self.build_output, member.components)
                pairs = zip(member.component_weights[1:], outputs, strict=True)
                offsets = [weight * (output - base_output) for weight, output in pairs]
                return base_output + sum_nodes(offsets) if offsets else base_output
            case BoostedTrees():
                score = self._build_boosted_trees(member)
            case _:
                assert isinstance(member, Network)
                score = member.output_center + member.output_scale * self._build_network(member)
        if target.loss.has_log_link:
            return Node(np.exp, score.clip(-MAX_LOG_OUTPUT, MAX_LOG_OUTPUT))
        return score

    def build_probabilities(self, member: Member) -> Node:
        """Return the class probabilities of `member`."""
        match member:
            case Tree():
                table, row_indices = _tabulate_probabilities(member, self.schema.target)
                return take_rows(table, self._build_tree(member, row_indices))
            case Blend():
                pairs = zip(member.component_weights, member.components, strict=True)
                terms = (weight * self.build_probabilities(model) for weight, model in pairs)
                return Node(np.minimum, sum_nodes(terms), 1)
            case BoostedTrees():
                logits = self._build_boosted_trees(member)
                return _compute_softmax(logits if logits.width > 1 else logits * [0, 1])
        assert isinstance(member, Network)
        return _compute_softmax(self._build_network(member))

    @cached_property
    def _feature_matrix(self) -> Node:
        return stack_columns(self.features)

    def _build_tree(self, tree: Tree, leaves: FloatArray) -> Node:
        offsets = [0, len(tree.splits)]
        trees = TreeView(tree.splits, tree.levels, offsets, self.schema.level_counts)
        return Node(graph.SumTrees(trees, leaves), self._build_tree_inputs(trees, []), width=1)

    def _build_boosted_trees(self, member: BoostedTrees) -> Node:
        extra_features = list(map(self._build_generated_feature, member.generated_features))
        level_counts = np.pad(self.schema.level_counts, (0, len(extra_features)))
        trees = TreeView(member.splits, member.levels, member.tree_offsets.tolist(), level_counts)
        inputs = self._build_tree_inputs(trees, extra_features)
        return Node(
            graph.SumTrees(trees, member.leaves), inputs, width=count_outputs(member.target)
        )

    def _build_tree_inputs(self, trees: TreeView, extra_features: list[Node]) -> Node:
        ranks = []
        for feature_index, level_ranks in trees.list_rank_tables():
            rank = take_rows([*level_ranks, -1], self._build_level_index(feature_index))
            ranks.append(where(rank < 0, np.nan, rank))
        return stack_columns([self._feature_matrix, *extra_features, *ranks])

    def _build_level_index(self, feature_index: int) -> Node:
        """Return the level code of a feature, or its level count for a missing or unseen level."""
        code, level_count = self.features[feature_index], self.schema.level_counts[feature_index]
        return where(code == Node(np.floor, code), code, level_count)

    def _build_generated_feature(self, feature: generated.GeneratedFeature) -> Node:
        left: Any = self.features[feature.left_index]
        right: Any = self.features[feature.right_index]
        if feature.operation == generated.Operation.CROSS:
            key: Any = generated.compute_cross_keys(left, right)
            rank = graph.rank_number(feature.cross_keys[1:], key)
            is_known = take_rows(feature.cross_keys, rank) == key
            return where(is_known, take_rows(feature.cross_values, rank), np.nan)
        if feature.operation == generated.Operation.RATIO:
            right = where(right == 0, np.nan, right)  # PostgreSQL raises an error on division by 0.
        function = generated.ARITHMETIC_FUNCTIONS[feature.operation]
        return graph.replace_infinities(function(left, right))

    def _build_network(self, network: Network) -> Node:
        parameters = Parameters(network.architecture, network.parameter_vector.astype(float))
        if inputs := self._build_network_inputs(network, parameters):
            sums = (stack_columns(inputs) * parameters.scales) @ parameters.weights[0].T
        else:  # every feature was constant in the bag; a constant node would have no rows
            sums = where(Node(np.isnan, self.features[0]), 0, 0)
        for biases, weights in zip(parameters.biases[:-1], parameters.weights[1:], strict=True):
            sums = sums + biases
            sums = (sums * (0.5 + sums * (0.5 / Node(np.sqrt, sums * sums + 4)))) @ weights.T
        return sums + parameters.biases[-1]

    def _build_network_inputs(self, network: Network, parameters: Parameters) -> list[Node]:
        """Return the scaled numbers, missing indicators, periodic features and level embeddings."""
        encoder, inputs = network.encoder, []
        if len(encoder.number_features):
            values = self._feature_matrix.select_columns(encoder.number_features)
            minimums, maximums, medians, scales = encoder.number_statistics
            numbers = (values.clip(minimums, maximums) - medians) / scales
            numbers = numbers.clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE)
            numbers = where(Node(np.isnan, values), 0, numbers)
            ratios = numbers / CLIP_BOUND
            inputs.append(numbers / Node(np.sqrt, 1 + ratios * ratios))
        inputs += [where(Node(np.isnan, self.features[i]), 1, 0) for i in encoder.missing_features]
        if periodic_count := network.architecture.periodic_count:
            numbers = inputs[0].select_columns(np.arange(periodic_count).repeat(WAVE_COUNT))
            phases = numbers * parameters.frequencies.ravel() + parameters.phases.ravel()
            phases = phases - Node(np.floor, phases + 0.5)
            inputs.append(phases * (8 - 16 * abs(phases)) @ block_diag(*parameters.projections).T)
        level_embeddings = np.split(encoder.level_embeddings, np.cumsum(encoder.level_counts + 1))
        for i, indices in zip(encoder.category_features, level_embeddings[:-1], strict=True):
            inputs.append(take_rows(parameters.embeddings[indices], self._build_level_index(i)))
        return inputs


def select_class(target: Target, scores: Node) -> Node:
    """Return the code of the class with the highest score, and among those the highest priority."""
    is_highest = scores == reduce_columns(np.maximum, scores)
    priority = reduce_columns(np.maximum, where(is_highest, target.class_priorities, 0))
    return take_rows(np.argsort(target.class_priorities), priority)


def compute_median(outputs: Sequence[Node]) -> Node:
    """Return the median of `outputs`, which each have width 1."""
    values = stack_columns(outputs)
    smaller_counts = sum_nodes(where(values > output, 1, 0) for output in outputs)
    lower, upper = (
        reduce_columns(np.maximum, where(smaller_counts <= rank, values, -np.inf))
        for rank in ((len(outputs) - 1) // 2, len(outputs) // 2)
    )
    return (lower + upper) / 2


def _compute_softmax(logits: Node) -> Node:
    powers = Node(np.exp, Node(np.maximum, logits - reduce_columns(np.maximum, logits), MIN_LOGIT))
    return powers / sum_nodes(powers.list_columns())


def _tabulate_probabilities(tree: Tree, target: Target) -> tuple[FloatArray, FloatArray]:
    """Return the distinct class distributions of the leaves, and the index of each leaf's."""
    probabilities = np.zeros((len(tree.leaves), len(target.classes)))
    leaf_indices = np.arange(len(tree.leaves)).repeat(np.diff(tree.leaf_offsets))
    probabilities[leaf_indices, tree.class_codes] = tree.probabilities
    table, row_indices = np.unique(probabilities, axis=0, return_inverse=True)
    return table, row_indices.astype(float)
