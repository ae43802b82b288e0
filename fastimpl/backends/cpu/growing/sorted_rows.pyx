"""The rows of `tree_method="exact"`, with each column's values sorted once.

A batch of nodes is searched in one pass over each column, which keeps running sums for every node.
"""

import numpy as np

from fastimpl.backends.records import LEVEL, SPLIT, Splits
from fastimpl.data.block import SparseBlock, to_sparse

cimport cython
from libc.math cimport fabs
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fastimpl.backends.cpu.predicting.forest cimport Forest, Rows, value_at
from fastimpl.formulas.gain cimport (
    LS_NO_SPLIT, Node, Rules, Split, ls_left_is_heavier, ls_split_score
)
from fastimpl.formulas.keys cimport ls_bits_of_key, ls_key_of_bits
from fastimpl.formulas.scalar cimport ls_fixed_gradient, ls_fixed_hessian, ls_uniform
from fastimpl.runtime.buffers cimport address
from fastimpl.runtime.threads cimport run_tasks


cdef extern from *:
    void prefetch "__builtin_prefetch"(const void* address) noexcept nogil

cdef float LOWEST_THRESHOLD = np.finfo(np.float32).min

cdef enum:
    AHEAD = 24  # A pass asks for the row of the entry that it will reach this much later.
    TASK_ROWS = 16384
    TASK_ENTRIES = 16384
    STRIPE_VALUES = 16384


cdef struct Row:
    int32_t grad, hess
    int32_t node
    int32_t place  # that of its node in the batch, or -1 if it adds to no node there


cdef struct Tally:  # what one thread knows of one node, during a pass
    int64_t grad, hess  # over the entries so far
    double all_grad, all_hess  # over the node's rows, in their true units
    double bar  # A candidate can match the best one only if its unconstrained score reaches this.
    int64_t missing_grad, missing_hess
    uint32_t key  # that of the last entry, or 0 before the first
    int32_t feature  # The running sums are stale unless this is the current column.


cdef struct Best:
    Split split
    uint32_t below, above  # the keys on each side of the cut; `below` is 0 if there is none


cdef struct Search:
    Rules rules
    const int64_t* starts
    const int64_t* tasks  # the first column of each task
    const uint64_t* entries  # A sort key is in the upper half, and a row in the lower.
    const Row* rows
    const Node* nodes
    const uint8_t* used
    const uint8_t* allowed
    const int8_t* monotone
    Tally* tallies
    Best* bests
    Py_ssize_t n_rows, n_features, n_nodes


cdef struct Move:
    Rows values
    Row* rows
    const Split* splits  # by node id
    const float* thresholds


cdef inline float float_of(uint32_t key) noexcept nogil:
    cdef uint32_t bits = ls_bits_of_key(key)
    cdef float value
    memcpy(&value, &bits, 4)
    return value


cdef inline bint precedes(const Split* a, const Split* b) noexcept nogil:
    """Of equal scores, the lower feature wins, and then missing values on the right."""
    if a.score != b.score or a.feature != b.feature:
        return a.score > b.score or (a.score == b.score and a.feature < b.feature)
    return a.bin < b.bin


cdef inline bint is_promising(const Rules* rules, const Tally* tally, int64_t grad,
                              int64_t hess) noexcept nogil:
    """Compare an upper bound on a candidate's score with the bar, without dividing."""
    cdef double left = grad * rules.grad_unit, below = hess * rules.hess_unit
    cdef double right = tally.all_grad - left, above = tally.all_hess - below
    # Subtracting in float64 may have lost a small right child, so the bound allows for that.
    right = fabs(right) + 1e-15 * fabs(left)
    below, above = below + rules.reg_lambda, above - 1e-15 * fabs(below) + rules.reg_lambda
    return (left * left * above + right * right * below >= tally.bar * below * above) | (above <= 0)


cdef void consider(const Search* search, Tally* tally, Best* best, int32_t place, int side,
                   uint32_t key) noexcept nogil:
    cdef int64_t grad = tally.grad + side * tally.missing_grad
    cdef int64_t hess = tally.hess + side * tally.missing_hess
    cdef const Node* node = search.nodes + place
    if search.allowed and not search.allowed[place * search.n_features + tally.feature]:
        return
    cdef double score = ls_split_score(search.rules, node[0], grad, hess,
                                       search.monotone[tally.feature])
    cdef Split split = Split(grad, hess, score, 0, 0, tally.feature, side, side, 0)
    if score > LS_NO_SPLIT and precedes(&split, &best.split):
        if not tally.missing_grad | tally.missing_hess:
            split.default_left = ls_left_is_heavier(node[0], hess)
        best[0], tally.bar = Best(split, tally.key, key), score * (1 - 1e-9) - 1e-300


cdef inline void open_column(Tally* tally, int32_t feature, const Node* node) noexcept nogil:
    tally.grad = tally.hess = tally.key = 0
    tally.missing_grad = node.grad if node else 0
    tally.missing_hess = node.hess if node else 0
    tally.feature = feature


