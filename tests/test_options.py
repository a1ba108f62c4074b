"""Test that the command line and the Python API validate and document the shared options."""

import re

import pytest
from helpers import PENGUINS, run_cli

import bagging_cli
from bagging_cli import options
from bagging_cli.cli.flags import format_flag, render_flags
from bagging_cli.errors import OptionValueError, format_value
from bagging_cli.options.base import OptionGroup, get_options
from bagging_cli.options.bootstrap import BootstrapOptions

CONSTRAINED_OPTIONS = {
    name: option
    for group_class in OptionGroup.__subclasses__()
    if group_class is not BootstrapOptions  # see workflows/test_bootstrap.py
    for name, option in get_options(group_class).items()
    if option.constraint
}
INVALID_VALUES = {
    "delimiter": "ab",
    "quoting": "single",
    "encoding": "base64",
    "decimal": ";",
    "skip_rows": -1,
    "header_rows": 0,
    "skip_footer": -1,
    "task": "ranking",
    "independent": "yes",
    "bags": 0,
    "seed": -1,
    "size": 2**31,
    "replace": "no",
    "learner": 5,
    "params": "max_depth=5",
    "bag_features": 0.0,
    "vote": "hard",
    "loss": "huber",
    "tune": 1,
    "budget": 0.0,
    "threshold": 1.5,
    "interval": 1.0,
    "tolerance": -0.5,
    "cv": 1,
    "bootstrap": 0,
    "min_rows": 0,
    "max_age": "soon",
    "memory": "lots",
}
# Boolean flags take no value, and the parser gives `learner` and `params` their required types.
VALUE_FLAG_NAMES = [
    name
    for name, option in CONSTRAINED_OPTIONS.items()
    if option.metavar and name not in ("learner", "params")
]
CHECK_OPTION_NAMES = ("min_rows", "max_age")
METHOD_NAMES = ["predict", "predict_proba", "predict_interval", "predict_members", "explain"]


def format_expected_message(name):
    requirement = CONSTRAINED_OPTIONS[name].constraint.description
    return f"`{name}` must be {requirement}, got {format_value(INVALID_VALUES[name])}."


def test_every_constrained_option_has_invalid_value():
    assert INVALID_VALUES.keys() == CONSTRAINED_OPTIONS.keys()


@pytest.mark.parametrize("name", CONSTRAINED_OPTIONS)
def test_api_error_names_option_and_invalid_value(name, penguin_model):
    keywords = {"target": "species"}
    if name in ("tolerance", "memory"):
        keywords = dict.fromkeys(["model", "against"], bagging_cli.load(penguin_model))
    command = bagging_cli.evaluate
    if name in CHECK_OPTION_NAMES:
        command, keywords = bagging_cli.check, {"model": bagging_cli.load(penguin_model)}
    with pytest.raises(OptionValueError) as error:
        command(PENGUINS, **keywords, **{name: INVALID_VALUES[name]})
    assert str(error.value) == format_expected_message(name)
    assert str(INVALID_VALUES[name]) in str(error.value).rpartition(", got ")[2]


@pytest.mark.parametrize("name", VALUE_FLAG_NAMES)
def test_cli_error_names_flag_and_invalid_value(name, penguin_model):
    arguments = ["-t", "species"]
    if name in ("tolerance", "memory"):
        arguments = ["-m", penguin_model, "--against", penguin_model]
    flag, command = format_flag(name), "check" if name in CHECK_OPTION_NAMES else "evaluate"
    command_result = run_cli(command, PENGUINS, *arguments, flag, INVALID_VALUES[name], exit_code=2)
    assert command_result.stderr.startswith(f"Error: --{name.replace('_', '-')} must be ")
    assert command_result.stderr == f"Error: {render_flags(format_expected_message(name))}\n"


@pytest.mark.parametrize(
    ("keywords", "expected_message"),
    [
        ({"bags": True}, "`bags` must be an integer in [1, 100000] or 'auto', got True."),
        ({"bags": 2.0}, "`bags` must be an integer in [1, 100000] or 'auto', got 2.0."),
        ({"replace": "no"}, '`replace` must be True or False, got "no".'),
    ],
)
def test_value_of_wrong_type_is_rejected(keywords, expected_message):
    with pytest.raises(OptionValueError, match=re.escape(expected_message)):
        options.SamplingOptions(**keywords)


@pytest.mark.parametrize("name", ["train", "sample", "evaluate", "check", *METHOD_NAMES])
def test_docstring_lists_every_accepted_keyword(name, penguin_model):
    if name in METHOD_NAMES:
        function, arguments = getattr(bagging_cli.load(penguin_model), name), [PENGUINS]
    else:
        function, arguments = getattr(bagging_cli, name), [PENGUINS, "species"]
    with pytest.raises(TypeError, match=rf"{name}\(\) has no option 'unknown'") as error:
        function(*arguments, unknown=1)
    accepted_names = str(error.value).partition("It has: ")[2].split(", ")
    keyword_section = function.__doc__.partition("Keyword Args:")[2]
    assert re.findall(r"^    (\w+): \S", keyword_section, re.MULTILINE) == accepted_names
    assert get_options(options.ReadOptions).keys() <= set(accepted_names)
