from libc.stdint cimport INT64_MAX, int64_t, uint32_t


cdef extern from "cuts.h" nogil:
    ctypedef struct Light:
        int64_t weight, bins

    int64_t ls_heaviest_light(Light light)
    int64_t ls_light_bin(Light light, int64_t below)
    int64_t ls_next_light_bin_start(Light light, int64_t below)


# A range of keys and the weight in it. The lowest key is inverted, so that zeros mean "empty".
cdef struct Cell:
    int64_t weight
    uint32_t inverted_low
    uint32_t high


# A column is a list of either the weights of its distinct values, or of ranges of values.
ctypedef fused Weighed:
    int64_t
    Cell


cdef inline bint is_single(Cell cell) noexcept nogil:
    return <uint32_t>~cell.inverted_low == cell.high


cdef inline Light find_light(const Weighed* items, Py_ssize_t count, int64_t limit) noexcept nogil:
    """Set heavy values aside until none is left. A range of several values counts as light."""
    cdef Light light = Light(0, -1)
    cdef int64_t weight, total, n_heavy, heaviest = INT64_MAX
    cdef bint heavy
    cdef Py_ssize_t i
    while True:
        total = n_heavy = 0
        for i in range(count):
            if Weighed is Cell:
                weight = items[i].weight
                heavy = weight > heaviest and is_single(items[i])
            else:
                weight = items[i]
                heavy = weight > heaviest
            n_heavy += heavy
            total += 0 if heavy else weight
        if limit - n_heavy == light.bins:
            return light
        light = Light(total, limit - n_heavy)
        heaviest = ls_heaviest_light(light)
