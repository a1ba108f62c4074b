"""The conditional distribution of held-out residuals, from which quantiles are predicted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.schema import Schema
from bagging_cli.learners.base import StoredArrays
from bagging_cli.learners.tree.model import SPLIT_DTYPE, Tree
from bagging_cli.learners.tree.predictor import find_leaves
from bagging_cli.records import Key

MAX_STORED_MAGNITUDE = 1e120  # Keeps the products of stored values finite.
MAX_SPREAD = 1e6  # Likewise, for a leaf of a `SpreadTree`.
MIN_SPREAD_FACTOR = 0.05  # Keeps every scale positive.


@dataclass(frozen=True)
class SpreadTree:
    """A regression tree for the square root of a row's absolute residual, relative to the mean."""

    splits: Annotated[list[int], Key("splits")]
    levels: Annotated[list[int], Key("levels")]
    leaves: Annotated[list[float], Key("leaves")]

    @classmethod
    def from_tree(cls, tree: Tree) -> SpreadTree:
        splits = tree.splits.view(np.uint64)
        return cls(splits.tolist(), tree.levels.tolist(), tree.leaves.round(4).tolist())

    @cached_property
    def _arrays(self) -> StoredArrays:
        dtypes = {"splits": "u8", "levels": "u4", "leaves": "f8"}
        return {name: np.array(getattr(self, name), dtype) for name, dtype in dtypes.items()}

    def is_valid(self, schema: Schema) -> bool:
        """Return whether the leaves are in range. Raise ValueError if the splits are malformed."""
        no_probabilities = {"share_starts": "u4", "share_classes": "u2", "shares": "f8"}
        empty_arrays = {name: np.empty(0, dtype) for name, dtype in no_probabilities.items()}
        Tree.from_arrays(self._arrays | empty_arrays, schema, is_soft=False)
        return all(0 <= value <= MAX_SPREAD for value in self.leaves)

    def predict(self, feature_values: FloatArray, row_indices: IndexArray) -> FloatArray:
        splits, levels, leaves = self._arrays.values()
        leaf_indices = find_leaves(splits.view(SPLIT_DTYPE), levels, feature_values, row_indices)
        return leaves.take(leaf_indices)


def to_spread_factors(spreads: FloatArray) -> FloatArray:
    """Convert the mean outputs of `SpreadTree` instances to multipliers of the residual scale."""
    return spreads * spreads + MIN_SPREAD_FACTOR


@dataclass(frozen=True)
class PointMass:
    """A frequent target `value`, such as 0 claims, at which the distribution function jumps.

    For each prediction in `knots`, `below` is P(y < value) and `at_most` is P(y <= value).
    """

    value: Annotated[float, Key("value")]
    knots: Annotated[list[float], Key("knots")]
    below: Annotated[list[float], Key("below")]
    at_most: Annotated[list[float], Key("at_most")]

    def is_valid(self) -> bool:
        return (
            _is_increasing(self.knots)
            and len(self.knots) == len(self.below) == len(self.at_most)
            and abs(self.value) < MAX_STORED_MAGNITUDE
            and all(0 <= probability <= 1 for probability in self.below + self.at_most)
        )

    def adjust_quantiles(
        self, quantiles: FloatArray, levels: FloatArray, y_pred: FloatArray
    ) -> FloatArray:
        """Move `quantiles` (level_count, row_count) to `value` or to its correct side."""
        below, at_most = interpolate(y_pred, self.knots, np.array([self.below, self.at_most]))
        quantiles = np.where(levels[:, None] > below, np.maximum(quantiles, self.value), quantiles)
        return np.where(levels[:, None] <= at_most, np.minimum(quantiles, self.value), quantiles)


@dataclass(frozen=True)
class ResidualDistribution:
    """The quantiles of the signed and scaled residuals, as a function of the prediction.

    `quantiles[i][j]` is the quantile at `levels[j]` for a prediction of `knots[i]`.
    """

    row_count: Annotated[int, Key("rows")]  # The effective count of the held-out rows.
    levels: Annotated[list[float], Key("levels")]
    knots: Annotated[list[float], Key("knots")]
    quantiles: Annotated[list[list[float]], Key("quantiles")]
    spread_trees: Annotated[list[SpreadTree], Key("spread")]
    point_masses: Annotated[list[PointMass], Key("masses")]
    is_integer: Annotated[bool, Key("is_integer")]  # Whether every target is an integer.

    def is_valid(self, schema: Schema) -> bool:
        """Return whether every field is in range, for a model of `schema`."""
        table = np.array(self.quantiles)
        return bool(
            self.row_count > 0
            and _is_increasing(self.levels)
            and _is_increasing(self.knots)
            and table.shape == (len(self.knots), len(self.levels))
            and (np.abs(table) < MAX_STORED_MAGNITUDE).all()
            and (np.diff(table) >= 0).all()
            and all(tree.is_valid(schema) for tree in self.spread_trees)
            and all(mass.is_valid() for mass in self.point_masses)
        )

    @cached_property
    def symmetrized(self) -> ResidualDistribution:
        """The distribution whose tails are both as wide as the wider of these."""
        table, signs = np.array(self.quantiles), np.sign(np.array(self.levels) - 0.5)
        table = signs * np.maximum(signs * table, -signs * table[:, ::-1])
        return replace(self, quantiles=table.tolist())

    def compute_quantiles(
        self,
        levels: FloatArray,
        y_pred: FloatArray,
        scales: FloatArray,
        feature_values: FloatArray,
        row_indices: IndexArray,
    ) -> FloatArray:
        """Return the target's quantiles at `levels`, in shape (len(levels), len(row_indices)).

        `levels` must be ascending. The quantiles of a row never cross.
        """
        if self.spread_trees:
            spreads = sum(tree.predict(feature_values, row_indices) for tree in self.spread_trees)
            scales = scales * to_spread_factors(np.divide(spreads, len(self.spread_trees)))
        knot_quantiles = interpolate(levels, self.levels, np.array(self.quantiles)).T
        quantiles = y_pred + scales * interpolate(y_pred, self.knots, knot_quantiles)
        quantiles = np.maximum.accumulate(quantiles)  # rounding can reverse two adjacent floats
        for point_mass in self.point_masses:
            quantiles = point_mass.adjust_quantiles(quantiles, levels, y_pred)
        return quantiles.round() + 0.0 if self.is_integer else quantiles  # avoids -0.0


def interpolate(x: FloatArray, knots: Sequence[float], curves: FloatArray) -> FloatArray:
    """Evaluate `curves` (curve_count, len(knots)) at `x`, in shape (curve_count, len(x)).

    Curves are linear between `knots` and constant beyond them. Unlike `np.interp`, this has the
    same rounding on every processor.
    """
    knot_values = np.array(knots)
    left_indices = (np.searchsorted(knot_values, x, "right") - 1).clip(0)
    widths = np.diff(knot_values, append=np.inf)[left_indices]
    fractions = ((x - knot_values[left_indices]) / widths).clip(0, 1)
    left_values = curves[:, left_indices]
    right_values = curves[:, np.minimum(left_indices + 1, len(knots) - 1)]
    return left_values + fractions * (right_values - left_values)


def _is_increasing(values: list[float]) -> bool:
    """Return whether `values` are non-empty, bounded and strictly increasing."""
    is_bounded = all(abs(value) < MAX_STORED_MAGNITUDE for value in values)
    return bool(values and is_bounded and (np.diff(values) > 0).all())
