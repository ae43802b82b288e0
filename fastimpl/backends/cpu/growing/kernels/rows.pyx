"""Tracking which rows are in which node of the growing tree.

A shard is a run of at most 65,536 rows. It keeps their numbers in 16 bits and sorts them into nodes
by itself, so threads never exchange rows. A node has two spans, or ranges, in each shard's list.
Its live rows are those that the tree learns from. Its idle rows were not sampled or have a gradient
and a Hessian of zero, and only receive the leaf values.
"""

import numpy as np

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fastimpl.backends.cpu.intrinsics cimport Code, Pair, ls_deal
from fastimpl.backends.cpu.growing.kernels.spans cimport IDLE, LIVE, Size, Span
from fastimpl.backends.cpu.ordering cimport first_at_least
from fastimpl.runtime.threads cimport run_tasks
from fastimpl.runtime.buffers cimport address
from fastimpl.formulas.gain cimport Split, ls_fixed_square
from fastimpl.formulas.scalar cimport ls_fixed_gradient, ls_fixed_hessian, ls_uniform

cdef enum:
    SMALLEST_SHARD = 2048
    SHARDS_PER_THREAD = 4
    LARGEST_SHARD = 65536
    BATCH = 1024  # rows whose sides are found before they are moved
    FEW_ROWS = 48  # For fewer rows, one plain loop is quicker than three vectorised ones.
    SLACK = 64  # Spare room is needed because ls_deal writes whole vectors.


ctypedef struct Shards:
    Py_ssize_t n_rows, n_shards, shard_size
    uint16_t* rows
    Span* spans  # (nodes, shards, 2)
    Size* sizes  # by node
    uint16_t* spare_rows  # (threads, shard_size + SLACK)
    uint8_t* spare_flags  # (threads, shard_size); all 0 between uses


cdef inline Span* spans_of(const Shards* s, Py_ssize_t node, Py_ssize_t shard) noexcept nogil:
    return s.spans + 2 * (node * s.n_shards + shard)


cdef inline int rows_in(const Shards* s, Py_ssize_t shard) noexcept nogil:
    return min(s.shard_size, s.n_rows - shard * s.shard_size)


cdef inline Size size_of(const Shards* s, Py_ssize_t node) noexcept nogil:
    cdef Size size = Size(0, 0)
    cdef const Span* spans
    cdef Py_ssize_t shard
    for shard in range(s.n_shards):
        spans = spans_of(s, node, shard)
        size.live += spans[LIVE].end - spans[LIVE].begin
        size.idle += spans[IDLE].end - spans[IDLE].begin
    return size


