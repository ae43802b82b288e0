from libc.math cimport INFINITY, fabsf


cdef inline bint any_infinite(const float* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef int found = 0
    for i in range(count):
        found |= -<int>(fabsf(values[i]) == INFINITY)
    return found != 0
