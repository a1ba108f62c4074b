"""Render a `CheckReport` as text or JSON, with option names written as command-line flags."""

from dataclasses import replace

from bagging_cli.checks.findings import FINDING_KINDS, CheckReport
from bagging_cli.cli.flags import render_flags
from bagging_cli.cli.render.text import format_lines, to_json

MAX_MESSAGE_COUNT = 10  # Bounds the lines per finding type, so that no type hides the others.


def render_findings_json(report: CheckReport) -> str:
    """Render every finding of `report` as JSON."""
    findings = [replace(issue, message=render_flags(issue.message)) for issue in report.findings]
    return to_json(replace(report, findings=findings).describe())


def build_finding_lines(report: CheckReport) -> list[tuple[str, str]]:
    """Return (finding type, message) pairs for the findings of `report`.

    At most MAX_MESSAGE_COUNT distinct messages are listed per type, followed by the number of
    omitted messages.
    """
    lines = []
    for finding_type in FINDING_KINDS:
        findings = (finding for finding in report.findings if finding.kind == finding_type)
        messages = list(dict.fromkeys(finding.message for finding in findings))
        lines += [(finding_type, render_flags(message)) for message in messages[:MAX_MESSAGE_COUNT]]
        if (omitted_count := len(messages) - MAX_MESSAGE_COUNT) > 0:
            lines.append((finding_type, f"and {omitted_count:,} more, which --json lists."))
    return lines


def render_findings_text(report: CheckReport) -> str:
    """Render the findings of `report` as terminal text, followed by the pass or fail status."""
    status_line = "Passed", "with the findings above" if report.findings else "with no findings"
    if report.failing:
        status_line = "FAILED", ", ".join(report.failing)
    return format_lines([*build_finding_lines(report), status_line], width=11)
