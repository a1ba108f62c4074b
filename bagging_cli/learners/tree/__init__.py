"""Exact CART trees. docs/code.md describes the algorithms.

learner, params   the learner interface and its parameters
class_weight      convert class weights to integer row weights
table, presort    sort each column once for all trees, with the kernels of sort_keys
structs.pxd       the data types that the kernels share
growth, grower    grow one tree, on one or more threads, by running these stages:
  histogram/        split the large nodes of a tree with few classes, using histograms
  exact/            split all other nodes by scanning sorted lists
  node_queue        distribute large nodes among the threads
  assembly          store the splits and leaves in preorder
  criterion         node statistics and leaf values
  level_sets        the best partition of a category's levels into two sets
  rules             encode a partition of rows as a stored split
pruning           reduce a tree to `max_leaf_nodes` leaves
leaf_values       medians and shrunken means, for the losses other than squared error
model             a fitted tree, as flat arrays
predictor         route rows to leaves, and validate a stored tree
shapley           SHAP values

Both histogram/ and exact/ find the optimal split, and differ only in the number of rows sorted.

A kernel function that is declared in its module's .pxd file has no decorators or annotations:
Cython reads its types, `cdef` and `noexcept nogil` from that declaration.
"""
