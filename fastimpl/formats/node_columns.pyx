"""Copying nodes to and from a file's columns, in one pass over them."""

import numpy as np

from fastimpl.model.nodes import starts_of

from libc.stdint cimport INT32_MAX, int32_t, uint8_t

from fastimpl.model.nodes cimport TreeNode
from fastimpl.runtime.buffers cimport address


def columns_of(trees):
    """Return the arrays with an entry for each node, by XGBoost's names, and each tree's start.

    A root's parent is the largest int32. A pruned leaf's is 0, because XGBoost looks that up too.
    A third result has the range of each categorical split in its tree's categories.
    """
    starts = starts_of([len(tree.nodes) for tree in trees])
    cdef Py_ssize_t total = starts[len(trees)], i, at = 0, n_sets = 0
    cdef int32_t[::1] left = np.empty(total, np.int32), right = np.empty(total, np.int32)
    cdef int32_t[::1] feature = np.empty(total, np.int32), parents = np.zeros(total + 1, np.int32)
    cdef float[::1] value = np.empty(total, np.float32), weight = np.empty(total, np.float32)
    cdef float[::1] gain = np.empty(total, np.float32), cover = np.empty(total, np.float32)
    cdef uint8_t[::1] default_left = np.empty(total, np.uint8), is_set = np.empty(total, np.uint8)
    cdef int32_t[:, ::1] spans = np.empty((total, 2), np.int32)  # Most pages are never touched.
    cdef const TreeNode* nodes
    cdef TreeNode node
    cdef Py_ssize_t first, is_split, place
    cdef float[2] shown
    cdef bint shows_values
    for tree in trees:
        nodes, shows_values, first = <const TreeNode*>address(tree.nodes), tree.shows_values, at
        for i in range(len(tree.nodes)):
            node = nodes[i]
            left[at], right[at], feature[at] = node.left, node.right, node.feature
            value[at], gain[at], cover[at] = node.value, node.gain, node.cover
            default_left[at] = node.default_left
            # Leaves come at random, so nothing branches on them. The last parent is a spare.
            is_split = node.left >= 0
            shown[0], shown[1] = node.value if shows_values else node.weight, node.weight
            weight[at] = shown[is_split]
            place = total + is_split * (first + node.left - total)
            parents[place] = parents[place + is_split * (node.right - node.left)] = i
            is_set[at] = node.categories_end > node.categories_begin
            spans[n_sets, 0], spans[n_sets, 1] = node.categories_begin, node.categories_end
            n_sets += node.categories_end > node.categories_begin
            at += 1
        parents[first] = INT32_MAX
    columns = {
        "base_weights": weight.base,
        "default_left": default_left.base,
        "left_children": left.base,
        "loss_changes": gain.base,
        "parents": parents.base[:total],
        "right_children": right.base,
        "split_conditions": value.base,
        "split_indices": feature.base,
        "split_type": is_set.base,
        "sum_hessian": cover.base,
    }
    return columns, starts, spans.base[:n_sets]


def fill_nodes(array, const int32_t[::1] default_left, const float[::1] weight,
               const float[::1] gain, const float[::1] value, const float[::1] cover):
    """Set these fields of every node, from columns that are as long as `array`."""
    cdef TreeNode* nodes = <TreeNode*>address(array)
    cdef Py_ssize_t i
    for i in range(len(array)):
        nodes[i].default_left, nodes[i].value = default_left[i] != 0, value[i]
        nodes[i].weight, nodes[i].gain, nodes[i].cover = weight[i], gain[i], cover[i]