cdef inline void scan(const Search* search, Tally* tallies, Best* bests, int32_t feature,
                      bint has_missing) noexcept nogil:
    cdef const uint64_t* first = search.entries + search.starts[feature]
    cdef const uint64_t* end = search.entries + search.starts[feature + 1]
    cdef const uint64_t* entry = first
    cdef const Row* rows = search.rows
    cdef Rules rules = search.rules
    cdef Tally* tally
    cdef Row row
    cdef uint32_t key
    while has_missing and entry < end:
        prefetch(rows + <uint32_t>entry[AHEAD])
        row, entry = rows[<uint32_t>entry[0]], entry + 1
        if row.place >= 0:
            tally = tallies + row.place
            if tally.feature != feature:
                open_column(tally, feature, search.nodes + row.place)
            tally.missing_grad -= row.grad
            tally.missing_hess -= row.hess
    entry = first
    while entry < end:
        prefetch(rows + <uint32_t>entry[AHEAD])
        row, key, entry = rows[<uint32_t>entry[0]], entry[0] >> 32, entry + 1
        if row.place < 0:
            continue
        tally = tallies + row.place
        if not has_missing and tally.feature != feature:
            open_column(tally, feature, NULL)
        if (key != tally.key) & is_promising(&rules, tally, tally.grad, tally.hess):
            consider(search, tally, bests + row.place, row.place, 0, key)
        if has_missing and (key != tally.key) & is_promising(
                &rules, tally, tally.grad + tally.missing_grad, tally.hess + tally.missing_hess):
            consider(search, tally, bests + row.place, row.place, 1, key)
        tally.grad += row.grad
        tally.hess += row.hess
        tally.key = key


