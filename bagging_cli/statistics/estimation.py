"""Compute the bootstrap distributions of statistics and of their contrasts between segments."""

import math
from dataclasses import astuple, dataclass, replace
from typing import Annotated, Literal, get_args

import numpy as np

from bagging_cli.arrays import FloatArray
from bagging_cli.ensemble.weights import count_effective_rows
from bagging_cli.execution import map_in_threads
from bagging_cli.options.bootstrap import BootstrapOptions
from bagging_cli.progress import track_progress
from bagging_cli.records import Key
from bagging_cli.significance import compute_wilson_interval
from bagging_cli.statistics import intervals
from bagging_cli.statistics.aggregates import Sample
from bagging_cli.statistics.designs import Design, SegmentSample
from bagging_cli.statistics.resampling import Resamples
from bagging_cli.statistics.statistic import Statistic, divide_replicates

MIN_ROW_COUNT, MIN_UNIT_COUNT = 10, 6  # the rows, or the groups or blocks, that an interval needs
# An interval from fewer rows is expanded, like one from groups or blocks. Without that, the 95%
# interval of a normal mean covers 90% with 10 rows, and 93.5% with this count.
MIN_UNEXPANDED_ROW_COUNT = 30
ROUNDING_TOLERANCE = 1e-13  # relative; replicates that differ less are equal
NO_VARIATION = "no variation between the resamples"

type Contrast = Literal["difference", "ratio"]

CONTRASTS: tuple[Contrast, ...] = get_args(Contrast.__value__)


@dataclass(frozen=True)
class Interval:
    """An estimate and its confidence interval. `message` explains or qualifies the bounds."""

    value: Annotated[float | None, Key("value")]
    low: Annotated[float | None, Key("low")] = None
    high: Annotated[float | None, Key("high")] = None
    standard_error: Annotated[float | None, Key("standard_error")] = None
    message: Annotated[str | None, Key("message")] = None

    @property
    def width(self) -> float:
        return math.inf if self.low is None or self.high is None else self.high - self.low


@dataclass(frozen=True)
class Distribution:
    """The bootstrap distribution of an estimate, from `unit_count` units in `stratum_count` strata.

    If `limitation` is set, the distribution is not valid, and is not computed.
    """

    value: float
    replicates: FloatArray
    influences: FloatArray  # by jackknife bucket
    row_count: int
    missing_count: int
    unit_name: str
    unit_count: int
    stratum_count: int
    variance_factor: float  # see `Design`
    limitation: str | None = None
    is_extreme_proportion: bool = False  # a proportion of 0 or 1, which no resample changes
    has_tied_quantiles: bool = False
    effective_fraction: float = 1  # the effective row count of the weights, over the row count

    @property
    def degrees_of_freedom(self) -> int:
        return self.unit_count - self.stratum_count

    def describe_insufficient_data(self) -> str | None:
        """Return a message if there are too few units to resample, or None."""
        if not self.row_count and self.missing_count:
            return "every row has a missing value"
        min_count = MIN_ROW_COUNT if self.unit_name == "row" else MIN_UNIT_COUNT
        if self.degrees_of_freedom + 1 >= min_count:
            return None
        strata_text = f" in {self.stratum_count:,} strata" if self.stratum_count > 1 else ""
        return f"too few {self.unit_name}s ({self.unit_count:,}{strata_text})"

    @property
    def is_constant(self) -> bool:
        deviations = np.abs(self.replicates - self.value)
        return not (deviations > ROUNDING_TOLERANCE * abs(self.value)).any()

    def find_failure(self, level: float) -> str | None:
        """Return the reason why there is no interval at `level`, or None."""
        if self.limitation or self.is_extreme_proportion:
            return self.limitation
        if not math.isfinite(self.value):
            return "the value is undefined, as for a division by 0"
        if (fraction := np.mean(~np.isfinite(self.replicates))) > (1 - level) / 4:
            return f"it is undefined or unbounded in {fraction:.1%} of the resamples"
        if self.is_constant:
            return None if self.has_tied_quantiles else NO_VARIATION
        if not np.nanmin(self.replicates) <= self.value <= np.nanmax(self.replicates):
            return "all resamples lie on one side of the value"
        return None

    @np.errstate(all="ignore")
    def compute_interval(self, options: BootstrapOptions) -> Interval:
        value, level = self.value + 0.0 if math.isfinite(self.value) else None, options.level
        if failure := self.find_failure(level):
            return Interval(value, message=f"no interval: {failure}")
        if self.is_extreme_proportion:
            trial_count = self.unit_count * self.effective_fraction
            z_score = intervals.compute_t_quantile((1 + level) / 2, math.inf)
            low, high = compute_wilson_interval(value, trial_count, z_score).tolist()
            bounds = min(low, self.value), max(high, self.value)
            return Interval(value, *bounds, None, f"{NO_VARIATION}, so this is Wilson's interval")
        replicates = self.replicates[np.isfinite(self.replicates)]
        scale = float(np.abs(replicates).max()) or 1  # keeps the squares finite
        standard_error = scale * float((replicates / scale).std(ddof=len(replicates) > 1))
        if self.unit_name != "row" or self.stratum_count > 1 or self._has_few_rows:
            degrees = self.degrees_of_freedom
            error_factor = math.sqrt(self.variance_factor * self.unit_count / degrees)
            level = intervals.expand_level(level, error_factor, degrees, self.influences)
            standard_error *= error_factor
        if options.method == "percentile" or self.is_constant:
            low, high = intervals.compute_percentile_interval(replicates, level)
        else:
            low, high = intervals.compute_bca_interval(
                replicates, level, self.value, self.influences
            )
        caveat = self._describe_caveat(low == high)
        return Interval(value, low + 0.0, high + 0.0, standard_error, caveat)

    @property
    def _has_few_rows(self) -> bool:
        return self.unit_name == "row" and self.unit_count < MIN_UNEXPANDED_ROW_COUNT

    def _describe_caveat(self, has_zero_width: bool) -> str | None:
        if has_zero_width:
            return "the interval has no width, since so many values are tied"
        if self._has_few_rows:
            return f"with {self.unit_count} rows, the interval may be too narrow for skewed data"
        return None


