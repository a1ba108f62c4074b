"""Fit, prune and blend the candidate learners of model selection."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import batched, combinations

import numpy as np

from bagging_cli.arrays import FloatArray
from bagging_cli.ensemble.fitting import FittedEnsemble
from bagging_cli.ensemble.row_sources import RowBits, get_out_of_bag_mask
from bagging_cli.learners.base import Member, TunableLearner
from bagging_cli.learners.blend import Blend
from bagging_cli.learners.spec import LearnerSpec
from bagging_cli.training.blend_loss import create_blend_loss
from bagging_cli.validation.plan import SplitPlan

COST_PENALTY = 0.02  # the fraction of the loss that spending the whole budget must remove
# The fraction of the loss that an e-fold larger bundle must remove, and the bytes per member
# below which size hardly counts.
SIZE_PENALTY, BASE_MEMBER_BYTES = 0.002, 250_000
SHRINKAGE_ROW_COUNT = 40  # a ridge penalty that pulls weights from few rows toward equality
WEIGHT_STEP_COUNT = 20  # blend weights are multiples of 5%


def get_tunable_learner(plan: SplitPlan, spec: LearnerSpec) -> TunableLearner:
    learner = plan.trainer.learner.replace_spec(spec)
    assert isinstance(learner, TunableLearner)
    return learner


def _count_bytes(model: Member) -> int:
    return sum(array.nbytes for array in model.to_arrays().values())


class CandidateSet:
    """The remaining candidate `specs`, where `models[i][j]` is candidate i fitted to bag j."""

    def __init__(self, plan: SplitPlan, specs: Sequence[LearnerSpec]) -> None:
        self.plan, self.specs = plan, specs
        self.models: list[list[Member]] = [[] for _ in specs]
        self.excluded_bits: list[RowBits] = []  # by bag
        self.validation_row_count = 0
        self._blend_loss = create_blend_loss(plan.trainer.dataset, len(specs))
        self._validation_indices = plan.validation_indices

    @property
    def bag_cost(self) -> float:
        """The mean cost of fitting every candidate to one bag."""
        return self._compute_bag_cost(range(len(self.specs)))

    @property
    def _has_fixed_weights(self) -> bool:
        """Whether the user gave the weights of the mix, or no row is held out to fit them."""
        spec = self.plan.trainer.spec
        return spec.has_explicit_weights or bool(spec.components and not self.validation_row_count)

    def fit_bags(self, bag_count: int) -> None:
        """Fit every candidate to the first `bag_count` bags, and accumulate the held-out errors."""
        spec_count, row_indices = len(self.specs), self._validation_indices
        task_indices = range(len(self.excluded_bits) * spec_count, bag_count * spec_count)
        if not task_indices:
            return
        trial = self.plan.trainer.fit(self.plan.row_sources, task_indices, self.specs, "Tuning")
        models_by_bag = batched(trial.ensemble.members, spec_count, strict=True)
        for bag_models, bits in zip(models_by_bag, trial.excluded_bits[::spec_count], strict=True):
            for candidate_models, model in zip(self.models, bag_models, strict=True):
                candidate_models.append(model)
            self.excluded_bits.append(bits)
            held_out_indices = row_indices[get_out_of_bag_mask(bits[None], row_indices)[0]]
            self.validation_row_count += len(held_out_indices)
            if len(held_out_indices) and spec_count > 1:
                for batch_indices in trial.ensemble.split_rows(held_out_indices, True):
                    self._blend_loss.add_rows(bag_models, batch_indices)

    def prune_candidates(self, bag_budget: float) -> None:
        """Minimize the log of the blend loss plus penalties for the fit cost and the bundle size.

        The cost of a bag is relative to `bag_budget`. A mix is pruned by backward elimination. Of
        a single learner's parameter sets, only the best remains.
        """
        if len(self.specs) == 1 or self._has_fixed_weights:
            return
        byte_counts = [_count_bytes(models[0]) for models in self.models]

        @cache
        def compute_objective(indices: tuple[int, ...]) -> float:
            cost_penalty = COST_PENALTY * self._compute_bag_cost(indices) / bag_budget
            byte_count = BASE_MEMBER_BYTES + sum(byte_counts[index] for index in indices)
            log_loss = math.log(self._optimize_weights(indices)[1])
            return log_loss + cost_penalty + SIZE_PENALTY * math.log(byte_count)

        indices = tuple(range(len(self.specs)))
        if not self.plan.trainer.spec.components:
            indices = min(combinations(indices, 1), key=compute_objective)
        while len(indices) > 1:
            subset = min(combinations(indices, len(indices) - 1), key=compute_objective)
            if compute_objective(subset) >= compute_objective(indices):
                break
            indices = subset
        self._keep_candidates(indices)

    def blend_members(self, bag_count: int) -> tuple[LearnerSpec, FittedEnsemble]:
        """Return the blend's `LearnerSpec`, and its ensemble for the first `bag_count` bags."""
        trainer = self.plan.trainer
        weights = np.array(trainer.spec.weights)
        self.prune_candidates(math.inf)
        if len(self.specs) > 1 and not self._has_fixed_weights:
            cumulative_weights = np.cumsum(self._optimize_weights(range(len(self.specs)))[0])
            weight_units = np.diff(np.rint(cumulative_weights * WEIGHT_STEP_COUNT), prepend=0)
            self._keep_candidates(np.flatnonzero(weight_units).tolist())
            weights = weight_units[weight_units > 0] / WEIGHT_STEP_COUNT
        spec, members = LearnerSpec.from_components(self.specs, weights.tolist()), self.models[0]
        if spec.components:
            models_by_bag, target = zip(*self.models, strict=True), trainer.dataset.schema.target
            members = [Blend(target, bag_models, spec.weights) for bag_models in models_by_bag]
        return spec, trainer.build_ensemble(members[:bag_count], self.excluded_bits[:bag_count])

    def _compute_bag_cost(self, indices: Sequence[int]) -> float:
        learners = {index: get_tunable_learner(self.plan, self.specs[index]) for index in indices}
        costs = [learners[i].estimate_fit_cost(model) for i in indices for model in self.models[i]]
        return sum(costs) / len(self.excluded_bits)

    def _keep_candidates(self, spec_indices: Sequence[int]) -> None:
        self.specs = [self.specs[index] for index in spec_indices]
        self.models = [self.models[index] for index in spec_indices]
        self._blend_loss.keep_candidates(spec_indices)

    def _optimize_weights(self, indices: Sequence[int]) -> tuple[FloatArray, float]:
        """Return the optimal blend weights of the candidates at `indices`, and their objective."""
        ridge = SHRINKAGE_ROW_COUNT / max(self.validation_row_count, 1)
        return self._blend_loss.optimize_weights(indices, ridge)
