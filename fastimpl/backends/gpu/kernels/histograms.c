/* Histograms of a batch of nodes, in slots of a pool. */
#include "rows.h"

#define HISTOGRAM_TILE 256
/* Fewer tiles than this do not repay clearing and flushing shared memory. */
#define FEWEST_TILES 4

/* One group's share: a span of each row's words, and one slice of all the batch's rows. Of a
 * sparse row, it reads every entry, with `n_words` threads. */
typedef struct { int first_word, n_words, first_cell, n_cells, slice, n_slices; } Share;

LS_FN i64 size_of(IN(Range) ranges, int node) { return ranges[node].end - ranges[node].begin; }

LS_FN int is_minuend(IN(Job) jobs, i64 n_jobs, i64 job) {
    return job + 1 < n_jobs && jobs[job + 1].subtracts;
}

/* Of the siblings in `job - 1` and `job`, the one with fewer rows is summed. */
LS_FN int sums_earlier_sibling(IN(Job) jobs, IN(Range) ranges, i64 job) {
    return size_of(ranges, jobs[job - 1].node.id) < size_of(ranges, jobs[job].node.id);
}

/* Clears the slots that will be summed into. The first group also plans the summing. */
KERNEL(plan_histograms, THREADS)(IN(Job) jobs, i64 n_jobs, IN(Range) ranges, i64 n_cells,
                                 OUT(Pair) pool, OUT(Task) plan) {
    SHARED Pair room[SCAN_ROOM(THREADS)];
    FOR_EACH(i, n_jobs * n_cells) {
        i64 job = i / n_cells;
        if (!is_minuend(jobs, n_jobs, job))
            pool[(jobs[job].slot - job) * n_cells + i] = pair(0, 0);
    }
    if (GROUP) return;
    Range run = own_run(n_jobs, THREADS);
    for (i64 job = run.begin; job < run.end; job++) {
        i64 summed = job - (jobs[job].subtracts && sums_earlier_sibling(jobs, ranges, job));
        Range range = ranges[jobs[summed].node.id];
        plan[job].begin = range.begin;
        plan[job].end = is_minuend(jobs, n_jobs, job) ? range.begin : range.end;
    }
    number_tiles(room, plan, n_jobs, HISTOGRAM_TILE);
}

/* Shared memory adds 32 bits natively and 64 in a loop, so a sum is two words and a carry. The
 * high words lie SHARED_CELLS after the low ones, which spreads both over all the banks. */
LS_FN void add_split_sum(LOCAL u32 *low, int x) {
    u32 high = (u32)(add_shared(low, (u32)x) + (u32)x < (u32)x) - (u32)(x < 0);
    if (high) add_shared(low + SHARED_CELLS, high);
}

LS_FN i64 split_sum(LOCAL u32 *low) { return (i64)((u64)low[SHARED_CELLS] << 32 | low[0]); }

LS_FN void add_to_cell(LOCAL u32 *shared, OUT(Pair) histogram, int staged, int cell, Fixed g) {
    if (staged) {
        add_split_sum(shared + cell, g.grad);
        add_split_sum(shared + 2 * SHARED_CELLS + cell, g.hess);
    } else {
        add_global(&histogram[cell].first, g.grad);
        add_global(&histogram[cell].second, g.hess);
    }
}

/* A thread keeps to one word of the rows, so its features' cells stay in registers, and the
 * threads of a warp collide less than if all were on one feature. */
