# A quick upper bound on the score of each threshold, so that few need the exact formula.
#
# Without alpha, bounds or monotonicity, a split's score is never lower than with them. If `a` and
# `b` are the children's Hessian sums plus lambda, `T = a + b`, and `G` is the node's gradient sum,
# then that score is
#
#     G * G / T + T * d * d / (a * b),    where d = left gradient sum - a * G / T.
#
# Only `d * d / (a * b)` varies within a node, so it needs no more than float32. The sums are
# shifted down to 32 bits first, and each rounding error is allowed for in the bound's favour.

ctypedef struct Screen:  # one for each node
    int grad_shift, hess_shift
    int32_t lightest  # This and the floats are in shifted units.
    uint32_t hess_range  # how far above `lightest` the left child's Hessian sum may be
    float slope, error, left_start, right_start, least_curvature
    double base_score, bound_scale  # These turn a score into the units of the bounds.
    double score_scale


cdef inline int shift_to_fit(double magnitude) noexcept nogil:
    """Return the shift, from 0 to 32, that brings a magnitude under 2 ** 30."""
    return min(max(<int>(ls_bits(magnitude) >> 52) - 1022 - 30, 0), 32)


cdef Screen screen_for(const Node* node, double reach, double score_scale, double ridge,
                       double lightest) noexcept nogil:
    """No sum of one feature's gradient cells may exceed `reach` in size, nor `ridge` 2 ** 59."""
    cdef Screen z
    cdef int64_t hess = max(node.hess, 2), least = <int64_t>min(lightest, <double>(hess // 2))
    cdef double grad = node.grad, total = hess + 2 * ridge
    z.grad_shift, z.hess_shift = shift_to_fit(reach + fabs(grad)), shift_to_fit(total)
    cdef double grad_unit = 1LL << z.grad_shift, hess_unit = 1LL << z.hess_shift
    # A shifted sum is that of two parts that were each rounded down, so it is less than 2 short.
    z.lightest = (least >> z.hess_shift) - (z.hess_shift > 0)
    z.hess_range = ((hess - least) >> z.hess_shift) - z.lightest
    z.left_start = ridge / hess_unit + z.lightest
    z.right_start = ((hess + ridge) * (1 - 2.0 ** -21) / hess_unit - z.lightest
                     - 2 * (z.hess_shift > 0))
    z.least_curvature = (least + ridge) / hess_unit
    z.slope = grad / grad_unit / (total / hess_unit)
    z.error = 2 + fabs(grad) / grad_unit * 2.0 ** -20
    z.score_scale, z.base_score = score_scale, grad * grad / total
    z.bound_scale = (1 - 2.0 ** -16) * (hess_unit / grad_unit) * (hess_unit / grad_unit) / total
    return z


cdef inline int32_t least_bound(const Screen* z, double score) noexcept nogil:
    """Return what a threshold's bound must reach for it to have a chance against `score`."""
    cdef double excess = max(scaled_bar(score, z.score_scale) - z.base_score, 0.0)
    return max(ls_float_bits(min(excess * z.bound_scale, 1e38)), 1)


cdef inline double scaled_bar(double score, double score_scale) noexcept nogil:
    """Return a score in fixed-point units, less an allowance far above its rounding error."""
    return max(score, 0.0) * score_scale * (1 - 1e-9)


cdef int32_t bound_thresholds(const Screen* screen, const int32_t* grad, const int32_t* hess,
                              int count, Cell left, int32_t* bounds) noexcept nogil:
    """Write the bound of each threshold, or 0 if a child is too light, and return the highest.

    `grad` and `hess` are the shifted sums below each threshold, to which `left` is added. A bound
    is the bits of a positive float32, which order as it does.
    """
    cdef Screen z = screen[0]
    cdef uint32_t grad_start = left.grad >> z.grad_shift
    cdef uint32_t above, hess_start = (left.hess >> z.hess_shift) - z.lightest
    cdef float h, a, b, d
    cdef int32_t i, highest = 0
    for i in range(count):
        above = <uint32_t>hess[i] + hess_start
        h = <int32_t>above
        a, b = h + z.left_start, z.right_start - h
        d = fabsf(<float><int32_t>(<uint32_t>grad[i] + grad_start) - z.slope * a) + z.error
        a, b = max(a, z.least_curvature), max(b, z.least_curvature)
        bounds[i] = ls_float_bits(d * d / (a * b)) & -<int32_t>(above <= z.hess_range)
        highest = max(highest, bounds[i])
    return highest
