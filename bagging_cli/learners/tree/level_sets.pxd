from libc.stdint cimport int64_t, uint32_t

from bagging_cli.learners.tree.structs cimport Workspace

cdef double compute_set_penalty(
    Workspace* workspace, int64_t level_count, double node_weight
) noexcept nogil
cdef bint can_sets_improve(Workspace* workspace, double weight) noexcept nogil
cdef uint32_t find_best_set(Workspace* workspace) noexcept nogil
