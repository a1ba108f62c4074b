"""Describe the comparison of a new model with an old one."""

from bagging_cli.cli.render.number_format import format_number
from bagging_cli.errors import format_count
from bagging_cli.evaluation.comparison import Comparison, ComparisonSummary


def build_comparison_lines(summary: ComparisonSummary) -> list[tuple[str, str]]:
    """Return (label, text) lines for the evidence of `summary`: the test rows and the bundles."""
    new, old = summary.training.new, summary.training.old
    training_text = f"trained on {format_count(new.row_count, 'row')}, and the old model on "
    training_text += f"{old.row_count:,}"
    if summary.training.has_comparable_scores:
        training_text += f"; held-out error {format_number(new.relative_error)} of the baseline's, "
        training_text += f"and the old model's {format_number(old.relative_error)}"
    return [
        ("Against", text) for text in (*map(_describe_scores, summary.comparisons), training_text)
    ]


def _describe_scores(comparison: Comparison) -> str:
    """Describe both models' scores in `comparison`, and the interval of their difference."""
    description = f"{comparison.measure} {format_number(comparison.new)}, and the old model's "
    description += f"{format_number(comparison.old)}, on {format_count(comparison.rows, 'row')}"
    interval_text = f"{format_number(comparison.low)} to {format_number(comparison.high)}"
    return f"{description}; the difference is {interval_text} at 95%"


def describe_verdict(comparison: Comparison) -> str:
    """Describe the outcome of `comparison`, with both scores and the estimated change in error."""
    name, new, old = comparison.measure, comparison.new, comparison.old
    if new is None or old is None:
        return f"{name} is {format_number(new)}, and the old model's is {format_number(old)}"
    relation = "above" if new > old else "below" if new < old else "equal to"
    if new != old and old > 0:
        relation = f"{_format_percent(abs(new / old - 1))} {relation}"
    description = f"{name} is {format_number(new)}, {relation} the old model's {format_number(old)}"
    description += f" (tolerance {100 * comparison.tolerance:g}%)"
    low, high = comparison.change_low, comparison.change_high
    if low is None or high is None:
        return description
    do_scores_differ = (comparison.low or 0) > 0 or (comparison.high or 0) < 0
    if comparison.worse and (do_scores_differ or low <= comparison.tolerance):
        return description  # the test rows show it alone
    change_text = f"{low:+,.0%} to {high:+,.0%}"
    if comparison.verdict == "inconclusive":
        return f"inconclusive: {description}; the error may have changed by {change_text}"
    evidence_text = "with the bundles' own scores and sizes"
    return f"{description}; {evidence_text}, the error changed by {change_text}"


def _format_percent(fraction: float) -> str:
    return f"{fraction:,.0%}" if fraction >= 0.1 else f"{100 * fraction:.2g}%"
