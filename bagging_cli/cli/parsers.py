"""Convert the text of command-line arguments to option values.

Text that cannot be converted is returned unchanged, so that the option's constraint reports it.
"""

import ast
import codecs
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

DELIMITER_NAMES = frozendict(
    {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
)


def parse_encoding(text: str) -> str:
    with suppress(LookupError, ValueError):
        if codecs.lookup(text).name in ("utf-8", "utf-8-sig"):
            return "utf-8"
    return text


def parse_integer(text: str) -> int | str:
    """Parse `text` as an integer, or return it in lowercase if it is not one (such as "auto")."""
    with suppress(ValueError):
        return int(text)
    return text.lower()


def make_range_parser(minimum: int, maximum: int | None = None) -> Callable[[str], int]:
    """Return a parser for an integer from `minimum` to `maximum`, both inclusive.

    The parser wraps `click.IntRange`, which as an option's type would add its bounds to the help.
    """
    return lambda text: click.IntRange(minimum, maximum)(text)


def parse_fraction(text: str) -> float | str:
    """Parse `text` as a float or a percentage. Return `text` unchanged if parsing fails."""
    with suppress(ValueError):
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    return text


def parse_size(text: str) -> int | float | str:
    """Parse `text` as a row count (int, also in scientific notation) or a fraction (float)."""
    size = parse_integer(text) if text.isdecimal() else parse_fraction(text)
    is_row_count = isinstance(size, float) and "e" in text.lower() and 10 <= size < 2**63
    return int(size) if is_row_count else size


def parse_finding_kinds(text: str) -> set[str]:
    return {name.strip() for name in text.lower().split(",")} - {"none"}


def parse_parameter(text: str) -> tuple[str, Any]:
    """Parse `text` as NAME=VALUE, evaluating VALUE if it is a Python literal."""
    name, separator, value = (part.strip() for part in text.partition("="))
    if not separator:
        raise click.BadParameter(f"must be NAME=VALUE, such as max_depth=5, got {text!r}.")
    literal_text = value.title() if value in ("none", "true", "false") else value
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return name, ast.literal_eval(literal_text)
    return name, value


# An option is parsed by its own entry, or else by the entry of its metavar, or else kept as text.
PARSERS: frozendict[str, Callable[[str], Any]] = frozendict(
    budget=parse_fraction,
    delimiter=lambda text: DELIMITER_NAMES.get(text.lower(), text),
    encoding=parse_encoding,
    method=str.lower,
    metric=str.lower,
    params=parse_parameter,
    N=parse_integer,
    P=parse_fraction,
    FRACTION=parse_fraction,
    SIZE=parse_size,
)
