"""The kernels of presort.py: from a batch of columns to sort keys, and from sorted keys to entries.

A key is an integer with the order of its value, and with the row index in place of its low bits.
Sorting such keys is faster than `argsort`. `values` has shape (vector_count, row_count).
"""

import cython
import numpy as np
from cython import address, bint, cast, declare, double, pointer, size_t, sizeof, uchar, void
from cython.cimports.bagging_cli.learners.tree.sorting import sort_items
from cython.cimports.bagging_cli.learners.tree.structs import (
    ColumnHeader,
    Entry,
    SortItem,
    SplitTest,
    __builtin_prefetch,
)
from cython.cimports.libc.math import INFINITY, NAN
from cython.cimports.libc.stdint import UINT32_MAX, UINT64_MAX, int64_t, uint32_t, uint64_t

SIGN_BIT = declare(uint64_t, 0x8000000000000000)
PREFETCH_KEYS = declare(size_t, 24)  # a heuristic: how many keys in advance a value is prefetched


def describe_columns(
    values: cython.const[double][:, ::1],
    vector_indices: cython.const[cython.Py_ssize_t][::1],
    level_counts: cython.const[int64_t][::1],
    majority_values: cython.const[double][::1],
    headers: ColumnHeader[::1],
) -> int:
    """Choose the implicit rows of one or two columns for each of `vector_indices`.

    Write their `headers`, except for the fields that depend on the lists, and return their count.
    """
    row_count: size_t = values.shape[1]
    header = address(headers[0])
    with cython.nogil:
        for i in range(vector_indices.shape[0]):
            vector = address(values[vector_indices[i], 0])
            header.vector_index, header.level_count = vector_indices[i], level_counts[i]
            header[1] = header[0]
            header += choose_implicit_values(vector, row_count, majority_values[i], header)
    return header - address(headers[0])


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def choose_implicit_values(
    vector: pointer[cython.const[double]],
    row_count: size_t,
    majority_value: double,
    headers: pointer[ColumnHeader],
) -> size_t:
    """Describe an ascending and a descending column of `vector`, and return how many to keep."""
    if headers.level_count:
        set_implicit_value(vector, row_count, NAN, False, headers)
        return 1
    min_value: double = INFINITY
    max_value: double = -INFINITY
    for i in range(row_count):
        min_value, max_value = min(min_value, vector[i]), max(max_value, vector[i])
    is_divided: bint = min_value < majority_value < max_value
    if is_divided:
        min_value = max_value = majority_value
    set_implicit_value(vector, row_count, max_value, False, headers)
    set_implicit_value(vector, row_count, min_value, True, headers + 1)
    if not is_divided and headers[1].length <= headers[0].length:
        headers[0] = headers[1]
    return 1 + is_divided


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def set_implicit_value(
    vector: pointer[cython.const[double]],
    row_count: size_t,
    implicit_value: double,
    is_descending: bint,
    header: pointer[ColumnHeader],
) -> void:
    """Store `implicit_value` and the direction in `header`, with the resulting list length."""
    sign: double = -1 if is_descending else 1
    length: uint32_t = 0
    for i in range(row_count):
        length += not sign * vector[i] >= sign * implicit_value  # NaN is listed
    header.implicit_value, header.is_descending = implicit_value, is_descending
    header.length = length


def write_keys(
    values: cython.const[double][:, ::1],
    headers: ColumnHeader[::1],
    index_bits: uint32_t,
    keys: uint64_t[:, ::1],
    entries: Entry[::1],
) -> None:
    """Write a key for each listed value to `keys`, and the rows of missing values to `entries`.

    `keys` has a row for each column, which is longer than its list and is padded with UINT64_MAX.
    """
    index_mask: uint64_t = (cast(uint64_t, 1) << index_bits) - 1
    number = declare(SplitTest)
    row_count: size_t = values.shape[1]
    key_capacity: size_t = keys.shape[1]
    with cython.nogil:
        for j in range(headers.shape[0]):
            header, column_keys = address(headers[j]), address(keys[j, 0])
            vector = address(values[header.vector_index, 0])
            sign: double = -1 if header.is_descending else 1
            limit = sign * header.implicit_value
            key_count: size_t = 0
            all_bits: uint64_t = 0
            for i in range(row_count):
                value = number.threshold = sign * vector[i] + 0.0  # converts -0.0 to 0.0
                all_bits |= number.bits
                key = number.bits ^ (SIGN_BIT | -(number.bits >> 63))
                column_keys[key_count] = key & ~index_mask | i
                key_count += (value == value) & (not value >= limit)
            for i in range(key_count, key_capacity):
                column_keys[i] = UINT64_MAX
            header.missing_count = header.length - key_count
            header.has_exact_keys = not all_bits & index_mask
            list_missing_rows(vector, header.missing_count, address(entries[header.offset]))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def list_missing_rows(
    vector: pointer[cython.const[double]], missing_count: size_t, entries: pointer[Entry]
) -> void:
    """Write the indices of the `missing_count` NaNs of `vector` to `entries`."""
    row_index: size_t = 0
    entry_count: size_t = 0
    while entry_count < missing_count:
        entries[entry_count] = row_index
        entry_count += vector[row_index] != vector[row_index]
        row_index += 1


