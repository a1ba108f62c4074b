"""Markdown output of `evaluate` and `check`."""

import re

import numpy as np
import pytest
from helpers import PENGUINS, run_cli, write_table
from markdown_it import MarkdownIt

MARKUP_TEXT = "<b>|*a*_b_[c](http://d.e) @all #1 :smile: `f` &amp; \\ ~~g~~ www.h.i"
ESCAPED_TEXT = "&lt;b&gt;|*a*_b_[c](http://d.e) @all #1 :smile: `f` &amp;amp; \\"
ALLOWED_TAGS = set("h3 h4 ul li strong table thead tbody tr th td".split())


@pytest.mark.parametrize(
    ("arguments", "heading"),
    [
        (["evaluate", "--importance", "--require", "accuracy>1"], "FAILED: 1 of 1 gate"),
        (["check"], "FAILED: leak"),
    ],
)
def test_markdown_starts_with_status_and_escapes_user_text(rng, arguments, heading):
    x = rng.integers(2, size=200)
    path = write_table(**{MARKUP_TEXT: x}, y=np.where(x > 0.4, "plain", MARKUP_TEXT))
    markdown = run_cli(*arguments, path, "-t", "y", "--markdown", "-q", exit_code=3).text
    html = MarkdownIt().enable(["table", "strikethrough"]).render(markdown)
    assert markdown.startswith(f"### {heading}\n")
    assert set(re.findall(r"<(\w+)", html)) <= ALLOWED_TAGS
    assert not re.search(r"@\w|#\d|://|:smile|www\.", html)
    assert ESCAPED_TEXT in html.replace("\u200b", "")


def test_markdown_starts_with_passed_status_without_failures():
    assert run_cli("check", PENGUINS, "-t", "sex", "--markdown", "-q").text.startswith("### Passed")
