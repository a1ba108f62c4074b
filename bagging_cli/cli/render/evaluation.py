"""Render an `Evaluation` as text, and build the lines and tables common to all output formats."""

from collections import Counter
from dataclasses import astuple

from bagging_cli.cli.render.comparison import build_comparison_lines, describe_verdict
from bagging_cli.cli.render.number_format import format_metric_name, format_number, format_score
from bagging_cli.cli.render.segments import build_segment_tables, describe_segment_verdicts
from bagging_cli.cli.render.text import (
    describe_alternative,
    describe_split,
    format_lines,
    format_table,
)
from bagging_cli.dataset.losses import LOSSES
from bagging_cli.errors import format_count, quote_text
from bagging_cli.evaluation.comparison import ComparisonGateResult
from bagging_cli.evaluation.gates import GateResult, MetricGateResult
from bagging_cli.evaluation.metrics import METRICS
from bagging_cli.evaluation.report import Evaluation

MAX_MATRIX_CLASS_COUNT = 30  # Above this class count, a confusion matrix is too wide to print.
MAX_CONFUSION_PAIR_COUNT = 30  # Bounds the list of frequent errors that replaces such a matrix.

type Table = list[list[str]]


def render_report_text(report: Evaluation, source_name: str) -> str:
    """Render `report` as terminal text. `source_name` is the name of the evaluated table."""
    summary_text = format_lines(build_summary(report, source_name))
    sections = [summary_text, *map(format_table, build_tables(report).values())]
    return "\n\n".join(filter(None, [*sections, format_lines(build_gate_lines(report))]))


def build_summary(report: Evaluation, source_name: str) -> list[tuple[str, str]]:
    """Return (label, text) lines for the data, target, split and comparisons of `report`."""
    target_text = f"{report.target}, {report.task}"
    if report.loss != "squared":
        target_text += f" with {report.loss} loss"
    if report.positive is not None:
        target_text += f"; the positive class is {quote_text(report.positive)}"
    if isinstance(report.threshold, str):
        target_text += f", with a threshold selected in each fold for {report.threshold}"
    elif report.threshold is not None:
        target_text += f", predicted from a probability of {report.threshold:g}"
    data_text = f"{format_count(report.rows, 'row')} from {source_name}, {_describe_method(report)}"
    lines = [("Scored", data_text), ("Target", target_text)]
    if report.weight is not None:
        size_text = format_count(report.effective_rows or 0, "row")
        lines.append(("Weights", f"{report.weight}; the effective sample size is {size_text}"))
    if report.method != "holdout":
        lines.append(("Split", describe_split(report.split)))
    for metric_name, value in (report.alternative or {}).items():
        lines.append(("Caveat", describe_alternative(report.split, metric_name, value)))
    return lines + (build_comparison_lines(report.against) if report.against else [])


def build_gate_lines(report: Evaluation) -> list[tuple[str, str]]:
    """Return a (status, text) line for each gate of `report`."""
    return [("Passed" if gate.passed else "FAILED", describe_gate(gate)) for gate in report.gates]


def describe_gate(gate: GateResult) -> str:
    """Return the outcome of `gate` on all rows, followed by its verdicts on any segments."""
    return _describe_overall_result(gate) + describe_segment_verdicts(gate)


def _describe_overall_result(gate: GateResult) -> str:
    """Return the rule of `gate` with the tested value, or the verdict of its comparison."""
    if isinstance(gate, ComparisonGateResult):
        return describe_verdict(gate.comparison)
    if not isinstance(gate, MetricGateResult):
        return gate.rule
    value_text = "undefined" if gate.value is None else f"{gate.value:.6g}"
    return f"{gate.rule} (it is {value_text}{'' if gate.segments is None else ' overall'})"


def build_tables(report: Evaluation) -> dict[str, Table]:
    """Return the tables of `report`, keyed by title. The first row of each table is the header."""
    tables = {"Metrics": _build_metric_table(report)}
    if report.classes:
        tables["Classes"] = [["class", "precision", "recall", "f1", "rows"]]
        for class_score in report.classes:
            scores = map(format_number, (class_score.precision, class_score.recall, class_score.f1))
            tables["Classes"].append([class_score.label, *scores, f"{class_score.rows:,}"])
        tables["Confusion matrix"] = _build_confusion_table(report)
    if report.thresholds:
        rows = tables["Thresholds"] = [["threshold", "rows flagged", "precision", "recall", "lift"]]
        for point in report.thresholds:
            scores = map(format_number, (point.precision, point.recall))
            threshold, lift = f"{point.threshold:g}", f"{point.lift:.1f}"
            rows.append([threshold, f"{point.flagged:,}", *scores, lift])
    if report.importance:
        metric_name = "Brier score" if report.classes else LOSSES[report.loss].metric_name
        header = ["column", f"{format_metric_name(metric_name)} added by shuffling it"]
        rows = [[score.column, format_number(score.value)] for score in report.importance]
        tables["Importance"] = [header, *rows]
    return tables | build_segment_tables(report)


def _describe_method(report: Evaluation) -> str:
    """Describe the validation method of `report`."""
    if report.method == "cv":
        return f"by {report.folds}-fold cross-validation"
    if report.method == "632+":
        return f"by the .632+ estimate from {format_count(report.resamples or 0, 'resample')}"
    if report.method == "holdout":
        return "held out"
    group_text = " or of a group that training saw" if report.split.by == "group" else ""
    rows_text, omitted_count = f"training rows{group_text}", report.rows_without_votes
    suffix = f" ({omitted_count:,} more had none, and are left out)" if omitted_count else ""
    return f"{report.oob_rows:,} of them {rows_text}, which got out-of-bag votes{suffix}"


def _build_metric_table(report: Evaluation) -> Table:
    """Tabulate each metric of `report` with its interval, baseline and single-member score."""
    # Member scores ignore a decision threshold, so they are omitted if `report` has one.
    member_scores = (report.member or {}) if report.threshold is None else {}
    member_title = "one member" if member_scores else ""
    rows = [["metric", "ensemble", "95% interval", "baseline", member_title]]
    for metric_name, estimate in report.metrics.items():
        formatter = format_number if METRICS[metric_name].has_unit else format_score
        value, lower_bound, upper_bound, baseline = map(formatter, astuple(estimate))
        interval_text = "" if estimate.low is None else f"{lower_bound} to {upper_bound}"
        member_score = formatter(member_scores[metric_name]) if metric_name in member_scores else ""
        rows.append([metric_name, value, interval_text, baseline, member_score])
    return rows


def _build_confusion_table(report: Evaluation) -> Table:
    """Tabulate the confusion matrix of `report`.

    If the class count exceeds MAX_MATRIX_CLASS_COUNT, tabulate only the most frequent
    misclassifications.
    """
    labels = [class_score.label for class_score in report.classes or ()]
    matrix = Counter({(cell.actual, cell.predicted): cell.rows for cell in report.confusion or ()})
    if len(labels) > MAX_MATRIX_CLASS_COUNT:
        rows = [[*pair, f"{count:,}"] for pair, count in matrix.most_common() if pair[0] != pair[1]]
        return [["actual", "most often predicted as", "rows"], *rows[:MAX_CONFUSION_PAIR_COUNT]]
    rows = [[y_true, *(f"{matrix[y_true, y_pred]:,}" for y_pred in labels)] for y_true in labels]
    return [["actual \\ predicted", *labels], *rows]
