"""Screen the columns of a training table for row numbers, and for group and time columns.

The screening uses only inexpensive statistics. `bagging_cli.validation` tests the candidates.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from bagging_cli.arrays import FloatArray
from bagging_cli.dataset.column_tasks import map_columns
from bagging_cli.dataset.columns.date_format import DATE_PREFIX_PATTERN, has_format_match
from bagging_cli.dataset.columns.encoder import RawColumn
from bagging_cli.dataset.schema import Target
from bagging_cli.dataset.structure.groups import (
    GroupEvidence,
    Groups,
    GroupScreening,
    select_groups,
)
from bagging_cli.dataset.structure.row_numbers import can_be_time, read_row_numbers
from bagging_cli.dataset.structure.timestamps import (
    TimeColumn,
    detect_time_column,
    rank_time_columns,
)
from bagging_cli.errors import BaggingError
from bagging_cli.io.arrow import Strings, match_pattern
from bagging_cli.options import ReadOptions

MAX_UNUSED_ID_COUNT = 16  # bounds the unused columns that are read only because they may be IDs
NON_ID_PATTERN = r"[-+]?\d*[.,]\d*[1-9]\d*|.{65,}"  # a fraction or a long text


@dataclass(frozen=True)
class StructureCandidates:
    """The columns that may define groups or the time, in descending order of priority."""

    groups: list[Groups] = field(default_factory=list)
    time_columns: list[TimeColumn] = field(default_factory=list)
    row_number_names: list[str] = field(default_factory=list)  # those that cannot be the time
    is_independent: bool = False  # the `independent` option

    @property
    def time_column(self) -> TimeColumn | None:
        """The time column of the highest priority, or None if the rows are declared independent."""
        return None if self.is_independent else next(iter(self.time_columns), None)


def find_candidates(
    columns: Sequence[RawColumn], target: Target, targets: FloatArray, is_independent: bool
) -> StructureCandidates:
    """Screen `columns`. The result is independent of their order."""
    screening = GroupScreening(target, targets, len(columns))

    def screen_column(column: RawColumn) -> tuple[TimeColumn | None, bool, GroupEvidence | None]:
        """Return `column` as a time column, whether it has row numbers, and its group evidence."""
        time_column = None
        with suppress(BaggingError):  # if the column is a feature, its encoder raises the error
            time_column = detect_time_column(column)
        if time_column and time_column.source == "date":
            return time_column, False, None
        row_numbers = read_row_numbers(column, target)
        if row_numbers is not None and screening.is_key(row_numbers):
            row_numbers = None  # the IDs of a panel also restart, in each period
        if row_numbers is not None:
            time_column = TimeColumn(column.name, row_numbers, "row_number", bool(time_column))
        if time_column and not can_be_time(time_column, target, targets):
            time_column = None
        if row_numbers is not None or is_independent:
            return time_column, row_numbers is not None, None
        return time_column, False, screening.test_column(column)

    time_columns, row_number_names, group_evidence = [], [], []
    columns = sorted(columns, key=lambda column: column.name)
    results = map_columns(screen_column, columns, len(targets))
    for column, (time_column, has_row_numbers, evidence) in zip(columns, results, strict=True):
        if time_column:
            time_columns.append(time_column)
        elif has_row_numbers:
            row_number_names.append(column.name)
        if evidence:
            group_evidence.append((evidence, column))
    groups = select_groups(group_evidence, len(targets))
    ranked_columns = rank_time_columns(time_columns)
    return StructureCandidates(groups, ranked_columns, row_number_names, is_independent)


def select_unused_columns(first_cells: dict[int, Strings], options: ReadOptions) -> list[int]:
    """Return the indices of the unused columns whose `first_cells` may be dates or IDs."""
    date_indices, id_indices = list[int](), list[int]()
    for column_index, cells in first_cells.items():
        has_date_prefix = match_pattern(cells, DATE_PREFIX_PATTERN).any()
        if has_date_prefix or has_format_match(cells, options.date_format):
            date_indices.append(column_index)
        elif not match_pattern(cells, NON_ID_PATTERN).any():
            id_indices.append(column_index)
    return date_indices + id_indices[:MAX_UNUSED_ID_COUNT]
