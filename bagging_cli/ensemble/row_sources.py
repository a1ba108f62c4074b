"""The row populations from which bags are sampled."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import AnyArray, BoolArray, IndexArray
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.sampling import Sampler

type RowBits = NDArray[np.uint8]  # one bit per dataset row, least significant first


def pack_row_mask(row_mask: AnyArray) -> RowBits:
    """Return one bit per row, which is set where `row_mask` is positive."""
    return np.packbits(row_mask > 0, bitorder="little")


def get_out_of_bag_mask(excluded_bits: RowBits, row_indices: IndexArray) -> BoolArray:
    """Return a mask that is True where the bit in `excluded_bits` is 0, for `row_indices`.

    The mask has shape (member_count, len(row_indices)).
    """
    bit_masks = (1 << (row_indices & 7)).astype(np.uint8)
    return np.equal(excluded_bits.take(row_indices >> 3, axis=1) & bit_masks, 0)


@dataclass(frozen=True)
class RowSource:
    """A sampling population that consists of all `dataset_row_count` rows of a dataset.

    Subclasses define other populations.
    """

    sampler: Sampler
    dataset_row_count: int

    @property
    def allowed_indices(self) -> IndexArray | None:
        """The indices of the rows available to fitting and tuning, or None for all rows."""
        return None

    @property
    def representative_indices(self) -> IndexArray:
        """The dataset row indices of the population, or of a uniform sample of it."""
        return np.arange(self.dataset_row_count)

    @property
    def distinct_row_count(self) -> float:
        """The expected number of distinct rows in a bag."""
        return self.sampler.row_count * self.sampler.in_bag_fraction

    def count_draws(self, bag_index: int) -> NDArray[np.uint32]:
        """Return the number of occurrences of each dataset row in the bag at `bag_index`."""
        return self.sampler.draw_dense_bag(bag_index)

    def get_excluded_bits(self, draw_counts: AnyArray) -> RowBits:
        """Return the bit mask of rows excluded from voting, for a bag with `draw_counts`."""
        return pack_row_mask(draw_counts)

    def hold_out(
        self, dataset: Dataset, train_indices: IndexArray, test_indices: IndexArray
    ) -> RowSource | None:
        """Return the population of a fold, or None if it is the dataset's `train_indices`."""
        return None


@dataclass(frozen=True)
class RowSubset(RowSource):
    """A sampling population of the dataset rows at `row_indices`, which may contain duplicates."""

    row_indices: IndexArray

    @property
    def allowed_indices(self) -> IndexArray:
        return self.row_indices

    @property
    def representative_indices(self) -> IndexArray:
        return self.row_indices

    def count_draws(self, bag_index: int) -> NDArray[np.uint32]:
        draw_counts = self.sampler.draw_dense_bag(bag_index)
        return np.bincount(self.row_indices, draw_counts, self.dataset_row_count).astype(np.uint32)


@dataclass(frozen=True)
class FoldRows(RowSubset):
    """The training rows of a fold, whose members vote only on the fold's test rows."""

    excluded_bits: RowBits

    def get_excluded_bits(self, draw_counts: AnyArray) -> RowBits:
        return self.excluded_bits
