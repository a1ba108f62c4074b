"""A member that averages several models fitted to the same bag."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import AnyArray, FloatArray, IndexArray
from bagging_cli.dataset.schema import Target
from bagging_cli.learners.base import Explainable, Member, StoredArrays
from bagging_cli.learners.shap_request import ShapRequest
from bagging_cli.learners.tree.model import Tree


@dataclass(frozen=True)
class Blend:
    """A `Member` whose output is the weighted mean of `components`. The weights sum to 1."""

    target: Target
    components: Sequence[Member]
    component_weights: Sequence[float]

    @classmethod
    def from_components(cls, target: Target, components: Sequence[Member]) -> Blend:
        """Build a blend that weights `components` equally."""
        return cls(target, components, [1 / len(components)] * len(components))

    @property
    def feature_indices(self) -> NDArray[np.uint32]:
        return np.unique(np.concatenate([model.feature_indices for model in self.components]))

    def predict(self, feature_values: FloatArray, row_indices: IndexArray) -> AnyArray:
        if self.target.is_classification:
            class_count = len(self.target.classes)
            return self.predict_with_probabilities(feature_values, row_indices, class_count)[0]
        # Averaging offsets from the first component avoids rounding error when all are equal.
        base_predictions = self.components[0].predict(feature_values, row_indices)
        mean_offset = np.zeros(len(row_indices))
        for model, weight in zip(self.components[1:], self.component_weights[1:], strict=True):
            mean_offset += weight * (model.predict(feature_values, row_indices) - base_predictions)
        return base_predictions + mean_offset

    def predict_with_probabilities(
        self, feature_values: FloatArray, row_indices: IndexArray, class_count: int
    ) -> tuple[AnyArray, FloatArray]:
        probabilities = np.zeros((len(row_indices), class_count))
        for model, weight in zip(self.components, self.component_weights, strict=True):
            if isinstance(model, Tree):  # Its probabilities are sparse.
                model.add_probabilities(feature_values, row_indices, weight, probabilities)
            else:
                outputs = model.predict_with_probabilities(feature_values, row_indices, class_count)
                probabilities += weight * outputs[1]
        return self.target.select_classes(probabilities), probabilities.clip(max=1)

    def add_shap_values(self, request: ShapRequest, weights: FloatArray) -> None:
        for model, weight in zip(self.components, self.component_weights, strict=True):
            cast(Explainable, model).add_shap_values(request, weight * weights)

    def to_arrays(self) -> StoredArrays:
        """Return the arrays of all components, each name prefixed with the component's index."""
        components = enumerate(model.to_arrays() for model in self.components)
        return {f"{i}.{name}": array for i, arrays in components for name, array in arrays.items()}


def split_component_arrays(arrays: StoredArrays) -> list[StoredArrays]:
    """Group the `arrays` from `Blend.to_arrays` by component, and strip the index prefixes."""
    grouped_arrays: dict[str, StoredArrays] = {}
    for prefixed_name, array in arrays.items():
        index_prefix, _, array_name = prefixed_name.partition(".")
        grouped_arrays.setdefault(index_prefix, {})[array_name] = array
    if not grouped_arrays or list(grouped_arrays) != list(map(str, range(len(grouped_arrays)))):
        raise ValueError("a member's component indices are not consecutive from 0")
    return list(grouped_arrays.values())


def is_explainable(member: Member) -> bool:
    """Return whether `member`, or every component of a blend, can compute SHAP values."""
    if isinstance(member, Blend):
        return all(map(is_explainable, member.components))
    return isinstance(member, Explainable)
