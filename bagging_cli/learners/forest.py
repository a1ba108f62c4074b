"""A learner whose members are random forests of `n_estimators` trees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bagging_cli.constraints import accept_integers
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.dataset.schema import Target
from bagging_cli.learners.base import Bag, Member, StoredMembers, TunableLearner
from bagging_cli.learners.blend import Blend, split_component_arrays
from bagging_cli.learners.median import MedianBlend
from bagging_cli.learners.parameters import Parameter, resolve_params
from bagging_cli.learners.spec import LearnerSpec
from bagging_cli.learners.tree.learner import TreeLearner
from bagging_cli.learners.tree.params import TREE_PARAMETERS
from bagging_cli.sampling import derive_member_seed, resample_bag

FOREST_PARAMETERS = TREE_PARAMETERS | {
    "max_features": TREE_PARAMETERS["max_features"]._replace(default=0.33),
    "n_estimators": Parameter(16, accept_integers(1, 1000)),
}


@dataclass(frozen=True)
class ForestLearner(TunableLearner):
    """A learner that fits `tree_count` trees, each to a bootstrap sample of the bag."""

    member_noun = "forest"
    parameters = FOREST_PARAMETERS
    has_low_variance = True
    loss_names = TreeLearner.loss_names

    tree_learner: TreeLearner
    tree_count: int = 0

    @classmethod
    def from_dataset(cls, dataset: Dataset, spec: LearnerSpec, with_probabilities: bool) -> Self:
        has_classes = dataset.schema.target.is_classification
        return cls(TreeLearner.from_dataset(dataset, LearnerSpec(), has_classes)).replace_spec(spec)

    def replace_spec(self, spec: LearnerSpec) -> Self:
        params = resolve_params(spec, FOREST_PARAMETERS)
        tree_count = params.pop("n_estimators")
        return type(self)(replace(self.tree_learner, params=params), tree_count)

    @classmethod
    def load_members(cls, bundle: StoredMembers, trust: Sequence[str]) -> list[Blend]:
        target, forests = bundle.schema.target, []
        bundle = replace(bundle, has_probabilities=target.is_classification)
        for tree_arrays in map(split_component_arrays, bundle.member_arrays):
            trees = TreeLearner.load_members(replace(bundle, member_arrays=tree_arrays), trust)
            forests.append(_combine_trees(target, trees))
        return forests

    @classmethod
    def list_candidate_params(cls, spec: LearnerSpec) -> list[dict[str, Any]]:
        return [{}, {"max_features": 0.7}, {"min_samples_leaf": 5}]

    def scale_params(self, row_ratio: float) -> dict[str, Any]:
        """Multiply `min_samples_leaf` by `row_ratio`, and halve `n_estimators`.

        The leaf count per tree remains constant, and larger leaves have lower variance.
        """
        leaf_size = round(self.tree_learner.params["min_samples_leaf"] * row_ratio)
        return {"min_samples_leaf": leaf_size} | self.scale_fit_cost(1 / 2)

    def scale_fit_cost(self, factor: float) -> dict[str, Any]:
        return {"n_estimators": math.ceil(self.tree_count * factor)}

    def estimate_fit_cost(self, member: Blend) -> float:
        return sum(map(self.tree_learner.estimate_fit_cost, member.components))

    def fit(self, bag: Bag) -> Blend:
        weights = np.minimum(bag.draw_counts, 1) if bag.is_uniform else bag.draw_counts
        seeds = [derive_member_seed(bag.seed, tree_index) for tree_index in range(self.tree_count)]
        bags = (
            replace(bag, draw_counts=resample_bag(weights, seed), seed=seed, index=index)
            for index, seed in enumerate(seeds, bag.index * self.tree_count)
        )
        target = self.tree_learner.inputs.dataset.schema.target
        return _combine_trees(target, list(map(self.tree_learner.fit, bags)))


def _combine_trees(target: Target, trees: Sequence[Member]) -> Blend:
    return (MedianBlend if target.loss.uses_median else Blend).from_components(target, trees)
