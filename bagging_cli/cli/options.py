"""Build click options from the shared option groups, and declare the CLI-only options."""

import functools
from collections.abc import Callable
from dataclasses import fields
from typing import Any, Literal, get_args, get_origin

import click

from bagging_cli.cli.flags import format_flag, render_flags
from bagging_cli.cli.parsers import PARSERS, make_range_parser
from bagging_cli.options.base import get_options

GATE_FAILED_EXIT_CODE = 3
SHORT_FLAGS = frozendict(delimiter="-d", target="-t", bags="-k")
PATH_TYPE = click.Path(readable=False)  # checks nothing, but enables shell completion

type Command = Callable[..., None]
type Decorator = Callable[[Command], Command]


def add_option_group(parameter: str, group_class: Any, **help_overrides: str | None) -> Decorator:
    """Return a decorator that adds a flag for each option of `group_class` to a command.

    The command receives a `group_class` instance as the keyword argument named by `parameter`.
    `help_overrides` maps option names to replacement help texts; a value of None omits the option.
    """
    help_texts = {name: option.help for name, option in get_options(group_class).items()}

    def decorate_command(command: Command) -> Command:
        @functools.wraps(command)
        def invoke_command(**arguments: Any) -> None:
            option_values = {name: arguments.pop(name, None) for name in help_texts}
            explicit_names = get_explicit_names() & option_values.keys()
            option_group = group_class(**{name: option_values[name] for name in explicit_names})
            command(**arguments, **{parameter: option_group})

        for field in reversed(fields(group_class)):
            if help_text := (help_texts | help_overrides).get(field.name):
                metavar = get_options(group_class)[field.name].metavar
                _build_option(field, metavar, render_flags(help_text))(invoke_command)
        return invoke_command

    return decorate_command


def _build_option(field: Any, metavar: str, help_text: str) -> Decorator:
    """Return the click option for the dataclass `field`."""
    name, annotation = field.name, get_args(field.type)[0]
    settings: dict[str, Any] = {"flag_value": not field.default, "default": field.default}
    if metavar:
        value_type = PARSERS.get(name) or PARSERS.get(metavar)
        settings = {"type": value_type, "metavar": metavar, "multiple": field.default == ()}
    if name == "params":
        settings.update(multiple=True, callback=lambda *args: dict(sorted(dict(args[2]).items())))
    for choice_type in (annotation, *get_args(annotation)):
        if get_origin(choice_type) is Literal and not settings["type"]:
            settings["shell_complete"] = click.Choice(get_args(choice_type)).shell_complete
    flags = filter(None, [SHORT_FLAGS.get(name), format_flag(name, field.default is not True)])
    return click.option(*flags, name, help=help_text, **settings)


def add_path_option(*flags: str, metavar: str = "FILE", **settings: Any) -> Decorator:
    return click.option(*flags, type=PATH_TYPE, metavar=metavar, **settings)


def get_explicit_names() -> frozenset[str]:
    """Return the parameter names of the options specified on the current command line."""
    context = click.get_current_context()
    get_source, command_line = context.get_parameter_source, click.core.ParameterSource.COMMANDLINE
    return frozenset(name for name in context.params if get_source(name) == command_line)


input_paths = click.argument(
    "input_paths",
    metavar="[DATA]...",
    nargs=-1,
    type=PATH_TYPE,
    callback=lambda _context, _argument, paths: paths or ("-",),
)
trust = click.option(
    "--trust",
    multiple=True,
    metavar="TYPE",
    help="Allow this Python type in the bundle; repeatable.",
)
json = click.option("--json", is_flag=True, help="Print the result as JSON.")
markdown = click.option("--markdown", is_flag=True, help="Print the result as Markdown.")
quiet = click.option(
    "-q", "--quiet", is_flag=True, help="Omit summaries, and reports in which all gates pass."
)
jobs = click.option(
    "-j",
    "--jobs",
    "job_count",
    type=make_range_parser(1, 1024),
    metavar="N",
    help="The number of threads. [default: all cores]",
)
