"""Infer the task from the target column, and encode the target in training and in new rows."""

import logging
import threading

import numpy as np

from bagging_cli.arrays import FloatArray
from bagging_cli.dataset.columns import category, number
from bagging_cli.dataset.columns.cells import ParsedCells
from bagging_cli.dataset.columns.encoder import Encoding, FileHints, RawColumn
from bagging_cli.dataset.columns.number_format import has_long_integers
from bagging_cli.dataset.schema import Target
from bagging_cli.dataset.unlabeled import MAX_INTEGER_CLASS_COUNT, is_unlabeled, parse_labels
from bagging_cli.errors import MAX_QUOTED_LENGTH, BaggingError, quote_text
from bagging_cli.io.arrow import filter_cells
from bagging_cli.io.table import Origin
from bagging_cli.options import ColumnOptions, ReadOptions, Task
from bagging_cli.significance import Z_CONSERVATIVE

log = logging.getLogger(__name__)

MAX_CLASS_COUNT = 10_000  # bounds the size of per-class arrays
MAX_TARGET_MAGNITUDE = 1e100  # keeps sums of squares finite
# A heuristic: the largest value of a count is this rare, relative to its commonest nonzero value.
MAX_TAIL_RATIO = 1 / 4

# Heuristics that detect a row of column totals at the end of a table.
FOOTER_ROW_COUNT = 3  # the final rows to test, since an average or a footnote can follow the totals
MIN_SUMMAND_COUNT = 5  # fewer rows can sum to the next one by chance
MIN_TOTAL_RATIO = 2.5  # total / largest summand; it excludes a series that doubles
TOTAL_TOLERANCE = 1e-3  # the relative tolerance, which allows for rounded cells


def can_be_classes(head_values: FloatArray, task: Task | None) -> bool:
    """Return whether a target whose first values are `head_values` may contain class labels.

    Such a target must be read as text, because labels are compared as strings.
    """
    if task:
        return task == "classification"
    return len(set(head_values[~np.isnan(head_values)].tolist())) <= MAX_INTEGER_CLASS_COUNT


def infer_target(
    column: RawColumn, hints: FileHints, options: ColumnOptions
) -> tuple[Target, FloatArray]:
    """Return the `Target` of `column`, and the number or class code of each of its rows."""
    if isinstance(column.cells, np.ndarray):
        reject_total_row(column.name, column.cells, column.origin)
    else:
        values = column.numbers.values[column.options.decimal or hints.decimal_separator or "."]
        reject_total_row(column.name, values[column.text.codes], column.origin)
        task = options.task or _infer_task(column.numbers, column.name, options.prefers_regression)
        if task == "classification":
            return _infer_classes(column)
    if number.can_be_lists(column, hints):
        location = column.locate_cell(column.numbers.find_conflicts("."))
        remedy = "Pass `task='classification'` for lists, or `decimal=','` for numbers."
        raise BaggingError(f"{location}, which may be a list or a decimal. {remedy}")
    _reject_unparsed_cells(column)
    targets, separator = number.read_training_numbers(column, hints)
    scale, unit = number.infer_training_scale(column, targets), number.get_unit_name(column)
    _validate_magnitude(column, targets)
    mean = float(targets.mean())
    return Target(column.name, "regression", [], [], mean, separator, scale, unit), targets


def build_target_encoder(
    target: Target, options: ReadOptions
) -> ClassEncoder | number.NumberEncoder:
    """Return an encoder of `target` for new rows, which encodes unlabeled rows as NaN."""
    if target.is_classification:
        return ClassEncoder(category.CategoryColumn(target.name, levels=target.classes), options)
    number_format = target.decimal_separator, target.scale, target.unit_name
    return _NumberTargetEncoder(number.NumberColumn(target.name, 0, "", *number_format), options)


