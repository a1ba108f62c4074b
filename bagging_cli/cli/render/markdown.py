"""Render reports as GitHub Flavored Markdown, with the pass or fail status first."""

import re
from collections.abc import Sequence

from bagging_cli.checks.findings import CheckReport
from bagging_cli.cli.render.evaluation import build_gate_lines, build_summary, build_tables
from bagging_cli.cli.render.findings import build_finding_lines
from bagging_cli.errors import escape_unprintable, format_count
from bagging_cli.evaluation.report import Evaluation

MARKUP_PATTERN = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")
# GitHub creates autolinks, mentions and emoji even from escaped text. A zero-width space at these
# positions prevents them.
AUTOLINK_PATTERN = re.compile(r"(?i)(?<=[@#:])(?=[\w/+-])|(?<=www)(?=\.)|(?<=gh-)(?=\d)")


def render_report_markdown(report: Evaluation, source_name: str) -> str:
    """Render `report` as Markdown, listing failed gates first.

    `source_name` is the name of the evaluated table.
    """
    summary, tables = build_summary(report, source_name), build_tables(report)
    return render_sections("Scored", build_gate_lines(report), summary, tables)


def render_sections(
    activity: str,
    gate_lines: Sequence[tuple[str, str]],
    summary: Sequence[tuple[str, str]],
    tables: dict[str, list[list[str]]],
) -> str:
    """Render the verdict of `gate_lines`, or `activity` if there are none, and then the report."""
    failure_count = sum(label == "FAILED" for label, _ in gate_lines)
    gate_text = format_count(len(gate_lines), "gate")
    status = f"FAILED: {failure_count} of {gate_text}" if failure_count else f"Passed: {gate_text}"
    sections = [
        f"### {status if gate_lines else f'{activity}, with no gates'}",
        _render_list([*sorted(gate_lines, key=lambda line: line[0]), *summary]),
        *(f"#### {title}\n\n{_render_table(rows)}" for title, rows in tables.items()),
    ]
    return "\n\n".join(sections)


def render_findings_markdown(report: CheckReport) -> str:
    """Render the findings of `report` as Markdown, listing the types in `report.failing` first."""
    count_text = format_count(len(report.findings), "finding") if report.findings else "no findings"
    failing_text = ", ".join(report.failing)
    status = f"FAILED: {failing_text}" if report.failing else f"Passed, with {count_text}"
    lines = sorted(build_finding_lines(report), key=lambda line: line[0] not in report.failing)
    return "\n\n".join(filter(None, [f"### {status}", _render_list(lines)]))


def _escape_markdown(text: str) -> str:
    """Escape `text` so that GitHub renders it literally, without markup or autolinks."""
    return AUTOLINK_PATTERN.sub("&#8203;", MARKUP_PATTERN.sub(r"\\\g<0>", escape_unprintable(text)))


def _render_list(lines: Sequence[tuple[str, str]]) -> str:
    return "\n".join(f"- **{label}** {_escape_markdown(text)}" for label, text in lines)


def _render_table(rows: Sequence[Sequence[str]]) -> str:
    """Render `rows` as a Markdown table with `rows[0]` as the header.

    The first column is left-aligned, and all other columns are right-aligned.
    """
    header, *body_rows = ([_escape_markdown(cell) for cell in row] for row in rows)
    delimiter_row = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, delimiter_row, *body_rows))
