from libc.stdint cimport uint32_t

from bagging_cli.learners.tree.structs cimport ListSplit, Node, Workspace

cdef void search_categories(
    Workspace* workspace, Node* node, uint32_t span_count, ListSplit* best_split
) noexcept nogil
