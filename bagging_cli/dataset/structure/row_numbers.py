"""Detect row numbers. They reveal the row order, and thus the target of a sorted file."""

import numpy as np

from bagging_cli.arrays import FloatArray
from bagging_cli.dataset.columns.encoder import RawColumn
from bagging_cli.dataset.schema import Target
from bagging_cli.dataset.structure.timestamps import TimeColumn
from bagging_cli.significance import Z_CONSERVATIVE

HEAD_ROW_COUNT = 40  # the rows on which most columns are rejected
# An integer measurement has about one tie for every two pairs of consecutive values, so it has this
# many such pairs without a tie with a probability of 1e-5.
MIN_UNIT_STEP_COUNT = 28
# The remaining constants are heuristics.
MIN_HEAD_DISTINCT_FRACTION = 0.9
MAX_TIE_FRACTION = 0.05  # ties per unit step, which allows for a few duplicate rows
# A row number restarts once per concatenated file. A calendar cycle restarts often, or is short.
MAX_RUN_COUNT, MAX_CYCLE_LENGTH = 10, 60
MIN_AUTOCORRELATION = 0.2  # of the target, below which the row order has a negligible effect


def read_row_numbers(column: RawColumn, target: Target) -> FloatArray | None:
    """Return the values of `column` if they are row numbers, and None otherwise.

    Row numbers are dense integers without ties. They may be shuffled, have gaps, or restart.
    """
    head_values = column.take_numbers(slice(HEAD_ROW_COUNT))
    head = [] if head_values is None else head_values.tolist()
    is_distinct = len(set(head)) > MIN_HEAD_DISTINCT_FRACTION * len(head)
    if not (is_distinct and all(map(float.is_integer, head))):
        return None
    values = column.take_numbers(slice(None))
    if values is None or not _are_integers(values):
        return None
    steps = np.diff(values.astype(np.int64))
    run_lengths = np.diff(np.flatnonzero(steps < 0), prepend=-1, append=len(steps))
    has_few_runs = len(run_lengths) <= max(MAX_RUN_COUNT, 2 * len(target.classes))
    if not has_few_runs or run_lengths.max() <= MAX_CYCLE_LENGTH:
        steps = np.diff(np.sort(values.astype(np.int64)))
    unit_step_count = np.count_nonzero(steps == max(np.gcd.reduce(steps[steps > 0]), 1))
    has_few_ties = np.count_nonzero(steps == 0) <= MAX_TIE_FRACTION * unit_step_count
    return values if has_few_ties and unit_step_count >= MIN_UNIT_STEP_COUNT else None


def _are_integers(values: FloatArray) -> bool:
    return bool(((values == np.floor(values)) & (np.abs(values) < 2**53)).all())


def can_be_time(column: TimeColumn, target: Target, targets: FloatArray) -> bool:
    """Return whether `targets`, in the order of the counter `column`, resemble a time series.

    They do not if the rows were sorted by their target. A row number must also be unique, and
    consecutive targets must be correlated.
    """
    sort_order = np.argsort(column.values, kind="stable")
    ordered_targets = targets[sort_order]
    signs = np.sign(np.diff(ordered_targets))
    if target.is_classification:
        is_sorted_by_target = np.count_nonzero(signs) < 2 * len(target.classes)
    else:
        is_sorted_by_target = abs(signs.sum()) == np.count_nonzero(signs)
    if is_sorted_by_target or column.source != "row_number":
        return not is_sorted_by_target
    if np.mean(np.diff(column.values[sort_order]) == 0) > MAX_TIE_FRACTION:
        return False
    scores = target.standardize_values(ordered_targets)
    autocorrelation = (scores[:, 1:] * scores[:, :-1]).sum(axis=0).mean()
    return bool(autocorrelation >= max(MIN_AUTOCORRELATION, Z_CONSERVATIVE / len(targets) ** 0.5))
