from libc.stdint cimport uint32_t

cdef void write_lower_counts(
    const double* keys, uint32_t key_count, const double* values, size_t count, uint32_t* output
) noexcept nogil
