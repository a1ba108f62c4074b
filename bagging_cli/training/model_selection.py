"""Fit candidate learners to the same bags, and select or blend them by held-out loss.

Fit cost is measured as a leaf count instead of elapsed time, so the result is independent of the
hardware.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from bagging_cli.ensemble.fitting import FittedEnsemble
from bagging_cli.learners.base import TunableLearner
from bagging_cli.learners.spec import LearnerSpec
from bagging_cli.training.candidates import CandidateSet, get_tunable_learner
from bagging_cli.training.ensemble_size import decompose_validation_loss
from bagging_cli.validation.plan import SplitPlan

# Above LARGE_ROW_COUNT rows per bag, candidates are screened on bags of SCREENING_ROW_COUNT rows.
SCREENING_ROW_COUNT, LARGE_ROW_COUNT = 20_000, 50_000
# Screening adds bags until it has this many validation rows, or this many bags.
SCREENING_VALIDATION_ROW_COUNT, MAX_SCREENING_BAG_COUNT = 1000, 4
MIN_MEMBER_COUNT, MIN_LARGE_MEMBER_COUNT, MAX_MEMBER_COUNT = 4, 2, 8
FIT_BUDGET = 200_000  # the fit cost of all members together
# Each member's cost grows by this power of `budget`, and the member count by the remainder.
MEMBER_COST_EXPONENT = 1 / 3
# A trial ensemble of high-variance members has this many draws in total, within these bounds.
TRIAL_DRAW_COUNT, MIN_TRIAL_MEMBER_COUNT, MAX_TRIAL_MEMBER_COUNT = 600_000, 6, 100


class Selection(NamedTuple):
    spec: LearnerSpec
    member_count: int | Literal["auto"]
    validation_ensemble: FittedEnsemble | None  # the members of `spec` that selection fitted


def select_model(plan: SplitPlan) -> Selection:
    """Select among the components of a blend, or among the parameter sets of a single learner."""
    trainer, spec, member_count = plan.trainer, plan.trainer.spec, plan.trainer.sampling.bags
    specs = spec.components or _list_parameter_candidates(trainer.learner, spec)
    if not trainer.learner.has_low_variance:
        specs = list({repr(spec): spec for spec in specs}.values())  # explicit params merge some
        best_spec = min(specs, key=lambda candidate: _estimate_ensemble_loss(plan, candidate))
        return Selection(best_spec, member_count, None)

    budget = trainer.options.budget
    cost_factor, fit_budget = budget**MEMBER_COST_EXPONENT, FIT_BUDGET * budget
    if budget != 1:
        specs = _override_params(plan, specs, lambda learner: learner.scale_fit_cost(cost_factor))
    growth = plan.row_sources[-1].distinct_row_count / SCREENING_ROW_COUNT
    is_rescaled = growth * SCREENING_ROW_COUNT > LARGE_ROW_COUNT
    screening_plan = _shrink_bags(plan, 1 / growth) if is_rescaled else plan
    candidates = _screen_candidates(screening_plan, specs, fit_budget)
    min_count, max_count = (
        _round_member_count(count * budget / cost_factor)
        for count in (MIN_LARGE_MEMBER_COUNT if is_rescaled else MIN_MEMBER_COUNT, MAX_MEMBER_COUNT)
    )
    candidates.prune_candidates(
        fit_budget / (min_count if member_count == "auto" else member_count)
    )
    if member_count == "auto":
        bag_cost = candidates.bag_cost * (math.sqrt(growth) if is_rescaled else 1)
        member_count = min(max(_round_member_count(fit_budget / bag_cost), min_count), max_count)
    if is_rescaled:
        specs = _override_params(
            plan, candidates.specs, lambda learner: learner.scale_params(growth)
        )
        candidates = CandidateSet(plan, specs)
    candidates.fit_bags(bag_count := plan.count_validation_members(member_count))
    best_spec, validation_ensemble = candidates.blend_members(bag_count)
    return Selection(best_spec, member_count, validation_ensemble)


def _round_member_count(member_count: float) -> int:
    """Round to a positive even count, which keeps two cores busy."""
    return 2 * max(round(member_count / 2), 1)


def _list_parameter_candidates(learner: object, spec: LearnerSpec) -> list[LearnerSpec]:
    assert isinstance(learner, TunableLearner)
    candidate_params = learner.list_candidate_params(spec)
    return [spec.replace_params(params | spec.params) for params in candidate_params]


def _estimate_ensemble_loss(plan: SplitPlan, spec: LearnerSpec) -> float:
    """Extrapolate the held-out loss of a full ensemble of `spec` from a trial ensemble.

    The loss of a single high-variance member is too noisy to rank candidates.
    """
    trial_size = min(TRIAL_DRAW_COUNT // len(plan.trainer.dataset), MAX_TRIAL_MEMBER_COUNT)
    trial_size = round(trial_size * plan.trainer.options.budget)
    # A variance needs two members in each fold.
    member_indices = range(max(trial_size, MIN_TRIAL_MEMBER_COUNT, 2 * len(plan.row_sources)))
    ensemble = plan.trainer.fit(plan.row_sources, member_indices, [spec], "Tuning")
    asymptote, variance = decompose_validation_loss(plan, ensemble, is_tuning=True)
    bag_count = plan.trainer.sampling.bags
    return asymptote + variance / (MAX_TRIAL_MEMBER_COUNT if bag_count == "auto" else bag_count)


def _screen_candidates(
    plan: SplitPlan, specs: Sequence[LearnerSpec], fit_budget: float
) -> CandidateSet:
    """Fit `specs` to successive bags until SCREENING_VALIDATION_ROW_COUNT rows are held out.

    Fitting also stops at MAX_SCREENING_BAG_COUNT bags, or if another bag would reach `fit_budget`.
    """
    candidates = CandidateSet(plan, specs)
    candidates.fit_bags(1 if len(specs) > 2 else 2)  # enough tasks for two cores
    while (
        (bag_count := len(candidates.excluded_bits)) < MAX_SCREENING_BAG_COUNT
        and candidates.validation_row_count < SCREENING_VALIDATION_ROW_COUNT
        and (bag_count + 1) * candidates.bag_cost < fit_budget
    ):
        candidates.fit_bags(bag_count + 1)
    return candidates


def _shrink_bags(plan: SplitPlan, size_factor: float) -> SplitPlan:
    row_sources = [
        replace(row_source, sampler=row_source.sampler.shrink_bags(size_factor))
        for row_source in plan.row_sources
    ]
    return replace(plan, row_sources=row_sources)


def _override_params(
    plan: SplitPlan,
    specs: Sequence[LearnerSpec],
    compute_overrides: Callable[[TunableLearner], dict[str, Any]],
) -> list[LearnerSpec]:
    """Apply to each of `specs` the overrides for its learner, except to user-specified values."""
    user_specs = plan.trainer.spec.components or [plan.trainer.spec]
    user_params = {user_spec.name: user_spec.params for user_spec in user_specs}
    overrides = (compute_overrides(get_tunable_learner(plan, spec)) for spec in specs)
    return [
        spec.replace_params(spec.params | params | user_params[spec.name])
        for spec, params in zip(specs, overrides, strict=True)
    ]
