/* The best split of each node among each hand of its features. */
#include "search.h"

/* Returns the best of `best` and this thread's share of one feature's candidates. */
LS_FN Candidate search_feature(LOCAL Pair *room, Rules rules, Node node, Job job,
                               LS_GLOBAL const Pair *cells, i64 n_cells, IN(Level) levels, int n,
                               int by_level, int one_hot, int monotone, int feature,
                               Candidate best) {
    Range run = own_run(n, SEARCH_THREADS);
    Pair sum = pair(0, 0);
    for (int i = (int)run.begin; i < run.end; i++)
        sum = plus(sum, cell_of(cells + (by_level ? levels[i].bin : i), n_cells, job));
    Scan scan = scan_group(room, SEARCH_THREADS, sum);

    Pair all = pair(node.grad, node.hess), missing = minus(all, scan.total), before = scan.before;
    int moved = 1; /* An empty bin only repeats the candidate before it. */
    for (int i = (int)run.begin; i < run.end; i++) {
        Pair cell = cell_of(cells + (by_level ? levels[i].bin : i), n_cells, job);
        for (int side = 0; side < 2; side++) {
            Pair left;
            int tried, order = side * n + i, taken = side ? n - 1 : 1;
            if (!by_level) {
                left = side ? plus(before, missing) : before;
                tried = moved && !(side && is_zero(missing));
                int default_left = is_zero(missing) ? ls_left_is_heavier(node, left.second) : side;
                order = 2 * order + default_left;
            } else if (one_hot) {
                left = side ? plus(missing, cell) : minus(all, cell);
                tried = !side || n > 1;
            } else {
                taken = side ? n - i : i + 1;
                left = side ? plus(missing, before) : minus(all, plus(before, cell));
                tried = taken <= rules.max_cat_threshold;
                order = 2 * (taken - 1) + side;
            }
            if (!tried) continue;
            /* Levels are dropped, and count as missing here, only where no split has a mirror. */
            if (by_level && ls_yields_to_mirror(rules, node, left.second, !is_zero(missing),
                                                one_hot, taken, levels->n_present))
                continue;
            double score = ls_split_score(rules, node, left.first, left.second, monotone);
            if (by_level && !one_hot && score >= best.score)
                score -= ls_level_penalty(rules, node, taken, levels->n_present);
            Candidate candidate = {left.first, left.second, score, feature, order};
            best = better(best, candidate);
        }
        before = plus(before, cell);
        moved = !is_zero(cell);
    }
    return best;
}

/* Also completes the histograms that come from subtraction, where a later step or an observer
 * will read them. */
KERNEL(search_splits, SEARCH_THREADS)(SIZES_PARAMETERS, SEARCH_PARAMETERS, IN(Branch) branches,
                                      IN(unsigned char) used, IN(signed char) monotone,
                                      IN(Level) sorted, IN(int) n_sorted, i64 is_observed,
                                      OUT(Pair) pool, OUT(Candidate) candidates) {
    SHARED Pair room[SCAN_ROOM(SEARCH_THREADS)];
    SHARED Candidate bests[SEARCH_THREADS];
    Batch batch = trees[TREE].batch;
    if (!batch.count) return;
    Rules rules = trees[TREE].rules;
    int n_hands = hands_of(batch, TREE_GROUPS, n_features);
    for (int item = TREE_GROUP; item < batch.count * n_hands; item += TREE_GROUPS) {
        int id = batch.first + item / n_hands;
        Job job = settled(jobs + TREE * capacity, id);
        if (job.slot < 0) continue;
        Node node = branches[TREE * capacity + id].node;
        i64 slot = TREE * n_slots + job.slot;
        int completes = job.other >= 0 && (node.may_have_grandchildren || is_observed);
        Candidate best = no_candidate();
        for (int feature = item % n_hands; feature < n_features; feature += n_hands) {
            if (!used[TREE * n_features + feature]) continue;
            OUT(Pair) cells = pool + TREE * n_slots * n_cells + indptr[feature];
            int n_bins = (int)(indptr[feature + 1] - indptr[feature]);
            if (allowed[(by_node ? slot : TREE) * n_features + feature]) {
                int by_level = has_levels(level_starts, feature);
                i64 first_level = slot * level_starts[n_features] + level_starts[feature];
                int n = by_level ? n_sorted[slot * n_features + feature] : n_bins;
                best = search_feature(room, rules, node, job, cells, n_cells, sorted + first_level,
                                      n, by_level, is_one_hot(rules, indptr, feature),
                                      monotone[feature], feature, best);
            }
            if (!completes) continue;
            BARRIER();
            for (int bin = THREAD; bin < n_bins; bin += SEARCH_THREADS)
                cells[job.slot * n_cells + bin] = cell_of(cells + bin, n_cells, job);
        }
        best = best_of_team(bests, SEARCH_THREADS, best);
        if (THREAD == 0) candidates[TREE * larger(TREE_GROUPS, MOST_JOBS) + item] = best;
    }
}
