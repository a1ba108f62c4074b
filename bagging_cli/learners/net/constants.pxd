# The compile-time constants of products.py.

cdef enum:
    PANEL_WIDTH = 32  # The sums of two rows fill 8 of the 32 registers of AVX-512.
