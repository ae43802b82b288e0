"""Finding the bin of each value. A missing value gets one past its column's last bin."""

import numpy as np

from libc.math cimport NAN
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t

from fastimpl.backends.cpu.intrinsics cimport LS_COUNTS_QUICKLY, Code, ls_count_at_most
from fastimpl.backends.cpu.ordering cimport first_at_least
from fastimpl.runtime.threads cimport run_tasks
from fastimpl.runtime.buffers cimport address

cdef enum:
    BATCH = 1024  # values of one column that are searched together
    COLUMNS_PER_TASK = 16
    LANES = 8  # binary searches that advance together, to hide the latency of their loads


ctypedef struct Table:
    const int64_t* indptr
    const float* cuts
    const uint8_t* categorical
    const int64_t* code_starts
    const int32_t* bins_by_code


cdef Table table_of(cuts) except *:
    code_starts, bins_by_code = cuts.bins_by_code
    return Table(
        <const int64_t*>address(cuts.indptr), <const float*>address(cuts.values),
        <const uint8_t*>address(cuts.categorical), <const int64_t*>address(code_starts),
        <const int32_t*>address(bins_by_code))


cdef inline void search(const float* cuts, uint32_t n_bins, const float* values, uint32_t* bins,
                        int lanes) noexcept nogil:
    cdef uint32_t found[LANES]
    cdef uint32_t half, span = n_bins
    cdef int lane
    for lane in range(lanes):
        found[lane] = 0
    while span > 1:
        half = span // 2
        for lane in range(lanes):
            found[lane] += half & -<uint32_t>(cuts[found[lane] + half] <= values[lane])
        span -= half
    for lane in range(lanes):
        bins[lane] = found[lane] if values[lane] == values[lane] else n_bins


cdef inline void count_cuts(const float* cuts, uint32_t n_bins, const float* values,
                            Py_ssize_t count, uint32_t* bins) noexcept nogil:
    """Find one of up to 256 bins in two vector comparisons: its group of 16, then its place."""
    cdef float above[256]  # the cut above each bin
    cdef float above_groups[16]
    cdef Py_ssize_t i
    cdef uint32_t group
    for i in range(n_bins - 1):
        above[i] = cuts[i + 1]
    for i in range(n_bins - 1, 256):
        above[i] = NAN
    for i in range(16):
        above_groups[i] = above[16 * i + 15]
    for i in range(count):
        group = 16 * ls_count_at_most(above_groups, values[i])
        bins[i] = group + ls_count_at_most(above + group, values[i])
    for i in range(count):
        bins[i] = bins[i] if values[i] == values[i] else n_bins


