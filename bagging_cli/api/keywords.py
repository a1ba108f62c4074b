"""Convert the keyword arguments of the API to option groups, and document them."""

import os
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, get_args

import numpy as np
import pandas as pd

from bagging_cli import options
from bagging_cli.io.formats import Input
from bagging_cli.options.base import get_options
from bagging_cli.options.check import NewDataOptions
from bagging_cli.options.run import RunOptions

type TableLike = Any  # paths; a pandas, polars or Arrow table; a NumPy array; dicts
type KeywordHelp = Mapping[str, str]


def _collect_keywords(*group_classes: type, omit: str = "") -> dict[str, str]:
    """Return the help text of each option in `group_classes`, keyed by option name.

    The option named by `omit` and the positional parameter `target` are excluded.
    """
    return {
        name: option.help
        for group_class in group_classes
        for name, option in get_options(group_class).items()
        if name not in ("target", omit)
    }


READ_KEYWORDS = _collect_keywords(options.ReadOptions) | {
    "header": "False if there is no header; columns are then named 1, 2, ...",
    "jobs": "The number of threads. [default: all cores]",
}
SAMPLE_KEYWORDS = _collect_keywords(options.SamplingOptions) | READ_KEYWORDS
SAMPLE_KEYWORDS["replace"] = "False to draw without replacement."
SCORING_KEYWORDS = _collect_keywords(RunOptions, omit="memory") | READ_KEYWORDS
CHECK_KEYWORDS = _collect_keywords(options.ColumnOptions, NewDataOptions) | SCORING_KEYWORDS
PREDICT_KEYWORDS = _collect_keywords(options.ScoringOptions, omit="interval") | SCORING_KEYWORDS
TRAIN_KEYWORDS = _collect_keywords(options.ColumnOptions, options.LearnerOptions)
TRAIN_KEYWORDS |= SAMPLE_KEYWORDS | PREDICT_KEYWORDS
TRAIN_KEYWORDS |= _collect_keywords(RunOptions)
EVALUATE_KEYWORDS = _collect_keywords(options.EvaluationOptions, options.ScoringOptions)
EVALUATE_KEYWORDS |= TRAIN_KEYWORDS


def document_keywords[F: Callable[..., Any]](keyword_help: KeywordHelp) -> Callable[[F], F]:
    """Return a decorator that appends every keyword in `keyword_help` to a function's docstring."""

    def extend_docstring(function: F) -> F:
        keyword_docs = "\n".join(f"    {name}: {text}" for name, text in keyword_help.items())
        keyword_docs = keyword_docs.replace("; repeatable", "; takes several")
        function.__doc__ = f"{(function.__doc__ or '').rstrip()}\n\nKeyword Args:\n{keyword_docs}"
        return function

    return extend_docstring


class Keywords:
    """The keyword arguments of one API call. `arguments` contains the values that are not None."""

    def __init__(
        self, caller: str, keyword_help: KeywordHelp, keywords: Mapping[str, Any], **parameters: Any
    ) -> None:
        if unknown_names := keywords.keys() - keyword_help.keys():
            name, valid_names = min(unknown_names), ", ".join(keyword_help)
            raise TypeError(f"{caller}() has no option {name!r}. It has: {valid_names}")
        arguments = {**keywords, **parameters}
        self.arguments = {name: value for name, value in arguments.items() if value is not None}

    def build_group[Group](self, group_class: type[Group]) -> Group:
        """Instantiate `group_class` from the matching entries of `self.arguments`."""
        option_values = {}
        for field in fields(group_class):  # type: ignore[arg-type]
            if (value := self.arguments.get(field.name)) is None:
                continue
            if field.default == ():
                value = to_strings(value)
            elif get_args(field.type)[0] in (str | None, str) and field.name != "learner":
                value = str(value)  # column names and class labels can be numbers
            option_values[field.name] = _to_python_scalars(value)
        return group_class(**option_values)

    def build_input(self, frame: TableLike) -> Input:
        paths = frame if isinstance(frame, list | tuple) else [frame]
        read_options = self.build_group(options.ReadOptions)
        run_options = self.build_group(RunOptions)
        if paths and all(isinstance(path, str | os.PathLike) for path in paths):
            return Input(list(map(os.fspath, paths)), read_options, run_options=run_options)
        return Input((), read_options, frame, run_options)

    def build_fit_options(self) -> options.FitOptions:
        columns = self.build_group(options.ColumnOptions)
        sampling = self.build_group(options.SamplingOptions)
        learner_options = self.build_group(options.LearnerOptions)
        return options.FitOptions(columns, sampling, learner_options, frozenset(self.arguments))


def to_strings(value: Any) -> tuple[str, ...]:
    """Convert a scalar or a list-like `value` to a tuple of strings."""
    return tuple(map(str, value if pd.api.types.is_list_like(value) else [value]))


def _to_python_scalars(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _to_python_scalars(nested_value) for name, nested_value in value.items()}
    return value.item() if isinstance(value, np.generic) else value
