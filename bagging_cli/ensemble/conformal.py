"""Normalized conformal prediction: quantiles, and the intervals between two quantiles."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from bagging_cli.arrays import BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.schema import Schema
from bagging_cli.ensemble.residuals import MAX_STORED_MAGNITUDE, ResidualDistribution
from bagging_cli.ensemble.voting import Votes
from bagging_cli.errors import BaggingError
from bagging_cli.records import Key, OptionalKey

MIN_RESIDUAL_COUNT = 20  # A heuristic: fewer residuals do not determine the scale model.
MAX_STORED_RESIDUALS = 1999  # Limits the coverage to 1 - 1 / 2000.
# Horizons in fold lengths: the mean within a fold, and a heuristic limit on extrapolation.
MEAN_HORIZON, MAX_HORIZON = 0.5, 5
# Lower bounds on the scale weights, in mean residuals. The first keeps every scale positive.
MIN_WEIGHTS = (0.05, 0.0, 0.0, 0.0)


@dataclass(frozen=True)
class HorizonScaling:
    """A linear increase of the interval width with the forecast horizon.

    The width multiplier increases by `rate` per `period` after `end_time`, the last training
    timestamp.
    """

    feature_index: Annotated[int, Key("feature")]
    end_time: Annotated[float, Key("end")]
    period: Annotated[float, Key("period")]
    rate: Annotated[float, Key("rate")]

    def compute_factors(self, feature_values: FloatArray, row_indices: IndexArray) -> FloatArray:
        """Return the interval width multiplier for each of `row_indices`.

        Rows with a timestamp at or before `end_time` are assigned the horizon MEAN_HORIZON.
        """
        horizons = (feature_values[self.feature_index, row_indices] - self.end_time) / self.period
        return 1 + self.rate * np.where(horizons > 0, horizons.clip(max=MAX_HORIZON), MEAN_HORIZON)


@dataclass(frozen=True)
class TrainingPeriods:
    """The time spans that training rows cover, and the out-of-bag residuals within them.

    A new row in such a span is interpolated, so its error is lower than that of a forecast.
    """

    feature_index: Annotated[int, Key("feature")]
    start_times: Annotated[list[float], Key("starts")]
    end_times: Annotated[list[float], Key("ends")]
    distribution: Annotated[ResidualDistribution, Key("distribution")]

    def is_valid(self, schema: Schema) -> bool:
        return (
            0 <= self.feature_index < len(schema.feature_specs)
            and len(self.start_times) == len(self.end_times)
            and self.distribution.is_valid(schema)
        )

    def find_rows(self, feature_values: FloatArray, row_indices: IndexArray) -> BoolArray:
        """Return the mask of the `row_indices` whose timestamp is within a span, ends included."""
        timestamps = feature_values[self.feature_index, row_indices]
        start_counts = np.searchsorted(self.start_times, timestamps, "right")
        return start_counts > np.searchsorted(self.end_times, timestamps, "left")


@dataclass(frozen=True)
class Calibration:
    """A linear model of the residual scale, and the distribution of the scaled residuals.

    A row's scale is the dot product of `weights` and (1, s, x, x ** 2), where s is the standard
    deviation between members and x is (prediction - `minimum`) / `range_width`. Formats 1 and 2
    have no `distribution`, but a symmetric one given by `residuals`.
    """

    weights: Annotated[list[float], Key("weights")]
    minimum: Annotated[float, Key("lowest")]
    range_width: Annotated[float, Key("width")]
    residuals: Annotated[list[float], Key("residuals")]  # Absolute, scaled and sorted ascending.
    is_target_nonnegative: Annotated[bool, Key("is_never_negative")] = False
    horizon_scaling: Annotated[HorizonScaling | None, Key("ageing")] = None
    distribution: Annotated[ResidualDistribution | None, OptionalKey("distribution")] = None
    training_periods: Annotated[TrainingPeriods | None, OptionalKey("periods")] = None

    @property
    def residual_count(self) -> int:
        """The number of residuals that determines the highest attainable coverage."""
        row_count = self.distribution.row_count if self.distribution else len(self.residuals)
        return min(row_count, MAX_STORED_RESIDUALS)

    def is_valid(self, schema: Schema) -> bool:
        """Return whether every field is in range, for a model of `schema`."""
        scaling = self.horizon_scaling or HorizonScaling(0, 0, 1, 0)
        parts = self.distribution, self.training_periods
        return (
            len(self.weights) == len(MIN_WEIGHTS)
            and 0 <= scaling.feature_index < len(schema.feature_specs)
            and 0 <= scaling.rate < 1e6
            and min(self.range_width, scaling.period) > 0
            and math.isfinite(self.minimum + self.range_width + scaling.end_time + scaling.period)
            and all(0 <= value < MAX_STORED_MAGNITUDE for value in self.weights + self.residuals)
            and all(part.is_valid(schema) for part in parts if part)
        )

    def compute_quantiles(
        self,
        votes: Votes,
        levels: Sequence[float],
        feature_values: FloatArray,
        row_indices: IndexArray,
    ) -> FloatArray:
        """Return the target's quantiles at `levels`, in shape (len(levels), len(row_indices))."""
        sorted_levels, level_indices = np.unique(np.round(levels, 12), return_inverse=True)
        y_pred, unit = votes.prediction, votes.target.loss_unit
        terms = build_scale_terms(y_pred, votes.variance, self.minimum, self.range_width)
        scales, scaling = predict_scale(terms, self.weights), self.horizon_scaling
        factors = scaling.compute_factors(feature_values, row_indices) if scaling else 1
        if self.distribution is None:
            ranks = [_compute_rank(len(self.residuals), abs(2 * p - 1)) for p in sorted_levels]
            residuals = np.sign(sorted_levels - 0.5) * np.take(self.residuals, ranks)
            quantiles = y_pred + residuals[:, None] * scales * unit * factors
        else:
            quantiles = np.empty((len(sorted_levels), len(y_pred)))
            masks = self._assign_distributions(self.distribution, feature_values, row_indices)
            for distribution, mask, is_interpolated in masks:
                row_scales = (scales * unit * (1 if is_interpolated else factors))[mask]
                quantiles[:, mask] = distribution.compute_quantiles(
                    sorted_levels, y_pred[mask], row_scales, feature_values, row_indices[mask]
                )
        return np.maximum(quantiles, 0 if self.is_target_nonnegative else -np.inf)[level_indices]

    def _assign_distributions(
        self, default: ResidualDistribution, feature_values: FloatArray, row_indices: IndexArray
    ) -> Iterator[tuple[ResidualDistribution, BoolArray, bool]]:
        """Yield each distribution, the mask of its rows, and whether those are interpolated."""
        is_interpolated = is_past = np.zeros(len(row_indices), bool)
        if periods := self.training_periods:
            is_interpolated = periods.find_rows(feature_values, row_indices)
            yield periods.distribution, is_interpolated, True
        if scaling := self.horizon_scaling:
            # The bias of forecasts, as under a trend, has no known sign at any other time.
            is_past = ~(feature_values[scaling.feature_index, row_indices] > scaling.end_time)
            yield default.symmetrized, is_past & ~is_interpolated, False
        yield default, ~(is_past | is_interpolated), False


