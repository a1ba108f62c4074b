"""Statistics of several training columns together, used by `check` to test whole rows."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from bagging_cli.arrays import FloatArray
from bagging_cli.records import Key

MAX_VIOLATION_FRACTION = 0.005  # of the training rows, for a relation to be stored


@dataclass(frozen=True)
class Relation:
    """Bounds on a weighted sum of columns, which nearly all training rows satisfy.

    If `upper_bound` is None, the relation is an order: the first column is at least the second.
    """

    column_names: Annotated[list[str], Key("columns")]
    weights: Annotated[list[float], Key("weights")]
    lower_bound: Annotated[float, Key("low")] = 0.0
    upper_bound: Annotated[float | None, Key("high")] = None

    @np.errstate(over="ignore", invalid="ignore")
    def compute_sums(self, values_by_name: Mapping[str, FloatArray]) -> FloatArray:
        """Return the weighted sum of each row, which is NaN if one of its values is missing."""
        terms = zip(self.column_names, self.weights, strict=True)
        return np.add.reduce([weight * values_by_name[name] for name, weight in terms])

    def count_violations(self, values_by_name: Mapping[str, FloatArray]) -> tuple[int, int]:
        """Return the number of rows that violate the bounds, and the number of complete rows."""
        sums = self.compute_sums(values_by_name)
        upper_bound = math.inf if self.upper_bound is None else self.upper_bound
        violation_count = np.count_nonzero((sums < self.lower_bound) | (sums > upper_bound))
        return int(violation_count), int(np.count_nonzero(sums == sums))

    def is_valid_for(self, input_names: Collection[str]) -> bool:
        """Return whether this relation has finite numbers and refers only to `input_names`."""
        return (
            len(self.column_names) == len(self.weights) > 1
            and all(name in input_names for name in self.column_names)
            and all(map(math.isfinite, [*self.weights, self.lower_bound, self.upper_bound or 0]))
        )


@dataclass(frozen=True)
class JointProfile:
    """The repeated rows and the relations between columns in `row_count` training rows."""

    row_count: Annotated[int, Key("rows")]
    repeat_count: Annotated[int, Key("repeats")]  # rows with the features of an earlier row
    relations: Annotated[list[Relation], Key("relations")] = field(default_factory=list)

    def is_valid_for(self, input_names: Collection[str]) -> bool:
        """Return whether this profile, as loaded from a bundle, is consistent with the schema."""
        has_valid_relations = all(relation.is_valid_for(input_names) for relation in self.relations)
        return has_valid_relations and 0 <= self.repeat_count < self.row_count
