"""Draw bootstrap resamples at a cost that hardly depends on the row count.

A unit is what is drawn: a row, a group or a block of time. Many units are partitioned at random
into a few buckets of equal size, and the buckets are drawn. That preserves the mean, variance and
skewness of a resampled sum in expectation over the partitions, so each batch of resamples has a new
partition, and the errors of the partitions average out.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import PCG64
from numpy.typing import NDArray

from bagging_cli.arrays import AnyArray, BoolArray, FloatArray, IndexArray
from bagging_cli.sampling import Stream, draw_permutation, draw_resample_counts, make_rng

# Per stratum. Drawing at most this many buckets loses under 1% of the variance.
MAX_BUCKET_COUNT = 256
MAX_JACKKNIFE_COUNT = 512  # buckets in all strata; the acceleration then has an error below 0.001
# More units are merged once, for all batches. That changes a standard error by about 0.4%, or by 1%
# if one stratum at the second limit dominates it.
MAX_UNIT_COUNT, MIN_STRATUM_QUOTA = 1 << 15, 1 << 12
MAX_BATCH_SIZE = 500  # resamples that share a partition
MAX_BATCH_CELL_COUNT = 1 << 20  # bounds the draw counts of a batch

type IdArray = NDArray[np.int32]


class Resamples(NamedTuple):
    """A batch of resamples, in which each unit occurs as often as its bucket is drawn."""

    bucket_ids: IdArray  # (unit_count,)
    draw_counts: FloatArray  # (resample_count, bucket_count)
    total_scale: FloatArray | float = 1.0  # (resample_count,); multiplies sums and counts

    @classmethod
    def from_sample(cls, unit_count: int) -> Resamples:
        """Return the original sample, as one resample that draws each unit once."""
        return cls(np.zeros(unit_count, np.int32), np.ones((1, 1)))

    def sum_units(self, unit_terms: FloatArray) -> FloatArray:
        """Return the sum of `unit_terms`, of shape (unit_count,), in each resample."""
        bucket_sums = np.bincount(self.bucket_ids, unit_terms, self.draw_counts.shape[1])
        return (self.draw_counts * bucket_sums).sum(axis=1)  # BLAS rounds differently by processor


class Partitioner:
    """Partitions each stratum into at most `max_counts` buckets of equally many units.

    The units that remain form the last bucket. It is a stratum by itself, so every resample has it
    once. `stratum_sizes` counts the buckets of each stratum.
    """

    def __init__(self, strata: AnyArray, max_counts: IndexArray | int) -> None:
        unit_counts = np.bincount(strata)
        bucket_sizes = np.maximum(-(-unit_counts // max_counts), 1)
        bucket_counts, remainders = np.divmod(unit_counts, bucket_sizes)
        self.stratum_sizes = np.append(bucket_counts[bucket_counts > 0], 1)
        self.bucket_count, stratum_ends = int(self.stratum_sizes.sum()), np.cumsum(bucket_counts)
        last_id = self.bucket_count - 1
        run_ids = np.insert(np.arange(last_id, dtype=np.int32), stratum_ends, last_id)
        run_sizes = np.insert(np.repeat(bucket_sizes, bucket_counts), stratum_ends, remainders)
        self._sorted_ids, self._strata = np.repeat(run_ids, run_sizes), strata

    @property
    def bucket_strata(self) -> IndexArray:
        return np.repeat(np.arange(len(self.stratum_sizes)), self.stratum_sizes)

    def draw_bucket_ids(self, rng: PCG64) -> IdArray:
        """Return the bucket of each unit in a random partition."""
        unit_order = draw_permutation(rng, len(self._strata))
        if len(self.stratum_sizes) > 2:
            unit_order = unit_order[np.argsort(self._strata[unit_order], kind="stable")]
        bucket_ids = np.empty_like(self._sorted_ids)
        bucket_ids[unit_order] = self._sorted_ids
        return bucket_ids


class Resampler:
    """Draws the units of some rows with replacement, within each of their `unit_strata`.

    `unit_ids` has the unit of each row, or is None if each row is a unit. If `has_fixed_row_count`,
    sums are scaled to the original row count, since differences in unit size are only rounding.
    """

    def __init__(
        self,
        unit_ids: IdArray | None,
        unit_strata: AnyArray,
        seed: int,
        substream: int,
        has_fixed_row_count: bool = False,
    ) -> None:
        self._seed, self._substream = seed, substream
        stratum_sizes = np.bincount(unit_strata)
        self._stratum_count = int(np.count_nonzero(stratum_sizes))
        if len(unit_strata) > MAX_UNIT_COUNT:
            quotas = stratum_sizes * MAX_UNIT_COUNT // len(unit_strata)
            partitioner = Partitioner(unit_strata, np.maximum(quotas, MIN_STRATUM_QUOTA))
            merged_ids = partitioner.draw_bucket_ids(self._make_rng(Stream.SUBSET))
            unit_ids = merged_ids if unit_ids is None else merged_ids[unit_ids]
            unit_strata = partitioner.bucket_strata
        self.unit_count = len(unit_strata)
        self._strata = unit_strata.astype(np.min_scalar_type(unit_strata.max()))  # sorts faster
        self.unit_ids = np.arange(self.unit_count, dtype=np.int32) if unit_ids is None else unit_ids
        self._unit_sizes = None
        if has_fixed_row_count:
            self._unit_sizes = np.bincount(self.unit_ids, minlength=self.unit_count) * 1.0
        self._partitioner = Partitioner(self._strata, MAX_BUCKET_COUNT)
        max_count = MAX_JACKKNIFE_COUNT // (len(self._partitioner.stratum_sizes) - 1)
        self._jackknife_partitioner = Partitioner(self._strata, max(max_count, 2))

    def count_strata(self, unit_mask: BoolArray) -> int:
        """Return the number of original strata that have a unit in `unit_mask`, at least 1."""
        stratum_count = int(np.count_nonzero(np.bincount(self._strata[unit_mask])))
        return max(1, min(stratum_count, self._stratum_count))

    def split_batches(self, resample_count: int) -> list[range]:
        """Divide the indices of `resample_count` resamples into arguments of `draw_batch`."""
        return _split_range(resample_count, self._partitioner.bucket_count)

    def draw_batch(self, resample_indices: range) -> Resamples:
        rng = self._make_rng(Stream.RESAMPLE, resample_indices.start)
        bucket_ids = self._partitioner.draw_bucket_ids(rng)
        stratum_sizes = self._partitioner.stratum_sizes
        draw_counts = draw_resample_counts(rng, stratum_sizes, len(resample_indices))
        return self._scale_totals(Resamples(bucket_ids, draw_counts))

    def iter_jackknife_batches(self) -> Iterator[Resamples]:
        """Yield the samples that each omit one bucket of a random partition."""
        bucket_ids = self._jackknife_partitioner.draw_bucket_ids(self._make_rng(Stream.SHUFFLE))
        bucket_count = self._jackknife_partitioner.bucket_count
        for omitted_ids in _split_range(bucket_count, bucket_count):
            draw_counts = 1 - np.eye(len(omitted_ids), bucket_count, omitted_ids.start)
            yield self._scale_totals(Resamples(bucket_ids, draw_counts))

    def compute_influences(self, jackknife_values: FloatArray) -> FloatArray:
        """Convert a statistic's values on `iter_jackknife_batches` to influences that sum to 0."""
        strata = self._jackknife_partitioner.bucket_strata
        sizes = self._jackknife_partitioner.stratum_sizes
        deviations = (np.bincount(strata, jackknife_values) / sizes)[strata] - jackknife_values
        return np.nan_to_num(deviations * (1 - 1 / sizes)[strata], posinf=0, neginf=0)

    def _scale_totals(self, resamples: Resamples) -> Resamples:
        if self._unit_sizes is None:
            return resamples
        row_counts = np.maximum(resamples.sum_units(self._unit_sizes), 1)
        return resamples._replace(total_scale=len(self.unit_ids) / row_counts)

    def _make_rng(self, stream: Stream, resample_index: int = 0) -> PCG64:
        return make_rng(self._seed, stream, self._substream << 32 | resample_index)


def _split_range(resample_count: int, bucket_count: int) -> list[range]:
    batch_size = max(1, min(MAX_BATCH_SIZE, MAX_BATCH_CELL_COUNT // bucket_count))
    indices = range(resample_count)
    return [indices[start : start + batch_size] for start in indices[::batch_size]]
