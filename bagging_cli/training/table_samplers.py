"""Draw the bags of `Sampler` from a split table, whose design no process holds completely.

One task draws a bag and divides the draws among the parts. A task for each part then reads that
part's design, and finds the rows that the draws refer to.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bagging_cli.arrays import AnyArray, IndexArray
from bagging_cli.dataset.dataset import Design
from bagging_cli.dataset.design import collapse_groups, require_equal_designs
from bagging_cli.dataset.part_designs import PartDesigns
from bagging_cli.dataset.unit_order import Strata, UnitOrder, WeightScale, find_max_weights
from bagging_cli.errors import BaggingError
from bagging_cli.io.table import TablePart
from bagging_cli.options import SamplingOptions
from bagging_cli.sampling import Sampler

MAX_BAGS_PER_PASS = 128  # bounds the temporary storage of a shuffle
WEIGHTED_SUBSAMPLE_ROW_BYTES = 40  # a weight, a random key, their copies and a sort order

# Maps the draws of one bag in one part to the indices and draw counts of its labeled rows.
type RowFinder = Callable[[Any], tuple[IndexArray, AnyArray]]


class PartRows(NamedTuple):
    """The rows that one part gives to the bag at `task_index` of a pass."""

    task_index: int
    row_offsets: IndexArray  # within the part, in ascending order
    draw_counts: AnyArray


class TableSampler(Sampler, ABC):
    """A sampler of the labeled rows of the table that `designs` reads."""

    designs: PartDesigns

    @staticmethod
    def from_designs(options: SamplingOptions, designs: PartDesigns) -> TableSampler:
        return (_GroupSampler if options.group else _RowSampler)(options, designs)

    def split_bag(self, task_index: int, bag_index: int) -> Iterator[tuple[int, Any]]:
        """Yield the index of each part that the bag may draw from, and a `find_rows` input."""
        for part_index, draws in self._divide_draws(bag_index):
            yield part_index, (task_index, draws)

    def find_rows(self, part: TablePart, design: Design, inputs: Sequence[Any]) -> list[PartRows]:
        """Return the rows of `part`, which has `design`, for each of `inputs`."""
        row_offsets, part_rows = self.designs.list_labeled_rows(part), []
        find_indices = self._build_row_finder(design, len(row_offsets))
        for task_index, draws in inputs:
            indices, draw_counts = find_indices(draws)
            part_rows.append(PartRows(task_index, row_offsets[indices], draw_counts))
        return part_rows

    @abstractmethod
    def _divide_draws(self, bag_index: int) -> Iterator[tuple[int, Any]]:
        """Yield pairs of a part index and an argument of that part's `RowFinder`."""

    @abstractmethod
    def _build_row_finder(self, design: Design, row_count: int) -> RowFinder: ...


