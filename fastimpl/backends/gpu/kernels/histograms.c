/* Histograms of a batch of nodes, in slots of a pool.
 *
 * A group stages its sums in shared memory, which adds only 32 bits at a time. So a cell is three
 * words, CELLS apart: the low words of its two sums, and one that counts the carries of both. */
#include "trees.h"

#define CELLS (ARENA_BYTES / 12)
#define MOST_STAGED_ROWS 130000 /* Each adds at most a quarter of a carry, and 2^15 carries fit. */
/* One-byte features are staged side by side, in lanes: bin b of lane l is cell b * LANES + l. */
#define LANES (CELLS / 256)
#define LANE_WORDS (LANES / 4)
#define AHEAD 2 /* rows that a thread loads while it adds the same number */
/* Clearing and flushing shared memory take about as long as adding this many rows. */
#define JOB_COST 384
#define LEAST_SLICE_COST 1024

/* One group's share: a span of each row's words, and one slice of all the batch's rows. Of a sparse
 * row it reads every entry, with `n_words` threads. `n_staged` is 0 if the cells do not fit. */
typedef struct { int first_word, n_words, in_lanes, n_staged, slice, n_slices; } Share;

/* The feature whose field starts at a byte of the row, or -1, and its first staged cell. */
typedef struct ALIGNED(8) { int feature, staged; } Owner;

LS_FN u32 carry_of(u32 before, int x) { return (u32)(before + (u32)x < (u32)x) - (u32)(x < 0); }

LS_FN void add_carries(LOCAL u32 *cell, u32 grad_before, u32 hess_before, Fixed g) {
    u32 carries = (carry_of(grad_before, g.grad) << 16) + carry_of(hess_before, g.hess);
    if (carries) add_shared(cell + 2 * CELLS, carries);
}

LS_FN void add_staged(LOCAL u32 *cell, Fixed g) {
    add_carries(cell, add_shared(cell, (u32)g.grad), add_shared(cell + CELLS, (u32)g.hess), g);
}

/* Adds a staged cell's gradient sum (0) or Hessian sum (1) to a cell of the histogram. */
LS_FN void flush_half(LOCAL u32 *cell, int is_hess, OUT(Pair) target) {
    u32 carries = cell[2 * CELLS];
    i64 high = (short)(is_hess ? carries : (carries + 0x8000) >> 16);
    i64 sum = high * 4294967296 + cell[is_hess * CELLS];
    if (sum) add_global((OUT(i64))target + is_hess, sum);
}

/* Neighbouring threads flush the two halves of a cell, so that one memory access serves both. */
LS_FN void flush_cells(LOCAL u32 *cells, i64 n, OUT(Pair) targets) {
    for (int i = THREAD; i < 2 * n; i += SHAPED) flush_half(cells + i / 2, i & 1, targets + i / 2);
}

/* A thread keeps to one word of the rows, and the four rows that a warp reads start at different
 * bytes of their words. So its threads are all in different lanes, which are different banks of
 * shared memory. A span that leaves lanes free is staged several times over, for different rows.
 * Missing values and padding are added like any bin, to cells that are never flushed. */
