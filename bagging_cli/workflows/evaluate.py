"""Evaluate a saved model, or the fitting procedure by cross-validation or by the bootstrap."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from bagging_cli.arrays import IndexArray
from bagging_cli.bundle.model import Model
from bagging_cli.dataset.schema import Schema, Target
from bagging_cli.dataset.training import read_training_table
from bagging_cli.dataset.transform import open_new_rows
from bagging_cli.ensemble.decision import find_class_code
from bagging_cli.ensemble.fitting import Trainer, make_executor
from bagging_cli.errors import OptionError, quote_text
from bagging_cli.evaluation.bootstrap632 import (
    BOOTSTRAP_METRICS,
    estimate_632_plus,
    list_bootstrap_metrics,
)
from bagging_cli.evaluation.comparison import compare_models, validate_comparison
from bagging_cli.evaluation.cross_validation import cross_validate
from bagging_cli.evaluation.evidence import TrainingEvidence
from bagging_cli.evaluation.gates import Gate
from bagging_cli.evaluation.holdout import score_table
from bagging_cli.evaluation.importance import IMPORTANCE_ROW_COUNT, compute_importances
from bagging_cli.evaluation.outcomes import ScoredRows
from bagging_cli.evaluation.report import Evaluation, build_report
from bagging_cli.evaluation.segment_column import read_segments
from bagging_cli.evaluation.segment_gates import check_segments, compare_segments
from bagging_cli.evaluation.segments import Segment, score_segments
from bagging_cli.io.formats import Input
from bagging_cli.io.header import Header
from bagging_cli.io.table import Table
from bagging_cli.options import EvaluationOptions, FitOptions, ScoringOptions
from bagging_cli.sampling import draw_subset
from bagging_cli.training.target_summary import summarize_target
from bagging_cli.training.tuning_defaults import apply_tuning_defaults
from bagging_cli.validation.structure import detect_structure
from bagging_cli.workflows.train import open_training_input

log = logging.getLogger(__name__)

OUTCOME_BYTES = 500  # a heuristic: about 90 bytes per scored row, its copies and temporary arrays


class EvaluationResult(NamedTuple):
    """The `report` for the table `source_name`, with the data required to plot its charts."""

    source_name: str
    report: Evaluation
    scored_rows: ScoredRows | None  # It is None for the .632+ bootstrap.
    schema: Schema


class Evaluator:
    """Evaluates models on `table_input` and applies the gates in `options` to each report."""

    def __init__(
        self, table_input: Input, scoring: ScoringOptions, options: EvaluationOptions
    ) -> None:
        self.table_input, self.scoring, self.options = table_input, scoring, options
        self.gates = list(map(Gate.from_rule, options.require))
        self.sample_size = IMPORTANCE_ROW_COUNT if options.importance else 0

    def evaluate_model(
        self, model: Model, old_model: Model | None = None, weight: str | None = None
    ) -> EvaluationResult:
        """Score `model`. If `old_model` is set, add gates that fail if `model` scores worse.

        `weight` names a column of row weights, which apply to both models.
        """
        tolerance, metric = self.options.tolerance, self.options.metric
        for gate in self.gates:
            gate.validate_task(model.schema.target.task)
        if old_model:
            validate_comparison(model.schema.target, old_model.schema.target, metric)
        is_rereadable = bool(old_model) or weight is not None or self.options.by is not None
        with open_new_rows(self.table_input, model.schema, is_rereadable) as table:
            _validate_weight_column(table.header, weight, model.manifest.sampling.weight)
            self._validate_segment_column(table.header)
            table = _limit_rows(table)
            scored_rows = score_table(table, model, self.scoring, self.sample_size, weight)
            report = replace(build_report(scored_rows, weight), split=model.manifest.split)
            if (outcomes := scored_rows.alternative_outcomes) is not None:
                metrics = build_report(replace(scored_rows, outcomes=outcomes), weight).metrics
                metric_name = model.schema.target.main_metric
                report.alternative = {metric_name: metrics[metric_name].value}
            segments = self._complete_report(report, scored_rows, model.schema, table)
            if old_model:
                old_scoring = self._match_scoring(report.positive, old_model.schema.target)
                old_scored_rows = score_table(table, old_model, old_scoring, 0, weight)
                training = TrainingEvidence.from_manifests(model.manifest, old_model.manifest)
                report.against = compare_models(
                    scored_rows, old_scored_rows, training, tolerance, metric
                )
                report.gates += [
                    compare_segments(gate, segments, old_scored_rows) if segments else gate
                    for gate in report.against.build_gate_results()
                ]
        return EvaluationResult(table.name, report, scored_rows, model.schema)

    def evaluate_procedure(self, fit_options: FitOptions) -> EvaluationResult:
        """Score the procedure of `fit_options` by cross-validation, or by the .632+ bootstrap."""
        self._validate_bootstrap_gates(BOOTSTRAP_METRICS)
        with open_training_input(self.table_input, fit_options) as table:
            self._validate_segment_column(table.header)
            dataset = read_training_table(table, fit_options.columns, fit_options.sampling)
            dataset = summarize_target(dataset, fit_options.learner_options.loss)
            structure = detect_structure(dataset, fit_options.sampling.seed)
            dataset = structure.restore_text(dataset)
            schema, metric_name = dataset.schema, dataset.schema.target.main_metric
            if schema.ignored_summary:
                log.info(f"Left out {schema.ignored_summary}.")
            for gate in self.gates:
                gate.validate_task(schema.target.task)
            executor = make_executor(table.runner)
            trainer = Trainer(dataset, *apply_tuning_defaults(fit_options, dataset), executor)
            self._validate_bootstrap_gates(list_bootstrap_metrics(schema.target))
            lines = dataset.origin.lines
            report, scored_rows = self._score_procedure(trainer, lines, self.sample_size)
            report.split = structure.split
            if dataset.tuning_design:
                alternative_report, _ = self._score_procedure(trainer.tuning_view, lines, 0)
                report.alternative = {metric_name: alternative_report.metrics[metric_name].value}
            self._complete_report(report, scored_rows, schema, table)
        return EvaluationResult(table.name, report, scored_rows, schema)

    def _score_procedure(
        self, trainer: Trainer, lines: IndexArray, sample_size: int
    ) -> tuple[Evaluation, ScoredRows | None]:
        """Return the metrics of `trainer`, and its scored rows unless the bootstrap is used."""
        resample_count, fold_count = self.options.bootstrap, self.options.cv
        if resample_count and trainer.dataset.design.timestamps is None:
            return estimate_632_plus(trainer, resample_count, self.scoring), None
        if resample_count:
            log.info("A resample would mix earlier and later rows, so time-ordered folds are used.")
        sample_size = max(sample_size // fold_count, 1) if sample_size else 0
        scored_rows = cross_validate(trainer, lines, fold_count, self.scoring, sample_size)
        return build_report(scored_rows, trainer.sampling.weight), scored_rows

    def _match_scoring(self, positive_label: str | None, old_target: Target) -> ScoringOptions:
        """Return the scoring options for the old model, whose target is `old_target`.

        The defaults are returned unless `positive_label` is a class of `old_target` or a threshold
        is set.
        """
        class_code = None if positive_label is None else find_class_code(positive_label, old_target)
        if class_code is None and self.scoring.threshold is None:
            return ScoringOptions()
        return ScoringOptions(positive_label, self.scoring.threshold)

    def _validate_bootstrap_gates(self, metric_names: Sequence[str]) -> None:
        for gate in self.gates if self.options.bootstrap else ():
            if gate.metric not in metric_names:
                raise OptionError(
                    f"`bootstrap` gives only {', '.join(metric_names)}, so the gate "
                    f"{quote_text(gate.rule)} could never pass. Use `cv` instead."
                )

    def _validate_segment_column(self, header: Header) -> None:
        if self.options.by is not None:
            header.require_column(self.options.by, "`by`")

    def _complete_report(
        self, report: Evaluation, scored_rows: ScoredRows | None, schema: Schema, table: Table
    ) -> list[Segment]:
        """Add the requested importances, gates and segments to `report`. Return the segments."""
        if self.options.importance and scored_rows:
            report.importance = compute_importances(scored_rows, schema)
        report.gates = [gate.check_metrics(report.metrics) for gate in self.gates]
        if (column_name := self.options.by) is None or scored_rows is None:
            return []
        segmentation = read_segments(table, column_name, scored_rows.lines, schema)
        segments = score_segments(scored_rows, segmentation)
        report.by, report.segments = column_name, [segment.score for segment in segments]
        report.gates = [
            check_segments(result, gate, segments)
            for result, gate in zip(report.gates, self.gates, strict=True)
        ]
        return segments


def _limit_rows(table: Table) -> Table:
    """Return `table`, or a uniform sample if the outcomes of all its rows exceed the memory budget.

    The rows of a pipe cannot be counted in advance, so they are all scored.
    """
    memory_budget = table.runner.get_memory_budget()
    max_row_count = memory_budget // OUTCOME_BYTES
    if not table.can_reopen or table.estimate_max_cell_count() <= max_row_count * len(table.header):
        return table
    if (row_count := table.count_rows()) <= max_row_count:
        return table
    log.warning(
        f"the scores of {row_count:,} rows do not fit in {memory_budget / 1e6:,.0f} MB of "
        f"`memory`, so a uniform sample of {max_row_count:,} rows is scored."
    )
    return table.select_rows(draw_subset(0, row_count, max_row_count))


def _validate_weight_column(header: Header, weight: str | None, trained_weight: str | None) -> None:
    """Require the column `weight`. If it is None, warn if `header` has `trained_weight`."""
    if weight is not None:
        header.require_column(weight, "`weight`")
    elif trained_weight is not None and header.find_column(trained_weight) is not None:
        log.warning(
            "the model was trained with weights, but these scores count every row equally. Pass "
            f"`weight={trained_weight!r}` to weight them."
        )