cdef void find_bins(const Table* table, Py_ssize_t column, const float* values, Py_ssize_t count,
                    uint32_t* bins) noexcept nogil:
    cdef uint32_t n_bins = table.indptr[column + 1] - table.indptr[column]
    cdef const float* cuts = table.cuts + table.indptr[column]
    cdef const int32_t* by_code = table.bins_by_code + table.code_starts[column]
    cdef double n_codes = table.code_starts[column + 1] - table.code_starts[column]
    cdef Py_ssize_t i
    if table.categorical[column]:
        for i in range(count):
            # A level without a bin is -1, which the unsigned minimum turns into missing too.
            bins[i] = n_bins
            if 0 <= values[i] < n_codes:
                bins[i] = min(<uint32_t>by_code[<int32_t>values[i]], n_bins)
        return
    if LS_COUNTS_QUICKLY and 0 < n_bins <= 256 and count >= 32:
        count_cuts(cuts, n_bins, values, count, bins)
        return
    for i in range(count // LANES):
        search(cuts, n_bins, values + i * LANES, bins + i * LANES, LANES)
    for i in range(count - count % LANES, count):
        search(cuts, n_bins, values + i, bins + i, 1)


ctypedef struct Dense:
    Table table
    const char* values
    Py_ssize_t count, n_columns, row_stride, column_stride, n_rows, n_groups
    int code_size
    char* columns  # at the first row to fill
    uint8_t* overflowed  # one flag for each thread


cdef bint store_bins(const uint32_t* bins, Py_ssize_t count, Code* out) noexcept nogil:
    """Copy the bins to `out`, and tell whether they all fit its type."""
    cdef uint32_t all_bits = 0
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = bins[i]
        all_bits |= bins[i]
    return all_bits == <Code>all_bits


cdef void dense_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const Dense* d = <Dense*>context
    cdef float values[BATCH]
    cdef uint32_t bins[BATCH]
    cdef Py_ssize_t begin = index // d.n_groups * BATCH
    cdef Py_ssize_t first = index % d.n_groups * COLUMNS_PER_TASK
    cdef Py_ssize_t i, column, count = min(<Py_ssize_t>BATCH, d.count - begin)
    cdef const char* source
    cdef char* out
    cdef bint fits
    for column in range(first, min(first + COLUMNS_PER_TASK, d.n_columns)):
        source = d.values + begin * d.row_stride + column * d.column_stride
        for i in range(count):
            values[i] = (<float*>(source + i * d.row_stride))[0]
        find_bins(&d.table, column, values, count, bins)
        out = d.columns + (column * d.n_rows + begin) * d.code_size
        if d.code_size == 1:
            fits = store_bins(bins, count, <uint8_t*>out)
        elif d.code_size == 2:
            fits = store_bins(bins, count, <uint16_t*>out)
        else:
            fits = store_bins(bins, count, <uint32_t*>out)
        if not fits:
            d.overflowed[thread] = True


def bin_dense(const float[:, :] values, cuts, columns, Py_ssize_t first_row, int n_threads):
    """Write codes to `columns` from `first_row` on. Return False if their dtype is too narrow."""
    overflowed = np.zeros(n_threads, np.uint8)
    cdef int code_size = columns.itemsize
    cdef Dense d = Dense(
        table_of(cuts), <const char*>&values[0, 0], values.shape[0], values.shape[1],
        values.strides[0], values.strides[1], columns.shape[1],
        (values.shape[1] + COLUMNS_PER_TASK - 1) // COLUMNS_PER_TASK, code_size,
        <char*>address(columns) + first_row * code_size, <uint8_t*>address(overflowed))
    with nogil:
        run_tasks(dense_task, &d, d.n_groups * ((d.count + BATCH - 1) // BATCH), n_threads,
                  2 * d.count * d.n_columns)
    return not overflowed.any()


ctypedef struct Sparse:
    Table table
    const int64_t* starts
    const float* values
    uint32_t* bins
    Py_ssize_t n_columns, n_tasks


cdef void sparse_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Sparse* s = <Sparse*>context
    cdef Py_ssize_t column, begin
    for column in range(index * s.n_columns // s.n_tasks, (index + 1) * s.n_columns // s.n_tasks):
        begin = s.starts[column]
        find_bins(&s.table, column, s.values + begin, s.starts[column + 1] - begin, s.bins + begin)


def bin_sparse(const int64_t[::1] starts, const float[::1] values, cuts, int n_threads):
    """Return the uint32 bin of each entry of compressed sparse columns."""
    bins = np.empty(values.shape[0], np.uint32)
    cdef Sparse s = Sparse(table_of(cuts), &starts[0], &values[0], <uint32_t*>address(bins),
                           starts.shape[0] - 1, 64 * n_threads)
    with nogil:
        run_tasks(sparse_task, &s, s.n_tasks, n_threads, 3 * values.shape[0])
    return bins


ctypedef struct Filling:
    const int64_t* indptr
    const int32_t* indices
    const float* values
    float* dense
    Py_ssize_t n_rows, first_column, width


cdef void fill_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Filling f = (<Filling*>context)[0]
    cdef Py_ssize_t i, row, entry, begin = index * BATCH, end = min(begin + BATCH, f.n_rows)
    for i in range(begin * f.width, end * f.width):
        f.dense[i] = NAN
    for row in range(begin, end):
        entry = first_at_least(f.indices, f.indptr[row], f.indptr[row + 1], f.first_column)
        while entry < f.indptr[row + 1] and f.indices[entry] < f.first_column + f.width:
            f.dense[row * f.width + f.indices[entry] - f.first_column] = f.values[entry]
            entry += 1


def fill_in(block, Py_ssize_t first_row, Py_ssize_t first_column, dense, int n_threads):
    """Copy a rectangle of a sparse block to a C-ordered array, with NaN for absent entries."""
    cdef Filling filling = Filling(
        <const int64_t*>address(block.indptr) + first_row, <const int32_t*>address(block.indices),
        <const float*>address(block.values), <float*>address(dense), len(dense), first_column,
        dense.shape[1])
    with nogil:
        run_tasks(fill_task, &filling, (filling.n_rows + BATCH - 1) // BATCH, n_threads,
                  filling.n_rows * filling.width)
