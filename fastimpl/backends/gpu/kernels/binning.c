/* Values become bins: see bins.py for the layout. */
#include "common.h"

#define CUTS_PARAMETERS IN(i64) indptr, IN(float) cuts, IN(unsigned char) categorical, \
    IN(i64) code_starts, IN(int) bins_by_code
#define CUTS indptr, cuts, categorical, code_starts, bins_by_code

/* -1 for missing. */
LS_FN int bin_of(CUTS_PARAMETERS, i64 feature, float value) {
    i64 first = indptr[feature];
    int n = (int)(indptr[feature + 1] - first);
    if (value != value || n == 0) return -1;
    if (categorical[feature]) {
        i64 start = code_starts[feature];
        int listed = value >= 0.0f && value < (float)(code_starts[feature + 1] - start);
        return listed ? bins_by_code[start + (int)value] : -1;
    }
    int bin = 0;
    while (n > 1) {
        int half_way = n >> 1;
        bin += cuts[first + bin + half_way] <= value ? half_way : 0;
        n -= half_way;
    }
    return bin;
}

/* A thread fills one word. `too_narrow` is set if "missing" would read as a column's last bin. */
KERNEL(bin_dense, THREADS)(CUTS_PARAMETERS, IN(float) values, i64 row_stride, i64 column_stride,
                           i64 first_row, i64 n_rows, i64 n_features, i64 bits, i64 row_words,
                           OUT(u32) words, OUT(int) too_narrow) {
    int per_word = 32 / (int)bits;
    u32 missing = 0xFFFFFFFFu >> (32 - bits);
    FOR_EACH(i, n_rows * row_words) {
        i64 row = i / row_words, feature = (i - row * row_words) * per_word;
        u32 word = 0;
        for (int k = 0; k < per_word && feature < n_features; k++, feature++) {
            int bin = bin_of(CUTS, feature, values[row * row_stride + feature * column_stride]);
            if (bin < 0 && indptr[feature + 1] - indptr[feature] > missing) *too_narrow = 1;
            word |= ((u32)bin & missing) << (k * bits);
        }
        words[first_row * row_words + i] = word;
    }
}

/* Each entry's value is replaced by its histogram cell, or by -1. */
KERNEL(bin_sparse, THREADS)(CUTS_PARAMETERS, IN(int) columns, i64 n_entries, OUT(float) entries) {
    FOR_EACH(i, n_entries) {
        int bin = bin_of(CUTS, columns[i], entries[i]);
        ((OUT(int))entries)[i] = bin < 0 ? -1 : (int)indptr[columns[i]] + bin;
    }
}
