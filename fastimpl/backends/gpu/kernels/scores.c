/* Margins, gradients and losses. Arrays are (outputs, rows). */
#define LS_TILE 1
#include "losses.h"
#include "sums.h"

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

/* The two arrays are (rows, outputs) if `by_row` is set. */
KERNEL(apply_link, THREADS)(i64 link, IN(float) margins, i64 n_rows, i64 n_outputs, i64 by_row,
                            OUT(float) predictions) {
    FOR_EACH(row, n_rows) {
        Tile tile;
        tile.margin = margins + (by_row ? row * n_outputs : row);
        tile.prediction = predictions + (by_row ? row * n_outputs : row);
        tile.stride = tile.prediction_stride = by_row ? 1 : n_rows;
        tile.n_rows = 1;
        tile.n_outputs = (int)n_outputs;
        ls_predict((int)link, tile);
    }
}

/* As integers, the bits of magnitudes order as they do, and NaN is highest. */
LS_FN i64 magnitude(double x) { return (i64)(ls_bits(x) << 1 >> 1); }

/* Group g measures output g % n_outputs on one slice of the rows. */
KERNEL(measure_gradients, THREADS)(ROWS_PARAMETERS, OUT(Pair) largest) {
    SHARED Pair room[THREADS];
    i64 first = GROUP % n_outputs * n_rows, step = N_GROUPS / n_outputs * THREADS;
    i64 top_grad = 0, top_hess = 0;
    for (i64 row = GROUP / n_outputs * THREADS + THREAD; row < n_rows; row += step) {
        double weight = weighted ? weights[row] : 1.0f;
        top_grad = larger(top_grad, magnitude(grad[first + row] * weight));
        top_hess = larger(top_hess, magnitude(hess[first + row] * weight));
    }
    Pair top = highest_of_group(room, pair(top_grad, top_hess));
    if (THREAD == 0) largest[GROUP] = top;
}

/* Group g sums term g % n_terms on one slice of the rows. */
KERNEL(sum_terms, THREADS)(ROWS_PARAMETERS, i64 kind, IN(double) arguments, i64 n_terms,
                           OUT(float) predictions, OUT(i64) totals) {
    SHARED u32 limbs[2 * LS_LIMBS];
    Digits sum = open_sum(limbs);
    int term = (int)(GROUP % n_terms);
    i64 step = N_GROUPS / n_terms * THREADS;
    for (i64 row = GROUP / n_terms * THREADS + THREAD; row < n_rows; row += step) {
        double value;
        ls_terms((int)kind, tile_of(ROWS, arguments, predictions, row), term, &value);
        sum = add_term(limbs, sum, ls_weigh(value, weighted ? weights[row] : 1.0f));
    }
    close_sum(limbs, sum, totals + term * LS_LIMBS);
}
