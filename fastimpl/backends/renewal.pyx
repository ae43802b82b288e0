"""Finished trees, refreshed on new gradients or pruned: see docs/arithmetic.md."""

import numpy as np

from libc.stdint cimport int8_t, int32_t, int64_t
from libc.string cimport memcpy

from fastimpl.formulas.gain cimport Rules, Split, ls_score
from fastimpl.formulas.growth cimport (
    Branch, Limits, ls_child_branch, ls_leaf_value, ls_node_weight, ls_root
)
from fastimpl.formulas.scalar cimport ls_fixed_gradient, ls_fixed_hessian, ls_saturate
from fastimpl.model.nodes cimport TreeNode
from fastimpl.runtime.buffers cimport address


cdef copied(nodes):
    """Copy records as bytes. NumPy would copy them field by field, in many times as long."""
    result = np.empty(len(nodes), nodes.dtype)
    memcpy(address(result), address(nodes), len(nodes) * sizeof(TreeNode))
    return result


cdef int32_t[::1] top_down(const TreeNode* nodes, Py_ssize_t count):
    """List the nodes that the root reaches, each before its children. A file may have any order."""
    cdef int32_t[::1] order = np.zeros(count, np.int32)
    cdef Py_ssize_t at = 0, end = 1
    while at < end:
        if nodes[order[at]].left >= 0:
            order[end], order[end + 1] = nodes[order[at]].left, nodes[order[at]].right
            end += 2
        at += 1
    return order[:end]


cdef inline double score_of(Rules rules, const Branch* branch) noexcept:
    return ls_score(rules, branch.node.grad, branch.node.hess, ls_node_weight(rules, branch.node))


def refreshed(tree, const int32_t[:] leaves, const double[:] grad, const double[:] hess, setup,
              bint with_leaves):
    """Return the tree with the statistics of these rows, whose gradients are already weighted."""
    cdef Rules rules = (<Rules*>address(setup.rules))[0]
    cdef Limits limits = (<Limits*>address(setup.limits))[0]
    cdef const int8_t* monotone = <const int8_t*>address(setup.monotone)
    result = copied(tree.nodes)
    cdef TreeNode* nodes = <TreeNode*>address(result)
    cdef int64_t[:, ::1] sums = np.zeros((len(result), 2), np.int64)
    cdef double grad_scale = 1 / rules.grad_unit, hess_scale = 1 / rules.hess_unit
    cdef Py_ssize_t i
    with nogil:
        for i in range(leaves.shape[0]):
            sums[leaves[i], 0] += ls_fixed_gradient(grad[i], grad_scale)
            sums[leaves[i], 1] += ls_fixed_hessian(hess[i], hess_scale)
    cdef int32_t[::1] order = top_down(nodes, len(result))
    cdef TreeNode* node
    for i in reversed(range(order.shape[0])):
        node = nodes + order[i]
        if node.left >= 0:
            sums[order[i], 0] = sums[node.left, 0] + sums[node.right, 0]
            sums[order[i], 1] = sums[node.left, 1] + sums[node.right, 1]

    memory = np.empty(len(result) * sizeof(Branch), np.uint8)
    cdef Branch* branches = <Branch*>address(memory)
    cdef Branch* own
    branches[0] = ls_root(limits, sums[0, 0], sums[0, 1], 0, 0)
    for i in range(order.shape[0]):
        node, own = nodes + order[i], branches + order[i]
        node.weight = ls_saturate(ls_node_weight(rules, own.node))
        node.cover = ls_saturate(own.node.hess * rules.hess_unit)
        if node.left < 0:
            node.value = ls_leaf_value(rules, limits, own.node) if with_leaves else node.value
            continue
        own.split = Split(sums[node.left, 0], sums[node.left, 1], 0, 0, 0, 0, 0, 0, 0)
        branches[node.left] = ls_child_branch(rules, limits, own[0], monotone[node.feature], 0)
        branches[node.right] = ls_child_branch(rules, limits, own[0], monotone[node.feature], 1)
        node.gain = ls_saturate(score_of(rules, branches + node.left)
                                + score_of(rules, branches + node.right) - score_of(rules, own))
    return tree._replace(nodes=result, weight=1.0 if with_leaves else tree.weight,
                         shows_values=False)


