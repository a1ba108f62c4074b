from libc.stdint cimport uint32_t

from bagging_cli.learners.tree.structs cimport Node, PackedWeight, Row, Workspace

cdef void add_row(PackedWeight* weights, size_t channel_count, Row row) noexcept nogil
cdef PackedWeight* get_histogram(
    Workspace* workspace, Node* node, size_t column_index
) noexcept nogil
cdef void fill_histogram(Workspace* workspace, Node* node, Node* parent) noexcept nogil
cdef uint32_t select_rows(
    Workspace* workspace, Node* node, uint32_t column_index, const unsigned char* bin_mask
) noexcept nogil
cdef void count_rows(
    Workspace* workspace, Node* node, uint32_t column_index, uint32_t* row_counts
) noexcept nogil
