"""The loss of a network's output layer, and the scaling of its targets."""

import math
from typing import NamedTuple, Self

import numpy as np

from bagging_cli.arrays import AnyArray, FloatArray
from bagging_cli.dataset.losses import TWEEDIE_POWER
from bagging_cli.dataset.schema import Target
from bagging_cli.learners.inputs import get_exponent

MIN_LOGIT = -30  # relative to the largest; lower logits would give slow subnormal gradients
MAX_LOG_RATIO = 15  # of a prediction to the mean; it keeps squared gradients finite in float32
# Labels are clipped to these magnitudes. An outlier has the same absolute loss gradient either way.
MAX_LABEL, MAX_ABSOLUTE_LOSS_LABEL = 1e9, 1e3


class TargetScaler(NamedTuple):
    """Maps targets to the labels `(targets - center) / scale`."""

    target: Target
    center: float = 0.0
    scale: float = 1.0

    @classmethod
    def from_targets(cls, target: Target, y: FloatArray, weights: FloatArray) -> Self:
        """Fit a scaler after which the best constant output for `y` is 0."""
        if target.is_classification:
            return cls(target)
        exponent, loss = get_exponent(y), target.loss
        y = np.ldexp(y, -exponent)  # prevents overflow
        center = float(y[0] + np.average(y - y[0], weights=weights))  # exact for a constant
        if loss.has_log_link:
            center, scale = 0.0, center
        elif loss.uses_median:
            deviations = np.abs(y - (center := loss.fit_constant(y, weights)))
            scale = 2 * np.median(deviations) or deviations.mean()
        else:
            scale = np.sqrt(np.average((y - center) ** 2, weights=weights))
        return cls(target, math.ldexp(center, exponent), math.ldexp(scale, exponent))

    @property
    def output_coefficients(self) -> tuple[float, float]:
        """The intercept and slope that map an output to the prediction, or to its logarithm."""
        if self.target.loss.has_log_link:
            return math.log(self.scale or math.ulp(0)), 1.0
        return self.center, self.scale

    def compute_labels(self, targets: FloatArray) -> AnyArray:
        max_label = MAX_ABSOLUTE_LOSS_LABEL if self.target.loss.uses_median else MAX_LABEL
        labels = (targets - self.center) / (self.scale or 1)
        return labels.clip(-max_label, max_label).astype(np.float32)


def compute_loss(target: Target, outputs: AnyArray, y_true: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Return each row's loss, and its gradient with respect to `outputs` (output_count, row_count).

    For class codes, the loss is the cross-entropy of the softmax. For numbers, it is `target.loss`
    up to a factor and an offset.
    """
    if target.is_classification:
        probabilities = np.exp(np.maximum(outputs - outputs.max(axis=0), MIN_LOGIT))
        probabilities /= probabilities.sum(axis=0)
        true_indices = y_true.astype(np.intp), np.arange(len(y_true))
        losses = -np.log(probabilities[true_indices])
        probabilities[true_indices] -= 1
        return losses, probabilities
    if not target.loss.has_log_link:
        residuals = outputs - y_true
        if target.loss.uses_median:
            return np.abs(residuals[0]), np.sign(residuals)
        return residuals[0] ** 2 / 2, residuals
    means = np.exp(log_means := outputs.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO))
    if target.loss_name == "poisson":
        return (means - y_true * log_means)[0], means - y_true
    factors = means ** (1 - TWEEDIE_POWER)
    losses = factors * (means / (2 - TWEEDIE_POWER) + y_true / (TWEEDIE_POWER - 1))
    return losses[0], factors * (means - y_true)
