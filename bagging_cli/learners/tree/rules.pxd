from libc.stdint cimport uint32_t

from bagging_cli.learners.tree.structs cimport Cut, ListSplit, Node, Split, Workspace

cdef Split encode_split(Workspace* workspace, Node* node, ListSplit* candidate) noexcept nogil
cdef Split encode_threshold(
    Workspace* workspace, uint32_t column_index, Cut cut, bint is_selected_left
) noexcept nogil
cdef Split encode_level_set(
    Workspace* workspace, uint32_t column_index, uint32_t code_count
) noexcept nogil
cdef void finalize_splits(
    Workspace* workspace, Split* splits, size_t split_count, uint32_t* level_codes
) noexcept nogil
