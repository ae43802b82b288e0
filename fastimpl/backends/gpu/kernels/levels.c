/* The present levels of a categorical feature, in the order in which splits try them. */
#include "levels.h"

LS_FN int precedes(Level a, Level b) { return a.key < b.key || (a.key == b.key && a.bin < b.bin); }

LS_FN Level level_of(IN(Rules) rules, int one_hot, Pair sums, int bin) {
    Level level = {one_hot ? 0.0 : ls_free_weight(*rules, sums.first, sums.second), bin, 0};
    return level;
}

/* A bitonic network that only ever moves the lesser down, so `n` need not be a power of two. */
LS_FN void sort_in_group(OUT(Level) levels, int n) {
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
 * lies between those two is dropped unsorted: nearly all of a large column. */
KERNEL(sort_levels, THREADS)(SEARCH_PARAMETERS, OUT(Level) sorted, OUT(int) n_sorted) {
    SHARED Level lowest[THREADS], highest[THREADS], bounds[2];
    SHARED u32 n_kept;
    i64 job = GROUP / n_features, feature = GROUP % n_features, n_cells = indptr[n_features];
    if (!categorical[feature] || !allowed[job * allowed_stride + feature]) return;
    LS_GLOBAL const Pair *cells = pool + jobs[job].slot * n_cells + indptr[feature];
    OUT(Level) levels = sorted + job * n_cells + indptr[feature];
    int n_bins = (int)(indptr[feature + 1] - indptr[feature]), k = rules->max_cat_threshold;
    int one_hot = is_one_hot(rules, indptr, feature);
    int drops = !one_hot && n_bins > 2 * THREADS && 0 < k && k <= THREADS;

    Level low = {-LS_NO_SPLIT, THREAD, 0}, high = {LS_NO_SPLIT, THREAD, 0};
    for (int bin = THREAD; drops && bin < n_bins; bin += THREADS) {
        if (is_zero(cells[bin])) continue;
        Level level = level_of(rules, one_hot, cells[bin], bin);
        if (precedes(level, low)) low = level;
        if (precedes(high, level)) high = level;
    }
    lowest[THREAD] = low;
    highest[THREAD] = high;
    if (THREAD == 0) n_kept = 0;
    BARRIER();
    if (drops) {
        int lower = 0, higher = 0;
        for (int i = 0; i < THREADS; i++) {
            lower += precedes(lowest[i], low);
            higher += precedes(high, highest[i]);
        }
        if (lower == k - 1) bounds[0] = low;
        if (higher == k - 1) bounds[1] = high;
    }
    BARRIER();
    for (int bin = THREAD; bin < n_bins; bin += THREADS) {
        if (is_zero(cells[bin])) continue;
        Level level = level_of(rules, one_hot, cells[bin], bin);
        if (!drops || !precedes(bounds[0], level) || !precedes(level, bounds[1]))
            levels[add_shared(&n_kept, 1)] = level;
    }
    BARRIER();
    sort_in_group(levels, (int)n_kept);
    if (THREAD == 0) n_sorted[GROUP] = (int)n_kept;
}
