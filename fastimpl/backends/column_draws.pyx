"""Drawing the columns that a tree, a depth or a node keeps. formulas/columns.h has the rule."""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t, uint64_t

from fastimpl.runtime.buffers cimport address

cdef extern from "columns.h" nogil:
    int64_t ls_columns_kept(double fraction, int64_t n)
    double ls_column_rank(uint64_t key, int64_t column, const float* weights, int weighted)


cdef double nth_highest(double* ranks, Py_ssize_t count, Py_ssize_t n) noexcept nogil:
    """Return the rank that would have index `n` in descending order. This overwrites `ranks`."""
    cdef Py_ssize_t i, n_above, n_below, kept
    cdef double pivot
    while True:
        pivot, n_above, n_below, kept = ranks[count // 2], 0, 0, 0
        for i in range(count):
            n_above += ranks[i] > pivot
            n_below += ranks[i] < pivot
        if n_above <= n < count - n_below:
            return pivot
        # The ranks are random, so copying every one costs less than a branch would.
        for i in range(count):
            ranks[kept] = ranks[i]
            kept += ranks[i] > pivot if n < n_above else ranks[i] < pivot
        if n >= n_above:
            n -= count - n_below
        count = kept


cdef void draw(uint64_t key, const int64_t* columns, Py_ssize_t count, double fraction,
               const float* weights, double* ranks, uint8_t* mask) noexcept nogil:
    """Set `mask` for the columns of highest rank. `ranks` needs room for twice `count`."""
    cdef Py_ssize_t i, room = ls_columns_kept(fraction, count)
    if fraction == 1 or count == 0:
        for i in range(count):
            mask[columns[i]] = True
        return
    for i in range(count):
        ranks[i] = ranks[count + i] = ls_column_rank(key, columns[i], weights, weights != NULL)
    cdef double last = nth_highest(ranks + count, count, room - 1)
    for i in range(count):
        mask[columns[i]] = ranks[i] > last
        room -= ranks[i] > last
    for i in range(count):
        if ranks[i] == last and room > 0 and last > -INFINITY:
            mask[columns[i]] = True
            room -= 1


def drawn_columns(list keys, list candidates, double fraction, const float[::1] weights,
                  Py_ssize_t n_features):
    """Return a uint8 (keys, features) mask of what each key keeps of its own int64 candidates.

    `weights` is None, or has a value for each feature.
    """
    masks, space = np.zeros((len(keys), n_features), np.uint8), np.empty(2 * n_features)
    cdef uint8_t* mask = <uint8_t*>address(masks)
    cdef double* ranks = <double*>address(space)
    cdef const float* given = NULL
    if weights is not None:
        given = &weights[0]
    cdef Py_ssize_t row
    for row in range(len(keys)):
        draw(keys[row], <const int64_t*>address(candidates[row]), len(candidates[row]), fraction,
             given, ranks, mask + row * n_features)
    return masks
