"""The best splits of nodes whose outputs share a tree. See "Vector leaves" in docs/arithmetic.md.

A node is a row of NODE records here, and a tree's rules are a row of RULES: one for each output.
Unless a node is large, its rows are summed here, one feature at a time. While those sums are in
cache they are searched, and subtracted from the parent's to search the sibling. vector_sums.pxi
makes the sums, and vector_scan.pxi searches them.
"""

import numpy as np

from fastimpl.backends.records import LEVEL, NODE, SPLIT, Splits

cimport cython
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcpy, memset

from fastimpl.backends.cpu.growing.kernels.spans cimport LIVE, Span
from fastimpl.backends.cpu.intrinsics cimport Cell, Code, Pair, WidePair, ls_to_double
from fastimpl.formulas.gain cimport (
    LS_NO_SPLIT, Node, Rules, Split, ls_free_weight, ls_level_penalty, ls_score, ls_weight,
    ls_yields_to_mirror
)
from fastimpl.formulas.growth cimport Limits, ls_leaf_value, ls_node_weight
from fastimpl.formulas.scalar cimport ls_bits, ls_saturate
from fastimpl.runtime.buffers cimport address
from fastimpl.runtime.threads cimport run_tasks

cdef extern from "gain.h" nogil:
    Node ls_child(Rules rules, Node parent, Split split, int monotone, int side)

cdef extern from "scalar.h" nogil:
    const double LS_ROUNDER
    double ls_from_bits(uint64_t bits)

cdef extern from "intrinsics.h" nogil:
    """
    #define ls_plus(a, b) ((a) + (b))
    #define ls_minus(a, b) ((a) - (b))
    LS_FN void ls_add_two(Cell *cells, const Pair *pairs) {
    #ifdef __AVX2__
        *(__m256i *)cells += _mm256_cvtepi32_epi64(*(const __m128i *)pairs);
    #else
        ls_add(cells, ls_widen(pairs)), ls_add(cells + 1, ls_widen(pairs + 1));
    #endif
    }
    """
    WidePair ls_plus(WidePair a, WidePair b)
    WidePair ls_minus(WidePair a, WidePair b)
    void ls_add_two(Cell* cells, const Pair* pairs)

cdef double NOISE = 2.0 ** -40


ctypedef struct Ranked:
    double weight
    int64_t bin

ctypedef struct Rows:  # the rows of a `CpuPart`, as rows.pyx and bins.py describe them
    Py_ssize_t n_rows, n_shards, shard_size, code_size
    const uint16_t* rows
    const Span* spans
    const char* columns
    const Pair* pairs  # (outputs, rows)

cpdef enum Origin:  # where a node's sums come from
    GIVEN = 0  # They are in its histogram.
    FROM_ROWS = 1  # They are saved in its histogram, if it has one.
    FROM_PARENT = 2  # Its histogram holds the parent's, and loses the sibling's.

ctypedef struct Batch:
    Py_ssize_t n_outputs, n_features, n_cells, most_bins, max_levels
    Py_ssize_t padded_outputs  # an even number, for vectors of two cells
    Py_ssize_t family_size, n_groups  # A task takes one family and one group of features.
    bint is_plain  # There is no alpha, and every sum is below 2^51.
    const Rules* rules
    const int64_t* indptr
    const uint8_t* categorical
    const int8_t* monotone
    const uint8_t* features  # the tree's mask, or NULL
    const uint8_t* allowed  # (nodes, features)
    const Node* nodes  # (nodes, outputs)
    const int32_t* ids  # (nodes,), like the next two
    const int32_t* origins
    Cell** histograms  # Each is (outputs, cells), or NULL.
    Rows rows
    Split* best  # (nodes, groups)
    Cell* lefts  # (nodes, groups, outputs)
    int32_t* levels  # (nodes, groups, max_levels)
    void* searches  # a `Search` for each thread

cdef enum:
    PADDING = 8

