from libc.stdint cimport uint32_t

from bagging_cli.learners.tree.structs cimport Workspace

cdef void load_bag(
    Workspace* workspace, const uint32_t* draw_counts, const double* targets
) noexcept nogil
cdef void route_rows(Workspace* workspace) noexcept nogil
cdef void build_lists(Workspace* workspace) noexcept nogil
