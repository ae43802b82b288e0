# Sorting and searching short arrays: the rows of a query, or the levels of a feature.
#
# A tag is a sort key in the upper half of an int64 and a row number in the lower half.

from libc.stdint cimport INT32_MIN, int32_t, int64_t, uint32_t
from libc.string cimport memcpy

from fastimpl.formulas.keys cimport ls_descending_key

cdef enum:
    RUN = 256  # Up to this many rows, counting places in vector registers beats a comparison sort.


cdef inline int32_t descending_key(float score) noexcept nogil:
    cdef uint32_t bits
    memcpy(&bits, &score, 4)
    return ls_descending_key(bits)


cdef inline int64_t tagged(int32_t key, Py_ssize_t row) noexcept nogil:
    """Return a tag, which sorts by key and then by row."""
    return <int64_t>key * 4294967296LL + row


cdef inline Py_ssize_t row_of(int64_t tag) noexcept nogil:
    return <uint32_t>tag


cdef inline void _sort_run(const float* scores, Py_ssize_t first, int count,
                           int64_t* tags) noexcept nogil:
    cdef int32_t[RUN] keys, places, taken
    cdef int padded = (count + 15) & ~15, i, j
    cdef int32_t key
    for i in range(padded):
        keys[i], places[i] = INT32_MIN, 0
    for i in range(count):
        keys[i] = descending_key(scores[first + i])
    for j in range(count):
        key = keys[j]
        for i in range(padded):
            places[i] += key < keys[i]
    # Rows that tie have counted the same place, and now fill the places from there in order.
    for i in range(count):
        taken[i] = 0
    for i in range(count):
        tags[first + places[i] + taken[places[i]]] = tagged(keys[i], first + i)
        taken[places[i]] += 1


cdef inline const int64_t* sort_rows(const float* scores, Py_ssize_t count,
                                     int64_t* space) noexcept nogil:
    """Return the rows' tags by descending score, with ties in row order.

    The result lies within `space`, which must have room for twice `count` tags.
    """
    cdef int64_t* source = space
    cdef int64_t* target = space + count
    cdef Py_ssize_t first = 0, width = RUN, left, right, middle, end, i
    cdef bint take_left
    while first < count:
        _sort_run(scores, first, min(<Py_ssize_t>RUN, count - first), source)
        first += RUN
    while width < count:
        end = 0
        while end < count:
            left = end
            right = middle = min(left + width, count)
            end = min(middle + width, count)
            for i in range(left, end):
                take_left = right == end or (left < middle and source[left] < source[right])
                target[i] = source[left if take_left else right]
                left += take_left
                right += not take_left
        source, target = target, source
        width *= 2
    return source


cdef inline Py_ssize_t first_at_least(const int32_t* ascending, Py_ssize_t begin, Py_ssize_t end,
                                      Py_ssize_t key) noexcept nogil:
    """Return the first index whose value is at least `key`, or `end` if there is none."""
    cdef Py_ssize_t middle
    while begin < end:
        middle = (begin + end) // 2
        begin, end = (middle + 1, end) if ascending[middle] < key else (begin, middle)
    return begin
