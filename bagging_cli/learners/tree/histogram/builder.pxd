from bagging_cli.learners.tree.structs cimport Workspace

cdef void queue_root(Workspace* workspace) noexcept nogil
cdef void run_histogram_tasks(Workspace* workspace) noexcept nogil
