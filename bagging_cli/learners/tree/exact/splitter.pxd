from libc.stdint cimport uint32_t

from bagging_cli.learners.tree.structs cimport ListSplit, Node, Workspace

cdef ListSplit find_best_split(Workspace* workspace, Node* node) noexcept nogil
cdef uint32_t draw_integer(Workspace* workspace, uint32_t upper_bound) noexcept nogil
