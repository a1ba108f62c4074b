"""The regression losses: what members fit, how their outputs combine, and how errors count.

A learner receives `Loss.encode_targets(y)` as its targets, and a member's output is on that scale.
Members of one bag are blended on that scale too. `Loss.decode_outputs` converts to predictions.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bagging_cli.arrays import FloatArray

TWEEDIE_POWER = 1.5  # The variance is proportional to mean ** TWEEDIE_POWER.
MAX_LOG_OUTPUT = 240  # exp(240) exceeds every valid target, and its square is finite.
# A prediction counts as at least this fraction of its target, which keeps the deviance finite.
MIN_PREDICTION_RATIO = 1e-6


@dataclass(frozen=True)
class Loss(ABC):
    """A loss for a target whose members work in multiples of `unit`, a power of 2."""

    name: ClassVar[str]
    metric_name: ClassVar[str]  # the metric that reports the loss
    baseline_name: ClassVar[str] = "mean"  # the constant that minimizes the loss
    requires_nonnegative: ClassVar[bool] = False
    is_quadratic: ClassVar[bool] = False  # it is the squared error of the encoded targets
    has_log_link: ClassVar[bool] = False  # an additive model sums to the logarithm of its output
    uses_median: ClassVar[bool] = False  # members and trees are aggregated by their median

    unit: float = 1.0

    def encode_targets(self, targets: FloatArray) -> FloatArray:
        """Return the values that a learner fits for `targets`."""
        return targets if self.unit == 1 else targets / self.unit

    def decode_outputs(self, outputs: FloatArray) -> FloatArray:
        """Return the predictions for the member `outputs`; the inverse of `encode_targets`."""
        return outputs if self.unit == 1 else outputs * self.unit

    @abstractmethod
    def compute_row_losses(self, y_true: FloatArray, y_pred: Any) -> FloatArray:
        """Return the loss of each row. `y_true` and `y_pred` are in the target's own unit."""

    def compute_score(self, mean_loss: Any) -> Any:
        """Convert a mean of `compute_row_losses` to the value of the metric `metric_name`."""
        return self.unit * mean_loss**0.5 if self.is_quadratic else mean_loss

    def fit_constant(self, targets: FloatArray, weights: FloatArray) -> float:
        """Return the constant prediction with the lowest weighted loss on `targets`."""
        outputs = self.encode_targets(targets)
        return float(self.decode_outputs(np.average(outputs, weights=weights, keepdims=True))[0])


class SquaredLoss(Loss):
    """The squared error, which the mean minimizes."""

    name, metric_name, is_quadratic = "squared", "rmse", True

    def compute_row_losses(self, y_true: FloatArray, y_pred: Any) -> FloatArray:
        return np.square((y_pred - y_true) / self.unit)


class AbsoluteLoss(Loss):
    """The absolute error, which the median minimizes."""

    name, metric_name, baseline_name, uses_median = "absolute", "mae", "median", True

    def compute_row_losses(self, y_true: FloatArray, y_pred: Any) -> FloatArray:
        return np.abs(y_pred - y_true)

    def fit_constant(self, targets: FloatArray, weights: FloatArray) -> float:
        return float(compute_group_medians(targets, weights, np.zeros(len(targets), np.intp))[0])


class LogLoss(Loss):
    """The squared error of log(1 + y)."""

    name, metric_name, baseline_name = "log", "rmsle", "geometric mean"
    requires_nonnegative = is_quadratic = True

    def encode_targets(self, targets: FloatArray) -> FloatArray:
        return np.log1p(targets) / self.unit

    def decode_outputs(self, outputs: FloatArray) -> FloatArray:
        return np.expm1(np.minimum(outputs * self.unit, MAX_LOG_OUTPUT))

    def compute_row_losses(self, y_true: FloatArray, y_pred: Any) -> FloatArray:
        return np.square(self.encode_targets(np.maximum(y_pred, 0)) - self.encode_targets(y_true))


class PoissonLoss(Loss):
    """The Poisson deviance, for counts and rates."""

    name, metric_name = "poisson", "deviance"
    requires_nonnegative = has_log_link = True

    def compute_row_losses(self, y_true: FloatArray, y_pred: Any) -> FloatArray:
        y_pred = np.maximum(y_pred, MIN_PREDICTION_RATIO * y_true)
        tiny = np.finfo(float).tiny  # a smaller value or ratio makes the first term negligible
        ratios = np.maximum(y_true / np.maximum(y_pred, tiny), tiny)
        return np.maximum(2 * (y_true * np.log(ratios) - y_true + y_pred), 0)


class TweedieLoss(Loss):
    """The Tweedie deviance with power 1.5, for amounts that are often exactly 0."""

    name, metric_name = "tweedie", "deviance"
    requires_nonnegative = has_log_link = True

    def compute_row_losses(self, y_true: FloatArray, y_pred: Any) -> FloatArray:
        roots = np.sqrt(np.maximum(y_pred, MIN_PREDICTION_RATIO * y_true))
        # This is the general formula at TWEEDIE_POWER, factored to avoid cancellation.
        return 4 * (np.sqrt(y_true) - roots) ** 2 / np.where(roots == 0, 1, roots)


LOSSES: frozendict[str, type[Loss]] = frozendict(
    {loss.name: loss for loss in (SquaredLoss, AbsoluteLoss, PoissonLoss, TweedieLoss, LogLoss)}
)


def compute_group_medians(values: FloatArray, weights: Any, group_ids: Any) -> FloatArray:
    """Return the weighted median of `values` in each group, or the midpoint of two medians.

    `group_ids` are consecutive from 0, and each group has a positive sum of `weights`.
    """
    sort_order = np.lexsort((values, group_ids))
    cumulative_weights = np.cumsum(weights[sort_order], dtype=float)
    group_ends = cumulative_weights[np.cumsum(np.bincount(group_ids)) - 1]
    midpoints = (group_ends + np.append(0, group_ends[:-1])) / 2
    lower_indices = sort_order[np.searchsorted(cumulative_weights, midpoints, "left")]
    upper_indices = sort_order[np.searchsorted(cumulative_weights, midpoints, "right")]
    return (values[lower_indices] + values[upper_indices]) / 2
