"""Report duplicate rows, and rows with equal features but conflicting targets."""

import numpy as np

from bagging_cli.arrays import IndexArray
from bagging_cli.checks.findings import MAX_REPORTED_LINES, Finding
from bagging_cli.dataset.structure import duplicates
from bagging_cli.errors import quote_text
from bagging_cli.validation.structure import Structure

# A heuristic: a row that chance would repeat this often is not a duplicate.
MAX_COLLISION_COUNT = 0.1
MIN_REPORTED_FRACTION = 0.01  # a heuristic: fewer duplicate rows cannot affect a score


def find_duplicates(structure: Structure) -> list[Finding]:
    """Return findings for duplicate rows and for equal feature rows with different targets.

    A row is reported only if its expected number of random collisions is below MAX_COLLISION_COUNT.
    """
    table = structure.dataset
    feature_match_counts = duplicates.count_equal_rows(structure.hashes.features)
    if feature_match_counts.max() == 1:
        return []
    collision_counts = duplicates.estimate_collisions(list(table.feature_values), len(table))
    is_rare = collision_counts < MAX_COLLISION_COUNT
    row_match_counts = duplicates.count_equal_rows(structure.hashes.rows)
    findings = []

    def add_finding(row_indices: IndexArray, description: str) -> None:
        location = table.origin.format_location(int(row_indices[0]))
        message = f"{len(row_indices):,} rows {description}; the first is {location}."
        line_numbers = list(map(table.origin.get_line_number, row_indices[:MAX_REPORTED_LINES]))
        findings.append(Finding("duplicate", None, message, line_numbers))

    duplicate_indices = np.flatnonzero(is_rare & (row_match_counts > 1))
    if len(duplicate_indices) >= MIN_REPORTED_FRACTION * len(table):
        has_groups = table.design.split_group_ids is not None
        suffix = ", so scores hold them out together" if has_groups else ""
        add_finding(duplicate_indices, f"have an exact copy{suffix}")
    if len(conflict_indices := np.flatnonzero(is_rare & (feature_match_counts > row_match_counts))):
        name = quote_text(table.schema.target.name)
        add_finding(conflict_indices, f"match another row in every feature but not in {name}")
    return findings
