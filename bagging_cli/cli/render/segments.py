"""Tabulate the scores of segments, and describe the verdicts of a gate on them."""

from bagging_cli.cli.render.number_format import format_number, format_score
from bagging_cli.dataset.losses import LOSSES
from bagging_cli.errors import format_count, format_list, quote_text, truncate_text
from bagging_cli.evaluation.comparison import ComparisonGateResult
from bagging_cli.evaluation.confidence import Estimate
from bagging_cli.evaluation.gates import Gate, GateResult, MetricGateResult, SegmentResult
from bagging_cli.evaluation.metrics import METRICS
from bagging_cli.evaluation.report import Evaluation
from bagging_cli.evaluation.segments import SegmentScore

MISSING_LABEL = "(missing)"
VERDICT_PHRASES = frozendict(
    failed="fails for", inconclusive="is inconclusive for", skipped="too few rows for"
)


def build_segment_tables(report: Evaluation) -> dict[str, list[list[str]]]:
    """Return the tables of the segments of `report` by title, each with its header first."""
    if report.by is None or not report.segments:
        return {}
    is_multiclass = report.task == "classification" and report.positive is None
    rate_titles = ["mean target" if report.task == "regression" else "base rate", "mean prediction"]
    if is_multiclass:
        rate_titles = ["most frequent class", "base rate", "predicted rate"]
    metric_names = _select_metric_names(report)
    rate_rows = [[report.by, "rows", *rate_titles]]
    metric_rows = [[report.by, *(f"{name} (95% interval)" for name in metric_names)]]
    for segment in report.segments:
        label = _format_label(segment)
        class_cells = [segment.label or ""] if is_multiclass else []
        rates = map(format_number, (segment.base_rate, segment.mean_prediction))
        rate_rows.append([label, f"{segment.rows:,}", *class_cells, *rates])
        estimates = (_format_estimate(name, segment.metrics.get(name)) for name in metric_names)
        metric_rows.append([label, *estimates])
    return {"Segments": rate_rows, "Metrics by segment": metric_rows}


def describe_segment_verdicts(gate: GateResult) -> str:
    """Return clauses that name the segments in which `gate` does not hold, or "" without any."""
    if gate.segments is None:
        return ""

    def describe_segment(result: SegmentResult) -> str:
        label = MISSING_LABEL if result.segment is None else quote_text(result.segment)
        if result.value is None:
            return label
        is_change = isinstance(gate, ComparisonGateResult)
        return (
            f"{label} (error {result.value:+,.0%})"
            if is_change
            else f"{label} ({result.value:.4g})"
        )

    clauses = []
    if passed_count := sum(result.verdict == "passed" for result in gate.segments):
        clauses.append(
            f"holds in {passed_count:,} of {format_count(len(gate.segments), 'segment')}"
        )
    for verdict, phrase in VERDICT_PHRASES.items():
        if results := [result for result in gate.segments if result.verdict == verdict]:
            clauses.append(f"{phrase} {format_list(map(describe_segment, results))}")
    return "".join(f"; {clause}" for clause in clauses or ["no segment has enough rows"])


def _select_metric_names(report: Evaluation) -> list[str]:
    """Return the main metrics of the task of `report`, followed by those that a rule names."""
    names = ["accuracy", "balanced_accuracy", "brier"]
    if report.task == "regression":
        names = [LOSSES[report.loss].metric_name, "bias", "coverage"]
    elif report.positive is not None:
        names = ["accuracy", "precision", "recall", "roc_auc"]
    rules = (gate.rule for gate in report.gates if isinstance(gate, MetricGateResult))
    names += [Gate.from_rule(rule).metric for rule in rules]
    return [name for name in dict.fromkeys(names) if name in report.metrics]


def _format_label(segment: SegmentScore) -> str:
    if segment.pooled_count:
        return f"({segment.pooled_count:,} rare values)"
    return MISSING_LABEL if segment.value is None else truncate_text(segment.value)


def _format_estimate(metric_name: str, estimate: Estimate | None) -> str:
    formatter = format_number if METRICS[metric_name].has_unit else format_score
    if estimate is None or estimate.low is None:
        return formatter(estimate.value if estimate else None)
    return f"{formatter(estimate.value)} ({formatter(estimate.low)} to {formatter(estimate.high)})"
