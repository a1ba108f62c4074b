"""Record the properties of the training targets on which predictions and scores depend."""

import math
from dataclasses import replace

import numpy as np

from bagging_cli.arrays import FloatArray
from bagging_cli.dataset.schema import Target
from bagging_cli.dataset.training import TrainingTable
from bagging_cli.ensemble.weights import normalize_weights
from bagging_cli.errors import BaggingError, OptionError, quote_text
from bagging_cli.io.table import Origin
from bagging_cli.options import LossName

MIN_UNSCALED_MAGNITUDE = 1e-100  # Below this, squared errors can underflow.


def summarize_target(dataset: TrainingTable, loss_name: LossName = "squared") -> TrainingTable:
    """Return `dataset` with the prior, the sign, the unit and the loss recorded in its target."""
    target, y_true = dataset.schema.target, dataset.targets
    if dataset.design.weights is not None and dataset.design.weights.any():
        fractions = normalize_weights(dataset.design.weights, len(y_true)) / len(y_true)
        if target.is_classification:
            prior = np.bincount(y_true.astype(np.intp), fractions, len(target.classes)).tolist()
        else:
            prior = [float((fractions * y_true).sum())]
        target = replace(target, weighted_prior=prior)
    if not target.is_classification:
        minimum, maximum = float(dataset.targets.min()), float(dataset.targets.max())
        target = replace(target, is_nonnegative=minimum >= 0)
        if 0 < (magnitude := max(-minimum, maximum)) < MIN_UNSCALED_MAGNITUDE:
            target = replace(target, loss_unit=math.ldexp(1, math.frexp(magnitude)[1]))
    if loss_name != "squared":
        target = _apply_loss(dataset, replace(target, loss_name=loss_name))
    return replace(dataset, schema=replace(dataset.schema, target=target))


def validate_target_sign(target: Target, y_true: FloatArray, origin: Origin) -> None:
    """Raise BaggingError if the loss of `target` is undefined for a negative value in `y_true`."""
    if target.loss.requires_nonnegative and (is_negative := y_true < 0).any():
        row_index = int(is_negative.argmax())
        location = origin.describe_cell(target.name, row_index, f"{y_true[row_index]:g}")
        requirement = f"`loss={target.loss_name!r}` requires targets of at least 0"
        raise BaggingError(f"{location}, and {requirement}.")


def _apply_loss(dataset: TrainingTable, target: Target) -> Target:
    """Validate the targets of `dataset` for the loss of `target`, and record its baseline."""
    option_text, quoted_name = f"`loss={target.loss_name!r}`", quote_text(target.name)
    if target.is_classification:
        raise OptionError(
            f"{option_text} requires a target of numbers, and {quoted_name} has "
            f"{len(target.classes):,} classes. If they are numbers, pass `task='regression'`."
        )
    validate_target_sign(target, dataset.targets, dataset.origin)
    weights = normalize_weights(dataset.design.weights, len(dataset))
    weights = weights if weights.any() else np.ones(len(dataset))
    baseline = target.loss.fit_constant(dataset.targets, weights)
    if target.loss.has_log_link and not baseline:
        raise BaggingError(f"{option_text} requires a positive target, but {quoted_name} is all 0.")
    return replace(target, loss_baseline=baseline)
