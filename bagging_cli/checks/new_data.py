"""Check new rows against the training profiles stored in a bundle.

Each `_describe_` function returns the text that follows the column name in the finding message, or
an empty string if there is no finding.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bagging_cli.bundle.manifest import Manifest
from bagging_cli.checks.column_comparison import ColumnComparison, TableSummarizer
from bagging_cli.checks.drift import describe_drift
from bagging_cli.checks.findings import NEW_DATA_FAILING_KINDS, Finding
from bagging_cli.checks.freshness import check_age
from bagging_cli.checks.relations import count_violations, find_broken_relations
from bagging_cli.checks.repeats import RepeatCounter, hash_input_rows
from bagging_cli.dataset.columns.category import CategoryColumn
from bagging_cli.dataset.columns.date import DateColumn
from bagging_cli.dataset.columns.encoder import Column
from bagging_cli.dataset.columns.number import NumberColumn
from bagging_cli.dataset.extreme_values import ExtremeValueCounter
from bagging_cli.dataset.profiles import Profile
from bagging_cli.dataset.reference import compute_critical_value
from bagging_cli.dataset.schema import Schema
from bagging_cli.dataset.transform import EncodedRows, Transformer
from bagging_cli.dataset.unlabeled import parse_labels
from bagging_cli.errors import format_count, quote_text
from bagging_cli.io.header import Header, find_absent_names
from bagging_cli.io.table import Batch, Table, make_no_rows_error
from bagging_cli.options.check import NewDataOptions, parse_age

MAX_DATED_REPEAT_FRACTION = 0.03  # a heuristic: a lower rate stays small on a day with more rows
INFINITY_VALUE = 1e150  # stands for an infinity; it is beyond every limit, and its square is finite
MIN_OUT_OF_RANGE_FRACTION = 0.01  # a smaller fraction is reported only if a value is extreme


def check_new_data(
    table: Table,
    paths: Sequence[str],
    manifest: Manifest,
    drop: Sequence[str],
    options: NewDataOptions,
) -> list[Finding]:
    """Return the findings for `table`, read from `paths`, without the columns in `drop`."""
    columns, findings = _select_columns(table.header, manifest, drop)
    scan = TableScan(manifest, replace(manifest.schema, columns=columns))
    scan.read_table(table)
    if options.min_rows and scan.row_count < options.min_rows:
        count_text = f"{table.name} has {format_count(scan.row_count, 'row')}"
        findings.append(Finding("size", None, f"{count_text}; `min_rows` is {options.min_rows:,}."))
    elif not scan.row_count:
        raise make_no_rows_error(table)
    if options.max_age and scan.row_count:
        findings += check_age(scan.comparisons, paths, parse_age(options.max_age))
    if scan.comparisons:
        findings += scan.check_columns()
        findings += scan.check_relations(findings)
        findings += scan.check_repeats()
    return findings


def _select_columns(
    header: Header, manifest: Manifest, drop: Sequence[str]
) -> tuple[list[Column], list[Finding]]:
    """Return the model's inputs to check, and a finding for each one that `header` lacks."""
    schema = manifest.schema
    column_names = [column.name for column in schema.columns]
    column_names += find_absent_names(header.names, column_names)
    full_header = Header("the model", column_names)
    dropped_names = {full_header.names[i] for i in full_header.require_columns(drop, "`drop`")}
    columns, findings = list[Column](), []
    for column, profile in zip(schema.inputs, manifest.profiles, strict=True):
        if column.name in dropped_names:
            continue
        if header.find_column(column.name) is None:
            message = header.describe_missing_column(column.name, "the model")
            findings.append(Finding("schema", column.name, message))
        elif isinstance(column, CategoryColumn):  # unseen levels must differ from missing values
            columns.append(replace(column, interpolates_unseen=True))
        elif isinstance(column, NumberColumn) and not _has_infinities(column, profile):
            columns.append(replace(column, infinity_values=(-INFINITY_VALUE, INFINITY_VALUE)))
        else:
            columns.append(column)
    return columns, findings