def pruned(tree, int32_t[:] leaves, setup):
    """Return the tree without its splits that are too deep, or that end it and gain too little.

    The rows' `leaves` are changed to those of the result.
    """
    cdef Limits limits = (<Limits*>address(setup.limits))[0]
    result = copied(tree.nodes)
    cdef TreeNode* nodes = <TreeNode*>address(result)
    cdef int32_t[::1] order = top_down(nodes, len(result)), depths = np.zeros(len(result), np.int32)
    cdef TreeNode* node
    cdef Py_ssize_t i
    cdef bint is_changed = False
    cdef double shrinkage = limits.shrinkage * tree.weight
    for i in range(order.shape[0]):
        node = nodes + order[i]
        if node.left >= 0:
            depths[node.left] = depths[node.right] = depths[order[i]] + 1
    for i in reversed(range(order.shape[0])):
        node = nodes + order[i]
        if (node.left >= 0 and nodes[node.left].left < 0 and nodes[node.right].left < 0
                and (node.gain < limits.gamma or depths[order[i]] >= limits.max_depth)):
            node[0] = TreeNode(-1, -1, 0, ls_saturate(node.weight * shrinkage), 0, 0, 0,
                               node.weight, 0, node.cover)
            is_changed = True
    if not is_changed:
        return tree

    # The nodes that remain keep their order, and each other one takes its ancestor's number.
    cdef int32_t[::1] new_ids = np.full(len(result), -1, np.int32)
    cdef int32_t id, count = 0, n_codes = 0
    cdef int32_t[::1] kept = top_down(nodes, len(result))
    for id in kept:
        new_ids[id] = 0
    for i in range(new_ids.shape[0]):
        if new_ids[i] == 0:
            new_ids[i], count = count, count + 1
    cdef const int32_t[::1] codes = tree.categories
    categories = np.empty(sum_of_sets(nodes, len(result)), np.int32)
    cdef int32_t* new_codes = <int32_t*>address(categories)
    cdef TreeNode own
    cdef int32_t size
    for i in range(new_ids.shape[0]):
        if new_ids[i] < 0:
            continue
        own, size = nodes[i], nodes[i].categories_end - nodes[i].categories_begin
        if own.left >= 0:
            own.left, own.right = new_ids[own.left], new_ids[own.right]
        if size:
            memcpy(new_codes + n_codes, &codes[own.categories_begin], size * sizeof(int32_t))
        n_codes += size
        own.categories_end = n_codes if size else 0
        own.categories_begin = own.categories_end - size
        nodes[new_ids[i]] = own
    cdef const TreeNode* old = <const TreeNode*>address(tree.nodes)
    for id in order:
        if old[id].left >= 0 and new_ids[old[id].left] < 0:
            new_ids[old[id].left] = new_ids[old[id].right] = new_ids[id]
    for i in range(leaves.shape[0]):
        leaves[i] = new_ids[leaves[i]]
    return tree._replace(nodes=copied(result[:count]), categories=categories[:n_codes])


cdef Py_ssize_t sum_of_sets(const TreeNode* nodes, Py_ssize_t count) noexcept:
    cdef Py_ssize_t i, total = 0
    for i in range(count):
        total += nodes[i].categories_end - nodes[i].categories_begin
    return total


def add_values(tree, const int32_t[:] leaves, float[:] margins):
    """Add the value of each row's leaf to its margin."""
    cdef const TreeNode* nodes = <const TreeNode*>address(tree.nodes)
    cdef Py_ssize_t i
    with nogil:
        for i in range(leaves.shape[0]):
            margins[i] += nodes[leaves[i]].value
