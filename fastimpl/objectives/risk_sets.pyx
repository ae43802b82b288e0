"""The sums over risk sets of Cox's partial likelihood. See "Survival" in docs/objectives.md.

Rows of one time are added in fixed point, and the times are then added in order. So no sum depends
on the order of the rows or on the threads.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint64_t

from fastimpl.formulas.scalar cimport ls_bits, ls_clip, ls_exp, ls_fixed_gradient, ls_saturate
from fastimpl.runtime.buffers cimport address
from fastimpl.runtime.threads cimport run_tasks


cdef extern from "scalar.h" nogil:
    double ls_from_bits(uint64_t bits)

cdef enum:
    PER_TASK = 8192
    SPAN = 300  # A margin counts as at most this far below the highest, so that no sum overflows.

MARGIN_SPAN = SPAN


cdef struct Job:
    const float* margins
    const float* weights
    const float* events  # each row's weight if it is an event, and otherwise 0
    const int32_t* order  # the rows by time
    const int32_t* starts  # where each time begins in `order`
    const int32_t* time_of_row
    double* risks  # by row
    double* by_time
    float* grad
    float* hess
    double top
    Py_ssize_t n_rows, n_times


cdef void _risks(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job job = (<Job*>context)[0]
    cdef Py_ssize_t row
    for row in range(index * PER_TASK, min((index + 1) * PER_TASK, job.n_rows)):
        job.risks[row] = job.weights[row] * ls_exp(ls_clip(job.margins[row] - job.top, -SPAN, 0))


cdef void _sum_ties(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job job = (<Job*>context)[0]
    cdef Py_ssize_t time, at
    cdef double largest, scale
    cdef uint64_t exponent
    cdef int64_t steps
    for time in range(index * PER_TASK, min((index + 1) * PER_TASK, job.n_times)):
        largest, steps = 1e-250, 0
        for at in range(job.starts[time], job.starts[time + 1]):
            largest = max(largest, job.risks[job.order[at]])
        exponent = (ls_bits(largest) >> 52) - 29  # These are the exponent bits of the unit.
        scale = ls_from_bits((2046 - exponent) << 52)
        for at in range(job.starts[time], job.starts[time + 1]):
            steps += ls_fixed_gradient(job.risks[job.order[at]], scale)
        job.by_time[time] = steps * ls_from_bits(exponent << 52)


cdef void _slopes(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job job = (<Job*>context)[0]
    cdef Py_ssize_t row
    cdef double expected
    for row in range(index * PER_TASK, min((index + 1) * PER_TASK, job.n_rows)):
        expected = job.risks[row] * job.by_time[job.time_of_row[row]]
        job.grad[row] = ls_saturate(expected - job.events[row])
        job.hess[row] = ls_saturate(expected)


cdef class RiskSets:
    """The rows of one matrix, grouped by time. `events` holds each row's weight as an event."""

    cdef Job job
    cdef int n_threads
    cdef list arrays
    cdef readonly object events, time_of_row, counted
    cdef double[::1] deaths

    def __init__(self, labels, weights, int n_threads):
        """Take float32 (rows,) labels, negative where censored, and their weights or None."""
        times = np.abs(labels)
        order = np.argsort(times).astype(np.int32)
        is_first = np.diff(times[order], prepend=-1) > 0
        starts = np.append(np.flatnonzero(is_first), len(times)).astype(np.int32)
        self.time_of_row = np.empty(len(times), np.int32)
        self.time_of_row[order] = np.cumsum(is_first) - 1
        self.counted = slice(None) if weights is None or weights.all() else weights > 0
        weights = np.ones(len(times), np.float32) if weights is None else weights.copy()
        self.events = weights * (labels > 0)
        risks, by_time = self.events.astype(np.float64), np.empty(len(starts) - 1)
        self.arrays, self.n_threads = [weights, order, starts, risks, by_time], n_threads
        self.job.n_rows, self.job.n_times = len(times), len(by_time)
        self.job.weights, self.job.events = <float*>address(weights), <float*>address(self.events)
        self.job.order, self.job.starts = <int32_t*>address(order), <int32_t*>address(starts)
        self.job.time_of_row = <int32_t*>address(self.time_of_row)
        self.job.risks, self.job.by_time = <double*>address(risks), <double*>address(by_time)
        self._add_ties()
        self.deaths = by_time.copy()

    cdef void _add_ties(self) noexcept nogil:
        run_tasks(_sum_ties, &self.job, self.job.n_times // PER_TASK + 1, self.n_threads,
                  4.0 * self.job.n_rows)

    def top(self, margins):
        """Return the highest margin among the rows that have weight."""
        return float(margins[self.counted].max(initial=-np.finfo(np.float32).max))

    def at_risk(self, const float[::1] margins):
        """Return each time's sum of `weight * exp(margin - top)`, valid until the next call."""
        if margins.shape[0] != self.job.n_rows:
            raise ValueError(f"There are {margins.shape[0]} margins for {self.job.n_rows} rows.")
        cdef Py_ssize_t time
        cdef double total = 0
        self.job.margins, self.job.top = &margins[0], self.top(np.asarray(margins))
        with nogil:
            run_tasks(_risks, &self.job, self.job.n_rows // PER_TASK + 1, self.n_threads,
                      5.0 * self.job.n_rows)
            self._add_ties()
            for time in range(self.job.n_times - 1, -1, -1):
                total += self.job.by_time[time]
                self.job.by_time[time] = total
        return self.arrays[4]

    def gradients(self, margins):
        """Return the weighted gradients and Hessians, as float32 (rows, 1)."""
        cdef double[::1] by_time = self.at_risk(margins)
        grad, hess = np.empty((2, self.job.n_rows, 1), np.float32)
        self.job.grad, self.job.hess = <float*>address(grad), <float*>address(hess)
        cdef Py_ssize_t time
        cdef double hazard = 0
        with nogil:
            for time in range(self.job.n_times):
                hazard += self.deaths[time] / max(by_time[time], 1e-250)
                by_time[time] = hazard
            run_tasks(_slopes, &self.job, self.job.n_rows // PER_TASK + 1, self.n_threads,
                      3.0 * self.job.n_rows)
        return grad, hess
