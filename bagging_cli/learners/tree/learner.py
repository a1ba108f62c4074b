"""The default learner: CART trees on a dataset whose columns are sorted once for all members."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import FloatArray
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.dataset.losses import LOSSES
from bagging_cli.learners.base import Bag, StoredMembers, TunableLearner
from bagging_cli.learners.imputation import impute_splits
from bagging_cli.learners.inputs import TreeInputs
from bagging_cli.learners.parameters import resolve_params
from bagging_cli.learners.spec import LearnerSpec
from bagging_cli.learners.target_statistics import compute_target_statistics
from bagging_cli.learners.tree.class_weight import apply_class_weight, validate_class_params
from bagging_cli.learners.tree.growth import GrowerPool
from bagging_cli.learners.tree.leaf_values import compute_leaf_values
from bagging_cli.learners.tree.model import Tree, find_split_features
from bagging_cli.learners.tree.params import TREE_PARAMETERS, GrowthLimits
from bagging_cli.learners.tree.pruning import prune_tree
from bagging_cli.learners.tree.table import SortedTable

# The cost of a tree in leaves of a boosted tree, by measured fitting time, and its bound per row.
TREE_FIT_COST, MAX_ROW_FIT_COST = 400, 0.1


@dataclass(frozen=True)
class TreeLearner(TunableLearner):
    """A learner that grows one CART tree on each bag."""

    member_noun = "tree"
    parameters = TREE_PARAMETERS
    loss_names = tuple(LOSSES)

    inputs: TreeInputs
    table: SortedTable
    params: dict[str, Any]
    with_probabilities: bool
    _growers: GrowerPool = field(default_factory=GrowerPool)

    def __reduce__(self) -> tuple[Any, ...]:
        return TreeLearner, (self.inputs, self.table, self.params, self.with_probabilities)

    @classmethod
    def from_dataset(cls, dataset: Dataset, spec: LearnerSpec, with_probabilities: bool) -> Self:
        inputs = TreeInputs.from_dataset(dataset)
        params = resolve_params(spec, TREE_PARAMETERS)
        return cls(inputs, SortedTable.from_inputs(inputs), params, with_probabilities)

    def __post_init__(self) -> None:
        validate_class_params(self.params, self.inputs.dataset.schema.target)

    def replace_spec(self, spec: LearnerSpec) -> Self:
        return replace(self, params=resolve_params(spec, TREE_PARAMETERS))

    @classmethod
    def load_members(cls, bundle: StoredMembers, trust: Sequence[str]) -> list[Tree]:
        schema, is_soft_vote = bundle.schema, bundle.has_probabilities
        return [Tree.from_arrays(arrays, schema, is_soft_vote) for arrays in bundle.member_arrays]

    @classmethod
    def list_candidate_params(cls, spec: LearnerSpec) -> list[dict[str, Any]]:
        grid = product((1.0, 0.5, 0.2), (1, 4, 16))
        return [{"max_features": fraction, "min_samples_leaf": size} for fraction, size in grid]

    def estimate_fit_cost(self, member: Any) -> float:
        return min(TREE_FIT_COST, MAX_ROW_FIT_COST * len(self.inputs.dataset))

    def fit(self, bag: Bag) -> Tree:
        dataset, table, statistics = self.inputs.dataset, self.table, []
        if self.params["categories"] != "ordered":
            statistics = compute_target_statistics(dataset, bag)
        if statistics:
            table = table.add_inputs([statistic.row_values for statistic in statistics])
        input_indices = self.inputs.select_input_indices(bag, len(statistics))
        column_indices, input_count = table.get_column_indices(input_indices), len(input_indices)
        weights = apply_class_weight(self.params["class_weight"], dataset, bag.draw_counts)
        row_count = bag.population_size or len(weights)
        limits = GrowthLimits.from_params(self.params, row_count, input_count)
        max_column_count = limits.max_features * len(column_indices) // input_count
        draw_weight = 1 if weights is bag.draw_counts else weights.sum() / bag.draw_counts.sum()
        limits = replace(limits, max_features=max_column_count, draw_weight=draw_weight)
        max_leaf_count, loss = self.params["max_leaf_nodes"], dataset.schema.target.loss
        requires_leaf_indices = self.with_probabilities or max_leaf_count or not loss.is_quadratic
        leaf_indices = np.zeros(len(weights) if requires_leaf_indices else 0, np.uint32)
        splits, leaves, levels = self._growers.grow_tree(
            table, weights, column_indices, limits, bag.seed, leaf_indices
        )
        if max_leaf_count and len(leaves) > max_leaf_count:
            splits, leaves, leaf_indices = prune_tree(
                splits, leaf_indices, table, weights, max_leaf_count, limits.uses_entropy
            )
        if not loss.is_quadratic:
            bag_indices = np.flatnonzero(weights)
            row_arrays = (array[bag_indices] for array in (leaf_indices, table.targets, weights))
            leaves = compute_leaf_values(loss, splits, *row_arrays)
        splits, levels = self.inputs.rewrite_splits(splits, levels, statistics)
        split_mask = np.isin(np.arange(len(dataset.feature_values)), find_split_features(splits))
        if (is_category := split_mask & (dataset.schema.level_counts > 0)).any():
            row_indices = np.flatnonzero(weights)
            splits = impute_splits(splits, levels, dataset, row_indices, is_category, bag.index)
        is_classification = len(table.preference) > 0
        leaves = (
            leaves.astype("u2") if is_classification else np.ldexp(leaves, table.target_exponent)
        )
        if not self.with_probabilities:
            return Tree(splits, levels, leaves, np.empty(0, "u4"), np.empty(0, "u2"), np.empty(0))
        probabilities = self._compute_leaf_probabilities(len(leaves), leaf_indices, weights)
        return Tree(splits, levels, leaves, *probabilities)

    def _compute_leaf_probabilities(
        self, leaf_count: int, leaf_indices: NDArray[np.uint32], weights: NDArray[np.uint32]
    ) -> tuple[NDArray[np.uint32], NDArray[np.uint16], FloatArray]:
        """Return a (leaf_count, class_count) CSR matrix as row offsets, class codes and values."""
        class_count, row_indices = len(self.table.preference), np.flatnonzero(weights)
        class_codes = self.table.targets[row_indices].astype(np.int64)
        row_keys = leaf_indices[row_indices].astype(np.int64) * class_count + class_codes
        entry_keys, entry_indices = np.unique(row_keys, return_inverse=True)
        entry_leaves, entry_classes = np.divmod(entry_keys, class_count)
        entry_weights = np.bincount(entry_indices, weights[row_indices])
        leaf_offsets = np.searchsorted(entry_leaves, np.arange(leaf_count + 1))
        probabilities = entry_weights / np.bincount(entry_leaves, entry_weights)[entry_leaves]
        return leaf_offsets.astype(np.uint32), entry_classes.astype(np.uint16), probabilities
