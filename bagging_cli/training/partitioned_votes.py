"""Compute out-of-bag predictions for rows of a table that is not in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.schema import Schema
from bagging_cli.dataset.transform import Transformer
from bagging_cli.ensemble.held_out import MAJORITY_RULE, HeldOutPredictions
from bagging_cli.ensemble.row_sources import RowBits, get_out_of_bag_mask, pack_row_mask
from bagging_cli.ensemble.voting import Ensemble
from bagging_cli.io.table import TablePart
from bagging_cli.tasks.runner import Stage
from bagging_cli.training.table_samplers import MAX_BAGS_PER_PASS, TableSampler


@dataclass(frozen=True)
class ScoredRows:
    """The labeled rows at the ascending `table_indices`, in the table of `sampler`."""

    sampler: TableSampler
    table_indices: IndexArray

    def predict_out_of_bag(
        self, ensemble: Ensemble, schema: Schema, class_codes: Sequence[int]
    ) -> HeldOutPredictions:
        """Predict each row with the members whose bags lack it."""
        in_bag_bits, weights = self._find_in_bag_rows(len(ensemble.members))
        table_indices = self.table_indices

        def predict_part(transformer: Transformer) -> list[HeldOutPredictions]:
            assert transformer.table.part
            offset, results = table_indices.searchsorted(transformer.table.part.row_offset), []
            for rows in transformer.map_batches(lambda _, encoded_rows: encoded_rows):
                for indices in ensemble.split_rows(np.arange(len(rows.targets)), bool(class_codes)):
                    y_true = rows.targets[indices]
                    vote_mask = get_out_of_bag_mask(in_bag_bits, offset + indices)
                    vote_mask &= ~np.isnan(y_true)
                    votes = ensemble.collect_votes(rows.feature_values, indices, vote_mask)
                    outcome = np.nan_to_num(y_true), MAJORITY_RULE, class_codes
                    results.append(HeldOutPredictions.from_votes(votes, *outcome))
                offset += len(rows.targets)
            return results

        table = self.sampler.designs.table.select_rows(table_indices)
        parts = Transformer(table, schema, with_target=True).map_parts(predict_part, "Scoring")
        predictions = HeldOutPredictions.from_batches(batch for part in parts for batch in part)
        return predictions.replace_weights(weights)

    def _find_in_bag_rows(self, bag_count: int) -> tuple[RowBits, FloatArray | None]:
        """Return the bits of the rows that each bag draws, and the weights of the rows."""
        table = self.sampler.designs.table
        in_bag_bits = np.zeros((bag_count, -(-len(self.table_indices) // 8)), np.uint8)
        weights = np.empty(len(self.table_indices)) if self.sampler.options.weight else None
        for bag_indices in batched(range(bag_count), MAX_BAGS_PER_PASS, strict=False):
            results = table.runner.run_stages(
                Stage(ScoredRows._split_bag, self, list(enumerate(bag_indices))),
                Stage(ScoredRows._mark_rows, self, table.parts, "Locating partition"),
            )
            for start, part_bits, part_weights in filter(None, results):
                pass_bits = in_bag_bits[bag_indices[0] :, start // 8 :]
                for task_index, bits in part_bits.items():
                    pass_bits[task_index, : len(bits)] |= bits
                if weights is not None:
                    weights[start : start + len(part_weights)] = part_weights
        return in_bag_bits, weights

    def _split_bag(self, indices: tuple[int, int]) -> Iterator[tuple[int, Any]]:
        return self.sampler.split_bag(*indices)

    def _mark_rows(
        self, part: TablePart, inputs: list[Any]
    ) -> tuple[int, dict[int, RowBits], FloatArray | None] | None:
        """Return the index of the first scored row of `part`, and those rows' bits and weights.

        The bits are keyed by task index, and aligned with the bytes of all scored rows.
        """
        designs, first_row = self.sampler.designs, part.row_offset
        start, end = map(
            int, self.table_indices.searchsorted([first_row, first_row + part.row_count])
        )
        if start == end:
            return None
        design, row_offsets = designs.read_design(part), self.table_indices[start:end] - first_row
        padded_offsets = np.append(np.full(start % 8, -1), row_offsets)
        bits = {
            rows.task_index: pack_row_mask(np.isin(padded_offsets, rows.row_offsets))
            for rows in self.sampler.find_rows(part, design, inputs)
        }
        return (
            start,
            bits,
            design[designs.list_labeled_rows(part).searchsorted(row_offsets)].weights,
        )