cdef Py_ssize_t shard_size_for(Py_ssize_t n_rows, Py_ssize_t n_threads) noexcept:
    """Give each thread the same number of shards, and several if they stay large."""
    cdef Py_ssize_t each = (n_rows - 1) // (n_threads * LARGEST_SHARD) + 1
    if n_threads > 1:
        each = max(each, min(n_rows // (n_threads * 2 * SMALLEST_SHARD), SHARDS_PER_THREAD))
    cdef Py_ssize_t n_shards = max(min(each * n_threads, n_rows // SMALLEST_SHARD), 1)
    return max(n_rows - 1, 0) // n_shards // 64 * 64 + 64  # Shards share no cache lines.


ctypedef struct Start:
    Shards shards
    const float* grad  # NULL leaves all rows idle
    const float* hess
    const float* weights
    double grad_scale, hess_scale, subsample
    uint64_t key, first_row
    Pair* pairs
    bint wants_squares
    int64_t* sums  # (shards, 4): gradients, Hessians, squares, and then the largest Hessian


cdef inline void round_gradients(const Start* s, Py_ssize_t first, int count,
                                 bint weighted) noexcept nogil:
    cdef Py_ssize_t i
    cdef double weight, grad_scale = s.grad_scale, hess_scale = s.hess_scale
    for i in range(first, first + count):
        weight = s.weights[i] if weighted else 1.0
        s.pairs[i].grad = ls_fixed_gradient(s.grad[i] * weight, grad_scale)
        s.pairs[i].hess = ls_fixed_hessian(s.hess[i] * weight, hess_scale)


cdef int64_t sum_squares(const Start* s, Py_ssize_t first, int count) noexcept nogil:
    cdef Py_ssize_t i
    cdef int64_t total = 0
    if s.weights == NULL:
        for i in range(first, first + count):
            total += ls_fixed_square(s.pairs[i].grad, 1.0)
    else:
        for i in range(first, first + count):
            total += ls_fixed_square(s.pairs[i].grad, s.weights[i])
    return total


cdef void start_task(void* context, Py_ssize_t shard, int thread) noexcept nogil:
    cdef Start s = (<Start*>context)[0]
    cdef Py_ssize_t i, first = shard * s.shards.shard_size
    cdef int count = rows_in(&s.shards, shard), n_live = 0, n_idle = 0
    cdef uint16_t* rows = s.shards.rows + first
    cdef uint16_t* spare = s.shards.spare_rows + thread * (s.shards.shard_size + SLACK)
    cdef uint8_t* idle = s.shards.spare_flags + thread * s.shards.shard_size
    cdef Pair* pairs = s.pairs + first
    cdef int64_t grad = 0, hess = 0
    cdef int32_t largest = 0
    for i in range(count):
        rows[i] = i
    if s.grad != NULL:
        if s.weights == NULL:
            round_gradients(&s, first, count, False)
        else:
            round_gradients(&s, first, count, True)
        if s.subsample < 1:
            for i in range(count):
                (<uint64_t*>pairs)[i] &= -<uint64_t>(
                    ls_uniform(s.key, s.first_row + first + i) < s.subsample)
        for i in range(count):
            grad += pairs[i].grad
            hess += pairs[i].hess
            largest = max(largest, pairs[i].hess)
            n_idle += (pairs[i].grad | pairs[i].hess) == 0
        n_live = count - n_idle
        if n_idle:
            for i in range(count):
                idle[i] = (<uint64_t*>pairs)[i] == 0
            ls_deal(rows, idle, count, rows, spare)
            memcpy(rows + n_live, spare, n_idle * sizeof(uint16_t))
            memset(idle, 0, count)
    s.sums[4 * shard], s.sums[4 * shard + 1], s.sums[4 * shard + 3] = grad, hess, largest
    s.sums[4 * shard + 2] = sum_squares(&s, first, count) if s.wants_squares else 0
    spans_of(&s.shards, 0, shard)[LIVE] = Span(0, n_live)
    spans_of(&s.shards, 0, shard)[IDLE] = Span(n_live, count)


ctypedef struct Test:
    # A numeric bin goes right when `bin - first`, unsigned, is below `count`. As missing is the
    # highest code, that covers both of its directions.
    uint32_t first, count, missing
    uint8_t* levels  # categorical: one bit for each code, set where it goes right


cdef inline bint goes_right(Test test, uint32_t code) noexcept nogil:
    if test.levels != NULL:
        return test.levels[code >> 3] >> (code & 7) & 1
    return code - test.first < test.count


ctypedef struct Partition:
    Shards shards
    const Split* splits
    const Test* tests
    Py_ssize_t n_splits, n_groups
    int code_size  # 0 for the sparse layout
    const char* columns
    const int64_t* column_starts
    const int32_t* column_rows
    const uint32_t* column_bins


cdef inline void gather(const Code* column, const uint16_t* rows, Py_ssize_t count,
                        Code* codes) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(count // 8):
        for j in range(8):
            codes[8 * i + j] = column[rows[8 * i + j]]
    for i in range(count - count % 8, count):
        codes[i] = column[rows[i]]


cdef inline void flag_codes(const Code* codes, int count, Test test, uint8_t* flags) noexcept nogil:
    """Flag the codes that go right, by comparisons that are no wider than a code if possible."""
    cdef uint32_t last = min(test.first + test.count - 1, <uint32_t><Code>-1)
    cdef Code first = test.first, extent = last - test.first
    cdef int i
    if test.levels == NULL and test.count and test.first <= last:
        for i in range(count):
            flags[i] = <Code>(codes[i] - first) <= extent
    else:
        for i in range(count):
            flags[i] = goes_right(test, codes[i])


cdef int deal_rows(const Code* column, Test test, uint16_t* rows, int count,
                   uint16_t* spare) noexcept nogil:
    """Put the rows that go left first, keeping their order, and return how many they are."""
    cdef Code gathered[BATCH]
    cdef uint8_t flags[BATCH]
    cdef const Code* codes
    cdef int size, done = 0, n_left = 0
    cdef uint16_t row
    if count < FEW_ROWS:
        for done in range(count):
            rows[n_left] = spare[done - n_left] = row = rows[done]
            n_left += not goes_right(test, column[row])
        done = count
    while done < count:
        size = min(<int>BATCH, count - done)
        codes = column + rows[done]
        if rows[done + size - 1] - rows[done] >= size:  # Rows ascend, so these have gaps.
            gather(column, rows + done, size, gathered)
            codes = gathered
        flag_codes(codes, size, test, flags)
        n_left += ls_deal(rows + done, flags, size, rows + n_left, spare + done - n_left)
        done += size
    memcpy(rows + n_left, spare, (count - n_left) * sizeof(uint16_t))
    return n_left


cdef int deal_sparse_rows(const Partition* p, Py_ssize_t feature, Test test, Py_ssize_t first,
                          uint16_t* rows, int count, uint16_t* spare,
                          uint8_t* flags) noexcept nogil:
    """Flag the rows that do not follow the missing values, and split on the flags as a column."""
    cdef bint default = goes_right(test, test.missing)
    cdef Py_ssize_t i, entry, end = p.column_starts[feature + 1]
    cdef Py_ssize_t begin = first_at_least(p.column_rows, p.column_starts[feature], end,
                                           first + rows[0])
    end = first_at_least(p.column_rows, begin, end, first + rows[count - 1] + 1)
    cdef bint few_rows = 32 * count < end - begin
    for i in range(count if few_rows else end - begin):
        entry = (first_at_least(p.column_rows, begin, end, first + rows[i]) if few_rows
                 else begin + i)
        if entry < end:
            flags[p.column_rows[entry] - first] = goes_right(test, p.column_bins[entry]) != default
    cdef int lowest = rows[0], highest = rows[count - 1]
    count = deal_rows(flags, Test(not default, 1, 0, NULL), rows, count, spare)
    memset(flags + lowest, 0, highest + 1 - lowest)
    return count


cdef void partition_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Partition* p = <Partition*>context
    cdef Shards* s = &p.shards
    cdef Py_ssize_t shard = index // p.n_groups, group = index % p.n_groups
    cdef Py_ssize_t k, first = shard * s.shard_size
    cdef uint16_t* spare = s.spare_rows + thread * (s.shard_size + SLACK)
    cdef uint16_t* rows
    cdef const char* column
    cdef Span span
    cdef int kind, count, n_left
    for k in range(group * p.n_splits // p.n_groups, (group + 1) * p.n_splits // p.n_groups):
        column = p.columns + (p.splits[k].feature * s.n_rows + first) * p.code_size
        for kind in range(2):
            span = spans_of(s, p.splits[k].node, shard)[kind]
            rows, count = s.rows + first + span.begin, span.end - span.begin
            if count == 0:
                n_left = 0
            elif p.code_size == 1:
                n_left = deal_rows(<uint8_t*>column, p.tests[k], rows, count, spare)
            elif p.code_size == 2:
                n_left = deal_rows(<uint16_t*>column, p.tests[k], rows, count, spare)
            elif p.code_size == 4:
                n_left = deal_rows(<uint32_t*>column, p.tests[k], rows, count, spare)
            else:
                n_left = deal_sparse_rows(p, p.splits[k].feature, p.tests[k], first, rows, count,
                                          spare, s.spare_flags + thread * s.shard_size)
            spans_of(s, p.splits[k].left, shard)[kind] = Span(span.begin, span.begin + n_left)
            spans_of(s, p.splits[k].left + 1, shard)[kind] = Span(span.begin + n_left, span.end)
            spans_of(s, p.splits[k].node, shard)[kind] = Span(0, 0)


ctypedef struct Leaves:
    Shards shards
    const float* values
    Py_ssize_t n_nodes
    float* margin


cdef void leaves_task(void* context, Py_ssize_t shard, int thread) noexcept nogil:
    cdef Leaves* leaves = <Leaves*>context
    cdef float* margin = leaves.margin + shard * leaves.shards.shard_size
    cdef const uint16_t* rows = leaves.shards.rows + shard * leaves.shards.shard_size
    cdef Py_ssize_t node, i
    cdef int kind
    cdef float value
    cdef Span span
    for node in range(leaves.n_nodes):
        value = leaves.values[node]
        for kind in range(2):
            span = spans_of(&leaves.shards, node, shard)[kind]
            for i in range(span.begin, span.end):
                margin[rows[i]] += value


@cython.final
cdef class NodeRows:
    """The rows of each node, by shard. The read-only attributes are for `SplitFinder`."""

    cdef Shards shards
    cdef int n_threads
    cdef readonly object rows, spans, sizes, pairs, shard_size
    cdef readonly int64_t common_hess  # the Hessian of every live row, or 0 if they differ
    cdef object spare_rows, spare_flags, sums

    def __init__(self, Py_ssize_t n_rows, int n_threads):
        cdef Py_ssize_t size = shard_size_for(n_rows, n_threads)
        n_shards = max((n_rows + size - 1) // size, 1)
        self.n_threads, self.shard_size = n_threads, size
        self.rows = np.empty(n_rows, np.uint16)
        self.spans = np.empty((128, n_shards, 2, 2), np.int32)
        self.sizes = np.empty((128, 2), np.int64)
        self.sums = np.empty((n_shards, 4), np.int64)
        self.spare_rows = np.empty((n_threads, size + SLACK), np.uint16)
        self.spare_flags = np.zeros((n_threads, size), np.uint8)
        self.shards = Shards(
            n_rows, n_shards, size, <uint16_t*>address(self.rows), <Span*>address(self.spans),
            <Size*>address(self.sizes), <uint16_t*>address(self.spare_rows),
            <uint8_t*>address(self.spare_flags))

    def start(self, grad, hess, weights, double grad_unit, double hess_unit, double subsample,
              uint64_t key, uint64_t first_row, bint wants_squares):
        """Round float32 gradients, put every row in the root and return its sums."""
        if self.pairs is None:
            self.pairs = np.empty((self.shards.n_rows, 2), np.int32)
        return self.run_start(Start(
            self.shards, <const float*>address(grad), <const float*>address(hess),
            <const float*>address(weights), 1 / grad_unit, 1 / hess_unit, subsample, key,
            first_row, <Pair*>address(self.pairs), wants_squares, NULL))

    def start_idle(self):
        """Put every row in the root as an idle row, ready to replay a finished tree."""
        self.run_start(Start(self.shards, NULL, NULL, NULL, 0, 0, 1, 0, 0, NULL, False, NULL))

    cdef run_start(self, Start start):
        cdef int64_t grad = 0, hess = 0, squares = 0, largest = 0
        cdef Py_ssize_t shard
        start.sums = <int64_t*>address(self.sums)
        with nogil:
            run_tasks(start_task, &start, self.shards.n_shards, self.n_threads,
                      self.shards.n_rows * (0.05 if start.grad == NULL else 0.7))
        for shard in range(self.shards.n_shards):
            grad += start.sums[4 * shard]
            hess += start.sums[4 * shard + 1]
            squares += start.sums[4 * shard + 2]
            largest = max(largest, start.sums[4 * shard + 3])
        self.shards.sizes[0] = size_of(&self.shards, 0)
        self.common_hess = largest if hess == largest * self.shards.sizes[0].live else 0
        return grad, hess, squares

    def partition(self, bins, records, levels):
        """Move the rows of each SPLIT record's node to its two children."""
        cdef Partition p
        cdef Py_ssize_t k, n_nodes = 0, n_moved = 0
        cdef Size parent, left
        p.splits, p.n_splits = <const Split*>address(records), len(records)
        for k in range(p.n_splits):
            n_nodes = max(n_nodes, p.splits[k].left + 2)
            parent = self.shards.sizes[p.splits[k].node]
            n_moved += parent.live + parent.idle
        if n_nodes > len(self.spans):
            self.spans = np.resize(self.spans, (2 * n_nodes, *self.spans.shape[1:]))
            self.sizes = np.resize(self.sizes, (2 * n_nodes, 2))
            self.shards.spans = <Span*>address(self.spans)
            self.shards.sizes = <Size*>address(self.sizes)

        tests = make_tests(p.splits, p.n_splits, levels, <const int64_t*>address(bins.cuts.indptr))
        p.shards, p.tests = self.shards, <const Test*>address(tests)
        p.n_groups = max(min(p.n_splits, 2 * (self.n_threads - 1) // self.shards.n_shards), 1)
        arrays = dict(bins.arrays)
        p.columns = <const char*>address(arrays.get("columns"))
        p.code_size = arrays["columns"].itemsize if "columns" in arrays else 0
        p.column_starts = <const int64_t*>address(arrays.get("column_starts"))
        p.column_rows = <const int32_t*>address(arrays.get("column_rows"))
        p.column_bins = <const uint32_t*>address(arrays.get("column_bins"))
        with nogil:
            run_tasks(partition_task, &p, p.shards.n_shards * p.n_groups, self.n_threads, n_moved)
        for k in range(p.n_splits):
            parent, left = p.shards.sizes[p.splits[k].node], size_of(&p.shards, p.splits[k].left)
            p.shards.sizes[p.splits[k].node] = Size(0, 0)
            p.shards.sizes[p.splits[k].left] = left
            p.shards.sizes[p.splits[k].left + 1] = Size(parent.live - left.live,
                                                        parent.idle - left.idle)

    def add_leaves(self, values, margin):
        """Add float32 `values[node]` to the float32 `margin` of each row in that node."""
        cdef Leaves leaves = Leaves(
            self.shards, <const float*>address(values), len(values), <float*>address(margin))
        with nogil:
            run_tasks(leaves_task, &leaves, self.shards.n_shards, self.n_threads,
                      0.6 * self.shards.n_rows)


cdef bytearray make_tests(const Split* splits, Py_ssize_t n_splits, levels,
                          const int64_t* indptr):
    """Return one `Test` for each split, followed by the bit sets that they point to."""
    cdef Py_ssize_t i, k, size = n_splits * sizeof(Test)
    cdef uint32_t n_bins
    for k in range(n_splits):
        if splits[k].n_levels:
            size += (indptr[splits[k].feature + 1] - indptr[splits[k].feature]) // 8 + 1
    memory = bytearray(size)
    cdef Test* tests = <Test*>address(memory)
    cdef uint8_t* bits = <uint8_t*>(tests + n_splits)
    cdef const int32_t* listed = <const int32_t*>address(levels)
    cdef Py_ssize_t max_levels = levels.shape[1]
    for k in range(n_splits):
        n_bins = indptr[splits[k].feature + 1] - indptr[splits[k].feature]
        tests[k] = Test(splits[k].bin, n_bins + 1 - splits[k].default_left - splits[k].bin, n_bins,
                        NULL)
        if splits[k].n_levels:
            tests[k].levels = bits
        for i in range(k * max_levels, k * max_levels + splits[k].n_levels):
            bits[listed[i] >> 3] |= 1 << (listed[i] & 7)
        bits += n_bins // 8 + 1 if splits[k].n_levels else 0
    return memory
