"""Click command classes that group the options in a help text into titled sections.

A section that several commands share is described in one help text. The others list its flags.
"""

import textwrap
from collections.abc import Sequence
from typing import Any

import click

from bagging_cli import options
from bagging_cli.options.base import get_options

MAIN_SECTION = "Options"
GROUP_SECTIONS = frozendict(
    Columns=options.ColumnOptions,
    Sampling=options.SamplingOptions,
    Members=options.LearnerOptions,
    Decisions=options.ScoringOptions,
    Reading=options.ReadOptions,
)
SECTION_BY_OPTION = (
    {name: title for title, group in GROUP_SECTIONS.items() for name in get_options(group)}
    | {"target": MAIN_SECTION}
    | dict.fromkeys(["job_count", "scheduler", "memory", "quiet"], "Running")
)
PROGRAM_SECTIONS = ("Reading", "Running")  # described in the help of the program


class SectionedCommand(click.Command):
    """A command whose help refers to that of `train` for the sections in `train_sections`."""

    def __init__(self, *arguments: Any, train_sections: Sequence[str] = (), **settings: Any):
        super().__init__(*arguments, **settings)
        self._help_commands = dict.fromkeys(train_sections, "bagging train")
        self._help_commands |= dict.fromkeys(PROGRAM_SECTIONS, "bagging")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = group_options(self, ctx)
        for title, section in sections.items():
            if title not in self._help_commands:
                _describe_options(title, section, ctx, formatter)
        for title, help_command in self._help_commands.items():
            _list_flags(f"{title} (see {help_command} --help)", sections[title], formatter)


class SectionedGroup(click.Group):
    """Lists its commands in the order given, and then describes the PROGRAM_SECTIONS."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = group_options(self.commands["train"], ctx)
        for title in PROGRAM_SECTIONS:
            _describe_options(f"{title} (these follow COMMAND)", sections[title], ctx, formatter)


def group_options(command: click.Command, context: click.Context) -> dict[str, list[click.Option]]:
    """Return the options of `command` by the title of their section."""
    sections: dict[str, list[click.Option]] = {x: [] for x in (MAIN_SECTION, *GROUP_SECTIONS)}
    for option in command.get_params(context):
        if isinstance(option, click.Option):
            title = SECTION_BY_OPTION.get(option.name or "", MAIN_SECTION)
            sections.setdefault(title, []).append(option)
    return {title: section for title, section in sections.items() if section}


def _describe_options(
    title: str, section: list[click.Option], context: click.Context, formatter: click.HelpFormatter
) -> None:
    with formatter.section(title):
        formatter.write_dl(list(filter(None, (x.get_help_record(context) for x in section))))


def _list_flags(title: str, section: list[click.Option], formatter: click.HelpFormatter) -> None:
    flags = ", ".join("/".join(option.opts) for option in section)
    with formatter.section(title):
        indent = " " * formatter.current_indent
        for line in textwrap.wrap(flags, formatter.width - len(indent), break_on_hyphens=False):
            formatter.write(f"{indent}{line}\n")
