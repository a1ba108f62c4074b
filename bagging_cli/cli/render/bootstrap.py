"""Render a `BootstrapReport` as text or Markdown, from lines and tables that HTML also uses."""

import math
from collections import Counter
from collections.abc import Iterator

from bagging_cli.cli.flags import format_flag
from bagging_cli.cli.render.text import format_lines, format_table
from bagging_cli.errors import format_count, quote_text
from bagging_cli.evaluation.statistic_gates import StatisticGateResult
from bagging_cli.statistics.designs import DesignSummary
from bagging_cli.statistics.estimation import Interval
from bagging_cli.workflows.bootstrap import BootstrapReport
lazy from bagging_cli.cli.render.markdown import render_sections

METHOD_NAMES = frozendict(bca="BCa", percentile="percentile")
MIN_DIGIT_COUNT, MAX_DIGIT_COUNT = 3, 15  # significant digits
MIN_FIXED_EXPONENT = -6  # a smaller number is in scientific notation

type Lines = list[tuple[str, str]]
type Table = list[list[str]]


def render_bootstrap_text(report: BootstrapReport, source_name: str) -> str:
    label_count = 1 if report.by is None else 2
    tables = (format_table(rows, label_count) for rows in build_tables(report).values())
    last_lines = format_lines(build_notes(report) + build_gate_lines(report))
    sections = [format_lines(build_summary(report, source_name)), *tables, last_lines]
    return "\n\n".join(filter(None, sections))


def render_bootstrap_markdown(report: BootstrapReport, source_name: str) -> str:
    lines = build_summary(report, source_name) + build_notes(report)
    return render_sections("Estimated", build_gate_lines(report), lines, build_tables(report))


def build_summary(report: BootstrapReport, source_name: str) -> Lines:
    """Return (label, text) lines for the data, the method and the resampling designs."""
    data_text = f"{format_count(report.rows, 'row')} from {source_name}"
    if report.weight is not None:
        data_text += f", weighted by {quote_text(report.weight)}"
    method_text = f"{METHOD_NAMES[report.method]} intervals from {report.resamples:,} resamples"
    if report.stratify is not None:
        method_text += f", stratified by {quote_text(report.stratify)}"
    if len(report.resampling) > 1:
        method_text += "; each is the wider of those from groups and from blocks"
    lines = [("Read", data_text), ("Method", method_text)]
    lines += [("Drew", _describe_design(design)) for design in report.resampling]
    if any(design.detected for design in report.resampling):
        lines.append(("Caveat", "if the rows are known to be independent, pass --independent"))
    if report.possible_group is not None:
        finding = f"rows with equal {quote_text(report.possible_group)} are correlated"
        flag = format_flag("group", report.possible_group)
        lines.append(("Caveat", f"{finding}; to generalize to its other values, pass {flag}"))
    return lines


def _describe_design(design: DesignSummary) -> str:
    if design.unit == "row":
        return "single rows"
    order_text = "in file order" if design.column is None else f"by {quote_text(design.column)}"
    if design.unit == "group":
        text, reason = f"{format_count(design.count, 'group')} {order_text}", "rows of one group"
    else:
        text = f"{format_count(design.count, 'block')} of consecutive rows {order_text}"
        reason = "nearby rows"
    return f"{text}, since {reason} are correlated" if design.detected else text


def build_tables(report: BootstrapReport) -> dict[str, Table]:
    """Return the tables of `report`, keyed by title. The first row of each table is the header."""
    label_header = ["statistic", *([] if report.by is None else [report.by])]
    interval_header = f"{100 * report.level:.6g}% interval"
    estimate_rows = [[*label_header, "value", interval_header, "standard error", "rows"]]
    contrast_rows = [[*label_header, "difference", interval_header, "ratio", interval_header]]
    for estimate in report.statistics:
        labels = [estimate.name, *([] if estimate.by is None else [estimate.by or "(blank)"])]
        error_text = _format_number(estimate.standard_error)
        estimate_rows.append(
            [*labels, *format_interval(estimate), error_text, f"{estimate.rows:,}"]
        )
        if estimate.difference and estimate.ratio:
            cells = *format_interval(estimate.difference), *format_interval(estimate.ratio)
            labels[-1] += f" vs {report.baseline or '(blank)'}"
            contrast_rows.append([*labels, *cells])
    contrast_table = {"Comparisons": contrast_rows} if contrast_rows[1:] else {}
    return {"Statistics": estimate_rows} | contrast_table


def build_notes(report: BootstrapReport) -> Lines:
    """Return (label, text) lines for the missing values and the messages of the statistics."""
    missing_counts = Counter[str]()
    for estimate in report.statistics:
        missing_counts[estimate.name] += estimate.missing
    lines = [
        ("Missing", f"{name} leaves out {format_count(count, 'row')} with a missing value")
        for name, count in missing_counts.items()
        if count
    ]
    return lines + [("Note", message) for message in _iter_messages(report)]


def _iter_messages(report: BootstrapReport) -> Iterator[str]:
    for estimate in report.statistics:
        messages: set[str | None] = {None}
        intervals = {None: estimate, "difference": estimate.difference, "ratio": estimate.ratio}
        for contrast, interval in intervals.items():
            if interval and interval.message not in messages:
                messages.add(interval.message)
                subject = describe_subject(estimate.name, estimate.by, contrast)
                yield f"{subject}: {interval.message}"


def describe_subject(text: str, segment_label: str | None, contrast: str | None = None) -> str:
    text = text if contrast is None else f"the {contrast} of {text}"
    return text if segment_label is None else f"{text} for {quote_text(segment_label)}"


def build_gate_lines(report: BootstrapReport) -> Lines:
    return [("Passed" if gate.passed else "FAILED", _describe_gate(gate)) for gate in report.gates]


def _describe_gate(gate: StatisticGateResult) -> str:
    value_text = "undefined" if gate.value is None else f"{gate.value:.6g}"
    return f"{describe_subject(gate.rule, gate.by)} (it is {value_text})"


def format_interval(interval: Interval) -> tuple[str, str]:
    """Format the value and the bounds, with enough digits to show two of the interval's width."""
    if interval.low is None or interval.high is None:
        return _format_exact(interval.value), "none"
    if not 0 < interval.width < math.inf:
        bounds = map(_format_exact, (interval.low, interval.high))
        return _format_exact(interval.value), " to ".join(bounds)
    numbers = interval.value, interval.low, interval.high
    magnitude = max(abs(interval.low), abs(interval.high))
    digit_count = _get_exponent(magnitude) - _get_exponent(interval.width) + 2
    digit_count = min(max(digit_count, MIN_DIGIT_COUNT), MAX_DIGIT_COUNT)
    value, low, high = (_format_number(number, digit_count, magnitude) for number in numbers)
    return value, f"{low} to {high}"


def _format_exact(value: float | None) -> str:
    """Format a `value` whose precision no interval limits."""
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if 1e6 <= abs(value) < 10**MAX_DIGIT_COUNT else f"{value:,.6g}"


def _format_number(
    value: float | None, digit_count: int = MIN_DIGIT_COUNT, magnitude: float = 0
) -> str:
    """Format `value` with the decimals that give `magnitude`, or itself, `digit_count` digits."""
    if value is None:
        return "n/a"
    exponent = _get_exponent(magnitude or value)
    if not MIN_FIXED_EXPONENT <= exponent < MAX_DIGIT_COUNT:
        return f"{value:.{digit_count}g}"
    return f"{value:z,.{max(digit_count - 1 - exponent, 0)}f}"


def _get_exponent(value: float) -> int:
    return math.floor(math.log10(abs(value))) if value else 0
