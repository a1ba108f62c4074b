"""Complete a schema that was inferred from a sample, in one pass over all rows."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from bagging_cli.arrays import FloatArray
from bagging_cli.dataset.columns.category import CategoryColumn, infer_levels
from bagging_cli.dataset.columns.cells import TextCells
from bagging_cli.dataset.schema import Target
from bagging_cli.dataset.target import MAX_CLASS_COUNT
from bagging_cli.dataset.training import TrainingTable
from bagging_cli.dataset.transform import EncodedRows, Transformer
from bagging_cli.errors import BaggingError, quote_text
from bagging_cli.io.arrow import to_string_array
from bagging_cli.io.table import Batch, Origin, Table

MAX_ADDED_LEVEL_COUNT = 100_000  # per column; rarer levels count as missing


@dataclass(frozen=True)
class _BatchSummary:
    new_values: list[Counter[str]]  # the unseen levels of each input, and then the unseen classes
    class_counts: Counter[int]
    minimum: float  # of the targets
    minimum_origin: Origin


@dataclass(frozen=True)
class Survey:
    """A sample with the levels and class counts of its table, and the table's lowest target."""

    dataset: TrainingTable
    min_target: float
    min_target_origin: Origin


def survey_table(table: Table, sample: TrainingTable) -> Survey:
    """Encode all rows of `table` with the schema of `sample`, and report the unparsed cells."""
    schema, target = sample.schema, sample.schema.target
    transformer = Transformer(table, schema, with_target=True)

    def summarize_batch(batch: Batch, encoded_rows: EncodedRows) -> _BatchSummary:
        targets = np.nan_to_num(encoded_rows.targets, nan=np.inf)
        new_values = [
            item.unknown_values if item.column.levels else Counter()
            for item in encoded_rows.diagnostics
        ]
        codes = targets[(targets >= 0) & (targets < len(target.classes))].astype(np.intp)
        origin = table.get_origin(batch.lines[[targets.argmin()]])
        class_counts = Counter(dict(enumerate(np.bincount(codes).tolist())))
        return _BatchSummary(new_values, class_counts, float(targets.min()), origin)

    new_values = [Counter[str]() for _ in transformer.diagnostics]
    class_counts, minimum, minimum_origin = Counter[int](), np.inf, sample.origin
    for summary in transformer.map_batches(summarize_batch, "Checking"):
        class_counts += summary.class_counts
        if summary.minimum < minimum:
            minimum, minimum_origin = summary.minimum, summary.minimum_origin
        for counts, batch_counts in zip(new_values, summary.new_values, strict=True):
            for value, row_count in batch_counts.items():
                if value in counts or len(counts) < MAX_ADDED_LEVEL_COUNT:
                    counts[value] += row_count

    columns = {column.name: column for column in schema.columns}
    for (column, feature_slice), diagnostics, counts in zip(
        schema.iter_feature_slices(), transformer.diagnostics, new_values, strict=False
    ):
        if diagnostics.missing_count and not column.missing_count:
            column = replace(column, missing_count=1)  # a count of the sample, which is rounded up
        if isinstance(column, CategoryColumn):
            needs_blank = diagnostics.missing_count or len(counts) == MAX_ADDED_LEVEL_COUNT
            values = [*column.levels, *counts, *[""] * bool(needs_blank)]
            levels = _recode_levels(values, sample.feature_values[feature_slice.start])[0]
            column = replace(column, levels=levels)
        else:
            diagnostics.report_unknown_values(table.options.strict)
        columns[column.name] = column
    if target.is_classification:
        target = _add_classes(target, class_counts, new_values[-1], sample.targets)
    schema = replace(schema, target=target, columns=list(columns.values()))
    return Survey(replace(sample, schema=schema), minimum, minimum_origin)


def _recode_levels(values: list[str], row_codes: FloatArray) -> tuple[list[str], list[int]]:
    """Return the levels of `values` and the code of each value. Update `row_codes` in place.

    `row_codes` are indices into `values`.
    """
    cells = TextCells.from_strings(to_string_array(list(dict.fromkeys(values))))
    levels, codes = infer_levels(cells)
    row_codes[:] = codes[row_codes.astype(np.intp)]
    return levels, codes.tolist()


def _add_classes(
    target: Target, class_counts: Counter[int], new_counts: Counter[str], targets: FloatArray
) -> Target:
    """Return `target` with the classes of `new_counts`, and recode `targets` in place."""
    classes, codes = _recode_levels([*target.classes, *new_counts], targets)
    if len(classes) > MAX_CLASS_COUNT:
        limit_text = f"more than the limit of {MAX_CLASS_COUNT:,} classes"
        raise BaggingError(f"the target {quote_text(target.name)} has {limit_text}.")
    row_counts = [*(class_counts[i] for i in range(len(target.classes))), *new_counts.values()]
    total_counts = np.bincount(codes, row_counts).astype(np.int64).clip(1)
    return replace(target, classes=classes, class_counts=total_counts.tolist())
