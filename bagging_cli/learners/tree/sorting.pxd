from bagging_cli.learners.tree.structs cimport SortItem

cdef SortItem* sort_items(SortItem* items, size_t length, SortItem* buffer) noexcept nogil
