"""The margins of a linear model, and coordinate descent. See "Linear models" in docs/arithmetic.md.

Missing values count as 0. Sums over rows are of integers, so rows and threads may be in any order.
"""

import numpy as np

from fastimpl.data.block import SparseBlock

from libc.math cimport fabs, frexp, ldexp
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy, memset

from fastimpl.backends.cpu.intrinsics cimport prefetch
from fastimpl.formulas.scalar cimport ls_bits, ls_saturate
from fastimpl.runtime.buffers cimport address
from fastimpl.runtime.threads cimport run_tasks


cdef extern from "scalar.h" nogil:
    const double LS_ROUNDER
    ctypedef long long int128 "__int128"

cdef extern from * nogil:
    """
    typedef double ls_doubles __attribute__((vector_size(16), aligned(8), may_alias));
    typedef u64 ls_words __attribute__((vector_size(16), aligned(8), may_alias));
    /* Do in one vector what the dense loop does for a row's gradient and for its Hessian. */
    LS_FN void ls_add_terms(ls_words *sums, const void *row, double x, double grad_scale,
                            double hess_scale) {
        ls_doubles terms = *(const ls_doubles *)row * x * (ls_doubles){1, x};
        *sums += (ls_words)(terms * (ls_doubles){grad_scale, hess_scale} + LS_ROUNDER);
    }
    """
    ctypedef struct Words "ls_words":
        pass
    void ls_add_terms(Words* sums, const void* row, double x, double grad_scale, double hess_scale)

cdef enum:
    TILE = 128  # rows that are scored together
    TILES_PER_TASK = 16
    BITS = 49
    RUN = 8192  # So many terms of BITS bits add up within int64.
    MOST_THREADS = 256
    AHEAD = 48  # A pass over a sparse column asks for the row of the entry this much later.


SPARE_ROWS = AHEAD  # So many more row numbers must follow those of the last sparse column.


cdef struct Scoring:
    const float* values
    const int64_t* indptr  # NULL for a dense block
    const int32_t* indices
    const float* weights  # (columns + 1, outputs), with the biases last
    float* margins  # (rows, outputs)
    Py_ssize_t n_rows, n_columns, n_outputs, row_step, column_step


cdef inline double _or_zero(float x) noexcept nogil:
    return x if x == x else 0


cdef void _score_tile(Scoring job, Py_ssize_t first, int count, Py_ssize_t k) noexcept nogil:
    cdef double[TILE] sums
    cdef double weight, total
    cdef const float* values
    cdef Py_ssize_t column, at
    cdef int i
    for i in range(count):
        sums[i] = job.margins[(first + i) * job.n_outputs + k] + 0.0
    if job.indptr:
        for i in range(count):
            total = sums[i]
            for at in range(job.indptr[first + i], job.indptr[first + i + 1]):
                total += <double>job.weights[job.indices[at] * job.n_outputs + k] * job.values[at]
            sums[i] = total
    else:
        for column in range(job.n_columns):
            weight = job.weights[column * job.n_outputs + k]
            values = job.values + first * job.row_step + column * job.column_step
            if job.row_step == 1:
                for i in range(count):
                    sums[i] += weight * _or_zero(values[i])
            else:
                for i in range(count):
                    sums[i] += weight * _or_zero(values[i * job.row_step])
    weight = job.weights[job.n_columns * job.n_outputs + k]
    for i in range(count):
        job.margins[(first + i) * job.n_outputs + k] = ls_saturate(sums[i] + weight)


