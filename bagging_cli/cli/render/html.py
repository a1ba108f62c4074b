"""Render an `Evaluation` or a `BootstrapReport` as a self-contained HTML page."""

from importlib.resources import files
from importlib.util import find_spec
from itertools import islice

lazy import jinja2

from bagging_cli.cli.render.evaluation import build_summary, build_tables, describe_gate
from bagging_cli.errors import BaggingError, escape_unprintable
from bagging_cli.evaluation.dependence import compute_partial_dependence
from bagging_cli.workflows.evaluate import EvaluationResult
lazy from bagging_cli.cli.render import bootstrap
lazy from bagging_cli.cli.render.charts import draw_charts, draw_histograms
lazy from bagging_cli.workflows.bootstrap import BootstrapResult

MAX_HISTOGRAM_COUNT = 24  # bounds the size of a page


def require_report_extra() -> None:
    """Raise BaggingError unless the optional dependencies Jinja2 and matplotlib are installed."""
    if not (find_spec("jinja2") and find_spec("matplotlib")):
        raise BaggingError("--html needs the report extra: pip install Jinja2 matplotlib")


def render_report_page(eval_result: EvaluationResult) -> bytes:
    """Render `eval_result` as UTF-8 HTML, with charts if it includes per-row predictions."""
    source_name, report, scored_rows, schema = eval_result
    svg_by_title, importances = {}, report.importance or []
    if scored_rows:
        column_names = [importance.column for importance in importances if importance.value > 0]
        dependences = compute_partial_dependence(scored_rows, schema, column_names)
        svg_by_title = draw_charts(scored_rows, dependences)
    bar_lengths = [max(importance.value, 0) for importance in importances]
    return _render_page(
        heading=f"Evaluation: {report.target}",
        summary=build_summary(report, source_name),
        gates=[(gate.passed, describe_gate(gate)) for gate in report.gates],
        tables=build_tables(report),
        bar_widths=[round(100 * length / (max(bar_lengths) or 1)) for length in bar_lengths],
        charts=svg_by_title,
    )


def render_bootstrap_page(result: BootstrapResult) -> bytes:
    """Render `result` as UTF-8 HTML, with a histogram for each of the first intervals."""
    source_name, report, results = result
    histograms = {}
    for (name, label, contrast), (interval, distribution) in results.items():
        if interval.standard_error and interval.width:
            title = bootstrap.describe_subject(name, label, contrast)
            histograms[title] = interval, distribution.replicates
    return _render_page(
        heading=f"Bootstrap: {source_name}",
        summary=bootstrap.build_summary(report, source_name) + bootstrap.build_notes(report),
        gates=[(label == "Passed", text) for label, text in bootstrap.build_gate_lines(report)],
        tables=bootstrap.build_tables(report),
        has_wide_tables=True,
        charts=draw_histograms(dict(islice(histograms.items(), MAX_HISTOGRAM_COUNT))),
    )


def _render_page(**variables: object) -> bytes:
    template = jinja2.Template(
        files(__package__).joinpath("page.html").read_text("utf-8"),
        autoescape=True,
        finalize=lambda value: escape_unprintable(value) if type(value) is str else value,
    )
    return template.render(variables).encode()
