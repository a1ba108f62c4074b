"""Find the columns whose repeated values may define groups of rows, such as a patient ID."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter

import numpy as np

from bagging_cli.arrays import BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.column_tasks import map_columns
from bagging_cli.dataset.columns.category import canonicalize_value
from bagging_cli.dataset.columns.encoder import RawColumn
from bagging_cli.dataset.columns.identifiers import has_id_name
from bagging_cli.dataset.schema import Target
from bagging_cli.dataset.structure.duplicates import factorize_values, hash_rows
from bagging_cli.dataset.structure.pairing import sum_pair_products
from bagging_cli.io.arrow import match_pattern
from bagging_cli.literals import MISSING_TOKENS
from bagging_cli.significance import Z_CONSERVATIVE, Z_LENIENT

MAX_EXACT_INTEGER = 2**53  # float64 cannot distinguish all integers above this
MAX_CANDIDATE_COUNT = 8  # bounds the columns that are examined on all rows
# Columns are screened on blocks of consecutive rows. The sample size is proportional to the square
# root of the row count, so that the expected number of pairs from small groups is constant.
BLOCK_SIZE, MIN_SAMPLE_SIZE, SAMPLE_SIZE_FACTOR = 4, 4000, 30
# The remaining constants are heuristics.
MIN_GROUP_COUNT = 10  # a column with fewer distinct values is a category
MIN_GROUPED_FRACTION = 0.01  # a smaller fraction of grouped rows cannot affect a score
MAX_GROUP_FRACTION = 1 / 3  # a more frequent value is a placeholder, such as 0 for a guest
MIN_CORRELATION = 0.05  # a lower intraclass correlation of the target cannot affect a score
MIN_EXCESS_CORRELATION = 0.15  # beyond that of adjacent values, from which numbers may be IDs
MIN_CONTIGUOUS_FRACTION = 0.4  # of the rows that repeat the previous value, in a sorted column

# The z-score of the correlation of the target within the values of a column, and `is_nominal`.
type GroupEvidence = tuple[float, bool]


@dataclass(frozen=True)
class Groups:
    """A partition of the rows. Arrays have shape (row_count,)."""

    codes: IndexArray  # the index of the first row in each row's group
    column: str | None = None  # None for clusters of near-duplicate rows
    keys: FloatArray | None = None  # the numeric key of each row's value, or NaN without a group
    is_nominal: bool = True  # False if the values may be a measurement instead of an ID

    @classmethod
    def from_keys(cls, keys: FloatArray, column: str | None = None) -> Groups:
        """Group the rows with equal `keys`, except for NaN and placeholder values."""
        key_codes, row_indices = factorize_values(keys + 0.0), np.arange(len(keys))
        first_indices = np.empty(key_codes.max() + 1, np.intp)
        first_indices[key_codes[::-1]] = row_indices[::-1]
        is_placeholder = np.bincount(key_codes) > MAX_GROUP_FRACTION * len(keys)
        is_ungrouped = np.isnan(keys) | is_placeholder[key_codes]
        codes = np.where(is_ungrouped, row_indices, first_indices[key_codes])
        return cls(codes, column, np.where(is_ungrouped, np.nan, keys))

    @cached_property
    def grouped_mask(self) -> BoolArray:
        """The mask of the rows whose group has more than one row."""
        return np.bincount(self.codes)[self.codes] > 1

    @cached_property
    def sizes(self) -> IndexArray:
        """The row count of each group, excluding the rows without a key."""
        sizes = np.bincount(self.codes if self.keys is None else self.codes[~np.isnan(self.keys)])
        return sizes[sizes > 0]


def compute_group_keys(raw_column: RawColumn) -> FloatArray:
    """Return a numeric key for each ID in `raw_column`, or NaN for a missing ID.

    The key is independent of the formatting of the ID.
    """
    if isinstance(raw_column.cells, np.ndarray):
        return raw_column.cells
    keys, cells = raw_column.numbers.values["."].copy(), raw_column.text
    is_text = ~(np.abs(keys) < MAX_EXACT_INTEGER) | match_pattern(cells.values, r".*\pL.*")
    texts, na_values = cells.values.to_pylist(), {"", *MISSING_TOKENS, *raw_column.options.na}
    id_indices = np.flatnonzero(is_text).tolist()
    keys[is_text] = [np.nan if texts[i] in na_values else hash_text(texts[i]) for i in id_indices]
    return keys[cells.codes]


def hash_text(text: str) -> float:
    """Return a negative 48-bit hash of the normalized `text`, which is exact in float64."""
    encoded_text = canonicalize_value(text).encode(errors="replace")
    return -1.0 - int.from_bytes(hashlib.blake2s(encoded_text, digest_size=6).digest())


def select_groups(
    results: Iterable[tuple[GroupEvidence, RawColumn]], row_count: int
) -> list[Groups]:
    """Return the groupings by the columns in `results` with the most significant correlations."""

    def group_rows(result: tuple[GroupEvidence, RawColumn]) -> Groups | None:
        (_, is_nominal), column = result
        if column.is_text and column.text.counts.max() == 1:
            return None  # hashing distinct IDs would take long
        groups = Groups.from_keys(compute_group_keys(column), column.name)
        groups = replace(groups, is_nominal=is_nominal)
        has_enough_rows = groups.grouped_mask.mean() >= MIN_GROUPED_FRACTION
        return groups if has_enough_rows and len(groups.sizes) >= MIN_GROUP_COUNT else None

    results = sorted(results, key=itemgetter(0), reverse=True)[:MAX_CANDIDATE_COUNT]
    return list(filter(None, map_columns(group_rows, results, row_count)))


class GroupScreening:
    """Estimates the intraclass correlation of the target on a sample, for one column at a time."""

    def __init__(self, target: Target, targets: FloatArray, column_count: int) -> None:
        sample_size = max(MIN_SAMPLE_SIZE, int(SAMPLE_SIZE_FACTOR * len(targets) ** 0.5))
        self._row_indices = np.arange(len(targets))
        if len(targets) > sample_size:
            block_count = len(targets) // BLOCK_SIZE
            hashes = hash_rows([np.arange(sample_size // BLOCK_SIZE, dtype=float)] * 2)
            block_indices = np.flatnonzero(np.bincount((hashes % block_count).astype(np.intp)))
            self._row_indices = np.add.outer(BLOCK_SIZE * block_indices, range(BLOCK_SIZE)).ravel()
        targets = targets[self._row_indices]
        if not target.is_classification:  # ranks limit the influence of outliers
            targets = np.sort(targets).searchsorted(targets) * 1.0
        self._scores = np.ascontiguousarray(target.standardize_values(targets))
        self._squared_scores = (self._scores**2).sum(axis=0)
        # This approximates a Bonferroni correction for the tests beyond the first ten.
        self._z_limit = math.sqrt(Z_CONSERVATIVE**2 + 2 * math.log1p(column_count / 10))

    def is_key(self, values: FloatArray) -> bool:
        """Return whether equal `values`, of shape (row_count,), predict more than adjacent ones."""
        return self._test_values(values[self._row_indices], is_nominal=False) is not None

    def test_column(self, column: RawColumn) -> GroupEvidence | None:
        """Return the evidence that `column` defines groups, or None if it is negligible."""
        if column.is_text and column.text.value_count < MIN_GROUP_COUNT:
            return None
        is_named = has_id_name(column.name)
        if (values := column.take_numbers(self._row_indices)) is None:
            codes = column.text.codes[self._row_indices]
            values = np.where(column.numbers.is_missing[codes], np.nan, codes)
            result = self._test_values(values, is_nominal=True)
        else:
            result = self._test_values(values, is_named)
        return result or ((0, True) if is_named else None)

    def _test_values(self, values: FloatArray, is_nominal: bool) -> GroupEvidence | None:
        """Test whether the target is correlated between rows with equal `values`.

        A measurement also correlates rows with adjacent values, so unless `is_nominal`, only the
        excess over that correlation counts. A sorted column is exempt, since consecutive IDs are
        correlated if the table is also sorted by the target.
        """
        product_sum, pair_count = sum_pair_products(values, self._scores)
        if product_sum <= Z_LENIENT * pair_count**0.5:  # this rejects most columns, and is fast
            return None
        codes = factorize_values(values + 0.0)
        sizes = np.bincount(codes)
        if not MIN_GROUP_COUNT <= len(sizes) <= len(values) - MIN_GROUP_COUNT:
            return None
        sums = np.array([np.bincount(codes, scores) for scores in self._scores])
        pair_sums = (sums**2).sum(axis=0) - np.bincount(codes, self._squared_scores)
        correlations = pair_sums / np.maximum(sizes * (sizes - 1), 1)
        distinct_values = np.empty(len(sizes))
        distinct_values[codes] = values
        is_group = (sizes <= MAX_GROUP_FRACTION * len(values)) & ~np.isnan(distinct_values)
        # The weights are capped, so that no single group dominates.
        weights = np.minimum(sizes - 1, 2 * len(values) // len(sizes)) * is_group
        if (pair_count := int(weights.sum())) < MIN_GROUP_COUNT:
            return None
        correlation = float((weights * correlations).sum() / pair_count)
        noise_level = self._z_limit / pair_count**0.5
        if correlation < max(MIN_CORRELATION, noise_level):
            return None
        if is_nominal:
            return correlation * pair_count**0.5, True

        order = np.argsort(distinct_values)
        means = sums[:, order] / sizes[order]
        products = np.pad((means[:, 1:] * means[:, :-1]).sum(axis=0), 1, "edge")
        excess = (
            correlation - (weights[order] * (products[1:] + products[:-1])).sum() / pair_count / 2
        )
        if excess >= max(MIN_EXCESS_CORRELATION, noise_level):
            return excess * pair_count**0.5, True
        is_contiguous = np.mean(values[1:] == values[:-1]) >= MIN_CONTIGUOUS_FRACTION
        return (correlation * pair_count**0.5, False) if is_contiguous else None