class ClassEncoder(category.CategoryEncoder):
    """Encodes class labels. Labels unseen in training are assigned consecutive negative codes."""

    has_labels = True
    _lock = threading.Lock()  # a class attribute, so that an encoder can be pickled

    def __init__(self, column: category.CategoryColumn, options: ReadOptions) -> None:
        super().__init__(column, options)
        self.unseen_codes: dict[str, int] = {}

    def encode_column(self, raw_column: RawColumn) -> Encoding:
        text_cells, na, unseen_codes = raw_column.text, self.options.na, self.unseen_codes
        class_codes = self.find_codes(text_cells.values.to_pylist())
        is_missing = is_unseen = np.isnan(class_codes)
        if is_unseen.any():
            classes = parse_labels(self.column.levels, na)
            is_missing = is_unseen & is_unlabeled(raw_column.numbers, classes, na, "classification")
            is_unseen = is_unseen & ~is_missing
            unseen_labels = filter_cells(text_cells.values, is_unseen).to_pylist()
            keys = list(map(category.canonicalize_value, unseen_labels))
            with self._lock:
                new_codes = [unseen_codes.setdefault(key, -1 - len(unseen_codes)) for key in keys]
            class_codes[is_unseen] = new_codes
            if len(unseen_codes) > MAX_CLASS_COUNT:
                raise BaggingError(
                    f"{_format_subject(raw_column)} has more than the limit of {MAX_CLASS_COUNT:,} "
                    "classes that training never saw. Check that it is the correct column."
                )
        return Encoding(class_codes[text_cells.codes], is_unseen, text_cells.count_rows(is_missing))


class _NumberTargetEncoder(number.NumberEncoder):
    """Encodes a regression target. Unparsed or out-of-range values raise BaggingError."""

    def encode_column(self, raw_column: RawColumn) -> Encoding:
        encoding = super().encode_column(raw_column)
        _reject_unparsed_cells(raw_column)
        _validate_magnitude(raw_column, encoding.values)
        return encoding


def _format_subject(column: RawColumn) -> str:
    return f"the target {quote_text(column.name)} in {column.origin.table_name}"


def _infer_task(cells: ParsedCells, target_name: str, prefers_regression: bool) -> Task:
    """Infer the task from the distinct numbers and the unparsed fraction of the target `cells`."""
    if has_long_integers(cells):
        return "classification"
    sorted_values = cells.values[cells.resolve_format() or "."]
    sorted_values = np.sort(sorted_values[~np.isnan(sorted_values)])
    distinct_count = len(sorted_values) and 1 + np.count_nonzero(np.diff(sorted_values))
    is_integer = bool((sorted_values == np.floor(sorted_values)).all())
    has_repeats = len(cells.text) >= 1.5 * distinct_count
    if not cells.is_parsed.all():
        max_count = MAX_INTEGER_CLASS_COUNT if is_integer else MAX_INTEGER_CLASS_COUNT // 2
        is_discrete = distinct_count <= max_count and (is_integer or has_repeats)
        return "classification" if is_discrete or cells.unparsed_fraction >= 0.5 else "regression"
    if distinct_count <= 2:
        return "classification"
    is_discrete = is_integer and distinct_count <= MAX_INTEGER_CLASS_COUNT and has_repeats
    if prefers_regression or not is_discrete:
        return "regression"
    subject = f"{quote_text(target_name)} has {distinct_count} integer values, which are taken as"
    if sorted_values[0] == 0 and _is_count_distribution(cells):
        log.warning(f"{subject} counts. To predict a class, pass `task='classification'`.")
        return "regression"
    log.warning(f"{subject} classes. To predict a number, pass `task='regression'`.")
    return "classification"


