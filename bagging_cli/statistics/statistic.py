"""The interface of a statistic, and its implementation for parsed expressions."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from bagging_cli.arrays import BoolArray, FloatArray
from bagging_cli.statistics import expressions
from bagging_cli.statistics.aggregates import AGGREGATES, Quantile, Sample
from bagging_cli.statistics.cells import CellReader, RowIndices
from bagging_cli.statistics.expressions import AggregateCall, Node, evaluate_node, iter_nodes
from bagging_cli.statistics.resampling import Resamples


class Estimator(ABC):
    """A statistic on the rows of one segment. `sample` has the rows without missing values."""

    sample: Sample
    limitation: str | None = None  # the reason why the bootstrap fails on these rows
    has_tied_quantiles = False  # whether ties can make it constant although the rows vary
    is_thread_safe = True

    @abstractmethod
    def compute_values(self, resamples: Resamples) -> FloatArray:
        """Return the statistic of each resample, or NaN where it is undefined."""


class Statistic(ABC):
    """A function of rows. It measures the columns at `column_indices`."""

    column_indices: set[int]

    @property
    def is_proportion(self) -> bool:
        """Whether the statistic is the mean of values that are all 0, 1 or missing."""
        return False

    @abstractmethod
    def iter_inputs(self, row_indices: RowIndices) -> Iterator[FloatArray]:
        """Yield the statistic's input values at `row_indices`, one array per variable."""

    @abstractmethod
    def build_estimator(self, row_indices: RowIndices, sample: Sample) -> Estimator:
        """Prepare the statistic for resamples of `row_indices`, which `sample` describes."""


class ExpressionStatistic(Statistic):
    """A statistic that is given by the expression `root`."""

    def __init__(self, root: Node, reader: CellReader) -> None:
        self._root, self._reader = root, reader
        self._calls = list(dict.fromkeys(n for n in iter_nodes(root) if type(n) is AggregateCall))
        self.column_indices = expressions.find_measured_indices(root)

    @cached_property
    def is_proportion(self) -> bool:
        if not (isinstance(self._root, AggregateCall) and self._root.name == "mean"):
            return False
        values = self._evaluate_rows(self._root.operands[0], slice(None))
        return bool(((values == 0) | (values == 1) | np.isnan(values)).all())

    def iter_inputs(self, row_indices: RowIndices) -> Iterator[FloatArray]:
        for operand in dict.fromkeys(node for call in self._calls for node in call.operands):
            if not isinstance(operand, float):
                yield self._evaluate_rows(operand, row_indices)

    def build_estimator(self, row_indices: RowIndices, sample: Sample) -> Estimator:
        """Exclude the rows that any aggregate misses, so that a ratio compares the same rows."""
        shape = sample.unit_ids.shape
        operands = {node for call in self._calls for node in call.operands}
        inputs = {
            node: np.broadcast_to(self._evaluate_rows(node, row_indices), shape)
            for node in operands
        }
        is_complete = np.ones(shape, bool)
        for values in inputs.values():
            is_complete &= np.isfinite(values)
        complete_rows: BoolArray | slice = slice(None) if is_complete.all() else is_complete
        aggregates = {}
        for call in self._calls:
            subset = slice(None) if call.name == "count" else complete_rows
            arguments = (inputs[node][subset] for node in call.operands)
            aggregates[call] = AGGREGATES[call.name](sample[subset], *arguments, *call.constants)
        return _ExpressionEstimator(self._root, aggregates, sample[complete_rows])

    def _evaluate_rows(self, node: Node, row_indices: RowIndices) -> FloatArray:
        return evaluate_node(node, partial(self._reader.read_values, row_indices=row_indices))


class _ExpressionEstimator(Estimator):
    def __init__(self, root: Node, aggregates: dict[AggregateCall, Any], sample: Sample) -> None:
        self._root, self._aggregates, self.sample = root, aggregates, sample
        self._estimates = self._compute_aggregates(Resamples.from_sample(sample.unit_count))
        self.limitation = next(filter(None, (a.limitation for a in aggregates.values())), None)
        self.has_tied_quantiles = all(
            isinstance(aggregate, Quantile) and aggregate.has_variation
            for aggregate in aggregates.values()
        )

    def compute_values(self, resamples: Resamples) -> FloatArray:
        values = self._compute_aggregates(resamples)
        operations = expressions.OPERATIONS | frozendict(Div=divide_replicates)
        return evaluate_node(
            self._root, lambda call: np.append(self._estimates[call], values[call]), operations
        )[1:]

    def _compute_aggregates(self, resamples: Resamples) -> dict[AggregateCall, FloatArray]:
        return {call: item.compute_values(resamples) for call, item in self._aggregates.items()}


def divide_replicates(numerators: Any, denominators: Any) -> FloatArray:
    """Divide arrays of an estimate followed by its replicates.

    The result is NaN where the denominator has crossed 0, since the ratio is unbounded in between.
    """
    signs = np.sign(np.atleast_1d(denominators))
    return numerators / np.where(signs * signs[0] > 0, denominators, np.nan)