cdef void scan_columns(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Search* search = <Search*>context
    cdef Tally* tallies = search.tallies + thread * search.n_nodes
    cdef Best* bests = search.bests + thread * search.n_nodes
    cdef int32_t feature
    for feature in range(search.tasks[task], search.tasks[task + 1]):
        if search.used and not search.used[feature]:
            continue
        if search.starts[feature + 1] - search.starts[feature] == search.n_rows:
            scan(search, tallies, bests, feature, False)
        else:
            scan(search, tallies, bests, feature, True)


cdef void move_rows(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Move* move = <Move*>context
    cdef const Split* split
    cdef Py_ssize_t row
    cdef float x
    for row in range(task * TASK_ROWS, min((task + 1) * TASK_ROWS, move.values.count)):
        split = move.splits + move.rows[row].node
        if split.left:
            x = value_at(&move.values, row, split.feature)
            move.rows[row].node = split.left + (
                (x >= move.thresholds[split.bin]) | ((x != x) & (not split.default_left)))


@cython.final
cdef class SortedRows:
    """Does a `NodePart`'s work on raw values. A split's `bin` is a place among `thresholds`."""

    cdef readonly list thresholds
    cdef object block, is_coded, starts, tasks, entries, row_memory, setup
    cdef Rows values
    cdef Row* rows
    cdef Py_ssize_t n_nodes
    cdef int n_threads

    def __init__(self, block, is_coded, int n_threads):
        """A column that `is_coded` for wide values has no meaningful point between two codes."""
        self.block, self.is_coded, self.n_threads = block, is_coded, n_threads
        self.values = Forest([], block.shape[1], 1).read(block)
        self.row_memory = np.zeros((block.shape[0] + 1, sizeof(Row)), np.uint8)
        self.rows = <Row*>address(self.row_memory)
        self.starts, self.entries = sorted_entries(block)
        firsts = np.searchsorted(self.starts, np.arange(0, self.starts.max(), TASK_ENTRIES))
        self.tasks = np.union1d(firsts, [block.shape[1]]).astype(np.int64)

    def start(self, const float[::1] grad, const float[::1] hess, const float[::1] weights, setup):
        """Round the gradients, sample the rows, put them in the root and return its sums."""
        cdef Rules rules = (<Rules*>address(setup.rules))[0]
        cdef double weight, share = setup.subsample
        cdef double grad_scale = 1 / rules.grad_unit, hess_scale = 1 / rules.hess_unit
        cdef uint64_t key = setup.row_key
        cdef int64_t all_grad = 0, all_hess = 0
        cdef Py_ssize_t i
        self.setup, self.thresholds, self.n_nodes = setup, [LOWEST_THRESHOLD], 1
        memset(self.rows, 0, self.values.count * sizeof(Row))
        for i in range(self.values.count):
            if share >= 1 or ls_uniform(key, i) < share:
                weight = 1 if weights is None else weights[i]
                self.rows[i].grad = ls_fixed_gradient(grad[i] * weight, grad_scale)
                self.rows[i].hess = ls_fixed_hessian(hess[i] * weight, hess_scale)
                all_grad += self.rows[i].grad
                all_hess += self.rows[i].hess
        return all_grad, all_hess

    def find_splits(self, nodes, allowed):
        cdef Py_ssize_t i, n_nodes = len(nodes), size = n_nodes * self.n_threads
        memory = np.empty(size * sizeof(Tally), np.uint8), np.empty(size * sizeof(Best), np.uint8)
        setup = self.setup
        cdef Search search = Search(
            (<Rules*>address(setup.rules))[0], <int64_t*>address(self.starts),
            <int64_t*>address(self.tasks), <uint64_t*>address(self.entries), self.rows,
            <Node*>address(nodes), <uint8_t*>address(setup.features), <uint8_t*>address(allowed),
            <int8_t*>address(setup.monotone), <Tally*>address(memory[0]), <Best*>address(memory[1]),
            self.values.count, len(self.starts) - 1, n_nodes)
        cdef const Node* node
        for i in range(size):
            node = search.nodes + i % n_nodes
            search.tallies[i] = Tally(0, 0, node.grad * search.rules.grad_unit,
                                      node.hess * search.rules.hess_unit, -1, 0, 0, 0, -1)
            search.bests[i] = Best(Split(0, 0, LS_NO_SPLIT, 0, 0, -1, 0, 0, 0), 0, 0)
        self.place_rows(nodes["id"])
        cdef Py_ssize_t n_tasks = len(self.tasks) - 1
        cdef double work = 3.0 * len(self.entries)
        with nogil:
            run_tasks(scan_columns, &search, n_tasks, self.n_threads, work)
        records = np.empty(n_nodes, SPLIT)
        cdef Split* splits = <Split*>address(records)
        for i in range(n_nodes, size):
            if precedes(&search.bests[i].split, &search.bests[i % n_nodes].split):
                search.bests[i % n_nodes] = search.bests[i]
        for i in range(n_nodes):
            splits[i] = search.bests[i].split
            splits[i].bin = self.note_threshold(search.bests[i])
        return Splits(records, np.empty((n_nodes, 0), LEVEL))

    cdef place_rows(self, ids):
        by_node = np.full(self.n_nodes, -1, np.int32)
        by_node[ids] = np.arange(len(ids))
        cdef const int32_t* places = <int32_t*>address(by_node)
        cdef Row* row
        cdef Py_ssize_t i
        for i in range(self.values.count):
            row = self.rows + i
            row.place = places[row.node] if row.grad | row.hess else -1

    cdef Py_ssize_t note_threshold(self, Best best) except -1:
        if not best.below:
            return 0
        cdef float below = float_of(best.below), above = float_of(best.above)
        cdef float midway = <float>((<double>below + above) * 0.5) + <float>0
        is_between = midway > below and not self.is_coded[best.split.feature]
        self.thresholds.append(midway if is_between else above)
        return len(self.thresholds) - 1

    def partition(self, records):
        by_node = np.zeros(self.n_nodes, SPLIT)
        by_node[records["node"]] = records
        thresholds = np.array(self.thresholds, np.float32)
        cdef Move move = Move(self.values, self.rows, <Split*>address(by_node),
                              <float*>address(thresholds))
        with nogil:
            run_tasks(move_rows, &move, (move.values.count + TASK_ROWS - 1) // TASK_ROWS,
                      self.n_threads, 5.0 * move.values.count)
        self.n_nodes += 2 * len(records)

    def add_leaves(self, const float[::1] values, float[::1] margins):
        cdef Py_ssize_t i
        for i in range(self.values.count):
            margins[i] += values[self.rows[i].node]


cdef tuple sorted_entries(block):
    """Return where each column's entries start, and the entries, with AHEAD more at the end.

    Two passes read a stripe of rows at a time, so that no other copy of the values is made.
    """
    cdef int64_t[::1] ends = np.zeros(block.shape[1] + 1, np.int64)
    cdef const int64_t[::1] indptr
    cdef const int32_t[::1] columns
    cdef const uint32_t[::1] bits
    cdef Py_ssize_t i, row, first
    for _, stripe in sparse_stripes(block):
        columns = stripe.indices
        for i in range(columns.shape[0]):
            ends[columns[i] + 1] += 1
    starts = np.cumsum(ends)
    entries, ends = np.zeros(starts.max() + AHEAD, np.uint64), starts.copy()
    cdef uint64_t[::1] out = entries
    for first, stripe in sparse_stripes(block):
        indptr, columns, bits = stripe.indptr, stripe.indices, stripe.values.view(np.uint32)
        for row in range(indptr.shape[0] - 1):
            for i in range(indptr[row], indptr[row + 1]):
                out[ends[columns[i]]] = <uint64_t>ls_key_of_bits(bits[i]) << 32 | (first + row)
                ends[columns[i]] += 1
    for i in np.flatnonzero(np.diff(starts) > 1):
        entries[starts[i]:starts[i + 1]].sort()
    return starts, entries


def sparse_stripes(block):
    """Yield each stripe's first row number, and its rows as a sparse block."""
    if isinstance(block, SparseBlock):
        yield 0, block
        return
    step = max(STRIPE_VALUES // max(block.shape[1], 1), 1)
    for first in range(0, block.shape[0], step):
        yield first, to_sparse(block[first:first + step])
