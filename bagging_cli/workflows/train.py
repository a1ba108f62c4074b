"""Train a model on a table, and record the training metadata in the model's manifest."""

import logging
import platform
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bagging_cli.bundle.manifest import Manifest
from bagging_cli.bundle.model import Model
from bagging_cli.bundle.row_hashes import HashedRows
from bagging_cli.dataset.joint_profile import JointProfile
from bagging_cli.dataset.profiles import Profile
from bagging_cli.dataset.schema import Target
from bagging_cli.dataset.training import read_training_table
from bagging_cli.ensemble.background import Background, make_background
from bagging_cli.ensemble.fitting import Trainer, make_executor
from bagging_cli.ensemble.held_out import find_underrepresented_classes
from bagging_cli.ensemble.row_sources import RowSource, get_out_of_bag_mask
from bagging_cli.errors import format_list, quote_text
from bagging_cli.evaluation.baseline import is_worse_than_baseline
from bagging_cli.evaluation.class_metrics import compute_class_metrics, select_reported_class
from bagging_cli.execution import get_thread_count
from bagging_cli.io.formats import Input
from bagging_cli.io.table import Table
from bagging_cli.learners import get_learner_class, validate_learner
from bagging_cli.learners.spec import LearnerSpec
from bagging_cli.options import FitOptions, ScoringOptions
from bagging_cli.training.fit import FitResult, ScoreRequest, fit_model
from bagging_cli.training.profiling import profile_rows, profile_table
from bagging_cli.training.target_summary import summarize_target
from bagging_cli.training.tuning_defaults import apply_tuning_defaults
from bagging_cli.validation.structure import Structure, detect_structure
from bagging_cli.version import __version__
from bagging_cli.workflows.out_of_core import plan_training
lazy from bagging_cli.workflows.oob_output import OobOutput
lazy from bagging_cli.workflows.predict import require_classification

log = logging.getLogger(__name__)

DEFAULT_SCORING = ScoringOptions()


class _TableDescription(NamedTuple):
    """The parts of a model that depend only on the table, and not on the ensemble."""

    profiles: list[Profile]
    joint_profile: JointProfile
    hashed_rows: HashedRows
    background: Background


@contextmanager
def open_training_input(table_input: Input, fit_options: FitOptions) -> Iterator[Table]:
    """Validate the learner options, then yield the opened table."""
    options = fit_options.learner_options
    spec = LearnerSpec.from_text(options.learner, options.params)
    validate_learner(spec, options.tune)
    for component in spec.components or [spec]:
        get_learner_class(component).validate_loss(component, options.loss)
    with table_input.open([fit_options.columns.target], is_rereadable=True) as table:
        yield table


def train_model(
    table_input: Input,
    fit_options: FitOptions,
    scoring: ScoringOptions = DEFAULT_SCORING,
    oob_output: OobOutput | None = None,
) -> tuple[str, Model]:
    """Train a model on `table_input`, and return the table name and the model.

    If `oob_output` is not None, the held-out predictions are written to it.
    """
    with open_training_input(table_input, fit_options) as table:
        fit_options, partitioned_table = plan_training(table, fit_options)
        if partitioned_table:
            dataset = partitioned_table.read_sample()
        else:
            dataset = read_training_table(table, fit_options.columns, fit_options.sampling)
            dataset = summarize_target(dataset, fit_options.learner_options.loss)
        class_codes = _select_scored_classes(dataset.schema.target, scoring, oob_output)
        structure = detect_structure(dataset, fit_options.sampling.seed)
        dataset = structure.dataset
        row_source: RowSource
        if partitioned_table:
            trainer, row_source = partitioned_table.build_trainer(structure)
        else:
            options = apply_tuning_defaults(fit_options, dataset)
            trainer = Trainer(dataset, *options, make_executor(table.runner))
            row_source = trainer.select_rows()
        row_count = row_source.sampler.row_count
        max_row_count = row_count if oob_output else trainer.learner.max_scored_row_count
        request = ScoreRequest(max_row_count, class_codes)
        if partitioned_table:
            predict = partitioned_table.predict_out_of_bag
            stream = partial(predict, dataset, max_row_count, class_codes)
            request = replace(request, stream_out_of_bag=stream)
        seed = trainer.sampling.seed
        get_description = _start_task(partial(_describe_table, structure, row_count, seed))
        fit_result = fit_model(trainer, row_source, scoring, request)
        score = fit_result.score
        assert score
        _warn_of_missing_votes(trainer, fit_result, has_oob_output=bool(oob_output))
        description = get_description()
        model = _assemble_model(trainer, structure, fit_result, description, scoring, row_count)
        _warn_of_poor_score(trainer, fit_result, model.manifest.held_out_score)
        if oob_output:
            if not partitioned_table:
                file_indices = np.flatnonzero(dataset.labeled_mask)[score.row_indices]
            elif score.is_on_folds:
                file_indices = partitioned_table.sample_indices[score.row_indices]
            else:
                file_indices = partitioned_table.select_scored_rows(max_row_count)
            oob_output.write_predictions(table, dataset.schema, file_indices, score.predictions)
    return table.name, model


def _start_task[Result](function: Callable[[], Result]) -> Callable[[], Result]:
    """Start `function` in a thread, and return a function that waits for its result.

    If the thread count is 1, `function` runs only when its result is requested.
    """
    if get_thread_count() == 1:
        return function
    future = (pool := ThreadPoolExecutor(1)).submit(copy_context().run, function)
    pool.shutdown(wait=False)
    return future.result


