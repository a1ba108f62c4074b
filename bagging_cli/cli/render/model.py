"""Render the model summaries that `train` and `inspect` print."""

import math
import shlex
from collections import Counter
from typing import get_args

from bagging_cli.bundle.manifest import ClassMetrics, Manifest
from bagging_cli.cli.render.number_format import format_metric_name, format_number, format_score
from bagging_cli.cli.render.text import (
    describe_alternative,
    describe_split,
    format_lines,
    format_table,
)
from bagging_cli.dataset.columns.encoder import Column, ColumnType
from bagging_cli.dataset.columns.number import NumberColumn
from bagging_cli.dataset.columns.text import TextColumn
from bagging_cli.dataset.schema import Schema
from bagging_cli.errors import format_count, format_list, quote_text
from bagging_cli.learners import get_member_noun
from bagging_cli.options import LearnerOptions, SamplingOptions

# A heuristic: below this member count, so few members vote on each held-out row that the summary
# warns that the score may not represent the full ensemble.
MIN_RELIABLE_MEMBER_COUNT = 50


def render_training_summary(
    manifest: Manifest, source_name: str, output_path: str, byte_count: int, is_auto_sized: bool
) -> str:
    """Summarize a training run that read `source_name` and saved a bundle to `output_path`.

    `byte_count` is the size of the bundle. `is_auto_sized` is True if `bags='auto'` was set.
    """
    schema, is_tuned = manifest.schema, is_auto_sized or manifest.learner_options.tune
    output_text = "written to standard output" if output_path == "-" else f"saved to {output_path}"
    retyped_columns = [column for column in schema.inputs if column.reason]
    row_text = format_count(manifest.row_count, "row")
    summary_lines = [
        ("Read", f"{row_text} from {source_name}: {_describe_inputs(schema)}"),
        *(("", f"{column.name} is a category: {column.reason}") for column in retyped_columns),
        ("Target", _describe_target(manifest)),
        ("Trained", f"{_describe_members(manifest)}, {output_text} ({_format_bytes(byte_count)})"),
        ("Chose", _format_tunable_flags(manifest) if is_tuned else ""),
        ("Decides", _describe_threshold(manifest)),
    ]
    return format_lines(summary_lines + _build_score_lines(manifest))


def render_bundle_summary(manifest: Manifest) -> str:
    """Summarize the options, score, library versions and columns in `manifest`."""
    summary_lines = [
        ("Target", _describe_target(manifest)),
        ("Trained", f"{_describe_members(manifest)} on {format_count(manifest.row_count, 'row')}"),
        ("Options", _format_flags(manifest)),
        ("Decides", _describe_threshold(manifest)),
        *_build_score_lines(manifest),
        ("Made by", ", ".join(f"{name} {version}" for name, version in manifest.versions.items())),
    ]
    table_rows = [["column", "type", "missing"]]
    for column in manifest.schema.columns:
        table_rows.append([column.name, _describe_column_type(column), f"{column.missing_count:,}"])
    return f"{format_lines(summary_lines)}\n\n{format_table(table_rows, text_column_count=2)}"


