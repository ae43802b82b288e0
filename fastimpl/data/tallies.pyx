"""The loops of cut_search.py: tallying values into buckets, and choosing the cells to open."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from fastimpl.backends.cpu.threads cimport run_tasks

import numpy as np

# A range of keys and the weight in it. The lowest key is inverted, so zeros are an empty cell.
CELL = np.dtype([("weight", "i8"), ("inverted_low", "u4"), ("high", "u4")])

cdef struct Cell:
    int64_t weight
    uint32_t inverted_low
    uint32_t high

cpdef enum Role:
    PLAIN, OPEN, CUT

cdef enum:
    TASK_COLUMNS = 4
    TILE_ROWS = 2048

cdef struct Job:
    const int64_t* cell_ptr
    const uint32_t* lows
    const uint32_t* highs
    const uint8_t* shifts
    const int64_t* starts
    Cell* buckets
    const int32_t* weights  # NULL for 1 per row
    const uint32_t* values  # the bits of float32
    Py_ssize_t n_rows, n_columns, task_columns
    Py_ssize_t row_stride, column_stride  # dense only
    const int64_t* indptr  # sparse only
    const int32_t* indices


cdef inline void tally_value(const Job* job, Py_ssize_t column, uint32_t bits,
                             int64_t weight) noexcept nogil:
    cdef Py_ssize_t half, cell = job.cell_ptr[column]
    cdef Py_ssize_t count = job.cell_ptr[column + 1] - cell
    cdef uint32_t magnitude = bits & 0x7FFFFFFFU
    if count == 0 or magnitude > 0x7F800000U:
        return
    # Keys are in the order of the floats, and both zeros have the same one.
    cdef uint32_t sign = <uint32_t>(<int32_t>bits >> 31)
    cdef uint32_t key = 0x80000000U + ((magnitude ^ sign) - sign)
    while count > 1:
        half = count >> 1
        cell += half if job.lows[cell + half] <= key else 0
        count -= half
    cdef uint32_t offset = key - job.lows[cell]
    if offset > job.highs[cell] - job.lows[cell]:
        return
    cdef Cell* bucket = job.buckets + job.starts[cell] + (<uint64_t>offset >> job.shifts[cell])
    bucket.weight += weight
    bucket.inverted_low = max(bucket.inverted_low, <uint32_t>~key)
    bucket.high = max(bucket.high, key)


cdef void tally_dense(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Job job = (<Job*>context)[0]
    cdef Py_ssize_t tile, column, row, first = task * job.task_columns
    cdef int64_t weight
    for tile in range((job.n_rows + TILE_ROWS - 1) // TILE_ROWS):
        for column in range(first, min(first + job.task_columns, job.n_columns)):
            if job.cell_ptr[column] == job.cell_ptr[column + 1]:
                continue
            for row in range(tile * TILE_ROWS, min((tile + 1) * TILE_ROWS, job.n_rows)):
                weight = job.weights[row] if job.weights else 1
                if weight:
                    tally_value(&job, column,
                                job.values[row * job.row_stride + column * job.column_stride],
                                weight)


cdef void tally_sparse(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Job job = (<Job*>context)[0]
    cdef Py_ssize_t row, entry, first = task * job.task_columns
    cdef int64_t weight
    for row in range(job.n_rows):
        weight = job.weights[row] if job.weights else 1
        for entry in range(job.indptr[row], job.indptr[row + 1] if weight else 0):
            if first <= job.indices[entry] < first + job.task_columns:
                tally_value(&job, job.indices[entry], job.values[entry], weight)


def tally(request, block, const int32_t[::1] weights, Cell[::1] buckets, int n_threads):
    """Add a host block to the buckets. Each thread has columns of its own."""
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
        job.task_columns = TASK_COLUMNS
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
    """The cells, with each open one replaced by its buckets that are not empty; moves `indptr`."""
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
    """Each cell's Role. Cells are merged in place, so only `indptr[-1]` of them remain.

    `crowded` remembers which columns have more distinct values than their limit.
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


cdef inline bint is_single(Cell cell) noexcept nogil:
    return <uint32_t>~cell.inverted_low == cell.high


cdef Py_ssize_t plan_quantiles(const Cell* cells, Py_ssize_t count, int64_t limit, Cell* kept,
                               uint8_t* roles) noexcept nogil:
    """The rule for cuts in docs/arithmetic.md, applied to cells in place of values.

    A cell of several values is opened if it could hide a heavy one or the start of a bin. Once
    none could hide a heavy one, the bins are fixed, and cells within a bin are merged.
    """
    cdef int64_t light = 0, bins = 0, previous = -1, share = 0x7FFFFFFFFFFFFFFFLL
    cdef bint settled = True, heavy, new_bin = True
    cdef Py_ssize_t i, size = 0
    while bins != previous:
        previous, bins, light = bins, limit, 0
        for i in range(count):
            if is_single(cells[i]) and cells[i].weight > share:
                bins -= 1
            else:
                light += cells[i].weight
        share = light // bins  # `w * m > L` is `w > L // m`, which cannot overflow
    for i in range(count):
        settled &= is_single(cells[i]) or cells[i].weight <= share

    cdef int64_t below = 0, step = 0, boundary = 0, spare = light % bins
    cdef Cell cell
    cdef bint crosses
    for i in range(count):
        cell = cells[i]
        while boundary <= below:  # the light weight at which the next bin starts
            step += 1
            boundary = step * share + (step * spare + bins - 1) // bins
            new_bin = True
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
