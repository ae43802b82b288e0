/* Column sampling: see "Randomness" in docs/arithmetic.md. */
#ifndef LS_COLUMNS_H
#define LS_COLUMNS_H
#include "scalar.h"

/* How many of `n` columns a draw keeps, if that many have a weight above 0. */
LS_FN i64 ls_columns_kept(double fraction, i64 n) {
    i64 count = (i64)((float)fraction * (float)n);
    return count > n ? n : count < 1 ? 1 : count;
}

/* A draw keeps the columns of highest rank. `weights` is read only if `weighted`. */
LS_FN double ls_column_rank(u64 key, i64 column, LS_GLOBAL const float *weights, int weighted) {
    double rank = ls_uniform(key, column);
    return weighted ? ls_log(rank) / fabs((double)weights[column]) : rank;
}

#endif
