from bagging_cli.learners.tree.structs cimport ListSplit, Node, Workspace

cdef void drop_constant_spans(Workspace* workspace, Node* node) noexcept nogil
cdef void partition_node(
    Workspace* workspace, Node* node, ListSplit* candidate, Node* small_child
) noexcept nogil
