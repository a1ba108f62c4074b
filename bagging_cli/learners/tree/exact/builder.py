"""Grow each subtree depth-first from its sorted lists."""

import cython
from cython import address, pointer, void
from cython.cimports.bagging_cli.learners.tree.assembly import add_leaf, add_split
from cython.cimports.bagging_cli.learners.tree.exact.partition import (
    drop_constant_spans,
    partition_node,
)
from cython.cimports.bagging_cli.learners.tree.exact.splitter import find_best_split
from cython.cimports.bagging_cli.learners.tree.node_queue import (
    finish_task,
    select_next_node,
    start_task,
)
from cython.cimports.bagging_cli.learners.tree.rules import encode_split
from cython.cimports.bagging_cli.learners.tree.structs import NodeQueue, Workspace


def run_exact_tasks(workspace):
    """Grow the subtrees of `growth.exact_queue`."""
    queue = address(workspace.growth.exact_queue)
    while start_task(workspace, queue):
        drop_constant_spans(workspace, workspace.stack)
        grow_subtree(workspace, queue)
        finish_task(queue)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def grow_subtree(workspace: pointer[Workspace], queue: pointer[NodeQueue]) -> void:
    """Split the bottom node of the stack until each descendant is a leaf or is in `queue`."""
    node = workspace.stack
    while node >= workspace.stack:
        if not node.is_leaf:
            candidate = find_best_split(workspace, node)
            node.is_leaf = not candidate.length
        if node.is_leaf:
            add_leaf(workspace, node)
            node -= 1
        else:
            split = encode_split(workspace, node, address(candidate))
            partition_node(workspace, node, address(candidate), node + 1)
            add_split(workspace, node, split)
            node = select_next_node(queue, node)
