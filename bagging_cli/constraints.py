"""Constraints on the values of options and of learner parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any


@dataclass(frozen=True)
class Constraint:
    """A predicate on a value, with a noun phrase that describes the valid values."""

    description: str
    is_valid: Callable[[Any], object]

    def __or__(self, other: Constraint) -> Constraint:
        description = f"{self.description} or {other.description}"
        return Constraint(description, lambda value: self.is_valid(value) or other.is_valid(value))


BOOLEAN = Constraint("True or False", lambda value: type(value) is bool)


def accept_integers(minimum: int, maximum: int | None = None) -> Constraint:
    """Return a constraint for an int from `minimum` to `maximum`, both inclusive."""
    bounds_text = f">= {minimum}" if maximum is None else f"in [{minimum}, {maximum}]"
    return Constraint(
        f"an integer {bounds_text}",
        lambda value: type(value) is int and minimum <= value <= (maximum or value),
    )


def accept_numbers(minimum: float, maximum: float, brackets: str = "[]") -> Constraint:
    """Return a constraint for a real number between `minimum` and `maximum`.

    `brackets` uses interval notation: a parenthesis denotes an exclusive bound, and a square
    bracket denotes an inclusive bound.
    """

    def is_valid(value: Any) -> bool:
        is_number = type(value) is not bool and isinstance(value, Real)
        if not is_number:
            return False
        is_above_minimum = value > minimum if brackets[0] == "(" else value >= minimum
        return is_above_minimum and (value < maximum if brackets[1] == ")" else value <= maximum)

    return Constraint(f"a number in {brackets[0]}{minimum}, {maximum}{brackets[1]}", is_valid)


def accept_choices(*choices: str | None) -> Constraint:
    """Return a constraint that accepts only the values in `choices`, which may include None."""
    description = " or ".join(map(repr, choices))
    return Constraint(description, lambda value: isinstance(value, str | None) and value in choices)


def is_text_encoding(encoding_name: str) -> bool:
    try:
        "".encode(encoding_name)
    except LookupError, ValueError:
        return False
    return True
