"""The best splits of nodes whose outputs share a tree. See "Vector leaves" in docs/arithmetic.md.

A node is a row of NODE records here, and a tree's rules are a row of RULES: one for each output.
A node of few rows needs no histogram. Its rows are summed one feature at a time, in cache, and only
the bins that they touch are searched.
"""

import numpy as np

from fastimpl.backends.records import LEVEL, NODE, SPLIT, Splits

cimport cython
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcpy, memset

from fastimpl.backends.cpu.growing.kernels.spans cimport LIVE, Span
from fastimpl.backends.cpu.intrinsics cimport Cell, Code, Pair, ls_add, ls_to_double, ls_widen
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

ctypedef struct Batch:
    Py_ssize_t n_outputs, n_features, n_cells, most_bins, max_levels
    bint is_plain  # There is no alpha, and every sum is below 2^51.
    const Rules* rules
    const int64_t* indptr
    const uint8_t* categorical
    const int8_t* monotone
    const uint8_t* allowed  # (nodes, features)
    const Node* nodes  # (nodes, outputs)
    const int32_t* ids  # (nodes,)
    const Cell** histograms  # Each is (outputs, cells), or NULL for a node of few rows.
    Rows rows
    Split* best  # (nodes,)
    Cell* lefts  # (nodes, outputs)
    int32_t* levels  # (nodes, max_levels)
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
    Split* best
    int32_t* best_levels
    # The rest is the thread's own scratch space.
    Cell* missing  # (outputs,), like the next three
    Cell* left
    Cell* other_left
    Cell* best_left
    int32_t* listed  # (most_bins,), like the next three: the bins that may hold something
    Ranked* ranked
    double* bounds
    uint8_t* touched  # all 0 between uses, like the next
    Cell* summed  # (most_bins, outputs)
    int64_t* below  # (outputs, 2, most_bins): ZERO plus the sums before each listed bin
    uint32_t* rows  # (most_rows,)
    Pair* pairs  # (most_rows, outputs)

# Adding a small integer to these bits of a double adds it to that double, which converts it.
cdef int64_t ZERO = ls_bits(LS_ROUNDER)


cdef inline double split_score(const Search* s, const Cell* left, double* lean) noexcept nogil:
    """Return a candidate's score, or LS_NO_SPLIT. `lean` gets the left cover less the right."""
    cdef double total = 0, left_cover = 0, right_cover = 0, a, b
    cdef Py_ssize_t k, count = s.batch.n_outputs
    cdef const Rules* rules = s.batch.rules
    cdef const Node* nodes = s.nodes
    cdef int64_t grad, hess
    for k in range(count):
        left_cover += left[k].hess * rules[k].hess_unit
        right_cover += (nodes[k].hess - left[k].hess) * rules[k].hess_unit
    lean[0], a = left_cover - right_cover, min(left_cover, right_cover)
    if not (a > 0 and a / count >= rules.min_child_weight):
        return LS_NO_SPLIT
    for k in range(count):
        grad, hess = nodes[k].grad - left[k].grad, nodes[k].hess - left[k].hess
        a = ls_weight(rules[k], left[k].grad, left[k].hess, nodes[k].lower, nodes[k].upper)
        b = ls_weight(rules[k], grad, hess, nodes[k].lower, nodes[k].upper)
        if s.monotone and s.monotone * (b - a) < 0:
            return LS_NO_SPLIT
        total += ls_score(rules[k], left[k].grad, left[k].hess, a) + ls_score(
            rules[k], grad, hess, b)
    return total


cdef bint is_too_light(const Search* s) noexcept nogil:
    """Tell whether the lighter child of any split is sure to fail `min_child_weight`."""
    cdef Py_ssize_t k, count = s.batch.n_outputs
    cdef double cover = 0
    for k in range(count):  # The extra steps exceed any rounding in the children's covers.
        cover += (s.nodes[k].hess + 4096 * count) * s.batch.rules[k].hess_unit
    return 0.500001 * cover / count < s.batch.rules.min_child_weight


cdef inline void keep(Search* s, const Cell* left, double score, int bin, bint default_left,
                      int n_levels) noexcept nogil:
    s.best[0] = Split(0, left.hess, score, 0, 0, s.feature, bin, default_left, n_levels)
    memcpy(s.best_left, left, s.batch.n_outputs * sizeof(Cell))


cdef inline const Cell* cell_at(const Search* s, Py_ssize_t output, Py_ssize_t bin) noexcept nogil:
    return s.cells + output * s.output_step + bin * s.bin_step


cdef inline bint is_present(const Search* s, Py_ssize_t bin) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(s.batch.n_outputs):
        if cell_at(s, k, bin).grad | cell_at(s, k, bin).hess:
            return True
    return False


