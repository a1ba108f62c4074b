"""The `check` command."""

import click

from bagging_cli.cli import options
from bagging_cli.cli.parsers import parse_finding_kinds
from bagging_cli.cli.sections import SectionedCommand
from bagging_cli.options import ColumnOptions, ReadOptions
from bagging_cli.options.check import NewDataOptions
from bagging_cli.options.run import RunOptions
from bagging_cli.options.usage import validate_check_usage, validate_exclusive_options
lazy from bagging_cli.bundle.model import load_manifest
lazy from bagging_cli.checks.findings import resolve_failing_kinds
lazy from bagging_cli.cli.console import open_console
lazy from bagging_cli.cli.render.findings import render_findings_json, render_findings_text
lazy from bagging_cli.cli.render.markdown import render_findings_markdown
lazy from bagging_cli.io.formats import Input
lazy from bagging_cli.workflows.check import check_new_table, check_training_table


@click.command(
    "check",
    SectionedCommand,
    train_sections=["Columns"],
    short_help="Find faults in a training table, or in new data.",
)
@options.input_paths
@options.add_path_option(
    "-m", "--model", metavar="MODEL", help="Compare DATA with this bundle's training data."
)
@options.add_option_group(
    "columns", ColumnOptions, target="Check DATA for training on this target."
)
@click.option(
    "--fail-on",
    type=parse_finding_kinds,
    multiple=True,
    metavar="KINDS",
    help="The kinds of finding that exit with 3, or none. [default: with -t, leak and outlier; "
    "with -m, all but unseen and range]",
)
@options.add_option_group("limits", NewDataOptions)
@options.json
@options.markdown
@options.add_option_group("read_options", ReadOptions)
@options.jobs
@options.add_option_group("run_options", RunOptions, memory=None)
@options.quiet
def run_check(
    input_paths: tuple[str, ...],
    model: str | None,
    columns: ColumnOptions,
    fail_on: tuple[set[str], ...],
    limits: NewDataOptions,
    json: bool,
    markdown: bool,
    read_options: ReadOptions,
    job_count: int | None,
    run_options: RunOptions,
    quiet: bool,
) -> None:
    """\b
    Example: bagging check penguins.csv -t species
             bagging check new.csv -m penguins.joblib

    With -t, check a training table for these kinds of finding: leak, outlier, group, time,
    duplicate, label, id and constant. With -m, check new data for schema, unseen, missing, range,
    drift, relation, duplicate, size and stale; --drop leaves a column out of that check.
    """
    validate_check_usage(options.get_explicit_names())
    validate_exclusive_options(options.get_explicit_names(), "json", ["markdown"])
    requested_kinds = set[str]().union(*fail_on) if fail_on else None
    gate_kinds = resolve_failing_kinds(requested_kinds, model is not None)
    with open_console(quiet, job_count):
        table_input = Input(input_paths, read_options, run_options=run_options)
        if model is None:
            report = check_training_table(table_input, columns, gate_kinds)
        else:
            manifest = load_manifest(model)
            report = check_new_table(table_input, manifest, columns.drop, gate_kinds, limits)
    if json or markdown:
        click.echo(render_findings_json(report) if json else render_findings_markdown(report))
    elif report.failing or (model and report.findings) or not quiet:  # -m finds only what is new
        click.echo(render_findings_text(report))
    if report.failing:
        raise click.exceptions.Exit(options.GATE_FAILED_EXIT_CODE)
