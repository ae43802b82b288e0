"""Metrics that depend on the order of the predictions."""

import numpy as np

from fastimpl.formulas import exact_sum
from fastimpl.formulas.functions import MEASURES

from libc.math cimport frexp, ldexp
from libc.stdint cimport int32_t, int64_t

from fastimpl.backends.cpu.ordering cimport descending_key, row_of, sort_rows, tagged
from fastimpl.runtime.threads cimport run_tasks
from fastimpl.formulas.ranking cimport (
    LS_PR, LS_ROC, ls_concordance, ls_curve_share, ls_measure, ls_query_precision, ls_step_area
)
from fastimpl.formulas.scalar cimport ls_fixed_hessian

cdef enum:
    TASK_QUERIES = 32
    SPACE_PER_ROW = 6  # of the longest query


cdef void _fill_masses(const double* labels, const double* weights, Py_ssize_t count,
                       int32_t* masses) noexcept nogil:
    """Write each row's positive and negative weight, in fixed point so ties add in any order."""
    cdef double largest = 0, weight, scale
    cdef int exponent
    cdef Py_ssize_t i
    for i in range(count):
        largest = max(largest, weights[i])
    frexp(largest, &exponent)
    scale = ldexp(1.0, 30 - exponent)
    for i in range(count):
        weight = weights[i]
        masses[2 * i] = ls_fixed_hessian(weight * labels[i], scale)
        masses[2 * i + 1] = ls_fixed_hessian(weight * (1.0 - labels[i]), scale)


cdef struct Curve:
    int64_t hits, misses, n_steps


cdef Curve _trace(int kind, const int64_t* tags, Py_ssize_t count, const int32_t* masses,
                  double* areas) noexcept nogil:
    """Write the area under each step of the curve, which has a step for each distinct score."""
    cdef int64_t hits = 0, misses = 0, new_hits = 0, new_misses = 0
    cdef Py_ssize_t i, n_steps = 0
    for i in range(count):
        new_hits += masses[2 * row_of(tags[i])]
        new_misses += masses[2 * row_of(tags[i]) + 1]
        if i + 1 < count and tags[i + 1] >> 32 == tags[i] >> 32:
            continue
        areas[n_steps] = ls_step_area(kind, hits, misses, new_hits, new_misses)
        hits, misses, n_steps = hits + new_hits, misses + new_misses, n_steps + 1
        new_hits = new_misses = 0
    return Curve(hits, misses, n_steps)


def masses(const double[::1] labels, const double[::1] weights):
    """Return each row's positive and negative weight as int32 (rows, 2), for `area`."""
    result = np.empty((labels.shape[0], 2), np.int32)
    cdef int32_t[:, ::1] out = result
    _fill_masses(&labels[0], &weights[0], labels.shape[0], &out[0, 0])
    return result


def area(curve, const float[:] scores, const int32_t[:, ::1] masses):
    """Return the area under the "roc" or "pr" curve of all the rows."""
    order = np.empty(scores.shape[0], np.int64)
    cdef int64_t[::1] tags = order
    cdef double[::1] areas = np.empty(scores.shape[0])
    cdef int kind = MEASURES[curve]
    cdef Py_ssize_t i
    cdef Curve whole
    with nogil:
        for i in range(tags.shape[0]):
            tags[i] = tagged(descending_key(scores[i]), i)
    order.sort()
    with nogil:
        whole = _trace(kind, &tags[0], tags.shape[0], &masses[0, 0], &areas[0])
    return ls_curve_share(kind, exact_sum.total(areas[:whole.n_steps]), whole.hits, whole.misses)


cdef inline int64_t _count_below(const int64_t* counts, Py_ssize_t grade) noexcept nogil:
    """Sum the counts below `grade` in a Fenwick tree, where grade n is entry n + 1."""
    cdef int64_t total = 0
    while grade:
        total += counts[grade]
        grade &= grade - 1
    return total


cdef double _concordance(const int64_t* tags, const float* labels, Py_ssize_t count,
                         int64_t* space) noexcept nogil:
    """Return the share of differently labelled pairs in the right order. A tie counts half."""
    cdef const int64_t* by_label = sort_rows(labels, count, space)
    cdef int64_t* grades = space + 2 * count  # by row: how many rows have a higher label
    cdef int64_t* seen = space + 3 * count
    cdef int64_t pairs = 0, halves = 0
    cdef Py_ssize_t grade = 0, start, end = 0, i, entry
    for i in range(count):
        if by_label[i] >> 32 != by_label[grade] >> 32:
            grade = i
        grades[row_of(by_label[i])], seen[i] = grade, 0
        pairs += grade
    # Each run of tied scores counts the better rows seen, before and after it joins them.
    while end < count:
        start = end
        while end < count and tags[end] >> 32 == tags[start] >> 32:
            halves += _count_below(seen, grades[row_of(tags[end])])
            end += 1
        for i in range(start, end):
            entry = grades[row_of(tags[i])] + 1
            while entry < count:
                seen[entry] += 1
                entry += entry & -entry
        for i in range(start, end):
            halves += _count_below(seen, grades[row_of(tags[i])])
    return ls_concordance(halves, pairs)


cdef struct Job:
    int kind
    const int64_t* bounds
    const float* scores
    const float* labels
    const double* gains
    const double* discounts
    double* figures
    int64_t* space  # for each thread
    Py_ssize_t n_queries, longest, top


cdef double _measure_query(Job* job, Py_ssize_t first, Py_ssize_t count,
                           int64_t* space) noexcept nogil:
    cdef const double* gains = job.gains + first
    cdef const int64_t* tags = sort_rows(job.scores + first, count, space)
    if job.kind == LS_ROC:
        return _concordance(tags, job.labels + first, count, space + 2 * count)
    if job.kind == LS_PR:
        return ls_query_precision(tags, gains, count)
    return ls_measure(job.kind, tags, gains, job.discounts, count, job.top)


cdef void _measure_queries(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t query, first
    for query in range(index * TASK_QUERIES, min((index + 1) * TASK_QUERIES, job.n_queries)):
        first = job.bounds[query]
        job.figures[query] = _measure_query(job, first, job.bounds[query + 1] - first,
                                            job.space + SPACE_PER_ROW * job.longest * thread)


def measure(name, queries, const float[::1] scores, const double[::1] gains, Py_ssize_t top):
    """Return the measure `name`, a key of MEASURES, for each query over its `top` ranks."""
    cdef const int64_t[::1] bounds = queries.bounds
    cdef const float[::1] labels = queries.labels
    cdef const double[::1] discounts = queries.discounts
    if scores.shape[0] != gains.shape[0]:
        raise ValueError(f"Ranking needs one score for each of the {gains.shape[0]} labels.")
    result = np.empty(bounds.shape[0] - 1)
    cdef double[::1] figures = result
    cdef Py_ssize_t n_tasks = (figures.shape[0] + TASK_QUERIES - 1) // TASK_QUERIES
    cdef int n_threads = max(1, min(queries.n_threads, n_tasks))
    cdef int64_t[::1] space = np.empty(SPACE_PER_ROW * queries.longest * n_threads, np.int64)
    cdef Job job = Job(MEASURES[name], &bounds[0], &scores[0], &labels[0], &gains[0], &discounts[0],
                       &figures[0], &space[0], figures.shape[0], queries.longest, top)
    with nogil:
        run_tasks(_measure_queries, &job, n_tasks, n_threads, 5.0 * scores.shape[0])
    return result
