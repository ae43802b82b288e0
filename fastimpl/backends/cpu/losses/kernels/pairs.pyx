"""LambdaMART's gradients: see docs/objectives.md.

A query's rows are laid out by rank, and each pass sets one row against a run of others. Every
pair's share is rounded to an integer, so the passes vectorise without changing any sum.
"""

import numpy as np

from fastimpl.formulas.functions import PAIR_KINDS

from libc.math cimport NAN
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport llabs

from fastimpl.backends.cpu.ordering cimport row_of, sort_rows
from fastimpl.runtime.threads cimport run_tasks
from fastimpl.formulas.ranking cimport (
    LS_MAP, LS_NDCG, LS_PAIRWISE, Bias, Debiased, Precision, Pull, Spacing, ls_bias, ls_debias,
    ls_pair_gap, ls_pair_weight, ls_precision_after, ls_precision_worth, ls_pull, ls_query_factor,
    ls_spacing
)
from fastimpl.formulas.scalar cimport ls_exp, ls_random, ls_saturate, ls_uniform

cdef enum:
    LANES = 8  # runs start and end on multiples of this; the padding pairs with nothing
    TASK_ROWS = 2048
    N_COLUMNS = 20  # those of Ranked, and five for sorting


cdef struct Job:
    int kind
    const int64_t* bounds
    const int64_t* tasks  # the first query of each task
    const float* labels
    const float* margins
    const double* gains
    const double* discounts
    const double* scales  # by query
    const double* weights  # by query
    const double* biases  # (2, n_positions)
    float* grad
    float* hess
    double* costs  # (2, rows)
    char* space
    Py_ssize_t n_rows, capacity, top, draws, n_positions
    uint64_t key
    bint by_gap, normalise


cdef struct Ranked:
    # One query, by rank.
    double* score
    double* power  # exp(score - top score)
    double* gain
    double* worth  # what one unit of gain is worth at this rank
    double* reciprocal  # 1 / rank, with ranks counted from 1
    Bias* bias  # This takes two columns.
    double* weight  # of each pair in the current pass
    int64_t* grad
    int64_t* hess
    int64_t* own_grad  # a pass's own row adds here, as a scalar store would stall the next pass
    int64_t* own_hess
    int64_t* plus_cost
    int64_t* minus_cost
    double scale
    Spacing spacing


cdef inline Py_ssize_t _padded(Py_ssize_t count) noexcept nogil:
    return (count + LANES - 1) & -LANES


cdef inline void _weigh(int kind, const Ranked* r, Py_ssize_t i, Py_ssize_t first,
                        Py_ssize_t end) noexcept nogil:
    """Weigh each later rank by the metric's change if it swaps with rank i. Others weigh 0."""
    cdef double gain = r.gain[i], worth = r.worth[i], reciprocal = r.reciprocal[i], scale = r.scale
    cdef Py_ssize_t j
    for j in range(first, end):
        r.weight[j] = ls_pair_weight(kind, j > i, gain, r.gain[j], worth - r.worth[j],
                                     reciprocal - r.reciprocal[j], scale)


cdef inline void _debias(const Ranked* r, Py_ssize_t i, Py_ssize_t first,
                         Py_ssize_t end) noexcept nogil:
    """Charge each pair's cost to its two positions, and divide its weight by their biases."""
    cdef Py_ssize_t j, high, low
    cdef Debiased pair
    if r.bias[i].plus < 0:
        return
    for j in range(first, end):
        if r.bias[j].plus < 0 or r.weight[j] == 0:
            continue
        high, low = (i, j) if r.gain[i] > r.gain[j] else (j, i)
        pair = ls_debias(r.weight[j], ls_pair_gap(r.spacing, r.score[i], r.score[j]),
                         r.power[high], r.power[low], r.bias[high], r.bias[low])
        r.weight[j] = pair.weight
        r.plus_cost[high] += pair.high_cost
        r.minus_cost[low] += pair.low_cost


