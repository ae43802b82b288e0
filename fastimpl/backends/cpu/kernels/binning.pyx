"""Values to bin numbers. Missing is one past a column's last bin."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t

from fastimpl.backends.cpu.intrinsics cimport Code
from fastimpl.backends.cpu.threads cimport run_tasks
from fastimpl.buffers cimport address

cdef enum:
    BATCH = 256  # values of one column that are searched together
    LANES = 8  # searches in flight, to hide the latency of their loads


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
    for i in range(count // LANES):
        search(cuts, n_bins, values + i * LANES, bins + i * LANES, LANES)
    for i in range(count - count % LANES, count):
        search(cuts, n_bins, values + i, bins + i, 1)


ctypedef struct Dense:
    Table table
    const char* values
    Py_ssize_t count, row_stride, column_stride, first_row, n_rows, n_tiles, tile_stride
    const int64_t* tile_starts
    int code_size
    void* tiles
    void* columns
    uint8_t* overflowed  # one flag for each thread


cdef void bin_batch(Dense* d, Code* tiles, Py_ssize_t tile, Py_ssize_t begin,
                    int thread) noexcept nogil:
    cdef float values[BATCH]
    cdef uint32_t bins[BATCH]
    cdef Py_ssize_t i, column, count = min(<Py_ssize_t>BATCH, d.count - begin)
    cdef Py_ssize_t row = d.first_row + begin, stride = d.tile_stride, row_stride = d.row_stride
    cdef const char* source
    cdef Code* by_column
    cdef uint32_t all_bits = 0
    tiles += (tile * d.n_rows + row) * stride
    for column in range(d.tile_starts[tile], d.tile_starts[tile + 1]):
        source = d.values + begin * row_stride + column * d.column_stride
        for i in range(count):
            values[i] = (<float*>(source + i * row_stride))[0]
        find_bins(&d.table, column, values, count, bins)
        by_column = <Code*>d.columns + column * d.n_rows + row
        for i in range(count):
            by_column[i] = bins[i]
            all_bits |= bins[i]
        for i in range(count):
            tiles[i * stride] = bins[i]
        tiles += 1
    if all_bits != <Code>all_bits:
        d.overflowed[thread] = True


cdef void dense_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Dense* d = <Dense*>context
    cdef Py_ssize_t n_stripes = (d.count + 8 * BATCH - 1) // (8 * BATCH)
    cdef Py_ssize_t tile = index // n_stripes, begin = index % n_stripes * 8 * BATCH
    cdef Py_ssize_t end = min(begin + 8 * BATCH, d.count)
    while begin < end:
        if d.code_size == 1:
            bin_batch(d, <uint8_t*>d.tiles, tile, begin, thread)
        elif d.code_size == 2:
            bin_batch(d, <uint16_t*>d.tiles, tile, begin, thread)
        else:
            bin_batch(d, <uint32_t*>d.tiles, tile, begin, thread)
        begin += BATCH


def bin_dense(const float[:, :] values, cuts, arrays, first_row, int n_threads):
    """Fill the dense layout's `arrays` from `first_row` on. False if the dtype is too narrow."""
    tiles = arrays["tiles"]
    overflowed = np.zeros(n_threads, np.uint8)
    cdef Dense d = Dense(
        table_of(cuts), <const char*>&values[0, 0], values.shape[0], values.strides[0],
        values.strides[1], first_row, tiles.shape[1], tiles.shape[0], tiles.shape[2],
        <const int64_t*>address(arrays["tile_starts"]), tiles.itemsize, address(tiles),
        address(arrays["columns"]), <uint8_t*>address(overflowed))
    with nogil:
        run_tasks(dense_task, &d, d.n_tiles * ((d.count + 8 * BATCH - 1) // (8 * BATCH)),
                  n_threads, 3 * d.count * values.shape[1])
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
    """The uint32 bin of each entry of compressed columns."""
    bins = np.empty(values.shape[0], np.uint32)
    cdef Sparse s = Sparse(table_of(cuts), &starts[0], &values[0], <uint32_t*>address(bins),
                           starts.shape[0] - 1, 64 * n_threads)
    with nogil:
        run_tasks(sparse_task, &s, s.n_tasks, n_threads, 3 * values.shape[0])
    return bins
