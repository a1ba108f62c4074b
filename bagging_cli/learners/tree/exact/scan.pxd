from libc.stdint cimport uint32_t

from bagging_cli.learners.tree.structs cimport Node, Span, Workspace

cdef uint32_t find_best_cut(Workspace* workspace, Node* node, Span span) noexcept nogil