KERNEL(sum_histograms, THREADS)(BINS_PARAMETERS, i64 n_features, IN(unsigned char) used,
                                IN(Share) shares, IN(Job) jobs, i64 n_jobs, IN(Task) plan,
                                IN(u32) rows, IN(Fixed) fixed, i64 n_cells, OUT(Pair) pool) {
    SHARED u32 shared[4 * SHARED_CELLS];
    Share share = shares[GROUP];
    int step = THREADS / share.n_words, own_row = THREAD / share.n_words;
    int own_word = share.first_word + THREAD % share.n_words;
    u32 mask = bits ? 0xFFFFFFFFu >> (32 - bits) : 0, n_bins[4];
    int first_cells[4];
#pragma unroll
    for (int k = 0; k < 4; k++) {
        i64 feature = bits && k * bits < 32 ? own_word * (32 / bits) + k : n_features;
        int wanted = feature < n_features && used[feature];
        first_cells[k] = wanted ? (int)indptr[feature] - share.first_cell : 0;
        n_bins[k] = wanted ? (u32)(indptr[feature + 1] - indptr[feature]) : 0;
    }

    i64 n_tiles = plan[n_jobs].first_tile;
    i64 slice_tiles = larger(divide_up(n_tiles, share.n_slices), FEWEST_TILES);
    i64 tile = share.slice * slice_tiles, stop = smaller(tile + slice_tiles, n_tiles);
    while (tile < stop) {
        int job = task_of(plan, (int)n_jobs, tile);
        Task task = plan[job];
        i64 begin = task.begin + (tile - task.first_tile) * HISTOGRAM_TILE;
        i64 end = smaller(task.begin + (stop - task.first_tile) * HISTOGRAM_TILE, task.end);
        tile = plan[job + 1].first_tile;
        OUT(Pair) histogram = pool + jobs[job].slot * n_cells + share.first_cell;
        int staged = share.n_cells <= SHARED_CELLS
                  && (end - begin) * share.n_words * 4 >= share.n_cells;
        int n_staged = staged ? share.n_cells : 0;
        for (int cell = THREAD; cell < n_staged; cell += THREADS)
            for (int k = 0; k < 4; k++) shared[k * SHARED_CELLS + cell] = 0;
        BARRIER();

        i64 i = own_row < step ? begin + own_row : end;
        if (!bits) {
            for (; i < end; i += step) {
                u32 row = rows[i];
                Fixed g = fixed[row];
                i64 last = g.grad | g.hess ? row_starts[row + 1] : 0;
                for (i64 entry = row_starts[row] + own_word; entry < last; entry += share.n_words)
                    if ((int)words[entry] >= 0)
                        add_to_cell(shared, histogram, staged, (int)words[entry], g);
            }
        } else if (i < end) {
            /* Row numbers are loaded two turns ahead and rows one, behind the atomics. */
            u32 next_word = words[rows[i] * row_words + own_word];
            Fixed next = fixed[rows[i]];
            u32 next_row = rows[smaller(i + step, end - 1)];
            for (; i < end; i += step) {
                u32 word = next_word;
                Fixed g = next;
                next_word = words[next_row * row_words + own_word];
                next = fixed[next_row];
                next_row = rows[smaller(i + 2 * step, end - 1)];
                if (!(g.grad | g.hess)) continue;
#pragma unroll
                for (int k = 0; k < 4; k++) {
                    u32 bin = word >> (k * (int)bits & 31) & mask;
                    if (bin < n_bins[k])
                        add_to_cell(shared, histogram, staged, first_cells[k] + (int)bin, g);
                }
            }
        }

        BARRIER();
        /* A thread flushes the cells that it clears, so the next turn needs no barrier first. */
        for (int cell = THREAD; cell < n_staged; cell += THREADS) {
            i64 grad = split_sum(shared + cell), hess = split_sum(shared + 2 * SHARED_CELLS + cell);
            if (grad) add_global(&histogram[cell].first, grad);
            if (hess) add_global(&histogram[cell].second, hess);
        }
    }
}

/* Leaves each sibling's histogram in its own slot, whichever of the two was summed. */
KERNEL(subtract_histograms, THREADS)(IN(Job) jobs, i64 n_jobs, IN(Range) ranges, i64 n_cells,
                                     OUT(Pair) pool) {
    FOR_EACH(i, n_jobs * n_cells) {
        i64 job = i / n_cells, cell = i - job * n_cells;
        if (!jobs[job].subtracts) continue;
        OUT(Pair) earlier = pool + jobs[job - 1].slot * n_cells + cell;
        OUT(Pair) later = pool + jobs[job].slot * n_cells + cell;
        Pair summed = *later, rest = minus(*earlier, summed);
        if (sums_earlier_sibling(jobs, ranges, job)) {
            *earlier = summed;
            *later = rest;
        } else {
            *earlier = rest;
        }
    }
}
