from libc.stdint cimport int64_t, uint32_t

from bagging_cli.learners.tree.structs cimport BinSearch, PackedWeight

cdef bint mark_candidate_bins(BinSearch* search) noexcept nogil
cdef int64_t compute_residual_sum(
    BinSearch* search, uint32_t channel, PackedWeight left_weights
) noexcept nogil
cdef double compute_gain(
    BinSearch* search, PackedWeight* edge, PackedWeight* base_edge
) noexcept nogil
cdef void update_bound(BinSearch* search, double gain) noexcept nogil
