"""The `train` command."""

import os
from contextlib import ExitStack

import click

from bagging_cli import options as groups
from bagging_cli.cli import options
from bagging_cli.cli.sections import SectionedCommand
from bagging_cli.options.run import RunOptions
lazy from bagging_cli.bundle.model import save_model
lazy from bagging_cli.cli.console import open_console
lazy from bagging_cli.cli.render.model import render_training_summary
lazy from bagging_cli.cli.render.text import to_json
lazy from bagging_cli.io.atomic import STDOUT_PATHS
lazy from bagging_cli.io.formats import Input, open_bundle_output, open_destination
lazy from bagging_cli.workflows.oob_output import OobOutput
lazy from bagging_cli.workflows.train import train_model


@click.command("train", SectionedCommand, short_help="Fit an ensemble, and save it as a bundle.")
@options.input_paths
@options.add_path_option(
    "-o",
    "--output",
    metavar="MODEL",
    required=True,
    help="The bundle to write; - is standard output.",
)
@options.add_option_group(
    "columns", groups.ColumnOptions, target="The column to predict.  [required]"
)
@options.add_option_group("sampling", groups.SamplingOptions)
@options.add_option_group("learner_options", groups.LearnerOptions)
@options.add_option_group("scoring", groups.ScoringOptions, interval=None)
@options.add_path_option("--oob-output", help="Write DATA with each row's out-of-bag prediction.")
@click.option("--proba", is_flag=True, help="With --oob-output, add each class's probability.")
@options.json
@options.add_option_group("read_options", groups.ReadOptions)
@options.jobs
@options.add_option_group("run_options", RunOptions)
@options.quiet
def run_train(
    input_paths: tuple[str, ...],
    output: str,
    columns: groups.ColumnOptions,
    sampling: groups.SamplingOptions,
    learner_options: groups.LearnerOptions,
    scoring: groups.ScoringOptions,
    oob_output: str | None,
    proba: bool,
    json: bool,
    read_options: groups.ReadOptions,
    job_count: int | None,
    run_options: RunOptions,
    quiet: bool,
) -> None:
    """\b
    Example: bagging train penguins.csv -t species -o penguins.joblib

    Fit one member to each bag, and save the ensemble as a bundle. The summary reports the inferred
    column types and the out-of-bag score.
    """
    if not columns.target:
        raise click.UsageError("Name the column to predict with -t / --target.")
    if proba and oob_output is None:
        raise click.UsageError("--proba needs --oob-output.")
    if oob_output is not None and _resolve_path(output) == _resolve_path(oob_output):
        raise click.UsageError(f"-o and --oob-output name the same file, {output!r}.")
    explicit_names, oob_request = options.get_explicit_names(), None
    fit_options = groups.FitOptions(columns, sampling, learner_options, explicit_names)
    with open_console(quiet, job_count), ExitStack() as stack:
        bundle_file = stack.enter_context(open_bundle_output(output, input_paths))
        if oob_output is not None:
            destination = stack.enter_context(open_destination(oob_output, input_paths))
            oob_request = OobOutput(destination, proba)
        table_input = Input(input_paths, read_options, run_options=run_options)
        input_name, model = train_model(table_input, fit_options, scoring, oob_request)
        byte_count = save_model(model, bundle_file)
    if output not in STDOUT_PATHS and os.path.isfile(output):
        byte_count = os.path.getsize(output)  # the file may be compressed
    manifest, is_auto = model.manifest, sampling.bags == "auto"
    if json:
        summary_text = to_json(manifest.to_summary())
    else:
        summary_text = render_training_summary(manifest, input_name, output, byte_count, is_auto)
    if json or not quiet:
        click.echo(summary_text, err=bool({output, oob_output} & STDOUT_PATHS))


def _resolve_path(path: str) -> str:
    return "-" if path in STDOUT_PATHS else os.path.realpath(path)
