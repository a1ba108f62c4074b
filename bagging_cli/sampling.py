"""Seeded sampling of rows, columns and folds.

Bag i depends only on (seed, i). Samples are computed from the raw PCG64 output, which NumPy
guarantees to be stable across versions, unlike the output of `Generator`.
"""

import math
from collections.abc import Iterator
from copy import copy
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.random import PCG64, SeedSequence
from numpy.typing import NDArray

from bagging_cli.arrays import AnyArray, FloatArray, IndexArray
from bagging_cli.dataset.dataset import Design
from bagging_cli.dataset.design import collapse_groups
from bagging_cli.dataset.unit_order import Strata, UnitOrder, WeightScale, find_max_weights
from bagging_cli.errors import BaggingError, format_count
from bagging_cli.options import SamplingOptions

MAX_DRAW_COUNT = 2**31 - 1  # Per bag, so that a sum of draw counts fits a 32-bit integer.
DRAW_BATCH_SIZE = 1 << 20  # Bounds the temporary arrays of sampling with replacement.
MAX_STRATA_PER_UNIT = 0.9  # A heuristic: above this ratio, a column does not hold classes.


class Stream(IntEnum):
    """The key of an independent random stream. Each use of a seed has a separate stream."""

    ROWS = 0
    MEMBER = 1
    FOLDS = 2
    COLUMNS = 3
    SUBSET = 4
    RESAMPLE = 5
    SHUFFLE = 6
    NETWORK = 7


def make_rng(seed: int, stream: Stream, substream: int = 0) -> PCG64:
    """Return a bit generator that depends only on `seed`, `stream` and `substream`."""
    return PCG64(SeedSequence(seed, spawn_key=(stream, substream)))


def draw_floats(rng: PCG64, size: int) -> FloatArray:
    """Draw `size` floats uniformly from [0, 1)."""
    return np.multiply((rng.random_raw(size) >> 11).view(np.int64), 2.0**-53)


def draw_integers(rng: PCG64, upper_bound: Any, size: int) -> IndexArray:
    """Draw `size` integers uniformly from [0, `upper_bound`).

    `upper_bound` is a scalar or an array of shape (size,).
    """
    return (draw_floats(rng, size) * upper_bound).astype(np.int64)


def draw_permutation(rng: PCG64, size: int) -> IndexArray:
    """Return a random permutation of `range(size)`."""
    # The low bits of each sort key hold its index, so the keys are unique.
    index_mask = np.uint64((1 << size.bit_length()) - 1)
    sort_keys = rng.random_raw(size) & ~index_mask | np.arange(size, dtype=np.uint64)
    return (np.sort(sort_keys) & index_mask).view(np.int64)


def draw_resample_counts(rng: PCG64, stratum_sizes: IndexArray, resample_count: int) -> FloatArray:
    """Return the draw count of each unit in bootstrap resamples that keep the `stratum_sizes`.

    Units are numbered stratum by stratum. The result has shape (resample_count, unit_count).
    """
    unit_count = int(stratum_sizes.sum())
    draws = draw_floats(rng, resample_count * unit_count).reshape(resample_count, unit_count)
    draws *= np.repeat(stratum_sizes * 1.0, stratum_sizes)
    cell_indices = draws.astype(np.int64)
    cell_indices += np.repeat(np.cumsum(stratum_sizes) - stratum_sizes, stratum_sizes)
    cell_indices += unit_count * np.arange(resample_count)[:, None]
    return np.bincount(cell_indices.ravel(), None, draws.size).reshape(draws.shape).astype(float)


def _draw_unique_indices(rng: PCG64, upper_bound: int, size: int) -> IndexArray:
    """Draw `size` distinct integers from [0, `upper_bound`), sorted in ascending order.

    The memory usage is O(size).
    """
    if 4 * size > upper_bound:
        return np.sort(draw_permutation(rng, upper_bound)[:size])
    unique_draws = np.empty(0, np.int64)
    while len(unique_draws) < size:
        new_draws = draw_integers(rng, upper_bound, size - len(unique_draws))
        unique_draws = np.sort(np.append(unique_draws, new_draws))
        unique_draws = unique_draws[np.diff(unique_draws, prepend=-1) > 0]
    return unique_draws


def draw_subset(seed: int, row_count: int, max_count: int, substream: int = 0) -> IndexArray:
    """Draw `min(row_count, max_count)` distinct row indices, in ascending order."""
    if row_count <= max_count:
        return np.arange(row_count)
    return _draw_unique_indices(make_rng(seed, Stream.SUBSET, substream), row_count, max_count)


def derive_member_seed(seed: int, member_index: int) -> int:
    return int(make_rng(seed, Stream.MEMBER, member_index).random_raw())


