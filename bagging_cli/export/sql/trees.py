"""Convert trees to CASE expressions."""

from collections import Counter
from collections.abc import Callable, Sequence

from bagging_cli.export.graph import SumTrees
from bagging_cli.export.sql.dialect import Dialect
from bagging_cli.export.sql.expression import Expression, Sql, compose_sql, join_terms
from bagging_cli.learners.tree.nodes import Split

WORD_BIT_COUNT = 62  # A set of levels is a bit mask, in words that fit a signed 64-bit integer.


def build_level_word(level_code: Sql, word_index: int) -> Sql:
    """Return word `word_index` of a bit mask in which only `level_code` is set, or NULL for NULL.

    An IN list would be simpler, but DuckDB plans a join for each, and SQLite builds an index.
    """
    offset = WORD_BIT_COUNT * word_index
    first, last = str(offset), str(offset + WORD_BIT_COUNT - 1)
    return compose_sql(
        t"CASE WHEN {level_code} BETWEEN {first} AND {last} AND {level_code} = floor({level_code}) "
        t"THEN CAST(1 AS bigint) << CAST({level_code} - {first} AS integer) "
        t"WHEN {level_code} IS NOT NULL THEN 0 END"
    )


class TreeTranslator:
    """Converts the trees of `operation` on `inputs`. `get_word` caches `build_level_word`."""

    def __init__(
        self,
        operation: SumTrees,
        inputs: Sequence[Sql],
        dialect: Dialect,
        get_word: Callable[[Sql, int], Sql],
    ) -> None:
        self._inputs, self._dialect, self._get_word = inputs, dialect, get_word
        self._roots, self._splits = operation.trees.list_roots(), [*operation.trees.decode_splits()]
        self._leaves = list(map(dialect.format_number, operation.leaves.tolist()))
        # The CASE nesting depth of each subtree. It is the Strahler number, at most log2(leaves).
        self._depths = Counter[int]()
        for i, split in reversed(list(enumerate(self._splits))):
            low, high = sorted([self._depths[split.true_child], self._depths[split.false_child]])
            self._depths[i] = max(low + 1, high)

    def sum_trees(self, output_count: int) -> list[Sql]:
        """Return the sum of the trees of each output."""
        trees = list(map(self._translate_subtree, self._roots))
        return [Expression(join_terms(" + ", trees[i::output_count])) for i in range(output_count)]

    def _translate_subtree(self, child: int) -> list[Sql]:
        """Nest the shallower child of each split, and continue the same CASE with the other."""
        if child < 0:
            return [self._leaves[~child]]
        parts: list[Sql] = ["CASE"]
        while child >= 0:
            split = self._splits[child]
            outcome = self._depths[split.true_child] <= self._depths[split.false_child]
            children = split.true_child, split.false_child
            nested_child, child = children if outcome else children[::-1]
            parts += " WHEN ", *self._translate_test(split, outcome), " THEN "
            parts += self._translate_subtree(nested_child)
        return [*parts, f" ELSE {self._leaves[~child]} END"]

    def _translate_test(self, split: Split, outcome: bool) -> list[Sql]:
        """Return the parts of the condition that the test of `split` has `outcome`."""
        value, dialect = self._inputs[split.input_index], self._dialect
        if isinstance(split.test, tuple):
            parts = [*self._intersect_levels(value, split.test), " > 0" if outcome else " = 0"]
        else:
            threshold = dialect.wrap_literal(dialect.format_number(split.test), value)
            parts = [value, " > " if outcome else " <= ", *threshold]
        return [*parts, " OR ", value, " IS NULL"] if split.is_missing_true == outcome else parts

    def _intersect_levels(self, value: Sql, level_codes: Sequence[int]) -> list[Sql]:
        """Return the parts of an integer that is positive if `value` is in `level_codes`."""
        masks, terms = Counter[int](), []
        for level_code in level_codes:
            masks[level_code // WORD_BIT_COUNT] |= 1 << level_code % WORD_BIT_COUNT
        for word_index, mask in masks.items():
            word = self._get_word(value, word_index)
            terms.append(["(", word, " & ", *self._dialect.wrap_literal(str(mask), word), ")"])
        return terms[0] if len(terms) == 1 else join_terms(" | ", terms)