class _RowSampler(TableSampler):
    """Draws positions as `Sampler` does, and converts them to positions in each part's UnitOrder.

    A block is the set of rows that are in one stratum and one part. Its positions are consecutive
    both in the table and in the part.
    """

    def __init__(self, options: SamplingOptions, designs: PartDesigns) -> None:
        self.designs = designs
        super().__init__(options, designs.scan.row_count, Design())

    def _index_strata(self, design: Design) -> Strata:
        designs, has_replacement = self.designs, self.options.replace
        max_weights, stratum_count = np.zeros(0), designs.stratum_count
        keeps_weights = bool(self.options.weight) and not has_replacement
        if keeps_weights:
            self._require_memory_for_weights()
        if self.options.weight:
            maxima = designs.map_designs(lambda design, _: find_max_weights(design, stratum_count))
            max_weights = reduce(np.maximum, maxima)
        self._scale = WeightScale.from_maxima(max_weights, self.row_count, has_replacement)
        list_blocks = partial(_list_blocks, scale=self._scale, keeps_weights=keeps_weights)
        part_codes, part_strata = zip(*designs.map_designs(list_blocks), strict=True)
        part_sizes, part_masses, part_weights = zip(*part_strata, strict=True)
        codes, sizes, masses = map(np.concatenate, (part_codes, part_sizes, part_masses))
        part_indices = [part.index for part in designs.list_parts()]
        order = np.argsort(codes, kind="stable")
        self._block_parts = np.repeat(part_indices, list(map(len, part_codes)))[order]
        self._block_ends = masses[order].cumsum()
        local_ends = np.concatenate([masses.cumsum() for masses in part_masses])
        self._block_shifts = local_ends[order] - self._block_ends
        starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
        strata = Strata(*(np.add.reduceat(values[order], starts) for values in (sizes, masses)))
        if not keeps_weights:
            return strata
        rank_order = np.argsort(codes.repeat(sizes), kind="stable")
        return strata._replace(weights=np.concatenate(part_weights)[rank_order])

    def _require_memory_for_weights(self) -> None:
        memory_budget = self.designs.table.runner.get_memory_budget()
        if (byte_count := WEIGHTED_SUBSAMPLE_ROW_BYTES * self.row_count) > memory_budget:
            raise BaggingError(
                f"`weight` with `replace=False` needs {byte_count / 1e6:,.0f} MB for "
                f"{self.row_count:,} rows, and `memory` is {memory_budget / 1e6:,.0f} MB. Raise "
                "`memory`, or omit `replace=False`."
            )

    def _divide_draws(self, bag_index: int) -> Iterator[tuple[int, AnyArray]]:
        positions = np.sort(np.concatenate(list(self._draw_positions(bag_index))))
        draw_counts = np.diff(positions.searchsorted(self._block_ends), prepend=0)
        positions += self._block_shifts.repeat(draw_counts)
        part_indices = self._block_parts.repeat(draw_counts)
        positions = positions[np.argsort(part_indices, kind="stable")]
        dtype = np.min_scalar_type(-positions.max() - 1)
        bounds = np.append(0, np.bincount(part_indices).cumsum())
        for part_index, (start, end) in enumerate(pairwise(bounds)):
            if start < end:
                yield part_index, positions[start:end].astype(dtype)

    def _build_row_finder(self, design: Design, row_count: int) -> RowFinder:
        order = UnitOrder(design, row_count, self._scale)
        return lambda positions: np.unique(order.find_units(positions), return_counts=True)


def _list_blocks(
    design: Design, row_count: int, scale: WeightScale, keeps_weights: bool
) -> tuple[IndexArray, Strata]:
    """Return the codes and the sizes of the strata of one part."""
    order = UnitOrder(design, row_count, scale)
    return order.stratum_codes, order.strata if keeps_weights else Strata(*order.strata[:2])


class _GroupSampler(TableSampler):
    """Holds one row of the design for each group.

    Any part may have rows of any group, so each part draws the bag again, which takes less time
    than sending it.
    """

    def __init__(self, options: SamplingOptions, designs: PartDesigns) -> None:
        self.designs, group_count = designs, len(designs.label_indexes["group"])
        has_other_columns = len(designs.column_indices) > 1
        design = _gather_groups(designs, options, group_count) if has_other_columns else Design()
        super().__init__(options, group_count, design)
        self.row_count = designs.scan.row_count

    def _divide_draws(self, bag_index: int) -> Iterator[tuple[int, int]]:
        return ((part.index, bag_index) for part in self.designs.list_parts())

    def _build_row_finder(self, design: Design, row_count: int) -> RowFinder:
        assert design.group_ids is not None
        group_ids, group_indices = np.unique(design.group_ids, return_inverse=True)

        def find_indices(bag_index: int) -> tuple[IndexArray, AnyArray]:
            drawn_ids, counts = self.draw_sparse_bag(bag_index)
            offsets = drawn_ids.searchsorted(group_ids).clip(max=len(drawn_ids) - 1)
            draw_counts = (counts[offsets] * (drawn_ids[offsets] == group_ids))[group_indices]
            return (indices := np.flatnonzero(draw_counts)), draw_counts[indices]

        return find_indices


def _gather_groups(designs: PartDesigns, options: SamplingOptions, group_count: int) -> Design:
    """Return the weight and the stratum of each group, which must be equal in all of its rows."""
    arrays, is_known = dict[str, AnyArray](), np.zeros(group_count, bool)
    for design in designs.map_designs(lambda design, _: collapse_groups(design, options)[0]):
        group_ids = design.group_ids
        assert group_ids is not None
        known_mask = is_known[group_ids]
        require_equal_designs(Design(**arrays)[group_ids[known_mask]], design[known_mask], options)
        is_known[group_ids] = True
        for name in ("weights", "strata"):
            if (values := getattr(design, name)) is not None:
                arrays.setdefault(name, np.empty(group_count, values.dtype))[group_ids] = values
    return Design(**arrays)
