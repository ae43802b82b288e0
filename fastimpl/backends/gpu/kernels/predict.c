/* Margins of raw rows.
 *
 * A group takes `group_rows` rows, and its threads form teams of that many, one thread to a row.
 * The teams take different trees. A row's leaves are then added in the order of the trees. */
#include "common.h"

#define WALKS 4 /* trees that a thread walks at once, so that their loads overlap */

/* From its lowest bit up, `way` holds: whether missing values go right; whether the split is
 * unusual; the feature, in `feature_bits`; and how far on the left child is, or 0 in a leaf. */
typedef struct ALIGNED(8) { float value; u32 way; } Step;

/* A split on categories, or one whose numbers do not fit a Step. The bits of the step's `value` are
 * then its place among these. `sets` is described in cpu/predicting/forest.pxd. */
typedef struct ALIGNED(16) { float value; int feature, distance, set_start; } Unusual;

/* The roots are ordered by output, and `first_trees` says where each output's begin. Step 0 is a
 * leaf of no tree. `margins` is (rows, outputs), and `start` may have a stride of 0. */
#define FOREST_PARAMETERS IN(Step) steps, IN(Unusual) unusual, IN(int) sets, IN(int) roots, \
    IN(int) first_trees, i64 feature_bits, i64 n_outputs, IN(float) start, i64 start_stride, \
    OUT(float) margins, i64 first_row, i64 n_rows, i64 group_rows
#define FOREST steps, unusual, sets, roots, first_trees, feature_bits, n_outputs, start, \
    start_stride, margins, first_row, n_rows, group_rows

/* A row's values are in shared memory, in a dense array or in a sparse one. */
#define STAGED 0
#define DENSE 1
#define SPARSE 2
typedef struct {
    LOCAL const float *staged;
    LS_GLOBAL const float *values;
    LS_GLOBAL const int *columns;
    i64 stride, n_entries;
} Row;

LS_FN float value_of(int layout, Row row, int feature) {
    if (layout == STAGED) return row.staged[feature * (int)row.stride];
    if (layout == DENSE) return row.values[feature * row.stride];
    i64 entry = find(row.columns, 0, row.n_entries, feature);
    return entry < 0 ? (float)ls_from_bits(0x7FF8000000000000UL) : row.values[entry];
}

LS_FN int is_in_set(IN(int) set, float x) {
    if (x < 0.0f || x >= 16777216.0f) return 0;
    int n_codes = set[0], n_words = set[1], code = (int)x;
    if (!n_words) return find(set, 2, 2 + n_codes, code) >= 0;
    return code >> 5 < n_words && set[2 + n_codes + (code >> 5)] >> (code & 31) & 1;
}

/* Returns how far on a row's next step is. */
LS_FN u32 stride_from(Step step, IN(Unusual) unusual, IN(int) sets, int feature_bits, int layout,
                      Row row) {
    if (step.way & 2) {
        Unusual split = unusual[float_bits(step.value)];
        float x = value_of(layout, row, split.feature);
        if (x != x) return split.distance + (step.way & 1);
        return split.distance
             + (split.set_start ? is_in_set(sets + split.set_start, x) : x >= split.value);
    }
    u32 distance = step.way >> (feature_bits + 2);
    if (layout != STAGED && !distance) return 0;
    float x = value_of(layout, row, (int)(step.way >> 2) & ((1 << feature_bits) - 1));
    return distance ? distance + (x >= step.value | (x != x & step.way)) : 0;
}

LS_FN void walk_forest(FOREST_PARAMETERS, LOCAL float *leaves, int layout, Row values) {
    int size = (int)group_rows, team = THREAD / size, n_teams = SHAPED / size;
    i64 row = GROUP * size + THREAD % size;
    int is_adding = !team && row < n_rows;
    for (int output = 0; output < n_outputs; output++) {
        float margin = is_adding ? start[(first_row + row) * start_stride + output] : 0.0f;
        int end = first_trees[output + 1];
        for (int first = first_trees[output]; first < end; first += WALKS * n_teams) {
            u32 at[WALKS];
            Step step[WALKS];
#pragma unroll
            for (int k = 0; k < WALKS; k++) {
                int tree = first + k * n_teams + team;
                at[k] = tree < end && row < n_rows ? roots[tree] : 0;
                step[k] = steps[at[k]];
            }
            while (step[0].way | step[1].way | step[2].way | step[3].way) {
#pragma unroll
                for (int k = 0; k < WALKS; k++)
                    at[k] += stride_from(step[k], unusual, sets, (int)feature_bits, layout, values);
#pragma unroll
                for (int k = 0; k < WALKS; k++) step[k] = steps[at[k]];
            }
#pragma unroll
            for (int k = 0; k < WALKS; k++) {
                if (n_teams > 1) leaves[k * SHAPED + THREAD] = step[k].value;
                else if (first + k < end) margin += step[k].value;
            }
            if (n_teams == 1) continue;
            BARRIER();
            LS_IN_ORDER for (int i = 0; is_adding && i < WALKS * n_teams && first + i < end; i++)
                margin += leaves[i * size + THREAD];
            BARRIER();
        }
        if (is_adding) margins[(first_row + row) * n_outputs + output] = margin;
    }
}

/* A full team's threads keep their rows in different banks, so their reads never conflict. */
KERNEL(predict_staged, SHAPED)(FOREST_PARAMETERS, IN(float) values, i64 row_stride,
                               i64 column_stride, i64 n_features) {
    SHARED_ARENA(pairs);
    LOCAL float *staged = (LOCAL float *)pairs;
    int size = (int)group_rows, n_own = (int)smaller(size, n_rows - GROUP * size);
    /* Neighbouring threads load a few features of a few rows. One row would be one bank. */
    int across = column_stride == 1 ? (int)larger(4, SHAPED / size) : SHAPED / size;
    int own_row = column_stride == 1 ? THREAD / across : THREAD % size;
    int own_feature = column_stride == 1 ? THREAD % across : THREAD / size;
    values += GROUP * size * row_stride;
    for (int row = own_row; row < n_own; row += SHAPED / across)
        for (int feature = own_feature; feature < n_features; feature += across)
            staged[feature * size + row] = values[row * row_stride + feature * column_stride];
    BARRIER();
    Row row = {staged + THREAD % size, 0, 0, size, 0};
    walk_forest(FOREST, staged + n_features * size, STAGED, row);
}

KERNEL(predict_dense, SHAPED)(FOREST_PARAMETERS, IN(float) values, i64 row_stride,
                              i64 column_stride) {
    SHARED_ARENA(pairs);
    i64 own = smaller(GROUP * group_rows + THREAD % (int)group_rows, n_rows - 1);
    Row row = {0, values + own * row_stride, 0, column_stride, 0};
    walk_forest(FOREST, (LOCAL float *)pairs, DENSE, row);
}

KERNEL(predict_sparse, SHAPED)(FOREST_PARAMETERS, IN(i64) row_starts, IN(int) columns,
                               IN(float) values) {
    SHARED_ARENA(pairs);
    i64 own = smaller(GROUP * group_rows + THREAD % (int)group_rows, n_rows - 1);
    i64 first = row_starts[own];
    Row row = {0, values + first, columns + first, 0, row_starts[own + 1] - first};
    walk_forest(FOREST, (LOCAL float *)pairs, SPARSE, row);
}
