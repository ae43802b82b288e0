"""Margins of a few rows, from numeric trees that are packed into eight bytes a node.

Each row is first spread into slots: one for every feature and side that missing values take, with
a missing value written so that it compares that way. A step is then one comparison and one jump,
and a leaf is a step that goes nowhere.
"""

import numpy as np

from libc.math cimport INFINITY, NAN
from libc.stdint cimport UINT16_MAX, int32_t, uint16_t

from fastimpl.backends.cpu.predicting.forest cimport Forest, Node, Rows, Trees, value_at
from fastimpl.runtime.threads cimport run_tasks
from fastimpl.runtime.buffers cimport address

cdef enum:
    GROUP = 32  # trees that advance together, so that their loads overlap
    MOST_ROWS = 16  # in a task
    SLOTS = 8192  # for all of a task's rows
    MOST_FEATURES = 1 << 20
    LEAF_SLOT = 0  # holds NaN, which never goes right


cdef struct Step:
    float value
    uint16_t slot, jump  # the left child is `jump` steps on, and the right one comes next


cdef struct Job:
    const Trees* trees
    const Step* steps
    const int32_t* keys  # by slot: twice the feature, plus 1 if missing values go right
    Py_ssize_t n_slots, rows_per_task
    Rows rows
    float* margins


cdef class SlimForest:
    """The packed trees of a `Forest`. `slim_forest` makes one."""

    cdef object steps, keys
    cdef Job job

    @property
    def n_slots(self):
        return self.job.n_slots

    def add_to(self, Forest forest, block, margins, int n_threads):
        """Add each tree to `margins`. `forest` is the one that was packed, or a part of it."""
        cdef Job job = self.job
        job.trees, job.rows = &forest.trees, forest.read(block)
        job.margins = <float*>address(margins)
        with nogil:
            run_tasks(add_rows, &job, (job.rows.count + job.rows_per_task - 1) // job.rows_per_task,
                      n_threads, 0.5 * job.rows.count * forest.total_depth)


def slim_forest(Forest forest):
    """Pack a forest. Return None if it does not fit, or if filling slots outweighs the walk."""
    if len(forest.sets) > 1 or forest.trees.n_features > MOST_FEATURES:
        return None
    cdef SlimForest slim = SlimForest()
    slim.steps, slim.keys = np.empty(len(forest.nodes), np.int64), np.zeros(SLOTS, np.int32)
    cdef Step* steps = <Step*>address(slim.steps)
    cdef int32_t* keys = <int32_t*>address(slim.keys)
    cdef uint16_t[::1] slot_of = np.zeros(2 * forest.trees.n_features, np.uint16)
    cdef Py_ssize_t place, key, n_slots = 1
    cdef Node node
    for place in range(len(forest.nodes)):
        node = forest.trees.nodes[place]
        if node.left == 0:
            steps[place] = Step(node.value, LEAF_SLOT, 0)
            continue
        key = 2 * node.feature + node.missing_right
        if slot_of[key] == LEAF_SLOT:
            if n_slots == SLOTS or n_slots > forest.total_depth:
                return None
            slot_of[key], keys[n_slots] = n_slots, key
            n_slots += 1
        if node.left - place > UINT16_MAX:
            return None
        steps[place] = Step(node.value, slot_of[key], node.left - place)
    slim.job.steps, slim.job.keys = steps, keys
    slim.job.n_slots, slim.job.rows_per_task = n_slots, min(<Py_ssize_t>MOST_ROWS, SLOTS // n_slots)
    return slim


cdef void add_rows(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef float slots[SLOTS]
    cdef Py_ssize_t first = task * job.rows_per_task, row, tree = 0
    cdef Py_ssize_t n_rows = min(job.rows_per_task, job.rows.count - first)
    for row in range(n_rows):
        spread(job, first + row, slots + row * job.n_slots)
    while tree < job.trees.count:
        for row in range(n_rows):
            add_group(job, tree, min(<Py_ssize_t>GROUP, job.trees.count - tree),
                      slots + row * job.n_slots,
                      job.margins + (first + row) * job.trees.n_outputs)
        tree += GROUP


cdef inline void spread(const Job* job, Py_ssize_t row, float* slots) noexcept nogil:
    cdef Py_ssize_t slot
    cdef float x
    slots[LEAF_SLOT] = NAN
    for slot in range(1, job.n_slots):
        x = value_at(&job.rows, row, job.keys[slot] >> 1)
        slots[slot] = INFINITY if (x != x) & job.keys[slot] & 1 else x


cdef inline void add_group(const Job* job, Py_ssize_t first, Py_ssize_t count, const float* slots,
                           float* margins) noexcept nogil:
    cdef const Step* at[GROUP]
    cdef const Step* step
    cdef Py_ssize_t tree
    cdef int32_t depth = 0, moving = 1
    cdef float total
    for tree in range(count):
        at[tree] = job.steps + job.trees.roots[first + tree]
        depth = max(depth, job.trees.depths[first + tree])
    while depth and moving:
        depth, moving = depth - 1, 0
        for tree in range(count):
            step = at[tree]
            moving |= step.jump
            at[tree] = step + (<Py_ssize_t>step.jump + (slots[step.slot] >= step.value))
    if job.trees.n_outputs > 1:
        for tree in range(count):
            margins[job.trees.outputs[first + tree]] += at[tree].value
        return
    total = margins[0]  # in a register, each addition waits less for the one before
    for tree in range(count):
        total += at[tree].value
    margins[0] = total
