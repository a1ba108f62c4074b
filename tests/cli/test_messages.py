"""Test the formatting of summaries, error messages and help texts."""

import os
import re
import shlex

import click
import pytest
from helpers import PENGUINS, run_cli
from reference import render_reference

from bagging_cli.cli.flags import OPTION_NAMES, format_flag, render_flags
from bagging_cli.cli.main import run_bagging
from bagging_cli.errors import quote_text
from bagging_cli.options import ReadOptions
from bagging_cli.options.base import get_options


def test_infinite_parameter_is_written_as_json_string():
    flags = ["--learner", "svm", "--param", "C=1e999", "-k", 1, "-o", "m", "--json"]
    assert run_cli("train", PENGUINS, "-t", "species", *flags).json["params"] == {"C": "Infinity"}


def test_train_reports_compressed_bundle_size():
    summary = run_cli("train", PENGUINS, "-t", "species", "-o", "m.gz").text
    reported_kilobytes = float(summary.partition("m.gz (")[2].partition(" kB)")[0])
    assert reported_kilobytes == pytest.approx(os.path.getsize("m.gz") / 1000, rel=0.05)


def test_error_message_escapes_control_characters():
    command_result = run_cli("train", "-t", "y", "-o", "m", stdin="a\x1b[2J,b\n1,2\n", exit_code=1)
    assert "a\\x1b[2J" in command_result.stderr


@pytest.mark.parametrize(
    "text",
    ["`size`", '5" `size', 'size 5"', 'mean(a == "x" and `size` > 1)', 'a == "`size`"', '"', " "],
)
def test_flags_are_rendered_only_outside_user_text(text):
    template = "{0} is no {1}; see ({0}), {1} and {0}."
    actual = render_flags(template.format(quote_text(text), "`na`"))
    assert actual == template.format(quote_text(text), "--na")


@pytest.mark.parametrize("name", ["`size`", "it's", 'a "b', "it's \"`\\"])
def test_flag_value_is_quoted_for_shell(name):
    actual = render_flags(f"`drop={[name, 'b']}` `na={name!r}`")
    assert shlex.split(actual) == ["--drop", name, "--drop", "b", "--na", name]


def test_word_in_backticks_that_is_no_option_is_kept():
    message = "Increase `max_iter` for a`b`.csv."
    assert render_flags(message) == message


def test_every_flag_can_be_referenced():
    parameters = [*command.params for command in run_bagging.commands.values()]
    flags = {max(x.opts, key=len) for x in parameters if isinstance(x, click.Option)}
    expected = flags - {"--no-header", "--no-replace"} | {"--header", "--replace"}
    assert set(map(format_flag, OPTION_NAMES)) == expected


@pytest.mark.parametrize("command_name", run_bagging.commands)
def test_help_names_every_flag(command_name):
    words = set(re.findall(r"[\w-]+", run_cli(command_name, "--help").text))
    parameters = run_bagging.commands[command_name].params
    assert {*x.opts for x in parameters if isinstance(x, click.Option)} <= words


def test_shared_options_are_described_once():
    for option in get_options(ReadOptions).values():
        assert " ".join(render_reference().split()).count(option.help) == 1
