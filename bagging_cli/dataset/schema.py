"""The schema inferred in training, which defines the encoding of new rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, chain, pairwise, starmap
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.columns import ENCODERS
from bagging_cli.dataset.columns.encoder import Column, FeatureRole, FeatureSpec
from bagging_cli.dataset.columns.number import NumberColumn
from bagging_cli.dataset.columns.percents import Scale
from bagging_cli.dataset.losses import LOSSES, Loss
from bagging_cli.errors import format_list
from bagging_cli.io.header import fold_name
from bagging_cli.options import LossName, Task
from bagging_cli.records import Key, OptionalKey

MAX_EXPANDED_CLASS_COUNT = 8  # bounds the cost of the statistics of a target with many classes


@dataclass(frozen=True)
class Target:
    """The target column: its classes for classification, or its mean and format for regression."""

    name: Annotated[str, Key("name")]
    task: Annotated[Task, Key("task")]
    classes: Annotated[list[str], Key("classes")] = field(default_factory=list)
    class_counts: Annotated[list[int], Key("class_counts")] = field(default_factory=list)
    mean: Annotated[float, Key("mean")] = 0.0
    decimal_separator: Annotated[str | None, Key("spelling")] = None
    scale: Annotated[Scale, Key("unit")] = None
    unit_name: Annotated[str, Key("unit_name")] = ""
    # Whether a typed table stored the classes as strings although they parse as numbers.
    has_text_labels: Annotated[bool, Key("is_text")] = False
    # With row weights: the weighted fraction of each class, or the weighted mean as one element.
    weighted_prior: Annotated[list[float] | None, Key("weighted_prior")] = None
    is_nonnegative: Annotated[bool, Key("is_never_negative")] = False  # clips predictions at 0
    # Members predict, and errors are squared, in multiples of this power of 2, against underflow.
    loss_unit: Annotated[float, Key("loss_unit")] = 1.0
    loss_name: Annotated[LossName, OptionalKey("loss")] = "squared"
    # The constant that minimizes a loss other than the squared error.
    loss_baseline: Annotated[float | None, OptionalKey("loss_baseline")] = None

    @property
    def loss(self) -> Loss:
        """The regression loss. For classes it is the squared loss, which changes no value."""
        return LOSSES[self.loss_name](self.loss_unit)

    @property
    def is_classification(self) -> bool:
        return self.task == "classification"

    @cached_property
    def class_priorities(self) -> NDArray[np.int32]:
        """The tie-breaking priority of each class.

        More frequent classes have higher priority. At equal frequency, the lower code has priority.
        """
        class_codes = np.argsort(-np.array(self.class_counts), kind="stable")
        return np.argsort(class_codes[::-1]).astype(np.int32)

    @property
    def codes_by_frequency(self) -> IndexArray:
        """The class codes in descending order of frequency."""
        return np.argsort(-self.class_priorities)

    def select_classes(self, scores: FloatArray) -> IndexArray:
        """Return the argmax of `scores` (row_count, class_count), with ties broken by priority."""
        class_codes = self.codes_by_frequency
        return class_codes[scores[:, class_codes].argmax(axis=1)]

    @property
    def main_metric(self) -> str:
        return "accuracy" if self.is_classification else self.loss.metric_name

    def expand_values(
        self, targets: FloatArray, max_class_count: int = MAX_EXPANDED_CLASS_COUNT
    ) -> FloatArray:
        """Add a first axis to `targets`, with the numbers or an indicator per frequent class."""
        if not self.is_classification:
            return targets[None] / self.loss_unit
        class_count = max_class_count if len(self.classes) > 2 else 1
        return np.equal.outer(self.codes_by_frequency[:class_count], targets) * 1.0

    def standardize_values(self, targets: FloatArray) -> FloatArray:
        """Return `expand_values(targets)`, centered and scaled to a total variance of 1."""
        values = self.expand_values(targets)
        values = values - values.mean(axis=1, keepdims=True)
        return values / (np.sqrt((values**2).sum(axis=0).mean()) or 1)

    @property
    def baseline(self) -> float:
        """The constant prediction: the code of the most probable class, or the loss's minimizer."""
        if self.loss_baseline is not None:
            return self.loss_baseline
        prior = np.array([self.weighted_prior or self.class_counts or [self.mean]])
        return float(self.select_classes(prior)[0] if self.is_classification else prior[0, 0])


def get_input_sort_key(column_name: str) -> tuple[str, str]:
    """Return the sort key of `column_name`, which makes feature order independent of the file."""
    return fold_name(column_name), column_name


@dataclass(frozen=True)
class Schema:
    """The target, the columns and the read options of a training table."""

    target: Annotated[Target, Key("target")]
    columns: Annotated[list[Column], Key("columns")]  # in the training file's order
    delimiter: Annotated[str, Key("delimiter")] = ","
    na: Annotated[list[str], Key("na")] = field(default_factory=list)
    date_format: Annotated[str | None, Key("date_format")] = None

    @cached_property
    def inputs(self) -> list[Column]:
        """The columns that the model requires, in the order of their features."""
        input_columns = (column for column in self.columns if column.is_input)
        return sorted(input_columns, key=lambda column: get_input_sort_key(column.name))

    @property
    def input_names(self) -> list[str]:
        return [column.name for column in self.inputs]

    @property
    def ignored_summary(self) -> str:
        """The names and reasons of the ignored columns, formatted for a message."""
        ignored_columns = (column for column in self.columns if not column.is_input)
        return format_list((f"{column.name} ({column.reason})" for column in ignored_columns), 8)

    @property
    def decimal_separator(self) -> str:
        """The decimal separator of the training file."""
        number_columns = (column for column in self.inputs if isinstance(column, NumberColumn))
        separators = {column.decimal_separator for column in number_columns}
        return "," if "," in (self.target.decimal_separator, *separators) else "."

    @cached_property
    def _specs_by_input(self) -> list[list[FeatureSpec]]:
        return [ENCODERS[column.type].get_feature_specs(column) for column in self.inputs]

    @cached_property
    def feature_specs(self) -> list[FeatureSpec]:
        """The description of each feature, in the order of the feature matrix."""
        return list(chain.from_iterable(self._specs_by_input))

    @cached_property
    def feature_counts(self) -> list[int]:
        """The feature count of each input."""
        return list(map(len, self._specs_by_input))

    def iter_feature_slices(self) -> Iterator[tuple[Column, slice]]:
        """Return an iterator of (input column, feature slice) pairs."""
        slice_bounds = pairwise(accumulate(self.feature_counts, initial=0))
        return zip(self.inputs, starmap(slice, slice_bounds), strict=True)

    def get_feature_slice(self, column_name: str | None) -> slice | None:
        """Return the feature slice of the input `column_name`, or None if it is not an input."""
        slices = self.iter_feature_slices()
        return next((slice_ for column, slice_ in slices if column.name == column_name), None)

    def build_role_mask(self, *roles: FeatureRole) -> BoolArray:
        """Return the mask of the features that have one of `roles`, in shape (feature_count,)."""
        return np.array([spec.role in roles for spec in self.feature_specs], bool)

    @cached_property
    def level_counts(self) -> IndexArray:
        """The level count of each feature, which is 0 unless it is categorical."""
        return np.array([spec.level_count for spec in self.feature_specs], np.int64)

    @cached_property
    def scalar_mask(self) -> BoolArray:
        """The mask of the features that a learner can use directly: numbers and level codes."""
        return ~self.build_role_mask("word_bits", "checksum")

    @cached_property
    def bitset_mask(self) -> BoolArray:
        """The mask of the features that are bitsets of words."""
        return self.build_role_mask("word_bits")
