"""The rules of the `require` option, such as rmse.high<5, parsed without code evaluation."""

import re
from dataclasses import dataclass
from operator import ge, gt, le, lt
from typing import Self

from bagging_cli.literals import NUMBER_PATTERN

OPERATORS = frozendict({">=": ge, "<=": le, ">": gt, "<": lt})
RULE_PATTERN = re.compile(
    rf"(.+?)(?:\.(value|low|high))?\s*([<>]=?)\s*({NUMBER_PATTERN})(%?)",
    re.ASCII | re.DOTALL | re.IGNORECASE,
)


@dataclass(frozen=True)
class Requirement:
    """A parsed `rule`, which compares one field of the estimate of `subject` with `limit`."""

    rule: str
    subject: str
    field_name: str  # "value", "low" or "high"
    operator: str
    limit: float

    @classmethod
    def parse_rule(cls, rule: str) -> Self | None:
        """Return the requirement of `rule`, or None if it is malformed."""
        if not (match := RULE_PATTERN.fullmatch(rule.strip())):
            return None
        subject, field_name, operator, limit_text, percent_sign = match.groups()
        limit = float(limit_text) / (100 if percent_sign else 1)
        return cls(rule, subject, (field_name or "value").lower(), operator, limit)

    def accepts(self, value: float | None) -> bool:
        """Return whether `value` is defined and satisfies the rule."""
        return value is not None and bool(OPERATORS[self.operator](value, self.limit))
