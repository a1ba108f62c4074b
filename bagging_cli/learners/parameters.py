"""The parameter table of a built-in learner."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from bagging_cli.constraints import Constraint
from bagging_cli.errors import OptionError, format_value, quote_text
from bagging_cli.learners.spec import LearnerSpec


class Parameter(NamedTuple):
    """The default value of a learner parameter, and the constraint on its values."""

    default: Any
    constraint: Constraint


def resolve_params(spec: LearnerSpec, parameters: Mapping[str, Parameter]) -> dict[str, Any]:
    """Validate `spec.params`, and return it with the defaults of `parameters` for missing keys."""
    for name, value in spec.params.items():
        if name not in parameters:
            names = ", ".join(parameters)
            raise OptionError(f"{spec.name} has no parameter {quote_text(name)}. It has: {names}.")
        if not (constraint := parameters[name].constraint).is_valid(value):
            requirement = constraint.description
            raise OptionError(f"{name} must be {requirement}, got {format_value(value)}.")
    return {name: parameter.default for name, parameter in parameters.items()} | spec.params
