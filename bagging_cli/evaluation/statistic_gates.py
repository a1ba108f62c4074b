"""The gates of `bootstrap`, such as p95.high<250 or conversion.difference.low>0."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Annotated

from bagging_cli.errors import OptionError, OptionValueError, format_list, quote_text
from bagging_cli.evaluation.rules import Requirement
from bagging_cli.records import Key
from bagging_cli.statistics.estimation import CONTRASTS, MIN_ROW_COUNT
from bagging_cli.statistics.report import StatisticEstimate


@dataclass(frozen=True)
class StatisticGateResult:
    """The result of `rule` in the segment `by`. The tested `value` is None if it is undefined."""

    rule: Annotated[str, Key("rule")]
    passed: Annotated[bool, Key("passed")]
    value: Annotated[float | None, Key("value")]
    by: Annotated[str | None, Key("by")]


@dataclass(frozen=True)
class StatisticGate:
    """A `requirement` on the statistic `name`, or on its `contrast` with the baseline segment."""

    requirement: Requirement
    name: str
    contrast: str | None = None

    @classmethod
    def from_rule(cls, rule: str, names: Collection[str], has_baseline: bool) -> StatisticGate:
        """Parse `rule`, which must start with one of the statistics' `names`."""
        if requirement := Requirement.parse_rule(rule):
            if requirement.subject in names:
                return cls(requirement, requirement.subject)
            name, _, contrast = requirement.subject.rpartition(".")
            if name in names and contrast.lower() in CONTRASTS:
                if not has_baseline:
                    raise OptionError(f"the gate {quote_text(rule)} needs `baseline`.")
                return cls(requirement, name, contrast.lower())
        name_list = format_list(map(quote_text, names))
        examples = "'NAME.high<5' or 'NAME.ratio.low>1'"
        raise OptionValueError("require", rule, f"a rule such as {examples} on {name_list}")

    def check_estimates(self, estimates: Sequence[StatisticEstimate]) -> list[StatisticGateResult]:
        """Test each segment with enough rows. Fail if there is none, or the field is undefined."""
        requirement, rule, results = self.requirement, self.requirement.rule, []
        for estimate in estimates:
            interval = getattr(estimate, self.contrast) if self.contrast else estimate
            row_count = estimate.rows + estimate.missing
            has_enough_rows = estimate.by is None or row_count >= MIN_ROW_COUNT
            if estimate.name == self.name and interval and has_enough_rows:
                value = getattr(interval, requirement.field_name)
                results.append(
                    StatisticGateResult(rule, requirement.accepts(value), value, estimate.by)
                )
        return results or [StatisticGateResult(rule, False, None, None)]
