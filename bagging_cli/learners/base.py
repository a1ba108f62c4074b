"""The interfaces between an ensemble and its learners and members."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import AnyArray, FloatArray, IndexArray
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.dataset.schema import Schema
from bagging_cli.errors import BaggingError, OptionError
from bagging_cli.learners.parameters import Parameter, resolve_params
from bagging_cli.learners.shap_request import ShapRequest
from bagging_cli.learners.spec import LearnerSpec

type StoredArrays = dict[str, AnyArray]


class Member(Protocol):
    """The protocol of a fitted ensemble member.

    The `feature_values` argument has shape (feature_count, dataset_row_count).
    """

    @property
    def feature_indices(self) -> NDArray[np.uint32]:
        """The indices of the features that the predictions depend on."""

    def predict(self, feature_values: FloatArray, row_indices: IndexArray) -> AnyArray:
        """Return the predicted value or class code of each row in `row_indices`."""

    def predict_with_probabilities(
        self, feature_values: FloatArray, row_indices: IndexArray, class_count: int
    ) -> tuple[AnyArray, FloatArray]:
        """Return the result of `predict`, and probabilities of shape (row_count, class_count)."""

    def to_arrays(self) -> StoredArrays:
        """Return the arrays to serialize in a bundle, keyed by array name."""


@runtime_checkable
class Explainable(Member, Protocol):
    """The protocol of a member that supports the computation of SHAP values."""

    def add_shap_values(self, request: ShapRequest, weights: FloatArray) -> None:
        """Add this member's SHAP values to `request`.

        `weights` has shape (row_count or 1, background_row_count).
        """


@dataclass(frozen=True)
class Bag:
    """The training sample of one member."""

    draw_counts: AnyArray  # uint32, for each row of the dataset
    feature_indices: list[int]
    seed: int
    population_size: int = 0  # the row count of the sampled population, or 0 for the dataset's
    allowed_row_indices: IndexArray | None = None  # the only undrawn rows that fitting may read
    is_uniform: bool = True  # rows were equally likely, so a count above 1 carries no information
    index: int = 0  # the position among the bags of the ensemble


@dataclass(frozen=True)
class StoredMembers:
    """The unvalidated member arrays of a bundle, and the corresponding manifest metadata."""

    source_name: str
    spec: LearnerSpec
    member_arrays: Sequence[StoredArrays]
    schema: Schema
    has_probabilities: bool
    versions: dict[str, str]


def validate_class_count(dataset: Dataset, learner_name: str, max_class_count: int) -> None:
    """Raise BaggingError if the target of `dataset` has more than `max_class_count` classes."""
    if (class_count := len(dataset.schema.target.classes)) > max_class_count:
        raise BaggingError(
            f"`learner={learner_name!r}` takes at most {max_class_count:,} classes, and this "
            f"target has {class_count:,}. Use `learner='tree'`."
        )


class Learner(ABC):
    """An algorithm that fits members to bags of one dataset, and loads them from a bundle."""

    member_noun = "member"
    uses_processes = False  # concurrent fits would block each other in threads
    has_low_variance = False  # one member predicts about as well as an ensemble of them
    max_scored_row_count = sys.maxsize  # limits the rows of the score that training reports
    max_draw_count = sys.maxsize  # limits a bag, if each draw is copied
    # The losses that `fit` minimizes. It finds its loss in `dataset.schema.target.loss`, and
    # `dataset.targets` are already encoded, so "log" requires nothing beyond "squared".
    loss_names: ClassVar[Sequence[str]] = ("squared",)

    @classmethod
    def list_loss_names(cls, spec: LearnerSpec) -> Sequence[str]:
        """Return the names of the losses that the learner `spec` supports."""
        return cls.loss_names

    @classmethod
    def validate_loss(cls, spec: LearnerSpec, loss_name: str) -> None:
        """Raise OptionError unless the learner `spec` supports `loss_name`."""
        if loss_name not in (loss_names := cls.list_loss_names(spec)):
            raise OptionError(
                f"the learner {spec.name} does not support `loss={loss_name!r}`. It supports "
                f"{', '.join(loss_names)}; tree, forest, boost and net support every loss."
            )

    @classmethod  # noqa: B027
    def validate_spec(cls, spec: LearnerSpec) -> None:
        """Raise OptionError for parameters that are invalid for every dataset."""

    @classmethod
    @abstractmethod
    def from_dataset(cls, dataset: Dataset, spec: LearnerSpec, with_probabilities: bool) -> Self:
        """Build a learner for `spec`, preprocessing `dataset` once for all members."""

    @abstractmethod
    def replace_spec(self, spec: LearnerSpec) -> Learner:
        """Return a learner with the parameters of `spec` that shares the preprocessed data."""

    @abstractmethod
    def fit(self, bag: Bag) -> Member:
        """Fit one member to `bag`. Several threads may call this method concurrently."""

    @classmethod
    @abstractmethod
    def load_members(cls, bundle: StoredMembers, trust: Sequence[str]) -> Sequence[Member]:
        """Deserialize the members of `bundle`. Raise ValueError if their arrays are malformed."""

    def get_library_versions(self) -> dict[str, str]:
        """Return the version of each library that fits the members."""
        return {}


class TunableLearner(Learner):
    """A learner that supports model selection (`tune=True`)."""

    parameters: ClassVar[Mapping[str, Parameter]]

    @classmethod
    def validate_spec(cls, spec: LearnerSpec) -> None:
        resolve_params(spec, cls.parameters)

    @classmethod
    @abstractmethod
    def list_candidate_params(cls, spec: LearnerSpec) -> list[dict[str, Any]]:
        """Return the candidate parameter sets that model selection evaluates for `spec`."""

    @abstractmethod
    def estimate_fit_cost(self, member: Any) -> float:
        """Return the estimated cost of fitting `member`, relative to one boosted tree leaf."""

    def scale_params(self, row_ratio: float) -> dict[str, Any]:
        """Return the parameter overrides for bags whose row count is scaled by `row_ratio`."""
        return {}

    def scale_fit_cost(self, factor: float) -> dict[str, Any]:
        """Return the parameter overrides that multiply a member's fit cost by about `factor`."""
        return {}
