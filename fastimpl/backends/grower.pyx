"""The one grower. It decides which nodes split; a `Part` does the work on the rows.

Splits are accepted one at a time, in the order of docs/arithmetic.md. They are expanded (rows
moved, children searched) in batches, ahead of that order. Leaf-wise growth may expand a split that
is never accepted, which costs time but leaves no trace in the tree.
"""

import numpy as np

from fastimpl.backends.records import LEVEL, NODE, SPLIT, Splits
from fastimpl.model.tree import TREE_NODE, Tree

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, int8_t, int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from fastimpl.runtime.buffers cimport Arena, address
from fastimpl.formulas.gain cimport (
    Node, Rules, Split, ls_child, ls_score, ls_weight, ls_worth_splitting
)
from fastimpl.formulas.scalar cimport ls_random, ls_saturate
from fastimpl.model.nodes cimport TreeNode
from fastimpl.backends.queue cimport Waiting, pop, push

cdef float LOWEST_THRESHOLD = np.finfo(np.float32).min
# Leaf-wise growth expands a split early if its gain is at least this share of the best one.
cdef double PROMISING = 0.4
cdef object NO_CATEGORIES = np.empty(0, np.int32)


@cython.final
@cython.no_gc
cdef class Branch:
    """A node of the growing tree."""

    cdef Node node
    cdef Split split
    cdef double weight, gain
    cdef int depth
    cdef int32_t place  # in the finished tree; -1 until the parent's split is accepted
    cdef bint can_split, expanded, accepted
    cdef uint64_t key  # for drawing its columns
    cdef object path, levels


