"""Warn of the cells of new rows that are unlike training, and only note those that are like it."""

import logging
from collections.abc import Sequence

from bagging_cli.dataset.diagnostics import Diagnostics
from bagging_cli.dataset.extreme_values import ExtremeValueCounter
from bagging_cli.dataset.profiles import Profile
from bagging_cli.dataset.reference import ColumnReference, compute_critical_value
from bagging_cli.dataset.schema import Schema
from bagging_cli.errors import format_list, quote_text, report_anomaly

log = logging.getLogger(__name__)

MAX_LISTED_COLUMN_COUNT = 20


class InputMonitor:
    """Compares the rows that a model predicts with the `profiles` of its inputs."""

    def __init__(self, schema: Schema, profiles: Sequence[Profile], group_column: str | None):
        self._profiles = dict(zip(schema.input_names, profiles, strict=True))
        self._group_column = group_column
        self.extreme_values = ExtremeValueCounter(schema, self._profiles)

    def report_cells(self, diagnostics: Sequence[Diagnostics], is_strict: bool) -> None:
        """Log the unknown, missing and extreme cells of the inputs that `diagnostics` describe.

        If `is_strict`, a warning raises BaggingError instead.
        """
        critical_value = compute_critical_value(len(diagnostics))
        missing_cells: dict[str, list[str]] = {"expected": [], "new": [], "increased": []}
        extreme_messages = []
        for index, counts in enumerate(diagnostics):
            column, name = counts.column, counts.column.name
            reference = ColumnReference(column, self._profiles[name], critical_value)
            if counts.unknown_count and self._are_unknowns_expected(counts, reference):
                log.info(f"{counts.describe_unknown_values()} Training had a similar rate.")
            else:
                counts.report_unknown_values(is_strict)
            if counts.missing_count:
                description = f"{counts.missing_count:,} in {quote_text(name)}"
                missing_cells[_classify_missing_cells(counts, reference)].append(description)
            value_count = counts.row_count - counts.missing_count - counts.unknown_count
            message = self.extreme_values.describe_column(index, reference, value_count)
            if message and name != self._group_column:
                extreme_messages.append(f"{quote_text(name)} {message}")
        expected, new, increased = (
            format_list(descriptions, MAX_LISTED_COLUMN_COUNT)
            for descriptions in missing_cells.values()
        )
        if expected:
            log.info(f"Blank or missing cells, as in training: {expected}.")
        if new:
            report_anomaly(f"blank or missing cells, where training had none: {new}.", is_strict)
        if increased:
            message = f"far more blank or missing cells than in training: {increased}."
            report_anomaly(message, is_strict)
        for message in extreme_messages[:MAX_LISTED_COLUMN_COUNT]:
            report_anomaly(f"{message}.", is_strict)

    def _are_unknowns_expected(self, counts: Diagnostics, reference: ColumnReference) -> bool:
        """Test whether the unseen levels or the unparsed cells in `counts` are as in training.

        Unparsed cells count as missing. One with a digit is a malformed value, and never expected.
        """
        column, row_count = counts.column, counts.row_count
        if column.levels:
            is_group_column = column.name == self._group_column
            return is_group_column or not reference.has_unexpected_levels(
                counts.unknown_count, row_count
            )
        has_digits = any(map(str.isdigit, "".join(counts.unknown_values)))
        missing_count, train_size = (
            counts.missing_count + counts.unknown_count,
            reference.profile.row_count,
        )
        return (
            column.missing_count > 0
            and not has_digits
            and not reference.is_rate_higher(
                missing_count, row_count, column.missing_count, train_size
            )
        )


def _classify_missing_cells(counts: Diagnostics, reference: ColumnReference) -> str:
    """Return whether the missing cells in `counts` are "expected", "new" or "increased"."""
    if not (train_count := counts.column.missing_count):
        return "new"
    has_increase = reference.has_missing_increase(
        counts.missing_count, counts.row_count, train_count
    )
    return "increased" if has_increase else "expected"