def write_entries(
    values: cython.const[double][:, ::1],
    headers: ColumnHeader[::1],
    index_bits: uint32_t,
    tag_count: uint32_t,
    keys: uint64_t[:, ::1],
    entries: Entry[::1],
) -> None:
    """Convert the sorted `keys` of each column to `entries`, with at most `tag_count` tags."""
    sort_buffer: uchar[::1] = np.empty(2 * keys.shape[1] * sizeof(SortItem), np.uint8)
    items = cast(pointer[SortItem], address(sort_buffer[0]))
    index_mask: uint32_t = (cast(uint64_t, 1) << index_bits) - 1
    with cython.nogil:
        for j in range(headers.shape[0]):
            header, column_keys = address(headers[j]), address(keys[j, 0])
            vector = address(values[header.vector_index, 0])
            ranks = address(entries[header.offset + header.missing_count])
            header.value_count = rank_values(header, vector, column_keys, index_mask, ranks, items)
            header.has_tag_collisions = header.value_count > tag_count
            rank_mask: uint32_t = tag_count >> 1 if header.has_tag_collisions else UINT32_MAX
            for i in range(header.length - header.missing_count):
                tag: uint32_t = (ranks[i] & rank_mask) + 1
                ranks[i] = tag << index_bits | column_keys[i] & index_mask


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def rank_values(
    header: pointer[ColumnHeader],
    vector: pointer[cython.const[double]],
    keys: pointer[uint64_t],
    index_mask: uint64_t,
    ranks: pointer[uint32_t],
    items: pointer[SortItem],
) -> uint32_t:
    """Write the dense rank of each key's value to `ranks`, and return the distinct value count.

    Values are read only for keys that are tied: equal except for the row index. Such keys can be
    out of order, and are then sorted again.
    """
    key_count: size_t = header.length - header.missing_count
    sign: double = -1 if header.is_descending else 1
    if not key_count:
        return 0
    has_exact_keys = header.has_exact_keys
    rank: uint32_t = 0
    ranks[0] = 0
    i: size_t = 1
    while i < key_count:
        is_distinct: bint = keys[i - 1] ^ keys[i] > index_mask
        if not (has_exact_keys or is_distinct):
            __builtin_prefetch(vector + (keys[min(i + PREFETCH_KEYS, key_count - 1)] & index_mask))
            previous_value, value = vector[keys[i - 1] & index_mask], vector[keys[i] & index_mask]
            if sign * value < sign * previous_value:
                while i and keys[i - 1] ^ keys[i] <= index_mask:
                    i -= 1
                sort_tied_keys(vector, sign, keys + i, key_count - i, index_mask, items)
                rank, i = ranks[i], i + 1
                continue
            is_distinct = value != previous_value
        rank += is_distinct
        ranks[i] = rank
        i += 1
    return rank + 1


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def sort_tied_keys(
    vector: pointer[cython.const[double]],
    sign: double,
    keys: pointer[uint64_t],
    key_count: size_t,
    index_mask: uint64_t,
    items: pointer[SortItem],
) -> void:
    """Sort the leading `keys` that have equal high bits by `sign` times their exact values."""
    tie_count: size_t = 0
    while tie_count < key_count and keys[tie_count] ^ keys[0] <= index_mask:
        row_index = keys[tie_count] & index_mask
        items[tie_count] = SortItem(sign * vector[row_index], row_index)
        tie_count += 1
    sorted_items = sort_items(items, tie_count, items + tie_count)
    for i in range(tie_count):
        keys[i] = keys[i] & ~index_mask | sorted_items[i].index
