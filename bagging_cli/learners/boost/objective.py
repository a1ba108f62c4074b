"""The LightGBM objective of a target, and the scaling of its labels."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.dataset.losses import TWEEDIE_POWER
from bagging_cli.dataset.schema import Target
from bagging_cli.learners.boost.model import count_outputs
from bagging_cli.learners.inputs import get_exponent

_SQUARED_PARAMS = {"objective": "regression", "metric": "l2"}
REGRESSION_PARAMS: frozendict[str, dict[str, Any]] = frozendict(
    squared=_SQUARED_PARAMS,
    log=_SQUARED_PARAMS,
    absolute={"objective": "regression_l1", "metric": "l1"},
    # A Newton step is unbounded where a large count has a small prediction.
    poisson={"objective": "poisson", "metric": "poisson", "max_delta_step": 3},
    tweedie={"objective": "tweedie", "metric": "tweedie", "tweedie_variance_power": TWEEDIE_POWER},
)
MIN_LOG_LINK_LABEL = 1e-9  # LightGBM rejects a bag whose labels are all 0.
# Heuristics that keep outliers from deciding early stopping under the absolute loss. The labels'
# scale is this quantile of their absolute deviations, and the metric ignores their part beyond
# OUTLIER_LABEL. Beyond MAX_LABEL, that part would leave too few digits for the rest.
SCALE_QUANTILE, OUTLIER_LABEL, MAX_LABEL = 0.9, 10, 2.0**30


@dataclass(frozen=True)
class Objective:
    """Maps the targets to the labels `(targets - center) / scale`, which are stored as float32."""

    target: Target
    center: float = 0.0
    scale: float = 1.0

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        target, y = dataset.schema.target, dataset.targets
        if target.is_classification:
            return cls(target)
        if target.loss.has_log_link:
            return cls(target, 0.0, y.mean())
        if target.loss.uses_median:
            deviations = np.abs(y - (median := float(np.median(y))))
            scale = np.quantile(deviations, SCALE_QUANTILE) or deviations.mean() or 1
            return cls(target, median, float(scale))
        exponent = get_exponent(y)
        return cls(target, y.mean(), np.ldexp(np.ldexp(y, -exponent).std(), exponent) or 1.0)

    @property
    def params(self) -> dict[str, Any]:
        """The LightGBM parameters that select the objective and the early stopping metric."""
        if not self.target.is_classification:
            return REGRESSION_PARAMS[self.target.loss_name]
        if (output_count := count_outputs(self.target)) > 1:
            return {"objective": "multiclass", "num_class": output_count}
        return {"objective": "binary", "metric": "l2"}

    def compute_labels(self, targets: FloatArray) -> FloatArray:
        labels = (targets - self.center) / self.scale
        if self.target.loss.has_log_link:
            return labels.clip(MIN_LOG_LINK_LABEL)
        return labels.clip(-MAX_LABEL, MAX_LABEL) if self.target.loss.uses_median else labels

    def compute_residuals(self, targets: FloatArray, fitted_values: FloatArray) -> FloatArray:
        """Return the errors of LightGBM's `fitted_values`, in shape (output_count, row_count)."""
        y_pred = fitted_values.reshape(-1, len(targets))
        if self.target.is_classification:
            class_codes = np.arange(len(self.target.classes))[-len(y_pred) :]
            return np.equal.outer(class_codes, targets) - y_pred
        residuals = self.compute_labels(targets) - y_pred
        return np.sign(residuals) if self.target.loss.uses_median else residuals

    def compute_metric_offset(self, dataset: Dataset, row_indices: IndexArray) -> float:
        """Return the part of LightGBM's metric on `row_indices` that early stopping ignores.

        Under a log link, the remainder is half the deviance.
        """
        if self.target.loss.is_quadratic:
            return 0
        y = self.compute_labels(dataset.targets[row_indices]).astype(np.float32).astype(float)
        match self.target.loss_name:
            case "poisson":
                row_terms = y - y * np.log(y)
            case "tweedie":
                row_terms = y ** (2 - TWEEDIE_POWER) / (TWEEDIE_POWER - 1) / (2 - TWEEDIE_POWER)
            case _:
                row_terms = (np.abs(y) - OUTLIER_LABEL).clip(0)
        weights = dataset.design[row_indices].weights
        return float(
            np.average(row_terms, weights=None if weights is None else weights / weights.max())
        )

    def unscale_leaves(self, leaves: FloatArray, first_leaf_count: int) -> FloatArray:
        """Return `leaves` on the scale of the targets, with the intercept in the first tree."""
        has_log_link = self.target.loss.has_log_link
        leaves = leaves * (1 if has_log_link else self.scale)
        leaves[:first_leaf_count] += math.log(self.scale) if has_log_link else self.center
        return leaves
