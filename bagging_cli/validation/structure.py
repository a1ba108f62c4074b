"""Detect the groups and the time order that determine the validation splits of a table."""

from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from bagging_cli.arrays import IndexArray
from bagging_cli.dataset.columns.encoder import IgnoreReason
from bagging_cli.dataset.dataset import SplitStrategy
from bagging_cli.dataset.structure.duplicates import TableHashes, find_duplicate_groups
from bagging_cli.dataset.structure.groups import Groups
from bagging_cli.dataset.structure.timestamps import TimeColumn
from bagging_cli.dataset.training import TrainingTable
from bagging_cli.validation.near_duplicates import find_near_duplicates
from bagging_cli.validation.splitters import INNER_FOLD_COUNT, ExpandingWindowSplitter
from bagging_cli.validation.text_selection import drop_uninformative_text
lazy from bagging_cli.validation.entities import GroupTest
lazy from bagging_cli.validation.time_order import TimeTrial


class TimeLimits(NamedTuple):
    """The effects from which a column is the time. Either one suffices."""

    loss_change: float  # relative, on later rows
    autocorrelation: float  # of the residuals


# Heuristics. A counter needs more evidence than a date, since a table can be sorted by any column.
DATE_LIMITS, COUNTER_LIMITS = TimeLimits(0.1, 0.2), TimeLimits(0.4, 0.35)


@dataclass(frozen=True)
class Structure:
    """A table with its detected groups and time order, its split strategy and its row hashes."""

    dataset: TrainingTable
    split: SplitStrategy
    hashes: TableHashes
    groups: Groups | None = None  # set if the groups of a column are held out together

    def restore_text(self, table: TrainingTable) -> TrainingTable:
        """Return `dataset` with the text columns that it excludes from the original `table`."""
        reasons = {column.name: column.reason for column in self.dataset.schema.columns}
        if IgnoreReason.UNINFORMATIVE_TEXT not in reasons.values():
            return self.dataset
        id_names = [name for name in table.schema.input_names if reasons[name] == IgnoreReason.ID]
        table, design = table.ignore_columns(id_names, IgnoreReason.ID), self.dataset.design
        time_name = self.split.column if self.dataset.time_features else None
        table = replace(table, time_features=table.schema.get_feature_slice(time_name))
        return replace(table, design=design, tuning_design=self.dataset.tuning_design)


def detect_structure(table: TrainingTable, seed: int) -> Structure:
    """Choose among a time, a group, a duplicate-aware and a random split, in that order.

    Structure that the table cannot settle applies to scores only: it is in the `design` of the
    result's dataset, and not in its `tuning_design`.
    """
    table = _drop_row_numbers(drop_uninformative_text(table, seed), seed)
    structure = Structure(table, SplitStrategy(), TableHashes.from_dataset(table))
    if (group_ids := table.design.group_ids) is not None:
        structure = _split_by_groups(structure, group_ids, table.candidates.groups[0])
    if table.candidates.is_independent:
        return structure
    if group_ids is not None:
        return _split_by_time(structure, None, seed) or structure

    if (duplicate_ids := find_duplicate_groups(table, structure.hashes)) is not None:
        structure = _split_by_groups(structure, duplicate_ids)
    if not (group_test := _select_groups(structure, seed)):
        return _split_by_time(structure, None, seed) or structure
    grouped_structure = _apply_group_test(structure, group_test)
    series_structure = structure if group_test.is_series else None
    return _split_by_time(grouped_structure, series_structure, seed) or grouped_structure


def _split_by_groups(
    structure: Structure, group_ids: IndexArray, groups: Groups | None = None
) -> Structure:
    """Return `structure` with the rows of equal `group_ids` held out together."""
    table = replace(
        structure.dataset, design=replace(structure.dataset.design, split_group_ids=group_ids)
    )
    if groups is None or groups.column is None:
        return replace(structure, dataset=table, split=SplitStrategy("copies"))
    return replace(
        structure, dataset=table, split=SplitStrategy("group", groups.column), groups=groups
    )


def _apply_group_test(structure: Structure, group_test: GroupTest) -> Structure:
    """Return `structure` with the groups of `group_test`, which tuning respects if certain."""
    table, column_name = structure.dataset, group_test.groups.column
    if group_test.verdict == "ambiguous":
        structure = replace(structure, dataset=replace(table, tuning_design=table.design))
    elif column_name and group_test.has_constant_target:  # members could only memorize the IDs
        table = _drop_identifiers(table, [column_name])
        structure = replace(structure, dataset=table, hashes=TableHashes.from_dataset(table))
    return _split_by_groups(structure, group_test.group_ids, group_test.groups)


