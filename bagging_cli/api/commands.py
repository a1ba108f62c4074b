"""The API functions that correspond to the CLI commands.

The `frame` parameter accepts a path, a list of paths, a pandas, polars or Arrow table, a NumPy
array, a list of dicts, or a dict of columns.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from bagging_cli.api.keywords import (
    CHECK_KEYWORDS,
    EVALUATE_KEYWORDS,
    READ_KEYWORDS,
    SAMPLE_KEYWORDS,
    TRAIN_KEYWORDS,
    Keywords,
    TableLike,
    document_keywords,
    to_strings,
)
from bagging_cli.api.model import Model
from bagging_cli.bundle.model import load_model
from bagging_cli.checks.findings import CheckReport, resolve_failing_kinds
from bagging_cli.errors import OptionValueError
from bagging_cli.evaluation.report import Evaluation
from bagging_cli.execution import set_job_count
from bagging_cli.io.frames import FrameSink
from bagging_cli.io.typed import ArrowSink
from bagging_cli.options import ColumnOptions, EvaluationOptions, SamplingOptions, ScoringOptions
from bagging_cli.options.base import get_options
from bagging_cli.options.bootstrap import BootstrapOptions
from bagging_cli.options.check import NewDataOptions
from bagging_cli.options.usage import validate_check_usage, validate_evaluate_usage
from bagging_cli.statistics.parser import split_name
from bagging_cli.warning_filter import deduplicate_warnings
from bagging_cli.workflows import sample as sample_workflow
from bagging_cli.workflows.bootstrap import BootstrapReport, bootstrap_table, name_definitions
from bagging_cli.workflows.check import check_new_table, check_training_table
from bagging_cli.workflows.evaluate import Evaluator
from bagging_cli.workflows.train import train_model

BOOTSTRAP_KEYWORDS = {
    name: option.help for name, option in get_options(BootstrapOptions).items() if name != "stat"
} | READ_KEYWORDS


@document_keywords(TRAIN_KEYWORDS)
def train(frame: TableLike, target: Any, **options: Any) -> Model:
    """Fit an ensemble that predicts the column `target` of `frame`.

    This function is equivalent to `bagging train`.
    """
    keywords = Keywords("train", TRAIN_KEYWORDS, options, target=target)
    table_input, fit_options = keywords.build_input(frame), keywords.build_fit_options()
    with deduplicate_warnings(), set_job_count(options.get("jobs")):
        _, model = train_model(table_input, fit_options, keywords.build_group(ScoringOptions))
    return Model(model, options.get("jobs"))


def load(path: str | os.PathLike[str], trust: Sequence[str] = (), jobs: int | None = None) -> Model:
    """Load the bundle at `path` and return a `Model` that uses `jobs` threads for prediction.

    No code from the bundle is executed, except for the types whose import paths are listed in
    `trust`.
    """
    with deduplicate_warnings():
        return Model(load_model(os.fspath(path), trust), jobs)


@document_keywords(
    SAMPLE_KEYWORDS
    | {"bags": "The number of bags. [default: 1]", "seed": "[default: a random one]"}
)
def sample(frame: TableLike, target: Any = None, oob: bool = False, **options: Any) -> Any:
    """Draw bootstrap samples from `frame`, equivalent to `bagging sample`.

    The result is a pandas DataFrame if `frame` is a pandas DataFrame, and an Arrow table otherwise.
    Rows with a missing value in the column `target` are excluded. If `oob` is True, the out-of-bag
    rows of each bag are included.
    """
    keywords = Keywords("sample", SAMPLE_KEYWORDS, options)
    has_random_seed = "seed" not in keywords.arguments
    keywords.arguments = {"bags": 1, "seed": sample_workflow.generate_seed()} | keywords.arguments
    sampling = keywords.build_group(SamplingOptions)
    target = None if target is None else str(target)
    request = sample_workflow.SampleRequest(sampling, target, oob, has_random_seed)
    sink = FrameSink(frame) if isinstance(frame, pd.DataFrame) else ArrowSink()
    with deduplicate_warnings(), set_job_count(options.get("jobs")):
        sample_workflow.write_bags(keywords.build_input(frame), request, sink.open)
    return sink.to_table()


@document_keywords(EVALUATE_KEYWORDS)
def evaluate(
    frame: TableLike,
    target: Any = None,
    *,
    model: Model | None = None,
    against: Model | None = None,
    **options: Any,
) -> Evaluation:
    """Score `model` on the labeled rows of `frame`, or cross-validate for the column `target`.

    `against` is a reference model: a gate fails if `model` scores significantly worse than
    `against`. A failed gate is recorded in the result and does not raise an exception.
    """
    keywords = Keywords(
        "evaluate", EVALUATE_KEYWORDS, options, target=target, model=model, against=against
    )
    validate_evaluate_usage(keywords.arguments.keys())
    _validate_models(model=model, against=against)
    table_input, scoring = keywords.build_input(frame), keywords.build_group(ScoringOptions)
    evaluator = Evaluator(table_input, scoring, keywords.build_group(EvaluationOptions))
    with deduplicate_warnings(), set_job_count(options.get("jobs")):
        if model:
            reference_model = against._model if against else None
            weight = keywords.build_group(SamplingOptions).weight
            return evaluator.evaluate_model(model._model, reference_model, weight).report
        return evaluator.evaluate_procedure(keywords.build_fit_options()).report


@document_keywords(CHECK_KEYWORDS)
def check(
    frame: TableLike,
    target: Any = None,
    *,
    model: Model | None = None,
    fail_on: Sequence[str] | None = None,
    **options: Any,
) -> CheckReport:
    """Validate `frame` as training data for the column `target`, or as input data for `model`.

    `fail_on` lists the finding types that cause the check to fail.
    """
    keywords = Keywords("check", CHECK_KEYWORDS, options, target=target, model=model)
    validate_check_usage(keywords.arguments.keys())
    _validate_models(model=model)
    table_input, columns = keywords.build_input(frame), keywords.build_group(ColumnOptions)
    requested_kinds = None if fail_on is None else to_strings(fail_on)
    gate_kinds = resolve_failing_kinds(requested_kinds, bool(model))
    with deduplicate_warnings(), set_job_count(options.get("jobs")):
        if model:
            manifest, limits = model._model.manifest, keywords.build_group(NewDataOptions)
            return check_new_table(table_input, manifest, columns.drop, gate_kinds, limits)
        return check_training_table(table_input, columns, gate_kinds)


@document_keywords(BOOTSTRAP_KEYWORDS)
def bootstrap(frame: TableLike, stat: Any, **options: Any) -> BootstrapReport:
    """Estimate statistics of `frame` with confidence intervals, equivalent to `bagging bootstrap`.

    `stat` is an expression such as "median(total)", a function that maps a pandas DataFrame to a
    number, a list of those, or a dict of them by name. A failed gate is recorded in the result and
    does not raise an exception.
    """
    keywords = Keywords("bootstrap", BOOTSTRAP_KEYWORDS, options)
    if isinstance(stat, Mapping):
        pairs = [(str(name), definition) for name, definition in stat.items()]
    else:
        pairs = list(map(_name_statistic, stat if isinstance(stat, list | tuple) else [stat]))
    for _, definition in pairs:
        if not (isinstance(definition, str) or callable(definition)):
            raise OptionValueError("stat", definition, "an expression or a function")
    table_input, definitions = keywords.build_input(frame), name_definitions(pairs)
    with deduplicate_warnings(), set_job_count(options.get("jobs")):
        bootstrap_options = keywords.build_group(BootstrapOptions)
        return bootstrap_table(table_input, bootstrap_options, definitions).report


def _name_statistic(definition: Any) -> tuple[str, Any]:
    if isinstance(definition, str):
        return split_name(definition)
    return getattr(definition, "__name__", type(definition).__name__), definition


def _validate_models(**models: object) -> None:
    for name, model in models.items():
        if not isinstance(model, Model | None):
            raise OptionValueError(name, model, "a Model from train() or load()")
