"""A stable merge sort with branchless merges and inlined comparisons."""

import cython
from cython import declare, pointer, size_t, void
from cython.cimports.bagging_cli.learners.tree.structs import SortItem

MIN_RUN_LENGTH = declare(size_t, 8)  # runs of this length are sorted by insertion, then merged


def sort_items(items, length, buffer):
    """Sort `items` by key, and return the array that contains the result: `items` or `buffer`."""
    for i in range(1, length):
        item, j = items[i], i
        while j % MIN_RUN_LENGTH and items[j - 1].key > item.key:
            items[j] = items[j - 1]
            j -= 1
        items[j] = item
    run_length = MIN_RUN_LENGTH
    while run_length < length:
        start: size_t = 0
        while start < length:
            middle, end = min(start + run_length, length), min(start + 2 * run_length, length)
            merge_runs(items, start, middle, end, buffer + start)
            start = end
        items, buffer, run_length = buffer, items, 2 * run_length
    return items


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def merge_runs(
    items: pointer[SortItem], left: size_t, middle: size_t, end: size_t, output: pointer[SortItem]
) -> void:
    """Merge the sorted runs `items[left:middle]` and `items[middle:end]` into `output`."""
    right = middle
    while left < middle and right < end:
        is_right: size_t = items[right].key < items[left].key
        output[0] = items[left + ((right - left) & -is_right)]
        output += 1
        left += 1 - is_right
        right += is_right
    remaining_items = items + (left if left < middle else right)
    for i in range(middle - left + end - right):
        output[i] = remaining_items[i]