def _has_infinities(column: NumberColumn, profile: Profile) -> bool:
    """Return whether the training values of `column` include the replacement of an infinity."""
    return not {profile.edges[0], profile.edges[-1]}.isdisjoint(column.infinity_values or ())


class TableScan:
    """The statistics of one pass over new rows, for `schema`, a subset of the model's columns."""

    def __init__(self, manifest: Manifest, schema: Schema) -> None:
        self._manifest, self._schema = manifest, schema
        self._profiles = dict(zip(manifest.schema.input_names, manifest.profiles, strict=True))
        relations = manifest.joint_profile.relations if manifest.joint_profile else []
        input_names = set(schema.input_names)
        self._relations = [item for item in relations if input_names.issuperset(item.column_names)]
        self._violation_counts = np.zeros((len(self._relations), 2), np.int64)
        self._repeats = RepeatCounter()
        self.row_count = 0
        self.comparisons: list[ColumnComparison] = []  # empty if there is no row or no column

    def read_table(self, table: Table) -> None:
        """Accumulate the statistics of all rows of `table`."""
        schema, profiles = self._schema, self._profiles
        if not schema.inputs:
            self.row_count = table.count_rows()
            return
        transformer = Transformer(table, schema)
        self._extreme_values = ExtremeValueCounter(schema, profiles)
        summarizer = TableSummarizer(schema, [profiles[name] for name in schema.input_names])
        feature_slices = {column.name: bounds for column, bounds in schema.iter_feature_slices()}
        related_names = {name for relation in self._relations for name in relation.column_names}

        def summarize_batch(batch: Batch, encoded_rows: EncodedRows) -> tuple[Any, ...]:
            features = encoded_rows.feature_values
            values_by_name = {name: features[feature_slices[name].start] for name in related_names}
            return (
                summarizer.summarize_batch(features, batch.lines),
                hash_input_rows(batch, transformer.column_indices, schema, features),
                count_violations(self._relations, values_by_name, profiles),
                self._extreme_values.count_values(features),
            )

        table_summary = None
        batch_results = transformer.map_batches(summarize_batch, "Checking")
        for batch_summary, hashes, violation_counts, extreme_counts in batch_results:
            if table_summary:
                table_summary.add_batch(batch_summary)
            table_summary = table_summary or batch_summary
            self.row_count += len(hashes)
            self._repeats.add_hashes(hashes)
            self._violation_counts += violation_counts
            self._extreme_values.add_counts(extreme_counts)
        critical_value = compute_critical_value(len(schema.inputs))
        summaries = summarizer.split_summary(table_summary) if table_summary else ()
        self.comparisons = [
            ColumnComparison(column, profiles[column.name], critical_value, summary, diagnostics)
            for column, summary, diagnostics in zip(
                schema.inputs, summaries, transformer.diagnostics, strict=False
            )
        ]

    def check_columns(self) -> Iterator[Finding]:
        """Yield the findings for each column. A type change suppresses its other findings."""
        for index, comparison in enumerate(self.comparisons):
            name, summary = comparison.column.name, comparison.summary
            messages = {"schema": _describe_type_change(comparison)}
            if not messages["schema"]:
                messages["missing"] = _describe_missing_values(comparison)
            if not messages["schema"] and name != self._manifest.group_column:  # new IDs are normal
                extreme_values = self._extreme_values
                messages["unseen"] = _describe_unseen_levels(comparison)
                messages["range"] = _describe_out_of_range(
                    comparison, extreme_values.get_far_count(index)
                )
                messages["drift"] = describe_drift(comparison) or extreme_values.describe_column(
                    index, comparison, summary.present_count
                )
            for kind, message in messages.items():
                if message:
                    line_numbers = summary.out_of_range_lines.tolist() if kind == "range" else []
                    yield Finding(kind, name, f"{quote_text(name)} {message}.", line_numbers)

    def check_relations(self, findings: Sequence[Finding]) -> Iterator[Finding]:
        """Yield a finding for each broken relation that the column `findings` do not explain."""
        names = {finding.column for finding in findings if finding.kind in NEW_DATA_FAILING_KINDS}
        train_size = self._manifest.profiles[0].row_count
        return find_broken_relations(self._relations, self._violation_counts, train_size, names)

    def check_repeats(self) -> list[Finding]:
        """Return a finding if rows repeat. The training rate applies only to complete rows."""
        profile, manifest = self._manifest.joint_profile, self._manifest
        if profile and len(self._schema.inputs) == len(manifest.schema.inputs):
            # Rows repeat only within a date, so a day with more rows has a higher chance rate.
            has_dates = any(isinstance(column, DateColumn) for column in self._schema.inputs)
            if has_dates and profile.repeat_count > MAX_DATED_REPEAT_FRACTION * profile.row_count:
                return self._repeats.find_repeated_table()
            return self._repeats.compare_with_training(profile, self.row_count)
        has_training_repeats = manifest.split.by in ("copies", "group")
        return [] if has_training_repeats else self._repeats.find_repeated_table()