LS_FN void sum_in_lanes(LOCAL u32 *arena, Share share, IN(u32) words, i64 row_words, IN(u32) rows,
                        IN(Fixed) fixed, u32 begin, u32 end) {
    int place = THREAD % LANE_WORDS, team = THREAD / LANE_WORDS, turn = team & 3;
    int n_copies = LANE_WORDS / share.n_words, copy = place / share.n_words;
    u32 step = SHAPED / LANE_WORDS * n_copies, i = begin + team * n_copies + copy, last = end - 1;
    if (copy >= n_copies || i >= end) return;
    words += share.first_word + place % share.n_words;
    u32 next_row[AHEAD], next_word[AHEAD];
    Fixed next[AHEAD];
#pragma unroll
    for (int a = 0; a < AHEAD; a++) {
        u32 row = rows[smaller32(i + a * step, last)];
        next_word[a] = words[(u64)row * (u32)row_words];
        next[a] = fixed[row];
        next_row[a] = rows[smaller32(i + (AHEAD + a) * step, last)];
    }
    while (i < end) {
#pragma unroll
        for (int a = 0; a < AHEAD; a++, i += step) {
            u32 word = next_word[a] >> 8 * turn | next_word[a] << (-8 * turn & 31);
            Fixed g = next[a];
            next_word[a] = words[(u64)next_row[a] * (u32)row_words];
            next[a] = fixed[next_row[a]];
            next_row[a] = rows[smaller32(i + 2 * AHEAD * step, last)];
            if (i >= end) continue;
            u32 cells[4], grad_before[4], hess_before[4];
#pragma unroll
            for (int k = 0; k < 4; k++) {
                cells[k] = (word >> 8 * k & 255) * LANES + 4 * place + (turn + k & 3);
                grad_before[k] = add_shared(arena + cells[k], (u32)g.grad);
                hess_before[k] = add_shared(arena + cells[k] + CELLS, (u32)g.hess);
            }
#pragma unroll
            for (int k = 0; k < 4; k++)
                add_carries(arena + cells[k], grad_before[k], hess_before[k], g);
        }
    }
}

LS_FN void flush_lanes(LOCAL u32 *arena, Share share, IN(Owner) owners, IN(unsigned char) used,
                       IN(i64) indptr, OUT(Pair) histogram) {
    int lane = THREAD / 4 % LANES, place = lane / 4;
    if (place / share.n_words >= LANE_WORDS / share.n_words) return;
    int feature = owners[4 * (share.first_word + place % share.n_words) + lane % 4].feature;
    if (feature < 0 || !used[feature]) return;
    int n_bins = (int)(indptr[feature + 1] - indptr[feature]);
    histogram += indptr[feature];
    for (int bin = THREAD / (4 * LANES) * 2 + THREAD / 2 % 2; bin < n_bins;
         bin += SHAPED / (2 * LANES))
        flush_half(arena + bin * LANES + lane, THREAD & 1, histogram + bin);
}

/* For words that hold two 16-bit features or one of 32 bits. */
LS_FN void sum_wide(LOCAL u32 *arena, Share share, IN(u32) words, i64 row_words, IN(Owner) owners,
                    IN(u32) fields, IN(i64) indptr, IN(u32) rows, IN(Fixed) fixed, u32 begin,
                    u32 end, OUT(Pair) histogram) {
    int step = SHAPED / share.n_words, own_word = share.first_word + THREAD % share.n_words;
    u32 field[2], n_bins[2], first[2];
#pragma unroll
    for (int k = 0; k < 2; k++) {
        Owner owner = owners[4 * own_word + 2 * k];
        int feature = owner.feature < 0 ? 0 : owner.feature;
        field[k] = fields[feature];
        n_bins[k] = owner.feature < 0 ? 0 : (u32)(indptr[feature + 1] - indptr[feature]);
        first[k] = share.n_staged ? (u32)owner.staged : (u32)indptr[feature];
    }
    if (THREAD / share.n_words >= step) return;
    for (u32 i = begin + THREAD / share.n_words; i < end; i += step) {
        u32 word = words[rows[i] * row_words + own_word];
        Fixed g = fixed[rows[i]];
#pragma unroll
        for (int k = 0; k < 2; k++) {
            u32 bin = field_of(word, field[k]);
            if (bin >= n_bins[k]) continue;
            if (share.n_staged) {
                add_staged(arena + first[k] + bin, g);
            } else {
                add_global(&histogram[first[k] + bin].first, g.grad);
                add_global(&histogram[first[k] + bin].second, g.hess);
            }
        }
    }
}

LS_FN void flush_wide(LOCAL u32 *arena, Share share, IN(Owner) owners, IN(i64) indptr,
                      OUT(Pair) histogram) {
    for (int half_word = 0; half_word < 2 * share.n_words; half_word++) {
        Owner owner = owners[4 * share.first_word + 2 * half_word];
        if (owner.feature < 0) continue;
        i64 first = indptr[owner.feature];
        flush_cells(arena + owner.staged, indptr[owner.feature + 1] - first, histogram + first);
    }
}

