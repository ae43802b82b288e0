/* Values become bins: see bins.py for the layout. */
#include "rows.h"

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

/* The host's bins have `code_bytes` each, and one past a feature's last bin for missing. */
LS_FN int bin_of_code(IN(float) codes, i64 code_bytes, i64 at, i64 n_bins) {
    i64 code = code_bytes == 1 ? ((LS_GLOBAL const unsigned char *)codes)[at]
             : code_bytes == 2 ? ((LS_GLOBAL const unsigned short *)codes)[at]
                               : ((LS_GLOBAL const u32 *)codes)[at];
    return code < n_bins ? (int)code : -1;
}

/* `values` are the host's bins, unless `code_bytes` is 0.
 *
 * A thread fills one word. Groups that run together keep to a few words of each row, so that their
 * features' cuts stay in the cache. `owners` names the feature whose field starts at each byte, or
 * holds -1. A feature is `too_narrow` if "missing" would read as its last bin. */
KERNEL(bin_dense, THREADS)(CUTS_PARAMETERS, IN(float) values, i64 row_stride, i64 column_stride,
                           i64 code_bytes, i64 first_row, i64 n_rows, i64 row_words,
                           IN(int) owners, IN(u32) fields, OUT(u32) words, OUT(int) too_narrow) {
    for (i64 first_word = 0; first_word < row_words; first_word += 8) {
        u32 span = (u32)smaller(row_words - first_word, 8), step = (u32)N_GROUPS * THREADS / span;
        u32 thread = (u32)GROUP * THREADS + THREAD;
        i64 own_word = first_word + thread % span;
        for (i64 row = thread / span; row < n_rows && thread / span < step; row += step) {
            u32 word = 0;
#pragma unroll
            for (int k = 0; k < 4; k++) {
                int feature = owners[4 * own_word + k];
                if (feature < 0) continue;
                u32 missing = field_mask(fields[feature]);
                i64 at = row * row_stride + feature * column_stride;
                i64 n_bins = indptr[feature + 1] - indptr[feature];
                int bin = code_bytes ? bin_of_code(values, code_bytes, at, n_bins)
                                     : bin_of(CUTS, feature, values[at]);
                if (bin < 0 && n_bins > missing) too_narrow[feature] = 1;
                word |= ((u32)bin & missing) << 8 * k;
            }
            words[(first_row + row) * row_words + own_word] = word;
        }
    }
}

/* Each entry's value is replaced by its histogram cell, or by -1. */
KERNEL(bin_sparse, THREADS)(CUTS_PARAMETERS, IN(int) columns, i64 n_entries, OUT(float) entries) {
    FOR_EACH(i, n_entries) {
        int bin = bin_of(CUTS, columns[i], entries[i]);
        ((OUT(int))entries)[i] = bin < 0 ? -1 : (int)indptr[columns[i]] + bin;
    }
}
