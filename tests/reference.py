"""Print docs/reference.md, which is generated from the `--help` output of each command."""

import click

from bagging_cli.cli.main import run_bagging


def render_reference():
    root_context = click.Context(
        run_bagging, info_name="bagging", terminal_width=100, **run_bagging.context_settings
    )
    command_contexts = [
        click.Context(command, root_context, name) for name, command in run_bagging.commands.items()
    ]
    sections = [
        f"## {context.command_path}\n\n```text\n{context.get_help()}\n```\n"
        for context in [root_context, *command_contexts]
    ]
    return "\n".join(["# Options\n\n`make reference` writes this page from `--help`.\n", *sections])


if __name__ == "__main__":
    print(render_reference(), end="")
