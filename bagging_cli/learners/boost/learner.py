"""A learner whose members are gradient-boosted trees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any, Self

import numpy as np

from bagging_cli.dataset.dataset import Dataset
from bagging_cli.dataset.losses import LOSSES
from bagging_cli.learners.base import Bag, StoredMembers, TunableLearner, validate_class_count
from bagging_cli.learners.boost import booster
from bagging_cli.learners.boost import params as boost_params
from bagging_cli.learners.boost.binned_table import BagColumns, BinnedTable
from bagging_cli.learners.boost.conversion import parse_model
from bagging_cli.learners.boost.feature_search import (
    GeneratedColumn,
    Pilot,
    select_generated_columns,
)
from bagging_cli.learners.boost.model import BoostedTrees, count_outputs
from bagging_cli.learners.boost.stopping import split_validation_rows
from bagging_cli.learners.imputation import impute_splits
from bagging_cli.learners.inputs import TreeInputs
from bagging_cli.learners.spec import LearnerSpec
from bagging_cli.learners.target_statistics import compute_target_statistics

MAX_CLASS_COUNT = 256  # every round grows one tree per class
TREE_OVERHEAD_COST = 12  # the fixed cost of a tree, in leaves
GENERATION_COST_FACTOR = 1.5  # measured: the pilot, the search and the added columns


@dataclass(frozen=True)
class BoostLearner(TunableLearner):
    """A learner that fits a LightGBM model to each bag, with early stopping."""

    member_noun = "boosted member"
    parameters = boost_params.BOOST_PARAMETERS
    has_low_variance = True
    loss_names = tuple(LOSSES)

    table: BinnedTable
    params: dict[str, Any]

    @classmethod
    def from_dataset(cls, dataset: Dataset, spec: LearnerSpec, with_probabilities: bool) -> Self:
        validate_class_count(dataset, "boost", MAX_CLASS_COUNT)
        return cls(BinnedTable(TreeInputs.from_dataset(dataset)), {}).replace_spec(spec)

    def replace_spec(self, spec: LearnerSpec) -> Self:
        input_count, target = len(self.table.inputs), self.table.dataset.schema.target
        default_params = boost_params.compute_default_params(
            spec.name, input_count, len(target.classes)
        )
        if target.loss.uses_median:
            default_params |= boost_params.MEDIAN_PARAMS
        return replace(self, params=default_params | spec.params)

    @classmethod
    def load_members(cls, bundle: StoredMembers, trust: Sequence[str]) -> list[BoostedTrees]:
        return [BoostedTrees.from_arrays(arrays, bundle.schema) for arrays in bundle.member_arrays]

    def get_library_versions(self) -> dict[str, str]:
        return {"lightgbm": version("lightgbm")}

    @classmethod
    def list_candidate_params(cls, spec: LearnerSpec) -> list[dict[str, Any]]:
        return list(boost_params.PRESETS.values()) if spec.name == "boost" else [{}]

    def scale_params(self, row_ratio: float) -> dict[str, Any]:
        return boost_params.scale_to_row_count(self.params, row_ratio)

    def scale_fit_cost(self, factor: float) -> dict[str, Any]:
        return boost_params.scale_round_count(self.params, factor)

    def estimate_fit_cost(self, member: BoostedTrees) -> float:
        discarded_tree_count = self.params["early_stopping_round"] * count_outputs(member.target)
        tree_count = len(member.tree_offsets) + discarded_tree_count
        cost = tree_count * (TREE_OVERHEAD_COST + len(member.leaves) / len(member.tree_offsets))
        return cost * (GENERATION_COST_FACTOR if self.params["generated_features"] else 1)

    def fit(self, bag: Bag) -> BoostedTrees:
        """Fit a boosted model to `bag` with early stopping.

        If rows of `bag` were reserved for validation, refit on all rows with the selected round
        count.
        """
        table, dataset = self.table, self.table.dataset
        params = self.params | table.objective.params | {"seed": bag.seed >> 33}
        row_weights = None if bag.is_uniform else bag.draw_counts
        columns = BagColumns(compute_target_statistics(dataset, bag))
        if max_generated_count := params.pop("generated_features"):
            pilot = self._fit_pilot(bag, columns, params)
            generated_columns = select_generated_columns(dataset, bag, pilot, max_generated_count)
            columns = replace(columns, generated=generated_columns)
        handle = table.get_handle(bag, columns)
        train_indices, validation_indices = split_validation_rows(dataset, bag)
        training_set = booster.create_subset(handle, train_indices, row_weights)
        validation_set = booster.create_subset(handle, validation_indices, dataset.design.weights)
        metric_offset = table.objective.compute_metric_offset(dataset, validation_indices)
        model = booster.fit_booster(params, training_set, validation_set, metric_offset)
        if len(bag_indices := np.flatnonzero(bag.draw_counts)) > len(train_indices):
            training_set = booster.create_subset(handle, bag_indices, row_weights)
            model = booster.fit_rounds(model.round_count, params, training_set)
        member = parse_model(model.to_string(), dataset.schema)
        member, used_columns = table.rewrite_member(member, columns)
        member = _impute_first_missing(member, dataset, bag, used_columns)
        leaf_values = table.objective.unscale_leaves(member.leaves, member.tree_offsets[1] + 1)
        return replace(member, leaves=leaf_values)

    def _fit_pilot(self, bag: Bag, columns: BagColumns, params: dict[str, Any]) -> Pilot:
        """Fit a few rounds to `bag`. The gain of a target statistic counts for its feature."""
        table, row_indices = self.table, np.flatnonzero(bag.draw_counts)
        row_weights = None if bag.is_uniform else bag.draw_counts
        training_set = booster.create_subset(
            table.get_handle(bag, columns), row_indices, row_weights
        )
        params = params | boost_params.PILOT_PARAMS
        model = booster.fit_rounds(params["num_iterations"], params, training_set)
        gains = model.compute_gains(training_set.shape.feature_count)
        feature_gains = gains[: len(table.dataset.feature_values)].copy()
        for statistic, gain in zip(columns.statistics, gains[len(table.inputs) :], strict=True):
            feature_gains[statistic.feature_index] += gain
        targets = table.dataset.targets[row_indices]
        residuals = table.objective.compute_residuals(targets, model.get_fitted_values())
        return Pilot(feature_gains, residuals)


def _impute_first_missing(
    member: BoostedTrees, dataset: Dataset, bag: Bag, generated_columns: Sequence[GeneratedColumn]
) -> BoostedTrees:
    """Return `member` with a direction for NaN in each feature that has no NaN in `bag`.

    LightGBM would read it as 0, or as the minimum.
    """
    row_indices, is_scalar = np.flatnonzero(bag.draw_counts), dataset.schema.scalar_mask
    is_complete = np.zeros(len(is_scalar), bool)
    for i in member.feature_indices:
        is_complete[i] = is_scalar[i] and not np.isnan(dataset.feature_values[i, row_indices]).any()
    has_missing_rows = [column.find_missing_rows(row_indices).any() for column in generated_columns]
    is_complete = np.append(is_complete, np.logical_not(has_missing_rows))
    if not is_complete.any():
        return member
    split_counts = np.diff(member.tree_offsets)
    round_indices = np.arange(len(split_counts)).repeat(split_counts) // count_outputs(
        member.target
    )
    generated_values = [column.row_values for column in generated_columns]
    arguments = dataset, row_indices, is_complete, bag.index + round_indices, generated_values
    return replace(member, splits=impute_splits(member.splits, member.levels, *arguments))
