"""Render the option references in the library's messages as command-line flags."""

import ast
import re
import shlex
from contextlib import suppress

from bagging_cli import options
from bagging_cli.options.base import get_options
from bagging_cli.options.bootstrap import BootstrapOptions
from bagging_cli.options.check import NewDataOptions
from bagging_cli.options.references import replace_references
from bagging_cli.options.run import RunOptions
from bagging_cli.options.usage import FIT_OPTION_GROUPS

OPTION_GROUPS = (
    *FIT_OPTION_GROUPS,
    options.ReadOptions,
    options.ScoringOptions,
    options.EvaluationOptions,
    BootstrapOptions,
    NewDataOptions,
    RunOptions,
)
# Any other word in backticks is from a path, or from the message of another library.
OPTION_NAMES = frozenset(
    "against as dialect explain fail_on html jobs json keep markdown members model no_input oob "
    "oob_output out_dir output proba quantiles quiet table top trust votes".split()
).union(*map(get_options, OPTION_GROUPS))


def render_flags(message: str) -> str:
    """Replace each reference such as `size=0.5` in `message` with its flag, --size 0.5."""
    return replace_references(message, _render_reference)


def format_flag(name: str, value: object = True) -> str:
    """Return the command-line flag that sets the option `name` to `value`.

    If `value` is a list or a dict, the flag is repeated for each item.
    """
    flag = "param" if name == "params" else name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    flag_values = value if isinstance(value, list) else [value]
    return " ".join(f"--{flag} {shlex.quote(str(argument))}" for argument in flag_values)


def _render_reference(match: re.Match[str]) -> str:
    if match["name"] in OPTION_NAMES:
        with suppress(ValueError, SyntaxError):
            return format_flag(match["name"], ast.literal_eval(match["value"] or "True"))
    return match[0]
