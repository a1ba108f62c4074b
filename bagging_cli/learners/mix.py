"""A learner that combines several weighted learners, such as boost=0.7,forest=0.3.

Each member is the weighted mean of one model per component learner.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from bagging_cli.dataset.dataset import Dataset
from bagging_cli.dataset.schema import Target
from bagging_cli.learners import get_learner_class
from bagging_cli.learners.base import Bag, Learner, StoredMembers
from bagging_cli.learners.blend import Blend, split_component_arrays
from bagging_cli.learners.spec import LearnerSpec


@dataclass(frozen=True)
class MixLearner(Learner):
    """A learner that fits each of `learners` to a bag, and blends the models with `weights`."""

    member_noun = "mixed member"
    has_low_variance = True

    target: Target
    learners: dict[str, Learner]
    weights: Sequence[float]

    @classmethod
    def from_dataset(cls, dataset: Dataset, spec: LearnerSpec, with_probabilities: bool) -> Self:
        """Preprocess `dataset` once for each learner class in `spec.components`.

        For classification, every component learner must predict class probabilities.
        """
        target, learners, learner_by_class = dataset.schema.target, {}, dict[type, Learner]()
        for component in spec.components:
            if (learner_class := get_learner_class(component)) not in learner_by_class:
                learner = learner_class.from_dataset(dataset, component, target.is_classification)
                learner_by_class[learner_class] = learner
            learners[component.name] = learner_by_class[learner_class].replace_spec(component)
        return cls(target, learners, spec.weights)

    def replace_spec(self, spec: LearnerSpec) -> Learner:
        """Return the component learner named by `spec`, or a mix of `spec.components`."""
        if not spec.components:
            return self.learners[spec.name].replace_spec(spec)
        learners = {component.name: self.replace_spec(component) for component in spec.components}
        return replace(self, learners=learners, weights=spec.weights)

    @classmethod
    def load_members(cls, bundle: StoredMembers, trust: Sequence[str]) -> list[Blend]:
        target, models = bundle.schema.target, []
        bundle = replace(bundle, has_probabilities=target.is_classification)
        arrays_by_component = zip(*map(split_component_arrays, bundle.member_arrays), strict=True)
        for spec, member_arrays in zip(bundle.spec.components, arrays_by_component, strict=True):
            component = replace(bundle, spec=spec, member_arrays=member_arrays)
            models.append(get_learner_class(spec).load_members(component, trust))
        weights = bundle.spec.weights
        return [Blend(target, components, weights) for components in zip(*models, strict=True)]

    def get_library_versions(self) -> dict[str, str]:
        return {**learner.get_library_versions() for learner in self.learners.values()}

    def fit(self, bag: Bag) -> Blend:
        models = [learner.fit(bag) for learner in self.learners.values()]
        return Blend(self.target, models, self.weights)
