"""Hashes of a bundle's training rows, used to exclude in-bag members from evaluation."""

import sys
from dataclasses import dataclass
from itertools import chain
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.columns.date import DateColumn
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.dataset.schema import Schema
from bagging_cli.dataset.structure.duplicates import RowHashArray, factorize_values, hash_rows
from bagging_cli.ensemble.row_sources import pack_row_mask
from bagging_cli.execution import map_in_threads
from bagging_cli.records import Key
from bagging_cli.significance import Z_CONSERVATIVE

# The match types, which index a row's hashes. Each of PARTIAL_MATCHES ignores the dates and a
# different third of the other inputs, so one of them survives a change of any single input.
EXACT_MATCH, QUANTIZED_MATCH, GROUP_MATCH, *PARTIAL_MATCHES = range(6)
NO_MATCH = -1
# The remaining constants are heuristics.
MIN_REPEATED_FRACTION = 0.01  # From this fraction of repeated rows, repeats count as chance.
# New rows are the training table if more than this fraction of at least this many distinct hashes
# occur exactly as often as in training.
MIN_EQUAL_FRACTION, MIN_DISTINCT_COUNT = 0.9, 5
GRID_BITS = 40  # This total resolution of the numeric columns suffices to distinguish rows.
MIN_STEP_BITS, MAX_STEP_BITS = 4, 10  # These bound one column's resolution, in bits per spread.
SAMPLE_CELL_COUNT, MIN_SAMPLE_SIZE = 20_000, 50  # These bound the sample that estimates spreads.

type Hashes = NDArray[np.uint32]
type BitMatrix = NDArray[np.uint8]


@dataclass(frozen=True)
class RowHashes:
    """Hashes of the training rows, in shape (row_count,). Duplicate rows are stored once."""

    hashes: Annotated[Hashes, Key("hashes")]
    # Shape (member_count, ceil(row_count / 8)). A set bit excludes the member from the row's vote.
    in_bag_bits: Annotated[BitMatrix, Key("drawn")]
    # Hashes of the quantized values, which match a row that was saved with fewer digits.
    quantized_hashes: Annotated[Hashes, Key("rounded")]
    quantization_steps: Annotated[FloatArray, Key("steps")]  # for each feature, then the target
    group_hashes: Annotated[Hashes, Key("groups")]  # empty if there is no group column
    # Flattened from shape (len(PARTIAL_MATCHES), row_count), or empty.
    partial_hashes: Annotated[Hashes, Key("partial")]

    def compute_hashes(
        self,
        schema: Schema,
        columns: list[FloatArray],
        keys: FloatArray | None,
        rounded_bit_count: int,
    ) -> Hashes:
        """Return the hashes of new rows in shape (match_type_count, row_count).

        `columns` contains the features followed by the target. `keys` contains the group key of
        each row, or is None if there is no group column.
        """
        exact_hashes = hash_rows(columns, (), rounded_bit_count)
        quantized_hashes = hash_rows(columns, self.quantization_steps)
        group_hashes = np.zeros_like(exact_hashes) if keys is None else _hash_groups(keys)
        partial_hashes = _hash_partial_rows(schema, columns)
        return np.array([exact_hashes, quantized_hashes, group_hashes, *partial_hashes], np.uint32)

    def is_valid(self, feature_count: int) -> bool:
        """Test whether the loaded arrays have valid dtypes and lengths for `feature_count`."""
        row_count, steps = len(self.hashes), self.quantization_steps
        return (
            [array.dtype for array in vars(self).values()] == ["u4", "u1", "u4", "f8", "u4", "u4"]
            and row_count > 0
            and (len(self.quantized_hashes), len(steps)) in ((0, 0), (row_count, feature_count + 1))
            and len(self.group_hashes) in (0, row_count)
            and len(self.partial_hashes) in (0, len(PARTIAL_MATCHES) * row_count)
            and bool((steps >= 0).all())
        )


class HashedRows:
    """The hashes to store for `dataset`, from its 64-bit `hashes` and its group `keys`.

    They do not depend on the ensemble, so they can be computed while it is fitted.
    """

    def __init__(self, dataset: Dataset, hashes: RowHashArray, keys: FloatArray | None) -> None:
        self._step_sizes = _compute_quantization_steps(dataset)
        self._stored_indices: IndexArray | None = None  # None if all rows are stored
        group_hashes = np.empty(0, np.uint64) if keys is None else _hash_groups(keys)
        quantized_hashes = hash_rows(dataset.hashed_columns, self._step_sizes)
        partial_hashes = _hash_partial_rows(dataset.schema, dataset.hashed_columns)
        arrays = [hashes, quantized_hashes, group_hashes, partial_hashes]
        if (group_ids := dataset.design.split_group_ids) is not None:
            for part_hashes in partial_hashes:  # a repeat within a group must not prevent a match
                part_hashes *= _find_first_rows(part_hashes, group_ids)
            self._stored_indices = indices = np.flatnonzero(_find_first_rows(hashes, group_ids))
            arrays = [array[..., indices] if array.size else array for array in arrays]
        self._arrays = [array.astype(np.uint32).ravel() for array in arrays]

    def add_bags(self, in_bag_bits: BitMatrix) -> RowHashes:
        """Return the hashes with the `in_bag_bits` of each member, which cover all rows."""
        if (indices := self._stored_indices) is not None:

            def select_bits(bits: BitMatrix) -> BitMatrix:
                return pack_row_mask(np.unpackbits(bits, bitorder="little").take(indices))

            in_bag_bits = np.array(list(map_in_threads(select_bits, in_bag_bits)))
        hashes, quantized_hashes, *other_arrays = self._arrays
        return RowHashes(hashes, in_bag_bits, quantized_hashes, self._step_sizes, *other_arrays)