def resample_bag(draw_counts: NDArray[np.uint32], seed: int) -> NDArray[np.uint32]:
    """Return the draw counts of a bootstrap sample of the bag given by `draw_counts`.

    The sample size is twice the number of nonzero elements of `draw_counts`.
    """
    draw_ends, sample_size = draw_counts.cumsum(dtype=np.int64), 2 * np.count_nonzero(draw_counts)
    draw_indices = draw_integers(make_rng(seed, Stream.RESAMPLE), draw_ends[-1], int(sample_size))
    return np.diff(np.searchsorted(np.sort(draw_indices), draw_ends), prepend=0).astype(np.uint32)


def draw_columns(seed: int, member_index: int, column_count: int, fraction: float) -> IndexArray:
    """Return the sorted indices of a random column subset for member `member_index`.

    The subset size is `fraction * column_count`, rounded to an integer of at least 1.
    """
    rng = make_rng(seed, Stream.COLUMNS, member_index)
    return _draw_unique_indices(rng, column_count, _scale_count(column_count, fraction))


def assign_folds(
    seed: int, fold_count: int, row_count: int, strata: AnyArray | None, groups: IndexArray | None
) -> IndexArray:
    """Return the fold index of each row, as an array of shape (row_count,).

    The rows, or the groups if `groups` is not None, are shuffled, sorted by `strata`, and assigned
    to `fold_count` folds in round-robin order.
    """
    unit_count, unit_name = row_count, "row" if groups is None else "group"
    if groups is not None:
        _, first_rows, group_indices = np.unique(groups, return_index=True, return_inverse=True)
        unit_count, strata = len(first_rows), None if strata is None else strata[first_rows]
    if fold_count > unit_count:
        unit_text = format_count(unit_count, unit_name)
        raise BaggingError(f"cannot make {fold_count:,} folds of {unit_text}. Lower `cv`.")
    permutation = draw_permutation(make_rng(seed, Stream.FOLDS), unit_count)
    if strata is not None:
        permutation = permutation[np.argsort(strata[permutation], kind="stable")]
    fold_indices = np.empty(unit_count, np.intp)
    fold_indices[permutation] = np.arange(unit_count) % fold_count
    return fold_indices if groups is None else fold_indices[group_indices]


def _scale_count(total_count: int, fraction: float) -> int:
    """Return `fraction * total_count`, rounded half up and at least 1."""
    return max(1, math.floor(fraction * total_count + 0.5))


