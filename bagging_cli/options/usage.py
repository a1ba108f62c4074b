"""Validation of option combinations, shared by the CLI and the Python API."""

from collections.abc import Iterable, Set

from bagging_cli.errors import OptionError
from bagging_cli.options import ColumnOptions, LearnerOptions, SamplingOptions
from bagging_cli.options.base import get_options

FIT_OPTION_GROUPS = (ColumnOptions, SamplingOptions, LearnerOptions)
FIT_OPTION_NAMES = [name for group in FIT_OPTION_GROUPS for name in get_options(group)]


def validate_exclusive_options(names: Set[str], option: str, conflicts: Iterable[str]) -> None:
    """Raise OptionError if the explicit option `names` include `option` and one of `conflicts`."""
    for conflict in conflicts:
        if {option, conflict} <= names:
            option_text = "replace=False" if conflict == "replace" else conflict
            raise OptionError(f"`{option_text}` cannot be used with `{option}`.")


def validate_evaluate_usage(names: Set[str]) -> None:
    """Raise OptionError unless the option `names` are a valid combination for `evaluate`."""
    if not names & {"target", "model"}:
        raise OptionError("give `model` to score a bundle, or `target` to cross-validate.")
    fit_names = [name for name in FIT_OPTION_NAMES if name != "weight"]
    validate_exclusive_options(names, "model", [*fit_names, "cv", "bootstrap"])
    validate_exclusive_options(names, "target", ["against", "trust", "memory"])
    validate_exclusive_options(names, "bootstrap", ["cv", "importance", "interval", "by"])
    for name in ("tolerance", "metric"):
        if name in names and "against" not in names:
            raise OptionError(f"`{name}` needs `against`.")


def validate_check_usage(option_names: Set[str]) -> None:
    """Raise OptionError unless `option_names` is a valid option combination for `check`."""
    if not option_names & {"target", "model"}:
        raise OptionError("give `target` to check a training table, or `model` for new data.")
    conflicts = [name for name in FIT_OPTION_NAMES if name != "drop"]
    validate_exclusive_options(option_names, "model", conflicts)
    validate_exclusive_options(option_names, "target", ["min_rows", "max_age", "scheduler"])
