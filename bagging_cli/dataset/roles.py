"""Assign each column of a training table its role: target, feature, design column or unused."""

import math
from dataclasses import dataclass

from bagging_cli.arrays import FloatArray
from bagging_cli.dataset.columns.encoder import ColumnType, IgnoreReason
from bagging_cli.dataset.columns.number_format import MAX_EXACT_DIGITS
from bagging_cli.dataset.design import NON_FEATURE_OPTIONS, find_design_columns, is_label_column
from bagging_cli.dataset.target import can_be_classes
from bagging_cli.errors import BaggingError, OptionError, quote_text
from bagging_cli.io.header import Header
from bagging_cli.options import ColumnOptions, SamplingOptions, Task


@dataclass(frozen=True)
class Roles:
    """The roles of a table's columns. All indices refer to the header."""

    target_index: int
    input_indices: list[int]
    forced_types: dict[int, ColumnType]  # from the `categorical` and `text` options
    forced_indices: list[int]  # from the `features` option
    design_indices: dict[str, int]  # by sampling option
    time_index: int | None
    target_copy_indices: list[int]  # the unused columns that have the header cell of the target

    @classmethod
    def from_options(
        cls, header: Header, options: ColumnOptions, sampling: SamplingOptions
    ) -> Roles:
        """Resolve the column names in `options` and `sampling`, and reject conflicting roles."""
        names, target_index = header.names, header.require_column(options.target, "`target`")
        quoted_target = quote_text(names[target_index])
        forced_indices = header.require_columns(options.features, "`features`")
        drop_indices = header.require_columns(options.drop, "`drop`")
        category_indices = header.require_columns(options.categorical, "`categorical`")
        forced_types: dict[int, ColumnType] = dict.fromkeys(category_indices, "category")
        for i in (text_indices := set(header.require_columns(options.text, "`text`"))):
            if i in forced_types:
                raise OptionError(f"`text` and `categorical` both name {quote_text(names[i])}.")
            forced_types[i] = "text"
        option_indices = {"features": forced_indices, "drop": drop_indices, "text": text_indices}
        for option, column_indices in option_indices.items():
            if target_index in column_indices:
                raise OptionError(f"`{option}` names the target, {quoted_target}.")
        design_indices = find_design_columns(header, sampling)
        # A join repeats a column under the same name, and a copy of the target would be a leak.
        target_cell = header.cells[target_index]
        copy_indices = [i for i, cell in enumerate(header.cells) if cell and cell == target_cell]
        copy_indices = [
            i for i in copy_indices if i not in (target_index, *forced_indices, *drop_indices)
        ]
        skip_indices = {target_index, *drop_indices, *copy_indices}
        for option in design_indices.keys() & NON_FEATURE_OPTIONS:
            if (i := design_indices[option]) in (target_index, *forced_indices):
                subject = f"the `{option}` column, {quote_text(names[i])},"
                raise OptionError(f"{subject} cannot be a feature or the target.")
            skip_indices.add(i)
        input_indices = [i for i in forced_indices or range(len(names)) if i not in skip_indices]
        if not input_indices:
            raise BaggingError(f"{header.table_name} has no column left to learn from.")
        time_index = None if options.time is None else header.require_column(options.time, "`time`")
        if time_index == target_index:
            raise OptionError(f"`time` names the target, {quoted_target}.")
        feature_roles = input_indices, forced_types, forced_indices
        return cls(target_index, *feature_roles, design_indices, time_index, copy_indices)

    @property
    def used_indices(self) -> list[int]:
        """The indices of the columns that have a role, without duplicates."""
        role_indices = [self.target_index, *self.input_indices, *self.design_indices.values()]
        return [i for i in dict.fromkeys([*role_indices, self.time_index]) if i is not None]

    def is_forced(self, column_index: int) -> bool:
        """Return whether an option selects the column at `column_index` or specifies its type."""
        return column_index in self.forced_types or column_index in self.forced_indices

    def is_text_required(self, column_index: int, sample: FloatArray, task: Task | None) -> bool:
        """Return whether the column at `column_index` must be read as text.

        `sample` contains the first values of the column, parsed as numbers.
        """
        if column_index == self.target_index and can_be_classes(sample, task):
            return True
        if any(map(math.isfinite, sample[sample >= 10.0**MAX_EXACT_DIGITS].tolist())):
            return True  # distinct long ids can round to the same float
        is_label = is_label_column(column_index, self.design_indices)
        return is_label or column_index in self.forced_types

    def get_ignore_reason(self, column_index: int) -> str:
        """Return the `Column.reason` of a column that is not in `input_indices`."""
        for option in NON_FEATURE_OPTIONS:
            if self.design_indices.get(option) == column_index:
                return f"the {option}"
        is_copy = column_index in self.target_copy_indices
        return "named like the target" if is_copy else IgnoreReason.REQUESTED
