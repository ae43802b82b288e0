/* What the kernels that search for splits share with the one that takes their results. */
#ifndef SEARCH_H
#define SEARCH_H
#include "trees.h"

/* `allowed` has a row of flags for each slot if `by_node` is set, and otherwise for each tree. */
#define SEARCH_PARAMETERS IN(Growth) trees, IN(Job) jobs, IN(i64) indptr, IN(i64) level_starts, \
    IN(unsigned char) allowed, i64 by_node

/* A feature is categorical if it has levels. In each slot's stretch of an array of sorted levels,
 * those of a feature start at level_starts[feature]. The first of them tells how many are present,
 * which includes those that were dropped unsorted. */
typedef struct ALIGNED(16) { double key; int bin, n_present; } Level;

LS_FN int has_levels(IN(i64) level_starts, i64 feature) {
    return level_starts[feature + 1] > level_starts[feature];
}

LS_FN int is_one_hot(Rules rules, IN(i64) indptr, i64 feature) {
    return indptr[feature + 1] - indptr[feature] < rules.max_cat_to_onehot;
}

/* A cell of a settled job's histogram. `cells` is where that cell lies in slot 0. */
LS_FN Pair cell_of(LS_GLOBAL const Pair *cells, i64 n_cells, Job job) {
    Pair cell = cells[job.slot * n_cells];
    return job.other < 0 ? cell : minus(cell, cells[job.other * n_cells]);
}

/* `order` is the candidate's place among its feature's, as docs/arithmetic.md lists them. A
 * numeric one has twice its place, plus 1 if it sends missing values left. */
typedef struct ALIGNED(16) {
    i64 left_grad, left_hess;
    double score;
    int feature, order;
} Candidate;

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

/* Returns the best of each `team` neighbouring threads' candidates, to the first of them. `team`
 * is a power of two, and every thread must call it. */
LS_FN Candidate best_of_team(LOCAL Candidate *room, int team, Candidate best) {
    room[THREAD] = best;
    for (int stride = team / 2; stride; stride /= 2) {
        BARRIER();
        if (THREAD % team < stride) room[THREAD] = best = better(best, room[THREAD + stride]);
    }
    BARRIER();
    return best;
}

/* A node's features are dealt out into this many hands, each of which yields one candidate. */
LS_FN int hands_of(Batch batch, i64 n_searchers, i64 n_features) {
    return (int)larger(smaller((int)n_searchers / batch.count, n_features), 1);
}

/* Which of a node's `n` sorted levels a categorical candidate sends right: `count` from `first`
 * on, leaving out `skipped`. */
typedef struct { int first, count, skipped; } Chosen;

LS_FN Chosen chosen_levels(int one_hot, int n, int order) {
    Chosen end = {order % 2 ? n - order / 2 - 1 : 0, order / 2 + 1, n};
    Chosen one = {order, 1, n}, others = {0, n - 1, order - n};
    if (!one_hot) return end;
    if (order < n) return one;
    return others;
}

#endif
