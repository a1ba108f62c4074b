from bagging_cli.learners.tree.structs cimport Node, NodeQueue, Workspace

cdef void add_task(NodeQueue* queue, Node* node) noexcept nogil
cdef bint start_task(Workspace* workspace, NodeQueue* queue) noexcept nogil
cdef void finish_task(NodeQueue* queue) noexcept nogil
cdef Node* select_next_node(NodeQueue* queue, Node* node) noexcept nogil
