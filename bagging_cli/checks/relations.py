"""Detect new rows that violate the relations between columns that held in training."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.checks.findings import Finding
from bagging_cli.dataset.joint_profile import MAX_VIOLATION_FRACTION, Relation
from bagging_cli.dataset.profiles import Profile
from bagging_cli.dataset.reference import PRIOR_COUNT, compute_critical_value, compute_rate_evidence
from bagging_cli.errors import quote_text

MIN_VIOLATION_FRACTION = 0.2  # a heuristic effect size


def count_violations(
    relations: Sequence[Relation],
    values_by_name: Mapping[str, FloatArray],
    profiles: Mapping[str, Profile],
) -> IndexArray:
    """Return the violation count and the tested row count of each relation, in shape (n, 2).

    A linear relation does not extrapolate, so it is tested only within the training ranges.
    """

    def mask_outside_range(name: str) -> FloatArray:
        values, edges = values_by_name[name], profiles[name].edges or [-np.inf, np.inf]
        return np.where((edges[0] <= values) & (values <= edges[-1]), values, np.nan)

    counts = [
        relation.count_violations(
            values_by_name
            if relation.upper_bound is None
            else {name: mask_outside_range(name) for name in relation.column_names}
        )
        for relation in relations
    ]
    return np.array(counts, np.int64).reshape(-1, 2)


def find_broken_relations(
    relations: Sequence[Relation],
    counts: IndexArray,
    train_size: int,
    reported_names: Collection[str | None],
) -> Iterator[Finding]:
    """Yield a finding for each of `relations` that has many violations in `counts`.

    A relation is skipped if one of its columns is in `reported_names` or in an earlier finding.
    """
    reported_names = set(reported_names)
    train_count = MAX_VIOLATION_FRACTION * train_size + PRIOR_COUNT
    for relation, (violation_count, row_count) in zip(relations, counts.tolist(), strict=True):
        evidence = compute_rate_evidence(violation_count, row_count, train_count, train_size)
        if (
            evidence <= compute_critical_value(len(relations))
            or violation_count < MIN_VIOLATION_FRACTION * row_count
            or any(name in reported_names for name in relation.column_names)
        ):
            continue
        reported_names.update(relation.column_names)
        name, *other_names = map(quote_text, relation.column_names)
        predicate = "is below" if relation.upper_bound is None else "disagrees with"
        message = (
            f"{name} {predicate} {' and '.join(other_names)} in {violation_count / row_count:.0%} "
            "of the rows, against under 1% in training. Columns may be swapped or misaligned."
        )
        yield Finding("relation", relation.column_names[0], message)
