from bagging_cli.learners.tree.structs cimport Node, Workspace

cdef void summarize_node(Workspace* workspace, Node* node) noexcept nogil
cdef void load_summands(Workspace* workspace, Node* node) noexcept nogil
cdef double compute_leaf_value(Workspace* workspace, Node* node) noexcept nogil
