"""The gates of `evaluate`: requirements on metrics, such as accuracy>=0.9."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from bagging_cli.errors import OptionError, OptionValueError, quote_text
from bagging_cli.evaluation.confidence import Estimate
from bagging_cli.evaluation.metrics import METRICS
from bagging_cli.evaluation.rules import Requirement
from bagging_cli.options import Task
from bagging_cli.records import Key, OptionalKey

# What a metric lacks if the report omits it, by the sum that it requires.
REMEDIES = frozendict(
    positives="needs `positive`, since there are more than two classes",
    width="needs `interval`",
    **dict.fromkeys(["rmsle", "deviance"], "needs targets of at least 0"),
)

SegmentVerdict = Literal["passed", "inconclusive", "failed", "skipped"]


@dataclass(frozen=True)
class SegmentResult:
    """The `verdict` of a gate on one `segment`, with the tested `value` unless it is skipped."""

    segment: Annotated[str | None, Key("segment")]
    verdict: Annotated[SegmentVerdict, Key("verdict")]
    value: Annotated[float | None, Key("value")]


@dataclass(frozen=True)
class GateResult:
    """The `rule` text of one gate, and whether it `passed` on all rows and no segment failed."""

    rule: Annotated[str, Key("rule")]
    passed: Annotated[bool, Key("passed")]
    segments: Annotated[list[SegmentResult] | None, OptionalKey("segments")] = field(
        default=None, kw_only=True
    )


@dataclass(frozen=True)
class MetricGateResult(GateResult):
    """A gate result with the tested `value`, which is None if the metric is undefined."""

    value: Annotated[float | None, Key("value")]


class Gate(Requirement):
    """A requirement on the `Estimate` of a metric."""

    @classmethod
    def from_rule(cls, rule: str) -> Gate:
        """Parse `rule`. Raise OptionValueError if it is malformed or names an unknown metric."""
        if not (gate := cls.parse_rule(rule)):
            requirement = "a rule such as 'accuracy>=0.9' or 'rmse.high<5', in quotes"
            raise OptionValueError("require", rule, requirement)
        if gate.metric not in METRICS:
            raise OptionValueError("require", rule, f"a rule on one of {', '.join(METRICS)}")
        return gate

    @property
    def metric(self) -> str:
        return self.subject.lower()

    def validate_task(self, task: Task) -> None:
        """Raise OptionValueError unless the rule's metric belongs to `task`."""
        names = [metric.name for metric in METRICS.values() if metric.task == task]
        if self.metric not in names:
            requirement = f"a rule on a metric for {task} ({', '.join(names)})"
            raise OptionValueError("require", self.rule, requirement)

    def check_metrics(self, metrics: dict[str, Estimate]) -> GateResult:
        """Evaluate the rule on `metrics`. The gate fails if its metric is undefined.

        Raise OptionError if the metric is absent, because it needs another option.
        """
        if self.metric not in metrics:
            remedy = REMEDIES[METRICS[self.metric].required_sum]
            raise OptionError(f"the gate {quote_text(self.rule)} {remedy}.")
        value = getattr(metrics[self.metric], self.field_name)
        return MetricGateResult(self.rule, self.accepts(value), value)
