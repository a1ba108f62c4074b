"""An encoded table as arrays, independent of files, line numbers and cell formats."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, Self

from bagging_cli.arrays import AnyArray, FloatArray, IndexArray
from bagging_cli.dataset.columns.encoder import IgnoredColumn
from bagging_cli.dataset.schema import Schema
from bagging_cli.records import Key


@dataclass(frozen=True)
class Design:
    """The sampling and validation design.

    Each field is either None or an array of shape (row_count,).
    """

    weights: FloatArray | None = None
    strata: IndexArray | None = None
    group_ids: IndexArray | None = None  # rows with one id are sampled together
    # Rows with one id are held out together. The ids are those of groups or of duplicates.
    split_group_ids: IndexArray | None = None
    timestamps: FloatArray | None = None  # set if each row must be predicted from earlier rows only

    def __getitem__(self, row_indices: AnyArray) -> Design:
        field_arrays = vars(self).values()
        return Design(*(None if array is None else array[row_indices] for array in field_arrays))


@dataclass(frozen=True)
class Dataset:
    """The features, targets and design of the labeled rows."""

    schema: Schema
    feature_values: FloatArray  # (feature_count, row_count); numbers, level codes, NaN if missing
    targets: FloatArray  # (row_count,); numbers or class codes
    design: Design
    # The feature indices of the time column.
    time_features: slice | None = field(default=None, kw_only=True)
    # The design that fitting and tuning respect, if `design` also has structure that is uncertain.
    tuning_design: Design | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def hashed_columns(self) -> list[FloatArray]:
        """The arrays that identify a row: the features, followed by the target."""
        return [*self.feature_values, self.targets]

    @property
    def tuning_view(self) -> Self:
        """The dataset with only the structure that is certain, sharing all arrays."""
        return replace(self, design=self.tuning_design or self.design, tuning_design=None)

    def take(self, row_indices: IndexArray) -> Dataset:
        """Return a copy of the dataset restricted to the rows at `row_indices`."""
        feature_values = self.feature_values.take(row_indices, axis=1)
        targets, design = self.targets[row_indices], self.design[row_indices]
        time_features = self.time_features
        return Dataset(self.schema, feature_values, targets, design, time_features=time_features)

    def ignore_columns(self, column_names: Collection[str], reason: str) -> Self:
        """Return a copy in which the inputs in `column_names` are ignored for `reason`.

        This method changes feature indices, so it must be called before `time_features` is set.
        """
        if not column_names:
            return self
        columns = list(self.schema.columns)
        for i, column in enumerate(columns):
            if column.name in column_names:
                columns[i] = IgnoredColumn(column.name, column.missing_count, reason)
        feature_mask = [spec.column.name not in column_names for spec in self.schema.feature_specs]
        schema = replace(self.schema, columns=columns)
        return replace(self, schema=schema, feature_values=self.feature_values[feature_mask])


@dataclass(frozen=True)
class SplitStrategy:
    """What rows are held out `by`, and the name of the group or time `column`, if any."""

    by: Annotated[Literal["random", "copies", "group", "time"], Key("by")] = "random"
    column: Annotated[str | None, Key("column")] = None
