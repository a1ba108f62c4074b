from libc.stdint cimport uint32_t

from bagging_cli.learners.tree.structs cimport Node, Split, Workspace

cdef void clear_tree(Workspace* workspace) noexcept nogil
cdef void add_split(Workspace* workspace, Node* node, Split split) noexcept nogil
cdef void add_leaf(Workspace* workspace, Node* node) noexcept nogil
cdef uint32_t count_splits(Workspace* workspace, uint32_t* counts) noexcept nogil
cdef void pack_splits(Workspace* workspace, const uint32_t* counts, Split* splits) noexcept nogil
cdef void pack_leaves(Workspace* workspace, uint32_t* counts, double* leaves) noexcept nogil
