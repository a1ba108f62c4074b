"""The declaration of an option, from which its flag, keyword, help and validation are derived."""

from dataclasses import fields
from functools import cache
from typing import Any, NamedTuple, get_args

from bagging_cli.constraints import Constraint
from bagging_cli.errors import OptionValueError


class Option(NamedTuple):
    """Marks a field of an `OptionGroup` as an option. `metavar` is empty for a boolean flag."""

    metavar: str
    help: str
    constraint: Constraint | None = None


class OptionGroup:
    """The base class of dataclasses whose fields are options, validated on initialization."""

    def __post_init__(self) -> None:
        for option_name, option in get_options(type(self)).items():  # type: ignore[arg-type]
            value = getattr(self, option_name)
            if value is not None and option.constraint and not option.constraint.is_valid(value):
                raise OptionValueError(option_name, value, option.constraint.description)


@cache
def get_options(group_class: Any) -> dict[str, Option]:
    """Return the options of `group_class` by name, in declaration order."""
    return {
        field.name: metadata
        for field in fields(group_class)
        for metadata in get_args(field.type)
        if isinstance(metadata, Option)
    }
