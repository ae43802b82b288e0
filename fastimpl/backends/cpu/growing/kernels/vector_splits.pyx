"""The best splits of nodes whose outputs share a tree. See "Vector leaves" in docs/arithmetic.md.

A node is a row of NODE records here, and a tree's rules are a row of RULES: one for each output.
"""

import numpy as np

from fastimpl.backends.records import LEVEL, NODE, SPLIT, Splits

cimport cython
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t
from libc.stdlib cimport qsort
from libc.string cimport memcpy, memset

from fastimpl.backends.cpu.intrinsics cimport Cell, ls_prefix_sums, ls_to_double
from fastimpl.formulas.gain cimport (
    LS_NO_SPLIT, Node, Rules, Split, ls_free_weight, ls_level_penalty, ls_score, ls_weight,
    ls_yields_to_mirror
)
from fastimpl.formulas.growth cimport Limits, ls_leaf_value, ls_node_weight
from fastimpl.formulas.scalar cimport ls_saturate
from fastimpl.runtime.buffers cimport address
from fastimpl.runtime.threads cimport run_tasks

cdef extern from "gain.h" nogil:
    Node ls_child(Rules rules, Node parent, Split split, int monotone, int side)

cdef double NOISE = 2.0 ** -40


ctypedef struct Ranked:
    double weight
    int64_t bin

ctypedef struct Batch:
    Py_ssize_t n_outputs, n_features, n_cells, most_bins, max_levels
    const Rules* rules
    const int64_t* indptr
    const uint8_t* categorical
    const int8_t* monotone
    const uint8_t* allowed  # (nodes, features)
    const Node* nodes  # (nodes, outputs)
    const Cell** histograms  # Each is (outputs, cells).
    Split* best  # (nodes,)
    Cell* lefts  # (nodes, outputs)
    int32_t* levels  # (nodes, max_levels)
    Cell* scratch  # (threads, SCRATCH_ROWS, outputs), with padding between threads
    Ranked* ranked  # (threads, most_bins), like the next
    double* bounds
    int64_t* below  # (threads, outputs, 2, most_bins)

cdef enum:
    SCRATCH_ROWS = 4
    PADDING = 8

# This is one task's view of its node, and of the feature that it is searching.
ctypedef struct Search:
    const Batch* batch
    const Node* nodes
    const Cell* cells
    int feature, n_bins, monotone
    bint has_missing
    Cell* missing
    Cell* left
    Cell* other_left
    Ranked* ranked
    double* bounds
    int64_t* below
    Split* best
    Cell* best_left
    int32_t* best_levels


cdef inline double split_score(const Search* s, const Cell* left, double* lean) noexcept nogil:
    """Return a candidate's score, or LS_NO_SPLIT. `lean` gets the left cover less the right."""
    cdef double total = 0, left_cover = 0, right_cover = 0, a, b
    cdef Py_ssize_t k, count = s.batch.n_outputs
    cdef const Rules* rules = s.batch.rules
    cdef const Node* nodes = s.nodes
    cdef int64_t grad, hess
    for k in range(count):
        grad, hess = nodes[k].grad - left[k].grad, nodes[k].hess - left[k].hess
        a = ls_weight(rules[k], left[k].grad, left[k].hess, nodes[k].lower, nodes[k].upper)
        b = ls_weight(rules[k], grad, hess, nodes[k].lower, nodes[k].upper)
        if s.monotone and s.monotone * (b - a) < 0:
            return LS_NO_SPLIT
        total += ls_score(rules[k], left[k].grad, left[k].hess, a) + ls_score(
            rules[k], grad, hess, b)
        left_cover += left[k].hess * rules[k].hess_unit
        right_cover += hess * rules[k].hess_unit
    lean[0] = left_cover - right_cover
    a = min(left_cover, right_cover)
    return total if a > 0 and a / count >= rules.min_child_weight else LS_NO_SPLIT


cdef inline void keep(Search* s, const Cell* left, double score, int bin, bint default_left,
                      int n_levels) noexcept nogil:
    s.best[0] = Split(0, left.hess, score, 0, 0, s.feature, bin, default_left, n_levels)
    memcpy(s.best_left, left, s.batch.n_outputs * sizeof(Cell))


