/* Exact cuts of a batch of dense columns, from their sorted keys: see docs/arithmetic.md.
 *
 * Two kernels run twice: first to leave sums for each tile, and again with `apply` set, once
 * scan_tiles has made those into the sums over all earlier tiles. */
#include "cuts.h"
#include "keys.h"
#include "tiles.h"

#define ABSENT 0xFFFFFFFFu /* the key of what is missing or has no weight, which sorts last */

/* Neighbouring groups take the same rows, so that a row-major table is read from the cache. */
KERNEL(make_keys, THREADS)(IN(float) values, i64 row_stride, i64 column_stride, i64 first_column,
                           i64 n_columns, i64 n_rows, IN(int) row_weights, i64 weighted,
                           OUT(u32) keys, OUT(int) weights, OUT(int) has_missing) {
    i64 column = GROUP % n_columns, row = GROUP / n_columns * SORT_TILE + THREAD;
#pragma unroll
    for (int k = 0; k < RUN; k++, row += THREADS) {
        if (row >= n_rows) break;
        float value = values[row * row_stride + (first_column + column) * column_stride];
        int weight = weighted ? row_weights[row] : 1;
        if (weight && value != value) has_missing[column] = 1;
        keys[column * n_rows + row] =
            !weight || value != value ? ABSENT : ls_key_of_bits(float_bits(value));
        if (weighted) weights[column * n_rows + row] = weight;
    }
}

/* Sums are of distinct keys and of weight. Each distinct key is kept, with the weight below it. */
KERNEL(find_distinct, THREADS)(i64 apply, OUT(Pair) sums, i64 n_rows, i64 weighted, IN(u32) keys,
                               IN(int) weights, OUT(u32) distinct, OUT(i64) below) {
    SHARED Pair room[SCAN_ROOM(THREADS)];
    Place at = place_in(n_rows);
    Pair sum = pair(0, 0);
    for (int writing = 0; writing <= apply; writing++) {
        for (i64 i = at.first + at.begin; i < at.first + at.end && keys[i] != ABSENT; i++) {
            int is_new = i == at.first || keys[i] != keys[i - 1];
            if (writing && is_new) {
                distinct[at.first + sum.first] = keys[i];
                below[at.first + sum.first] = sum.second;
            }
            sum = plus(sum, pair(is_new, weighted ? weights[i] : 1));
        }
        if (writing) return;
        Scan scan = scan_group(room, THREADS, sum);
        if (apply) sum = plus(sums[GROUP], scan.before);
        else if (THREAD == 0) sums[GROUP] = scan.total;
    }
}

/* The column's cuts start at `first_cut` in the array of all cuts. */
typedef struct { i64 n_distinct, weight; Light light; i64 first_cut; } Column;

/* Sums are of heavy values and of their weight. A cut is the lowest key in its bin. */
KERNEL(find_cuts, THREADS)(i64 apply, OUT(Pair) sums, i64 n_rows, IN(Column) columns,
                           IN(u32) distinct, IN(i64) below, OUT(u32) cuts) {
    SHARED Pair room[SCAN_ROOM(THREADS)];
    Place at = place_in(n_rows);
    Column column = columns[at.column];
    i64 heaviest_light = ls_heaviest_light(column.light);
    Pair heavy = pair(0, 0);
    for (int writing = 0; writing <= apply; writing++) {
        i64 last_bin = -1;
        for (i64 i = at.begin; i < smaller(at.end, column.n_distinct); i++) {
            i64 under = below[at.first + i];
            i64 up_to = i + 1 < column.n_distinct ? below[at.first + i + 1] : column.weight;
            if (writing) {
                i64 bin = heavy.first + ls_light_bin(column.light, under - heavy.second);
                if (bin != last_bin)
                    lower_global(cuts + column.first_cut + bin, distinct[at.first + i]);
                last_bin = bin;
            }
            if (up_to - under > heaviest_light) heavy = plus(heavy, pair(1, up_to - under));
        }
        if (writing) return;
        Scan scan = scan_group(room, THREADS, heavy);
        if (apply) heavy = plus(sums[GROUP], scan.before);
        else if (THREAD == 0) sums[GROUP] = scan.total;
    }
}
