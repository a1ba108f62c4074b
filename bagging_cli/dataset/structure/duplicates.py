"""Detect duplicate rows, and distinguish them from collisions (rows that are equal by chance)."""

from collections.abc import Iterable, Sequence
from itertools import pairwise, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import AnyArray, BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.column_tasks import MIN_PARALLEL_ROW_COUNT
from bagging_cli.dataset.columns.date import DateColumn
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.dataset.structure.hashing import update_hashes
from bagging_cli.execution import get_thread_count, map_in_threads
from bagging_cli.io.arrow import from_numpy, to_numpy

type RowHashArray = NDArray[np.uint64]

# Heuristics: fewer duplicates than this count, and than these fractions of all rows and of each
# class, cannot affect a score.
MIN_DUPLICATE_COUNT, MIN_TABLE_FRACTION, MIN_CLASS_FRACTION = 6, 0.01, 0.1
MIN_EXCESS_RATIO = 2.5  # a heuristic: the ratio of repeated rows to those expected by chance
# Heuristics: a sample of few possible rows has at most this fraction of unique rows, and at least
# this coefficient of variation of the frequencies.
MAX_UNIQUE_FRACTION, MIN_VARIATION = 0.1, 1.5
MAX_CELL_COUNT, ROWS_PER_CELL = 1000, 20  # bound a contingency table, for reliable frequencies
NEGLIGIBLE_COLLISIONS = 0.001  # an estimate below this is not refined with further columns


def hash_rows(
    columns: Iterable[FloatArray], step_sizes: Iterable[float] = (), rounded_bits: int = 0
) -> RowHashArray:
    """Return a 64-bit hash of each row of `columns`, which each have shape (row_count,).

    A column is quantized to multiples of its step size in `step_sizes`. A step size of 0
    disables quantization, and an infinite step size skips the column. The lowest `rounded_bits`
    bits of each value are rounded off.
    """
    columns = list(columns)
    row_hashes = np.zeros(len(columns[0]), np.uint64)
    for values, step_size in zip(columns, list(step_sizes) or repeat(0.0), strict=False):
        if step_size < np.inf:
            update_hashes(row_hashes, values, step_size, rounded_bits)
    return row_hashes


