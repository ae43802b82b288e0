/* The grower that runs on the device, with one group for each tree.
 *
 * A step moves the rows of a batch of nodes, sums their histograms and searches them.
 * `advance_trees` then judges the results, and expands the splits whose children make the next
 * batch. Without a limit on leaves, all splits are accepted, and only the host orders them. */
#include "search.h"

#define URGENCIES (4 * THREADS)

/* A split that has yet to be expanded, and the slot that keeps its node's histogram, or -1. */
typedef struct ALIGNED(8) { int id, slot; } Pending;

/* The threads of `advance_trees` count with these. A ticket may be drawn and then not used. */
typedef struct {
    u32 n_pending, n_free, n_kept, n_waiting, n_expanded, n_slots_taken, n_inherited;
    u32 pair_tickets, slot_tickets;
    int least_urgency;
    Queue queue;
} Tally;

/* The fixed-point unit of docs/arithmetic.md, from the bits of the largest magnitude. */
LS_FN double unit_of(i64 largest) {
    return ls_from_bits((u64)((largest ? largest >> 52 : 1022) - 29) << 52);
}

/* `largest` is what measure_gradients left. Without it, the host has set the units. */
KERNEL(open_trees, THREADS)(SIZES_PARAMETERS, IN(Pair) largest, i64 n_slices, i64 n_outputs,
                            OUT(Growth) trees, OUT(Branch) branches, OUT(Job) jobs,
                            OUT(Route) routes, OUT(int) free_slots) {
    SHARED Pair tops[THREADS];
    SHARED u32 n_infinite;
    OUT(Growth) tree = trees + GROUP;
    if (tree->status != GROWING) return;
    if (THREAD == 0) n_infinite = 0;
    BARRIER();
    Pair top = pair(0, 0);
    for (int i = THREAD; i < n_slices * n_outputs; i += THREADS) {
        if (larger(largest[i].first, largest[i].second) >> 52 == 2047) add_shared(&n_infinite, 1);
        if (i % (int)n_outputs == tree->output) top = highest(top, largest[i]);
    }
    top = highest_of_group(tops, top);
    for (int slot = THREAD + 1; slot < n_slots; slot += THREADS)
        free_slots[GROUP * n_slots + slot - 1] = (int)n_slots - slot;
    if (THREAD) return;
    if (n_slices) {
        tree->rules.grad_unit = unit_of(top.first);
        tree->rules.hess_unit = unit_of(top.second);
    }
    Branch root = ls_root(tree->limits, 0, 0, 0, tree->root_key);
    Job job = {0, (int)n_rows, 0, -1};
    root.place = 0;
    root.urgency = LS_UNLIMITED;
    branches[GROUP * capacity] = root;
    jobs[GROUP * capacity] = job;
    routes[GROUP * capacity] = leaf_route();
    tree->status = n_infinite ? NOT_FINITE : GROWING;
    tree->batch.count = !n_infinite;
    tree->n_branches = 1;
    tree->n_free = (int)n_slots - 1;
}

/* A categorical split's `bin` keeps the candidate's order, for list_levels. */
LS_FN Split split_of(Rules rules, Candidate best, IN(i64) indptr, IN(i64) level_starts,
                     IN(int) n_sorted) {
    Split split =
        {best.left_grad, best.left_hess, best.score, 0, 0, best.feature, best.order, 0, 0};
    if (best.feature < 0) return split;
    if (has_levels(level_starts, best.feature)) {
        int one_hot = is_one_hot(rules, indptr, best.feature);
        split.n_levels = chosen_levels(one_hot, n_sorted[best.feature], best.order).count;
        split.default_left = 1;
    } else {
        int n_bins = (int)(indptr[best.feature + 1] - indptr[best.feature]);
        split.default_left = best.order & 1;
        split.bin = best.order / 2 % n_bins;
    }
    return split;
}

/* Leaf-wise, a split waits for the weakest one above it. Urgency counts 32 to a doubling. */
LS_FN int urgency_of(Limits limits, LS_GLOBAL const Branch *branch) {
    int own = limits.leafwise ? (int)(ls_bits(branch->gain) >> 47) : -branch->depth;
    return (int)smaller(own, branch->urgency);
}

