from libc.stdint cimport INT64_MAX, int64_t, uint64_t
from libc.stdlib cimport llabs


cdef extern from "exact_sum.h" nogil:
    enum:
        LS_LIMBS
        LS_INFINITIES

    ctypedef struct Digits:
        int64_t low, middle, high
        int limb

    Digits ls_shifted_digits(uint64_t magnitude, int negative, int position)
    Digits ls_digits(double x)
    uint64_t ls_bits(double x)
    double ls_from_bits(uint64_t bits)


cdef inline void add_digits(int64_t* limbs, Digits digits) noexcept nogil:
    limbs[digits.limb] += digits.low
    limbs[digits.limb + 1] += digits.middle
    limbs[digits.limb + 2] += digits.high


cdef inline void add_exactly(int64_t* limbs, double* terms, Py_ssize_t count) noexcept nogil:
    """Add at most 2,048 terms to the sum in `limbs`. The terms are overwritten.

    Each pass rounds the terms to 51 bits below the largest, adds those as integers and leaves the
    exact remainders for the next. Two or three vectorised passes finish ordinary data.
    """
    cdef int64_t largest = 0, total, exponent
    cdef double rounder, rounded
    cdef Py_ssize_t i
    for i in range(count):
        largest = max(largest, <int64_t>ls_bits(terms[i]) & INT64_MAX)
    while largest:
        exponent = (largest >> 52) + 2
        if not 64 < exponent < 2040:
            for i in range(count):
                add_digits(limbs, ls_digits(terms[i]))
            return
        rounder = 1.5 * ls_from_bits(exponent << 52)
        largest = total = 0
        for i in range(count):
            rounded = terms[i] + rounder
            total += <int64_t>(ls_bits(rounded) - ls_bits(rounder))
            terms[i] -= rounded - rounder
            largest = max(largest, <int64_t>ls_bits(terms[i]) & INT64_MAX)
        add_digits(limbs, ls_shifted_digits(llabs(total), total < 0, exponent - 1))
