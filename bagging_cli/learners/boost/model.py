"""A fitted boosted member, with its trees concatenated in the flat arrays that a bundle stores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import AnyArray, FloatArray, IndexArray
from bagging_cli.dataset.schema import Schema, Target
from bagging_cli.learners.base import StoredArrays
from bagging_cli.learners.boost import generated
from bagging_cli.learners.boost.bitmasks import sum_masked_leaves
from bagging_cli.learners.boost.generated import GeneratedFeature, append_generated_values
from bagging_cli.learners.boost.log_odds import compute_softmax, compute_softmax_slopes
from bagging_cli.learners.boost.mask_layout import MaskLayout
from bagging_cli.learners.link import compute_secant_slopes, invert_log_link
from bagging_cli.learners.shap_request import FeaturePairs, ShapRequest
from bagging_cli.learners.tree.model import SPLIT_DTYPE, find_split_features
from bagging_cli.learners.tree.predictor import is_valid_tree, sum_leaves
from bagging_cli.learners.tree.shapley import add_tree_shap_values

# The keys are the array names in a bundle. They are independent of the field names.
STORED_DTYPES = frozendict({"splits": "u8", "levels": "u4", "leaves": "f8", "starts": "u4"})
# The cost of bit masks is linear in the leaf count, and partly independent of the row count. So
# larger trees and fewer rows are traversed.
MAX_MASKED_LEAF_COUNT, MIN_MASKED_ROW_COUNT = 8192, 128
SHAP_BATCH_SIZE = 512  # bounds the arrays with a value for each row and background row


def count_outputs(target: Target) -> int:
    """Return the number of trees per round: the class count if `target` is multiclass, else 1.

    For a binary target, the single output is the log odds of the second class.
    """
    return len(target.classes) if len(target.classes) > 2 else 1


@dataclass(frozen=True)
class BoostedTrees:
    """A `Member` that sums leaf values. Tree i contributes to output `i % output_count`.

    Under a loss with a log link, the sum is the logarithm of the prediction. In `splits`, the
    indices of `generated_features` follow those of the schema's features.
    """

    target: Target
    level_counts: IndexArray  # of the schema's features
    splits: NDArray[np.void]
    levels: NDArray[np.uint32]
    leaves: FloatArray
    tree_offsets: NDArray[np.uint32]  # Tree i has splits[tree_offsets[i] : tree_offsets[i + 1]].
    generated_features: Sequence[GeneratedFeature] = ()

    @property
    def feature_indices(self) -> NDArray[np.uint32]:
        # Each generated feature has a split, so those indices are the last.
        split_indices = find_split_features(self.splits)
        split_indices = split_indices[: len(split_indices) - len(self.generated_features)]
        return np.union1d(split_indices, self._operand_indices).astype(np.uint32)

    @property
    def _operand_indices(self) -> IndexArray:
        """The operands of the generated features, in shape (generated_count, 2)."""
        pairs = [(feature.left_index, feature.right_index) for feature in self.generated_features]
        return np.array(pairs, np.int64).reshape(-1, 2)

    @property
    def _tree_arrays(self) -> tuple[AnyArray, AnyArray, AnyArray, AnyArray]:
        """The arrays in the order of STORED_DTYPES, which is also the kernels' argument order."""
        return self.splits, self.levels, self.leaves, self.tree_offsets

    @cached_property
    def _mask_layout(self) -> MaskLayout:
        level_counts = np.append(self.level_counts, np.zeros(len(self.generated_features), int))
        return MaskLayout.from_splits(self.splits, self.tree_offsets, level_counts)

    def predict(self, feature_values: FloatArray, row_indices: IndexArray) -> AnyArray:
        if self.target.is_classification:
            class_count = len(self.target.classes)
            return self.predict_with_probabilities(feature_values, row_indices, class_count)[0]
        scores = self._sum_trees(feature_values, row_indices)[:, 0]
        return invert_log_link(scores) if self.target.loss.has_log_link else scores

    def predict_with_probabilities(
        self, feature_values: FloatArray, row_indices: IndexArray, class_count: int
    ) -> tuple[AnyArray, FloatArray]:
        probabilities = compute_softmax(self._compute_logits(feature_values, row_indices))
        return self.target.select_classes(probabilities), probabilities

    def add_shap_values(self, request: ShapRequest, weights: FloatArray) -> None:
        for offset in range(0, len(request.shap_values), SHAP_BATCH_SIZE):
            rows = slice(offset, offset + SHAP_BATCH_SIZE)
            batch_weights = weights[rows] if len(weights) > 1 else weights
            self._explain_batch(request.select_rows(rows), batch_weights)

    def _explain_batch(self, request: ShapRequest, weights: FloatArray) -> None:
        output_weights = weights[None]
        if self.target.is_classification:
            logits, baseline = (self._compute_logits(*args) for args in request.predict_arguments)
            softmax_slopes = compute_softmax_slopes(logits, baseline, request.class_code)
            output_weights = weights * softmax_slopes[-count_outputs(self.target) :]
        elif self.target.loss.has_log_link:
            scores, baseline = (self._sum_trees(*args)[:, 0] for args in request.predict_arguments)
            output_weights = output_weights * compute_secant_slopes(
                invert_log_link, scores, baseline
            )
        if self.generated_features:
            request = self._extend_request(request)
        add_tree_shap_values(*self._tree_arrays, np.ascontiguousarray(output_weights), request)

    def _extend_request(self, request: ShapRequest) -> ShapRequest:
        """Return `request` with the generated features of its rows and of their hybrids."""
        features = self.generated_features
        rows, background = request.feature_values[:, :, None], request.background[:, None]
        hybrid_values = np.empty((len(features), rows.shape[1], 2, background.shape[2]))
        for i, (left, right) in enumerate(self._operand_indices):
            hybrid_values[i, :, 0] = features[i].apply_operation(rows[left], background[right])
            hybrid_values[i, :, 1] = features[i].apply_operation(background[left], rows[right])
        return replace(
            request,
            feature_values=append_generated_values(features, request.feature_values),
            background=append_generated_values(features, request.background),
            pairs=FeaturePairs(request.column_indices[self._operand_indices], hybrid_values),
        )

    def _compute_logits(self, feature_values: FloatArray, row_indices: IndexArray) -> FloatArray:
        """Return the logits of the rows at `row_indices`, with shape (row_count, class_count).

        For a binary target, the logit of the first class is 0.
        """
        logits = np.zeros((len(row_indices), len(self.target.classes)))
        logits[:, -count_outputs(self.target) :] = self._sum_trees(feature_values, row_indices)
        return logits

    def _sum_trees(self, feature_values: FloatArray, row_indices: IndexArray) -> FloatArray:
        """Return the sums of the leaf values as an array of shape (row_count, output_count)."""
        leaf_sums = np.zeros((count_outputs(self.target), len(row_indices)))
        if self.generated_features:
            row_values = feature_values.take(row_indices, axis=1)
            feature_values = append_generated_values(self.generated_features, row_values)
            row_indices = np.arange(len(row_indices))
        has_small_trees = np.diff(self.tree_offsets).max() < MAX_MASKED_LEAF_COUNT
        if has_small_trees and len(row_indices) >= MIN_MASKED_ROW_COUNT:
            arguments = *self._tree_arrays, *self._mask_layout
            sum_masked_leaves(*arguments, feature_values, row_indices, leaf_sums)
        else:
            sum_leaves(*self._tree_arrays, feature_values, row_indices, leaf_sums)
        return leaf_sums.T

    def to_arrays(self) -> StoredArrays:
        named_arrays = zip(STORED_DTYPES, self._tree_arrays, strict=True)
        arrays = {name: array.view(STORED_DTYPES[name]) for name, array in named_arrays}
        return arrays | generated.serialize_features(self.generated_features)

    @classmethod
    def from_arrays(cls, arrays: StoredArrays, schema: Schema) -> BoostedTrees:
        """Build a member from stored `arrays`. Raise ValueError if any index is out of bounds."""
        dtypes = {name: array.dtype for name, array in arrays.items()}
        if dtypes not in (STORED_DTYPES, STORED_DTYPES | generated.STORED_DTYPES):
            raise ValueError("a boosted member's arrays have unexpected names or dtypes")
        splits = arrays["splits"].view(SPLIT_DTYPE)
        levels, leaves = arrays["levels"], arrays["leaves"]
        tree_offsets, feature_count = arrays["starts"].tolist(), len(schema.level_counts)
        features = generated.deserialize_features(arrays, feature_count)
        level_counts = np.pad(schema.level_counts, (0, len(features)))
        tree_count = len(tree_offsets) - 1
        if not (
            tree_count > 0
            and tree_count % count_outputs(schema.target) == 0
            and tree_offsets == sorted(tree_offsets)
            and (tree_offsets[0], tree_offsets[-1]) == (0, len(splits))
            and len(leaves) == len(splits) + tree_count
            and np.abs(leaves).max() < 1e150
            and is_valid_tree(splits, len(levels), level_counts, tree_offsets)
            and np.count_nonzero(find_split_features(splits) >= feature_count) == len(features)
        ):
            raise ValueError("a boosted member is malformed")
        tree_arrays = splits, levels, leaves, arrays["starts"]
        return cls(schema.target, schema.level_counts, *tree_arrays, features)
