/* The present levels of a categorical feature, in the order in which splits try them. */
#include "search.h"

LS_FN int precedes(Level a, Level b) { return a.key < b.key || (a.key == b.key && a.bin < b.bin); }

LS_FN Level level_of(Rules rules, int one_hot, Pair sums, int bin) {
    Level level = {one_hot ? 0.0 : ls_free_weight(rules, sums.first, sums.second), bin, 0};
    return level;
}

/* A few levels are ranked by counting, in `room`. More go through a bitonic network that only ever
 * moves the lesser down, so `n` need not be a power of two. */
LS_FN void sort_in_group(LOCAL Level *room, OUT(Level) levels, int n) {
    if (n <= 2 * THREADS) {
        for (int i = THREAD; i < n; i += THREADS) room[i] = levels[i];
        BARRIER();
        for (int i = THREAD; i < n; i += THREADS) {
            Level level = room[i];
            int rank = 0;
            for (int other = 0; other < n; other++) rank += precedes(room[other], level);
            levels[rank] = level;
        }
        BARRIER();
        return;
    }
    for (int block = 2; block < 2 * n; block *= 2) {
        for (int gap = block / 2; gap; gap /= 2) {
            for (int i = THREAD; i < n; i += THREADS) {
                int other = i ^ (2 * gap == block ? block - 1 : gap);
                if (other <= i || other >= n) continue;
                Level low = levels[i], high = levels[other];
                if (precedes(high, low)) {
                    levels[i] = high;
                    levels[other] = low;
                }
            }
            BARRIER();
        }
    }
}

/* Splits take at most k = max_cat_threshold levels from either end. The k-th lowest of the
 * threads' lowest levels cannot precede the k-th lowest of all, and likewise at the top, so what
 * lies between those two is dropped unsorted: nearly all of a large column. `counts` gets the
 * numbers of levels kept and present. */
LS_FN int keep_levels(LOCAL Level *room, LOCAL Level *bounds, LOCAL u32 *counts, Rules rules,
                      int one_hot, IN(Pair) cells, i64 n_cells, Job job, int n_bins,
                      OUT(Level) levels) {
    int k = rules.max_cat_threshold;
    int drops = !one_hot && n_bins > 2 * THREADS && 0 < k && k <= THREADS;
    Level low = {-LS_NO_SPLIT, THREAD, 0}, high = {LS_NO_SPLIT, THREAD, 0};
    for (int bin = THREAD; drops && bin < n_bins; bin += THREADS) {
        Pair cell = cell_of(cells + bin, n_cells, job);
        if (is_zero(cell)) continue;
        Level level = level_of(rules, one_hot, cell, bin);
        if (precedes(level, low)) low = level;
        if (precedes(high, level)) high = level;
    }
    room[THREAD] = low;
    room[THREADS + THREAD] = high;
    if (THREAD == 0) counts[0] = counts[1] = 0;
    BARRIER();
    if (drops) {
        int lower = 0, higher = 0;
        for (int i = 0; i < THREADS; i++) {
            lower += precedes(room[i], low);
            higher += precedes(high, room[THREADS + i]);
        }
        if (lower == k - 1) bounds[0] = low;
        if (higher == k - 1) bounds[1] = high;
    }
    BARRIER();
    u32 n_present = 0;
    for (int bin = THREAD; bin < n_bins; bin += THREADS) {
        Pair cell = cell_of(cells + bin, n_cells, job);
        if (is_zero(cell)) continue;
        n_present++;
        Level level = level_of(rules, one_hot, cell, bin);
        if (!drops || !precedes(bounds[0], level) || !precedes(level, bounds[1]))
            levels[add_shared(counts, 1)] = level;
    }
    if (n_present) add_shared(counts + 1, n_present);
    BARRIER();
    return (int)counts[0];
}

/* `listed` holds the numbers of the categorical features. */
KERNEL(sort_levels, THREADS)(SIZES_PARAMETERS, SEARCH_PARAMETERS, IN(int) listed, i64 n_listed,
                             IN(Pair) pool, OUT(Level) sorted, OUT(int) n_sorted) {
    SHARED Level room[2 * THREADS], bounds[2];
    SHARED u32 counts[2];
    Batch batch = trees[TREE].batch;
    Rules rules = trees[TREE].rules;
    for (i64 item = TREE_GROUP; item < batch.count * n_listed; item += TREE_GROUPS) {
        Job job = settled(jobs + TREE * capacity, batch.first + (int)(item % batch.count));
        i64 feature = listed[item / batch.count], slot = TREE * n_slots + job.slot;
        if (job.slot < 0 || !allowed[(by_node ? slot : TREE) * n_features + feature]) continue;
        OUT(Level) levels = sorted + slot * level_starts[n_features] + level_starts[feature];
        int n = keep_levels(room, bounds, counts, rules, is_one_hot(rules, indptr, feature),
                            pool + TREE * n_slots * n_cells + indptr[feature], n_cells, job,
                            (int)(indptr[feature + 1] - indptr[feature]), levels);
        sort_in_group(room, levels, n);
        if (THREAD == 0) n_sorted[slot * n_features + feature] = n;
        if (THREAD == 0 && n) levels->n_present = (int)counts[1];
    }
}

/* Lists the bins that each newly judged categorical split sends right, ascending. */
KERNEL(list_levels, THREADS)(SIZES_PARAMETERS, SEARCH_PARAMETERS, IN(Branch) branches,
                             IN(int) n_sorted, i64 max_levels, OUT(Level) sorted, OUT(int) listed) {
    SHARED Level room[2 * THREADS];
    Batch batch = trees[TREE].judged;
    for (int id = batch.first + TREE_GROUP; id < batch.first + batch.count; id += TREE_GROUPS) {
        Split split = branches[TREE * capacity + id].split;
        if (!split.n_levels) continue;
        i64 slot = TREE * n_slots + settled(jobs + TREE * capacity, id).slot;
        int one_hot = is_one_hot(trees[TREE].rules, indptr, split.feature);
        Chosen chosen =
            chosen_levels(one_hot, n_sorted[slot * n_features + split.feature], split.bin);
        OUT(Level) levels =
            sorted + slot * level_starts[n_features] + level_starts[split.feature] + chosen.first;
        if (!one_hot) {
            for (int i = THREAD; i < chosen.count; i += THREADS) levels[i].key = 0.0;
            BARRIER();
            sort_in_group(room, levels, chosen.count);
        }
        for (int i = THREAD; i < chosen.count; i += THREADS)
            listed[(TREE * capacity + id) * max_levels + i] = levels[i + (i >= chosen.skipped)].bin;
    }
}