# This is one thread's view of its node, and of the feature that it is searching.
ctypedef struct Search:
    const Batch* batch
    const Node* nodes
    const Cell* cells  # Output k has bin b at `k * output_step + b * bin_step`.
    Py_ssize_t output_step, bin_step
    int feature, n_bins, n_listed, monotone
    bint has_missing
    const uint8_t* allowed  # It is NULL if the node is too light to split.
    Split* best
    Cell* best_left
    int32_t* best_levels
    # The rest is the thread's own scratch space.
    Cell* missing  # (outputs,), like the next two
    Cell* left
    Cell* other_left
    int32_t* listed  # (most_bins,), like the next three: the bins that may hold something
    Ranked* ranked
    double* bounds
    uint8_t* touched  # all 0 between uses, like the next
    Cell* summed  # (most_bins, padded_outputs)
    Cell* below  # (outputs, most_bins): ZERO plus the sums before each listed bin
    uint32_t* rows  # (most_rows,)
    Pair* pairs  # (most_rows, padded_outputs)

# Adding a small integer to these bits of a double adds it to that double, which converts it.
cdef int64_t ZERO = ls_bits(LS_ROUNDER)


cdef inline const Cell* cell_at(const Search* s, Py_ssize_t output, Py_ssize_t bin) noexcept nogil:
    return s.cells + output * s.output_step + bin * s.bin_step


include "vector_sums.pxi"
include "vector_scan.pxi"


cdef Search open_node(const Batch* b, Py_ssize_t node, Py_ssize_t group, int thread) noexcept nogil:
    cdef Search s = (<Search*>b.searches)[thread]
    cdef Py_ssize_t slot = node * b.n_groups + group
    s.batch, s.nodes = b, b.nodes + node * b.n_outputs
    s.allowed = b.allowed + node * b.n_features
    if is_too_light(&s):
        s.allowed = NULL
    s.best, s.best_left = b.best + slot, b.lefts + slot * b.n_outputs
    s.best_levels = b.levels + slot * b.max_levels
    s.best[0] = Split(0, 0, LS_NO_SPLIT, 0, 0, -1, 0, 0, 0)
    return s


cdef inline bint open_feature(Search* s, Py_ssize_t feature) noexcept nogil:
    """Turn to a feature, and tell whether the node may split on it."""
    s.feature, s.monotone = feature, s.batch.monotone[feature]
    s.n_bins = s.batch.indptr[feature + 1] - s.batch.indptr[feature]
    return s.allowed != NULL and s.allowed[feature]