cdef inline bint is_present(const Search* s, Py_ssize_t bin) noexcept nogil:
    cdef Py_ssize_t k, step = s.batch.n_cells
    for k in range(s.batch.n_outputs):
        if s.cells[k * step + bin].grad | s.cells[k * step + bin].hess:
            return True
    return False


cdef inline void move(const Search* s, Cell* sums, Py_ssize_t bin, int sign) noexcept nogil:
    """Add a bin to the sums, or take it away."""
    cdef Py_ssize_t k, step = s.batch.n_cells
    for k in range(s.batch.n_outputs):
        sums[k].grad += sign * s.cells[k * step + bin].grad
        sums[k].hess += sign * s.cells[k * step + bin].hess


cdef inline void fill(const Search* s, Cell* sums) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(s.batch.n_outputs):
        sums[k] = Cell(s.nodes[k].grad, s.nodes[k].hess)


cdef void sum_bins(Search* s) noexcept nogil:
    """Find each output's sums below every bin, and its sums over the missing values."""
    cdef Py_ssize_t k, last = s.n_bins - 1, size = s.batch.most_bins
    cdef int64_t* below
    cdef const Cell* cells
    s.has_missing = False
    for k in range(s.batch.n_outputs):
        cells, below = s.cells + k * s.batch.n_cells, s.below + 2 * k * size
        ls_prefix_sums(cells, s.n_bins, below, below + size)
        s.missing[k] = Cell(s.nodes[k].grad - below[last] - cells[last].grad,
                            s.nodes[k].hess - below[size + last] - cells[last].hess)
        s.has_missing |= (s.missing[k].grad | s.missing[k].hess) != 0


cdef inline double most_score(Rules rules, int64_t grad, int64_t hess) noexcept nogil:
    """Return the highest score of any weight. It is infinite or NaN if there is no highest."""
    # The slightly lower penalty makes up for rounding where it nearly cancels the gradient.
    cdef double g = fabs(ls_to_double(grad) * rules.grad_unit) - 0.999999 * rules.reg_alpha
    g = max(g, 0.0)
    return g * g / max(ls_to_double(hess) * rules.hess_unit + rules.reg_lambda, 0.0)


cdef void bound_scores(Search* s, bint missing_left) noexcept nogil:
    """Give every threshold an upper bound on its score, in a loop that the compiler vectorises."""
    cdef Py_ssize_t k, bin, n_bins = s.n_bins
    cdef double* bounds = s.bounds
    cdef const int64_t* grad
    cdef const int64_t* hess
    cdef Cell left, right
    cdef Rules rules
    memset(bounds, 0, n_bins * sizeof(double))
    for k in range(s.batch.n_outputs):
        grad, rules = s.below + 2 * k * s.batch.most_bins, s.batch.rules[k]
        hess, left = grad + s.batch.most_bins, s.missing[k] if missing_left else Cell(0, 0)
        right = Cell(s.nodes[k].grad - left.grad, s.nodes[k].hess - left.hess)
        for bin in range(n_bins):
            bounds[bin] += (most_score(rules, left.grad + grad[bin], left.hess + hess[bin])
                            + most_score(rules, right.grad - grad[bin], right.hess - hess[bin]))


cdef void search_numbers(Search* s) noexcept nogil:
    cdef int bin, missing_left
    cdef Py_ssize_t k, size = s.batch.most_bins
    cdef double score, lean = 0
    for missing_left in range(1 + s.has_missing):
        bound_scores(s, missing_left)
        for bin in range(s.n_bins):
            # After an empty bin, a candidate would only tie with the one before it.
            if s.bounds[bin] * 1.000000001 + 1e-290 < s.best.score or (
                    bin and not is_present(s, bin - 1)):
                continue
            for k in range(s.batch.n_outputs):
                s.left[k].grad = s.below[2 * k * size + bin] + missing_left * s.missing[k].grad
                s.left[k].hess = (s.below[(2 * k + 1) * size + bin]
                                  + missing_left * s.missing[k].hess)
            score = split_score(s, s.left, &lean)
            if score > s.best.score:
                keep(s, s.left, score, bin, missing_left if s.has_missing else lean > 0, 0)


cdef int by_weight(const void* first, const void* second) noexcept nogil:
    cdef Ranked a = (<const Ranked*>first)[0], b = (<const Ranked*>second)[0]
    return (a.weight > b.weight) - (a.weight < b.weight) or a.bin - b.bin


