"""The model fitting procedure shared by training, cross-validation and bootstrap estimation."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from bagging_cli.arrays import IndexArray
from bagging_cli.ensemble.decision import DecisionRule
from bagging_cli.ensemble.fitting import FittedEnsemble, Trainer
from bagging_cli.ensemble.held_out import MAJORITY_RULE, HeldOutPredictions, predict_held_out
from bagging_cli.ensemble.row_sources import RowSource
from bagging_cli.learners.spec import LearnerSpec
from bagging_cli.options import ScoringOptions
from bagging_cli.sampling import draw_subset
from bagging_cli.training import ensemble_size
from bagging_cli.training.calibration import fit_calibration
from bagging_cli.training.probability_calibration import fit_probability_calibration
from bagging_cli.training.thresholds import ThresholdSelection, fit_threshold_ensemble
from bagging_cli.validation.plan import SplitPlan
lazy from bagging_cli.training.model_selection import select_model


@dataclass(frozen=True)
class ScoreRequest:
    """A request for held-out predictions of at most `max_row_count` rows.

    The predictions include the probabilities of `class_codes`. If the dataset is only partially
    loaded, `stream_out_of_bag` replaces the in-memory out-of-bag prediction.
    """

    max_row_count: int = sys.maxsize
    class_codes: Sequence[int] = ()
    stream_out_of_bag: Callable[[FittedEnsemble], HeldOutPredictions] | None = None


@dataclass(frozen=True)
class HeldOutScore:
    predictions: HeldOutPredictions
    row_indices: IndexArray  # the dataset rows of `predictions`, unless those were streamed
    is_on_folds: bool
    alternative: HeldOutPredictions | None  # if the uncertain structure of the dataset is spurious


@dataclass(frozen=True)
class FitResult:
    """A fitted ensemble with its selected learner `spec` and its decision rule."""

    fitted_ensemble: FittedEnsemble
    spec: LearnerSpec
    decision: DecisionRule
    fold_ensemble: FittedEnsemble | None  # scores training rows if out-of-bag votes are biased
    score: HeldOutScore | None


def fit_model(
    trainer: Trainer, row_source: RowSource, scoring: ScoringOptions, request: ScoreRequest | None
) -> FitResult:
    """Tune and fit an ensemble, calibrate its probabilities, and resolve its decision threshold.

    If `request` is not None, also compute held-out predictions and, in regression, calibrate
    prediction intervals. The result depends only on the rows of `row_source`.

    Uncertain structure applies to scores, intervals and threshold goals, but not to the members or
    their probabilities.
    """
    dataset, target, seed = trainer.dataset, trainer.dataset.schema.target, trainer.sampling.seed
    plan = SplitPlan.from_source(trainer.tuning_view, row_source)
    requires_score = bool(request) or target.is_classification
    spec, ensemble, fold_ensemble = _fit_ensembles(plan, row_source, requires_score)
    row_indices = row_source.representative_indices
    if target.is_classification:
        vote_map = fit_probability_calibration(trainer, fold_ensemble or ensemble, row_indices)
        ensemble = ensemble.replace_calibration(vote_map)
        fold_ensemble = fold_ensemble and fold_ensemble.replace_calibration(vote_map)
    threshold_ensemble = selection = None
    if scoring.has_threshold_goal or (request and scoring.threshold is not None):
        threshold_ensemble = fit_threshold_ensemble(trainer, row_source, spec, ensemble.ensemble)
    if threshold_ensemble and scoring.has_threshold_goal:
        class_codes = request.class_codes if request else ()
        selection = ThresholdSelection(
            scoring, threshold_ensemble, dataset, row_indices, class_codes
        )
        scoring = replace(scoring, threshold=selection.threshold)
    decision = DecisionRule.from_options(replace(scoring, interval=None), target, None)
    if request is None:
        return FitResult(ensemble, spec, decision, fold_ensemble, None)

    subset_indices = draw_subset(seed, len(row_indices), request.max_row_count)
    row_indices = row_indices[subset_indices]
    rule, alternative = MAJORITY_RULE if decision.threshold is None else decision.predict, None
    if dataset.tuning_design:
        alternative = predict_held_out(fold_ensemble or ensemble, dataset, row_indices, rule)
        plan = SplitPlan.from_source(trainer, row_source)
        if plan.splits:
            fold_ensemble = _fit_folds(plan, spec, len(ensemble))
            fold_ensemble = fold_ensemble.replace_calibration(ensemble.ensemble.calibration)
    scoring_ensemble = threshold_ensemble or fold_ensemble
    if stream_out_of_bag := None if scoring_ensemble else request.stream_out_of_bag:
        predictions = stream_out_of_bag(ensemble)
    elif selection:
        predictions = selection.get_predictions(subset_indices)
    else:
        predictions = predict_held_out(
            scoring_ensemble or ensemble, dataset, row_indices, rule, request.class_codes
        )
    if not target.is_classification:
        scored_indices = None if stream_out_of_bag else row_indices
        calibration = fit_calibration(trainer, ensemble, predictions, scored_indices, plan.splits)
        decision = DecisionRule.from_options(scoring, target, calibration)
    score = HeldOutScore(predictions, row_indices, scoring_ensemble is not None, alternative)
    return FitResult(ensemble, spec, decision, fold_ensemble, score)


def _fit_ensembles(
    plan: SplitPlan, row_source: RowSource, requires_score: bool
) -> tuple[LearnerSpec, FittedEnsemble, FittedEnsemble | None]:
    """Return the selected spec, the final ensemble, and the members of the folds, if any."""
    trainer = plan.trainer
    spec, member_count, validation_ensemble = trainer.spec, trainer.sampling.bags, None
    if trainer.options.tune:
        spec, member_count, validation_ensemble = select_model(plan)
    if not plan.splits:
        if member_count == "auto":
            return spec, ensemble_size.grow_ensemble(plan, spec), None
        ensemble = validation_ensemble or trainer.fit([row_source], range(member_count), [spec])
        return spec, ensemble, None
    if member_count == "auto":
        member_indices = range(len(plan.splits) * ensemble_size.AUTO_FOLD_MEMBER_COUNT)
        validation_ensemble = trainer.fit(plan.row_sources, member_indices, [spec], "Scoring")
        member_count = ensemble_size.choose_member_count(plan, validation_ensemble)
    elif requires_score and not validation_ensemble:
        validation_ensemble = _fit_folds(plan, spec, member_count)
    return spec, trainer.fit([row_source], range(member_count), [spec]), validation_ensemble


def _fit_folds(plan: SplitPlan, spec: LearnerSpec, member_count: int) -> FittedEnsemble:
    """Fit the members that score an ensemble of `member_count` members on the folds of `plan`."""
    member_indices = range(plan.count_validation_members(member_count))
    return plan.trainer.fit(plan.row_sources, member_indices, [spec], "Scoring")