def _format_bytes(byte_count: int) -> str:
    """Format `byte_count` in kB, MB or GB, with two significant digits."""
    rounded_count = float(f"{byte_count:.2g}")
    exponent = min(max(int(math.log10(rounded_count)) // 3, 1), 3)
    return f"{rounded_count / 1000**exponent:g} {'kMG'[exponent - 1]}B"


def _describe_inputs(schema: Schema) -> str:
    """List the number of input columns of each type in `schema`, and its excluded columns."""
    input_types = [column.type for column in schema.inputs]
    type_counts = {name: input_types.count(name) for name in get_args(ColumnType)}
    count_texts = [f"{count:,} {name}" for name, count in type_counts.items() if count]
    inputs_text = " and ".join(filter(None, [", ".join(count_texts[:-1]), count_texts[-1]]))
    inputs_text += " column" if len(schema.inputs) == 1 else " columns"
    return inputs_text + (f"; left out {schema.ignored_summary}" if schema.ignored_summary else "")


def _describe_column_type(column: Column) -> str:
    """Describe the type of `column`.

    The level count, word count, unit and type inference reason are included where applicable.
    """
    detail_texts = [
        format_count(len(column.levels), "level") if column.levels else "",
        format_count(len(column.words), "word") if isinstance(column, TextColumn) else "",
        f"in {column.unit_name}" if isinstance(column, NumberColumn) and column.unit_name else "",
    ]
    return ", ".join(filter(None, [column.type, *detail_texts, column.reason]))


def _describe_target(manifest: Manifest) -> str:
    """Describe the task, with the target's mean or its class frequencies and positive class."""
    target, positive_label = manifest.schema.target, manifest.positive_label
    if not target.is_classification:
        loss_text = "" if target.loss_name == "squared" else f" with {target.loss_name} loss"
        return f"{target.name}, regression{loss_text}: mean {format_number(target.mean)}"
    row_count, class_count = sum(target.class_counts), len(target.classes)
    class_sizes = Counter(dict(zip(target.classes, target.class_counts, strict=True)))
    frequencies = (
        f"{label} {class_size / row_count:.0%}" if class_size >= row_count / 100 else f"{label} <1%"
        for label, class_size in class_sizes.most_common()
    )
    class_text = f"{class_count:,} classes: {format_list(frequencies, 6)}"
    if positive_label is not None:
        class_text += f"; the positive class is {quote_text(positive_label)}"
    return f"{target.name}, classification, {class_text}"


def _describe_members(manifest: Manifest) -> str:
    member_noun = get_member_noun(manifest.learner_options.learner)
    return format_count(int(manifest.sampling.bags), member_noun)


def _format_tunable_flags(manifest: Manifest) -> str:
    """Format `-k` and the other non-default tunable options in `manifest` as flags."""
    sampling_options, learner_options = manifest.sampling, manifest.learner_options
    flags = [f"-k {sampling_options.bags}"]
    if learner_options.learner != LearnerOptions.learner:
        flags.insert(0, f"--learner {shlex.quote(learner_options.learner)}")
    # repr distinguishes the row count 1 from the fraction 1.0.
    if repr(sampling_options.size) != repr(SamplingOptions.size):
        flags.append(f"--size {sampling_options.size}")
    is_tree = learner_options.learner == LearnerOptions.learner
    if manifest.schema.target.classes and not (is_tree and learner_options.vote == "majority"):
        flags.append(f"--vote {learner_options.vote}")
    if learner_options.loss != LearnerOptions.loss:
        flags.append(f"--loss {learner_options.loss}")
    assignments = (f"{name}={value}" for name, value in learner_options.params.items())
    return " ".join(flags + [f"--param {shlex.quote(assignment)}" for assignment in assignments])


def _format_flags(manifest: Manifest) -> str:
    """Format the sampling and learner options in `manifest` as command-line flags."""
    options = manifest.sampling
    flags = [_format_tunable_flags(manifest), f"--seed {options.seed}"]
    if not options.replace:
        flags.append("--no-replace")
    flags += [f"--{option} {shlex.quote(name)}" for option, name in options.design_columns.items()]
    if manifest.learner_options.bag_features < 1:
        flags.append(f"--bag-features {manifest.learner_options.bag_features}")
    return " ".join(flags)


def _describe_threshold(manifest: Manifest) -> str:
    """Describe the decision threshold in `manifest`, or return "" if the threshold is None."""
    if manifest.threshold is None:
        return ""
    goal_text = f", for {manifest.threshold_goal}" if manifest.threshold_goal else ""
    label = quote_text(manifest.positive_label or "")
    return f"{label} from a probability of {manifest.threshold:g}{goal_text}"


def _describe_class_metrics(scores: ClassMetrics) -> str:
    recall, precision, auc = map(format_number, (scores.recall, scores.precision, scores.roc_auc))
    return f"for {quote_text(scores.label)}: recall {recall}, precision {precision}, ROC AUC {auc}"


def _build_score_lines(manifest: Manifest) -> list[tuple[str, str]]:
    """Return (label, text) pairs for the validation score in `manifest` and related warnings."""
    scores, target, split = manifest.held_out_score, manifest.schema.target, manifest.split
    if not scores["rows"]:
        return [("Score", "no out-of-bag score, since every bag drew every row")]
    other_text = ""
    if target.is_classification:
        score_text = f"accuracy {format_number(scores['accuracy'])}"
        baseline_name = quote_text(target.classes[int(target.baseline)])
    else:
        score_text = f"RMSE {format_number(scores['rmse'])}, R2 {format_score(scores['r2'])}"
        if (metric_name := target.main_metric) != "rmse":
            other_text = f"; {score_text}"
            score_text = f"{format_metric_name(metric_name)} {format_number(scores[metric_name])}"
        baseline_name = f"the {target.loss.baseline_name}"
    score_text += f" on {format_count(int(scores['rows']), 'row')}"
    if manifest.scored_subset_size:
        score_text += " of a seeded subset"
    if target.weighted_prior:
        score_text += f", weighted by {manifest.sampling.weight}"
    score_text += f" (always guessing {baseline_name}: {format_number(scores['baseline'])})"
    method = "held-out" if manifest.is_scored_on_folds or split.by != "random" else "out-of-bag"
    labels = format_list(map(quote_text, manifest.unscored_classes))
    has_few_members = int(manifest.sampling.bags) < MIN_RELIABLE_MEMBER_COUNT
    warning_text = "likely pessimistic: few members vote on each row; evaluate -t uses them all"
    return [
        ("Score", f"{method} {score_text}{other_text}"),
        ("", _describe_class_metrics(manifest.class_metrics) if manifest.class_metrics else ""),
        ("", labels and f"no row of {labels} was scored, so the score excludes that class"),
        ("", warning_text if has_few_members and manifest.threshold is None else ""),
        ("Split", describe_split(split)),
        ("Caveat", describe_alternative(split, target.main_metric, manifest.alternative_score)),
    ]
