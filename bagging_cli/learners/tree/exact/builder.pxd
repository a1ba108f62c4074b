from bagging_cli.learners.tree.structs cimport Workspace

cdef void run_exact_tasks(Workspace* workspace) noexcept nogil
