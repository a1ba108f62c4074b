"""The result types of the `check` command, and the kinds of finding."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Annotated, Any

from bagging_cli.errors import OptionValueError
from bagging_cli.records import Key, to_builtins

TRAINING_KINDS = ("leak", "outlier", "group", "time", "duplicate", "label", "id", "constant")
LIMIT_KINDS = ("size", "stale")  # of `min_rows` and `max_age`
NEW_DATA_KINDS = (
    "schema",
    "unseen",
    "missing",
    "range",
    "drift",
    "relation",
    "duplicate",
    *LIMIT_KINDS,
)
FINDING_KINDS = tuple(dict.fromkeys(TRAINING_KINDS + NEW_DATA_KINDS))
# The kinds that fail a check if `fail_on` is None.
TRAINING_FAILING_KINDS = ("leak", "outlier")
NEW_DATA_FAILING_KINDS = ("schema", "missing", "drift", "relation", "duplicate", *LIMIT_KINDS)
MAX_REPORTED_LINES = 100  # line numbers per finding, to bound the size of a report


@dataclass(frozen=True)
class Finding:
    """One data-quality finding. `column` is None if the finding applies to entire rows.

    `lines` contains the line numbers of up to MAX_REPORTED_LINES affected rows.
    """

    kind: Annotated[str, Key("kind")]
    column: Annotated[str | None, Key("column")]
    message: Annotated[str, Key("message")]
    lines: Annotated[list[int], Key("lines")] = field(default_factory=list)


@dataclass(frozen=True)
class CheckReport:
    """The `findings` of a check. `failing` lists the finding kinds that are also in `fail_on`."""

    findings: list[Finding]
    failing: list[str]

    @property
    def passed(self) -> bool:
        return not self.failing

    def describe(self) -> dict[str, Any]:
        """Return the report as a JSON-serializable dictionary."""
        return {"findings": to_builtins(self.findings)}


def resolve_failing_kinds(fail_on: Collection[str] | None, has_model: bool) -> set[str]:
    """Validate `fail_on`, and return the kinds of finding that fail the check.

    LIMIT_KINDS are found only on request, so they fail unless `fail_on` is empty.
    """
    default_kinds = NEW_DATA_FAILING_KINDS if has_model else TRAINING_FAILING_KINDS
    failing_kinds = set(default_kinds if fail_on is None else fail_on)
    possible_kinds = NEW_DATA_KINDS if has_model else TRAINING_KINDS
    if unknown_kinds := failing_kinds.difference(FINDING_KINDS):
        kind_list = ", ".join(FINDING_KINDS)
        raise OptionValueError("fail_on", min(unknown_kinds), f"any of {kind_list}, or none")
    if failing_kinds and failing_kinds.isdisjoint(possible_kinds):
        option_name = "`model`" if has_model else "`target`"
        requirement = f"a kind that {option_name} can report ({', '.join(possible_kinds)})"
        raise OptionValueError("fail_on", ",".join(sorted(failing_kinds)), requirement)
    return failing_kinds.union(LIMIT_KINDS) if failing_kinds else failing_kinds
