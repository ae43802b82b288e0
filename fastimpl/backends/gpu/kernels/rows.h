/* Binned rows, and the way that each takes through a split. bins.py describes the layout. */
#ifndef ROWS_H
#define ROWS_H
#include "common.h"
#include "gain.h"

#define BINS_PARAMETERS IN(u32) words, i64 row_words, IN(i64) row_starts, IN(int) columns, \
    i64 is_sparse, IN(i64) indptr
#define BINS words, row_words, row_starts, columns, is_sparse, indptr

/* A dense feature's field is 8 times its first byte in the row, plus 0, 2 or 4 for 8, 16 or 32
 * bits. A sparse feature's field is 8 times its number. */
LS_FN u32 field_mask(u32 field) { return 0xFFFFFFFFu >> (32 - (8 << (field >> 1 & 3))); }
LS_FN u32 field_of(u32 word, u32 field) { return word >> (field & 24) & field_mask(field); }

/* A split, cut down to what one load brings. `left` is 0 in a leaf. A numeric split has `count`
 * bins, and a categorical one has minus `count` levels, which start at `bin` in a list of them. */
typedef struct ALIGNED(16) { u32 field_and_default_left; int count, bin, left; } Route;

LS_FN Route leaf_route(void) {
    Route route = {0, 0, 0, 0};
    return route;
}

LS_FN Route route_of(IN(i64) indptr, IN(u32) fields, Split split) {
    int n_bins = (int)(indptr[split.feature + 1] - indptr[split.feature]);
    int count = split.n_levels ? -split.n_levels : n_bins;
    Route route = {fields[split.feature] | split.default_left, count, split.bin, split.left};
    return route;
}

/* The word of a row that holds a feature's bin. A sparse row's word is the bin, or all ones. */
LS_FN u32 word_of(BINS_PARAMETERS, u32 field, i64 row) {
    if (!is_sparse) return words[row * row_words + (field >> 5)];
    i64 entry = find(columns, row_starts[row], row_starts[row + 1], (int)(field >> 3));
    return entry < 0 || (int)words[entry] < 0 ? 0xFFFFFFFFu
                                              : words[entry] - (u32)indptr[field >> 3];
}

LS_FN int child_of(Route route, IN(int) levels, i64 is_sparse, u32 word) {
    u32 bin = is_sparse ? word : field_of(word, route.field_and_default_left);
    if (route.count < 0)
        return route.left + (find(levels, route.bin, route.bin - route.count, (int)bin) >= 0);
    int is_missing = bin >= (u32)route.count;
    return route.left + (is_missing ? !(route.field_and_default_left & 1) : (int)bin >= route.bin);
}

#endif
