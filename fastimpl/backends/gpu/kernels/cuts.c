/* Exact cuts of a batch of dense columns: a radix sort, then the rule in docs/arithmetic.md.
 *
 * Arrays are (columns, n_rows), and a group takes one tile of one column. Three kernels run twice:
 * first to leave sums for each tile, and again with `apply` set, once scan_tiles has made those
 * into the sums over all earlier tiles. */
#include "common.h"
#include "cuts.h"
#include "keys.h"

#define ABSENT 0xFFFFFFFFu /* the key of what is missing or has no weight, which sorts last */
#define RUN (SORT_TILE / THREADS)
#define DIGITS 16

typedef struct { i64 column, tile, n_tiles, first, begin, end; } Place;

/* `first` is where the column starts. The thread has items `begin` to `end` of that column. */
LS_FN Place place_in(i64 n_rows) {
    Place place;
    place.n_tiles = divide_up(n_rows, SORT_TILE);
    place.column = GROUP / place.n_tiles;
    place.tile = GROUP % place.n_tiles;
    place.first = place.column * n_rows;
    place.begin = smaller(place.tile * SORT_TILE + THREAD * RUN, n_rows);
    place.end = smaller(place.begin + RUN, n_rows);
    return place;
}

KERNEL(make_keys, THREADS)(IN(float) values, i64 row_stride, i64 column_stride, i64 first_column,
                           i64 n_columns, i64 n_rows, IN(int) row_weights, i64 weighted,
                           OUT(u32) keys, OUT(int) weights, OUT(int) has_missing) {
    FOR_EACH(i, n_columns * n_rows) {
        i64 column = i / n_rows, row = i - column * n_rows;
        float value = values[row * row_stride + (first_column + column) * column_stride];
        int weight = weighted ? row_weights[row] : 1;
        if (weight && value != value) has_missing[column] = 1;
        keys[i] = !weight || value != value ? ABSENT : ls_key_of_bits(float_bits(value));
        if (weighted) weights[i] = weight;
    }
}

/* A group for each column. */
KERNEL(scan_tiles, THREADS)(OUT(Pair) sums, i64 length, OUT(Pair) totals) {
    SHARED Pair room[SCAN_ROOM(THREADS)];
    Range run = own_run(length, THREADS);
    Pair sum = pair(0, 0);
    for (i64 i = run.begin; i < run.end; i++) sum = plus(sum, sums[GROUP * length + i]);
    Scan scan = scan_group(room, THREADS, sum);
    for (i64 i = run.begin; i < run.end; i++) {
        Pair next = sums[GROUP * length + i];
        sums[GROUP * length + i] = scan.before;
        scan.before = plus(scan.before, next);
    }
    if (THREAD == 0) totals[GROUP] = scan.total;
}

/* A stable pass on four bits. `sums` is (columns, DIGITS, tiles). A tile is ordered in shared
 * memory first, so that neighbouring threads write to neighbouring places. */
KERNEL(sort_by_digit, THREADS)(i64 apply, OUT(Pair) sums, i64 n_rows, i64 shift, i64 weighted,
                               IN(u32) keys, IN(int) weights, OUT(u32) new_keys,
                               OUT(int) new_weights) {
    SHARED Pair room[SCAN_ROOM(THREADS)];
    SHARED unsigned short ranks[DIGITS * THREADS], sources[SORT_TILE];
    SHARED int digit_starts[DIGITS + 1];
    Place at = place_in(n_rows);
    for (int digit = 0; digit < DIGITS; digit++) ranks[digit * THREADS + THREAD] = 0;
    for (i64 i = at.begin; i < at.end; i++)
        ranks[(keys[at.first + i] >> shift & DIGITS - 1) * THREADS + THREAD]++;
    BARRIER();
    int count = 0;
    for (int i = DIGITS * THREAD; i < DIGITS * THREAD + DIGITS; i++) count += ranks[i];
    Scan scan = scan_group(room, THREADS, pair(count, 0));
    int rank = (int)scan.before.first, n = (int)scan.total.first;
    if (DIGITS * THREAD % THREADS == 0) digit_starts[DIGITS * THREAD / THREADS] = rank;
    if (THREAD == 0) digit_starts[DIGITS] = n;
    for (int i = DIGITS * THREAD; i < DIGITS * THREAD + DIGITS; i++) {
        rank += ranks[i];
        ranks[i] = (unsigned short)(rank - ranks[i]);
    }
    BARRIER();
    OUT(Pair) own_sums = sums + at.column * DIGITS * at.n_tiles + at.tile;
    if (!apply) {
        if (THREAD >= DIGITS) return;
        own_sums[THREAD * at.n_tiles] = pair(digit_starts[THREAD + 1] - digit_starts[THREAD], 0);
        return;
    }
    for (i64 i = at.begin; i < at.end; i++) {
        int place = ranks[(keys[at.first + i] >> shift & DIGITS - 1) * THREADS + THREAD]++;
        sources[place] = (unsigned short)(i % SORT_TILE);
    }
    BARRIER();
    for (int place = THREAD; place < n; place += THREADS) {
        i64 from = at.first + at.tile * SORT_TILE + sources[place];
        int digit = keys[from] >> shift & DIGITS - 1;
        i64 to = at.first + own_sums[digit * at.n_tiles].first + place - digit_starts[digit];
        new_keys[to] = keys[from];
        if (weighted) new_weights[to] = weights[from];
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
