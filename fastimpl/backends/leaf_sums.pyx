"""The loops of dropout, whose margins are integer sums of leaves. See engine/dropout.py."""

import numpy as np

from fastimpl.model.tree import Tree

from libc.math cimport rint
from libc.stdint cimport int64_t, uint32_t

from fastimpl.formulas.scalar cimport ls_saturate
from fastimpl.model.nodes cimport TreeNode
from fastimpl.runtime.buffers cimport address


def numbered(tree, int output):
    """Return a tree of the same shape that adds each row's leaf number to this output."""
    result = tree.nodes.copy()
    cdef TreeNode* nodes = <TreeNode*>address(result)
    cdef Py_ssize_t i
    for i in range(len(result)):
        if nodes[i].left < 0:
            nodes[i].value = i
    return Tree(result, tree.categories, output, tree.remainders)


def add_leaves(int64_t[::1] sums, tree, const float[:] leaves, double scale):
    """Add to each row's sum the value of its leaf, multiplied by `scale` and rounded."""
    cdef const TreeNode* nodes = <const TreeNode*>address(tree.nodes)
    cdef uint32_t last = len(tree.nodes) - 1
    cdef int64_t[::1] steps = np.zeros(last + 1, np.int64)
    cdef Py_ssize_t i
    if leaves.shape[0] != sums.shape[0]:
        raise ValueError("The leaves do not fit the sums.")
    with nogil:
        for i in range(last + 1):
            if nodes[i].left < 0:
                steps[i] = <int64_t>rint(nodes[i].value * scale)
        for i in range(sums.shape[0]):
            sums[i] += steps[min(<uint32_t>leaves[i], last)]


def margins_of(const int64_t[:, ::1] sums, units, const float[:, :] start):
    """Return float32 (rows, outputs) margins: `start` plus (outputs, rows) sums of these units."""
    result = np.empty((sums.shape[0], sums.shape[1]), np.float32)
    cdef float[:, ::1] margins = result
    cdef Py_ssize_t i, output
    cdef double unit
    for output in range(sums.shape[0]):
        unit = units[output]
        with nogil:
            for i in range(sums.shape[1]):
                margins[output, i] = ls_saturate(sums[output, i] * unit + start[i, output])
    return result.T