def _describe_table(structure: Structure, row_count: int, seed: int) -> _TableDescription:
    """Profile and hash the dataset of `structure`, which is a sample of `row_count` rows."""
    dataset, hashes, groups = structure.dataset, structure.hashes, structure.groups
    profiles = profile_table(dataset, hashes, row_count, seed)
    return _TableDescription(
        profiles,
        profile_rows(dataset, hashes, profiles, seed),
        HashedRows(dataset, hashes.rows, groups.keys if groups else None),
        make_background(dataset),
    )


def _select_scored_classes(
    target: Target, scoring: ScoringOptions, oob_output: OobOutput | None
) -> list[int]:
    """Return the codes of the classes for which held-out probabilities must be computed."""
    class_code = select_reported_class(target, scoring)
    if not (oob_output and oob_output.include_proba):
        return [] if class_code is None else [class_code]
    require_classification(target, "`proba=True`")
    return list(range(len(target.classes)))


def _assemble_model(
    trainer: Trainer,
    structure: Structure,
    model_fit: FitResult,
    description: _TableDescription,
    scoring: ScoringOptions,
    row_count: int,
) -> Model:
    """Build a `Model` from the fitted ensemble, a manifest, row hashes and background rows."""
    assert model_fit.score
    dataset, groups, predictions = structure.dataset, structure.groups, model_fit.score.predictions
    target, decision = dataset.schema.target, model_fit.decision
    class_code, scored_row_count = select_reported_class(target, scoring), len(predictions.y_true)
    positive_code, alternative = decision.positive_code, model_fit.score.alternative
    spec, python_version = model_fit.spec, platform.python_version()
    base_versions = {"bagging": __version__, "python": python_version, "numpy": np.__version__}
    get_class_metrics = _start_task(partial(compute_class_metrics, predictions, target, class_code))
    manifest = Manifest(
        schema=dataset.schema,
        sampling=replace(trainer.sampling, bags=len(model_fit.fitted_ensemble)),
        learner_options=replace(trainer.options, learner=spec.name, params=spec.params),
        row_count=row_count,
        held_out_score=predictions.compute_score(target),
        versions=base_versions | trainer.learner.get_library_versions(),
        calibration=decision.calibration,
        profiles=description.profiles,
        joint_profile=description.joint_profile,
        scored_subset_size=scored_row_count if scored_row_count < row_count else None,
        is_scored_on_folds=model_fit.score.is_on_folds,
        split=structure.split,
        group_column=groups.column if groups else None,
        unscored_classes=predictions.find_unscored_classes(target),
        positive_label=None if positive_code is None else target.classes[positive_code],
        threshold=decision.threshold,
        threshold_goal=scoring.threshold if isinstance(scoring.threshold, str) else None,
        class_metrics=get_class_metrics(),
        probability_calibration=model_fit.fitted_ensemble.ensemble.calibration,
        alternative_score=alternative.compute_score(target)[target.main_metric]
        if alternative
        else None,
        hashed_row_count=len(dataset) if len(dataset) < row_count else 0,
    )
    excluded_bits = (model_fit.fold_ensemble or model_fit.fitted_ensemble).excluded_bits
    row_hashes, background = description.hashed_rows.add_bags(excluded_bits), description.background
    fold_members = model_fit.fold_ensemble.ensemble.members if model_fit.fold_ensemble else ()
    return Model(manifest, model_fit.fitted_ensemble.ensemble, row_hashes, background, fold_members)


def _warn_of_missing_votes(trainer: Trainer, fit_result: FitResult, has_oob_output: bool) -> None:
    """Warn if no row has an out-of-bag vote, or if folds replace requested out-of-bag votes."""
    assert fit_result.score
    sampling, target, score = trainer.sampling, trainer.dataset.schema.target, fit_result.score
    if not sampling.replace and not score.predictions.vote_counts.any():
        log.warning(
            "`replace=False` at full size makes every bag the whole table, so there is no "
            "out-of-bag score. Try `size=0.5`."
        )
    elif has_oob_output and score.is_on_folds and (sampling.balance or sampling.weight):
        vote_mask = get_out_of_bag_mask(fit_result.fitted_ensemble.excluded_bits, score.row_indices)
        y_true, has_votes = score.predictions.y_true, vote_mask.any(axis=0)
        if labels := find_underrepresented_classes(target, y_true, has_votes):
            log.warning(
                f"nearly every bag drew the rows of {format_list(map(quote_text, labels))}, so "
                "the held-out predictions come from cross-validation instead of out-of-bag votes."
            )


def _warn_of_poor_score(
    trainer: Trainer, fit_result: FitResult, scores: dict[str, float | None]
) -> None:
    """Warn if the model, whose held-out score is `scores`, is worse than a constant prediction.

    `balance` and `threshold` give up accuracy by design, so they disable the comparison.
    """
    assert fit_result.score
    predictions, target = fit_result.score.predictions, trainer.dataset.schema.target
    if trainer.sampling.balance or fit_result.decision.threshold is not None:
        return
    if is_worse_than_baseline(predictions, scores, target, len(fit_result.fitted_ensemble)):
        metric_name = target.main_metric
        remedy = "" if trainer.options.tune else "Try `tune=True`. "
        log.warning(
            f"the model is worse than a constant prediction: its held-out {metric_name} is "
            f"{scores[metric_name]:.4g}, and the baseline's is {scores['baseline']:.4g}. {remedy}"
            f"The columns may carry little information about {quote_text(target.name)}."
        )
