/* The columns that each node may split: column sampling, then interaction constraints. */
#include "columns.h"
#include "trees.h"

#define UNDECIDED 1
#define KEPT 2

/* Narrows the flags to a draw, by quickselect. A thread touches only its own features' flags. */
LS_FN void draw(LOCAL Pair *room, LOCAL int *pivot, OUT(unsigned char) flags, int n_features,
                u64 key, double fraction, IN(float) weights, int weighted) {
    if (fraction == 1.0) return;
    for (i64 wanted = -1; wanted;) {
        int n_open = 0, first_open = 0;
        for (int feature = THREAD; feature < n_features; feature += THREADS)
            if (flags[feature] == UNDECIDED && !n_open++) first_open = feature;
        Scan open = scan_group(room, THREADS, pair(n_open, 0));
        if (!open.total.first) break;
        if (wanted < 0) wanted = ls_columns_kept(fraction, open.total.first);
        if (n_open && !open.before.first) *pivot = first_open;
        BARRIER();
        int chosen = *pivot, n_ahead = 0, keeps = 0;
        double bar = ls_column_rank(key, chosen, weights, weighted);
        for (int deciding = 0; deciding < 2; deciding++) {
            for (int feature = THREAD; feature < n_features; feature += THREADS) {
                if (flags[feature] != UNDECIDED) continue;
                double rank = ls_column_rank(key, feature, weights, weighted);
                int is_ahead = rank > bar || (rank == bar && feature < chosen);
                n_ahead += is_ahead;
                if (deciding && (feature == chosen || is_ahead == keeps))
                    flags[feature] = keeps && rank > LS_NO_SPLIT ? KEPT : 0;
            }
            if (deciding) break;
            i64 count = scan_group(room, THREADS, pair(n_ahead, 0)).total.first + 1;
            keeps = count <= wanted;
            wanted -= keeps ? count : 0;
        }
    }
    for (int feature = THREAD; feature < n_features; feature += THREADS)
        flags[feature] = flags[feature] == KEPT;
}

/* Tells whether a constraint group holds every feature that is split above a node. */
LS_FN int holds_path(IN(Branch) branches, int id, IN(i64) group_starts, IN(int) groups, int group) {
    while ((id = branches[id].node.parent) >= 0) {
        int feature = branches[id].split.feature;
        if (find(groups, group_starts[feature], group_starts[feature + 1], group) < 0) return 0;
    }
    return 1;
}

/* `groups` lists, for each feature, the constraint groups that hold it, ascending. */
KERNEL(choose_columns, THREADS)(SIZES_PARAMETERS, IN(Growth) trees, IN(Job) jobs,
                                IN(Branch) branches, IN(unsigned char) used, IN(float) weights,
                                i64 weighted, IN(i64) group_starts, IN(int) groups, i64 constrained,
                                OUT(unsigned char) allowed) {
    SHARED Pair room[SCAN_ROOM(THREADS)];
    SHARED int pivot;
    Growth tree = trees[TREE];
    branches += TREE * capacity;
    for (int j = TREE_GROUP; j < tree.batch.count; j += TREE_GROUPS) {
        int id = tree.batch.first + j, slot = settled(jobs + TREE * capacity, id).slot;
        if (slot < 0) continue;
        OUT(unsigned char) flags = allowed + (TREE * n_slots + slot) * n_features;
        for (int feature = THREAD; feature < n_features; feature += THREADS)
            flags[feature] = used[TREE * n_features + feature];
        for (int by_node = 0; by_node < 2; by_node++) {
            u64 key = by_node ? branches[id].key : ls_random(tree.depth_key, branches[id].depth);
            double fraction = by_node ? tree.node_fraction : tree.depth_fraction;
            draw(room, &pivot, flags, (int)n_features, key, fraction, weights, (int)weighted);
        }
        for (int feature = THREAD; constrained && id && feature < n_features; feature += THREADS) {
            int may = 0;
            for (int above = branches[id].node.parent; above >= 0 && !may;
                 above = branches[above].node.parent)
                may = branches[above].split.feature == feature;
            for (i64 at = group_starts[feature]; at < group_starts[feature + 1] && !may; at++)
                may = holds_path(branches, id, group_starts, groups, groups[at]);
            if (!may) flags[feature] = 0;
        }
    }
}