cdef double free_score(Rules rules, int64_t grad, int64_t hess) noexcept nogil:
    return ls_score(rules, grad, hess, ls_free_weight(rules, grad, hess))


cdef Py_ssize_t sort_levels(Search* s, int n_present) noexcept nogil:
    """Sort the levels by the output that gains most from parting them all, and return it."""
    cdef Py_ssize_t i, k, lead = 0
    cdef double gain, most = -INFINITY
    cdef const Rules* rules = s.batch.rules
    cdef Cell cell
    for k in range(s.batch.n_outputs):
        gain = 0
        for i in range(n_present):
            cell = s.cells[k * s.batch.n_cells + s.ranked[i].bin]
            gain += free_score(rules[k], cell.grad, cell.hess)
        gain -= free_score(rules[k], s.nodes[k].grad - s.missing[k].grad,
                           s.nodes[k].hess - s.missing[k].hess)
        if gain > most:
            lead, most = k, gain
    for i in range(n_present):
        cell = s.cells[lead * s.batch.n_cells + s.ranked[i].bin]
        s.ranked[i].weight = ls_free_weight(rules[lead], cell.grad, cell.hess)
    qsort(s.ranked, n_present, sizeof(Ranked), by_weight)
    return lead


cdef void try_levels(Search* s, const Cell* left, int first, int count, int n_present,
                     Py_ssize_t lead) noexcept nogil:
    """Try sending right `count` of the listed levels, from `first` on and round past the end.

    `lead` is the output that sorted them, or -1 for a column that is split one level at a time.
    """
    cdef double lean = 0, score = split_score(s, left, &lean)
    cdef Node unit = s.nodes[0]
    cdef int i
    unit.hess = 1  # The rule asks only which child is the heavier.
    if score == LS_NO_SPLIT or ls_yields_to_mirror(
            s.batch.rules[0], unit, lean >= 0, s.has_missing, lead < 0, count, n_present):
        return
    if lead >= 0:
        score -= ls_level_penalty(s.batch.rules[lead], s.nodes[lead], count, n_present)
    if score > s.best.score:
        keep(s, left, score, 0, True, count)
        for i in range(count):
            s.best_levels[i] = s.ranked[(first + i) % n_present].bin


cdef void search_levels(Search* s) noexcept nogil:
    cdef int i, n_present = 0
    cdef Py_ssize_t lead
    for i in range(s.n_bins):
        if is_present(s, i):
            s.ranked[n_present].bin = i
            n_present += 1
    if s.n_bins < s.batch.rules.max_cat_to_onehot:
        for i in range(n_present):
            fill(s, s.left)
            move(s, s.left, s.ranked[i].bin, -1)
            try_levels(s, s.left, i, 1, n_present, -1)
        for i in range(n_present if n_present > 1 else 0):
            memcpy(s.left, s.missing, s.batch.n_outputs * sizeof(Cell))
            move(s, s.left, s.ranked[i].bin, 1)
            try_levels(s, s.left, i + 1, n_present - 1, n_present, -1)
        return
    lead = sort_levels(s, n_present)
    fill(s, s.left)
    fill(s, s.other_left)
    for i in range(1, min(s.batch.rules.max_cat_threshold, n_present) + 1):
        move(s, s.left, s.ranked[i - 1].bin, -1)
        try_levels(s, s.left, 0, i, n_present, lead)
        move(s, s.other_left, s.ranked[n_present - i].bin, -1)
        try_levels(s, s.other_left, n_present - i, i, n_present, lead)