def _find_first_rows(hashes: RowHashArray, group_ids: IndexArray) -> BoolArray:
    """Return the mask of the rows whose hash does not occur earlier in their group."""
    codes = factorize_values(hashes + group_ids.astype(np.uint64))
    return np.diff(np.maximum.accumulate(codes), prepend=-1) > 0


def _hash_groups(group_keys: FloatArray) -> RowHashArray:
    """Return an odd 32-bit hash of each of `group_keys`, or 0 where the key is NaN."""
    return np.where(np.isnan(group_keys), 0, hash_rows([group_keys]) >> 32 | 1)


def _hash_partial_rows(schema: Schema, columns: list[FloatArray]) -> RowHashArray:
    """Return the hashes for PARTIAL_MATCHES of `columns`, the features followed by the target.

    The result has shape (len(PARTIAL_MATCHES), row_count).
    """
    column_slices, part_count = schema.iter_feature_slices(), len(PARTIAL_MATCHES)
    inputs = [columns[span] for column, span in column_slices if not isinstance(column, DateColumn)]
    parts = ([columns[-1], *chain(*inputs[i::part_count])] for i in range(part_count))
    part_hashes = np.array(list(map_in_threads(hash_rows, parts)))
    return part_hashes.sum(axis=0) - part_hashes


