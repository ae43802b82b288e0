"""A grower's branches, as the `Tree` that they make."""

import numpy as np

from fastimpl.model.tree import TREE_NODE, Tree

from libc.stdint cimport int32_t, int64_t

from fastimpl.formulas.gain cimport Rules, Split
from fastimpl.formulas.growth cimport (
    Branch, Limits, Queue, Waiting, ls_accept, ls_is_accepted, ls_leaf_value, ls_node_weight
)
from fastimpl.formulas.scalar cimport ls_saturate
from fastimpl.model.nodes cimport TreeNode
from fastimpl.runtime.buffers cimport address

cdef float LOWEST_THRESHOLD = np.finfo(np.float32).min
cdef object NO_CATEGORIES = np.empty(0, np.int32)


def accept_all(records, Py_ssize_t count, setup):
    """Give their places to the first `count` BRANCH records, of a tree that has stopped growing."""
    cdef Branch* branches = <Branch*>address(records)
    heap = np.empty(count * sizeof(Waiting), np.uint8)
    cdef Py_ssize_t id
    for id in range(count):
        branches[id].place = -1
    ls_accept((<Limits*>address(setup.limits))[0], branches, <Waiting*>address(heap), Queue(0, 0))


def finished_tree(records, Py_ssize_t count, levels, setup, cuts):
    """Return the tree of those among the first `count` BRANCH records that have a place.

    `levels[id]` starts with the bins that a categorical split sends right.
    """
    cdef const Branch* branches = <const Branch*>address(records)
    cdef Rules rules = (<Rules*>address(setup.rules))[0]
    cdef Limits limits = (<Limits*>address(setup.limits))[0]
    cdef int32_t id, n_nodes = 0, n_categories = 0
    for id in range(count):
        n_nodes += branches[id].place >= 0
    nodes = np.empty(n_nodes, TREE_NODE)
    cdef TreeNode* out = <TreeNode*>address(nodes)
    cdef const int64_t* indptr = <const int64_t*>address(cuts.indptr)
    cdef const float* values = <const float*>address(cuts.values)
    cdef const Branch* branch
    cdef TreeNode* node
    cdef Split split
    codes = {}
    for id in range(count):
        branch = branches + id
        if branch.place < 0:
            continue
        node, split = out + branch.place, branch.split
        node[0] = TreeNode(-1, -1, 0, ls_leaf_value(rules, limits, branch.node), 0, 0, 0,
                           ls_saturate(ls_node_weight(rules, branch.node)), 0,
                           ls_saturate(branch.node.hess * rules.hess_unit))
        if not ls_is_accepted(branches, id):
            continue
        node.left = branches[split.left].place
        node.right, node.feature = node.left + 1, split.feature
        node.default_left, node.gain = split.default_left, ls_saturate(branch.gain)
        if split.n_levels:
            node.value = 0
            codes[branch.place] = cuts.values[indptr[split.feature]:][levels[id][:split.n_levels]]
            codes[branch.place].sort()
        else:
            node.value = (values[indptr[split.feature] + split.bin] if split.bin
                          else LOWEST_THRESHOLD)

    places = sorted(codes)
    for place in places:
        node = out + <int32_t>place
        node.categories_begin = n_categories
        n_categories += len(codes[place])
        node.categories_end = n_categories
    categories = (np.concatenate([codes[place] for place in places]).astype(np.int32)
                  if places else NO_CATEGORIES)
    return Tree(nodes, categories, setup.output)
