"""A finished tree as splits of bin numbers, so that it can be applied to binned rows."""

import numpy as np

from fastimpl.backends.records import LEVEL, SPLIT, Splits

from libc.stdint cimport int32_t, int64_t

from fastimpl.formulas.gain cimport Split
from fastimpl.model.nodes cimport TreeNode
from fastimpl.runtime.buffers cimport address


def splits_by_depth(tree, cuts):
    """Return a `Splits` for each depth of the tree, with nodes numbered as in the tree.

    Every threshold and category of the tree must be one of `cuts`.
    """
    cdef const TreeNode* nodes = <const TreeNode*>address(tree.nodes)
    cdef const int64_t* indptr = <const int64_t*>address(cuts.indptr)
    cdef const float* values = <const float*>address(cuts.values)
    records = np.empty(len(tree.nodes) // 2, SPLIT)
    cdef Split* splits = <Split*>address(records)
    cdef Py_ssize_t at, child, count = 0, most_levels = 0
    ends = [0]
    if nodes[0].left >= 0:
        splits[0], count = split_of(nodes, 0, indptr, values), 1
    while ends[len(ends) - 1] < count:
        ends.append(count)
        for at in range(ends[len(ends) - 2], count):
            most_levels = max(most_levels, splits[at].n_levels)
            for child in range(splits[at].left, splits[at].left + 2):
                if nodes[child].left >= 0:
                    splits[count] = split_of(nodes, child, indptr, values)
                    count += 1

    levels = np.zeros((count, most_levels), LEVEL)
    if most_levels:
        list_levels(tree, cuts, splits, levels)
        levels.sort(axis=1)
    return [Splits(records[a:b], levels[a:b]) for a, b in zip(ends, ends[1:])]


cdef Split split_of(const TreeNode* nodes, int32_t id, const int64_t* indptr,
                    const float* cuts) noexcept:
    cdef TreeNode node = nodes[id]
    cdef int64_t middle, low = indptr[node.feature], high = indptr[node.feature + 1]
    cdef int n_levels = node.categories_end - node.categories_begin
    while low < high and not n_levels:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if cuts[middle] < node.value else (low, middle)
    return Split(0, 0, 0, id, node.left, node.feature, low - indptr[node.feature],
                 node.default_left, n_levels)


cdef list_levels(tree, cuts, const Split* splits, int32_t[:, ::1] levels):
    """Fill each row with the bins that go right, padded with a number that sorts after them."""
    cdef const TreeNode* nodes = <const TreeNode*>address(tree.nodes)
    cdef const int32_t[::1] codes = tree.categories, bins = cuts.bins_by_code[1]
    cdef const int64_t[::1] starts = cuts.bins_by_code[0]
    cdef Py_ssize_t at, i, first
    levels[:, :] = len(cuts.values)
    for at in range(levels.shape[0]):
        first = nodes[splits[at].node].categories_begin
        for i in range(splits[at].n_levels):
            levels[at, i] = bins[starts[splits[at].feature] + codes[first + i]]
