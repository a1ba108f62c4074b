from bagging_cli.learners.tree.structs cimport BinSearch, Node, Workspace

cdef void search_bin_sets(Workspace* workspace, Node* node, BinSearch* search) noexcept nogil
