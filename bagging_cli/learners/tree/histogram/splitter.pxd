from libc.stdint cimport uint32_t

from bagging_cli.learners.tree.structs cimport BinSearch, Column, Node, Workspace

cdef bint find_bin_split(Workspace* workspace, Node* node, BinSearch* search) noexcept nogil
cdef double get_sort_key(Column* column, uint32_t row_index) noexcept nogil
