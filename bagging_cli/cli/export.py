"""The `export` command."""

import click

from bagging_cli.cli import options
lazy from bagging_cli.bundle.model import load_model
lazy from bagging_cli.cli.render.text import format_table
lazy from bagging_cli.export.limits import validate_manifest
lazy from bagging_cli.io.atomic import STDOUT_PATHS
lazy from bagging_cli.workflows.export import ExportRequest, export_model


@click.command("export", short_help="Write a bundle as an ONNX model or a SQL query.")
@click.argument("bundle_path", type=options.PATH_TYPE, metavar="MODEL")
@options.add_path_option(
    "-o", "--output", required=True, help="An .onnx or .sql file; - is SQL on standard output."
)
@click.option(
    "--dialect",
    type=click.Choice(["duckdb", "postgres", "sqlite"]),
    metavar="NAME",
    help="The SQL engine: duckdb, postgres or sqlite. [default: duckdb]",
)
@click.option("--table", metavar="NAME", help="The table or view to read. [default: data]")
@click.option("-q", "--quiet", is_flag=True, help="Omit the summary.")
def run_export(
    bundle_path: str, output: str, dialect: str | None, table: str | None, quiet: bool
) -> None:
    """\b
    Example: bagging export penguins.joblib -o penguins.onnx
             bagging export penguins.joblib -o penguins.sql --dialect postgres --table penguins

    Write MODEL so that it runs without this program, from typed columns to the prediction and the
    probabilities. The summary lists the type and unit of each column.
    """
    request = ExportRequest(output, dialect, table)
    model = load_model(bundle_path, validate_manifest=validate_manifest)
    columns = export_model(model, request, [bundle_path])
    if not quiet:
        rows = [("", "column", "type", "values"), *columns]
        click.echo(format_table(rows, text_column_count=4), err=output in STDOUT_PATHS)
