"""Read a training table: infer the schema from all labeled rows, and encode those rows."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bagging_cli.allocator import release_unused_memory
from bagging_cli.arrays import BoolArray, FloatArray
from bagging_cli.dataset import unlabeled
from bagging_cli.dataset.column_tasks import map_columns
from bagging_cli.dataset.columns import ENCODERS, infer_column
from bagging_cli.dataset.columns import encoder as base
from bagging_cli.dataset.columns.encoder import Column, ColumnType, RawColumn
from bagging_cli.dataset.columns.identifiers import has_id_name, is_nearly_unique
from bagging_cli.dataset.columns.number import add_number_summaries
from bagging_cli.dataset.columns.text import TextColumn
from bagging_cli.dataset.dataset import Dataset, Design
from bagging_cli.dataset.design import read_design
from bagging_cli.dataset.level_order import flag_ordered_categories
from bagging_cli.dataset.raw_columns import RELEASE_INTERVAL_CELLS, RawTable, read_raw_table
from bagging_cli.dataset.roles import Roles
from bagging_cli.dataset.schema import Schema, Target, get_input_sort_key
from bagging_cli.dataset.structure.candidates import StructureCandidates, find_candidates
from bagging_cli.dataset.structure.groups import Groups, compute_group_keys
from bagging_cli.dataset.structure.timestamps import parse_time_column
from bagging_cli.dataset.target import infer_target
from bagging_cli.errors import BaggingError, format_list, quote_text, report_anomaly
from bagging_cli.io.header import Header
from bagging_cli.io.table import Origin, Table, convert_labels
from bagging_cli.options import ColumnOptions, SamplingOptions, Task

type ColumnsByIndex = dict[int, Column]


@dataclass(frozen=True)
class TrainingTable(Dataset):
    """A dataset with the source location of each row and the metadata from schema inference."""

    origin: Origin
    labeled_mask: BoolArray  # (file_row_count,); the rows of the file that are in the dataset
    candidates: StructureCandidates
    unlabeled_values: dict[str, FloatArray]  # by input name, its encoding in the unlabeled rows
    # By name, the mask of the non-missing rows of each incomplete id or text column.
    presence_masks: dict[str, BoolArray]
    id_like_names: list[str]  # the inferred text columns that can also be identifiers
    forced_names: set[str]  # the inputs that an option names


def read_training_table(
    table: Table, options: ColumnOptions, sampling: SamplingOptions
) -> TrainingTable:
    """Read `table`, infer its schema and structure, and encode its labeled rows."""
    header, read_options = table.header, table.options
    roles = Roles.from_options(header, options, sampling)
    stored_types: dict[int, ColumnType] = dict.fromkeys(table.categorical_indices, "category")
    roles = replace(roles, forced_types=stored_types | roles.forced_types)
    raw_table = _read_columns(table, roles, options)
    labeled_mask = _find_labeled_rows(raw_table.columns[roles.target_index], options.task)
    unlabeled_columns = _pop_rows(raw_table, ~labeled_mask, roles.input_indices)
    target, targets = _read_target(table, raw_table, roles, options)
    design = read_design(raw_table, roles.design_indices)

    candidates = _find_candidates(raw_table, roles, target, targets, design, options.independent)
    input_columns = _infer_inputs(raw_table, header, roles)
    input_columns |= _ignore_row_numbers(input_columns, roles, candidates.row_number_names)
    columns = [
        input_columns.get(i) or base.IgnoredColumn(name, reason=roles.get_ignore_reason(i))
        for i, name in enumerate(header.names)
        if i != roles.target_index
    ]
    na = list(read_options.na)
    schema = Schema(target, columns, raw_table.delimiter, na, read_options.date_format)
    presence_masks, id_like_names = {}, []
    for i, column in input_columns.items():
        is_text = isinstance(column, TextColumn)
        if column.missing_count and (is_text or column.reason == base.IgnoreReason.ID):
            presence_masks[column.name] = ~raw_table.columns[i].missing_mask
        if is_text and not roles.is_forced(i) and is_nearly_unique(raw_table.columns[i]):
            id_like_names.append(column.name)
    training_table = TrainingTable(
        schema,
        _encode_features(raw_table, input_columns, schema),
        targets,
        design,
        raw_table.origin,
        labeled_mask,
        candidates,
        _encode_unlabeled_rows(unlabeled_columns, input_columns),
        presence_masks,
        id_like_names,
        {header.names[i] for i in roles.input_indices if roles.is_forced(i)},
    )
    return flag_ordered_categories(training_table)


def _read_columns(table: Table, roles: Roles, options: ColumnOptions) -> RawTable:
    """Read the columns in `roles.used_indices`, and any other candidate group or time columns."""
    unused_indices = set(range(len(table.header))) - {*roles.used_indices, *table.opaque_indices}
    optional_indices = [] if options.independent else sorted(unused_indices)
    is_text_required = partial(roles.is_text_required, task=options.task)
    return read_raw_table(table, roles.used_indices, is_text_required, optional_indices)


def _pop_rows(table: RawTable, row_mask: BoolArray, indices: list[int]) -> dict[int, RawColumn]:
    """Remove the rows selected by `row_mask` from `table`.

    Return the removed cells of the columns at `indices`, keyed by column index.
    """
    if not row_mask.any():
        return {}
    origin = table.origin[row_mask]
    columns = {i: table.columns[i].take(row_mask, origin) for i in indices}
    table.filter_rows(~row_mask)
    return columns


def _read_target(
    table: Table, raw_table: RawTable, roles: Roles, options: ColumnOptions
) -> tuple[Target, FloatArray]:
    """Infer and encode the target, and warn if another column has the same header cell."""
    name = table.header.cells[roles.target_index]
    if roles.target_copy_indices:
        message = f"several columns are called {quote_text(name)}. The first is the target."
        report_anomaly(message, table.options.strict)
    column = raw_table.columns[roles.target_index]
    target, targets = infer_target(column, raw_table.get_hints(), options)
    is_text_column = table.is_text_column(roles.target_index)
    if is_text_column and convert_labels(target.classes) != target.classes:
        target = replace(target, has_text_labels=True)
    return target, targets


def _find_candidates(
    table: RawTable,
    roles: Roles,
    target: Target,
    targets: FloatArray,
    design: Design,
    is_independent: bool,
) -> StructureCandidates:
    """Screen the columns of `table`. The `group` and `time` options take precedence."""
    design_indices = (roles.target_index, roles.time_index, roles.design_indices.get("weight"))
    columns = [column for i, column in table.columns.items() if i not in design_indices]
    candidates = find_candidates(columns, target, targets, is_independent)
    if design.group_ids is not None:
        column = table.columns[roles.design_indices["group"]]
        groups = Groups(design.group_ids, column.name, compute_group_keys(column))
        candidates = replace(candidates, groups=[groups])
    if roles.time_index is not None:
        time_column = parse_time_column(table.columns[roles.time_index], table.get_hints())
        candidates = replace(candidates, time_columns=[time_column, *candidates.time_columns])
    return candidates


def _find_labeled_rows(target: RawColumn, task: Task | None) -> BoolArray:
    """Return the mask of the labeled rows of `target`, and report the unlabeled rows."""
    options = target.options
    if isinstance(target.cells, np.ndarray):
        is_missing, marker_counts = ~np.isfinite(target.cells), Counter[str]()
    else:
        value_mask = unlabeled.is_unlabeled(target.numbers, target.numbers, options.na, task)
        is_missing = value_mask[target.text.codes]
        marker_counts = unlabeled.count_markers(target.text, value_mask)
        unlabeled.reject_ambiguous_marker(
            target.name, target.numbers, marker_counts, len(is_missing), options.na
        )
    if (missing_count := int(is_missing.sum())) == len(is_missing):
        raise unlabeled.make_no_labels_error(target.origin.table_name, target.name)
    unlabeled.report_unlabeled_rows(missing_count, target.name, options.strict, marker_counts)
    return ~is_missing


def _infer_inputs(table: RawTable, header: Header, roles: Roles) -> ColumnsByIndex:
    """Infer the type of each column in `roles.input_indices`. The result is in feature order."""

    def infer_input(i: int) -> Column:
        hints = table.get_hints(i not in forced_indices, has_id_name(header.cells[i]))
        return infer_column(table.columns[i], hints, roles.forced_types.get(i))

    forced_indices, row_count = set(roles.forced_indices), len(table.origin.lines)
    indices = sorted(roles.input_indices, key=lambda i: get_input_sort_key(header.names[i]))
    add_number_summaries([table.columns[i] for i in indices], row_count)
    columns = dict(zip(indices, map_columns(infer_input, indices, row_count), strict=True))
    if not any(column.is_input for column in columns.values()):
        reasons = (f"{quote_text(column.name)} is {column.reason}" for column in columns.values())
        remedy = "To include a column, name it in `features` or `text`."
        error_text = f"has no column to learn from: {format_list(reasons)}"
        raise BaggingError(f"{header.table_name} {error_text}. {remedy}")
    return columns


def _ignore_row_numbers(columns: ColumnsByIndex, roles: Roles, names: list[str]) -> ColumnsByIndex:
    """Return replacements of the unforced `columns` in `names`, unless no input would remain."""
    replacements: ColumnsByIndex = {
        i: base.IgnoredColumn(column.name, column.missing_count, base.IgnoreReason.ID)
        for i, column in columns.items()
        if column.name in names and not roles.is_forced(i)
    }
    return replacements if any(c.is_input for c in (columns | replacements).values()) else {}


def _encode_features(table: RawTable, columns: ColumnsByIndex, schema: Schema) -> FloatArray:
    """Return the feature matrix, removing each column from `table` to limit peak memory."""
    feature_values = np.empty((len(schema.feature_specs), row_count := len(table.origin.lines)))
    feature_slices = {column.name: bounds for column, bounds in schema.iter_feature_slices()}
    release_interval = max(RELEASE_INTERVAL_CELLS // row_count, 1)

    def encode_input(item: tuple[int, int]) -> None:
        column_count, column_index = item
        if column_count % release_interval == 0:
            release_unused_memory()
        column, raw_column = columns[column_index], table.columns.pop(column_index)
        if column.is_input:
            encoder = ENCODERS[column.type](column, raw_column.options)
            features = encoder.extract_features(encoder.encode_column(raw_column))
            for i, values in enumerate(features, feature_slices[column.name].start):
                feature_values[i] = values

    # Adjacent columns share an array, which is freed with the last of them.
    map_columns(encode_input, list(enumerate(sorted(columns), 1)), row_count)
    return feature_values


def _encode_unlabeled_rows(
    raw_columns: dict[int, RawColumn], columns: ColumnsByIndex
) -> dict[str, FloatArray]:
    """Return the encoded values of the inputs in `raw_columns`, keyed by column name.

    A column that raises BaggingError is omitted, because unlabeled rows are not used for fitting.
    """
    values_by_name = {}
    for column_index, raw_column in raw_columns.items():
        if (column := columns.get(column_index)) and column.is_input:
            encoder = ENCODERS[column.type](column, raw_column.options)
            with suppress(BaggingError):
                values_by_name[column.name] = encoder.encode_column(raw_column).values
    return values_by_name