def _split_by_time(
    structure: Structure, series_structure: Structure | None, seed: int
) -> Structure | None:
    """Return `structure` with a time split, or None if no time column affects the score.

    The first time column of each source is tested. If each group is a time series, a time split
    replaces the group split, and is applied to `series_structure`, which lacks the groups.
    """
    certain_design = structure.dataset.tuning_view.design
    structure = series_structure or structure
    for source, columns in groupby(structure.dataset.candidates.time_columns, attrgetter("source")):
        if series_structure and source not in ("option", "date"):
            break  # a counter is too uncertain to replace the more cautious group split
        table, groups = _order_rows(structure.dataset, column := next(columns)), structure.groups
        if source == "option" and not any(ExpandingWindowSplitter(INNER_FOLD_COUNT).split(table)):
            # No group starts late enough to be tested.
            table, groups = replace(table, design=replace(table.design, split_group_ids=None)), None
        if _has_time_effect(table, column, series_structure is not None, seed):
            is_certain = source in ("option", "date") and column.is_sorted
            table = replace(table, tuning_design=None if is_certain else certain_design)
            return Structure(table, SplitStrategy("time", column.name), structure.hashes, groups)
    return None


def _drop_row_numbers(table: TrainingTable, seed: int) -> TrainingTable:
    """Exclude the row numbers of `table` from its inputs, except one that measures time."""
    time_columns = table.candidates.time_columns
    if not (row_numbers := [column for column in time_columns if column.source == "row_number"]):
        return table
    other_columns = [column for column in time_columns if column.source != "row_number"]
    reduced_table = _drop_identifiers(table, [column.name for column in row_numbers])
    if not any(column.is_sorted for column in other_columns):
        trial = TimeTrial(_order_rows(reduced_table, row_numbers[0]), seed)
        if trial.compute_autocorrelation() >= COUNTER_LIMITS.autocorrelation:
            return _drop_identifiers(table, [column.name for column in row_numbers[1:]])
    return replace(reduced_table, candidates=replace(table.candidates, time_columns=other_columns))


def _drop_identifiers(table: TrainingTable, column_names: list[str]) -> TrainingTable:
    """Exclude `column_names` from the inputs, unless an option names them or no input remains."""
    input_names = set(table.schema.input_names)
    dropped_names = input_names.intersection(column_names) - table.forced_names
    if dropped_names == input_names:
        return table
    return table.ignore_columns(dropped_names, IgnoreReason.ID)


def _select_groups(structure: Structure, seed: int) -> GroupTest | None:
    """Return the test of the groups with the greatest effect on the score, if any has one.

    Near-duplicates are searched only if no column defines groups.
    """
    table = structure.dataset
    time_column = table.candidates.time_column
    timestamps = time_column.values if time_column else None

    def run_test(groups: Groups | None) -> GroupTest | None:
        if groups is None:
            return None
        group_test = GroupTest(table, groups, timestamps, seed)
        return None if group_test.verdict == "category" else group_test

    group_tests = list(filter(None, map(run_test, table.candidates.groups)))
    if not any(test.loss_increase for test in group_tests):
        group_tests += filter(
            None, [run_test(find_near_duplicates(table, structure.hashes.rows, seed))]
        )
    return max(
        group_tests, key=lambda test: (test.verdict == "entity", test.loss_increase), default=None
    )


def _has_time_effect(
    table: TrainingTable, time_column: TimeColumn, is_series: bool, seed: int
) -> bool:
    """Return whether the rows of `table` must be scored in the order of `time_column`."""
    if time_column.source in ("option", "row_number"):  # `_drop_row_numbers` tested a row number
        return True
    trial = TimeTrial(table, seed)
    # Later rows of a series have more history to learn from, so a lower loss is no time effect.
    limits = DATE_LIMITS if time_column.source == "date" else COUNTER_LIMITS
    if trial.has_loss_change(limits.loss_change, is_one_sided=is_series):
        return True
    return not is_series and trial.compute_autocorrelation() >= limits.autocorrelation


def _order_rows(table: TrainingTable, time_column: TimeColumn) -> TrainingTable:
    """Return `table` with the timestamps of `time_column` in its design."""
    design = replace(table.design, timestamps=time_column.values)
    time_features = table.schema.get_feature_slice(time_column.name)
    time_features = None if time_column.source == "cycle" else time_features
    return replace(table, design=design, time_features=time_features)
