"""Convert trees to the attributes of the ONNX operator TreeEnsemble."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from onnx import numpy_helper

from bagging_cli.export.graph import SumTrees
from bagging_cli.learners.tree.nodes import Split

BRANCH_GT, BRANCH_MEMBER = 3, 6
# ONNX Runtime loads an operator in quadratic time: 0.03 s for this many leaves, and 1 s for 12,000.
MAX_LEAF_COUNT = 2048
# ONNX Runtime rewrites a set of small codes as equality tests, and merges adjacent ones unsoundly.
# This value, which is no level code, prevents the rewrite.
SET_SENTINEL = -1
# A set test of ONNX Runtime converts its input to an integer, so NaN and fractions are replaced.
MISSING_CODE, UNSEEN_CODE = -2, -3


def partition_trees(
    operation: SumTrees, input_count: int, output_count: int
) -> Iterator[dict[str, Any]]:
    """Yield the attributes of operators whose results sum to that of `operation`.

    Each operator has a range of the leaves, and a leaf of 0 for each subtree outside that range.
    Its input has the inputs of the trees, and then a copy with MISSING_CODE and UNSEEN_CODE.
    """
    forest = _Forest(operation, input_count, output_count)
    for start in range(0, len(operation.leaves), MAX_LEAF_COUNT):
        yield forest.build_attributes(range(start, start + MAX_LEAF_COUNT))


class _Forest:
    """The decoded trees of `operation`, and the range of the leaf indices below each split."""

    def __init__(self, operation: SumTrees, input_count: int, output_count: int) -> None:
        self._leaves, self._output_count = operation.leaves.tolist(), output_count
        self._roots = operation.trees.list_roots()
        self._splits = [_adapt_set(split, input_count) for split in operation.trees.decode_splits()]
        self._leaf_bounds = [(0, 0)] * len(self._splits)
        for i, split in reversed(list(enumerate(self._splits))):
            bounds = self._get_bounds(split.true_child) + self._get_bounds(split.false_child)
            self._leaf_bounds[i] = min(bounds), max(bounds)

    def build_attributes(self, leaf_range: range) -> dict[str, Any]:
        def is_in_range(child: int) -> bool:
            first_index, last_index = self._get_bounds(child)
            return first_index < leaf_range.stop and leaf_range.start <= last_index

        def add_child(child: int, output_index: int) -> int:
            if child >= 0 and is_in_range(child):
                queue.append((self._splits[child], output_index))
                return len(queue) - 1
            leaves.append(self._leaves[~child] if is_in_range(child) else 0.0)
            output_indices.append(output_index)
            return ~(len(leaves) - 1)

        # A root must be a split, so a tree of one leaf gets a split with two copies of that leaf.
        queue = [
            (self._splits[root] if root >= 0 else Split(0, 0.0, False, root, root), output_index)
            for root, output_index in zip(self._roots, cycle(range(self._output_count)))
            if is_in_range(root)
        ]
        root_count, splits, leaves, output_indices = len(queue), [], list[float](), list[int]()
        for (*test, true_child, false_child), output_index in queue:
            children = add_child(true_child, output_index), add_child(false_child, output_index)
            splits.append((*test, *children))
        return _encode_splits(splits) | {
            "n_targets": self._output_count,
            "tree_roots": range(root_count),
            "leaf_targetids": output_indices,
            "leaf_weights": numpy_helper.from_array(np.array(leaves)),
        }

    def _get_bounds(self, child: int) -> tuple[int, int]:
        return self._leaf_bounds[child] if child >= 0 else (~child, ~child)


def _adapt_set(split: Split, input_count: int) -> Split:
    """Return `split`, changed to read the integer copy of its input if it tests a set of levels."""
    if not isinstance(split.test, tuple):
        return split
    level_codes = (MISSING_CODE,) * split.is_missing_true + (SET_SENTINEL, *split.test)
    return split._replace(input_index=input_count + split.input_index, test=level_codes)


def _encode_splits(splits: Sequence[tuple[Any, ...]]) -> dict[str, Any]:
    """Return the node attributes of `splits`, each of which has the fields of a `Split`."""
    input_indices, tests, missing_flags, true_children, false_children = zip(*splits, strict=True)
    modes = [BRANCH_MEMBER if isinstance(test, tuple) else BRANCH_GT for test in tests]
    thresholds = [0.0 if isinstance(test, tuple) else test for test in tests]
    attributes = {
        "nodes_featureids": input_indices,
        "nodes_modes": numpy_helper.from_array(np.array(modes, np.uint8)),
        "nodes_splits": numpy_helper.from_array(np.array(thresholds)),
        "nodes_missing_value_tracks_true": list(map(int, missing_flags)),
    }
    for branch_name, children in ("true", true_children), ("false", false_children):
        attributes[f"nodes_{branch_name}nodeids"] = [max(child, ~child) for child in children]
        attributes[f"nodes_{branch_name}leafs"] = [int(child < 0) for child in children]
    if set_values := [*(*test, np.nan) for test in tests if isinstance(test, tuple)]:
        attributes["membership_values"] = numpy_helper.from_array(np.array(set_values))
    return attributes
