"""Estimate each statistic in each segment, under each resampling design."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from bagging_cli.arrays import AnyArray, FloatArray
from bagging_cli.options.bootstrap import BootstrapOptions
from bagging_cli.records import Key
from bagging_cli.statistics.designs import Design
from bagging_cli.statistics.estimation import (
    CONTRASTS,
    Contrast,
    Distribution,
    Interval,
    compute_distribution,
    estimate_contrast,
)
from bagging_cli.statistics.labels import Segments
from bagging_cli.statistics.statistic import Statistic


@dataclass(frozen=True, kw_only=True)
class StatisticEstimate(Interval):
    """The statistic `name` in the segment `by`, from `rows` rows that exclude `missing` ones."""

    name: Annotated[str, Key("name")]
    by: Annotated[str | None, Key("by")]
    rows: Annotated[int, Key("rows")]
    missing: Annotated[int, Key("missing")]
    difference: Annotated[Interval | None, Key("difference")] = None
    ratio: Annotated[Interval | None, Key("ratio")] = None


class Quantity(NamedTuple):
    """A statistic in a segment, or its `contrast` with the baseline segment."""

    name: str
    by: str | None
    contrast: Contrast | None = None


type Result = tuple[Interval, Distribution]
type Results = dict[Quantity, Result]


class Bootstrap(NamedTuple):
    """The statistics by name, and the segments, strata and weights of the rows."""

    statistics: Mapping[str, Statistic]
    segments: Segments
    strata: AnyArray | None
    weights: FloatArray | None
    options: BootstrapOptions

    def compute_results(self, designs: Sequence[Design]) -> Results:
        """Return the widest interval of each quantity among `designs`, with its distribution."""
        results: Results = {}
        for design in designs:
            for quantity, (interval, distribution) in self._iter_results(design):
                if quantity not in results or interval.width > results[quantity][0].width:
                    results[quantity] = interval, distribution
        return results

    def _iter_results(self, design: Design) -> Iterator[tuple[Quantity, Result]]:
        options, (labels, codes, baseline_index) = self.options, self.segments
        strata = self.strata if self.strata is not None and design.is_nested(self.strata) else None
        distributions = {}
        samples = design.iter_segments(self.segments, strata, options.seed)
        for label, sample in zip(labels, samples, strict=True):
            for name, statistic in self.statistics.items():
                distributions[Quantity(name, label)] = compute_distribution(
                    statistic, sample, self.weights, design, options.bags
                )
        for quantity, distribution in distributions.items():
            yield quantity, (distribution.compute_interval(options), distribution)
        if baseline_index is None:
            return
        is_paired = not design.is_nested(codes)
        for (name, label, _), distribution in distributions.items():
            baseline = distributions[Quantity(name, labels[baseline_index])]
            for contrast in CONTRASTS if distribution is not baseline else ():
                arguments = contrast, distribution, baseline, is_paired, options
                yield Quantity(name, label, contrast), estimate_contrast(*arguments)

    def build_estimates(self, results: Results) -> list[StatisticEstimate]:
        """Return an estimate for each statistic and segment, in that order."""
        intervals = {quantity: interval for quantity, (interval, _) in results.items()}
        return [
            StatisticEstimate(
                **vars(intervals[Quantity(name, label)]),
                name=name,
                by=label,
                rows=results[Quantity(name, label)][1].row_count,
                missing=results[Quantity(name, label)][1].missing_count,
                difference=intervals.get(Quantity(name, label, "difference")),
                ratio=intervals.get(Quantity(name, label, "ratio")),
            )
            for name in self.statistics
            for label in self.segments.labels
        ]
