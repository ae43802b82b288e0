/* The best split of each node: first for each feature, then among the features. */
#include "levels.h"

/* `order` is the candidate's place among its feature's, as docs/arithmetic.md lists them. */
typedef struct { i64 left_grad, left_hess; double score; int feature, order; } Candidate;

LS_FN Candidate no_candidate(void) {
    Candidate none = {0, 0, LS_NO_SPLIT, -1, 0};
    return none;
}

/* A candidate that is not allowed never beats no_candidate(), whose feature is lower. */
LS_FN Candidate better(Candidate a, Candidate b) {
    int earlier = b.feature < a.feature || (b.feature == a.feature && b.order < a.order);
    if (b.score > a.score || (b.score == a.score && earlier)) return b;
    return a;
}

/* Leaves the best of the threads' candidates in room[0]. */
LS_FN void choose_in_group(LOCAL Candidate *room, Candidate best) {
    room[THREAD] = best;
    for (int stride = SEARCH_THREADS / 8; stride; stride /= 8) {
        BARRIER();
        for (int i = 1; THREAD < stride && i < 8; i++)
            room[THREAD] = better(room[THREAD], room[THREAD + i * stride]);
    }
    BARRIER();
}

KERNEL(search_features, SEARCH_THREADS)(SEARCH_PARAMETERS, IN(signed char) monotone,
                                        IN(Level) sorted, IN(int) n_sorted,
                                        OUT(Candidate) candidates) {
    SHARED Pair room[SCAN_ROOM(SEARCH_THREADS)];
    SHARED Candidate bests[SEARCH_THREADS];
    i64 job = GROUP / n_features, feature = GROUP % n_features, n_cells = indptr[n_features];
    Candidate best = no_candidate();
    if (!allowed[job * allowed_stride + feature]) {
        if (THREAD == 0) candidates[GROUP] = best;
        return;
    }
    LS_GLOBAL const Pair *cells = pool + jobs[job].slot * n_cells + indptr[feature];
    int by_level = categorical[feature], one_hot = is_one_hot(rules, indptr, feature);
    LS_GLOBAL const Level *levels = sorted + (by_level ? job * n_cells + indptr[feature] : 0);
    int n = by_level ? n_sorted[GROUP] : (int)(indptr[feature + 1] - indptr[feature]);

    Range run = own_run(n, SEARCH_THREADS);
    Pair sum = pair(0, 0);
    for (i64 i = run.begin; i < run.end; i++) sum = plus(sum, cells[by_level ? levels[i].bin : i]);
    Scan scan = scan_group(room, SEARCH_THREADS, sum);

    Node node = jobs[job].node;
    Pair all = pair(node.grad, node.hess), missing = minus(all, scan.total), before = scan.before;
    int moved = 1; /* an empty bin only repeats the candidate before it */
    for (int i = (int)run.begin; i < run.end; i++) {
        Pair cell = cells[by_level ? levels[i].bin : i];
        for (int side = 0; side < 2; side++) {
            Pair left;
            int tried, order = side * n + i;
            if (!by_level) {
                left = side ? plus(before, missing) : before;
                tried = moved && !(side && is_zero(missing));
            } else if (one_hot) {
                left = side ? plus(missing, cell) : minus(all, cell);
                tried = !side || n > 1;
            } else {
                int taken = side ? n - i : i + 1;
                left = side ? plus(missing, before) : minus(all, plus(before, cell));
                tried = taken <= rules->max_cat_threshold;
                order = 2 * (taken - 1) + side;
            }
            if (!tried) continue;
            double score = ls_split_score(*rules, node, left.first, left.second, monotone[feature]);
            Candidate candidate = {left.first, left.second, score, (int)feature, order};
            best = better(best, candidate);
        }
        before = plus(before, cell);
        moved = !is_zero(cell);
    }
    choose_in_group(bests, best);
    if (THREAD == 0) candidates[GROUP] = bests[0];
}

/* A group for each job. After the splits come `max_levels` unordered levels for each. */
KERNEL(choose_splits, SEARCH_THREADS)(IN(Rules) rules, IN(i64) indptr, i64 n_features,
                                      IN(unsigned char) categorical, IN(Candidate) candidates,
                                      IN(Level) sorted, IN(int) n_sorted, i64 max_levels,
                                      OUT(Split) splits) {
    SHARED Candidate bests[SEARCH_THREADS];
    Candidate best = no_candidate();
    for (i64 feature = THREAD; feature < n_features; feature += SEARCH_THREADS)
        best = better(best, candidates[GROUP * n_features + feature]);
    choose_in_group(bests, best);
    best = bests[0];

    Split split = {best.left_grad, best.left_hess, best.score, 0, 0, best.feature, 0, 0, 0};
    if (best.feature >= 0 && !categorical[best.feature]) {
        int n_bins = (int)(indptr[best.feature + 1] - indptr[best.feature]);
        split.bin = best.order % n_bins;
        split.default_left = best.order >= n_bins;
    } else if (best.feature >= 0) {
        int n = n_sorted[GROUP * n_features + best.feature], first, skipped = n;
        if (!is_one_hot(rules, indptr, best.feature)) {
            split.n_levels = best.order / 2 + 1;
            first = best.order % 2 ? n - split.n_levels : 0;
        } else if (best.order < n) {
            split.n_levels = 1;
            first = best.order;
        } else {
            split.n_levels = n - 1;
            first = 0;
            skipped = best.order - n;
        }
        split.default_left = 1;
        i64 start = GROUP * indptr[n_features] + indptr[best.feature] + first;
        OUT(int) chosen = (OUT(int))(splits + N_GROUPS) + GROUP * max_levels;
        for (int i = THREAD; i < split.n_levels; i += SEARCH_THREADS)
            chosen[i] = sorted[start + i + (i >= skipped)].bin;
    }
    if (THREAD == 0) splits[GROUP] = split;
}