class TableHashes(NamedTuple):
    """The results of `hash_rows` for the features of a table, without and with the target."""

    features: RowHashArray
    rows: RowHashArray

    @classmethod
    def from_columns(cls, features: Sequence[FloatArray], targets: FloatArray) -> TableHashes:
        """Hash `features` once, with a range of the rows in each thread."""
        hashes = cls(*np.empty((2, len(targets)), np.uint64))

        def hash_range(bounds: tuple[int, int]) -> None:
            rows = slice(*bounds)
            hashes.features[rows] = hashes.rows[rows] = hash_rows(x[rows] for x in features)
            update_hashes(hashes.rows[rows], targets[rows], 0, 0)

        range_count = min(get_thread_count(), 1 + len(targets) // MIN_PARALLEL_ROW_COUNT)
        bounds = np.linspace(0, len(targets), range_count + 1, dtype=int).tolist()
        list(map_in_threads(hash_range, pairwise(bounds)))
        return hashes

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> TableHashes:
        return cls.from_columns(list(dataset.feature_values), dataset.targets)


def count_equal_rows(row_hashes: RowHashArray) -> IndexArray:
    """Return the number of occurrences in `row_hashes` of each row's hash."""
    hash_codes = factorize_values(row_hashes)
    return np.bincount(hash_codes)[hash_codes]


def factorize_values(values: AnyArray) -> NDArray[np.int32]:
    """Encode the distinct `values` as consecutive integers starting at 0.

    Arrow's dictionary encoding is several times faster than `np.unique`.
    """
    return to_numpy(from_numpy(values).dictionary_encode().indices)


def find_duplicate_groups(dataset: Dataset, hashes: TableHashes) -> IndexArray | None:
    """Return the duplicate group ID of each row, or None if duplicates are negligible.

    `hashes` are those of `dataset`. Rows are first compared without their date columns, because
    duplicates may differ in a date, such as an export timestamp.
    """
    column_slices = dataset.schema.iter_feature_slices()
    slices = [bounds for column, bounds in column_slices if not isinstance(column, DateColumn)]
    columns = [values for bounds in slices for values in dataset.feature_values[bounds]]
    if 0 < len(columns) < len(dataset.feature_values):
        undated_hashes = TableHashes.from_columns(columns, dataset.targets)
        if (group_ids := _group_duplicates(columns, dataset, undated_hashes)) is not None:
            return group_ids
    return _group_duplicates(list(dataset.feature_values), dataset, hashes)


def _group_duplicates(
    columns: list[FloatArray], dataset: Dataset, hashes: TableHashes
) -> IndexArray | None:
    """Return the index of each row's first duplicate in `columns`.

    Return None if `_can_affect_score` is False for the duplicates, or if their count is less than
    MIN_EXCESS_RATIO times the expected number of collisions.
    """
    target, sorted_hashes = dataset.schema.target, np.sort(hashes.rows)
    min_class_size = min(target.class_counts) if target.is_classification else len(dataset)
    repeat_count = np.count_nonzero(sorted_hashes[1:] == sorted_hashes[:-1])
    if 2 * repeat_count < max(MIN_DUPLICATE_COUNT, MIN_TABLE_FRACTION * min_class_size):
        return None
    equal_counts = count_equal_rows(hashes.rows)
    if not _can_affect_score(equal_counts > 1, dataset):
        return None
    if _is_discrete_sample(equal_counts):
        return None
    # If the entire table is repeated, only one repetition contributes independent rows.
    collisions = estimate_collisions(columns, len(dataset) // int(np.gcd.reduce(equal_counts)))
    is_rare = collisions < 1
    is_duplicate = (equal_counts > 1) & is_rare
    min_duplicate_count = MIN_EXCESS_RATIO * -np.expm1(-collisions[is_rare]).sum()
    if is_duplicate.sum() < min_duplicate_count or not _can_affect_score(is_duplicate, dataset):
        return None
    # Duplicates with conflicting labels share a group, or each would be predicted from the other.
    _, first_indices, codes = np.unique(hashes.features, return_index=True, return_inverse=True)
    has_duplicate = np.bincount(codes, is_duplicate) > 0
    return np.where(has_duplicate[codes], first_indices[codes], np.arange(len(dataset)))


def _is_discrete_sample(equal_counts: IndexArray) -> bool:
    """Return whether the rows, with `equal_counts` occurrences, are draws from few possible rows.

    Such rows are rarely unique, and their frequencies are more skewed than copying makes them.
    """
    mean_size = 1 / np.mean(1 / equal_counts)
    variation = np.sqrt(max(equal_counts.mean() / mean_size - 1, 0))
    return bool(np.mean(equal_counts == 1) < MAX_UNIQUE_FRACTION and variation > MIN_VARIATION)


def _can_affect_score(row_mask: BoolArray, dataset: Dataset) -> bool:
    """Return whether `row_mask` selects enough rows of `dataset` to affect a score.

    The selection must contain at least MIN_DUPLICATE_COUNT rows, and at least MIN_TABLE_FRACTION of
    all rows or MIN_CLASS_FRACTION of one class.
    """
    if dataset.schema.target.is_classification:
        class_codes = dataset.targets.astype(np.intp)
        min_counts = np.maximum(MIN_DUPLICATE_COUNT, MIN_CLASS_FRACTION * np.bincount(class_codes))
        if (np.bincount(class_codes, row_mask) >= min_counts).any():
            return True
    return bool(row_mask.sum() >= max(MIN_DUPLICATE_COUNT, MIN_TABLE_FRACTION * len(row_mask)))


def estimate_collisions(columns: list[FloatArray], draw_count: int) -> FloatArray:
    """Return the expected number of collisions of each row with `draw_count` random rows.

    `columns` are assumed to be independent, except that low-cardinality columns are counted
    jointly, because they are often functionally dependent.
    """
    cell_limit, row_count = min(MAX_CELL_COUNT, draw_count // ROWS_PER_CELL), len(columns[0])
    collisions, cell_codes = np.full(row_count, float(draw_count)), np.zeros(row_count, np.int32)
    for column in columns:
        joint_codes = value_codes = factorize_values(column + 0.0)  # converts -0.0 to 0.0
        if max(cell_codes.max(), value_codes.max()) < cell_limit:
            joint_codes = factorize_values(cell_codes * cell_limit + value_codes)
        if max(cell_codes.max(), joint_codes.max()) >= cell_limit:
            collisions *= (np.bincount(cell_codes) / row_count)[cell_codes]
            joint_codes = value_codes
        cell_codes = joint_codes
        if collisions.max() < NEGLIGIBLE_COLLISIONS:
            break
    return collisions * np.bincount(cell_codes)[cell_codes] / row_count