def _describe_type_change(comparison: ColumnComparison) -> str:
    """Describe a column in which the type of most cells differs from the training type."""
    column, diagnostics = comparison.column, comparison.diagnostics
    if diagnostics.has_type_mismatch:
        return f"held {column.type}s in training, but now holds {diagnostics.unknown_summary}"
    present_count = diagnostics.row_count - diagnostics.missing_count
    if column.levels and 2 * diagnostics.unknown_count > present_count:
        new_text_fraction = parse_labels(list(diagnostics.unknown_values), ()).unparsed_fraction
        if parse_labels(column.levels, ()).unparsed_fraction > 0.5 > new_text_fraction:
            return f"held words in training, but now mostly numbers: {diagnostics.unknown_summary}"
    return ""


def _describe_missing_values(comparison: ColumnComparison) -> str:
    """Describe an increase in the fraction of missing values, including missing-value levels."""
    new_size, train_size = comparison.diagnostics.row_count, comparison.profile.row_count
    missing_count = new_size - comparison.summary.present_count
    train_count = comparison.column.missing_count
    if comparison.column.levels:
        train_count = sum(comparison.profile.counts) - comparison.summary.train_size
        missing_count += comparison.summary.binned_count - comparison.summary.new_size
    if not comparison.has_missing_increase(missing_count, new_size, train_count):
        return ""
    rate, train_rate = missing_count / new_size, train_count / train_size
    return f"is missing in {rate:.0%} of the rows, against {train_rate:.0%} in training"


def _describe_unseen_levels(comparison: ColumnComparison) -> str:
    """Describe unseen levels, unless their rate is consistent with the Good-Turing estimate."""
    diagnostics = comparison.diagnostics
    unseen_count = diagnostics.unknown_count if comparison.column.levels else 0
    if not comparison.has_unexpected_levels(unseen_count, diagnostics.row_count):
        return ""
    count_text = format_count(unseen_count, "cell")
    return f"has {count_text} that training never saw: {diagnostics.unknown_summary}"


def _describe_out_of_range(comparison: ColumnComparison, far_count: int) -> str:
    """Describe the numbers outside the expected range, of which `far_count` are far outside."""
    column, profile, summary = comparison.column, comparison.profile, comparison.summary
    if not isinstance(column, NumberColumn) or profile.is_monotonic:
        return ""
    tail_count, size = summary.out_of_range_count, summary.present_count
    train_size, edges = max(profile.row_count - column.missing_count, 2), profile.edges
    # About 2 in `train_size` new values fall outside the training range by chance.
    is_significant = comparison.is_rate_higher(tail_count, size, 2, train_size)
    is_frequent = is_significant and tail_count >= MIN_OUT_OF_RANGE_FRACTION * size
    if is_frequent or (far_count and tail_count):
        count_text = format_count(tail_count, "value")
        return f"has {count_text} outside the training range, {edges[0]:g} to {edges[-1]:g}"
    return ""
