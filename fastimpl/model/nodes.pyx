"""The nodes of many trees in one array: joined, or made from a file's columns and checked."""

import numpy as np

from fastimpl.model.tree import TREE_NODE

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from fastimpl.runtime.buffers cimport address

MAX_DEPTH = 4096


def starts_of(sizes):
    """Return the int64 offsets of consecutive pieces of these sizes, followed by their total."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def join_nodes(trees):
    """Return all the trees' nodes in one array, and each tree's offset, as int64 (trees + 1,)."""
    arrays = [tree.nodes for tree in trees]
    starts = starts_of([len(array) for array in arrays])
    nodes = np.empty(starts[len(arrays)], TREE_NODE)
    cdef TreeNode* end = <TreeNode*>address(nodes)
    for array in arrays:
        memcpy(end, address(array), len(array) * sizeof(TreeNode))
        end += len(array)
    return nodes, starts


def linked_nodes(const int32_t[:] left, const int32_t[:] right, const int32_t[:] feature,
                 const int64_t[::1] starts, int64_t n_features):
    """Return nodes with only their children and features set, after checking the trees' structure.

    A ValueError is raised unless native code can walk the trees safely. Siblings must be adjacent
    and come after their one parent, which rules out cycles. Leaves without a parent are allowed,
    because XGBoost keeps those that it prunes.
    """
    nodes = np.empty(left.shape[0], TREE_NODE)
    cdef TreeNode* out = <TreeNode*>address(nodes)
    cdef int32_t[::1] depths = np.zeros(left.shape[0], np.int32)
    cdef int32_t max_depth = MAX_DEPTH
    cdef Py_ssize_t tree, at, child
    for tree in range(starts.shape[0] - 1):
        for at in range(starts[tree], starts[tree + 1]):
            out[at] = TreeNode(-1, -1, 0, 0, 0, 0, 0, 0, 0, 0)
            if left[at] == -1:
                continue
            child = starts[tree] + left[at]
            if not (at < child < starts[tree + 1] - 1 and right[at] == <int64_t>left[at] + 1):
                raise ValueError("a node's children are out of place")
            if depths[child] or depths[child + 1]:
                raise ValueError("a node has two parents")
            if depths[at] == 0 and at > starts[tree]:
                raise ValueError("a split has no parent")
            if depths[at] >= max_depth:
                raise ValueError(
                    f"a tree is more than {max_depth} levels deep; set max_depth to that or less")
            if not 0 <= feature[at] < n_features:
                raise ValueError("a split names an unknown feature")
            depths[child] = depths[child + 1] = depths[at] + 1
            out[at].left, out[at].right, out[at].feature = left[at], right[at], feature[at]
    return nodes


def check_depth(tree):
    """Refuse a tree that is too deep for a file."""
    nodes = tree.nodes
    linked_nodes(nodes["left"], nodes["right"], nodes["feature"], starts_of([len(nodes)]), 1 << 31)
