/* A stable radix sort of each column's keys, a byte at a time, and sums over earlier tiles.
 *
 * `counts` is (columns, tiles, 256), and `totals` is (columns, 256). */
#include "tiles.h"

KERNEL(count_bytes, THREADS)(i64 n_rows, i64 shift, IN(u32) keys, OUT(u32) counts) {
    SHARED u32 own_counts[THREADS];
    Place at = place_in(n_rows);
    int n = (int)smaller(SORT_TILE, n_rows - at.tile * SORT_TILE);
    u32 key[RUN];
    keys += at.first + at.tile * SORT_TILE;
    own_counts[THREAD] = 0;
#pragma unroll
    for (int k = 0; k < RUN; k++)
        key[k] = k * THREADS + THREAD < n ? keys[k * THREADS + THREAD] : 0;
    BARRIER();
#pragma unroll
    for (int k = 0; k < RUN; k++)
        if (k * THREADS + THREAD < n) add_shared(own_counts + (key[k] >> (int)shift & 255), 1);
    BARRIER();
    counts[GROUP * THREADS + THREAD] = own_counts[THREAD];
}

/* Replaces each count with the sum of those in earlier tiles. A column's tiles are cut into
 * `n_runs` runs, and it has that many groups, which each take some of a byte's values. */
KERNEL(scan_counts, THREADS)(i64 n_tiles, i64 n_runs, OUT(u32) counts, OUT(u32) totals) {
    SHARED u32 sums[THREADS];
    int n_values = THREADS / (int)n_runs, run = THREAD / n_values;
    i64 column = GROUP / n_runs, byte = GROUP % n_runs * n_values + THREAD % n_values;
    i64 length = divide_up(n_tiles, n_runs), end = smaller((run + 1) * length, n_tiles);
    counts += column * n_tiles * THREADS + byte;
    u32 sum = 0;
    for (i64 tile = run * length; tile < end; tile++) sum += counts[tile * THREADS];
    sums[THREAD] = sum;
    BARRIER();
    sum = 0;
    for (int i = THREAD % n_values; i < run * n_values; i += n_values) sum += sums[i];
    for (i64 tile = run * length; tile < end; tile++) {
        u32 count = counts[tile * THREADS];
        counts[tile * THREADS] = sum;
        sum += count;
    }
    if (run == n_runs - 1) totals[column * THREADS + byte] = sum;
}

/* Sixteen counts of 16 bits. That of digit d is field d / 4 of word d % 4. */
LS_FN int count_of(Pair low, Pair high, int digit) {
    Pair both = digit & 2 ? high : low;
    return (int)((digit & 1 ? both.second : both.first) >> digit / 4 * 16) & 0xFFFF;
}

/* Orders a tile by four bits, with the places that its keys came from if `carries` is set. */
LS_FN void order_tile(LOCAL Pair *room, LOCAL unsigned short *starts, LOCAL u32 *tile,
                      LOCAL unsigned short *sources, int shift, int carries) {
    u32 key[RUN], source[RUN];
    u64 counts = 0, ranks = 0, fields = 0x000F000F000F000FUL;
#pragma unroll
    for (int k = 0; k < RUN; k++) {
        key[k] = tile[THREAD * RUN + k];
        source[k] = carries ? sources[THREAD * RUN + k] : 0;
        int bit = (int)(key[k] >> shift & 15) * 4;
        ranks |= (counts >> bit & 15) << 4 * k;
        counts += (u64)1 << bit;
    }
    Scan low = scan_group(room, THREADS, pair(counts & fields, counts >> 4 & fields));
    Scan high = scan_group(room, THREADS, pair(counts >> 8 & fields, counts >> 12 & fields));
    int start = 0;
#pragma unroll
    for (int digit = 0; digit < 16; digit++) {
        starts[digit * THREADS + THREAD] =
            (unsigned short)(start + count_of(low.before, high.before, digit));
        start += count_of(low.total, high.total, digit);
    }
#pragma unroll
    for (int k = 0; k < RUN; k++) {
        int place = starts[(key[k] >> shift & 15) * THREADS + THREAD] + (int)(ranks >> 4 * k & 15);
        tile[place] = key[k];
        if (carries) sources[place] = (unsigned short)source[k];
    }
    BARRIER();
}

/* A tile is ordered in shared memory first, so that neighbouring threads write side by side. */
KERNEL(move_by_byte, THREADS)(i64 n_rows, i64 shift, IN(u32) counts, IN(u32) totals, i64 carries,
                              IN(u32) keys, IN(int) payloads, OUT(u32) new_keys,
                              OUT(int) new_payloads) {
    SHARED Pair room[SCAN_ROOM(THREADS)];
    SHARED u32 tile[SORT_TILE], offsets[THREADS];
    SHARED unsigned short starts[16 * THREADS], sources[SORT_TILE];
    Place at = place_in(n_rows);
    i64 first = at.first + at.tile * SORT_TILE;
    int n = (int)smaller(SORT_TILE, n_rows - at.tile * SORT_TILE), bit = (int)shift;
#pragma unroll
    for (int i = THREAD, k = 0; k < RUN; k++, i += THREADS) {
        tile[i] = i < n ? keys[first + i] : 0xFFFFFFFFu;
        if (carries) sources[i] = (unsigned short)i;
    }
    u32 earlier = counts[GROUP * THREADS + THREAD], total = totals[at.column * THREADS + THREAD];
    u32 own = (at.tile + 1 < at.n_tiles ? counts[(GROUP + 1) * THREADS + THREAD] : total) - earlier;
    Pair lower = scan_group(room, THREADS, pair(total, own)).before;
    offsets[THREAD] = (u32)(lower.first - lower.second) + earlier;
    for (int half_byte = 0; half_byte < 2; half_byte++)
        order_tile(room, starts, tile, sources, bit + 4 * half_byte, (int)carries);
    for (int i = THREAD; i < n; i += THREADS) {
        i64 to = at.first + (offsets[tile[i] >> bit & 255] + (u32)i);
        new_keys[to] = tile[i];
        if (carries) new_payloads[to] = payloads[first + sources[i]];
    }
}

/* Replaces each tile's sums with those of all earlier tiles. There is a group for each column. */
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
