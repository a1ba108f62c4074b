"""The `predict` command."""

from dataclasses import replace
from typing import Literal

import click

from bagging_cli.cli import options
from bagging_cli.cli.parsers import make_range_parser, parse_fraction, parse_integer
from bagging_cli.cli.sections import SectionedCommand
from bagging_cli.options import FIXED_THRESHOLD_HELP, ReadOptions, ScoringOptions
from bagging_cli.options.run import RunOptions
from bagging_cli.options.usage import validate_exclusive_options
lazy from bagging_cli.bundle.model import load_model
lazy from bagging_cli.cli.console import open_console
lazy from bagging_cli.io.atomic import is_stream
lazy from bagging_cli.io.formats import Input, open_destination
lazy from bagging_cli.io.part_directory import replace_parts
lazy from bagging_cli.workflows.predict import PredictRequest, write_predictions


def parse_fraction_list(text: str) -> tuple[float | str, ...]:
    return tuple(map(parse_fraction, text.split(",")))


@click.command("predict", SectionedCommand, short_help="Add a bundle's prediction to each row.")
@options.input_paths
@options.add_path_option(
    "-m", "--model", metavar="MODEL", required=True, help="The bundle from train, or -."
)
@options.add_path_option(
    "-o", "--output", default="-", help="The file to write. [default: -, standard output]"
)
@options.add_path_option(
    "--out-dir", metavar="DIR", help="Write a file for each partition of DATA instead."
)
@click.option("--keep", multiple=True, metavar="COLS", help="Copy only these input columns.")
@click.option("--no-input", is_flag=True, help="Copy no input columns.")
@click.option("--as", "prediction_name", metavar="NAME", help="The prediction column's name.")
@click.option("--proba", is_flag=True, help="Add each class's calibrated probability.")
@click.option("--votes", is_flag=True, help="Add each class's fraction of the votes.")
@click.option("--members", is_flag=True, help="Add each member's prediction.")
@click.option(
    "--quantiles",
    type=parse_fraction_list,
    multiple=True,
    metavar="P,...",
    help="Add these quantiles of a numeric target, such as 0.1,0.5,0.9.",
)
@click.option(
    "--explain",
    type=parse_integer,
    metavar="N",
    help="Add each row's N largest SHAP values, or all. A row that is predicted positive gets "
    "only those that raise its probability.",
)
@click.option(
    "--top",
    type=make_range_parser(1),
    metavar="N",
    help="Write only the N rows with the highest prediction or positive probability, in order.",
)
@options.add_option_group("scoring", ScoringOptions, threshold=FIXED_THRESHOLD_HELP)
@options.trust
@options.add_option_group("read_options", ReadOptions)
@options.jobs
@options.add_option_group("run_options", RunOptions, memory=None)
@options.quiet
def run_predict(
    input_paths: tuple[str, ...],
    model: str,
    output: str,
    out_dir: str | None,
    keep: tuple[str, ...],
    no_input: bool,
    prediction_name: str | None,
    proba: bool,
    votes: bool,
    members: bool,
    quantiles: tuple[tuple[float, ...], ...],
    explain: int | Literal["all"] | None,
    top: int | None,
    scoring: ScoringOptions,
    trust: tuple[str, ...],
    read_options: ReadOptions,
    job_count: int | None,
    run_options: RunOptions,
    quiet: bool,
) -> None:
    """\b
    Example: bagging predict new.csv -m penguins.joblib --proba -o predictions.csv

    Copy each row of DATA, and append the members' majority vote or mean. Columns are matched by
    name, and the target column is optional.
    """
    validate_exclusive_options(options.get_explicit_names(), "keep", ["no_input"])
    validate_exclusive_options(options.get_explicit_names(), "out_dir", ["output", "top"])
    copied_columns = keep if keep or no_input else None
    request = PredictRequest(copied_columns, proba, members, scoring, explain, top, votes)
    request = replace(request, prediction_name=prediction_name, quantiles=sum(quantiles, ()))
    if model == "-" and "-" in input_paths:
        raise click.UsageError("With -m -, standard input is the bundle, so name a file as DATA.")
    is_streaming = is_stream(output) and not (top or out_dir or run_options.scheduler)
    read_options, read_paths = (
        replace(read_options, is_streaming=is_streaming),
        [*input_paths, model],
    )
    table_input = Input(input_paths, read_options, run_options=run_options)
    with (
        open_console(quiet, job_count, out_dir or output),
        replace_parts(out_dir, read_paths)
        if out_dir
        else open_destination(output, read_paths) as destination,
    ):
        write_predictions(table_input, load_model(model, trust), request, destination)
