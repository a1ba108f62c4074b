"""Find the best split of a node, searching its columns in a seeded random order."""

import cython
from cython import address, declare, pointer, void
from cython.cimports.bagging_cli.learners.tree.criterion import load_summands
from cython.cimports.bagging_cli.learners.tree.exact.categories import search_categories
from cython.cimports.bagging_cli.learners.tree.exact.gain_table import (
    can_span_improve,
    load_gain_table,
)
from cython.cimports.bagging_cli.learners.tree.exact.scan import find_best_cut
from cython.cimports.bagging_cli.learners.tree.structs import (
    MAX_GREEDY_DEPTH,
    PREFETCH_DISTANCE,
    ListSplit,
    Node,
    Span,
    Workspace,
    prefetch_span,
)
from cython.cimports.libc.stdint import uint32_t, uint64_t

# Knuth's 64-bit linear congruential generator. Its high bits are adequate for shuffling.
LCG_MULTIPLIER = declare(uint64_t, 6364136223846793005)
LCG_INCREMENT = declare(uint64_t, 1442695040888963407)
# A heuristic: after this many columns a search rarely ends early, so later spans are prefetched,
# and are screened by a gain table if possible.
MIN_PREFETCH_COLUMNS = declare(uint32_t, 32)


def find_best_split(workspace, node):
    """Return the best split of `node`. Its `length` field is 0 if no valid split exists."""
    load_summands(workspace, node)
    # A split with zero gain is accepted, because it can enable later splits.
    workspace.criterion.best_gain = -workspace.criterion.impurity
    best_split = ListSplit(cython.NULL, cython.NULL, 0)
    spans = node.spans
    search_count = draw_search_count(workspace, node)
    drawn_count: uint32_t = 0
    workspace.gain_table.is_loaded = False
    for i in range(search_count):
        if i == MIN_PREFETCH_COLUMNS:
            workspace.gain_table.is_loaded = load_gain_table(workspace, node, search_count - i)
        lookahead: uint32_t = PREFETCH_DISTANCE if i >= MIN_PREFETCH_COLUMNS else 0
        while drawn_count < search_count and drawn_count <= i + lookahead:
            j = drawn_count + draw_integer(workspace, node.span_count - drawn_count)
            spans[drawn_count], spans[j] = spans[j], spans[drawn_count]
            prefetch_span(spans + drawn_count)
            drawn_count += 1
        search_cuts(workspace, node, spans + i, address(best_split))
        if workspace.criterion.best_gain >= workspace.criterion.max_gain:
            return best_split
    # Level sets come last, when the best gain is high enough to skip sorting most of them.
    if workspace.limits.can_split_sets:
        search_categories(workspace, node, search_count, address(best_split))
    if node.depth >= MAX_GREEDY_DEPTH and best_split.length:
        rebalance_cut(workspace, node, address(best_split))
    return best_split


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def rebalance_cut(
    workspace: pointer[Workspace], node: pointer[Node], best_split: pointer[ListSplit]
) -> void:
    """Replace `best_split` with its column's best cut that leaves 1/4 of the rows on each side.

    If the target alternates along a column, each best cut removes only the first rows, and growth
    takes quadratic time. `best_split` is kept if the column has no such cut, or is a category.
    """
    if workspace.table.columns[best_split.span.column_index].level_count:
        return
    min_leaf_rows = workspace.limits.min_leaf_rows
    workspace.limits.min_leaf_rows = max(min_leaf_rows, node.row_count // 4)
    workspace.criterion.best_gain = -workspace.criterion.impurity
    search_cuts(workspace, node, best_split.span, best_split)
    workspace.limits.min_leaf_rows = min_leaf_rows


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def draw_search_count(workspace: pointer[Workspace], node: pointer[Node]) -> uint32_t:
    """Sample the number of non-constant columns to search in `node`.

    As in scikit-learn, constant columns count toward `max_features`, but at least one non-constant
    column is searched.
    """
    if workspace.limits.max_features >= workspace.column_order.length or not node.span_count:
        return node.span_count
    varying_count: uint32_t = 0
    for i in range(workspace.limits.max_features):
        drawn_index = draw_integer(workspace, workspace.column_order.length - i)
        varying_count += drawn_index < node.span_count - varying_count
    return max(varying_count, 1)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def search_cuts(
    workspace: pointer[Workspace],
    node: pointer[Node],
    span: pointer[Span],
    best_split: pointer[ListSplit],
) -> void:
    """Update `best_split` if a cut in `span` has a higher gain.

    If `span` contains missing values, it is scanned twice: once with the missing values on each
    side of the cut.
    """
    search_prefixes(workspace, node, span, span[0], best_split)
    value_span = span[0]
    while value_span.length and not value_span.entries[0] & workspace.table.tag_mask:
        value_span.entries += 1
        value_span.length -= 1
    if 0 < value_span.length < span.length:
        search_prefixes(workspace, node, span, value_span, best_split)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def search_prefixes(
    workspace: pointer[Workspace],
    node: pointer[Node],
    span: pointer[Span],
    suffix: Span,
    best_split: pointer[ListSplit],
) -> void:
    """Update `best_split` if a prefix of `suffix`, which is part of `span`, has a higher gain."""
    if workspace.gain_table.is_loaded and not can_span_improve(workspace, address(suffix)):
        return
    cut = find_best_cut(workspace, node, suffix)
    if cut:
        best_split[0] = ListSplit(span, suffix.entries, cut)


def draw_integer(workspace, upper_bound):
    """Return a random integer in [0, `upper_bound`)."""
    column_order = address(workspace.column_order)
    column_order.random_state = column_order.random_state * LCG_MULTIPLIER + LCG_INCREMENT
    return (column_order.random_state >> 32) * upper_bound >> 32