cdef inline int64_t _pull(const Ranked* r, Py_ssize_t i, Py_ssize_t first,
                          Py_ssize_t end) noexcept nogil:
    """Add each pair's gradient and Hessian to both rows, and return the gradients' total size."""
    cdef double gain = r.gain[i], score = r.score[i], power = r.power[i]
    cdef Spacing spacing = r.spacing
    cdef Pull pull
    cdef int64_t total = 0, grad = 0, hess = 0
    cdef Py_ssize_t j
    for j in range(first, end):
        pull = ls_pull(r.weight[j], ls_pair_gap(spacing, score, r.score[j]), power, r.power[j],
                       gain > r.gain[j])
        r.grad[j] += pull.force
        r.hess[j] += pull.curvature
        grad -= pull.force
        hess += pull.curvature
        total += llabs(pull.force)
    r.own_grad[i] += grad
    r.own_hess[i] += hess
    return total


cdef inline int64_t _pair(Job* job, const Ranked* r, Py_ssize_t i, Py_ssize_t first,
                          Py_ssize_t end) noexcept nogil:
    # With a constant kind, each loop is compiled without the others' branches.
    if job.kind == LS_NDCG:
        _weigh(LS_NDCG, r, i, first, end)
    elif job.kind == LS_MAP:
        _weigh(LS_MAP, r, i, first, end)
    else:
        _weigh(LS_PAIRWISE, r, i, first, end)
    if job.biases:
        _debias(r, i, first, end)
    return _pull(r, i, first, end)


