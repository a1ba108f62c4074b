"""The row hash kernel. Bundles store its results, so the hash function must never change."""

import cython
from cython import declare, double
from cython.cimports.libc.stdint import uint64_t

MULTIPLIER = declare(uint64_t, 0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio
ROUNDING_BIAS = declare(double, 1.5 * 2.0**52)  # adding this rounds a float64 to an integer
GRID_OFFSET = declare(double, 0.118034)  # keeps short decimals away from rounding boundaries
FloatBits = cython.union(value=double, bits=uint64_t)


def update_hashes(
    hashes: uint64_t[::1], values: cython.const[double][::1], step: double, rounded_bits: cython.int
) -> None:
    """Update `hashes` in place with `values`. Both arrays have shape (row_count,).

    Each value is quantized to a multiple of `step` if `step` is nonzero, and its lowest
    `rounded_bits` bits are removed by rounding. All NaNs hash equally, and 0.0 and -0.0 hash
    equally.
    """
    float_bits = declare(FloatBits)
    half_unit: uint64_t = cython.cast(uint64_t, 1) << rounded_bits >> 1
    scale: double = 1 / step if step else 0
    with cython.nogil:
        for i in range(hashes.shape[0]):
            value: double = values[i]
            float_bits.value = value * scale + GRID_OFFSET + ROUNDING_BIAS if step else value + 0.0
            bits: uint64_t = (float_bits.bits + half_unit) >> rounded_bits if value == value else 1
            hash_state: uint64_t = (hashes[i] + bits + 1) * MULTIPLIER
            hashes[i] = hash_state ^ hash_state >> 32