cdef inline void move(const Search* s, Cell* sums, Py_ssize_t bin, int sign) noexcept nogil:
    """Add a bin to the sums, or take it away."""
    cdef Py_ssize_t k
    for k in range(s.batch.n_outputs):
        sums[k].grad += sign * cell_at(s, k, bin).grad
        sums[k].hess += sign * cell_at(s, k, bin).hess


cdef inline void fill(const Search* s, Cell* sums) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(s.batch.n_outputs):
        sums[k] = Cell(s.nodes[k].grad, s.nodes[k].hess)


cdef Py_ssize_t gather_rows(Search* s, Py_ssize_t id) noexcept nogil:
    """Copy the numbers and gradients of a node's live rows to scratch space, and count them."""
    cdef Rows given = s.batch.rows
    cdef Py_ssize_t i, k, shard, first, count = 0, width = s.batch.n_outputs
    cdef Span span
    for shard in range(given.n_shards):
        span = given.spans[2 * (id * given.n_shards + shard) + LIVE]
        first = shard * given.shard_size
        for i in range(span.begin, span.end):
            s.rows[count] = first + given.rows[first + i]
            count += 1
    for k in range(width):
        for i in range(count):
            s.pairs[i * width + k] = given.pairs[k * given.n_rows + s.rows[i]]
    return count


