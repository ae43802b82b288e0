"""Single passes over a buffer, at the speed of memory and with little cost per call."""

from cpython.buffer cimport (
    PyBUF_ANY_CONTIGUOUS,
    PyBUF_SIMPLE,
    PyBUF_WRITABLE,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from libc.stdint cimport uint32_t, uint64_t

from fastimpl.backends.cpu.threads cimport run_tasks

cdef enum:
    WORDS_PER_TASK = 1 << 16


ctypedef struct Search:
    const uint32_t* words
    Py_ssize_t count
    bint found


cdef void search_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Search* search = <Search*>context
    cdef Py_ssize_t i, first = index * WORDS_PER_TASK
    cdef uint32_t found = 0
    for i in range(first, min(first + WORDS_PER_TASK, search.count)):
        found |= -<uint32_t>((search.words[i] & 0x7FFFFFFFU) == 0x7F800000U)
    if found:
        search.found = True


def has_infinity(values, int n_threads=1):
    """Whether a native float32 array, in C or Fortran order, holds an infinity."""
    cdef Py_buffer view
    PyObject_GetBuffer(values, &view, PyBUF_ANY_CONTIGUOUS)
    cdef Search search = Search(<const uint32_t*>view.buf, view.len // 4, False)
    with nogil:
        run_tasks(search_task, &search, (search.count + WORDS_PER_TASK - 1) // WORDS_PER_TASK,
                  n_threads, 0.1 * search.count)
    PyBuffer_Release(&view)
    return search.found


def narrow(doubles, singles):
    """Cast an aligned C-order float64 array into a new float32 one of the same shape.

    NumPy would warn of overflow, and silencing that costs more than a row does.
    """
    cdef Py_buffer source, target
    cdef Py_ssize_t i
    PyObject_GetBuffer(doubles, &source, PyBUF_SIMPLE)
    PyObject_GetBuffer(singles, &target, PyBUF_WRITABLE)
    with nogil:
        for i in range(min(source.len // 8, target.len // 4)):
            (<float*>target.buf)[i] = <float>(<const double*>source.buf)[i]
    PyBuffer_Release(&source)
    PyBuffer_Release(&target)
    return singles


def checksum(values):
    """64 bits that tell apart aligned arrays of 32-bit or 64-bit items, by content and order."""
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
            position += 0x9E3779BAU  # even, so the multiplier stays odd
    PyBuffer_Release(&view)
    return total