cdef void _lay_out(Job* job, Ranked* r, const int64_t* tags, Py_ssize_t first,
                   Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t rank, row
    cdef Py_ssize_t padded = _padded(count)
    cdef Precision above = Precision(0, 0)
    cdef double top
    for rank in range(count):
        row = first + row_of(tags[rank])
        r.score[rank], r.gain[rank] = job.margins[row], job.gains[row]
        r.worth[rank] = job.discounts[rank]
    for rank in range(count, padded):
        r.score[rank], r.gain[rank], r.worth[rank] = r.score[count - 1], NAN, 0
    top = r.score[0]
    for rank in range(padded):
        r.power[rank] = ls_exp(r.score[rank] - top)
    for rank in range(padded):
        r.grad[rank] = r.hess[rank] = r.own_grad[rank] = r.own_hess[rank] = 0
    r.spacing = ls_spacing(job.by_gap, top, r.score[count - 1])
    if job.kind == LS_MAP:
        for rank in range(count):
            r.reciprocal[rank], r.worth[rank] = 1.0 / (rank + 1), ls_precision_worth(above, rank)
            above = ls_precision_after(above, rank, r.gain[rank])
    if job.biases:
        for rank in range(count):
            r.bias[rank] = ls_bias(job.biases, job.n_positions, row_of(tags[rank]))
            r.plus_cost[rank] = r.minus_cost[rank] = 0


cdef void _draw_pairs(Job* job, Ranked* r, const int64_t* tags, Py_ssize_t first, Py_ssize_t count,
                      int64_t* space) noexcept nogil:
    """Pair each row with random rows of other labels."""
    cdef const int64_t* by_label = sort_rows(job.labels + first, count, space)
    cdef int64_t* ranks = space + 2 * count
    cdef Py_ssize_t start, end = 0, place, row, pick, draw, i, j
    cdef uint64_t key
    for i in range(count):
        ranks[row_of(tags[i])] = i
    while end < count:
        start = end
        while end < count and by_label[end] >> 32 == by_label[start] >> 32:
            end += 1
        for draw in range(job.draws if end - start < count else 0):
            key = ls_random(job.key, draw)
            for place in range(start, end):
                row = row_of(by_label[place])
                pick = <Py_ssize_t>(ls_uniform(key, first + row) * (count - (end - start)))
                pick += end - start if pick >= start else 0
                i, j = ranks[row], ranks[row_of(by_label[pick])]
                _pair(job, r, min(i, j), max(i, j), max(i, j) + 1)


cdef void _solve_query(Job* job, Ranked* r, Py_ssize_t query, int64_t* space) noexcept nogil:
    cdef Py_ssize_t first = job.bounds[query], count = job.bounds[query + 1] - first, rank, row
    cdef const int64_t* tags = sort_rows(job.margins + first, count, space)
    cdef double total = 0, factor
    _lay_out(job, r, tags, first, count)
    r.scale = job.scales[query]
    for rank in range(min(job.top, count - 1)):
        total += _pair(job, r, rank, (rank + 1) & -LANES, _padded(count))
    if job.draws:
        _draw_pairs(job, r, tags, first, count, space + 2 * count)
    factor = ls_query_factor(total, job.normalise, job.draws, job.weights[query],
                             r.score[0] - r.score[count - 1])
    for rank in range(count):
        row = first + row_of(tags[rank])
        job.grad[row] = ls_saturate((r.grad[rank] + r.own_grad[rank]) * factor)
        job.hess[row] = ls_saturate((r.hess[rank] + r.own_hess[rank]) * factor)
        if job.biases:
            job.costs[row] = r.plus_cost[rank] * job.weights[query]
            job.costs[job.n_rows + row] = r.minus_cost[rank] * job.weights[query]


cdef void _solve_queries(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t n = job.capacity, query
    cdef double* reals = <double*>job.space + N_COLUMNS * n * thread
    cdef int64_t* wholes = <int64_t*>(reals + 8 * n)
    cdef Ranked r = Ranked(reals, reals + n, reals + 2 * n, reals + 3 * n, reals + 4 * n,
                           <Bias*>(reals + 5 * n), reals + 7 * n,
                           wholes, wholes + n, wholes + 2 * n, wholes + 3 * n,
                           wholes + 4 * n, wholes + 5 * n, 0, Spacing(0, 0))
    for query in range(job.tasks[index], job.tasks[index + 1]):
        _solve_query(job, &r, query, wholes + 6 * n)


cdef class Pairs:
    """Computes the gradients of a `Pairing`."""

    cdef Job job
    cdef object queries, arrays, positions
    cdef Py_ssize_t n_tasks
    cdef int n_threads

    def __init__(self, pairing):
        queries = pairing.queries
        cdef const double[::1] gains = pairing.gains, scales = pairing.scales
        cdef const double[::1] weights = pairing.weights
        cdef const int64_t[::1] bounds = queries.bounds
        cdef const float[::1] labels = queries.labels
        cdef const double[::1] discounts = queries.discounts
        starts = np.searchsorted(queries.bounds, np.arange(0, labels.shape[0], TASK_ROWS))
        cdef const int64_t[::1] tasks = np.union1d(starts, [len(queries.sizes)]).astype(np.int64)
        self.n_tasks = tasks.shape[0] - 1
        self.n_threads = max(1, min(queries.n_threads, self.n_tasks))
        self.job.capacity = _padded(queries.longest)
        cdef double[::1] space = np.zeros(N_COLUMNS * self.job.capacity * self.n_threads + LANES)
        self.queries, self.arrays = queries, (gains, scales, weights, tasks, space)
        self.job.kind = PAIR_KINDS[pairing.kind]
        self.job.bounds, self.job.tasks, self.job.labels = &bounds[0], &tasks[0], &labels[0]
        self.job.gains, self.job.discounts = &gains[0], &discounts[0]
        self.job.scales, self.job.weights = &scales[0], &weights[0]
        self.job.space = <char*>&space[0] + (-<size_t>&space[0] & 63)  # on a cache line
        self.job.n_rows = labels.shape[0]
        self.job.top, self.job.draws = pairing.top, pairing.draws
        self.job.by_gap, self.job.normalise = pairing.by_gap, pairing.normalise

    def gradients(self, const float[::1] margins, uint64_t key, const double[:, ::1] biases):
        """Return the gradients, the Hessians and, given (2, positions) biases, their costs."""
        if margins.shape[0] != self.job.n_rows:
            raise ValueError(f"Ranking needs one margin for each of the {self.job.n_rows} labels.")
        result = np.empty((2, margins.shape[0]), np.float32)
        cdef float[:, ::1] out = result
        cdef double[:, ::1] costs
        cdef Job job = self.job
        job.margins, job.key, job.grad, job.hess = &margins[0], key, &out[0, 0], &out[1, 0]
        if biases is not None:
            costs = np.empty((2, job.n_rows))
            job.biases, job.n_positions, job.costs = &biases[0, 0], biases.shape[1], &costs[0, 0]
        with nogil:
            run_tasks(_solve_queries, &job, self.n_tasks, self.n_threads, 20.0 * job.n_rows)
        if biases is None:
            return *result, None
        if self.positions is None:
            firsts = np.repeat(self.queries.bounds[:len(self.queries.sizes)], self.queries.sizes)
            self.positions = np.arange(job.n_rows) - firsts
        return *result, [np.bincount(self.positions, row)[:job.n_positions] for row in costs.base]
