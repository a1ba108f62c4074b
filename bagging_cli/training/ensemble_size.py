"""Choose the member count for `bags='auto'`, from a model of the held-out loss.

An ensemble of k members has the loss `asymptotic_loss + variance / k`.
"""

import math

from bagging_cli.ensemble.fitting import FittedEnsemble
from bagging_cli.ensemble.held_out import find_underrepresented_classes, predict_held_out
from bagging_cli.errors import BaggingError, quote_text
from bagging_cli.learners.spec import LearnerSpec
from bagging_cli.validation.plan import SplitPlan

MIN_AUTO_MEMBER_COUNT, MAX_AUTO_MEMBER_COUNT = 20, 500
MIN_RELATIVE_GAIN = 0.005  # members are added while more could lower the loss by this fraction
AUTO_FOLD_MEMBER_COUNT = 8  # per fold, to estimate the variance between members


def decompose_validation_loss(
    plan: SplitPlan, ensemble: FittedEnsemble, is_tuning: bool = False
) -> tuple[float, float]:
    """Return the asymptote and the variance term of the held-out loss, or raise BaggingError."""
    dataset = plan.trainer.dataset
    predictions = predict_held_out(ensemble, dataset, plan.validation_indices)
    loss_terms = predictions.decompose_loss()
    has_votes = predictions.vote_counts > 0
    rare_labels = find_underrepresented_classes(
        dataset.schema.target, predictions.y_true, has_votes
    )
    if loss_terms is None or (rare_labels and is_tuning):
        scope = f"class {quote_text(rare_labels[0])}" if rare_labels else "the table"
        option = "`tune=True`" if is_tuning else "`bags='auto'`"
        raise BaggingError(
            f"{option} needs out-of-bag votes, but the bags draw nearly every row of {scope}. "
            "Lower `size`, or do without it."
        )
    return loss_terms


def choose_member_count(plan: SplitPlan, fold_ensemble: FittedEnsemble) -> int:
    """Estimate the member count from the loss of `fold_ensemble`, as a multiple of 10.

    The result is clipped to [MIN_AUTO_MEMBER_COUNT, MAX_AUTO_MEMBER_COUNT].
    """
    member_count = 10 * math.ceil(_estimate_member_count(plan, fold_ensemble) / 10)
    return min(max(member_count, MIN_AUTO_MEMBER_COUNT), MAX_AUTO_MEMBER_COUNT)


def grow_ensemble(plan: SplitPlan, spec: LearnerSpec) -> FittedEnsemble:
    """Fit members of `spec` until the loss converges or the count is MAX_AUTO_MEMBER_COUNT.

    The out-of-bag loss has converged if additional members would reduce it by at most the fraction
    MIN_RELATIVE_GAIN. Each iteration at most triples the member count.
    """
    ensemble = plan.trainer.fit(plan.row_sources, range(MIN_AUTO_MEMBER_COUNT), [spec])
    while (member_count := len(ensemble)) < MAX_AUTO_MEMBER_COUNT:
        if member_count >= (required_member_count := _estimate_member_count(plan, ensemble)):
            break
        next_member_count = 10 * math.ceil(min(required_member_count, 3 * member_count) / 10)
        member_indices = range(member_count, min(next_member_count, MAX_AUTO_MEMBER_COUNT))
        new_members = plan.trainer.fit(plan.row_sources, member_indices, [spec])
        ensemble = ensemble.append_members(new_members)
    return ensemble


def _estimate_member_count(plan: SplitPlan, ensemble: FittedEnsemble) -> float:
    asymptotic_loss, variance = decompose_validation_loss(plan, ensemble)
    if asymptotic_loss:
        return variance / (MIN_RELATIVE_GAIN * asymptotic_loss)
    return 2 * len(ensemble) if variance else 0
