"""Single passes over a buffer, which run at the speed of memory and cost little per call."""

import numpy as np

from cpython.buffer cimport (
    PyBUF_ANY_CONTIGUOUS,
    PyBUF_STRIDES,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from libc.math cimport INFINITY, fabsf
from libc.stdint cimport uint32_t, uint64_t

from fastimpl.runtime.threads cimport run_tasks
from fastimpl.runtime.buffers cimport address

cdef enum:
    WORDS_PER_TASK = 1 << 16


ctypedef struct Search:
    const float* values
    Py_ssize_t count
    bint found


cdef void search_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Search* search = <Search*>context
    cdef Py_ssize_t first = index * WORDS_PER_TASK
    if any_infinite(search.values + first, min(<Py_ssize_t>WORDS_PER_TASK, search.count - first)):
        search.found = True


def has_infinity(values, int n_threads=1):
    """Tell whether a native float32 array, in C or Fortran order, holds an infinity."""
    cdef Py_buffer view
    PyObject_GetBuffer(values, &view, PyBUF_ANY_CONTIGUOUS)
    cdef Search search = Search(<const float*>view.buf, view.len // 4, False)
    with nogil:
        run_tasks(search_task, &search, (search.count + WORDS_PER_TASK - 1) // WORDS_PER_TASK,
                  n_threads, 0.1 * search.count)
    PyBuffer_Release(&view)
    return search.found


ctypedef struct Reach:
    const double* values
    Py_ssize_t count
    double limit
    bint found


cdef void reach_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Reach* search = <Reach*>context
    cdef const double* values = search.values
    cdef Py_ssize_t i, first = index * WORDS_PER_TASK
    cdef float limit = <float>search.limit
    cdef int found = 0
    for i in range(first, min(first + WORDS_PER_TASK, search.count)):
        found |= -<int>(fabsf(<float>values[i]) >= limit)
    if found:
        search.found = True


def reaches(doubles, double limit, int n_threads=1):
    """Tell whether a contiguous float64 array has a magnitude of `limit` or more, in float32."""
    cdef Py_buffer view
    PyObject_GetBuffer(doubles, &view, PyBUF_ANY_CONTIGUOUS)
    cdef Reach search = Reach(<const double*>view.buf, view.len // 8, limit, False)
    with nogil:
        run_tasks(reach_task, &search, (search.count + WORDS_PER_TASK - 1) // WORDS_PER_TASK,
                  n_threads, 0.2 * search.count)
    PyBuffer_Release(&view)
    return search.found


ctypedef struct Narrowing:
    const char* lines  # rows, or columns if those are the contiguous ones
    float* singles
    Py_ssize_t line_stride, length, count
    bint found_infinity


cdef void narrow_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Narrowing* job = <Narrowing*>context
    cdef Py_ssize_t at = index * WORDS_PER_TASK, end = min(at + WORDS_PER_TASK, job.count)
    cdef Py_ssize_t i, size, line = at // job.length, offset = at % job.length
    cdef const double* doubles
    cdef float* singles = job.singles
    cdef bint found = False
    while at < end:
        doubles = <const double*>(job.lines + line * job.line_stride) + offset
        size = min(job.length - offset, end - at)
        for i in range(size):
            singles[at + i] = <float>doubles[i]
            found |= -<int>(fabsf(singles[at + i]) == INFINITY)
        at, line, offset = at + size, line + 1, 0
    if found:
        job.found_infinity = True


def narrowed(doubles, int n_threads=1):
    """Convert a native float64 (rows, columns) array to float32, in C or Fortran order.

    Return None if the array is unaligned or has no contiguous axis, or if a result is infinite.
    """
    cdef Py_buffer view
    PyObject_GetBuffer(doubles, &view, PyBUF_STRIDES)
    cdef int axis = view.strides[1] == 8  # the contiguous axis
    cdef Narrowing job = Narrowing(<const char*>view.buf, NULL, view.strides[1 - axis],
                                   view.shape[axis], view.len // 8, False)
    cdef bint is_plain = view.strides[axis] == 8 and (<size_t>view.buf | job.line_stride) % 8 == 0
    cdef Py_ssize_t n_lines = view.shape[1 - axis]
    PyBuffer_Release(&view)
    if not is_plain:
        return None
    singles = np.empty((n_lines, job.length), np.float32)
    job.singles = <float*>address(singles)
    with nogil:
        run_tasks(narrow_task, &job, (job.count + WORDS_PER_TASK - 1) // WORDS_PER_TASK, n_threads,
                  0.3 * job.count)
    return None if job.found_infinity else singles if axis else singles.T


def checksum(values):
    """Return a 64-bit hash of the content and order of an aligned array of 32- or 64-bit items."""
    cdef Py_buffer view
    cdef Py_ssize_t i
    cdef uint64_t product, total = 0
    cdef uint32_t position = 1
    PyObject_GetBuffer(values, &view, PyBUF_ANY_CONTIGUOUS)
    cdef const uint32_t* words = <const uint32_t*>view.buf
    with nogil:
        for i in range(view.len // 4):
            product = <uint64_t>(words[i] ^ position) * position
            total += product ^ (product >> 29)
            position += 0x9E3779BAU  # The step is even, so the multiplier stays odd.
    PyBuffer_Release(&view)
    return total
