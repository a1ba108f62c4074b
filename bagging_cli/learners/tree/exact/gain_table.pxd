from libc.stdint cimport uint32_t

from bagging_cli.learners.tree.structs cimport Node, Span, Workspace

cdef bint load_gain_table(Workspace* workspace, Node* node, uint32_t span_count) noexcept nogil
cdef bint can_span_improve(Workspace* workspace, Span* span) noexcept nogil
