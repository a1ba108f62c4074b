from libc.stdint cimport uint32_t, uint64_t

from bagging_cli.learners.tree.structs cimport Split

cdef uint64_t compute_right_mask(
    Split split, const uint32_t* level_codes, const double* feature_values, size_t value_count
) noexcept nogil
