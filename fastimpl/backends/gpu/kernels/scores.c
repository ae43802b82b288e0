/* Margins, gradients and losses. Arrays are (outputs, rows). */
#define LS_TILE 1
#include "common.h"
#include "exact_sum.h"
#include "losses.h"

#define ROWS_PARAMETERS IN(float) margins, IN(float) labels, i64 label_stride, IN(float) weights, \
    i64 weighted, OUT(float) grad, OUT(float) hess, i64 n_outputs, i64 n_rows
#define ROWS margins, labels, label_stride, weights, weighted, grad, hess, n_outputs, n_rows

LS_FN Tile tile_of(ROWS_PARAMETERS, IN(double) arguments, OUT(float) predictions, i64 row) {
    Tile tile;
    tile.margin = margins + row;
    tile.label = labels + row;
    tile.grad = grad + row;
    tile.hess = hess + row;
    tile.prediction = predictions + row;
    tile.arguments = arguments;
    tile.stride = tile.prediction_stride = n_rows;
    tile.label_stride = label_stride;
    tile.n_outputs = (int)n_outputs;
    tile.n_rows = 1;
    return tile;
}

KERNEL(fill_outputs, THREADS)(IN(float) values, i64 n_outputs, i64 n_rows, OUT(float) array) {
    FOR_EACH(i, n_outputs * n_rows) array[i] = values[i / n_rows];
}

KERNEL(compute_gradients, THREADS)(ROWS_PARAMETERS, i64 kind, IN(double) arguments) {
    FOR_EACH(row, n_rows) ls_gradients((int)kind, tile_of(ROWS, arguments, grad, row));
}

/* For prediction, so these two arrays are (rows, outputs). */
KERNEL(apply_link, THREADS)(i64 link, IN(float) margins, i64 n_rows, i64 n_outputs,
                            OUT(float) predictions) {
    FOR_EACH(row, n_rows) {
        Tile tile;
        tile.margin = margins + row * n_outputs;
        tile.prediction = predictions + row * n_outputs;
        tile.stride = tile.prediction_stride = tile.n_rows = 1;
        tile.n_outputs = (int)n_outputs;
        ls_predict((int)link, tile);
    }
}

/* As integers, the bits of magnitudes order as they do, and NaN is highest. */
LS_FN i64 magnitude(double x) { return (i64)(ls_bits(x) << 1 >> 1); }

/* Group g measures output g % n_outputs on one slice of the rows. */
KERNEL(measure_gradients, THREADS)(ROWS_PARAMETERS, OUT(i64) largest) {
    SHARED i64 room[2][THREADS];
    i64 first = GROUP % n_outputs * n_rows, step = N_GROUPS / n_outputs * THREADS;
    i64 top_grad = 0, top_hess = 0;
    for (i64 row = GROUP / n_outputs * THREADS + THREAD; row < n_rows; row += step) {
        double weight = weighted ? weights[row] : 1.0f;
        top_grad = larger(top_grad, magnitude(grad[first + row] * weight));
        top_hess = larger(top_hess, magnitude(hess[first + row] * weight));
    }
    room[0][THREAD] = top_grad;
    room[1][THREAD] = top_hess;
    BARRIER();
    if (THREAD >= 2) return;
    i64 top = 0;
    for (int i = 0; i < THREADS; i++) top = larger(top, room[THREAD][i]);
    largest[2 * GROUP + THREAD] = top;
}

/* A limb in shared memory is a low and a high word. */
LS_FN void add_to_limb(LOCAL u32 *limb, i64 x) {
    if (!x) return;
    u32 carry = add_shared(limb, (u32)x) + (u32)x < (u32)x;
    add_shared(limb + 1, (u32)((u64)x >> 32) + carry);
}

LS_FN void add_digits(LOCAL u32 *limbs, Digits digits) {
    add_to_limb(limbs + 2 * digits.limb, digits.low);
    add_to_limb(limbs + 2 * digits.limb + 2, digits.middle);
    add_to_limb(limbs + 2 * digits.limb + 4, digits.high);
}

/* Group g sums term g % n_terms on one slice of the rows. Terms are mostly of one size, so a
 * thread adds in registers until the limb changes. */
KERNEL(sum_terms, THREADS)(ROWS_PARAMETERS, i64 kind, IN(double) arguments, i64 n_terms,
                           OUT(float) predictions, OUT(i64) totals) {
    SHARED u32 limbs[2 * LS_LIMBS];
    if (THREAD < 2 * LS_LIMBS) limbs[THREAD] = 0;
    BARRIER();
    int term = (int)(GROUP % n_terms);
    Digits sum = {0, 0, 0, 0};
    i64 step = N_GROUPS / n_terms * THREADS;
    for (i64 row = GROUP / n_terms * THREADS + THREAD; row < n_rows; row += step) {
        double value;
        ls_terms((int)kind, tile_of(ROWS, arguments, predictions, row), term, &value);
        Digits digits = ls_digits(ls_weigh(value, weighted ? weights[row] : 1.0f));
        if (digits.limb == sum.limb) {
            sum.low += digits.low;
            sum.middle += digits.middle;
            sum.high += digits.high;
        } else if (digits.low | digits.middle | digits.high) {
            add_digits(limbs, sum);
            sum = digits;
        }
    }
    add_digits(limbs, sum);
    BARRIER();
    if (THREAD >= LS_LIMBS) return;
    i64 limb = (i64)((u64)limbs[2 * THREAD + 1] << 32 | limbs[2 * THREAD]);
    if (limb) add_global(totals + term * LS_LIMBS + THREAD, limb);
}
