/* Sampling rows by the size of their gradients. sampling.py takes the passes in turn. */
#include "common.h"

#define GRADIENTS_PARAMETERS IN(float) weights, i64 weighted, i64 n_rows, i64 output, \
    double grad_scale, double hess_scale, double ratio

typedef struct { double grad, hess, size; Pair fixed; } Sized;

LS_FN Sized sized(GRADIENTS_PARAMETERS, float grad, float hess, i64 row) {
    Sized own;
    own.grad = grad * (double)(weighted ? weights[row] : 1.0f);
    own.hess = hess * (double)(weighted ? weights[row] : 1.0f);
    own.fixed =
        pair(ls_fixed_gradient(own.grad, grad_scale), ls_fixed_hessian(own.hess, hess_scale));
    double along = (double)own.fixed.first, across = ratio * (double)own.fixed.second;
    own.size = sqrt(along * along + across * across);
    return own;
}
#define SIZED(row) sized(weights, weighted, n_rows, output, grad_scale, hess_scale, ratio, \
    grad[output * n_rows + row], hess[output * n_rows + row], row)

/* Each group leaves two sums and two maxima. Without a `size_scale`, the sums are of the rounded
 * gradients' magnitudes and of the rounded Hessians. With one, they count and add the rounded sizes
 * up to `limit`. The maxima are of the bits of the sizes, and of those rounded sizes. */
KERNEL(survey_sizes, THREADS)(IN(float) grad, IN(float) hess, GRADIENTS_PARAMETERS,
                              double size_scale, double limit, OUT(Pair) results) {
    SHARED Pair room[SCAN_ROOM(THREADS)];
    Pair sum = pair(0, 0), top = pair(0, -1);
    FOR_EACH(row, n_rows) {
        Sized own = SIZED(row);
        i64 size = ls_fixed_gradient(own.size, size_scale);
        if (size_scale == 0)
            sum = plus(sum, pair(larger(own.fixed.first, -own.fixed.first), own.fixed.second));
        else if ((double)size <= limit) sum = plus(sum, pair(1, size));
        top = highest(top, pair((i64)ls_bits(own.size), (double)size <= limit ? size : -1));
    }
    sum = scan_group(room, THREADS, sum).total;
    top = highest_of_group(room, top);
    if (THREAD) return;
    results[2 * GROUP] = sum;
    results[2 * GROUP + 1] = top;
}

/* A row whose rounded size is above `largest_unsure` is always kept. The results may replace the
 * inputs. */
KERNEL(sample_rows, THREADS)(OUT(float) grad, OUT(float) hess, GRADIENTS_PARAMETERS,
                             double size_scale, double threshold, i64 largest_unsure, u64 key,
                             OUT(float) new_grad, OUT(float) new_hess) {
    FOR_EACH(row, n_rows) {
        Sized own = SIZED(row);
        i64 size = ls_fixed_gradient(own.size, size_scale);
        double chance = size > largest_unsure ? 1.0 : (double)size / threshold;
        double divisor =
            ls_uniform(key, row) < chance ? chance : ls_from_bits(0x7FF0000000000000UL);
        new_grad[output * n_rows + row] = ls_saturate(own.grad / divisor);
        new_hess[output * n_rows + row] = ls_saturate(own.hess / divisor);
    }
}
