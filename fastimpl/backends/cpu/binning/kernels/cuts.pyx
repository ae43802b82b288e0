"""Exact cuts of columns in memory: sort, merge equal values, share out the bins.

A key is a float's bits, changed so that integer order is numeric order. With weights it has 64
bits, and the weight rides in the lower half.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport qsort

from fastimpl.formulas.cuts cimport Light, find_light, ls_heaviest_light, ls_next_light_bin_start
from fastimpl.formulas.keys cimport ls_bits_of_key, ls_key_of_bits
from fastimpl.runtime.threads cimport run_tasks
from fastimpl.runtime.buffers cimport address

ctypedef fused Key:
    uint32_t
    uint64_t

cdef enum:
    ROWS_PER_TASK = 2048
    SHORT_COLUMN = 96  # Up to this length, qsort is quicker than a call to NumPy's sort.

# These two keys sort after every number. The second marks rows of weight zero.
cdef uint32_t MISSING = 0xFFFFFFFE
cdef uint32_t WEIGHTLESS = 0xFFFFFFFF


cdef inline uint32_t ordered(uint32_t bits) noexcept nogil:
    return MISSING if bits & 0x7FFFFFFFu > 0x7F800000u else ls_key_of_bits(bits)


cdef inline uint32_t value_of(Key key) noexcept nogil:
    return key if Key is uint32_t else <uint64_t>key >> 32


ctypedef struct Source:
    const char* values
    Py_ssize_t n_rows, n_columns, row_stride, column_stride
    const int32_t* weights
    void* keys


cdef void key_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Source s = (<Source*>context)[0]
    cdef Py_ssize_t column, row, begin = index * ROWS_PER_TASK
    cdef Py_ssize_t end = min(begin + ROWS_PER_TASK, s.n_rows)
    cdef const char* values
    cdef uint64_t key
    for column in range(s.n_columns):
        values = s.values + column * s.column_stride
        if s.weights == NULL:
            for row in range(begin, end):
                (<uint32_t*>s.keys)[column * s.n_rows + row] = ordered(
                    (<uint32_t*>(values + row * s.row_stride))[0])
            continue
        for row in range(begin, end):
            key = ordered((<uint32_t*>(values + row * s.row_stride))[0])
            key = key if s.weights[row] else WEIGHTLESS
            (<uint64_t*>s.keys)[column * s.n_rows + row] = key << 32 | s.weights[row]


def make_keys(const float[:, :] values, weights, keys, int n_threads):
    """Fill `keys` column by column: uint64 with int32 `weights`, and uint32 with None."""
    cdef Source source = Source(
        <const char*>&values[0, 0], values.shape[0], values.shape[1], values.strides[0],
        values.strides[1], <const int32_t*>address(weights), address(keys))
    with nogil:
        run_tasks(key_task, &source, (source.n_rows + ROWS_PER_TASK - 1) // ROWS_PER_TASK,
                  n_threads, source.n_rows * source.n_columns)


cdef Py_ssize_t merge_equal(Key* keys, Py_ssize_t count, int64_t* weights) noexcept nogil:
    """Move the distinct keys to the front, sum their weights, and return their number."""
    cdef Py_ssize_t i, last = 0
    cdef int64_t weight = 0
    cdef uint32_t previous = value_of(keys[0])
    cdef Key key
    cdef int64_t same
    for i in range(count):
        key = keys[i]
        same = value_of(key) == previous
        previous = value_of(key)
        last += 1 - same
        weight = (weight & -same) + (1 if Key is uint32_t else <uint32_t>key)
        keys[last] = key
        weights[last] = weight
    return last + 1


cdef Py_ssize_t keep_quantiles(Key* keys, const int64_t* weights, Py_ssize_t count,
                               int64_t limit) noexcept nogil:
    """Move the first key of each bin to the front, and return the number of bins."""
    cdef Light light = find_light(weights, count, limit)
    cdef int64_t heaviest_light = ls_heaviest_light(light), below = 0, boundary = 0
    cdef Py_ssize_t i, n_bins = 0
    cdef bint after_heavy = False
    for i in range(count):
        if after_heavy or below >= boundary:
            keys[n_bins] = keys[i]
            n_bins += 1
            boundary = ls_next_light_bin_start(light, below)
        after_heavy = weights[i] > heaviest_light
        below += 0 if after_heavy else weights[i]
    return n_bins


cdef int compare_keys(const void* a, const void* b, Key* _) noexcept nogil:
    return ((<Key*>a)[0] > (<Key*>b)[0]) - ((<Key*>a)[0] < (<Key*>b)[0])


cdef int compare_32(const void* a, const void* b) noexcept nogil:
    return compare_keys(a, b, <uint32_t*>NULL)


cdef int compare_64(const void* a, const void* b) noexcept nogil:
    return compare_keys(a, b, <uint64_t*>NULL)


ctypedef struct Columns:
    void* array  # the NumPy array that holds `keys`
    void* keys
    bint weighted
    const int64_t* starts
    const uint8_t* categorical
    int64_t n_rows, limit, limit_with_missing, longest, n_columns, n_tasks
    int64_t* weights  # scratch: `longest` for each thread
    int64_t* n_bins


cdef Py_ssize_t cut_column(Columns* c, Key* keys, Py_ssize_t column, int thread) noexcept nogil:
    cdef Py_ssize_t begin = c.starts[column], count = c.starts[column + 1] - begin
    cdef int64_t* weights = c.weights + thread * c.longest
    keys += begin
    if count > SHORT_COLUMN:
        with gil:
            (<object>c.array)[begin:begin + count].sort()
    else:
        qsort(keys, count, sizeof(Key), compare_32 if Key is uint32_t else compare_64)
    while count and value_of(keys[count - 1]) >= MISSING:
        count -= 1
    if count == 0:
        return 0
    cdef int64_t limit = c.limit if count == c.n_rows else c.limit_with_missing
    count = merge_equal(keys, count, weights)
    if count <= limit or c.categorical[column]:
        return count
    return keep_quantiles(keys, weights, count, limit)


cdef void cut_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Columns* c = <Columns*>context
    cdef Py_ssize_t column
    for column in range(index * c.n_columns // c.n_tasks, (index + 1) * c.n_columns // c.n_tasks):
        if c.weighted:
            c.n_bins[column] = cut_column(c, <uint64_t*>c.keys, column, thread)
        else:
            c.n_bins[column] = cut_column(c, <uint32_t*>c.keys, column, thread)


def cut_columns(keys, starts, categorical, n_rows, limit, limit_with_missing, int n_threads):
    """Return each column's number of bins, and all the cuts end to end. `keys` is overwritten.

    Column `c` is `keys[starts[c]:starts[c + 1]]`; `n_rows` counts the rows of positive weight.
    """
    n_bins = np.empty(len(categorical), np.int64)
    longest = np.diff(starts).max(initial=0)
    scratch = np.empty((n_threads, longest), np.int64)
    cdef Columns c = Columns(
        <void*>keys, address(keys), keys.itemsize == 8, <const int64_t*>address(starts),
        <const uint8_t*>address(categorical), n_rows, limit, limit_with_missing, longest,
        len(n_bins), min(len(n_bins), 64 * n_threads), <int64_t*>address(scratch),
        <int64_t*>address(n_bins))
    with nogil:
        run_tasks(cut_task, &c, c.n_tasks, n_threads, 5 * c.starts[c.n_columns])

    cuts = np.empty(n_bins.sum(), np.float32)
    cdef uint32_t* out = <uint32_t*>address(cuts)
    cdef Py_ssize_t column, i
    cdef uint32_t key
    for column in range(c.n_columns):
        for i in range(c.starts[column], c.starts[column] + c.n_bins[column]):
            key = value_of((<uint64_t*>c.keys)[i]) if c.weighted else (<uint32_t*>c.keys)[i]
            out[0] = ls_bits_of_key(key)
            out += 1
    return n_bins, cuts
