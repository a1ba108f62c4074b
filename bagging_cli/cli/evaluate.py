"""The `evaluate` command."""

from dataclasses import replace

import click

from bagging_cli import options as groups
from bagging_cli.cli import options
from bagging_cli.cli.reports import ReportOutput
from bagging_cli.cli.sections import SectionedCommand
from bagging_cli.options.run import RunOptions
from bagging_cli.options.usage import validate_evaluate_usage, validate_exclusive_options
lazy from bagging_cli.bundle.model import load_model
lazy from bagging_cli.cli.console import open_console
lazy from bagging_cli.cli.render.evaluation import render_report_text
lazy from bagging_cli.cli.render.html import render_report_page
lazy from bagging_cli.cli.render.markdown import render_report_markdown
lazy from bagging_cli.io.formats import Input
lazy from bagging_cli.workflows.evaluate import Evaluator


@click.command(
    "evaluate",
    SectionedCommand,
    train_sections=["Columns", "Sampling", "Members"],
    short_help="Score a bundle on labeled rows, or cross-validate.",
)
@options.input_paths
@options.add_path_option("-m", "--model", metavar="MODEL", help="Score this bundle on DATA.")
@options.add_path_option(
    "--against", metavar="MODEL", help="A gate: fail if -m is worse than this older bundle."
)
@options.add_option_group("evaluation", groups.EvaluationOptions)
@options.trust
@options.add_path_option("--html", help="Also write the report as an HTML page, with charts.")
@options.json
@options.markdown
@options.add_option_group("scoring", groups.ScoringOptions)
@options.add_option_group(
    "columns", groups.ColumnOptions, target="Cross-validate a model of this column."
)
@options.add_option_group("sampling", groups.SamplingOptions)
@options.add_option_group("learner_options", groups.LearnerOptions)
@options.add_option_group("read_options", groups.ReadOptions)
@options.jobs
@options.add_option_group("run_options", RunOptions)
@options.quiet
def run_evaluate(
    input_paths: tuple[str, ...],
    model: str | None,
    against: str | None,
    evaluation: groups.EvaluationOptions,
    trust: tuple[str, ...],
    run_options: RunOptions,
    html: str | None,
    json: bool,
    markdown: bool,
    scoring: groups.ScoringOptions,
    columns: groups.ColumnOptions,
    sampling: groups.SamplingOptions,
    learner_options: groups.LearnerOptions,
    read_options: groups.ReadOptions,
    job_count: int | None,
    quiet: bool,
) -> None:
    """\b
    Example: bagging evaluate test.csv -m penguins.joblib --require 'accuracy>=0.9'
             bagging evaluate penguins.csv -t species

    With -m, score a bundle on DATA; rows that it was trained on get only out-of-bag votes. With
    -t, cross-validate the options of train. If a gate fails, the exit code is 3. --weight COL
    weights every score, with -m too.
    """
    validate_evaluate_usage(explicit_names := options.get_explicit_names())
    validate_exclusive_options(explicit_names, "json", ["markdown"])
    evaluation = replace(evaluation, importance=evaluation.importance or bool(html))
    fit_options = groups.FitOptions(columns, sampling, learner_options, explicit_names)
    table_input = Input(input_paths, read_options, run_options=run_options)
    evaluator = Evaluator(table_input, scoring, evaluation)
    output = ReportOutput(html, json, markdown, quiet)
    read_paths = [*input_paths, *filter(None, [model, against])]
    with open_console(quiet, job_count), output.open_page(read_paths) as html_file:
        if model is None:
            eval_result = evaluator.evaluate_procedure(fit_options)
        else:
            new_model = load_model(model, trust)
            old_model = None if against is None else load_model(against, trust)
            eval_result = evaluator.evaluate_model(new_model, old_model, sampling.weight)
        if html_file:
            html_file.write(render_report_page(eval_result))
    renderers = render_report_text, render_report_markdown
    output.print_report(eval_result.report, eval_result.source_name, *renderers)
