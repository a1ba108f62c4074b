"""Report the group column and the time column that validation splits use."""

from bagging_cli.checks.findings import Finding
from bagging_cli.errors import quote_text
from bagging_cli.validation.structure import Structure


def describe_structure(structure: Structure) -> list[Finding]:
    """Return a finding for the group column and for the time column of `structure`, if any."""
    findings = []
    if (groups := structure.groups) and groups.column:
        message = (
            f"{quote_text(groups.column)} makes {len(groups.sizes):,} groups of "
            f"rows, so scores hold out whole groups. `group={groups.column!r}` selects it "
            "and takes it out of the features. `independent=True` turns this off."
        )
        findings.append(Finding("group", groups.column, message))
    if structure.split.by == "time" and (column := structure.split.column):
        message = f"{quote_text(column)} orders the rows, so scores are measured on later rows."
        hint = f"`time={column!r}` selects it, and `independent=True` turns this off."
        findings.append(Finding("time", column, f"{message} {hint}"))
    return findings
