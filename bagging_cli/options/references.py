"""Find the references to options in messages, such as `size=0.5`, for a front end to render."""

import re
from collections.abc import Callable

STRING_LITERAL = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
REFERENCE = rf"""`(?P<name>[a-z_]+)(?:=(?P<value>(?:{STRING_LITERAL}|[^`'"])+))?`"""
# `quote_text` does not escape the quotes in a user's text, so the adjacent character tells whether
# a quote opens or closes.
OPENING_QUOTE, CLOSING_QUOTE = r'(?<![^\s(\[=])"', r'"(?![^\s.,;:)\]])'
USER_TEXT = f'{OPENING_QUOTE}(?:{OPENING_QUOTE}[^"]*"|.)*?{CLOSING_QUOTE}'


def replace_references(message: str, render: Callable[[re.Match[str]], str]) -> str:
    """Replace each reference in `message`, except in quoted user text, with its `render` result.

    A match has the groups `name` and `value`. The value is a Python literal, or None.
    """
    pattern = f"{REFERENCE}|{USER_TEXT}"
    return re.sub(pattern, lambda match: render(match) if match["name"] else match[0], message)
