"""User-facing exception classes and shared message formatting functions.

A message references an option by its Python keyword in backticks, such as `size` or
`task='regression'`. Each front end translates these references to its own option names.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

MAX_QUOTED_LENGTH = 60  # characters of a user's text in a message


class BaggingError(ValueError):
    """Raised for invalid input or an I/O failure. The message states the cause and resolution."""


class OptionError(BaggingError):
    """Raised for invalid or conflicting options. The CLI exits with status code 2."""


class OptionValueError(OptionError):
    """Raised if `option` has an invalid `value`.

    `requirement` is a noun phrase that describes the valid values.
    """

    def __init__(self, option: str, value: object, requirement: str) -> None:
        super().__init__(option, value, requirement)
        self.option, self.value, self.requirement = option, value, requirement

    def __str__(self) -> str:
        return f"`{self.option}` must be {self.requirement}, got {format_value(self.value)}."


def report_anomaly(message: str, strict: bool) -> None:
    """Log `message` as a warning, or raise it as BaggingError if `strict` is set."""
    if strict:
        raise BaggingError(f"{message} (`strict=True`)")
    log.warning(message)


@contextmanager
def translate_errors(format_message: Callable[[Exception], str]) -> Iterator[None]:
    """Convert any exception from a library call to BaggingError, except MemoryError."""
    try:
        yield
    except BaggingError, MemoryError:
        raise
    except Exception as error:
        raise BaggingError(format_message(error)) from error


def get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def escape_unprintable(text: str) -> str:
    """Replace the control characters in `text` with backslash escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def truncate_text(text: str) -> str:
    return text[:MAX_QUOTED_LENGTH] + "..." if len(text) > MAX_QUOTED_LENGTH else text


def quote_text(text: str) -> str:
    return f'"{escape_unprintable(truncate_text(text))}"'


def format_value(value: object) -> str:
    return quote_text(value) if isinstance(value, str) else truncate_text(repr(value))


def format_count(quantity: int, noun: str, plural_noun: str = "") -> str:
    return f"{quantity:,} {noun if quantity == 1 else plural_noun or noun + 's'}"


def format_list(items: Iterable[str], max_count: int = 5) -> str:
    """Join the first `max_count` of `items` with commas, and append the omitted item count."""
    items = list(items)
    suffix = f" and {len(items) - max_count:,} more" if len(items) > max_count else ""
    return ", ".join(items[:max_count]) + suffix
