"""The loops over nodes that planning a sweep needs. sweep_plan.py explains the terms."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

from fastimpl.backends.cpu.predicting.forest cimport Forest, Node, Trees

cdef enum:
    MOST_STEPS = 8191  # in a tree
    # A sweep has tables by code and by feature. Splits that would make them large are walked.
    SWEPT_CODES = 1 << 12
    SWEPT_FEATURES = 1 << 24
    SWEPT_SETS = 1 << 18


def choose_steps(Forest forest, Py_ssize_t fewest_walked, float smallest_share):
    """Choose the splits to sweep, and number their exits from left to right.

    Splits with under `smallest_share` of the cover are left out, if a tree has `fewest_walked`.
    Returns each step's node; its first, middle and end labels; where each tree's steps start; and
    the node of each exit.
    """
    cdef const Trees* trees = &forest.trees
    cdef Py_ssize_t size = len(forest.nodes) // 2, widest = np.diff(forest.roots).max(initial=0)
    cdef int32_t[::1] splits = np.empty(size, np.int32)
    cdef unsigned short[:, ::1] labels = np.empty((3, size), np.uint16)
    cdef int32_t[::1] starts = np.zeros(trees.count + 1, np.int32)
    cdef int32_t[::1] exits = np.empty(size + trees.count, np.int32)
    cdef int32_t[::1] widths = np.empty(widest, np.int32), firsts = np.empty(widest, np.int32)
    cdef float[::1] shares = np.empty(widest, np.float32)
    cdef Py_ssize_t tree, root, count, node, left, first, n_rare, step = 0, n_sets = 0
    cdef float least
    cdef bint takes_sets
    for tree in range(trees.count):
        root = trees.roots[tree]
        count = trees.roots[tree + 1] - root
        least, takes_sets = 0, n_sets < SWEPT_SETS
        if count // 2 >= min(fewest_walked, MOST_STEPS):
            find_shares(trees, root, count, &shares[0])
            n_rare = 0
            for node in range(count):
                n_rare += (shares[node] < smallest_share) & (trees.nodes[root + node].left != 0)
            least = smallest_share if n_rare >= fewest_walked else 0
        while count_exits(trees, root, count, &shares[0], least, takes_sets,
                          &widths[0]) > MOST_STEPS + 1:
            least = max(2 * least, smallest_share)
        firsts[0] = 0
        for node in range(count):
            first, left = firsts[node], trees.nodes[root + node].left - root
            if first < 0 or widths[node] == 1:
                if first >= 0:
                    exits[starts[tree] + tree + first] = root + node
                if left > 0:
                    firsts[left] = firsts[left + 1] = -1
                continue
            firsts[left], firsts[left + 1] = first, first + widths[left]
            splits[step], labels[0, step], labels[1, step] = root + node, first, firsts[left + 1]
            labels[2, step] = first + widths[node]
            step += 1
            n_sets += trees.nodes[root + node].set_start > 0
        starts[tree + 1] = step
    return (np.asarray(splits)[:step], np.asarray(labels)[:, :step], np.asarray(starts),
            np.asarray(exits)[: step + trees.count])


cdef void find_shares(const Trees* trees, Py_ssize_t root, Py_ssize_t count,
                      float* shares) noexcept:
    """Estimate the share of the rows that reach each node. Without covers, a split halves it."""
    cdef Py_ssize_t node, left
    cdef float fraction
    shares[0] = 1
    for node in range(count):
        left = trees.nodes[root + node].left
        if left:
            fraction = trees.covers[left] / (trees.covers[left] + trees.covers[left + 1])
            fraction = fraction if 0 <= fraction <= 1 else 0.5
            shares[left - root] = shares[node] * fraction
            shares[left + 1 - root] = shares[node] * (1 - fraction)


cdef int32_t count_exits(const Trees* trees, Py_ssize_t root, Py_ssize_t count, const float* shares,
                         float least, bint takes_sets, int32_t* widths) noexcept:
    """Count the exits below each node, were the sweep to reach it, and return the root's count."""
    cdef const Node* split
    cdef const int32_t* members
    cdef Py_ssize_t node
    for node in reversed(range(count)):
        split, widths[node] = trees.nodes + root + node, 1
        members = trees.sets + split.set_start
        if split.left == 0 or split.feature >= SWEPT_FEATURES or (least and shares[node] < least):
            continue
        if split.set_start == 0 or (takes_sets and members[1 + members[0]] < SWEPT_CODES):
            widths[node] = widths[split.left - root] + widths[split.left + 1 - root]
    return widths[0]


