# The splits that wait to be accepted, as a binary heap in an array that the caller provides.

from libc.stdint cimport int32_t

ctypedef struct Waiting:
    double priority  # the highest goes first, and of equal ones the lowest place
    int32_t place, id


cdef inline bint precedes(Waiting a, Waiting b) noexcept:
    return a.priority > b.priority or (a.priority == b.priority and a.place < b.place)


cdef inline void push(Waiting* heap, Py_ssize_t size, Waiting entry) noexcept:
    """`size` is from before the call, here and in `pop`."""
    while size and precedes(entry, heap[(size - 1) // 2]):
        heap[size] = heap[(size - 1) // 2]
        size = (size - 1) // 2
    heap[size] = entry


cdef inline void pop(Waiting* heap, Py_ssize_t size) noexcept:
    """Move the first entry to just past the end of the smaller heap."""
    cdef Waiting first = heap[0]
    cdef Py_ssize_t gap = 0, child
    size -= 1
    while 2 * gap + 1 < size:
        child = 2 * gap + 1
        child += child + 1 < size and precedes(heap[child + 1], heap[child])
        heap[gap], gap = heap[child], child
    push(heap, gap, heap[size])
    heap[size] = first