def _is_count_distribution(cells: ParsedCells) -> bool:
    """Return whether the non-negative integers in `cells` are distributed like event counts.

    0 must be the most frequent value. The frequencies of the other values must rise to one peak and
    then decay, apart from sampling noise. Class codes have no reason to follow that shape.
    """
    _, value_ids = np.unique(cells.values[cells.resolve_format() or "."], return_inverse=True)
    zero_count, counts = np.split(np.bincount(value_ids, cells.text.counts), [1])
    z_scores = np.diff(counts) / np.sqrt(counts[1:] + counts[:-1])
    z_scores[: counts.argmax()] *= -1  # Before the peak, a fall is the anomaly.
    is_unimodal = z_scores.max() < Z_CONSERVATIVE
    return bool(is_unimodal and counts[-1] / MAX_TAIL_RATIO <= counts.max() < zero_count[0])


def _infer_classes(column: RawColumn) -> tuple[Target, FloatArray]:
    """Return the classification `Target` of `column`, and the class code of each row."""
    target_text = _format_subject(column)
    remedy = "Choose another target, or `task='regression'` for a number."
    classes, codes = category.infer_levels(column.text)
    if len(classes) == 1:
        error_text = f"has only one class, {quote_text(classes[0])}; 2 are required"
        raise BaggingError(f"{target_text} {error_text}.")
    if len(classes) == len(codes):
        raise BaggingError(f"{target_text} has as many classes as rows ({len(codes):,}). {remedy}")
    if len(classes) > MAX_CLASS_COUNT:
        error_text = f"has {len(classes):,} classes; the limit is {MAX_CLASS_COUNT:,}"
        raise BaggingError(f"{target_text} {error_text}. {remedy}")
    category.report_similar_levels(classes, column.name, column.options.strict)
    class_counts = np.bincount(codes).tolist()
    return Target(column.name, "classification", classes, class_counts), codes.astype(float)


@np.errstate(over="ignore", invalid="ignore")
def reject_total_row(target_name: str, targets: FloatArray, origin: Origin) -> None:
    """Raise BaggingError if one of the last `targets` is the sum of the preceding targets.

    The row's other cells are not examined. `origin` must cover the last FOOTER_ROW_COUNT rows.
    """
    max_offset = min(FOOTER_ROW_COUNT, len(origin.lines), len(targets) - MIN_SUMMAND_COUNT)
    for offset in range(1, max_offset + 1):
        summands, total = targets[:-offset], targets[-offset]
        is_outlier = abs(total) > MIN_TOTAL_RATIO * np.fmax.reduce(np.abs(summands))
        if is_outlier and abs(np.nansum(summands) - total) <= TOTAL_TOLERANCE * abs(total) < np.inf:
            error_text = f"has the sum of all the {quote_text(target_name)} values above it"
            remedy = "Remove that line, or see `skip_footer`."
            location = origin.format_location(-offset)
            raise BaggingError(f"{location} {error_text}, so it is probably a total. {remedy}")


def _reject_unparsed_cells(column: RawColumn) -> None:
    """Raise BaggingError if the regression target `column` has a cell that is not a number."""
    if column.is_text and (is_unparsed := column.numbers.is_unparsed).any():
        cells, cell = column.numbers, column.text.find_first_cell(is_unparsed)[1]
        remedy = f"If that denotes a missing value, pass `na={cell[:MAX_QUOTED_LENGTH]!r}`"
        is_all_text = cells.unparsed_fraction == 1 and len(is_unparsed) > MAX_INTEGER_CLASS_COUNT
        if is_all_text or cells.has_other_unit is not None:
            remedy = "Write the numbers without a unit, or all in one unit"
        location = column.locate_cell(is_unparsed)
        raise BaggingError(f"{location}, which is a target of numbers. {remedy}.")


def _validate_magnitude(column: RawColumn, targets: FloatArray) -> None:
    if (exceeds_limit := np.abs(targets) > MAX_TARGET_MAGNITUDE).any():
        row_index = int(exceeds_limit.argmax())
        location = column.origin.describe_cell(column.name, row_index, str(targets[row_index]))
        raise BaggingError(f"{location}, above the limit of {MAX_TARGET_MAGNITUDE:g} for a target.")