def pack_subtrees(Forest forest, const int32_t[::1] exits):
    """Pack each exit with the nodes below it, so that a walk touches few cache lines.

    Returns the nodes, and where each exit is. Both are None if a node does not fit in eight bytes.
    """
    cdef const Node* nodes = forest.trees.nodes
    cdef Py_ssize_t index, place = 0, end = 0, n_steps = exits.shape[0] - forest.trees.count
    cdef uint32_t[:, ::1] packed = np.empty((len(forest.nodes) - n_steps, 2), np.uint32)
    cdef int32_t[::1] starts = np.empty(exits.shape[0], np.int32)
    cdef const Node* node
    for index in range(exits.shape[0]):
        starts[index], packed[end, 1] = end, exits[index]
        end += 1
        while place < end:  # Until its turn, a node holds its number in the forest.
            node = nodes + packed[place, 1]
            memcpy(&packed[place, 0], &node.value, 4)
            packed[place, 1] = 0
            if node.left:
                if node.set_start or node.feature >= 1 << 16 or end - place >= 1 << 15:
                    return None, None
                packed[place, 1] = node.feature | node.missing_right << 16 | (end - place) << 17
                packed[end, 1], packed[end + 1, 1] = node.left, node.left + 1
                end += 2
            place += 1
    return np.asarray(packed), np.asarray(starts)


def distinct_tests(Forest forest, const int32_t[::1] splits):
    """Return a node for each distinct test that these splits make, and the test of each split.

    No two categorical splits count as the same.
    """
    cdef int bits = int(2 * splits.shape[0] + 1).bit_length()
    cdef int32_t[::1] slots = np.zeros(1 << bits, np.int32)  # 1 + a test, in a hash table
    cdef int32_t[::1] tests = np.empty(splits.shape[0], np.int32)
    cdef int32_t[::1] test_of = np.empty(splits.shape[0], np.int32)
    cdef const Node* nodes = forest.trees.nodes
    cdef Py_ssize_t index, slot, count = 0
    cdef uint64_t key
    for index in range(splits.shape[0]):
        key = key_of(nodes + splits[index])
        slot = (key ^ key >> 29) * 0x9E3779B97F4A7C15ULL >> 64 - bits
        while slots[slot] and key_of(nodes + tests[slots[slot] - 1]) != key:
            slot = (slot + 1) & (slots.shape[0] - 1)
        if slots[slot] == 0:
            tests[count] = splits[index]
            count += 1
            slots[slot] = count
        test_of[index] = slots[slot] - 1
    return np.asarray(tests)[:count], np.asarray(test_of)


cdef inline uint64_t key_of(const Node* node) noexcept:
    cdef uint32_t bits
    if node.set_start:
        return <uint64_t>1 << 63 | node.set_start
    memcpy(&bits, &node.value, 4)
    return <uint64_t>(2 * node.feature + node.missing_right) << 32 | bits


def mark_codes(Forest forest, const int32_t[::1] set_starts, const uint64_t[::1] bits,
               uint64_t[::1] tables, const int64_t[::1] offsets):
    """For each set, raise its bit in `tables` at its offset plus each of its codes."""
    cdef const int32_t* members
    cdef Py_ssize_t index, i
    for index in range(set_starts.shape[0]):
        members = forest.trees.sets + set_starts[index]
        for i in range(members[0]):
            tables[offsets[index] + members[2 + i]] |= bits[index]
