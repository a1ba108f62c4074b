"""The options of `bootstrap`."""

from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from bagging_cli.constraints import BOOLEAN, accept_choices, accept_integers, accept_numbers
from bagging_cli.errors import OptionError
from bagging_cli.options import GROUP_HELP, INDEPENDENT_HELP, STRATIFY_HELP, SamplingOptions
from bagging_cli.options.base import Option, OptionGroup, get_options

Method = Literal["bca", "percentile"]

STAT_HELP = "A statistic such as 'median(total)', or with a name, 'mid=median(total)'; repeatable."
BY_HELP = "Estimate the statistics for each value of this column."
BASELINE_HELP = "With `by`, add each segment's difference from this one, and its ratio to it."
LEVEL_OPTION = Option("P", "The confidence level. [default: 0.95]", accept_numbers(0, 1, "()"))
METHOD_HELP = "bca (bias-corrected and accelerated) or percentile. [default: bca]"
METHOD_OPTION = Option("NAME", METHOD_HELP, accept_choices(*get_args(Method)))
REQUIRE_HELP = "A gate, such as 'mid<200', 'mid.high<250' or 'mid.ratio.low>1'; repeatable."
BAGS_HELP = "The number of resamples. [default: 9999]"
BAGS_OPTION = Option("N", BAGS_HELP, accept_integers(2, 1_000_000))
WEIGHT_HELP = "Count rows in proportion to this column."
TIME_HELP = "Draw blocks of rows that are consecutive in this column. [default: detected]"


@dataclass(frozen=True)
class BootstrapOptions(OptionGroup):
    """Options for the statistics, the resampling design and the gates of `bootstrap`."""

    stat: Annotated[tuple[str, ...], Option("EXPRESSION", STAT_HELP)] = ()
    by: Annotated[str | None, Option("COL", BY_HELP)] = None
    baseline: Annotated[str | None, Option("VALUE", BASELINE_HELP)] = None
    level: Annotated[float, LEVEL_OPTION] = 0.95
    method: Annotated[Method, METHOD_OPTION] = "bca"
    require: Annotated[tuple[str, ...], Option("RULE", REQUIRE_HELP)] = ()
    bags: Annotated[int, BAGS_OPTION] = 9999
    seed: Annotated[int, get_options(SamplingOptions)["seed"]] = 0
    weight: Annotated[str | None, Option("COL", WEIGHT_HELP)] = None
    stratify: Annotated[str | None, Option("COL", STRATIFY_HELP)] = None
    group: Annotated[str | None, Option("COL", GROUP_HELP)] = None
    time: Annotated[str | None, Option("COL", TIME_HELP)] = None
    independent: Annotated[bool, Option("", INDEPENDENT_HELP, BOOLEAN)] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.baseline is not None and self.by is None:
            raise OptionError("`baseline` needs `by`.")
        if self.time is not None and self.independent:
            raise OptionError(f"`time={self.time!r}` cannot be used with `independent=True`.")
        # At least one resample must lie beyond each bound.
        if self.bags < (min_count := round(2 / (1 - self.level)) - 1):
            requirement = f"at least {min_count:,} resamples, got `bags={self.bags}`"
            raise OptionError(f"`level={self.level}` needs {requirement}.")
