"""Trees checked and laid out for native code, and the plain walk through them."""

import numpy as np

from fastimpl.data.arrays import FLOAT32
from fastimpl.data.block import SparseBlock
from fastimpl.model.tree import TREE_NODE

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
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
    FEWEST_ABREAST = 12  # rows
    DEEPEST_ABREAST = 10  # In deeper trees, too many rows would wait at their leaves.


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

    def part(self, Py_ssize_t begin, Py_ssize_t end):
        """Return a forest of a range of the trees. It shares all of this one's nodes."""
        if not 0 <= begin <= end <= self.trees.count:
            raise IndexError(f"The forest has {self.trees.count} trees, so no {begin} to {end}.")
        cdef Forest part = Forest.__new__(Forest)
        cdef Py_ssize_t tree
        part.nodes, part.covers, part.sets = self.nodes, self.covers, self.sets
        part.roots = self.roots[begin : end + 1]
        part.outputs, part.depths = self.outputs[begin:end], self.depths[begin:end]
        part.trees = self.trees
        part.trees.count = end - begin
        part.trees.roots += begin
        part.trees.outputs += begin
        part.trees.depths += begin
        for tree in range(begin, end):
            part.total_depth += self.trees.depths[tree]
        return part

    cdef Rows read(self, block) except *:
        """Return a view of a host block, which the caller must keep alive."""
        cdef const float[::1] values
        cdef const int64_t[::1] indptr
        cdef const int32_t[::1] indices
        cdef Py_buffer view
        cdef Rows rows
        cdef Py_ssize_t n_columns
        if isinstance(block, SparseBlock):
            values, indptr, indices = block.values, block.indptr, block.indices
            n_rows, n_columns = block.shape
            rows = Rows(n_rows, &values[0], 0, 0, &indptr[0], &indices[0])
        else:  # A memory view would take as long as a third of one row's walk.
            PyObject_GetBuffer(block, &view, PyBUF_STRIDES)
            try:
                if view.ndim != 2 or block.dtype != FLOAT32:
                    raise TypeError("A dense block must be a float32 array of two dimensions.")
                n_columns = view.shape[1]
                rows = Rows(view.shape[0], <const float*>view.buf, view.strides[0] // 4,
                            view.strides[1] // 4, NULL, NULL)
            finally:
                PyBuffer_Release(&view)
        if n_columns != self.trees.n_features:
            raise ValueError(
                f"data has {n_columns} columns; pass the {self.trees.n_features} of the model."
            )
        return rows

    def walk(self, block, margins, leaves, vectors, int n_threads):
        """Add each tree to `margins`, or if that is None fill `leaves`; both in C order.

        If the leaves are vectors, `vectors` has them as float32 (nodes, outputs).
        """
        cdef Walk job = Walk(&self.trees, self.read(block), <float*>address(vectors), NULL, NULL)
        if margins is None:
            job.leaves = <int32_t*>address(leaves)
        else:
            job.margins = <float*>address(margins)
        with nogil:
            run_tasks(walk_rows, &job, (job.rows.count + 63) // 64, n_threads,
                      <double>job.rows.count * self.total_depth)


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


cdef void descend_abreast(Trees trees, Rows rows, Py_ssize_t first_row, Py_ssize_t n_rows,
                          Py_ssize_t depth, int32_t* places) noexcept nogil:
    """Move dense rows down one tree, a level at a time. Without a list to keep, a step is cheap."""
    cdef const float* values
    cdef const Node* node
    cdef Py_ssize_t _level, row
    cdef int32_t child
    for _level in range(depth):
        values = rows.values + first_row * rows.row_step
        for row in range(n_rows):
            node = trees.nodes + places[row]
            child = node.left + goes_right(&trees, node, values[node.feature * rows.column_step])
            places[row] = max(places[row], child)  # At a leaf, `child` is 0 or 1.
            values += rows.row_step


cdef struct Walk:
    const Trees* trees
    Rows rows
    const float* vectors
    float* margins
    int32_t* leaves


cdef void walk_rows(void* context, Py_ssize_t task, int thread) noexcept nogil:
    """Walk up to 64 rows, through as many trees at a time as there are walkers for."""
    cdef Walk* job = <Walk*>context
    cdef const Trees* trees = job.trees
    cdef Walker walkers[WALKERS]
    cdef int32_t leaves[WALKERS]
    cdef Py_ssize_t first = 64 * task, n_rows = min(64, job.rows.count - first)
    cdef Py_ssize_t begin = 0, end, tree, row, count, output, width = trees.n_outputs
    cdef bint is_batch = n_rows >= FEWEST_ABREAST and job.rows.indptr == NULL
    cdef int32_t* own
    cdef float* margins
    while begin < trees.count:
        end, count = min(begin + WALKERS // n_rows, trees.count), 0
        for tree in range(begin, end):
            own = leaves + (tree - begin) * n_rows
            for row in range(n_rows):
                own[row] = trees.roots[tree]
            if is_batch and trees.depths[tree] <= DEEPEST_ABREAST:
                descend_abreast(trees[0], job.rows, first, n_rows, trees.depths[tree], own)
                continue
            for row in range(n_rows if trees.depths[tree] else 0):
                walkers[count] = Walker(own[row], row, own + row - leaves)
                count += 1
        descend(trees, &job.rows, first, walkers, count, leaves)
        for tree in range(begin, end):
            own = leaves + (tree - begin) * n_rows
            if job.margins == NULL:
                for row in range(n_rows):
                    job.leaves[(first + row) * trees.count + tree] = trees.nodes[own[row]].original
                continue
            margins = job.margins + first * width
            if job.vectors == NULL:
                for row in range(n_rows):
                    margins[row * width + trees.outputs[tree]] += trees.nodes[own[row]].value
                continue
            for row in range(n_rows):
                for output in range(width):
                    margins[row * width + output] += job.vectors[own[row] * width + output]
        begin = end
