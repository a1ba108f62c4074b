"""Lay out the sampling units on an axis of integer positions, from which bags draw uniformly."""

from typing import NamedTuple

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.dataset import Design

POSITION_BITS = 62  # every position fits a signed 64-bit integer


class Strata(NamedTuple):
    """The strata that have a unit of nonzero weight, in the order of their positions."""

    sizes: IndexArray  # the number of such units in each stratum
    masses: IndexArray  # the number of positions that those units cover
    # By rank, the weight of each unit relative to the largest in its stratum.
    weights: FloatArray | None = None


class WeightScale(NamedTuple):
    """The heaviest unit of stratum i has `max_weights[i]`, and covers `max_mass` positions."""

    max_weights: FloatArray
    max_mass: int

    @classmethod
    def from_maxima(
        cls, max_weights: FloatArray, unit_count: int, has_replacement: bool
    ) -> WeightScale:
        """Return the finest scale for `unit_count` units.

        Without replacement, every unit covers one position, which is its rank.
        """
        mass_bits = POSITION_BITS - unit_count.bit_length() if has_replacement else 0
        return cls(max_weights, 1 << mass_bits)


def find_max_weights(design: Design, stratum_count: int) -> FloatArray:
    """Return the largest weight in each stratum of `design`, which is 0 if it has no weights."""
    max_weights = np.zeros(stratum_count)
    if design.weights is not None:
        strata = np.zeros(len(design.weights), np.intp) if design.strata is None else design.strata
        np.maximum.at(max_weights, strata, design.weights)
    return max_weights


class UnitOrder:
    """The units of nonzero weight, sorted by stratum and then by index.

    Each unit covers a number of positions in proportion to its weight. Sums of those integers are
    exact, so the parts of a table can be laid out separately, with the same result.
    """

    def __init__(self, design: Design, unit_count: int, scale: WeightScale) -> None:
        self._unit_indices = None  # by rank; None stands for the identity permutation
        sizes = np.array([unit_count])
        if design.weights is not None:
            self._unit_indices = np.flatnonzero(design.weights)
            sizes = np.array([len(self._unit_indices)])
        if design.strata is not None:
            indices = np.arange(unit_count) if self._unit_indices is None else self._unit_indices
            self._unit_indices = indices[np.argsort(design.strata[indices], kind="stable")]
            sizes = np.bincount(design.strata[indices])
        self.stratum_codes = np.flatnonzero(sizes)
        sizes = sizes[self.stratum_codes]
        self.strata, self._end_positions = Strata(sizes, sizes), None
        if design.weights is not None:
            weights = design.weights[self._unit_indices]
            weights /= scale.max_weights[self.stratum_codes].repeat(sizes)
            self._end_positions = (
                np.rint(weights * scale.max_mass).clip(1).astype(np.int64).cumsum()
            )
            masses = np.diff(self._end_positions[sizes.cumsum() - 1], prepend=0)
            self.strata = Strata(sizes, masses, weights)

    def find_units(self, positions: IndexArray) -> IndexArray:
        """Return the indices of the units at `positions`, in any order."""
        ranks = positions
        if self._end_positions is not None:
            ranks = self._end_positions.searchsorted(np.sort(positions), "right")
        return ranks if self._unit_indices is None else self._unit_indices[ranks]
