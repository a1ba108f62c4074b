"""The `bootstrap` command."""

import click

from bagging_cli.cli import options
from bagging_cli.cli.reports import ReportOutput
from bagging_cli.cli.sections import SectionedCommand
from bagging_cli.options import ReadOptions
from bagging_cli.options.bootstrap import BootstrapOptions
from bagging_cli.options.usage import validate_exclusive_options
lazy from bagging_cli.cli.console import open_console
lazy from bagging_cli.cli.render.bootstrap import render_bootstrap_markdown, render_bootstrap_text
lazy from bagging_cli.cli.render.html import render_bootstrap_page
lazy from bagging_cli.io.formats import Input
lazy from bagging_cli.workflows.bootstrap import bootstrap_table


@click.command(
    "bootstrap", SectionedCommand, short_help="Estimate any statistic, with a confidence interval."
)
@options.input_paths
@options.add_option_group("bootstrap_options", BootstrapOptions)
@options.add_path_option("--html", help="Also write the report as an HTML page, with histograms.")
@options.json
@options.markdown
@options.add_option_group("read_options", ReadOptions)
@options.jobs
@options.quiet
def run_bootstrap(
    input_paths: tuple[str, ...],
    bootstrap_options: BootstrapOptions,
    html: str | None,
    json: bool,
    markdown: bool,
    read_options: ReadOptions,
    job_count: int | None,
    quiet: bool,
) -> None:
    """\b
    Example: bagging bootstrap orders.csv --stat 'median(total)' --stat 'sum(revenue)/sum(visits)'
             bagging bootstrap test.csv --stat 'mean(converted)' --by variant --baseline control
             bagging bootstrap latency.csv --stat 'p95=quantile(ms, 0.95)' --require 'p95.high<250'

    A statistic combines mean, sum, count, std, var, median, quantile, trimmed_mean and corr, with
    arithmetic and comparisons inside and between them. Repeated entities and serial correlation are
    detected, and resampled as groups or blocks. If a gate fails, the exit code is 3.
    """
    validate_exclusive_options(options.get_explicit_names(), "json", ["markdown"])
    output = ReportOutput(html, json, markdown, quiet)
    with open_console(quiet, job_count), output.open_page(input_paths) as html_file:
        result = bootstrap_table(Input(input_paths, read_options), bootstrap_options)
        if html_file:
            html_file.write(render_bootstrap_page(result))
    renderers = render_bootstrap_text, render_bootstrap_markdown
    output.print_report(result.report, result.source_name, *renderers)
