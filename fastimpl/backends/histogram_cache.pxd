from libc.stdint cimport int64_t

from fastimpl.formulas.gain cimport Node


cpdef enum Source:
    SKIPPED, SUMMED, SUBTRACTED


ctypedef struct Choice:
    int source  # A Source: whether and how the node's histogram is made.
    bint keep  # Whether the histogram is then to be passed to `HistogramCache.keep`.


cdef class HistogramCache:
    cdef dict kept
    cdef Py_ssize_t room
    cdef double least_size
    cdef object plan_family(self, const Node* nodes, int count, const int64_t* sizes,
                            const bint* wanted, Choice* choices)
    cpdef keep(self, int node_id, histogram)
