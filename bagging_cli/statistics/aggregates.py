"""The aggregate functions. Each summarizes its rows once, and is then cheap on any resample."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from bagging_cli.arrays import BoolArray, FloatArray
from bagging_cli.statistics.ranks import average_ranks, sum_chunks
from bagging_cli.statistics.resampling import IdArray, Resamples

# With fewer rows beyond a quantile, the upper bound of its interval is often the extreme row.
MIN_TAIL_ROW_COUNT = 5
MIN_CHUNK_SIZE, MAX_TABLE_CELL_COUNT = 64, 1 << 19  # bound the tables of `average_ranks`
MIN_RELATIVE_WEIGHT = 1e-6  # keeps one rank above the rounding error of the total weight


@dataclass(frozen=True)
class Sample:
    """The unit and the positive weight of each row. `weights` is None if all are 1."""

    unit_ids: IdArray
    unit_count: int
    weights: FloatArray | None

    def __getitem__(self, row_mask: BoolArray | slice) -> Sample:
        weights = None if self.weights is None else self.weights[row_mask]
        return replace(self, unit_ids=self.unit_ids[row_mask], weights=weights)

    def sum_rows(self, row_terms: FloatArray | None = None) -> FloatArray:
        """Return the weighted sum of `row_terms` in each unit, or by default its total weight."""
        if self.weights is not None:
            row_terms = self.weights if row_terms is None else self.weights * row_terms
        return np.bincount(self.unit_ids, row_terms, self.unit_count).astype(float)


class Aggregate(ABC):
    """A function of the rows of `sample`, whose `arguments` each have a finite value per row."""

    signature = "x"  # a column expression is x or y, and a constant has any other name
    limitation: str | None = None  # the reason why the bootstrap fails on these rows

    @abstractmethod
    def __init__(self, sample: Sample, *arguments: FloatArray | float) -> None: ...

    @abstractmethod
    def compute_values(self, resamples: Resamples) -> FloatArray:
        """Return the value on each resample, or NaN where it is undefined."""


class Sum(Aggregate):
    def __init__(self, sample: Sample, values: FloatArray) -> None:
        self._sums = sample.sum_rows(values)

    def compute_values(self, resamples: Resamples) -> FloatArray:
        return resamples.sum_units(self._sums) * resamples.total_scale


class Mean(Aggregate):
    def __init__(self, sample: Sample, values: FloatArray) -> None:
        self._sums, self._weights = sample.sum_rows(values), sample.sum_rows()

    def compute_values(self, resamples: Resamples) -> FloatArray:
        return resamples.sum_units(self._sums) / resamples.sum_units(self._weights)


class Variance(Aggregate):
    """The unbiased variance. With weights, Bessel's correction uses the effective row count."""

    def __init__(self, sample: Sample, values: FloatArray) -> None:
        deviations, weights = _center_values(values), sample.weights
        self._means = Mean(sample, deviations), Mean(sample, np.square(deviations))
        row_count = len(values) if weights is None else weights.sum() ** 2 / (weights**2).sum()
        self._correction = row_count / (row_count - 1) if row_count > 1 else math.nan

    def compute_values(self, resamples: Resamples) -> FloatArray:
        mean, mean_square = (mean.compute_values(resamples) for mean in self._means)
        return np.maximum(mean_square - mean * mean, 0) * self._correction


class StandardDeviation(Variance):
    def compute_values(self, resamples: Resamples) -> FloatArray:
        return np.sqrt(super().compute_values(resamples))


class Correlation(Aggregate):
    """Pearson's correlation coefficient."""

    signature = "x, y"

    def __init__(self, sample: Sample, x_values: FloatArray, y_values: FloatArray) -> None:
        x, y = _center_values(x_values), _center_values(y_values)
        self._means = [Mean(sample, x), Mean(sample, y)]
        self._means += [Mean(sample, left * right) for left, right in ((x, x), (y, y), (x, y))]

    def compute_values(self, resamples: Resamples) -> FloatArray:
        x, y, xx, yy, xy = (mean.compute_values(resamples) for mean in self._means)
        scale = np.sqrt(xx - x * x) * np.sqrt(yy - y * y)
        return np.where(scale > 0, (xy - x * y) / scale, np.nan).clip(-1, 1)


