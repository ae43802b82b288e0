"""The grower that runs on the host. It chooses the splits to expand, and a `NodePart` does the work
on the rows. formulas/growth.h has the rules, which the grower on a GPU shares.
"""

import numpy as np

from fastimpl.backends.branches import finished_tree
from fastimpl.backends.records import LEVEL, NODE, SPLIT, Splits

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from libc.math cimport INFINITY
from libc.stdint cimport int8_t, int32_t
from libc.string cimport memcpy

from fastimpl.formulas.gain cimport Node, Rules, Split
from fastimpl.formulas.growth cimport (
    LS_UNLIMITED, Branch, Limits, Queue, Waiting, ls_accept, ls_branch_value, ls_child_branch,
    ls_is_grown, ls_judge, ls_pop, ls_push, ls_root, ls_splits_left
)
from fastimpl.runtime.buffers cimport Arena, address

# Leaf-wise growth expands a split early if its gain is at least this share of the lowest one that
# has had its turn.
cdef double PROMISING = 0.5


@cython.final
cdef class Grower:
    """Grows one tree."""

    cdef object part, setup, columns, observer
    cdef Rules rules
    cdef Limits limits
    cdef const int8_t* monotone
    cdef Py_ssize_t max_levels, n_branches, capacity
    cdef bint varies_by_node
    cdef bytearray branch_memory, heap_memory
    cdef Branch* branches
    cdef Waiting* heap  # followed by room for a copy
    cdef Queue queue
    cdef double lowest_priority
    cdef dict paths, levels  # by id: the features above a branch, and the bins that it sends right
    cdef Arena node_arena, split_arena, level_arena

    def __init__(self, part, setup, columns, observer):
        """Take a `NodePart` and the arguments of its `grow_tree`."""
        self.part, self.setup, self.columns, self.observer = part, setup, columns, observer
        self.rules = (<Rules*>address(setup.rules))[0]
        self.limits = (<Limits*>address(setup.limits))[0]
        self.monotone = <const int8_t*>address(setup.monotone)
        self.max_levels, self.varies_by_node = setup.max_levels, columns.varies_by_node
        self.branch_memory, self.heap_memory = bytearray(), bytearray()
        self.paths, self.levels = {0: frozenset()}, {}
        self.node_arena, self.split_arena = Arena(NODE), Arena(SPLIT)
        self.level_arena = Arena(LEVEL, self.max_levels)

    def grow(self):
        """Grow the tree, add it to the part's margins and return it."""
        grad, hess, squares = self.part.start_tree(self.setup)
        self.make_room(1)
        self.branches[0] = ls_root(self.limits, grad, hess, squares, self.columns.root_key)
        self.n_branches, self.lowest_priority = 1, INFINITY
        if self.limits.max_leaves > 1:
            self.search([0])
        while True:
            self.queue = ls_accept(self.limits, self.branches, self.heap, self.queue)
            if ls_is_grown(self.limits, self.queue):
                break
            self.expand(self.next_batch())
        values = np.empty(self.n_branches, np.float32)
        cdef float* out = <float*>address(values)
        cdef int id
        for id in range(self.n_branches):
            out[id] = ls_branch_value(self.rules, self.limits, self.branches, id)
        self.part.add_leaves(values)
        return finished_tree(np.frombuffer(self.branch_memory, np.uint8), self.n_branches,
                             self.levels, self.setup, self.part.cuts)

    cdef make_room(self, Py_ssize_t n_more):
        if self.n_branches + n_more <= self.capacity:
            return
        self.capacity = 2 * (self.n_branches + n_more) + 126
        PyByteArray_Resize(self.branch_memory, self.capacity * sizeof(Branch))
        PyByteArray_Resize(self.heap_memory, 2 * self.capacity * sizeof(Waiting))
        self.branches = <Branch*>PyByteArray_AS_STRING(self.branch_memory)
        self.heap = <Waiting*>PyByteArray_AS_STRING(self.heap_memory)

    cdef list next_batch(self):
        """Return the ids of the next split, and of those that are sure or likely to follow it."""
        cdef int i, left, size = self.queue.n_waiting, place = self.queue.n_places
        if self.limits.max_leaves == LS_UNLIMITED:
            return [self.heap[i].id for i in range(size)
                    if not self.branches[self.heap[i].id].split.left]
        cdef int most = ls_splits_left(self.limits, self.queue)
        if self.limits.leafwise:
            most -= most // 2  # The other turns are left for children that do not exist yet.
        self.lowest_priority = min(self.lowest_priority, self.heap[0].priority)
        # Act out the coming turns on a copy of the heap, as if no new child could split.
        cdef Waiting* heap = self.heap + self.capacity
        memcpy(heap, self.heap, size * sizeof(Waiting))
        cdef double priority
        batch = []
        while most and size and heap[0].priority >= PROMISING * self.lowest_priority:
            left = self.branches[heap[0].id].split.left
            if not left:
                batch.append(heap[0].id)
            ls_pop(heap, size)
            size, most = size - 1, most - 1
            for i in range(left, left + 2 * (left > 0)):
                if self.branches[i].can_split:
                    priority = self.branches[i].gain if self.limits.leafwise else 0.0
                    ls_push(heap, size, Waiting(priority, place, i))
                    size, place = size + 1, place + 1
        return batch

    cdef expand(self, list batch):
        self.make_room(2 * len(batch))
        splits = Splits(self.split_arena.take(len(batch)), self.level_arena.take(len(batch)))
        cdef Split* records = <Split*>self.split_arena.start
        cdef int32_t* levels = <int32_t*>self.level_arena.start
        cdef bint is_last = ls_splits_left(self.limits, self.queue) == 1
        cdef Py_ssize_t i
        cdef Branch* parent
        children = []
        for i in range(len(batch)):
            parent = self.branches + <int>batch[i]
            self.add_children(parent)
            records[i] = parent.split
            if parent.split.n_levels:
                memcpy(levels + i * self.max_levels, address(self.levels[batch[i]]),
                       parent.split.n_levels * sizeof(int32_t))
            if parent.node.may_have_grandchildren and not is_last:
                children.append(parent.split.left)
                children.append(parent.split.left + 1)
        if self.observer is not None:
            self.observer.nodes_split(splits)
        self.part.partition(splits)
        if children:
            self.search(children)

    cdef add_children(self, Branch* parent):
        cdef int side, left = self.n_branches, feature = parent.split.feature
        parent.split.left = left
        for side in range(2):
            self.branches[left + side] = ls_child_branch(
                self.rules, self.limits, parent[0], self.monotone[feature], side)
        self.n_branches += 2
        if self.varies_by_node:
            self.paths[left] = self.paths[left + 1] = self.paths[parent.node.id] | {feature}

    cdef search(self, list batch):
        nodes = self.node_arena.take(len(batch))
        cdef Node* records = <Node*>self.node_arena.start
        cdef Py_ssize_t i
        cdef int id
        for i in range(len(batch)):
            records[i] = self.branches[<int>batch[i]].node
        allowed = None
        if self.varies_by_node:
            allowed = self.columns.allowed(
                [(self.branches[id].depth, self.branches[id].key, self.paths[id]) for id in batch])
        found, levels = self.part.find_splits(nodes, allowed)
        if self.observer is not None:
            histograms = self.part.histograms(np.array(batch, np.int32))
            self.observer.nodes_searched(nodes, Splits(found, levels), histograms)
        cdef const Split* splits = <const Split*>address(found)
        for i in range(len(batch)):
            id = batch[i]
            ls_judge(self.rules, self.limits, self.branches + id, splits[i])
            if self.branches[id].can_split and splits[i].n_levels:
                self.levels[id] = levels[i]
