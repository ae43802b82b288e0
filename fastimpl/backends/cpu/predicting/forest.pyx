"""Trees checked and laid out for native code, and the plain walk through them."""

import numpy as np

from fastimpl.data.block import SparseBlock
from fastimpl.model.tree import TREE_NODE

from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX
from libc.string cimport memcpy

from fastimpl.runtime.threads cimport run_tasks
from fastimpl.runtime.buffers cimport address
from fastimpl.model.nodes cimport TreeNode

NODE = np.dtype(
    [("value", "f4")]
    + [(name, "i4") for name in ("feature", "left", "missing_right", "set_start", "original")]
)

cdef enum:
    WALKERS = 512  # walks that advance together, so that their loads overlap
    CODE_LIMIT = 1 << 24
    # A sweep has tables by code and by feature. Splits that would make them large are walked.
    SWEPT_CODES = 1 << 12
    SWEPT_FEATURES = 1 << 24
    SWEPT_TABLE_BYTES = 1 << 30


cdef class Forest:
    """Trees in flat arrays. Every index is checked here, so that the kernels need check none."""

    def __init__(self, trees, Py_ssize_t n_features, Py_ssize_t n_outputs):
        cdef Py_ssize_t count = len(trees), index, used = 0
        total = sum([len(tree.nodes) for tree in trees])
        if total > INT32_MAX:
            raise ValueError(f"The model has {total} nodes; at most {INT32_MAX} can be used.")
        self.nodes = np.empty(total, NODE)
        self.covers = np.empty(total, np.float32)
        self.roots = np.zeros(count + 1, np.int32)
        self.outputs = np.array([tree.output for tree in trees], np.int32)
        self.depths = np.empty(count, np.int32)
        cdef int32_t[::1] roots = self.roots, outputs = self.outputs, depths = self.depths
        cdef Node* nodes = <Node*>address(self.nodes)
        cdef float* covers = <float*>address(self.covers)
        cdef SetTable sets = SetTable()
        for index, tree in enumerate(trees):
            try:
                if not 0 <= outputs[index] < n_outputs:
                    raise ValueError(f"it adds to output {tree.output} of {n_outputs}")
                used = lay_out(tree, n_features, nodes, covers, used, sets, &depths[index])
            except ValueError as error:
                raise ValueError(f"Tree {index} is damaged: {error}. Load a sound model.") from None
            roots[index + 1] = used
            self.total_depth += depths[index]
        self.nodes, self.covers, self.sets = self.nodes[:used], self.covers[:used], sets.array
        self.trees = Trees(
            count, n_features, n_outputs, nodes, covers, &roots[0], &outputs[0], &depths[0],
            <const int32_t*>address(self.sets),
        )

    cdef Rows read(self, block) except *:
        """Return a view of a host block, which the caller must keep alive."""
        cdef const float[:, :] dense
        cdef const float[::1] values
        cdef const int64_t[::1] indptr
        cdef const int32_t[::1] indices
        n_rows, n_columns = block.shape
        if n_columns != self.trees.n_features:
            raise ValueError(
                f"data has {n_columns} columns; pass the {self.trees.n_features} of the model."
            )
        if isinstance(block, SparseBlock):
            values, indptr, indices = block.values, block.indptr, block.indices
            return Rows(n_rows, &values[0], 0, 0, &indptr[0], &indices[0])
        dense = block
        return Rows(n_rows, &dense[0, 0], dense.strides[0] // 4, dense.strides[1] // 4, NULL, NULL)

    def walk(self, block, margins, leaves, int n_threads):
        """Add each tree to `margins`, or if that is None fill `leaves`; both in C order."""
        cdef Walk job = Walk(&self.trees, self.read(block), NULL, NULL)
        if margins is None:
            job.leaves = <int32_t*>address(leaves)
        else:
            job.margins = <float*>address(margins)
        with nogil:
            run_tasks(walk_rows, &job, (job.rows.count + 63) // 64, n_threads,
                      <double>job.rows.count * self.total_depth)

    def top_splits(self, float smallest_share):
        """Choose up to 255 splits of each tree for `plan_sweep`, those of most cover first.

        A larger tree must be walked anyway, so it gives only those with `smallest_share` of its
        cover. Returns each step's node, its parent and child labels, where each tree's steps
        start, and the node that each label ends at.
        """
        cdef Py_ssize_t count = self.trees.count, size = len(self.nodes) // 2
        cdef int32_t[::1] splits = np.empty(size, np.int32)
        cdef unsigned char[:, ::1] labels = np.empty((2, size), np.uint8)
        cdef int32_t[::1] starts = np.zeros(count + 1, np.int32)
        cdef int32_t[::1] exits = np.empty(size + count, np.int32)
        cdef float claims[256]
        cdef float least
        cdef int32_t* ends
        cdef Py_ssize_t tree, step = 0, label, best, last, n_coded = 0
        for tree in range(count):
            ends, last = &exits[step + tree], 0
            ends[0] = self.trees.roots[tree]
            claims[0] = claim(&self.trees, ends[0], n_coded)
            least = 0
            if self.trees.roots[tree + 1] - ends[0] > 2 * 255 + 1:
                least = smallest_share * max(claims[0], 0)
            while last < 255:
                best = 0
                for label in range(1, last + 1):
                    best = label if claims[label] > claims[best] else best
                if claims[best] < least:
                    break
                last += 1
                splits[step], labels[0, step], labels[1, step] = ends[best], best, last
                step += 1
                n_coded += self.trees.nodes[ends[best]].set_start > 0
                ends[best] = self.trees.nodes[ends[best]].left
                ends[last] = ends[best] + 1
                claims[best] = claim(&self.trees, ends[best], n_coded)
                claims[last] = claim(&self.trees, ends[last], n_coded)
            starts[tree + 1] = step
        return (np.asarray(splits[:step]), *np.asarray(labels)[:, :step], np.asarray(starts),
                np.asarray(exits[: step + count]))

    def mark_codes(self, const int32_t[::1] set_starts, const unsigned char[::1] bits,
                   unsigned char[::1] tables, const int64_t[::1] offsets):
        """For each set, raise its bit in `tables` at its offset plus each of its codes."""
        cdef const int32_t* members
        cdef Py_ssize_t index, i
        for index in range(set_starts.shape[0]):
            members = self.trees.sets + set_starts[index]
            for i in range(members[0]):
                tables[offsets[index] + members[2 + i]] |= bits[index]


cdef float claim(const Trees* trees, Py_ssize_t place, Py_ssize_t n_coded) noexcept:
    """Return how much a sweep gains by taking this node's split, or -1 if it cannot take it."""
    cdef const Node* node = trees.nodes + place
    cdef const int32_t* members = trees.sets + node.set_start
    if node.left == 0 or node.feature >= SWEPT_FEATURES:
        return -1
    if node.set_start and (
        members[1 + members[0]] >= SWEPT_CODES or n_coded >= SWEPT_TABLE_BYTES // SWEPT_CODES
    ):
        return -1
    return trees.covers[place] if trees.covers[place] > 0 else 0


cdef class SetTable:
    """Collects the category sets of all the splits, in the layout of `Trees.sets`."""

    cdef object array
    cdef int32_t* data
    cdef Py_ssize_t used, capacity

    def __init__(self):
        self.array = np.zeros(1, np.int32)
        self.used = self.capacity = 1  # position 0 means "numeric"

    cdef int32_t add(self, const int32_t* codes, Py_ssize_t count) except -1:
        cdef Py_ssize_t start = self.used, i, words = (codes[count - 1] >> 5) + 2
        for i in range(count):
            if not (codes[i - 1] if i else 0) <= codes[i] < CODE_LIMIT:
                raise ValueError(f"category code {codes[i]} is out of range or out of order")
        if words > 32 + 4 * count:
            words = 0
        self.used += 2 + count + words
        if self.used > INT32_MAX:
            raise ValueError("its categorical splits take more than 8 GiB")
        if self.used > self.capacity:
            self.capacity = 2 * self.used
            self.array = np.pad(self.array, (0, self.capacity - len(self.array)))
            self.data = <int32_t*>address(self.array)
        cdef int32_t* entry = self.data + start
        entry[0], entry[1] = count, words
        memcpy(entry + 2, codes, 4 * count)
        for i in range(count if words else 0):
            entry[2 + count + (codes[i] >> 5)] |= <uint32_t>1 << (codes[i] & 31)
        return start


cdef Py_ssize_t lay_out(tree, Py_ssize_t n_features, Node* nodes, float* covers, Py_ssize_t root,
                        SetTable sets, int32_t* depth) except -1:
    """Write the tree breadth first from `root` on, and return where it ends."""
    array = np.ascontiguousarray(tree.nodes, TREE_NODE)
    categories = np.ascontiguousarray(tree.categories, np.int32)
    cdef const int32_t* codes = <const int32_t*>address(categories)
    cdef const TreeNode* given = <const TreeNode*>address(array)
    cdef const TreeNode* source
    cdef Node* node
    cdef Py_ssize_t count = len(array), place = root, end = root + 1, depth_end = end
    if count == 0:
        raise ValueError("it has no nodes")
    nodes[root].original = depth[0] = 0
    while place < end:
        if place == depth_end:
            depth[0], depth_end = depth[0] + 1, end
        node = nodes + place
        source = given + node.original
        node[0] = Node(source.value, 0, 0, 0, 0, node.original)
        covers[place] = source.cover
        place += 1
        if source.left < 0:
            continue
        if not (source.left < count and 0 <= source.right < count and end + 2 <= root + count):
            raise ValueError(f"the children of node {node.original} do not form a tree")
        if not 0 <= source.feature < n_features:
            raise ValueError(f"it splits on feature {source.feature} of {n_features}")
        node.feature, node.left, node.missing_right = source.feature, end, not source.default_left
        nodes[end].original, nodes[end + 1].original = source.left, source.right
        end += 2
        if source.categories_begin < source.categories_end:
            if source.categories_begin < 0 or source.categories_end > len(categories):
                raise ValueError(f"the categories of node {node.original} are missing")
            node.set_start = sets.add(
                &codes[source.categories_begin], source.categories_end - source.categories_begin
            )
        elif node.value != node.value:
            node.value = -INFINITY  # As with NaN, no value is below this threshold.
    return end


cdef void descend(const Trees* trees, const Rows* rows, Py_ssize_t first_row, Walker* walkers,
                  Py_ssize_t count, int32_t* leaves) noexcept nogil:
    """Move walkers down to their leaves. They take turns, so that their memory loads overlap.

    No branch depends on a comparison.
    """
    cdef Trees forest = trees[0]  # local copies stay in registers
    cdef Rows data = rows[0]
    cdef const Node* node
    cdef Walker walker
    cdef Py_ssize_t i, moving
    while count:
        moving = 0
        for i in range(count):
            walker = walkers[i]
            node = forest.nodes + walker.place
            walker.place = leaves[walker.result] = node.left + goes_right(
                &forest, node, value_at(&data, first_row + walker.row, node.feature)
            )
            walkers[moving] = walker
            moving += forest.nodes[walker.place].left != 0
        count = moving


cdef struct Walk:
    const Trees* trees
    Rows rows
    float* margins
    int32_t* leaves


cdef void walk_rows(void* context, Py_ssize_t task, int thread) noexcept nogil:
    """Walk up to 64 rows, through as many trees at a time as there are walkers for."""
    cdef Walk* job = <Walk*>context
    cdef const Trees* trees = job.trees
    cdef Walker walkers[WALKERS]
    cdef int32_t leaves[WALKERS]
    cdef Py_ssize_t first = 64 * task, n_rows = min(64, job.rows.count - first)
    cdef Py_ssize_t begin = 0, end, tree, row, i, count
    cdef const Node* leaf
    while begin < trees.count:
        end = min(begin + WALKERS // n_rows, trees.count)
        i = count = 0
        for row in range(n_rows):
            for tree in range(begin, end):
                leaves[i] = trees.roots[tree]
                walkers[count] = Walker(leaves[i], row, i)
                count += trees.depths[tree] > 0
                i += 1
        descend(trees, &job.rows, first, walkers, count, leaves)
        i = 0
        for row in range(first, first + n_rows):
            for tree in range(begin, end):
                leaf = trees.nodes + leaves[i]
                i += 1
                if job.margins != NULL:
                    job.margins[row * trees.n_outputs + trees.outputs[tree]] += leaf.value
                else:
                    job.leaves[row * trees.count + tree] = leaf.original
        begin = end