def validate_coverage(calibration: Calibration | None, coverage: float, option_text: str) -> None:
    """Raise BaggingError about `option_text` if `calibration` cannot attain `coverage`."""
    residual_count = calibration.residual_count if calibration else 0
    if _compute_rank(residual_count, coverage) >= residual_count:
        min_residuals = max(MIN_RESIDUAL_COUNT, math.ceil(coverage / (1 - coverage) - 1e-9))
        is_attainable = min_residuals <= MAX_STORED_RESIDUALS
        remedies = ["Train on more rows or bags"] if is_attainable else []
        remedies += ["choose a less extreme value"] if residual_count or not remedies else []
        raise BaggingError(
            f"{option_text} needs {min_residuals:,} out-of-bag residuals, and the model stores "
            f"{residual_count:,}. {', or '.join(remedies).capitalize()}."
        )


def _compute_rank(residual_count: int, coverage: float) -> int:
    """Return the zero-based index of the conformal quantile for `coverage`."""
    return max(math.ceil((residual_count + 1) * coverage - 1e-9) - 1, 0)


def build_scale_terms(
    y_pred: FloatArray, variance: FloatArray, y_min: float, y_range: float
) -> FloatArray:
    """Return the regressors of the scale model (see `Calibration`), in shape (4, row_count)."""
    x = np.clip((y_pred - y_min) / y_range, 0, 2)
    return np.array([np.ones(len(x)), np.sqrt(np.nan_to_num(variance)), x, x**2])


def predict_scale(terms: FloatArray, weights: Any) -> FloatArray:
    return sum((weight * term for weight, term in zip(weights, terms, strict=True)), np.zeros(1))
