"""The `inspect` command."""

import click

from bagging_cli.cli import options
lazy from bagging_cli.bundle.model import load_manifest
lazy from bagging_cli.cli.render.model import render_bundle_summary
lazy from bagging_cli.cli.render.text import to_json


@click.command("inspect", short_help="Show a bundle's columns, options and score.")
@click.argument("bundle_path", type=options.PATH_TYPE, metavar="MODEL")
@options.json
def run_inspect(bundle_path: str, json: bool) -> None:
    """\b
    Example: bagging inspect penguins.joblib

    Print the schema, training options and score of MODEL. No code in the bundle is executed.
    """
    manifest = load_manifest(bundle_path)
    click.echo(to_json(manifest.to_summary()) if json else render_bundle_summary(manifest))
