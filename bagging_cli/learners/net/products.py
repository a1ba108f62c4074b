"""The matrix product of prediction. Unlike in BLAS, its summation order is fixed."""

import cython
import numpy as np
from cython import address, cast, declare, double, pointer, size_t, sizeof
from cython.cimports.bagging_cli.learners.intrinsics import (
    CACHE_LINE_BYTES,
    align_pointer,
    multiversioned_void,
)
from cython.cimports.bagging_cli.learners.net.constants import PANEL_WIDTH
from cython.cimports.libc.string import memcpy, memset


def multiply_stacks(
    left: cython.const[double][:, :, ::1],
    right: cython.const[double][:, :, ::1],
    products: double[:, :, ::1],
) -> None:
    """Fill `products` with the stacked matrix products `left @ right`.

    `right` is copied in panels of PANEL_WIDTH columns, each of which stays in the cache.
    """
    inner_count: size_t = left.shape[2]
    panel_buffer: double[::1] = np.zeros(inner_count * PANEL_WIDTH + CACHE_LINE_BYTES)
    panel = cast(pointer[double], align_pointer(address(panel_buffer[0])))
    with cython.nogil:
        for matrix in range(left.shape[0]):
            for panel_index in range((right.shape[2] + PANEL_WIDTH - 1) // PANEL_WIDTH):
                offset: cython.Py_ssize_t = panel_index * PANEL_WIDTH
                byte_count: size_t = min(right.shape[2] - offset, PANEL_WIDTH) * sizeof(double)
                for k in range(inner_count):
                    memcpy(panel + k * PANEL_WIDTH, address(right[matrix, k, offset]), byte_count)
                for i in range(0, left.shape[1], 2):
                    j = min(i + 1, left.shape[1] - 1)
                    multiply_panel(
                        address(left[matrix, i, 0]),
                        address(left[matrix, j, 0]),
                        panel,
                        inner_count,
                        address(products[matrix, i, offset]),
                        address(products[matrix, j, offset]),
                        byte_count,
                    )


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def multiply_panel(
    first_row: pointer[cython.const[double]],
    second_row: pointer[cython.const[double]],
    panel: pointer[cython.const[double]],
    inner_count: size_t,
    first_products: pointer[double],
    second_products: pointer[double],
    byte_count: size_t,
) -> multiversioned_void:
    """Write `byte_count` bytes of the product of each of two rows and `panel`."""
    first_sums = declare(double[PANEL_WIDTH])
    second_sums = declare(double[PANEL_WIDTH])
    memset(first_sums, 0, sizeof(first_sums))
    memset(second_sums, 0, sizeof(second_sums))
    for k in range(0, inner_count - inner_count % 4, 4):
        for j in range(PANEL_WIDTH):
            first_sums[j] += sum_four_products(first_row + k, panel + k * PANEL_WIDTH + j)
            second_sums[j] += sum_four_products(second_row + k, panel + k * PANEL_WIDTH + j)
    for k in range(inner_count - inner_count % 4, inner_count):
        for j in range(PANEL_WIDTH):
            first_sums[j] += first_row[k] * panel[k * PANEL_WIDTH + j]
            second_sums[j] += second_row[k] * panel[k * PANEL_WIDTH + j]
    memcpy(first_products, first_sums, byte_count)
    memcpy(second_products, second_sums, byte_count)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def sum_four_products(
    row: pointer[cython.const[double]], column: pointer[cython.const[double]]
) -> double:
    """Return the dot product of four elements of `row` and of the panel's `column`."""
    return (row[0] * column[0] + row[1] * column[PANEL_WIDTH]) + (
        row[2] * column[2 * PANEL_WIDTH] + row[3] * column[3 * PANEL_WIDTH]
    )