class RankAggregate(Aggregate):
    """The mean of the sorted values between two ranks. The lightest row occupies one rank."""

    def __init__(self, sample: Sample, values: FloatArray, fraction: float) -> None:
        row_order = np.argsort(values, kind="stable")
        self._values, self._unit_ids = values[row_order], sample.unit_ids[row_order]
        self._fraction, self._weights = fraction, None
        if (weights := sample.weights) is not None and len(weights):
            weights = weights / max(weights.min(), MIN_RELATIVE_WEIGHT * weights.mean())
            self._weights = weights[row_order]

    @property
    def has_variation(self) -> bool:
        return bool((self._values[:1] < self._values[-1:]).any())

    @abstractmethod
    def _select_ranks(self, rank_counts: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the first rank and the end rank for resamples with `rank_counts` ranks."""

    def _build_value_table(self, resamples: Resamples, chunk_size: int) -> FloatArray | None:
        return None

    def compute_values(self, resamples: Resamples) -> FloatArray:
        bucket_ids, draw_counts, _ = resamples
        bucket_count = draw_counts.shape[1]
        min_size = len(self._values) * bucket_count // MAX_TABLE_CELL_COUNT
        chunk_size = max(MIN_CHUNK_SIZE, bucket_count, min_size)
        weight_table = self._sum_chunks(self._weights, resamples, chunk_size).cumsum(axis=0)
        rank_counts = (draw_counts * weight_table[-1]).sum(axis=1)
        tables = weight_table, self._build_value_table(resamples, chunk_size)
        row_arrays, means = (
            (self._values, self._weights, self._unit_ids),
            np.empty(len(draw_counts)),
        )
        ranks = self._select_ranks(rank_counts)
        average_ranks(*row_arrays, bucket_ids, draw_counts, chunk_size, *tables, *ranks, means)
        return np.where(rank_counts > 0, means, np.nan)

    def _sum_chunks(
        self, terms: FloatArray | None, resamples: Resamples, chunk_size: int
    ) -> FloatArray:
        """Return the sums of `terms` by chunk and bucket, after a first row of zeros."""
        sums = np.zeros((1 - len(self._values) // -chunk_size, resamples.draw_counts.shape[1]))
        sum_chunks(terms, self._unit_ids, resamples.bucket_ids, chunk_size, sums[1:])
        return sums


class Quantile(RankAggregate):
    """The quantile with linear interpolation between ranks, which is NumPy's default."""

    signature = "x, probability"

    def __init__(self, sample: Sample, values: FloatArray, probability: float = 0.5) -> None:
        super().__init__(sample, values, probability)
        if (tail_fraction := min(probability, 1 - probability)) < np.finfo(float).eps:
            self.limitation = "the bootstrap fails for a minimum or a maximum"
        elif len(values) < (min_count := round(MIN_TAIL_ROW_COUNT / tail_fraction)):
            requirement = f"needs {min_count:,} rows, and has {len(values):,}"
            self.limitation = f"the {probability:.15g} quantile is too extreme: it {requirement}"

    def _select_ranks(self, rank_counts: FloatArray) -> tuple[FloatArray, FloatArray]:
        rank_starts = self._fraction * np.maximum(rank_counts - 1, 0)
        return rank_starts, rank_starts + 1


class Median(Quantile):
    signature = "x"


class TrimmedMean(RankAggregate):
    """The mean without a `fraction` of the ranks at each end, rounded down as in SciPy."""

    signature = "x, fraction"

    def __init__(self, sample: Sample, values: FloatArray, fraction: float) -> None:
        super().__init__(sample, values, fraction)
        self._terms = self._values if self._weights is None else self._values * self._weights

    def _select_ranks(self, rank_counts: FloatArray) -> tuple[FloatArray, FloatArray]:
        rank_starts = np.floor(self._fraction * rank_counts)
        return rank_starts, rank_counts - rank_starts

    def _build_value_table(self, resamples: Resamples, chunk_size: int) -> FloatArray:
        """Accumulate outward from the middle, so that trimmed outliers cause no rounding error."""
        sums = self._sum_chunks(self._terms, resamples, chunk_size)
        lower_sums, upper_sums = np.split(sums[1:], [(len(sums) - 1) // 2])
        lower_table = -lower_sums[::-1].cumsum(axis=0)[::-1]
        return np.concatenate([lower_table, sums[:1], upper_sums.cumsum(axis=0)])


def _center_values(values: FloatArray) -> FloatArray:
    """Subtract the mean of `values`. The result is exactly 0 if they are constant."""
    return values - np.clip(values.mean(), values.min(), values.max()) if len(values) else values


AGGREGATES: frozendict[str, type[Aggregate]] = frozendict(
    mean=Mean,
    sum=Sum,
    count=Sum,  # of an indicator, which the parser builds
    std=StandardDeviation,
    var=Variance,
    median=Median,
    quantile=Quantile,
    trimmed_mean=TrimmedMean,
    corr=Correlation,
)
