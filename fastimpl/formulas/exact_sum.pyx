"""Reading the exact sums of exact_sum.h on the host."""

from fractions import Fraction

from libc.math cimport INFINITY, NAN
from libc.string cimport memcpy, memset

LIMBS = LS_LIMBS

cdef enum:
    BATCH = 512


cdef _value(const int64_t* limbs):
    if limbs[LS_INFINITIES] or limbs[LS_INFINITIES + 1]:
        if limbs[LS_INFINITIES] and limbs[LS_INFINITIES + 1]:
            return NAN
        return INFINITY if limbs[LS_INFINITIES] else -INFINITY
    cdef int lowest = LS_INFINITIES, limb
    total = 0
    for limb in range(LS_INFINITIES - 1, -1, -1):
        if limbs[limb]:
            total = (total << <object>(32 * (lowest - limb))) + limbs[limb]
            lowest = limb
    exponent: object = 32 * lowest - 1074
    return Fraction(total << exponent) if exponent >= 0 else Fraction(total, 1 << -exponent)


def value(const int64_t[::1] limbs):
    """Return the sum that LIMBS limbs hold: a Fraction, or a float for infinity and NaN."""
    if limbs.shape[0] != LS_LIMBS:
        raise ValueError(f"A sum has {LS_LIMBS} limbs, not {limbs.shape[0]}.")
    return _value(&limbs[0])


def total(const double[::1] terms):
    """Return the correctly rounded sum, as `math.fsum` does, but faster."""
    cdef int64_t[LS_LIMBS] limbs
    cdef double[BATCH] batch
    cdef Py_ssize_t first = 0, count
    with nogil:
        memset(limbs, 0, sizeof(limbs))
        while first < terms.shape[0]:
            count = min(<Py_ssize_t>BATCH, terms.shape[0] - first)
            memcpy(batch, &terms[first], count * sizeof(double))
            add_exactly(limbs, batch, count)
            first += count
    return float(_value(limbs))
