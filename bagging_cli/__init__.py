"""Bagging (bootstrap aggregation) on files, data frames and arrays."""

from bagging_cli.errors import BaggingError
from bagging_cli.version import __version__ as __version__

# The API imports pandas and the estimators import scikit-learn. The commands need neither.
lazy from bagging_cli.api.commands import bootstrap, check, evaluate, load, sample, train
lazy from bagging_cli.api.model import Model
lazy from bagging_cli.checks.findings import CheckReport
lazy from bagging_cli.estimators import BaggingClassifier, BaggingRegressor
lazy from bagging_cli.evaluation.report import Evaluation
lazy from bagging_cli.workflows.bootstrap import BootstrapReport

__all__ = [
    "BaggingClassifier",
    "BaggingError",
    "BaggingRegressor",
    "BootstrapReport",
    "CheckReport",
    "Evaluation",
    "Model",
    "bootstrap",
    "check",
    "evaluate",
    "load",
    "sample",
    "train",
]