cdef void search_node(const Batch* b, Py_ssize_t node, Py_ssize_t group, int thread) noexcept nogil:
    """Search a node in one group of features, and also a sibling whose sums depend on its own."""
    cdef bint is_summed = b.origins[node] == FROM_ROWS, is_allowed
    cdef bint has_sibling = b.family_size == 2 and b.origins[node ^ 1] == FROM_PARENT
    cdef Search s = open_node(b, node, group, thread)
    cdef Search sibling = open_node(b, node ^ 1, group, thread) if has_sibling else s
    cdef Py_ssize_t feature, n_rows = gather_rows(&s, b.ids[node]) if is_summed else 0
    cdef Cell* histogram = b.histograms[node]
    for feature in range(group * b.n_features // b.n_groups,
                         (group + 1) * b.n_features // b.n_groups):
        is_allowed = open_feature(&s, feature)
        if s.n_bins == 0 or (b.features != NULL and not b.features[feature]):
            continue
        if not (is_allowed or has_sibling or (is_summed and histogram != NULL)):
            continue
        if is_summed:
            sum_rows(&s, n_rows)
        else:
            read_histogram(&s, histogram)
        if is_allowed:
            search_feature(&s)
        if has_sibling:
            subtract_sums(&s, b.histograms[node ^ 1])
        if is_summed:
            if histogram != NULL:
                save_sums(&s, histogram)
            clear_sums(&s)
        if has_sibling and open_feature(&sibling, feature):
            read_histogram(&sibling, b.histograms[node ^ 1])
            search_feature(&sibling)


cdef void search_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const Batch* b = <Batch*>context
    cdef Py_ssize_t node, first = index // b.n_groups * b.family_size
    for node in range(first, first + b.family_size):
        if b.origins[node] != FROM_PARENT:
            search_node(b, node, index % b.n_groups, thread)


cdef Py_ssize_t best_slot(const Batch* b, Py_ssize_t node) noexcept:
    """Return the place of a node's best split among all groups, after making its score a gain."""
    cdef Py_ssize_t k, slot, first = node * b.n_groups, top = first
    cdef const Node* nodes = b.nodes + node * b.n_outputs
    cdef double own = 0
    for slot in range(first, first + b.n_groups):
        top = slot if b.best[slot].score > b.best[top].score else top
    for k in range(b.n_outputs):
        own += ls_score(b.rules[k], nodes[k].grad, nodes[k].hess,
                        ls_node_weight(b.rules[k], nodes[k]))
    cdef Split* best = b.best + top
    if best.feature >= 0 and best.score - own > NOISE * fabs(best.score):
        best.score -= own
    else:
        best.feature, best.n_levels = -1, 0
    return top


@cython.final
cdef class VectorSearch:
    """Searches the nodes of one tree."""

    cdef Batch batch
    cdef int n_threads
    cdef list arrays

    def __init__(self, cuts, rules, setup, Py_ssize_t n_rows, Py_ssize_t most_rows, int n_threads):
        """Of the tree's `n_rows`, a node that is summed here will have at most `most_rows`."""
        cdef Batch* b = &self.batch
        cdef Py_ssize_t width = len(rules), size = cuts.n_bins.max(initial=1) + PADDING
        cdef Search* s
        self.n_threads, self.arrays = n_threads, []
        b.n_outputs, b.n_features, b.n_cells = width, len(cuts.n_bins), len(cuts.values)
        b.most_bins, b.max_levels, b.padded_outputs = size, setup.max_levels, width + width % 2
        b.features = <const uint8_t*>self.hold(setup.features)
        b.rules, b.monotone = <const Rules*>self.hold(rules), <int8_t*>self.hold(setup.monotone)
        b.is_plain = b.rules.reg_alpha == 0 and n_rows < 1 << 21
        b.indptr = <const int64_t*>self.hold(cuts.indptr)
        b.categorical = <const uint8_t*>self.hold(np.ascontiguousarray(cuts.categorical, np.uint8))
        b.searches = self.scratch(n_threads * sizeof(Search))
        for thread in range(n_threads):
            s = <Search*>b.searches + <int>thread
            s.missing = <Cell*>self.scratch(3 * width * sizeof(Cell))
            s.left, s.other_left = s.missing + width, s.missing + 2 * width
            s.listed = <int32_t*>self.scratch(4 * size)
            s.ranked = <Ranked*>self.scratch(size * sizeof(Ranked))
            s.bounds = <double*>self.scratch(8 * size)
            s.below = <Cell*>self.scratch(size * width * sizeof(Cell))
            if most_rows:
                s.touched = <uint8_t*>self.scratch(size, np.zeros)
                s.summed = <Cell*>self.scratch(size * b.padded_outputs * sizeof(Cell), np.zeros)
                s.rows = <uint32_t*>self.scratch(4 * most_rows)
                s.pairs = <Pair*>self.scratch(most_rows * b.padded_outputs * sizeof(Pair))

    cdef void* hold(self, array) except? NULL:
        self.arrays.append(array)
        return address(array)

    cdef void* scratch(self, Py_ssize_t size, allocate=np.empty) except? NULL:
        cdef size_t start = <size_t>self.hold(allocate(size + 128, np.uint8))
        return <void*>(start + 63 & ~<size_t>63)  # No two threads share a cache line.

    def best_splits(self, nodes, ids, allowed, origins, histograms, rows, double n_rows):
        """Return each node's best split, and its two children as NODE (nodes, 2, outputs).

        A split's `score` is its gain, and its `left_hess` is the first output's. `ids` and
        `origins` are int32, and `allowed` is uint8 (nodes, features). Each histogram is int64
        (outputs, bins, 2), or None. `rows` is the result of `VectorRows.arrays`, and `n_rows` of
        them are summed.
        """
        cdef Batch b = self.batch
        if rows is not None:
            node_rows, columns, pairs = rows
            spans = node_rows.spans
            b.rows = Rows(columns.shape[1], spans.shape[1], node_rows.shard_size, columns.itemsize,
                          <uint16_t*>address(node_rows.rows), <Span*>address(spans),
                          <char*>address(columns), <Pair*>address(pairs))
        cdef Py_ssize_t i, k, slot, count = len(nodes)
        b.family_size = min(count, 2)
        cdef Py_ssize_t n_families = count // b.family_size
        b.n_groups = max(min(4 * (self.n_threads - 1) // n_families, b.n_features), 1)
        best, starts = np.empty(count * b.n_groups, SPLIT), np.empty(count, np.uintp)
        lefts = np.empty((len(best), b.n_outputs, 2), np.int64)
        levels = np.empty((len(best), b.max_levels), LEVEL)
        b.histograms = <Cell**>address(starts)
        for i in range(count):
            b.histograms[i] = <Cell*>address(histograms[i])
        b.ids, b.origins = <const int32_t*>address(ids), <const int32_t*>address(origins)
        b.nodes, b.allowed = <const Node*>address(nodes), <const uint8_t*>address(allowed)
        b.best, b.lefts = <Split*>address(best), <Cell*>address(lefts)
        b.levels = <int32_t*>address(levels)
        with nogil:
            run_tasks(search_task, &b, n_families * b.n_groups, self.n_threads,
                      b.n_outputs * (2.0 * count * b.n_cells + 0.4 * n_rows * b.n_features))

        splits = Splits(np.empty(count, SPLIT), np.zeros((count, b.max_levels), LEVEL))
        children = np.zeros((count, 2, b.n_outputs), NODE)
        cdef Split* records = <Split*>address(splits.records)
        cdef Node* out = <Node*>address(children)
        cdef Split split
        cdef int side
        for i in range(count):
            slot = best_slot(&b, i)
            records[i] = split = b.best[slot]
            if split.n_levels:
                splits.levels[i, :split.n_levels] = np.sort(levels[slot, :split.n_levels])
            for k in range(b.n_outputs if split.feature >= 0 else 0):
                split.left_grad = b.lefts[slot * b.n_outputs + k].grad
                split.left_hess = b.lefts[slot * b.n_outputs + k].hess
                for side in range(2):
                    out[(2 * i + side) * b.n_outputs + k] = ls_child(
                        b.rules[k], b.nodes[i * b.n_outputs + k], split, b.monotone[split.feature],
                        side)
        return splits, children


def describe(nodes, rules, limits):
    """Return the float32 (outputs, nodes) leaf values and weights of nodes, and their covers."""
    cdef Py_ssize_t i, k, count = len(nodes), width = len(rules)
    cdef const Node* given = <const Node*>address(nodes)
    cdef const Rules* own = <const Rules*>address(rules)
    cdef Limits limit = (<Limits*>address(limits))[0]
    cdef double cover
    result = np.empty((2 * width + 1, count), np.float32)
    cdef float* out = <float*>address(result)
    for i in range(count):
        cover = 0
        for k in range(width):
            out[k * count + i] = ls_leaf_value(own[k], limit, given[i * width + k])
            out[(width + k) * count + i] = ls_saturate(ls_node_weight(own[k], given[i * width + k]))
            cover += given[i * width + k].hess * own[k].hess_unit
        out[2 * width * count + i] = ls_saturate(cover)
    return result[:width], result[width:2 * width], result[2 * width]