cdef void search_task(void* context, Py_ssize_t node, int thread) noexcept nogil:
    cdef const Batch* b = <Batch*>context
    cdef Py_ssize_t k, feature, width = b.n_outputs
    cdef Search s
    cdef double own = 0
    cdef const uint8_t* allowed = b.allowed + node * b.n_features
    s.batch, s.nodes, s.ranked = b, b.nodes + node * width, b.ranked + thread * b.most_bins
    s.bounds, s.below = b.bounds + thread * b.most_bins, b.below + 2 * thread * width * b.most_bins
    s.missing = b.scratch + thread * (SCRATCH_ROWS * width + PADDING)
    s.left, s.other_left, s.best_left = (
        s.missing + width, s.missing + 2 * width, s.missing + 3 * width)
    cdef Split best = Split(0, 0, LS_NO_SPLIT, 0, 0, -1, 0, 0, 0)
    s.best, s.best_levels = &best, b.levels + node * b.max_levels
    for feature in range(b.n_features):
        if not allowed[feature] or b.indptr[feature] == b.indptr[feature + 1]:
            continue
        s.feature, s.monotone = feature, b.monotone[feature]
        s.cells = b.histograms[node] + b.indptr[feature]
        s.n_bins = b.indptr[feature + 1] - b.indptr[feature]
        sum_bins(&s)
        if b.categorical[feature]:
            search_levels(&s)
        else:
            search_numbers(&s)
    for k in range(width):
        own += ls_score(b.rules[k], s.nodes[k].grad, s.nodes[k].hess,
                        ls_node_weight(b.rules[k], s.nodes[k]))
    if best.feature >= 0 and best.score - own > NOISE * fabs(best.score):
        best.score -= own
    else:
        best.feature, best.n_levels = -1, 0
    b.best[node] = best
    memcpy(b.lefts + node * width, s.best_left, width * sizeof(Cell))


@cython.final
cdef class VectorSearch:
    """Searches the nodes of one tree."""

    cdef Batch batch
    cdef int n_threads
    cdef object arrays

    def __init__(self, cuts, rules, monotone, Py_ssize_t max_levels, int n_threads):
        cdef Batch* b = &self.batch
        b.n_outputs, b.n_features, b.n_cells = len(rules), len(cuts.n_bins), len(cuts.values)
        b.most_bins, b.max_levels = cuts.n_bins.max(initial=1) + PADDING, max_levels
        scratch = np.zeros((n_threads, SCRATCH_ROWS * b.n_outputs + PADDING, 2), np.int64)
        ranked = np.empty((n_threads, b.most_bins, sizeof(Ranked)), np.uint8)
        bounds = np.empty((n_threads, b.most_bins))
        below = np.empty((n_threads, b.n_outputs, 2, b.most_bins), np.int64)
        categorical = np.ascontiguousarray(cuts.categorical, np.uint8)
        self.arrays = cuts.indptr, rules, monotone, scratch, ranked, bounds, below, categorical
        self.n_threads = n_threads
        b.rules, b.monotone = <const Rules*>address(rules), <const int8_t*>address(monotone)
        b.indptr = <const int64_t*>address(cuts.indptr)
        b.categorical = <const uint8_t*>address(categorical)
        b.scratch, b.ranked = <Cell*>address(scratch), <Ranked*>address(ranked)
        b.bounds, b.below = <double*>address(bounds), <int64_t*>address(below)

    def best_splits(self, nodes, allowed, histograms):
        """Return each node's best split, and its two children as NODE (nodes, 2, outputs).

        A split's `score` is its gain, and its `left_hess` is the first output's. `allowed` is uint8
        (nodes, features), and each histogram is int64 (outputs, bins, 2).
        """
        cdef Batch b = self.batch
        cdef Py_ssize_t i, k, count = len(nodes)
        cdef int side
        cdef Split split
        splits = Splits(np.empty(count, SPLIT), np.zeros((count, b.max_levels), LEVEL))
        lefts, starts = np.empty((count, b.n_outputs, 2), np.int64), np.empty(count, np.uintp)
        b.histograms = <const Cell**>address(starts)
        for i in range(count):
            b.histograms[i] = <const Cell*>address(histograms[i])
        b.nodes, b.allowed = <const Node*>address(nodes), <const uint8_t*>address(allowed)
        b.best, b.lefts = <Split*>address(splits.records), <Cell*>address(lefts)
        b.levels = <int32_t*>address(splits.levels)
        with nogil:
            run_tasks(search_task, &b, count, self.n_threads, 2.0 * count * b.n_outputs * b.n_cells)

        children = np.zeros((count, 2, b.n_outputs), NODE)
        cdef Node* out = <Node*>address(children)
        for i in range(count):
            split = b.best[i]
            if split.n_levels:
                splits.levels[i, :split.n_levels].sort()
            for k in range(b.n_outputs if split.feature >= 0 else 0):
                split.left_grad = b.lefts[i * b.n_outputs + k].grad
                split.left_hess = b.lefts[i * b.n_outputs + k].hess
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