/* Finds the least urgency at which a split could still be accepted before the leaves run out.
 * Expanding all such splits at once takes about as many steps as the tree is deep. */
LS_FN void find_least_urgency(LOCAL Pair *room, LOCAL u32 *counts, LOCAL Tally *tally,
                              OUT(Branch) branches, int n_branches, int top, int splits_left) {
    for (int i = THREAD; i < URGENCIES; i += THREADS) counts[i] = 0;
    BARRIER();
    for (int id = THREAD; id < n_branches; id += THREADS) {
        if (!branches[id].can_split || ls_is_accepted(branches, id)) continue;
        add_shared(counts + smaller(larger(top - branches[id].urgency, 0), URGENCIES - 1), 1);
    }
    BARRIER();
    i64 own = 0;
    for (int i = 4 * THREAD; i < 4 * THREAD + 4; i++) own += counts[i];
    i64 before = scan_group(room, THREADS, pair(own, 0)).before.first;
    for (int i = 4 * THREAD; i < 4 * THREAD + 4; before += counts[i++])
        if (before < splits_left && before + counts[i] >= splits_left)
            tally->least_urgency = top - i;
    BARRIER();
}

KERNEL(advance_trees, THREADS)(SIZES_PARAMETERS, IN(Candidate) candidates, i64 n_searchers,
                         IN(i64) indptr, IN(i64) level_starts, IN(u32) fields,
                         IN(signed char) monotone, IN(int) n_sorted, i64 max_levels,
                         OUT(Growth) trees, OUT(Branch) branches, OUT(Job) jobs, OUT(Route) routes,
                         OUT(int) free_slots, OUT(Pending) pending, OUT(Waiting) heap,
                         OUT(float) values) {
    SHARED Pair room[SCAN_ROOM(THREADS)];
    SHARED Candidate bests[THREADS];
    SHARED u32 counts[URGENCIES];
    SHARED Tally tally;
    Growth tree = trees[GROUP];
    Batch batch = tree.batch, none = {0, 0};
    if (THREAD == 0) {
        Tally start = {(u32)tree.n_pending, (u32)tree.n_free, (u32)tree.n_kept, 0, 0, 0, 0, 0, 0,
                       -LS_UNLIMITED, tree.queue};
        tally = start;
    }
    BARRIER();
    if (tree.status != GROWING) {
        if (THREAD == 0) trees[GROUP].judged = none;
        return;
    }
    candidates += GROUP * larger(n_searchers, MOST_JOBS);
    branches += GROUP * capacity;
    jobs += GROUP * capacity;
    routes += GROUP * capacity;
    pending += GROUP * capacity;
    heap += GROUP * capacity;
    free_slots += GROUP * n_slots;

    /* Judge the batch. Kept histograms may fill half of the pool, so the next batch has room. */
    int n_hands = batch.count ? hands_of(batch, n_searchers, n_features) : 0, team = 1;
    while (2 * team * batch.count <= THREADS && team < n_hands) team *= 2;
    for (int first = 0; first < batch.count; first += THREADS / team) {
        int j = first + THREAD / team, id = batch.first + j;
        int slot = j < batch.count ? settled(jobs, id).slot : -1;
        Candidate best = no_candidate();
        for (int hand = THREAD % team; slot >= 0 && hand < n_hands; hand += team)
            best = better(best, candidates[j * n_hands + hand]);
        if (team > 1) best = best_of_team(bests, team, best);
        if (j >= batch.count || THREAD % team) continue;
        OUT(Branch) branch = branches + id;
        branch->node.slot = slot;
        if (slot < 0) continue;
        i64 counted = (GROUP * n_slots + slot) * n_features;
        ls_judge(tree.rules, tree.limits, branch,
                 split_of(tree.rules, best, indptr, level_starts, n_sorted + counted));
        int is_kept = branch->can_split && branch->node.may_have_grandchildren
                   && add_shared(&tally.n_kept, 1) < n_slots / 2;
        if (!is_kept) free_slots[add_shared(&tally.n_free, 1)] = slot;
        if (!branch->can_split) continue;
        Pending entry = {id, is_kept ? slot : -1};
        pending[add_shared(&tally.n_pending, 1)] = entry;
        branch->urgency = urgency_of(tree.limits, branch);
    }
    BARRIER();

    int n_pending = (int)tally.n_pending, n_free = (int)tally.n_free, next = -1;
    int most_pairs = (int)smaller(MOST_JOBS, capacity - tree.n_branches) / 2;
    int is_limited = tree.limits.max_leaves != LS_UNLIMITED;
    /* Without a limit, the newest splits go first, so their histograms are soon free again. */
    int first_tried = is_limited ? 0 : (int)larger(n_pending - most_pairs, 0);
    int status = n_pending ? GROWING : GROWN;
    if (is_limited) {
        if (THREAD == 0) {
            tally.queue = ls_accept(tree.limits, branches, heap, tally.queue);
            tally.pair_tickets = 1; /* These are held for the split that must be accepted next. */
            tally.slot_tickets = 2;
        }
        BARRIER();
        status = ls_is_grown(tree.limits, tally.queue) ? GROWN : GROWING;
        if (status == GROWING) {
            next = heap[0].id;
            find_least_urgency(room, counts, &tally, branches, tree.n_branches,
                               branches[next].urgency, ls_splits_left(tree.limits, tally.queue));
        }
    }
    if (status == GROWING && !most_pairs) status = OUT_OF_ROOM;

    /* Expand the splits for which there is room, and close up the others. */
    for (int first = first_tried; status == GROWING && first < n_pending; first += THREADS) {
        Pending entry = {-1, -1};
        if (first + THREAD < n_pending) entry = pending[first + THREAD];
        BARRIER();
        if (entry.id < 0) continue;
        Branch parent = branches[entry.id];
        int n_needed = !parent.node.may_have_grandchildren ? 0 : entry.slot < 0 ? 2 : 1;
        int is_taken = entry.id == next
                    || (parent.urgency >= tally.least_urgency
                        && (int)add_shared(&tally.pair_tickets, 1) < most_pairs
                        && (!n_needed
                            || (int)add_shared(&tally.slot_tickets, n_needed) + n_needed
                               <= n_free));
        if (!is_taken) {
            pending[first_tried + add_shared(&tally.n_waiting, 1)] = entry;
            continue;
        }
        parent.split.left = tree.n_branches + 2 * (int)add_shared(&tally.n_expanded, 1);
        branches[entry.id].split.left = parent.split.left;
        for (int side = 0; side < 2; side++) {
            Branch child = ls_child_branch(tree.rules, tree.limits, parent,
                                           monotone[parent.split.feature], side);
            child.place = is_limited ? -1 : 0;
            child.urgency = parent.urgency;
            branches[child.node.id] = child;
        }
        int left_slot = -1, right_slot = -1;
        if (n_needed) {
            int top = n_free - 1 - (int)add_shared(&tally.n_slots_taken, n_needed);
            left_slot = free_slots[top];
            right_slot = free_slots[top + 1 - n_needed];
            add_shared(&tally.n_inherited, n_needed == 1);
        }
        if (parent.split.n_levels) parent.split.bin = entry.id * (int)max_levels;
        open_children(indptr, fields, parent.split, left_slot, right_slot, entry.slot, jobs,
                      routes);
    }
    BARRIER();

    int n_children = 2 * (int)tally.n_expanded, n_branches = tree.n_branches + n_children;
    n_pending = first_tried + (int)tally.n_waiting;
    if (status == GROWING && !is_limited && !n_pending && !tally.n_slots_taken) status = GROWN;
    for (int id = THREAD; status == GROWN && id < n_branches; id += THREADS)
        values[GROUP * capacity + id] = ls_branch_value(tree.rules, tree.limits, branches, id);
    if (THREAD) return;
    /* Rows move only when a histogram needs them, so a tree's last splits cost nothing. */
    Batch children = {tree.n_branches, tally.n_slots_taken ? n_children : 0};
    tree.judged = batch;
    tree.batch = children;
    tree.queue = tally.queue;
    tree.status = status;
    tree.n_steps++;
    tree.n_branches = n_branches;
    tree.n_pending = n_pending;
    tree.n_free = n_free - (int)tally.n_slots_taken;
    tree.n_kept = (int)smaller(tally.n_kept, n_slots / 2) - (int)tally.n_inherited;
    trees[GROUP] = tree;
}
