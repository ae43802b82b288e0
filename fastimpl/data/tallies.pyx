"""The loops of cut_search.py, which defines keys, cells and buckets."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memset

from fastimpl.formulas.cuts cimport (
    Cell, Light, find_light, is_single, ls_heaviest_light, ls_next_light_bin_start
)
from fastimpl.formulas.keys cimport ls_key_of_bits
from fastimpl.runtime.threads cimport run_tasks

import numpy as np


cdef extern from * nogil:
    void __builtin_prefetch(const void* address)


# This dtype mirrors the struct Cell of formulas/cuts.pxd.
CELL = np.dtype([("weight", "i8"), ("inverted_low", "u4"), ("high", "u4")])

# The next pass splits an OPEN cell. A CUT cell starts a bin, and a PLAIN cell lies inside one.
cpdef enum Role:
    PLAIN, OPEN, CUT

cdef enum:
    TILE_COLUMNS = 16
    TILE_ROWS = 512
    SIEVE_SLOTS = 4096

# A sieve is a table that marks the slots, or ranges of keys, that an open cell may overlap. After
# the first passes few values are in open cells, so one look-up rules most of the others out.
# No cell is wider than a slot, so marking the slots of a cell's two ends covers the cell.
cdef struct Sieve:
    uint32_t shift
    uint8_t passes[SIEVE_SLOTS]

cdef struct Job:
    const int64_t* cell_ptr
    const uint32_t* lows
    const uint32_t* highs
    const uint8_t* shifts
    const int64_t* starts
    Cell* buckets
    const int32_t* weights  # NULL if every row weighs 1
    const uint32_t* values  # the bits of float32
    Py_ssize_t n_rows, n_columns, task_columns
    Py_ssize_t row_stride, column_stride  # dense only
    const int64_t* indptr  # sparse only
    const int32_t* indices


cdef inline bint holds(const Job* job, Py_ssize_t cell, uint32_t key) noexcept nogil:
    return key - job.lows[cell] <= job.highs[cell] - job.lows[cell]


cdef inline Cell* bucket_of(const Job* job, Py_ssize_t cell, uint32_t key) noexcept nogil:
    return job.buckets + job.starts[cell] + (<uint64_t>(key - job.lows[cell]) >> job.shifts[cell])


cdef inline void add_key(const Job* job, Cell* bucket, uint32_t key, Py_ssize_t row) noexcept nogil:
    cdef int64_t weight = job.weights[row] if job.weights else 1
    if weight:
        bucket.weight += weight
        bucket.inverted_low = max(bucket.inverted_low, <uint32_t>~key)
        bucket.high = max(bucket.high, key)


cdef void fill_sieve(const Job* job, Py_ssize_t column, Sieve* sieve) noexcept nogil:
    cdef Py_ssize_t cell
    memset(sieve, 0, sizeof(Sieve))
    for cell in range(job.cell_ptr[column], job.cell_ptr[column + 1]):
        while sieve.shift < 31 and (job.highs[cell] - job.lows[cell]) >> sieve.shift:
            sieve.shift += 1
    for cell in range(job.cell_ptr[column], job.cell_ptr[column + 1]):
        sieve.passes[(job.lows[cell] >> sieve.shift) % SIEVE_SLOTS] = 1
        sieve.passes[(job.highs[cell] >> sieve.shift) % SIEVE_SLOTS] = 1


cdef void tally_run(const Job* job, Py_ssize_t column, const Sieve* sieve, const uint32_t* values,
                    Py_ssize_t first_row, Py_ssize_t n_rows) noexcept nogil:
    cdef uint32_t keys[TILE_ROWS]
    cdef uint32_t rows[TILE_ROWS]
    cdef uint32_t cells[TILE_ROWS]
    cdef Cell* hits[TILE_ROWS]
    cdef Py_ssize_t i, n_keys = 0, n_hits = 0, first = job.cell_ptr[column]
    cdef uint32_t key, half, count = job.cell_ptr[column + 1] - first, shift = sieve.shift
    cdef const uint32_t* lows = job.lows + first
    if count == 0:
        return
    for i in range(n_rows):
        key = ls_key_of_bits(values[i])
        keys[n_keys], rows[n_keys] = key, i
        n_keys += sieve.passes[(key >> shift) % SIEVE_SLOTS]
    # The binary searches advance together, so that their memory loads overlap.
    memset(cells, 0, n_keys * sizeof(uint32_t))
    while count > 1:
        half = count >> 1
        for i in range(n_keys):
            cells[i] += half * (lows[cells[i] + half] <= keys[i])
        count -= half
    for i in range(n_keys):
        key = keys[i]
        keys[n_hits], rows[n_hits] = key, rows[i]
        hits[n_hits] = bucket_of(job, first + cells[i], key)
        n_hits += holds(job, first + cells[i], key)
    for i in range(n_hits):
        __builtin_prefetch(hits[i])
    for i in range(n_hits):
        add_key(job, hits[i], keys[i], first_row + rows[i])


cdef void tally_dense(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Job job = (<Job*>context)[0]
    cdef Py_ssize_t column, row, n_rows, first_row = 0, first = task * job.task_columns
    cdef Py_ssize_t n_columns = min(job.task_columns, job.n_columns - first)
    cdef uint32_t tile[TILE_COLUMNS][TILE_ROWS + 16]  # Padding avoids cache set conflicts.
    cdef Sieve sieves[TILE_COLUMNS]
    cdef const uint32_t* values
    for column in range(n_columns):
        fill_sieve(&job, first + column, &sieves[column])
    while first_row < job.n_rows:
        n_rows = min(<Py_ssize_t>TILE_ROWS, job.n_rows - first_row)
        for row in range(n_rows):
            values = job.values + (first_row + row) * job.row_stride + first * job.column_stride
            __builtin_prefetch(values + 16 * job.row_stride)
            for column in range(n_columns):
                tile[column][row] = values[column * job.column_stride]
        for column in range(n_columns):
            tally_run(&job, first + column, &sieves[column], tile[column], first_row, n_rows)
        first_row += n_rows


cdef void tally_sparse(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Job job = (<Job*>context)[0]
    cdef Py_ssize_t row, entry, column, cell, count, half, first = task * job.task_columns
    cdef uint32_t key
    for row in range(job.n_rows):
        for entry in range(job.indptr[row], job.indptr[row + 1]):
            column = job.indices[entry]
            if not first <= column < first + job.task_columns:
                continue
            key, cell = ls_key_of_bits(job.values[entry]), job.cell_ptr[column]
            count = job.cell_ptr[column + 1] - cell
            while count > 1:
                half = count >> 1
                cell += half * (job.lows[cell + half] <= key)
                count -= half
            if count and holds(&job, cell, key):
                add_key(&job, bucket_of(&job, cell, key), key, row)


def tally(request, block, const int32_t[::1] weights, Cell[::1] buckets, int n_threads):
    """Count a host block's values into the request's buckets. Threads take separate columns."""
    cdef const int64_t[::1] cell_ptr = request.cell_ptr, starts = request.starts, indptr
    cdef const uint32_t[::1] lows = request.lows, highs = request.highs
    cdef const uint8_t[::1] shifts = request.shifts
    cdef const int32_t[::1] indices
    cdef const float[::1] entries
    cdef const float[:, :] dense
    cdef Job job
    job.n_rows, job.n_columns = block.shape
    if job.n_columns != len(cell_ptr) - 1 or len(buckets) != starts[len(lows)]:
        raise ValueError("The block or the summary does not fit the request.")
    if weights is not None and len(weights) != job.n_rows:
        raise ValueError(f"There are {len(weights)} weights for {job.n_rows} rows.")
    job.cell_ptr, job.starts, job.buckets = &cell_ptr[0], &starts[0], &buckets[0]
    job.lows, job.highs, job.shifts = &lows[0], &highs[0], &shifts[0]
    job.weights = NULL
    if weights is not None:
        job.weights = &weights[0]
    cdef bint is_dense = isinstance(block, np.ndarray)
    cdef double work
    if is_dense:
        dense = block
        job.values = <const uint32_t*>&dense[0, 0]
        job.row_stride, job.column_stride = dense.strides[0] // 4, dense.strides[1] // 4
        job.task_columns = min(job.n_columns // n_threads + 1, TILE_COLUMNS)
        work = 5.0 * block.size
    else:
        indptr, indices, entries = block.indptr, block.indices, block.values
        job.indptr, job.indices = &indptr[0], &indices[0]
        job.values = <const uint32_t*>&entries[0]
        job.task_columns = job.n_columns // n_threads + 1
        work = 10.0 * len(entries)
    with nogil:
        run_tasks(tally_dense if is_dense else tally_sparse, &job,
                  (job.n_columns + job.task_columns - 1) // job.task_columns, n_threads, work)


def splice(const Cell[::1] cells, int64_t[::1] indptr, const uint8_t[::1] roles,
           const int64_t[::1] starts, const Cell[::1] buckets):
    """Return the cells with each open one replaced by its non-empty buckets; update `indptr`."""
    cdef Py_ssize_t column, cell = 0, bucket, opened = 0, size = 0
    for bucket in range(len(buckets)):
        size += buckets[bucket].weight != 0
    result = np.empty(size + len(cells) - (len(starts) - 1), CELL)
    cdef Cell[::1] spliced = result
    size = 0
    for column in range(len(indptr) - 1):
        while cell < indptr[column + 1]:
            if roles[cell] == OPEN:
                for bucket in range(starts[opened], starts[opened + 1]):
                    if buckets[bucket].weight:
                        spliced[size] = buckets[bucket]
                        size += 1
                opened += 1
            else:
                spliced[size] = cells[cell]
                size += 1
            cell += 1
        indptr[column + 1] = size
    return result


def plan(Cell[::1] cells, int64_t[::1] indptr, const int64_t[::1] limits, uint8_t[::1] crowded):
    """Return each cell's Role. Cells are merged in place, so only `indptr[-1]` of them remain.

    `crowded` remembers which columns have more distinct values than their limit of bins.
    """
    result = np.empty(len(cells), np.uint8)
    cdef uint8_t[::1] roles = result
    cdef Py_ssize_t column, cell, begin = 0, count, distinct, size = 0
    for column in range(len(limits)):
        count = distinct = indptr[column + 1] - begin
        for cell in range(begin, begin + count):
            distinct += not is_single(cells[cell])
        crowded[column] |= distinct > limits[column]
        if crowded[column]:
            size += plan_quantiles(&cells[begin], count, limits[column], &cells[size], &roles[size])
        else:
            for cell in range(begin, begin + count):
                cells[size] = cells[cell]
                roles[size] = CUT if is_single(cells[size]) else OPEN
                size += 1
        begin += count
        indptr[column + 1] = size
    return result[:size]


cdef Py_ssize_t plan_quantiles(const Cell* cells, Py_ssize_t count, int64_t limit, Cell* kept,
                               uint8_t* roles) noexcept nogil:
    """Apply the rule for cuts in docs/arithmetic.md to cells, and return how many cells are kept.

    A cell of several values is opened if it could hide the start of a bin, or a heavy value, which
    gets a bin to itself. Once no cell could hide a heavy value, the bins are fixed, and the cells
    within a bin are merged.
    """
    cdef Light light = find_light(cells, count, limit)
    cdef int64_t share = ls_heaviest_light(light)
    cdef bint settled = True, heavy, new_bin = True
    cdef Py_ssize_t i, size = 0
    for i in range(count):
        settled &= is_single(cells[i]) or cells[i].weight <= share

    cdef int64_t below = 0, boundary = 0
    cdef Cell cell
    cdef bint crosses
    for i in range(count):
        cell = cells[i]
        if boundary <= below:
            boundary, new_bin = ls_next_light_bin_start(light, below), True
        heavy = is_single(cell) and cell.weight > share
        below += 0 if heavy else cell.weight
        crosses = below > boundary or cell.weight > share
        if (settled and not new_bin and not crosses and roles[size - 1] != OPEN
                and kept[size - 1].weight + cell.weight <= share):
            kept[size - 1].weight += cell.weight
            kept[size - 1].high = cell.high
        else:
            kept[size] = cell
            roles[size] = OPEN if crosses and not is_single(cell) else CUT if new_bin else PLAIN
            size += 1
        new_bin = heavy
    return size
