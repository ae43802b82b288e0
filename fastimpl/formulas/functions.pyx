"""The shared scalar formulas, for Python code on the host."""

import numpy as np

from libc.stdint cimport int64_t, uint32_t, uint64_t

from fastimpl.formulas.keys cimport LS_INFINITY_KEY, ls_bits_of_key
from fastimpl.formulas.ranking cimport (
    LS_DCG, LS_MAP, LS_NDCG, LS_PAIRWISE, LS_PR, LS_PRECISIONS, LS_ROC, LS_SUM, ls_curve_share
)
from fastimpl.formulas.scalar cimport ls_exp, ls_log, ls_random, ls_uniform

INFINITY_KEY = LS_INFINITY_KEY  # The key of minus infinity is 2^32 less this one.


cdef _elementwise(double (*formula)(double) noexcept nogil, x):
    result = np.array(x, dtype=np.float64, order="C")
    cdef double[::1] flat = result.reshape(-1)
    cdef Py_ssize_t i
    with nogil:
        for i in range(flat.shape[0]):
            flat[i] = formula(flat[i])
    return result

PAIR_KINDS = {"pairwise": LS_PAIRWISE, "ndcg": LS_NDCG, "map": LS_MAP}
MEASURES = {"sum": LS_SUM, "dcg": LS_DCG, "precisions": LS_PRECISIONS, "roc": LS_ROC, "pr": LS_PR}


def exp(x):
    """Return the float64 exponential of an array, with the same bits on every device."""
    return _elementwise(ls_exp, x)


def log(x):
    """Return the float64 logarithm of an array, with the same bits on every device."""
    return _elementwise(ls_log, x)


def random_key(seed, *counters):
    """Return the random key of a seed and a path of counters: purpose, round, tree and so on."""
    cdef uint64_t key = seed & 0xFFFFFFFFFFFFFFFF
    for counter in counters:
        key = ls_random(key, counter)
    return key


def random_bits(uint64_t key, counters):
    """Return 64 random bits for each uint64 counter. Distinct counters give distinct results."""
    result = np.array(counters, np.uint64)
    cdef uint64_t[::1] words = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(words.shape[0]):
            words[i] = ls_random(key, words[i])
    return result


def uniform(uint64_t key, const int64_t[::1] counters):
    """Return one random float64 in (0, 1) for each counter."""
    result = np.empty(counters.shape[0])
    cdef double[::1] out = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(out.shape[0]):
            out[i] = ls_uniform(key, counters[i])
    return result


def floats_of_keys(keys):
    """Return the float32 values that these sort keys of keys.h stand for."""
    result = np.array(keys, np.uint32)
    cdef uint32_t[::1] words = result
    cdef Py_ssize_t i
    for i in range(words.shape[0]):
        words[i] = ls_bits_of_key(words[i])
    return result.view(np.float32)


def curve_share(curve, double area, int64_t hits, int64_t misses):
    """Return the area under a "roc" or "pr" curve, from the sum of its steps' areas."""
    return ls_curve_share(MEASURES[curve], area, hits, misses)
