/* Margins of raw rows. A thread takes a row through the trees of each output, in order. */
#include "common.h"

#define STAGED_FEATURES 48

/* A Node of cpu/forest.pxd, cut down to what one load brings. `sets` is as described there. */
typedef struct ALIGNED(16) {
    float value;
    u32 feature_and_missing_right;
    int left, set_start;
} Step;

/* The roots are ordered by output, and `first_trees` says where each output's begin. */
#define FOREST_PARAMETERS IN(Step) steps, IN(int) sets, IN(int) roots, IN(int) first_trees, \
    i64 n_outputs
/* `margins` is (rows, outputs). `start` has a stride of 0 if it is the same for all rows. */
#define MARGINS_PARAMETERS IN(float) start, i64 start_stride, i64 first_row, i64 n_rows, \
    OUT(float) margins

LS_FN int goes_right(IN(int) sets, Step step, float x) {
    if (x != x) return step.feature_and_missing_right & 1;
    if (!step.set_start) return x >= step.value;
    if (x < 0.0f || x >= 16777216.0f) return 0;
    int n_codes = sets[step.set_start], n_words = sets[step.set_start + 1], code = (int)x;
    i64 codes = step.set_start + 2;
    if (!n_words) return find(sets, codes, codes + n_codes, code) >= 0;
    return code >> 5 < n_words && sets[codes + n_codes + (code >> 5)] >> (code & 31) & 1;
}

/* The argument is an expression for the row's value of `feature`. */
#define WALK_FOREST(value_of_feature) \
    for (i64 output = 0; output < n_outputs; output++) { \
        float margin = start[(first_row + row) * start_stride + output]; \
        for (int tree = first_trees[output]; tree < first_trees[output + 1]; tree++) { \
            Step step = steps[roots[tree]]; \
            while (step.left) { \
                int feature = (int)(step.feature_and_missing_right >> 1); \
                step = steps[step.left + goes_right(sets, step, value_of_feature)]; \
            } \
            margin += step.value; \
        } \
        margins[(first_row + row) * n_outputs + output] = margin; \
    }

/* Each thread keeps its row in a bank of shared memory of its own, so no read ever conflicts. */
KERNEL(predict_narrow, THREADS)(FOREST_PARAMETERS, MARGINS_PARAMETERS, IN(float) values,
                                i64 row_stride, i64 column_stride, i64 n_features) {
    SHARED float staged[STAGED_FEATURES * THREADS];
    FOR_EACH(row, n_rows) {
        for (int feature = 0; feature < n_features; feature++)
            staged[feature * THREADS + THREAD] = values[row * row_stride + feature * column_stride];
        WALK_FOREST(staged[feature * THREADS + THREAD])
    }
}

KERNEL(predict_wide, THREADS)(FOREST_PARAMETERS, MARGINS_PARAMETERS, IN(float) values,
                              i64 row_stride, i64 column_stride) {
    FOR_EACH(row, n_rows) WALK_FOREST(values[row * row_stride + feature * column_stride])
}

LS_FN float entry_of(IN(int) columns, IN(float) values, i64 begin, i64 end, int feature) {
    i64 entry = find(columns, begin, end, feature);
    return entry < 0 ? (float)ls_from_bits(0x7FF8000000000000UL) : values[entry];
}

KERNEL(predict_sparse, THREADS)(FOREST_PARAMETERS, MARGINS_PARAMETERS, IN(i64) row_starts,
                                IN(int) columns, IN(float) values) {
    FOR_EACH(row, n_rows)
        WALK_FOREST(entry_of(columns, values, row_starts[row], row_starts[row + 1], feature))
}