LS_FN void sum_sparse(LOCAL u32 *arena, Share share, IN(u32) words, IN(i64) row_starts,
                      IN(u32) rows, IN(Fixed) fixed, u32 begin, u32 end, OUT(Pair) histogram) {
    /* Without staging, two threads share an entry, so that one memory access serves both sums. */
    int shift = !share.n_staged, team = share.n_words << shift, member = THREAD % team;
    for (u32 i = begin + THREAD / team; i < end; i += SHAPED / team) {
        u32 row = rows[i];
        Fixed g = fixed[row];
        i64 stop = g.grad | g.hess ? row_starts[row + 1] : 0;
        for (i64 at = row_starts[row] + (member >> shift); at < stop; at += share.n_words) {
            int cell = (int)words[at];
            if (cell < 0) continue;
            if (share.n_staged) add_staged(arena + cell, g);
            else add_global((OUT(i64))(histogram + cell) + member % 2,
                            member % 2 ? g.hess : g.grad);
        }
    }
}

LS_FN i64 cost_of(Job job) {
    return job.slot < 0 || job.other >= 0 || job.begin == job.end
         ? 0 : (i64)job.end - job.begin + JOB_COST;
}

/* The jobs are laid end to end by cost, and each group takes one slice of that line. */
KERNEL(sum_histograms, SHAPED)(SIZES_PARAMETERS, IN(Growth) trees, BINS_PARAMETERS,
                               IN(Owner) owners, IN(u32) fields, IN(unsigned char) used,
                               IN(Share) shares, IN(Job) jobs, IN(u32) rows, IN(Fixed) fixed,
                               OUT(Pair) pool) {
    SHARED_ARENA(pairs);
    LOCAL u32 *arena = (LOCAL u32 *)pairs;
    Batch batch = trees[TREE].batch;
    if (!batch.count) return;
    Share share = shares[TREE_GROUP];
    jobs += TREE * capacity;
    rows += TREE * n_rows;
    fixed += TREE * n_rows;

    Range run = own_run(batch.count, SHAPED);
    i64 own_cost = 0;
    for (int j = (int)run.begin; j < run.end; j++)
        own_cost += cost_of(settled(jobs, batch.first + j));
    Scan scan = scan_group(pairs, SHAPED, pair(own_cost, 0));
    i64 length = larger(divide_up(scan.total.first, share.n_slices), LEAST_SLICE_COST);
    i64 start = share.slice * length, stop = smaller(start + length, scan.total.first);
    if (start >= stop) return;
    if (scan.before.first <= start && start < scan.before.first + own_cost)
        pairs[0] = pair(batch.first + run.begin, scan.before.first);
    BARRIER();
    int id = (int)pairs[0].first;

    for (i64 reached = pairs[0].second; reached < stop; id++) {
        Job job = settled(jobs, id);
        i64 first_row = reached + JOB_COST, cost = cost_of(job);
        i64 begin = job.begin + larger(start - first_row, 0);
        i64 end = cost ? smaller(job.begin + stop - first_row, job.end) : 0;
        reached += cost;
        OUT(Pair) histogram = pool + (TREE * n_slots + larger(job.slot, 0)) * n_cells;
        for (; begin < end; begin += MOST_STAGED_ROWS) {
            u32 from = (u32)begin, to = (u32)smaller(begin + MOST_STAGED_ROWS, end);
            BARRIER();
            for (int i = THREAD; i < (share.n_staged + 3) / 4; i += SHAPED)
                pairs[i] = pairs[i + CELLS / 4] = pairs[i + CELLS / 2] = pair(0, 0);
            BARRIER();
            if (share.in_lanes) sum_in_lanes(arena, share, words, row_words, rows, fixed, from, to);
            else if (is_sparse)
                sum_sparse(arena, share, words, row_starts, rows, fixed, from, to, histogram);
            else
                sum_wide(arena, share, words, row_words, owners, fields, indptr, rows, fixed, from,
                         to, histogram);
            BARRIER();
            if (share.in_lanes)
                flush_lanes(arena, share, owners, used + TREE * n_features, indptr, histogram);
            else if (is_sparse) flush_cells(arena, share.n_staged, histogram);
            else if (share.n_staged) flush_wide(arena, share, owners, indptr, histogram);
        }
    }
}
