"""The kernel that screens a column for a correlation of the target between equal values."""

import cython
from cython import cast, declare, double, size_t
from cython.cimports.libc.stdint import int32_t, uint64_t
from cython.cimports.libc.stdlib import calloc, free

MULTIPLIER = declare(uint64_t, 0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio
FloatBits = cython.union(value=double, bits=uint64_t)


def sum_pair_products(
    values: cython.const[double][::1], scores: cython.const[double][:, ::1]
) -> tuple[float, int]:
    """Pair each row with the previous row of equal value. Return their product sum and count.

    `values` has shape (row_count,), and `scores` has shape (score_count, row_count). The product
    of a pair is the inner product of its scores. NaN equals no value.
    """
    bit_count: cython.int = (2 * int(values.shape[0])).bit_length()
    slot_count: size_t = cast(size_t, 1) << bit_count
    # An open-addressing hash table. A slot has 1 + the index of a value's latest row, or 0.
    slots = cast(cython.pointer[int32_t], calloc(slot_count, cython.sizeof(int32_t)))
    if not slots:
        raise MemoryError
    float_bits = declare(FloatBits)
    product_sum: double = 0
    pair_count: size_t = 0
    shift: cython.int = 64 - bit_count
    with cython.nogil:
        for row_index in range(values.shape[0]):
            float_bits.value = values[row_index] + 0.0
            if float_bits.value != float_bits.value:
                continue
            slot: size_t = (float_bits.bits ^ float_bits.bits >> 32) * MULTIPLIER >> shift
            while slots[slot] and values[slots[slot] - 1] != float_bits.value:
                slot = (slot + 1) & (slot_count - 1)
            if slots[slot]:
                pair_count += 1
                for i in range(scores.shape[0]):
                    product_sum += scores[i, row_index] * scores[i, slots[slot] - 1]
            slots[slot] = row_index + 1
    free(slots)
    return product_sum, pair_count
