"""Encode a partition of a node's rows as a `Split` that applies to any row.

The left child is the one with fewer rows. Levels and missing values that are absent from the
training rows of the node are routed to the right child.
"""

import cython
from cython import address, bint, cast, declare, double, pointer, size_t, sizeof
from cython.cimports.bagging_cli.learners.tree.structs import (
    FALSE_GOES_RIGHT,
    FLAG_BITS,
    LEVEL_LIST,
    LEVEL_MASK,
    MAX_MASK_LEVELS,
    MISSING_GOES_RIGHT,
    TRUE_GOES_RIGHT,
    Cut,
    Entry,
    ListSplit,
    Node,
    Split,
    SplitTest,
    Workspace,
    __builtin_prefetch,
    get_value,
    is_distinct,
)
from cython.cimports.cpython.pythread import WAIT_LOCK, PyThread_acquire_lock, PyThread_release_lock
from cython.cimports.libc.math import INFINITY
from cython.cimports.libc.stdint import uint32_t, uint64_t
from cython.cimports.libc.stdlib import qsort
from cython.cimports.libc.string import memcpy

IMPLICIT_ROW = declare(uint32_t, 0xFFFFFFFF)  # the row index that stands for `implicit_value`
PREFETCH_SPLITS = declare(size_t, 16)  # a heuristic: how many splits in advance values are fetched


def encode_split(workspace, node, candidate):
    """Encode `candidate` as a threshold split or a level set split."""
    column_index = candidate.span.column_index
    column, entries = workspace.table.columns + column_index, candidate.entries
    entry_count = candidate.length
    is_selected_left: bint = 2 * entry_count <= node.row_count
    if not column.level_count or entries == candidate.span.entries:  # a cut in the sort order
        cut = locate_cut(workspace, node, candidate)
        return encode_threshold(workspace, column_index, cut, is_selected_left)
    if not is_selected_left:
        entries, entry_count = entries + entry_count, node.row_count - entry_count
    code_count = write_level_codes(workspace, node, column_index, entries, entry_count)
    return encode_level_set(workspace, column_index, code_count)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def locate_cut(
    workspace: pointer[Workspace], node: pointer[Node], candidate: pointer[ListSplit]
) -> Cut:
    """Return the rows adjacent to the cut of `candidate`, and the side of the missing values."""
    span, last_entry = candidate.span, candidate.entries + candidate.length - 1
    index_mask = workspace.table.index_mask
    is_last: bint = last_entry + 1 == span.entries + span.length
    return Cut(
        row_before=node.rows[last_entry[0] & index_mask].index,
        row_after=IMPLICIT_ROW if is_last else node.rows[last_entry[1] & index_mask].index,
        is_missing_only=not last_entry[0] & workspace.table.tag_mask,
        has_missing=not span.entries[0] & workspace.table.tag_mask,
        is_missing_selected=candidate.entries == span.entries,
    )


def encode_threshold(workspace, column_index, cut, is_selected_left):
    """Encode `cut` as a threshold split on column `column_index`.

    The `test` field stores the two row indices adjacent to `cut`, until `finalize_splits` replaces
    them with the threshold.
    """
    is_descending = workspace.table.columns[column_index].is_descending
    is_true_left: bint = is_selected_left == (is_descending or cut.is_missing_only)
    rule: uint32_t = column_index << FLAG_BITS
    rule |= FALSE_GOES_RIGHT if is_true_left else TRUE_GOES_RIGHT
    if not (cut.has_missing and cut.is_missing_selected == is_selected_left):
        rule |= MISSING_GOES_RIGHT
    return Split(cast(uint64_t, cut.row_before) << 32 | cut.row_after, 0, rule)


