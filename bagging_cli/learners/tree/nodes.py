"""A decoded view of stored trees: explicit children and tests, without flags or bit fields."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import AnyArray, IndexArray
from bagging_cli.learners.tree.model import FLAG_BITS, MAX_MASK_LEVELS, SplitFlag

type SplitTest = float | tuple[int, ...]


class Split(NamedTuple):
    """A test of one input: whether it exceeds a threshold, or is in a set of level codes.

    A child is the index of a later split, or the bitwise complement of a leaf index.
    """

    input_index: int
    test: SplitTest
    is_missing_true: bool
    true_child: int
    false_child: int


@dataclass(frozen=True)
class TreeView:
    """The concatenated trees of one member, whose splits and leaves are indexed consecutively.

    The inputs are the features, one for each of `level_counts`, and then one for each of
    `list_rank_tables`: the rank of the feature's level, which is missing for an unseen level.
    """

    splits: NDArray[np.void]
    levels: NDArray[np.uint32]
    tree_offsets: list[int]  # Tree i has splits[tree_offsets[i] : tree_offsets[i + 1]].
    level_counts: IndexArray

    def list_rank_tables(self) -> list[tuple[int, AnyArray]]:
        """Return the feature index, and the rank of each level, of every target statistic."""
        return [
            (feature_index, self.levels[offset : offset + self.level_counts[feature_index]])
            for feature_index, offset in self._rank_input_indices
        ]

    def list_roots(self) -> list[int]:
        """Return the root of each tree, encoded like a child of a `Split`."""
        tree_bounds = enumerate(pairwise(self.tree_offsets))
        return [start if start < end else ~(start + i) for i, (start, end) in tree_bounds]

    def decode_splits(self) -> Iterator[Split]:
        """Yield the splits of all trees, in preorder."""
        root_indices = enumerate(self.tree_offsets)
        first_leaf_indices = {start: start + tree_index for tree_index, start in root_indices}
        thresholds = self.splits["test"].view(float).tolist()
        for i, (bits, left_count, rule) in enumerate(self.splits.tolist()):
            left_leaf = first_leaf_indices.pop(i)
            right_leaf, children = left_leaf + left_count + 1, []
            for split_index, leaf_index, is_leaf in (
                (i + 1, left_leaf, rule & SplitFlag.LEFT_IS_LEAF),
                (i + 1 + left_count, right_leaf, rule & SplitFlag.RIGHT_IS_LEAF),
            ):
                children.append(~leaf_index if is_leaf else split_index)
                if not is_leaf:
                    first_leaf_indices[split_index] = leaf_index
            if rule & SplitFlag.FALSE_GOES_RIGHT:
                children.reverse()
                rule ^= SplitFlag.TRUE_GOES_RIGHT | SplitFlag.MISSING_GOES_RIGHT
            input_index, test = self._decode_test(rule, bits, thresholds[i])
            if not rule & SplitFlag.TRUE_GOES_RIGHT or test == ():
                test = math.inf  # Only a missing value can reach the true child.
            is_missing_true = bool(rule & SplitFlag.MISSING_GOES_RIGHT)
            yield Split(input_index, test, is_missing_true, children[1], children[0])

    def _decode_test(self, rule: int, bits: int, threshold: float) -> tuple[int, SplitTest]:
        feature_index, (offset, size) = rule >> FLAG_BITS, divmod(bits, 1 << 32)
        match rule & SplitFlag.LEVEL_RANK:
            case SplitFlag.LEVEL_RANK:
                return self._rank_input_indices[feature_index, offset], size - 0.5
            case SplitFlag.LEVEL_LIST:
                return feature_index, tuple(self.levels[offset : offset + size].tolist())
            case SplitFlag.LEVEL_MASK:
                level_codes = range(min(self.level_counts[feature_index], MAX_MASK_LEVELS))
                return feature_index, tuple(code for code in level_codes if bits >> code & 1)
        return feature_index, threshold

    @cached_property
    def _rank_input_indices(self) -> dict[tuple[int, int], int]:
        """The input index of each rank table, by its feature index and its offset in `levels`."""
        rank_flags = int(SplitFlag.LEVEL_RANK)
        splits = self.splits[self.splits["rule"] & rank_flags == rank_flags]
        keys = {(rule >> FLAG_BITS, bits >> 32) for bits, _, rule in splits.tolist()}
        return {key: i for i, key in enumerate(sorted(keys), len(self.level_counts))}
