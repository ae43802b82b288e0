from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer


cdef inline void* address(array) except? NULL:
    """Return where a C-ordered array starts, or NULL for None. The caller keeps it alive."""
    cdef Py_buffer view
    if array is None:
        return NULL
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef void* start = view.buf
    PyBuffer_Release(&view)
    return start


cdef class Arena:
    cdef object dtype, block
    cdef tuple row_shape
    cdef Py_ssize_t used, size, row_bytes
    cdef char* block_start
    cdef void* start
    cdef take(self, Py_ssize_t count)
