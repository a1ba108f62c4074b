"""Reject a model that cannot be exported, with the training options that give one that can."""

from collections.abc import Iterable

import numpy as np

from bagging_cli.bundle.manifest import Manifest
from bagging_cli.errors import BaggingError, format_count, format_list, quote_text
from bagging_cli.export import graph
from bagging_cli.learners import BUILT_IN_LEARNERS
from bagging_cli.learners.spec import LearnerSpec
from bagging_cli.options import SamplingOptions

ENTRIES_PER_TERM = 16  # An engine needs about as much memory for this many as for one split.
HEADROOM = 0.8  # Suggested options aim at this fraction of a limit, since members differ in size.


class SizeError(BaggingError):
    """Raised if a model needs `size` of a resource, named by `unit`, where `limit` is allowed."""

    def __init__(self, engine_name: str, unit: str, size: int, limit: int) -> None:
        cause = f"it needs {size:,} {unit}, and the limit is {limit:,}"
        super().__init__(f"the model is too large for {engine_name}: {cause}.")
        self.size, self.limit = size, limit

    def suggest_options(self, member_count: int) -> str:
        """Return a sentence with training options that meet the limit."""
        size_budget, tree_count = HEADROOM * self.limit, int(SamplingOptions.bags)
        params = {"max_leaf_nodes": max(int(size_budget / tree_count), 2)}
        remedy = f"`learner='tree'` `bags={tree_count}` `params={params}`"
        if bag_count := int(member_count * size_budget / self.size):
            remedy = f"`bags={bag_count}`, or with {remedy}"
        return f"Train it with {remedy}."


def validate_size(engine_name: str, unit: str, size: int, limit: int) -> None:
    if size > limit:
        raise SizeError(engine_name, unit, size, limit)


def validate_term_count(engine_name: str, nodes: Iterable[graph.Node], limit: int) -> None:
    """Raise SizeError if `nodes` have more than `limit` splits, weights and other operations."""
    validate_size(engine_name, "splits and weights", sum(map(_count_terms, nodes)), limit)


def _count_terms(node: graph.Node) -> int:
    match node.operation:
        case graph.SumTrees(leaves=leaves):
            return len(leaves)
        case graph.MatMul(weights):
            return int(np.count_nonzero(weights))
        case graph.MapText(keys) | graph.RankText(keys):
            return len(keys)
        case graph.Take(table):
            return node.width + table.size // ENTRIES_PER_TERM
        case graph.Sum():
            return node.width * (len(node.operands) - 1)
        case graph.Constant() | graph.Select() | graph.Stack():
            return 0
    return node.width


def validate_manifest(manifest: Manifest) -> None:
    """Raise BaggingError if the model has a text column or a scikit-learn member."""
    if text_names := [column.name for column in manifest.schema.inputs if column.type == "text"]:
        count_text = format_count(len(text_names), "text column")
        raise BaggingError(
            f"the model reads the words of {count_text}, {format_list(map(quote_text, text_names))}"
            f", which cannot be exported. Train it with `drop={text_names}`."
        )
    spec = LearnerSpec.from_text(manifest.learner_options.learner, {})
    for component in spec.components or [spec]:
        if component.name not in BUILT_IN_LEARNERS:
            raise BaggingError(
                f"the scikit-learn learner {quote_text(component.name)} cannot be exported. Train "
                f"the model with `tune=True`, or with one of {', '.join(BUILT_IN_LEARNERS)}."
            )
