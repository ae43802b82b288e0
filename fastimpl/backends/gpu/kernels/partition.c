/* Which rows are in which node.
 *
 * `rows` has two halves of n_rows. A node's rows lie at ranges[node] in one of them, in any order,
 * and its children's at the same place in the other. The host never learns a range. */
#include "rows.h"

/* A categorical split's `bin` is where its levels start in `levels`. */
LS_FN int goes_right(BINS_PARAMETERS, IN(Split) split, IN(int) levels, i64 row) {
    int feature = split->feature;
    i64 first = indptr[feature];
    u32 bin;
    if (bits) {
        i64 bit = feature * bits;
        bin = words[row * row_words + (bit >> 5)] >> (bit & 31) & 0xFFFFFFFFu >> (32 - bits);
    } else {
        i64 entry = find(columns, row_starts[row], row_starts[row + 1], feature);
        bin = (entry < 0 ? 0xFFFFFFFFu : words[entry]) - (u32)first;
    }
    if (bin >= indptr[feature + 1] - first) return !split->default_left;
    if (split->n_levels) return find(levels, split->bin, split->bin + split->n_levels, bin) >= 0;
    return (int)bin >= split->bin;
}

/* Rounds the gradients, zeroes those of unsampled rows, and leaves each group's sums. */
KERNEL(start_tree, THREADS)(IN(float) grad, IN(float) hess, i64 output, IN(float) weights,
                            i64 weighted, double grad_scale, double hess_scale, double subsample,
                            u64 row_key, i64 first_row, i64 n_rows, OUT(Fixed) fixed,
                            OUT(u32) rows, OUT(Range) ranges, OUT(Pair) sums) {
    SHARED Pair room[SCAN_ROOM(THREADS)];
    Pair sum = pair(0, 0);
    FOR_EACH(row, n_rows) {
        Fixed rounded = {0, 0};
        if (subsample >= 1.0 || ls_uniform(row_key, first_row + row) < subsample) {
            double weight = weighted ? weights[row] : 1.0f;
            rounded.grad = ls_fixed_gradient(grad[output * n_rows + row] * weight, grad_scale);
            rounded.hess = ls_fixed_hessian(hess[output * n_rows + row] * weight, hess_scale);
        }
        fixed[row] = rounded;
        rows[row] = (u32)row;
        sum = plus(sum, pair(rounded.grad, rounded.hess));
    }
    sum = scan_group(room, THREADS, sum).total;
    if (THREAD == 0) sums[GROUP] = sum;
    if (THREAD == 0 && GROUP == 0) {
        Range all = {0, n_rows};
        ranges[0] = all;
    }
}

/* One group. Children start empty, at the two ends of their parent's place. */
KERNEL(plan_partition, THREADS)(IN(Split) splits, i64 n_splits, i64 n_rows, OUT(Range) ranges,
                                OUT(Task) plan) {
    SHARED Pair room[SCAN_ROOM(THREADS)];
    Range run = own_run(n_splits, THREADS);
    for (i64 t = run.begin; t < run.end; t++) {
        Range parent = ranges[splits[t].node];
        i64 shift = parent.end > n_rows ? -n_rows : n_rows;
        Range left = {parent.begin + shift, parent.begin + shift};
        Range right = {parent.end + shift, parent.end + shift};
        ranges[splits[t].left] = left;
        ranges[splits[t].left + 1] = right;
        plan[t].begin = parent.begin;
        plan[t].end = parent.end;
    }
    number_tiles(room, plan, n_splits, PARTITION_TILE);
}

/* Each tile sorts its rows in shared memory, then claims room in both children, which grow
 * towards each other. Sums are integers, so the order in which tiles arrive changes nothing. */
KERNEL(partition, THREADS)(BINS_PARAMETERS, IN(Split) splits, i64 n_splits, IN(int) levels,
                           IN(Task) plan, OUT(Range) ranges, OUT(u32) rows) {
    SHARED u32 sorted[PARTITION_TILE];
    SHARED u32 counts[2];
    SHARED i64 targets[2];
    if (GROUP >= plan[n_splits].first_tile) return;
    int task = task_of(plan, (int)n_splits, GROUP);
    i64 begin = plan[task].begin + (GROUP - plan[task].first_tile) * PARTITION_TILE;
    int n = (int)smaller(plan[task].end - begin, PARTITION_TILE);
    if (THREAD < 2) counts[THREAD] = 0;
    BARRIER();
    for (int i = THREAD; i < n; i += THREADS) {
        u32 row = rows[begin + i];
        int right = goes_right(BINS, splits + task, levels, row);
        if (right) sorted[n - 1 - add_shared(counts + 1, 1)] = row;
        else sorted[add_shared(counts, 1)] = row;
    }
    BARRIER();
    int n_left = (int)counts[0];
    OUT(Range) children = ranges + splits[task].left;
    if (THREAD == 0) targets[0] = add_global(&children[0].end, n_left);
    if (THREAD == 1) targets[1] = add_global(&children[1].begin, n_left - n) - n;
    BARRIER();
    for (int i = THREAD; i < n; i += THREADS) rows[targets[i >= n_left] + i] = sorted[i];
}

/* Walking rows in order reads and writes memory in order, which following `rows` would not, and
 * it spares the last partition. `splits` is by node id, with `left` 0 in a leaf. */
KERNEL(add_tree, THREADS)(BINS_PARAMETERS, IN(Split) splits, IN(int) levels, IN(float) values,
                          i64 output, i64 n_rows, OUT(float) margins) {
    FOR_EACH(row, n_rows) {
        int node = 0;
        while (splits[node].left)
            node = splits[node].left + goes_right(BINS, splits + node, levels, row);
        margins[output * n_rows + row] += values[node];
    }
}
