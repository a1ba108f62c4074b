"""A fitted tree as flat arrays, with the same layout in memory as in a bundle."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import AnyArray, FloatArray, IndexArray
from bagging_cli.dataset.schema import Schema
from bagging_cli.learners.base import StoredArrays
from bagging_cli.learners.shap_request import ShapRequest
from bagging_cli.learners.tree.predictor import add_leaf_probabilities, find_leaves, is_valid_tree
from bagging_cli.learners.tree.shapley import add_tree_shap_values
from bagging_cli.records import Key, from_arrays, to_record

SPLIT_DTYPE = np.dtype([("test", "=u8"), ("left_splits", "=u4"), ("rule", "=u4")])
FLAG_BITS = 8  # the low bits of `rule` hold the flags, and the others the feature index
MAX_MASK_LEVELS = 64  # a set of a category with this many levels fits in `test` as a bit mask


class SplitFlag(IntEnum):
    """The flags in a split's `rule`. structs.pxd defines the same values for the kernels."""

    LEFT_IS_LEAF = 1
    RIGHT_IS_LEAF = 2
    FALSE_GOES_RIGHT = 4
    TRUE_GOES_RIGHT = 8
    MISSING_GOES_RIGHT = 16
    LEVEL_MASK = 32
    LEVEL_LIST = 64
    LEVEL_RANK = 96
    WORD_BIT = 128


def find_split_features(splits: NDArray[np.void]) -> NDArray[np.uint32]:
    """Return the sorted, distinct indices of the features that `splits` test."""
    return np.flatnonzero(np.bincount(splits["rule"] >> FLAG_BITS)).astype(np.uint32)


@dataclass(frozen=True)
class Tree:
    """A fitted CART tree. `splits` and `leaves` are each in preorder; see docs/bundle.md."""

    splits: Annotated[NDArray[np.void], Key("splits")]
    levels: Annotated[NDArray[np.uint32], Key("levels")]  # level lists and level ranks
    leaves: Annotated[AnyArray, Key("leaves")]  # float64 means or uint16 class codes
    # The class probabilities, as a CSR matrix of shape (leaf_count, class_count). The three arrays
    # are empty unless voting is soft.
    leaf_offsets: Annotated[NDArray[np.uint32], Key("share_starts")]
    class_codes: Annotated[NDArray[np.uint16], Key("share_classes")]
    probabilities: Annotated[FloatArray, Key("shares")]

    @property
    def split_features(self) -> NDArray[np.uint32]:
        """The feature index of each split."""
        return self.splits["rule"] >> FLAG_BITS

    @property
    def feature_indices(self) -> NDArray[np.uint32]:
        """The distinct indices of the features that the tree tests."""
        return find_split_features(self.splits)

    def predict(self, feature_values: FloatArray, row_indices: IndexArray) -> AnyArray:
        """Return the leaf value of each row in `row_indices`."""
        return self.leaves.take(find_leaves(self.splits, self.levels, feature_values, row_indices))

    def predict_with_probabilities(
        self, feature_values: FloatArray, row_indices: IndexArray, class_count: int
    ) -> tuple[AnyArray, FloatArray]:
        """Return the class codes, and the probabilities of shape (row_count, class_count)."""
        probabilities = np.zeros((len(row_indices), class_count))
        leaf_indices = self.add_probabilities(feature_values, row_indices, 1, probabilities)
        return self.leaves.take(leaf_indices), probabilities

    def add_probabilities(
        self, feature_values: FloatArray, row_indices: IndexArray, weight: float, sums: FloatArray
    ) -> NDArray[np.uint32]:
        """Add `weight` times the probabilities to `sums`, and return the rows' leaf indices."""
        if not len(self.probabilities):
            raise ValueError("a tree that was fitted for majority voting has no probabilities")
        leaf_indices = find_leaves(self.splits, self.levels, feature_values, row_indices)
        csr_arrays = self.leaf_offsets, self.class_codes, self.probabilities
        add_leaf_probabilities(*csr_arrays, leaf_indices, weight, sums)
        return leaf_indices

    def add_shap_values(self, request: ShapRequest, weights: FloatArray) -> None:
        """Add SHAP values to `request`, as described in `Explainable`."""
        if len(self.probabilities):
            probabilities = np.where(self.class_codes == request.class_code, self.probabilities, 0)
            leaves = np.add.reduceat(probabilities, self.leaf_offsets[:-1].astype(np.intp))
        elif self.leaves.dtype == np.uint16:
            leaves = (self.leaves == request.class_code) * 1.0
        else:
            leaves = self.leaves - self.leaves[0]  # a large common offset would lose precision
        tree_starts = np.array([0, len(self.splits)], np.uint32)
        add_tree_shap_values(self.splits, self.levels, leaves, tree_starts, weights[None], request)

    def to_arrays(self) -> StoredArrays:
        """Return the arrays to serialize in a bundle, keyed by array name."""
        return to_record(self) | {"splits": self.splits.view(np.uint64)}

    @classmethod
    def from_arrays(cls, arrays: StoredArrays, schema: Schema, is_soft: bool) -> Tree:
        """Build a tree from the deserialized `arrays`. Raise ValueError if they are malformed."""
        class_count, tree = len(schema.target.classes), from_arrays(cls, arrays)
        expected_dtypes = ["u8", "u4", "u2" if class_count else "f8", "u4", "u2", "f8"]
        if [array.dtype for array in to_record(tree).values()] != expected_dtypes:
            raise ValueError("a tree's arrays have the wrong types")
        tree = replace(tree, splits=tree.splits.view(SPLIT_DTYPE))
        is_valid = len(tree.leaves) == len(tree.splits) + 1 and (
            tree.leaves.max() < class_count if class_count else np.abs(tree.leaves).max() < 1e150
        )
        if not (is_valid and is_valid_tree(tree.splits, len(tree.levels), schema.level_counts)):
            raise ValueError("a tree is malformed")
        if not tree._has_valid_probabilities(class_count) if is_soft else len(tree.probabilities):
            raise ValueError("a tree's probabilities are malformed")
        return tree

    def _has_valid_probabilities(self, class_count: int) -> bool:
        """Return whether the CSR arrays are consistent and every probability is in [0, 1]."""
        entry_counts = np.diff(self.leaf_offsets.astype(np.int64))
        return bool(
            len(entry_counts) == len(self.leaves)
            and 0 < entry_counts.min() <= entry_counts.max() <= class_count
            and self.leaf_offsets[-1] == len(self.probabilities) == len(self.class_codes)
            and self.class_codes.max() < class_count
            and 0 <= self.probabilities.min() <= self.probabilities.max() <= 1
        )
