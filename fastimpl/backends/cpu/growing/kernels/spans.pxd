from libc.stdint cimport int32_t, int64_t

# Where a node's rows lie in one shard; see rows.pyx.
ctypedef struct Span:
    int32_t begin, end

# How many rows a node has over all the shards.
ctypedef struct Size:
    int64_t live, idle

cdef enum:
    LIVE = 0
    IDLE = 1