def finalize_splits(workspace, splits, split_count, level_codes):
    """Replace column indices with input indices, and row pairs with midpoint thresholds.

    All splits are processed in a single pass, so that their cache misses overlap. The level lists,
    which threads wrote in any order, are copied to `level_codes` in the order of `splits`.
    """
    split_test = declare(SplitTest)
    code_offset: uint64_t = 0
    for i in range(split_count):
        if i + PREFETCH_SPLITS < split_count:
            later_split = splits[i + PREFETCH_SPLITS]
            later_values = workspace.table.columns[later_split.rule >> FLAG_BITS].values
            __builtin_prefetch(later_values + (later_split.test >> 32))
            __builtin_prefetch(later_values + cast(uint32_t, later_split.test))
        column = address(workspace.table.columns[splits[i].rule >> FLAG_BITS])
        splits[i].rule = column.input_index << FLAG_BITS | splits[i].rule & (1 << FLAG_BITS) - 1
        if splits[i].rule & LEVEL_LIST:
            code_count = cast(uint32_t, splits[i].test)
            source_codes = workspace.growth.tree.level_codes + (splits[i].test >> 32)
            memcpy(level_codes + code_offset, source_codes, code_count * sizeof(uint32_t))
            splits[i].test = code_offset << 32 | code_count
            code_offset += code_count
        elif not splits[i].rule & LEVEL_MASK:
            value_before: double = column.values[splits[i].test >> 32]
            row_index = cast(uint32_t, splits[i].test)
            is_implicit: bint = row_index == IMPLICIT_ROW
            value_after: double = column.implicit_value if is_implicit else column.values[row_index]
            midpoint = value_before / 2 + value_after / 2
            if midpoint != midpoint:  # NaN: only the rows with missing values were selected
                midpoint = INFINITY
            elif midpoint == max(value_before, value_after):  # adjacent floats have no midpoint
                midpoint = min(value_before, value_after)
            split_test.threshold = midpoint
            splits[i].test = split_test.bits


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def write_level_codes(
    workspace: pointer[Workspace],
    node: pointer[Node],
    column_index: uint32_t,
    entries: pointer[Entry],
    entry_count: uint32_t,
) -> uint32_t:
    """Write the distinct level codes of `entries` to `sets.level_codes`.

    Return the number of codes written.
    """
    level_codes = workspace.sets.level_codes
    level_count: uint32_t = 0
    for i in range(entry_count):
        if i == 0 or is_distinct(workspace, node, column_index, entries[i - 1], entries[i]):
            level_value = get_value(workspace, node, column_index, entries[i])
            level_codes[level_count] = cast(uint32_t, level_value)
            level_count += 1
    return level_count


def encode_level_set(workspace, column_index, code_count):
    """Encode a split that routes the first `code_count` of `sets.level_codes` to the left child.

    The codes are appended to `tree.level_codes` if the column has more than MAX_MASK_LEVELS levels.
    Otherwise, they are encoded as a bitmask.
    """
    growth, level_codes = workspace.growth, workspace.sets.level_codes
    rule: uint32_t = column_index << FLAG_BITS | FALSE_GOES_RIGHT | MISSING_GOES_RIGHT
    if workspace.table.columns[column_index].level_count > MAX_MASK_LEVELS:
        qsort(level_codes, code_count, sizeof(uint32_t), compare_codes)
        PyThread_acquire_lock(growth.mutex, WAIT_LOCK)
        code_offset: uint64_t = growth.tree.code_count
        growth.tree.code_count += code_count
        PyThread_release_lock(growth.mutex)
        memcpy(growth.tree.level_codes + code_offset, level_codes, code_count * sizeof(uint32_t))
        return Split(code_offset << 32 | code_count, 0, rule | LEVEL_LIST)
    level_mask: uint64_t = 0
    for i in range(code_count):
        level_mask |= cast(uint64_t, 1) << level_codes[i]
    return Split(level_mask, 0, rule | LEVEL_MASK)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compare_codes(left_code: cython.p_const_void, right_code: cython.p_const_void) -> cython.int:
    """Compare two level codes for `qsort`."""
    return cast(cython.p_int, left_code)[0] - cast(cython.p_int, right_code)[0]