@cython.final
cdef class Grower:
    """Grows one tree."""

    cdef object part, setup, cuts, columns, observer
    cdef Rules rules
    cdef const int8_t* monotone
    cdef double gamma, shrinkage, max_delta_step
    cdef int max_depth, splits_left
    cdef Py_ssize_t max_levels, n_waiting
    cdef bint leafwise, limited, varies_by_node
    cdef list branches
    cdef bytearray queue_memory
    cdef Waiting* queue
    cdef Arena node_arena, split_arena, level_arena

    def __init__(self, part, setup, params, columns, observer):
        """Take a `NodePart` and the arguments of its `grow_tree`."""
        self.part, self.setup, self.cuts, self.columns = part, setup, part.cuts, columns
        self.observer = observer
        self.rules = (<Rules*>address(setup.rules))[0]
        self.monotone = <const int8_t*>address(setup.monotone)
        self.gamma, self.max_delta_step = params.gamma, params.max_delta_step or INFINITY
        self.shrinkage = params.learning_rate / params.num_parallel_tree
        self.max_depth = min(params.max_depth or INT32_MAX, INT32_MAX)
        self.limited = params.max_leaves > 0
        self.splits_left = min(params.max_leaves or INT32_MAX, INT32_MAX) - 1
        self.leafwise = params.grow_policy == "lossguide"
        self.max_levels, self.varies_by_node = setup.max_levels, columns.varies_by_node
        self.branches, self.queue_memory = [], bytearray()
        self.node_arena, self.split_arena = Arena(NODE), Arena(SPLIT)
        self.level_arena = Arena(LEVEL, self.max_levels)

    def grow(self):
        """Grow the tree, add it to the part's margins and return it."""
        grad, hess = self.part.start_tree(self.setup)
        cdef Branch branch = self.add_branch(
            None, Node(grad, hess, -self.max_delta_step, self.max_delta_step, 0, 0, 0, 0))
        cdef int32_t n_places = 1
        branch.key, branch.path = self.columns.root_key, frozenset()
        if self.splits_left:
            self.search([branch])
        self.admit(branch, 0)
        while self.n_waiting and self.splits_left:
            branch = self.branches[self.queue[0].id]
            if not branch.expanded:
                self.expand(self.next_batch())
            pop(self.queue, self.n_waiting)
            self.n_waiting -= 1
            branch.accepted = True
            self.splits_left -= 1
            self.admit(self.branches[branch.split.left], n_places)
            self.admit(self.branches[branch.split.left + 1], n_places + 1)
            n_places += 2
        self.part.add_leaves(self.leaf_values())
        return self.finished_tree(n_places)

    cdef Branch add_branch(self, Branch parent, Node node):
        """Number a node that has its sums and bounds, and keep it."""
        cdef Branch branch = Branch.__new__(Branch)
        branch.depth = 0 if parent is None else parent.depth + 1
        node.id, node.parent = len(self.branches), -1 if parent is None else parent.node.id
        node.may_have_grandchildren = branch.depth + 1 < self.max_depth
        branch.node = node
        branch.weight = ls_weight(self.rules, node.grad, node.hess, node.lower, node.upper)
        branch.place = -1
        self.branches.append(branch)
        return branch

    cdef admit(self, Branch branch, int32_t place):
        branch.place = place
        if not branch.can_split:
            return
        if len(self.queue_memory) <= self.n_waiting * sizeof(Waiting):
            PyByteArray_Resize(self.queue_memory, (2 * self.n_waiting + 64) * sizeof(Waiting))
            self.queue = <Waiting*>PyByteArray_AS_STRING(self.queue_memory)
        push(self.queue, self.n_waiting,
             Waiting(branch.gain if self.leafwise else 0, place, branch.node.id))
        self.n_waiting += 1

    cdef list next_batch(self):
        """The next split, and those that are sure or likely to follow it."""
        cdef Branch branch
        cdef Py_ssize_t i, first = 0, most = self.splits_left
        cdef double least = PROMISING * self.queue[0].priority
        if self.limited:
            most = (most + 2) // 3 if self.leafwise else most
            first = self.n_waiting
            while first > max(self.n_waiting - most, 0) and self.queue[0].priority >= least:
                pop(self.queue, first)
                first -= 1
        batch = []
        for i in range(first, self.n_waiting):
            branch = self.branches[self.queue[i].id]
            if not branch.expanded:
                batch.append(branch)
            if self.limited:
                push(self.queue, i, self.queue[i])
        return batch

    cdef expand(self, list batch):
        splits = Splits(self.split_arena.take(len(batch)), self.level_arena.take(len(batch)))
        cdef Split* records = <Split*>self.split_arena.start
        cdef int32_t* levels = <int32_t*>self.level_arena.start
        cdef Py_ssize_t i
        cdef Branch branch
        children = []
        for i in range(len(batch)):
            branch = batch[i]
            branch.expanded = True
            branch.split.node, branch.split.left = branch.node.id, len(self.branches)
            records[i] = branch.split
            if branch.split.n_levels:
                memcpy(levels + i * self.max_levels, address(branch.levels),
                       branch.split.n_levels * sizeof(int32_t))
            self.add_children(branch)
            if branch.node.may_have_grandchildren and self.splits_left > 1:
                children.append(self.branches[branch.split.left])
                children.append(self.branches[branch.split.left + 1])
        if self.observer is not None:
            self.observer.nodes_split(splits)
        self.part.partition(splits)
        if children:
            self.search(children)

    cdef add_children(self, Branch parent):
        cdef Split split = parent.split
        cdef int monotone = self.monotone[split.feature]
        cdef Branch left = self.add_branch(
            parent, ls_child(self.rules, parent.node, split, monotone, 0))
        cdef Branch right = self.add_branch(
            parent, ls_child(self.rules, parent.node, split, monotone, 1))
        left.key, right.key = ls_random(parent.key, 0), ls_random(parent.key, 1)
        if self.varies_by_node:
            left.path = right.path = parent.path | {split.feature}

    cdef search(self, list batch):
        nodes = self.node_arena.take(len(batch))
        cdef Node* records = <Node*>self.node_arena.start
        cdef Py_ssize_t i
        cdef Branch branch
        for i in range(len(batch)):
            records[i] = (<Branch>batch[i]).node
        allowed = None
        if self.varies_by_node:
            allowed = self.columns.allowed(
                [(branch.depth, branch.key, branch.path) for branch in batch])
        found, levels = self.part.find_splits(nodes, allowed)
        if self.observer is not None:
            self.observer.nodes_searched(nodes, Splits(found, levels))
        cdef const Split* splits = <const Split*>address(found)
        for i in range(len(batch)):
            branch = batch[i]
            branch.split = splits[i]
            branch.gain = splits[i].score - ls_score(
                self.rules, branch.node.grad, branch.node.hess, branch.weight)
            branch.can_split = ls_worth_splitting(splits[i], branch.gain, self.gamma)
            if branch.can_split and splits[i].n_levels:
                branch.levels = levels[i, :splits[i].n_levels]

    cdef leaf_values(self):
        """By node id. Nodes below a split that was not accepted share that leaf's value."""
        values = np.empty(len(self.branches), np.float32)
        cdef float* out = <float*>address(values)
        cdef Branch branch
        for branch in self.branches:
            out[branch.node.id] = (out[branch.node.parent] if branch.place < 0
                                   else ls_saturate(branch.weight * self.shrinkage))
        return values

    cdef finished_tree(self, int32_t n_nodes):
        nodes = np.empty(n_nodes, TREE_NODE)
        cdef TreeNode* out = <TreeNode*>address(nodes)
        cdef const int64_t* indptr = <const int64_t*>address(self.cuts.indptr)
        cdef const float* cuts = <const float*>address(self.cuts.values)
        cdef Branch branch
        cdef TreeNode* node
        cdef Split split
        cdef int32_t n_categories = 0
        codes = {}
        for branch in self.branches:
            if branch.place < 0:
                continue
            node, split = out + branch.place, branch.split
            node[0] = TreeNode(-1, -1, 0, ls_saturate(branch.weight * self.shrinkage), 0, 0, 0,
                               ls_saturate(branch.weight), 0,
                               ls_saturate(branch.node.hess * self.rules.hess_unit))
            if not branch.accepted:
                continue
            node.left = (<Branch>self.branches[split.left]).place
            node.right, node.feature = node.left + 1, split.feature
            node.default_left, node.gain = split.default_left, ls_saturate(branch.gain)
            if split.n_levels:
                node.value = 0
                codes[branch.place] = self.cuts.values[indptr[split.feature]:][branch.levels]
                codes[branch.place].sort()
            else:
                node.value = (cuts[indptr[split.feature] + split.bin] if split.bin
                              else LOWEST_THRESHOLD)

        places = sorted(codes)
        for place in places:
            node = out + <int32_t>place
            node.categories_begin = n_categories
            n_categories += len(codes[place])
            node.categories_end = n_categories
        categories = (np.concatenate([codes[place] for place in places]).astype(np.int32)
                      if places else NO_CATEGORIES)
        return Tree(nodes, categories, self.setup.output)