cdef inline void add_rows(Search s, const Code* column, Py_ssize_t count,
                          Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t i, k, code
    for i in range(count):
        code = column[s.rows[i]]
        s.touched[code] = True
        for k in range(width):
            ls_add(s.summed + code * width + k, ls_widen(s.pairs + i * width + k))


cdef void sum_rows(Search* s, Py_ssize_t count) noexcept nogil:
    """Sum the gathered rows by the feature's bins, and list the bins that they touch."""
    cdef Rows given = s.batch.rows
    cdef const char* column = given.columns + s.feature * given.n_rows * given.code_size
    cdef Py_ssize_t width = s.batch.n_outputs
    cdef int bin, n_listed = 0, n_bins = s.n_bins
    cdef int32_t* listed = s.listed
    cdef uint8_t* touched = s.touched
    if given.code_size == 1:
        add_rows(s[0], <const uint8_t*>column, count, width)
    elif given.code_size == 2:
        add_rows(s[0], <const uint16_t*>column, count, width)
    else:
        add_rows(s[0], <const uint32_t*>column, count, width)
    for bin in range(n_bins):
        listed[n_listed] = bin
        n_listed += touched[bin]
    memset(touched, 0, n_bins + 1)
    s.cells, s.output_step, s.bin_step, s.n_listed = s.summed, 1, width, n_listed


cdef void clear_sums(Search* s) noexcept nogil:
    cdef Py_ssize_t i, size = s.batch.n_outputs * sizeof(Cell)
    if 4 * s.n_listed > s.n_bins:
        memset(s.summed, 0, s.n_bins * size)
    else:
        for i in range(s.n_listed):
            memset(<Cell*>cell_at(s, 0, s.listed[i]), 0, size)
    memset(<Cell*>cell_at(s, 0, s.n_bins), 0, size)  # the missing values


cdef void read_histogram(Search* s, const Cell* histogram) noexcept nogil:
    """Point to the feature's cells, and list the bins that hold something."""
    cdef Py_ssize_t k
    cdef int bin, n_listed = 0, n_bins = s.n_bins
    cdef int64_t* bits = s.below
    cdef int32_t* listed = s.listed
    cdef const Cell* cells
    s.cells, s.output_step, s.bin_step = histogram + s.batch.indptr[s.feature], s.batch.n_cells, 1
    memset(bits, 0, n_bins * sizeof(int64_t))
    for k in range(s.batch.n_outputs):
        cells = cell_at(s, k, 0)
        for bin in range(n_bins):
            bits[bin] |= cells[bin].grad | cells[bin].hess
    for bin in range(n_bins):
        listed[n_listed] = bin
        n_listed += bits[bin] != 0
    s.n_listed = n_listed


cdef void sum_bins(Search* s) noexcept nogil:
    """Find each output's sums before every listed bin, and its sums over the missing values."""
    cdef Py_ssize_t i, k, count = s.n_listed, size = s.batch.most_bins, step = s.bin_step
    cdef const int32_t* listed = s.listed
    cdef int64_t* below
    cdef const Cell* cells
    cdef int64_t grad, hess
    s.has_missing = False
    for k in range(s.batch.n_outputs):
        cells, below = cell_at(s, k, 0), s.below + 2 * k * size
        grad = hess = below[0] = below[size] = ZERO
        for i in range(count):
            grad += cells[listed[i] * step].grad
            hess += cells[listed[i] * step].hess
            below[i + 1], below[size + i + 1] = grad, hess
        s.missing[k] = Cell(s.nodes[k].grad - (grad - ZERO), s.nodes[k].hess - (hess - ZERO))
        s.has_missing |= (s.missing[k].grad | s.missing[k].hess) != 0


cdef inline void bound_scores(Search* s, Py_ssize_t count, bint missing_left,
                              bint is_plain) noexcept nogil:
    """Give each candidate the highest score of any weights, which is NaN or infinite if none is."""
    cdef Py_ssize_t i, k
    cdef double* bounds = s.bounds
    cdef const int64_t* grad
    cdef const int64_t* hess
    cdef Cell left, right
    cdef Rules rules
    cdef double gl, hl, gr, hr, all_grad, all_hess, alpha, ridge, scale
    memset(bounds, 0, count * sizeof(double))
    for k in range(s.batch.n_outputs):
        grad, rules = s.below + 2 * k * s.batch.most_bins, s.batch.rules[k]
        hess, left = grad + s.batch.most_bins, s.missing[k] if missing_left else Cell(0, 0)
        right = Cell(s.nodes[k].grad - left.grad, s.nodes[k].hess - left.hess)
        all_grad, all_hess = s.nodes[k].grad, s.nodes[k].hess
        # Lower penalties keep the bound valid: against overflow, and where rounding cancels.
        alpha = 0.999999 * rules.reg_alpha / rules.grad_unit
        ridge = min(rules.reg_lambda / rules.hess_unit, 1e100)
        scale = 1.000000001 * rules.grad_unit * rules.grad_unit / rules.hess_unit
        for i in range(count):  # The compiler vectorises this loop.
            if is_plain:
                gl = ls_from_bits(grad[i] + left.grad) - LS_ROUNDER
                hl = ls_from_bits(hess[i] + left.hess) - LS_ROUNDER
                gr, hr = all_grad - gl, all_hess - hl
            else:
                gl = max(fabs(ls_to_double(grad[i] - ZERO + left.grad)) - alpha, 0.0)
                gr = max(fabs(ls_to_double(right.grad - (grad[i] - ZERO))) - alpha, 0.0)
                hl = ls_to_double(hess[i] - ZERO + left.hess)
                hr = ls_to_double(right.hess - (hess[i] - ZERO))
            hl, hr = max(hl + ridge, 0.0), max(hr + ridge, 0.0)
            bounds[i] += (gl * gl * hr + gr * gr * hl) / (hl * hr) * scale


cdef inline double score_at(Search* s, Py_ssize_t at, bint missing_left,
                            double* lean) noexcept nogil:
    """Score the candidate that sends the first `at` listed bins left, whose sums go in `left`."""
    cdef Py_ssize_t k, size = s.batch.most_bins
    for k in range(s.batch.n_outputs):
        s.left[k].grad = s.below[2 * k * size + at] - ZERO + missing_left * s.missing[k].grad
        s.left[k].hess = s.below[(2 * k + 1) * size + at] - ZERO + missing_left * s.missing[k].hess
    return split_score(s, s.left, lean)


cdef void search_numbers(Search* s) noexcept nogil:
    """Try the threshold after each listed bin. After an empty bin, one would tie and lose."""
    cdef Py_ssize_t i, top, count = s.n_listed + 1
    cdef int missing_left
    cdef int64_t n_hopeful
    cdef const double* bounds = s.bounds
    cdef double bar, score, lean = 0
    if s.n_listed and s.listed[s.n_listed - 1] == s.n_bins - 1:
        count -= 1  # No threshold follows the last bin.
    for missing_left in range(1 + s.has_missing):
        if s.batch.is_plain:
            bound_scores(s, count, missing_left, True)
        else:
            bound_scores(s, count, missing_left, False)
        bar, n_hopeful, top = s.best.score - 1e-290, 0, count - 1
        for i in range(count):
            n_hopeful += not bounds[i] < bar
        if n_hopeful == 0:
            continue
        for i in range(count):
            top = i if bounds[i] > bounds[top] else top
        bar = max(bar, score_at(s, top, missing_left, &lean) - 1e-290)
        for i in range(count):
            if bounds[i] < bar:
                continue
            score = score_at(s, i, missing_left, &lean)
            if score > s.best.score:
                keep(s, s.left, score, s.listed[i - 1] + 1 if i else 0,
                     missing_left if s.has_missing else lean > 0, 0)
                bar = max(bar, score - 1e-290)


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
            cell = cell_at(s, k, s.ranked[i].bin)[0]
            gain += free_score(rules[k], cell.grad, cell.hess)
        gain -= free_score(rules[k], s.nodes[k].grad - s.missing[k].grad,
                           s.nodes[k].hess - s.missing[k].hess)
        if gain > most:
            lead, most = k, gain
    for i in range(n_present):
        cell = cell_at(s, lead, s.ranked[i].bin)[0]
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
    for i in range(s.n_listed):
        if is_present(s, s.listed[i]):
            s.ranked[n_present].bin = s.listed[i]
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
    cdef Py_ssize_t k, feature, n_rows = 0, width = b.n_outputs
    cdef Search s = (<Search*>b.searches)[thread]
    cdef double own = 0
    cdef const uint8_t* allowed = b.allowed + node * b.n_features
    cdef const Cell* histogram = b.histograms[node]
    cdef Split best = Split(0, 0, LS_NO_SPLIT, 0, 0, -1, 0, 0, 0)
    s.batch, s.nodes = b, b.nodes + node * width
    s.best, s.best_levels = &best, b.levels + node * b.max_levels
    if histogram == NULL:
        n_rows = gather_rows(&s, b.ids[node])
    for feature in range(0 if is_too_light(&s) else b.n_features):
        if not allowed[feature] or b.indptr[feature] == b.indptr[feature + 1]:
            continue
        s.feature, s.monotone = feature, b.monotone[feature]
        s.n_bins = b.indptr[feature + 1] - b.indptr[feature]
        if histogram == NULL:
            sum_rows(&s, n_rows)
        else:
            read_histogram(&s, histogram)
        sum_bins(&s)
        if b.categorical[feature]:
            search_levels(&s)
        else:
            search_numbers(&s)
        if histogram == NULL:
            clear_sums(&s)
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
    cdef list arrays

    def __init__(self, cuts, rules, setup, Py_ssize_t n_rows, Py_ssize_t most_rows, int n_threads):
        """Of the tree's `n_rows`, a node without a histogram will have at most `most_rows`."""
        cdef Batch* b = &self.batch
        cdef Py_ssize_t width = len(rules), size = cuts.n_bins.max(initial=1) + PADDING
        cdef Search* s
        self.n_threads, self.arrays = n_threads, []
        b.n_outputs, b.n_features, b.n_cells = width, len(cuts.n_bins), len(cuts.values)
        b.most_bins, b.max_levels = size, setup.max_levels
        b.rules, b.monotone = <const Rules*>self.hold(rules), <int8_t*>self.hold(setup.monotone)
        b.is_plain = b.rules.reg_alpha == 0 and n_rows < 1 << 21
        b.indptr = <const int64_t*>self.hold(cuts.indptr)
        b.categorical = <const uint8_t*>self.hold(np.ascontiguousarray(cuts.categorical, np.uint8))
        b.searches = self.zeros(n_threads * sizeof(Search))
        for thread in range(n_threads):
            s = <Search*>b.searches + <int>thread
            s.missing = <Cell*>self.zeros(4 * width * sizeof(Cell))
            s.left, s.other_left = s.missing + width, s.missing + 2 * width
            s.best_left = s.missing + 3 * width
            s.listed, s.touched = <int32_t*>self.zeros(4 * size), <uint8_t*>self.zeros(size)
            s.ranked = <Ranked*>self.zeros(size * sizeof(Ranked))
            s.bounds = <double*>self.zeros(8 * size)
            s.below = <int64_t*>self.zeros(16 * size * width)
            s.summed = <Cell*>self.zeros((most_rows > 0) * size * width * sizeof(Cell))
            s.rows = <uint32_t*>self.zeros(4 * most_rows)
            s.pairs = <Pair*>self.zeros(most_rows * width * sizeof(Pair))

    cdef void* hold(self, array) except? NULL:
        self.arrays.append(array)
        return address(array)

    cdef void* zeros(self, Py_ssize_t size) except? NULL:
        return self.hold(np.zeros(size + 64, np.uint8))  # No two threads share a cache line.

    def best_splits(self, nodes, ids, allowed, histograms, rows):
        """Return each node's best split, and its two children as NODE (nodes, 2, outputs).

        A split's `score` is its gain, and its `left_hess` is the first output's. `ids` is int32,
        and `allowed` is uint8 (nodes, features). Each histogram is int64 (outputs, bins, 2), or
        None for a node that is to be summed from `rows`, the result of `VectorRows.arrays`.
        """
        cdef Batch b = self.batch
        if rows is not None:
            node_rows, columns, pairs = rows
            spans = node_rows.spans
            b.rows = Rows(columns.shape[1], spans.shape[1], node_rows.shard_size, columns.itemsize,
                          <uint16_t*>address(node_rows.rows), <Span*>address(spans),
                          <char*>address(columns), <Pair*>address(pairs))
        b.ids = <const int32_t*>address(ids)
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
