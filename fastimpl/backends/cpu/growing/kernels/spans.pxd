from libc.stdint cimport int32_t

# Where a node's rows lie in one shard; see rows.pyx.
ctypedef struct Span:
    int32_t begin, end

cdef enum:
    LIVE = 0
    IDLE = 1