@np.errstate(all="ignore")
def compute_distribution(
    statistic: Statistic,
    segment: SegmentSample,
    weights: FloatArray | None,
    design: Design,
    resample_count: int,
) -> Distribution:
    """Resample `statistic` on `segment`. `weights` has a value for each row of the table."""
    row_indices, unit_ids, resampler = segment
    sample = Sample(
        unit_ids, resampler.unit_count, None if weights is None else weights[row_indices]
    )
    if sample.weights is not None and not (is_weighted := sample.weights > 0).all():
        row_indices = (
            np.flatnonzero(is_weighted)
            if isinstance(row_indices, slice)
            else row_indices[is_weighted]
        )
        sample = sample[is_weighted]
    estimator = statistic.build_estimator(row_indices, sample)
    row_count, is_present = len(estimator.sample.unit_ids), estimator.sample.sum_rows() > 0
    value = float(estimator.compute_values(Resamples.from_sample(resampler.unit_count))[0])
    distribution = Distribution(
        value,
        np.full(resample_count, np.nan),
        np.zeros(0),
        row_count,
        len(sample.unit_ids) - row_count,
        design.summary.unit,
        row_count if design.summary.unit == "row" else int(is_present.sum()),
        resampler.count_strata(is_present),
        design.variance_factor,
        is_extreme_proportion=value in (0, 1) and statistic.is_proportion,
        has_tied_quantiles=estimator.has_tied_quantiles,
    )
    if limitation := distribution.describe_insufficient_data() or estimator.limitation:
        return replace(distribution, limitation=limitation)
    if (row_weights := estimator.sample.weights) is not None:
        fraction = count_effective_rows(row_weights / row_weights.max()) / row_count
        distribution = replace(distribution, effective_fraction=fraction)

    @np.errstate(all="ignore")
    def compute_batch(resample_indices: range) -> FloatArray:
        return estimator.compute_values(resampler.draw_batch(resample_indices))

    batches = resampler.split_batches(resample_count)
    map_batches = map_in_threads if estimator.is_thread_safe else map
    replicates = list(
        track_progress(map_batches(compute_batch, batches), "Resampling", len(batches))
    )
    jackknife_values = list(map(estimator.compute_values, resampler.iter_jackknife_batches()))
    influences = resampler.compute_influences(np.concatenate(jackknife_values))
    return replace(distribution, replicates=np.concatenate(replicates), influences=influences)


def estimate_contrast(
    contrast: Contrast,
    first: Distribution,
    baseline: Distribution,
    is_paired: bool,
    options: BootstrapOptions,
) -> tuple[Interval, Distribution]:
    """Return the interval and the distribution of the `contrast` of `first` with `baseline`.

    The resamples of a proportion of 0 or 1 lack its uncertainty, so its contrasts are estimated
    from the intervals of the two segments.
    """
    distribution = _compute_contrast(contrast, first, baseline, is_paired, options.level)
    if not distribution.limitation and any(x.is_extreme_proportion for x in (first, baseline)):
        operands = (astuple(x.compute_interval(options))[:3] for x in (first, baseline))
        combine = (
            intervals.divide_intervals if contrast == "ratio" else intervals.subtract_intervals
        )
        if math.isfinite(sum(bounds := combine(*operands))):
            message = "a proportion is 0 or 1, so this is Newcombe's interval"
            return Interval(distribution.value, *bounds, None, message), distribution
        distribution = replace(distribution, limitation="the baseline may be 0")
    return distribution.compute_interval(options), distribution


@np.errstate(all="ignore")
def _compute_contrast(
    contrast: Contrast, first: Distribution, baseline: Distribution, is_paired: bool, level: float
) -> Distribution:
    """Return the distribution of the difference or the ratio of `first` to `baseline`.

    If `is_paired`, the two were resampled with the same draws of the same units.
    """
    operands = [np.append(item.value, item.replicates) for item in (first, baseline)]
    values = divide_replicates(*operands) if contrast == "ratio" else np.subtract(*operands)
    slopes = [1, -1] if contrast == "difference" else np.array([1, -values[0]]) / baseline.value
    limitation = None
    if failure := first.find_failure(level):
        limitation = failure
    elif failure := baseline.find_failure(level):
        limitation = f"in the baseline, {failure}"
    terms = [slopes[0] * first.influences, slopes[1] * baseline.influences]
    return replace(
        min(first, baseline, key=lambda item: item.degrees_of_freedom),
        value=float(values[0]),
        replicates=values[1:],
        influences=np.add(*terms) if is_paired and not limitation else np.concatenate(terms),
        limitation=limitation,
        is_extreme_proportion=False,
    )