def _compute_quantization_steps(dataset: Dataset) -> FloatArray:
    """Return the quantization step of each feature and the target, in shape (feature_count + 1,).

    The step of a numeric column is a fraction of the interdecile range, or of the range if the
    interdecile range is 0. Categorical and text columns have step 0, and are hashed exactly. Only
    the first feature of a date column has a finite step.
    """
    schema, feature_count = dataset.schema, len(dataset.feature_values)
    stride = 1 + len(dataset) // max(SAMPLE_CELL_COUNT // feature_count, MIN_SAMPLE_SIZE)
    sample = np.vstack([dataset.feature_values[:, ::stride], dataset.targets[::stride]])
    sample.sort(axis=1)  # NaN is sorted last
    max_ranks = np.maximum(np.count_nonzero(sample == sample, axis=1) - 1, 0)[:, None]
    # Halving the quantiles keeps their differences finite.
    minima, p10, p90, maxima = np.take_along_axis(sample, max_ranks * [0, 1, 9, 10] // 10, 1).T / 2
    half_ranges = np.nan_to_num(np.where(p90 > p10, p90 - p10, maxima - minima))
    is_numeric = (schema.level_counts == 0) & schema.scalar_mask
    is_numeric = np.append(is_numeric, not schema.target.is_classification)
    bit_count = np.clip(GRID_BITS // max(int(is_numeric.sum()), 1), MIN_STEP_BITS, MAX_STEP_BITS)
    step_sizes = np.where(is_numeric, half_ranges / 2.0 ** (bit_count - 1), 0)
    for _, feature_slice in schema.iter_feature_slices():
        step_sizes[feature_slice.start + 1 : feature_slice.stop] = np.inf
    step_sizes[:-1][~schema.scalar_mask] = 0
    return step_sizes


class RowMatcher:
    """Matches a stream of new rows to stored training rows."""

    def __init__(self, row_hashes: RowHashes, has_groups: bool) -> None:
        self._has_groups = has_groups
        arrays = {EXACT_MATCH: row_hashes.hashes, GROUP_MATCH: row_hashes.group_hashes}
        arrays[QUANTIZED_MATCH] = row_hashes.quantized_hashes  # in descending priority
        self._indexes = {key: _HashIndex(hashes) for key, hashes in arrays.items() if len(hashes)}
        if len(row_hashes.partial_hashes):
            hash_arrays = np.split(row_hashes.partial_hashes, len(PARTIAL_MATCHES))
            indexes = zip(PARTIAL_MATCHES, map(_PartialHashIndex, hash_arrays), strict=True)
            self._indexes |= sorted(indexes, key=lambda item: item[1].repeated_fraction)

    @property
    def has_chance_repeats(self) -> bool:
        """Whether the fraction of repeated training rows is at least MIN_REPEATED_FRACTION."""
        return bool(self._indexes[EXACT_MATCH].repeated_fraction >= MIN_REPEATED_FRACTION)

    def match_rows(self, hashes: Hashes) -> tuple[IndexArray, NDArray[np.int8]]:
        """Return each row's stored row index and match type, both NO_MATCH if it has no match.

        `hashes` has shape (match_type_count, row_count).
        """
        matched_rows = np.full(hashes.shape[1], NO_MATCH)
        match_types = np.full(hashes.shape[1], NO_MATCH, np.int8)
        for match_type, hash_index in self._indexes.items():
            row_indices = np.flatnonzero((matched_rows == NO_MATCH) & (hashes[match_type] != 0))
            matched_rows[row_indices] = hash_index.match_hashes(hashes[match_type, row_indices])
            match_types[row_indices[matched_rows[row_indices] != NO_MATCH]] = match_type
        return matched_rows, match_types

    def flag_training_rows(self, match_types: NDArray[np.int8]) -> BoolArray:
        """Return a mask of the rows whose `match_types` identify training rows.

        Coincidental matches are excluded. This method must be called after `match_rows` has
        processed the last batch.
        """
        is_training_row = match_types == GROUP_MATCH
        for match_type, hash_index in self._indexes.items():
            # With groups, repeats come from one subject and do not estimate the chance match rate.
            if (match_type == EXACT_MATCH and self._has_groups) or hash_index.has_excess_hits():
                is_training_row |= match_types == match_type
        return is_training_row


def _sort_hashes(hashes: Hashes) -> tuple[Hashes, IndexArray]:
    """Return the sorted `hashes` and their original indices, faster than a stable `argsort`."""
    packed_keys = np.sort(hashes.astype(np.uint64) << 32 | np.arange(len(hashes), dtype=np.uint64))
    return (packed_keys >> 32).astype(np.uint32), (packed_keys & 0xFFFFFFFF).astype(np.int64)


class _HashIndex:
    """A sorted index of row hashes.

    Repeated queries for one hash return the matching rows in round-robin order.
    """

    max_row_count = sys.maxsize  # a hash that more stored rows have matches none of them
    prior_hit_count = 0  # added to the leave-one-out count of chance matches

    def __init__(self, stored_hashes: Hashes) -> None:
        hashes, self._row_indices = _sort_hashes(stored_hashes)
        self._offsets = np.flatnonzero(np.concatenate([[True], hashes[1:] != hashes[:-1]]))
        self._hashes = hashes[self._offsets]
        self._row_counts = np.diff(self._offsets, append=len(hashes))
        self._hit_counts = np.zeros(len(self._hashes), np.int64)
        self._query_count = 0
        self.repeated_fraction = self._row_counts[self._row_counts > 1].sum() / len(hashes)

    def match_hashes(self, hashes: Hashes) -> IndexArray:
        """Return the stored row index for each of `hashes`, or NO_MATCH, and count the hits."""
        self._query_count += len(hashes)
        query_hashes, query_indices = _sort_hashes(hashes)
        slots = np.searchsorted(self._hashes, query_hashes).clip(max=len(self._hashes) - 1)
        is_hit = (self._hashes[slots] == query_hashes) & (
            self._row_counts[slots] <= self.max_row_count
        )
        slots, query_indices = slots[is_hit], query_indices[is_hit]
        ranks = self._hit_counts[slots] + np.arange(len(slots)) - np.searchsorted(slots, slots)
        np.add.at(self._hit_counts, slots, 1)
        row_offsets = self._offsets[slots] + ranks % self._row_counts[slots]
        matched_rows = np.full(len(hashes), NO_MATCH)
        matched_rows[query_indices] = self._row_indices[row_offsets]
        return matched_rows

    def has_excess_hits(self) -> bool:
        """Test whether the hit count significantly exceeds the count expected for unseen rows.

        The expected hit rates are leave-one-out estimates: a held-out training row matches another
        row if its hash is repeated, and matches a unique row if its hash occurs exactly twice.
        """
        query_count, stored_count = self._query_count, len(self._row_indices)
        hit_counts, row_counts = self._hit_counts, self._row_counts
        equal_fraction = np.mean(hit_counts == row_counts)
        if len(hit_counts) >= MIN_DISTINCT_COUNT and equal_fraction > MIN_EQUAL_FRACTION:
            return True  # new rows would not reproduce the training counts, however frequent
        for hit_count, chance_rate in (
            (hit_counts.sum(), self.repeated_fraction),
            (hit_counts[row_counts == 1].sum(), row_counts[row_counts == 2].sum() / stored_count),
        ):
            rate = min(float(chance_rate) + self.prior_hit_count / stored_count, 1)
            variance = query_count * rate * (1 - rate) * (1 + 3 * query_count / stored_count)
            if hit_count > query_count * rate + Z_CONSERVATIVE * np.sqrt(variance):
                return True
        return False


class _PartialHashIndex(_HashIndex):
    """An index of hashes that omit some inputs, and that therefore often match by chance."""

    max_row_count, prior_hit_count = 1, 2