class Sampler:
    """A sampler that draws bags from one or more strata. The sampling unit is a row or a group."""

    def __init__(
        self, options: SamplingOptions, row_count: int, design: Design, stream: Stream = Stream.ROWS
    ) -> None:
        self.options, self.row_count, self._stream = options, row_count, stream
        self.unit_count = row_count
        self._group_indices: IndexArray | None = None
        if design.group_ids is not None:
            design, self._group_indices = collapse_groups(design, options)
            self.unit_count = int(self._group_indices.max()) + 1
        size = options.size
        self.draw_count = size if isinstance(size, int) else _scale_count(self.unit_count, size)
        if self.draw_count > MAX_DRAW_COUNT:
            raise BaggingError(f"`size={size}` exceeds the limit of {MAX_DRAW_COUNT:,} draws.")
        self._strata = sizes, masses, _ = self._index_strata(design)
        self._validate_strata()
        self._offsets = np.cumsum(masses) - masses
        # Draws are allocated to strata in proportion to these integers.
        self._allocation = np.ones_like(sizes) if options.balance else sizes
        if not options.replace:
            self._validate_quotas()

    @property
    def in_bag_fraction(self) -> float:
        """The approximate fraction of the sampling units that are drawn at least once per bag."""
        draws_per_unit = self.draw_count / self.unit_count
        return -math.expm1(-draws_per_unit) if self.options.replace else draws_per_unit

    def shrink_bags(self, size_factor: float) -> Sampler:
        """Return a sampler whose bags contain about `size_factor` times as many distinct rows."""
        sampler, fraction = copy(self), size_factor * self.in_bag_fraction
        draws_per_unit = -math.log1p(-fraction) if self.options.replace else fraction
        sampler.draw_count = _scale_count(self.unit_count, draws_per_unit)
        return sampler

    def draw_dense_bag(self, bag_index: int) -> NDArray[np.uint32]:
        """Return the draw count of every row in bag `bag_index`, in shape (row_count,)."""
        draw_counts = np.zeros(self.unit_count, np.uint32)
        for unit_indices in self._draw_units(bag_index):
            np.add.at(draw_counts, unit_indices, np.uint32(1))
        if self._group_indices is None:
            return draw_counts
        draw_counts = draw_counts[self._group_indices]
        if (bag_size := draw_counts.sum(dtype=np.int64)) > MAX_DRAW_COUNT:
            raise BaggingError(f"`size` gives {bag_size:,} rows; the limit is {MAX_DRAW_COUNT:,}.")
        return draw_counts

    def draw_sparse_bag(self, bag_index: int) -> tuple[IndexArray, AnyArray]:
        """Return the sorted indices of the rows in bag `bag_index`, and their draw counts."""
        # A small bag is counted without allocating an array of shape (row_count,).
        if self._group_indices is None and 8 * self.draw_count < self.unit_count:
            return np.unique(np.concatenate(list(self._draw_units(bag_index))), return_counts=True)
        row_indices = np.flatnonzero(draw_counts := self.draw_dense_bag(bag_index))
        return row_indices, draw_counts[row_indices]

    def _index_strata(self, design: Design) -> Strata:
        """Lay out the sampling units of `design`, and return their strata."""
        stratum_count = 1 if design.strata is None else int(design.strata.max(initial=0)) + 1
        max_weights = find_max_weights(design, stratum_count)
        scale = WeightScale.from_maxima(max_weights, self.unit_count, self.options.replace)
        self._order = UnitOrder(design, self.unit_count, scale)
        return self._order.strata

    def _validate_strata(self) -> None:
        """Raise BaggingError if no unit has a weight, or if nearly each has its own stratum."""
        stratum_count, unit_count = len(self._strata.sizes), int(self._strata.sizes.sum())
        if self.options.weight and not unit_count:
            raise BaggingError("`weight` requires at least one positive value, but all are 0.")
        if stratum_count > max(2, MAX_STRATA_PER_UNIT * unit_count):
            raise BaggingError(
                f"`{'balance' if self.options.balance else 'stratify'}` needs a column of "
                f"classes, got {stratum_count:,} distinct values among {unit_count:,}."
            )

    def _validate_quotas(self) -> None:
        """Raise BaggingError if a stratum has too few units to sample without replacement."""
        unit_name = "group" if self.options.group else "row"
        max_quotas = -(-self._allocation * self.draw_count // self._allocation.sum())
        for quota, stratum_size in zip(
            max_quotas.tolist(), self._strata.sizes.tolist(), strict=True
        ):
            if quota > stratum_size:
                unit_text = format_count(stratum_size, unit_name)
                unit_text += " in one class" if len(max_quotas) > 1 else ""
                unit_text += " with a weight" if self.options.weight else ""
                raise BaggingError(
                    f"cannot draw {quota:,} of {unit_text} without replacement. "
                    "Lower `size`, or omit `replace=False`."
                )

    def _draw_units(self, bag_index: int) -> Iterator[IndexArray]:
        """Yield the unit indices of bag `bag_index` in batches."""
        return map(self._order.find_units, self._draw_positions(bag_index))

    def _draw_positions(self, bag_index: int) -> Iterator[IndexArray]:
        """Yield the draws of bag `bag_index` in batches, as positions of a `UnitOrder`."""
        rng = make_rng(self.options.seed, self._stream, bag_index)
        # Systematic rounding from a random offset makes each stratum's quota unbiased.
        rounding_offset = draw_integers(rng, divisor := self._allocation.sum(), 1)
        quota_ends = (np.cumsum(self._allocation) * self.draw_count + rounding_offset) // divisor
        draw_batches = self._draw_bootstrap if self.options.replace else self._draw_subsample
        return draw_batches(rng, quota_ends)

    def _draw_bootstrap(self, rng: PCG64, quota_ends: IndexArray) -> Iterator[IndexArray]:
        """Yield batches of positions, sampled with replacement.

        `quota_ends` contains the cumulative draw counts of the strata.
        """
        for start in range(0, self.draw_count, DRAW_BATCH_SIZE):
            batch_size = min(DRAW_BATCH_SIZE, self.draw_count - start)
            strata: Any = 0
            if len(quota_ends) > 1:
                strata = np.searchsorted(quota_ends, np.arange(start, start + batch_size), "right")
            offsets, masses = self._offsets[strata], self._strata.masses[strata]
            yield offsets + draw_integers(rng, masses, batch_size)

    def _draw_subsample(self, rng: PCG64, quota_ends: IndexArray) -> Iterator[IndexArray]:
        """Yield batches of positions, sampled without replacement.

        `quota_ends` contains the cumulative draw counts of the strata.
        """
        sizes, _, weights = self._strata
        strata = np.column_stack([self._offsets, sizes, np.diff(quota_ends, prepend=0)])
        for start, size, quota in strata.tolist():
            if weights is None:
                yield start + _draw_unique_indices(rng, size, quota)
            else:  # Efraimidis-Spirakis sampling: keys are exponential, with the weight as rate.
                with np.errstate(all="ignore"):
                    keys = -np.log1p(-draw_floats(rng, size)) / weights[start : start + size]
                yield start + np.argsort(keys, kind="stable")[:quota]
