"""The formulas of losses.h over many rows, a tile of LS_TILE rows at a time.

`CpuScores` checks the shapes that arrive here.
"""

import numpy as np

from libc.stdint cimport INT32_MAX, INT64_MAX, int32_t, int64_t
from libc.string cimport memcpy

from fastimpl.runtime.threads cimport run_tasks
from fastimpl.runtime.buffers cimport address
from fastimpl.formulas.exact_sum cimport LS_LIMBS, add_exactly, ls_bits
from fastimpl.formulas.losses cimport (
    LS_TILE,
    Tile,
    ls_gradients,
    ls_predict,
    ls_terms,
    ls_weigh,
)

cdef enum:
    TASK_CELLS = 8192
    FEWEST_TASKS = 4  # for each thread
    PADDING = 16  # keeps the threads' results on separate cache lines


cdef struct Job:
    Tile whole  # its pointers are to row 0
    const float* weights
    int64_t* results  # for each thread
    float* scratch  # for each thread
    Py_ssize_t n_rows, task_rows, results_size, scratch_size
    int kind, n_terms


ctypedef void (*TileWork)(Job* job, Tile tile, Py_ssize_t first, int thread) noexcept nogil


cdef struct Walk:
    Job* job
    TileWork work


cdef void _walk_tiles(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Walk* walk = <Walk*>context
    cdef Job* job = walk.job
    cdef Tile tile = job.whole
    cdef Py_ssize_t first = index * job.task_rows, end = min(first + job.task_rows, job.n_rows)
    while first < end:
        tile.n_rows = min(<Py_ssize_t>LS_TILE, end - first)
        walk.work(job, tile, first, thread)
        first += LS_TILE


cdef void _run(Job* job, TileWork work, int n_threads, double cell_nanoseconds) noexcept nogil:
    cdef Walk walk = Walk(job, work)
    cdef Py_ssize_t rows = min(TASK_CELLS // job.whole.n_outputs,
                               job.n_rows // (FEWEST_TASKS * n_threads))
    job.task_rows = LS_TILE * max(rows // LS_TILE, 1)
    run_tasks(_walk_tiles, &walk, (job.n_rows + job.task_rows - 1) // job.task_rows, n_threads,
              cell_nanoseconds * job.n_rows * job.whole.n_outputs)


cdef inline int _useful(int n_threads, Py_ssize_t n_rows) noexcept nogil:
    """Limit the threads to the tiles, since each thread's scratch space grows with the outputs."""
    return min(<Py_ssize_t>n_threads, n_rows // LS_TILE + 1)


cdef inline Tile _moved_to(Tile tile, Py_ssize_t first) noexcept nogil:
    tile.margin += first
    tile.label += first
    tile.grad += first
    tile.hess += first
    return tile


cdef inline int64_t _largest(const float* values, const float* weights, int count) noexcept nogil:
    """Return the bits of the largest weighted magnitude. Integers vectorise, and let NaN win."""
    cdef int64_t wide = 0
    cdef int32_t narrow = 0, bits
    cdef float largest
    cdef int i
    if weights:
        for i in range(count):
            wide = max(wide, <int64_t>ls_bits(<double>values[i] * weights[i]) & INT64_MAX)
        return wide
    for i in range(count):
        memcpy(&bits, values + i, 4)
        narrow = max(narrow, bits & INT32_MAX)
    memcpy(&largest, &narrow, 4)
    return ls_bits(largest)


cdef void _measure_tile(Job* job, Tile tile, Py_ssize_t first, int thread) noexcept nogil:
    cdef int64_t* largest = job.results + thread * job.results_size
    cdef const float* weights = job.weights + first if job.weights else NULL
    cdef Py_ssize_t k, at
    for k in range(tile.n_outputs):
        at = k * tile.stride + first
        largest[2 * k] = max(largest[2 * k], _largest(tile.grad + at, weights, tile.n_rows))
        largest[2 * k + 1] = max(largest[2 * k + 1], _largest(tile.hess + at, weights, tile.n_rows))


cdef void _gradient_tile(Job* job, Tile tile, Py_ssize_t first, int thread) noexcept nogil:
    ls_gradients(job.kind, _moved_to(tile, first))
    _measure_tile(job, tile, first, thread)


cdef void _total_tile(Job* job, Tile tile, Py_ssize_t first, int thread) noexcept nogil:
    cdef double[LS_TILE] terms
    cdef int64_t* limbs = job.results + thread * job.results_size
    cdef const float* weights = job.weights
    cdef int term, i
    tile = _moved_to(tile, first)
    tile.prediction = job.scratch + thread * job.scratch_size
    for term in range(job.n_terms):
        ls_terms(job.kind, tile, term, terms)
        if weights:
            for i in range(tile.n_rows):
                terms[i] = ls_weigh(terms[i], weights[first + i])
        add_exactly(limbs + term * LS_LIMBS, terms, tile.n_rows)


cdef class Rows:
    """Pointers into the arrays of a `CpuScores`, taken once to keep small fits quick."""

    cdef Job job
    cdef int n_threads
    cdef list arrays
    cdef int64_t[::1] results
    cdef float[::1] scratch

    def __init__(self, const float[:, ::1] margin, const float[:, ::1] labels,
                 const float[::1] weights, int n_threads):
        """`margin` is (outputs, rows); `labels` is (1 or outputs, rows) or None."""
        self.arrays = [margin, labels, weights, None, None]
        self.n_threads = n_threads = _useful(n_threads, margin.shape[1])
        self.job.n_rows = self.job.whole.stride = margin.shape[1]
        self.job.whole.n_outputs = margin.shape[0]
        self.job.whole.margin = &margin[0, 0]
        if labels is not None:
            self.job.whole.label = &labels[0, 0]
            self.job.whole.label_stride = margin.shape[1] if labels.shape[0] > 1 else 0
        if weights is not None:
            self.job.weights = &weights[0]
        self.job.whole.prediction_stride = LS_TILE
        self.job.scratch_size = LS_TILE * margin.shape[0]
        self.scratch = np.empty(n_threads * self.job.scratch_size, np.float32)
        self.job.scratch = &self.scratch[0]
        self.results = np.empty(n_threads * ((margin.shape[0] + 1) * LS_LIMBS + PADDING), np.int64)
        self.job.results = &self.results[0]

    def attach_gradients(self, float[:, ::1] grad, float[:, ::1] hess):
        self.arrays[3:] = grad, hess
        self.job.whole.grad = &grad[0, 0]
        self.job.whole.hess = &hess[0, 0]

    cdef void _collect(self, Job* job, TileWork work, Py_ssize_t size, bint add) noexcept nogil:
        """Run with `size` results a thread, and leave their sums or maxima at the front."""
        cdef Py_ssize_t thread, i
        cdef int64_t other
        job.results_size = size + PADDING
        for i in range(self.n_threads * job.results_size):
            job.results[i] = 0
        _run(job, work, self.n_threads, 1.0)
        for thread in range(1, self.n_threads):
            for i in range(size):
                other = job.results[thread * job.results_size + i]
                job.results[i] = job.results[i] + other if add else max(job.results[i], other)

    cdef _magnitudes(self, Job* job, TileWork work):
        result = np.empty((job.whole.n_outputs, 2))
        cdef void* largest = address(result)
        with nogil:
            self._collect(job, work, 2 * job.whole.n_outputs, False)
            memcpy(largest, job.results, 2 * job.whole.n_outputs * sizeof(double))
        return result

    def gradients(self, int kind, const double[::1] arguments):
        """Write the gradients, and return their largest weighted magnitudes."""
        cdef Job job = self.job
        job.kind = kind
        job.whole.arguments = &arguments[0]
        return self._magnitudes(&job, _gradient_tile)

    def largest_unweighted(self):
        cdef Job job = self.job
        job.weights = NULL
        return self._magnitudes(&job, _measure_tile)

    def limbs(self, int kind, const double[::1] arguments, int n_terms):
        """Return the exact sums of the first `n_terms` terms, valid until the next call."""
        cdef Job job = self.job
        job.kind, job.n_terms = kind, n_terms
        job.whole.arguments = &arguments[0]
        with nogil:
            self._collect(&job, _total_tile, n_terms * LS_LIMBS, True)
        return [self.results[term * LS_LIMBS:(term + 1) * LS_LIMBS] for term in range(n_terms)]


cdef void _predict_tile(Job* job, Tile tile, Py_ssize_t first, int thread) noexcept nogil:
    """Margins and predictions are row-major here, so several outputs pass through scratch."""
    cdef Py_ssize_t width = tile.n_outputs, count = tile.n_rows, i, k
    cdef const float* margins = tile.margin + first * width
    cdef float* predictions = tile.prediction + first * width
    cdef float* scratch = job.scratch + thread * job.scratch_size
    cdef bint turn = job.scratch != NULL
    tile.stride = tile.prediction_stride = count
    tile.margin, tile.prediction = margins, predictions
    if turn:
        tile.margin, tile.prediction = scratch, scratch + count * width
        for i in range(count):
            for k in range(width):
                scratch[k * count + i] = margins[i * width + k]
    ls_predict(job.kind, tile)
    if turn:
        for i in range(count):
            for k in range(width):
                predictions[i * width + k] = tile.prediction[k * count + i]


def predict(int link, int n_threads, result):
    """Apply a link to the (rows, outputs) margins in `result`: in place, except for one row."""
    cdef const float[:, ::1] margins = result
    if margins.shape[0] == 1:  # A separate result lets one row skip the scratch space.
        result = np.empty((1, margins.shape[1]), np.float32)
    if margins.shape[1] == 0:
        return result
    cdef float[:, ::1] predictions = result
    cdef float[::1] scratch
    cdef Job job
    job.kind, job.n_rows, job.whole.n_outputs = link, margins.shape[0], margins.shape[1]
    job.whole.margin, job.whole.prediction = &margins[0, 0], &predictions[0, 0]
    job.scratch, job.scratch_size = NULL, 0
    n_threads = _useful(n_threads, job.n_rows)
    if job.n_rows > 1 and job.whole.n_outputs > 1:
        job.scratch_size = 2 * min(<Py_ssize_t>LS_TILE, job.n_rows) * job.whole.n_outputs
        scratch = np.empty(n_threads * job.scratch_size, np.float32)
        job.scratch = &scratch[0]
    with nogil:
        _run(&job, _predict_tile, n_threads, 1.0)
    return result