cdef void _score(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Scoring job = (<Scoring*>context)[0]
    cdef Py_ssize_t k, first = index * TILE * TILES_PER_TASK
    cdef Py_ssize_t end = min(first + TILE * TILES_PER_TASK, job.n_rows)
    while first < end:
        for k in range(job.n_outputs):
            _score_tile(job, first, min(<Py_ssize_t>TILE, end - first), k)
        first += TILE


def add_margins(block, const float[:, ::1] weights, float[:, ::1] margins, int n_threads):
    """Add to (rows, outputs) margins those of a dense or sparse host block."""
    if block.shape != (margins.shape[0], weights.shape[0] - 1):
        raise ValueError(f"A block of shape {block.shape} does not fit the linear model.")
    cdef Scoring job = Scoring(NULL, NULL, NULL, &weights[0, 0], &margins[0, 0], margins.shape[0],
                               weights.shape[0] - 1, weights.shape[1], 0, 0)
    cdef const float[:, :] dense
    cdef double size
    if isinstance(block, SparseBlock):
        job.values, size = <float*>address(block.values), len(block.values)
        job.indptr, job.indices = <int64_t*>address(block.indptr), <int32_t*>address(block.indices)
    else:
        dense, size = block, block.size
        job.values = &dense[0, 0]
        job.row_step, job.column_step = dense.strides[0] // 4, dense.strides[1] // 4
    with nogil:
        run_tasks(_score, &job, job.n_rows // (TILE * TILES_PER_TASK) + 1, n_threads,
                  0.5 * size * job.n_outputs)


cdef struct Sums:
    int128 grad, hess
    char[96] padding  # This keeps the threads on separate cache lines.


cdef struct Row:
    double grad, hess


cdef struct Pass:
    double* grad
    const double* hess
    Row* pairs  # Sparse columns use this copy of the two, in which a row is one cache miss.
    const float* column
    const float* moved  # the dense column whose weight has changed since the last pass, or NULL
    const int32_t* rows  # NULL for a dense column
    Sums* sums  # for each thread
    double step, grad_scale, hess_scale
    Py_ssize_t size


cdef inline uint64_t _rounded(double x) noexcept nogil:
    """Round to an integer, which wraps around if it is negative."""
    return ls_bits(x + LS_ROUNDER) - ls_bits(LS_ROUNDER)


cdef void _sum_run(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Pass job = (<Pass*>context)[0]
    cdef Py_ssize_t at, first = index * RUN, end = min(first + RUN, job.size)
    cdef uint64_t grad = 0, hess = 0
    cdef double x
    cdef Words words
    cdef uint64_t[2] both
    if job.rows:
        memset(&words, 0, sizeof(Words))
        for at in range(first, end):
            prefetch(job.pairs + job.rows[at + AHEAD])
            ls_add_terms(&words, job.pairs + job.rows[at], job.column[at], job.grad_scale,
                         job.hess_scale)
        memcpy(both, &words, sizeof(Words))
        grad = both[0] - (end - first) * ls_bits(LS_ROUNDER)
        hess = both[1] - (end - first) * ls_bits(LS_ROUNDER)
    else:
        if job.moved:
            for at in range(first, end):
                job.grad[at] += job.hess[at] * job.moved[at] * job.step
        for at in range(first, end):
            x = job.column[at]
            grad += _rounded(job.grad[at] * x * job.grad_scale)
            hess += _rounded(job.hess[at] * x * x * job.hess_scale)
    job.sums[thread].grad += <int64_t>grad
    job.sums[thread].hess += <int64_t>hess


cdef inline double _scale(double bound) noexcept nogil:
    cdef int exponent
    frexp(bound, &exponent)
    return ldexp(1, BITS - max(exponent, -900))


cdef class Descent:
    """One round's coordinate descent for one output, which changes `weights` and may use up `grad`.

    `columns` is a `LinearColumns`, whose last column is the bias's.
    """

    cdef Pass job
    cdef Sums[MOST_THREADS] sums
    cdef const float[::1] values
    cdef const int64_t[::1] starts
    cdef const int32_t[::1] rows
    cdef const double[::1] largest, hess
    cdef double[::1] grad
    cdef float[:] weights
    cdef double grad_bound, hess_bound, rate, l1, l2
    cdef bint is_dense
    cdef object pairs
    cdef int n_threads

    def __init__(self, columns, double[::1] grad, const double[::1] hess, float[:] weights,
                 double rate, double l1, double l2, int n_threads):
        self.values, self.starts, self.largest = columns.values, columns.starts, columns.largest
        self.is_dense, self.rows = columns.rows is None, columns.rows
        self.grad, self.hess, self.weights = grad, hess, weights
        if not self.is_dense and len(self.rows) < len(self.values) + AHEAD:
            raise ValueError("The sparse columns lack their spare row numbers.")
        if not len(grad) == len(hess) == columns.n_rows or len(weights) != len(self.largest):
            raise ValueError("The gradients or the weights do not fit the columns.")
        self.grad_bound = max(np.max(grad, initial=0), -np.min(grad, initial=0))
        self.hess_bound = np.max(hess, initial=0)
        self.rate, self.l1, self.l2, self.n_threads = rate, l1, l2, min(n_threads, MOST_THREADS)
        self.job.grad, self.job.hess, self.job.sums = &grad[0], &hess[0], self.sums
        if not self.is_dense:
            self.pairs = np.column_stack([grad, hess])
            self.job.pairs = <Row*>address(self.pairs)

    cdef double _best_step(self, Py_ssize_t column) noexcept nogil:
        """Return the change of a weight that minimises the loss's parabola and the penalties."""
        cdef Pass* job = &self.job
        cdef double size = self.largest[column], weight = self.weights[column]
        cdef Py_ssize_t first = self.starts[column]
        cdef int thread
        job.column, job.size = &self.values[first], self.starts[column + 1] - first
        if not self.is_dense:
            job.rows = &self.rows[first]
        job.grad_scale = _scale(self.grad_bound * size)
        job.hess_scale = _scale(self.hess_bound * size * size)
        for thread in range(self.n_threads):
            self.sums[thread].grad = self.sums[thread].hess = 0
        run_tasks(_sum_run, job, (job.size + RUN - 1) // RUN, self.n_threads, 1.0 * job.size)
        job.moved = NULL
        for thread in range(1, self.n_threads):
            self.sums[0].grad += self.sums[thread].grad
            self.sums[0].hess += self.sums[thread].hess
        cdef double grad = <double>self.sums[0].grad / job.grad_scale
        cdef double hess = <double>self.sums[0].hess / job.hess_scale
        if hess <= 0:
            return 0
        if column == self.weights.shape[0] - 1:
            return -grad / hess
        grad, hess = grad + self.l2 * weight, hess + self.l2
        if weight - grad / hess >= 0:
            return max(-(grad + self.l1) / hess, -weight)
        return min(-(grad - self.l1) / hess, -weight)

    cdef void _update(self, Py_ssize_t column) noexcept nogil:
        cdef Pass* job = &self.job
        cdef double before = self.weights[column]
        cdef Py_ssize_t at
        cdef Row* row
        self.weights[column] = ls_saturate(before + self.rate * self._best_step(column))
        cdef double step = self.weights[column] - before
        self.grad_bound += self.hess_bound * self.largest[column] * fabs(step)
        if step != 0 and self.is_dense:  # The next pass applies this while the rows are in cache.
            job.moved, job.step = job.column, step
        elif step != 0:
            for at in reversed(range(job.size)):  # The last rows are still in the nearest cache.
                row = job.pairs + job.rows[at]
                row.grad += row.hess * job.column[at] * step

    def update(self, const int64_t[::1] order):
        """Step these columns' weights in turn, and after each the gradients."""
        cdef Py_ssize_t at
        with nogil:
            for at in range(order.shape[0]):
                self._update(order[at])

    def best_steps(self):
        """Return the step that each feature would take if it came next."""
        result = np.empty(self.weights.shape[0] - 1)
        cdef double[::1] steps = result
        cdef Py_ssize_t column
        with nogil:
            for column in range(steps.shape[0]):
                steps[column] = self._best_step(column)
        return result
